"""What a server holds, as the kernel and the engine see it."""

import contextlib
import os
import re
import time
from pathlib import Path

import docker
from servers import command_line, descendants
from web_clients import http_client

_STEADY_SECONDS = 2
_SETTLE_SECONDS = 120

# How far each may rise above its first reading. Pools of threads and of connections fill slowly.
ALLOWANCES = {
    "memory_mib": 16,
    "descriptors": 8,
    "threads": 2 * min(32, 4 + (os.cpu_count() or 1)),
    "processes": 0,
    "cgroups": 0,
    "containers": 0,
    "temporary_files": 0,
}


def risen(first, reading):
    return [name for name, more in ALLOWANCES.items() if reading[name] > first[name] + more]


def own_processes(server):
    workers = [pid for pid in descendants(server.pid) if command_line(pid).endswith(".workers")]
    return [server.pid, *workers]


def containers(engine, server):
    found = engine.api.containers(all=True, filters={"label": "toolcell.owner"}) if engine else []
    ours = f"{server.temporary}/"
    found = [each for each in found if each["Labels"]["toolcell.owner"].startswith(ours)]
    return [each["Id"] for each in found if not _is_ghost(engine, each)]


def _is_ghost(engine, listed):
    """An engine that crashes as it removes a container may list it still, with nothing behind."""
    if listed["State"] == "dead":
        try:
            engine.api.inspect_container(listed["Id"])
        except docker.errors.NotFound:
            return True
    return False


def states_of_containers(engine, server):
    listed = engine.api.containers(all=True) if engine else []
    ours = containers(engine, server)
    return [each["Status"] for each in listed if each["Id"] in ours]


class Gauges:
    def __init__(self, server, engine):
        self._server, self._engine = server, engine
        self._processes = [Path(f"/proc/{pid}") for pid in own_processes(server)]
        # It holds a lock on each of its own cgroups.
        self._cgroups = [path for path in self._open_files() if "/cgroup/" in path]

    def settle(self, idle):
        """Wait until only the cells that are kept warm remain. False if that never comes."""
        deadline = time.monotonic() + _SETTLE_SECONDS
        before, changed, worked = None, 0, time.monotonic()
        while (now := time.monotonic()) < deadline:
            cells = self._cells()
            state = cells, len(descendants(self._server.pid)), self.outside()
            if any(count for name, count in cells.items() if name != "idle"):
                worked = now
            if state != before:
                before, changed = state, now
            elif now - worked > idle + _STEADY_SECONDS and now - changed > _STEADY_SECONDS:
                return True
            time.sleep(0.5)
        return False

    def read_once_flat(self, first, seconds):
        """A slow engine may still be removing a container. A leak outlasts the wait."""
        deadline = time.monotonic() + seconds
        while risen(first, reading := self.read()) and time.monotonic() < deadline:
            time.sleep(0.5)
        return reading

    def read(self):
        status = "".join((process / "status").read_text() for process in self._processes)
        field = lambda name: sum(map(int, re.findall(rf"{name}:\s*(\d+)", status)))
        return {
            "memory_mib": round((field("RssAnon") + field("VmSwap")) / 1024, 1),
            "descriptors": len(self._open_files()),
            "threads": field("Threads"),
            "processes": len(descendants(self._server.pid)),
        } | self.outside()

    def outside(self):
        """What could outlast the server."""
        return {
            "cgroups": sum(1 for root in self._cgroups for _ in os.walk(root)),
            "containers": len(containers(self._engine, self._server)),
            "temporary_files": sum(
                len(folders + files) for _, folders, files in os.walk(self._server.temporary)
            ),
        }

    def _cells(self):
        with http_client(self._server, self._server.token, timeout=_SETTLE_SECONDS) as http:
            page = http.get("/metrics").text
        rows = re.findall(r'^toolcell_cells\{state="(\w+)".*\} (\d+)', page, re.M)
        assert rows, "the metrics do not count cells"
        return {state: sum(int(n) for each, n in rows if each == state) for state, _ in rows}

    def _open_files(self):
        paths = []
        for link in (link for process in self._processes for link in (process / "fd").iterdir()):
            with contextlib.suppress(OSError):
                paths.append(os.readlink(link))
        return paths
