"""What the soak does to its own server's cells, and to its own engine."""

import asyncio
import contextlib
import os
import signal

import docker
from servers import descendants

from .gauges import containers, own_processes

_CALLS_PER_KILL = 250


class Faults:
    def __init__(self, server, engine, traffic, ledger, random):
        self._server, self._engine = server, engine
        self._traffic, self._ledger, self._random = traffic, ledger, random
        self._restarts = self._kills = 0
        self._spared = own_processes(server)

    async def inflict_until(self, calls):
        """Paced by calls, so that a slow machine gets the same run. One restart comes halfway."""
        ledger = self._ledger
        halfway = (ledger.calls + calls) // 2
        async with asyncio.TaskGroup() as group:
            if self._engine:
                group.create_task(self._restart_engine(halfway))
            for mark in range(ledger.calls + 20, calls, _CALLS_PER_KILL):
                await self._reach(mark)
                self._kills += 1
                if self._kills % 5 == 2 and self._engine and self._traffic.engine_is_up:
                    await self._kill_container()
                else:
                    any(self._kill_process() for _ in range(10))

    async def _reach(self, calls):
        while self._ledger.calls < calls:
            await asyncio.sleep(0.02)

    def _kill_process(self):
        """Bubblewrap, a supervisor, a warm parent or a child, at work or idle. It may be gone."""
        with contextlib.suppress(ProcessLookupError, IndexError):
            pid = self._random.choice(
                [p for p in descendants(self._server.pid) if p not in self._spared]
            )
            handle = os.pidfd_open(pid)
            try:
                # The number may have gone to another's process before the handle pinned it.
                if pid in descendants(self._server.pid):
                    signal.pidfd_send_signal(handle, signal.SIGKILL)
                    self._ledger.killing("processes killed")
                    return True
            finally:
                os.close(handle)
        return False

    async def _kill_container(self):
        with contextlib.suppress(OSError, IndexError, docker.errors.DockerException):
            found = await asyncio.to_thread(containers, self._engine, self._server)
            victim = self._random.choice(found)
            self._ledger.killing("containers killed")
            await asyncio.to_thread(self._engine.api.kill, victim)

    async def _restart_engine(self, calls):
        await self._reach(calls)
        self._restarts += 1
        crash = self._restarts % 2
        self._ledger.engine_going("engine crashes" if crash else "engine stops")
        self._traffic.engine_is_up = False
        await asyncio.to_thread(self._engine.crash if crash else self._engine.stop)
        await asyncio.to_thread(self._engine.start)
        self._traffic.engine_is_up = True
        self._ledger.engine_back()
