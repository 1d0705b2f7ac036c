"""The warm parents and waiting children of every language, as the host's root sees them."""

import contextlib
import os
import re
import secrets
import tomllib
from pathlib import Path

import pytest
from servers import cannot_run, command_line, eventually

from executor_server.model.languages import load_languages

ECHOES = {
    runtime.name: tomllib.loads((runtime.folder / "checks.toml").read_text())["programs"]["echo"]
    for runtime in load_languages()
}


@pytest.fixture
def marker(host, not_on_gvisor):
    """A text that a call in each language has had in its source, input, files, logs and result."""
    not_on_gvisor("no cell serves a second call")
    if os.geteuid() != 0:
        cannot_run("only root can look into a warm parent")
    text = secrets.token_hex(12)
    for language, source in ECHOES.items():
        comment = {"lua": "--", "javascript": "//", "typescript": "//"}.get(language, "#")
        source = f"{source}\n{comment} {text}"
        assert host.client.execute(language, source, text, files={text: text}).value == text
    on_deno = f"const main = (text) => Buffer.from(text).toString(); // {text}"
    assert host.client.execute("javascript", on_deno, text, files={text: text}).value == text
    assert host.client.run("shell", "cat; echo $0 >&2", stdin=text).stdout == text
    return text


def harnesses(host):
    is_harness = re.compile(r"harness\.|on_deno/main|cellkit\.launcher").search
    found = {pid for pid in host.processes() if is_harness(command_line(pid))}
    assert len(found) >= 2
    return found


def holds(pid, text):
    with contextlib.suppress(OSError), open(f"/proc/{pid}/mem", "rb", 0) as memory:
        for line in Path(f"/proc/{pid}/smaps").read_text().splitlines():
            first, second, *_ = *line.split(), ""
            if not first.endswith(":"):
                start, end = (int(number, 16) for number in first.split("-"))
            # V8 reserves far more than it uses.
            elif first == "Anonymous:" and second != "0" and end - start <= 64 << 20:
                with contextlib.suppress(OSError):
                    if text.encode() in os.pread(memory.fileno(), end - start, start):
                        return True
    return False


def test_no_memory_holds_an_earlier_call(host, marker):
    holders = lambda: [pid for pid in harnesses(host) if holds(pid, marker)]
    eventually(lambda: not holders())  # A child may take a moment to die.
    with host.client.session("lua") as session:
        session.run(f"kept = '{marker}'")
        assert holders()


def test_no_mapping_is_shared(host, marker):
    shared = []
    for pid in harnesses(host):
        with contextlib.suppress(OSError):
            lines = Path(f"/proc/{pid}/maps").read_text().splitlines()
            shared += [line for line in lines if line.split()[1] in ("rw-s", "rwxs")]
    assert shared == []


def open_files(pid):
    files = set()
    with contextlib.suppress(OSError):
        for link in Path(f"/proc/{pid}/fd").iterdir():
            facts = Path(f"/proc/{pid}/fdinfo/{link.name}").read_text().splitlines()
            # All eventfds have one name, and Ruby has some.
            files.add((os.readlink(link), *(fact for fact in facts if "eventfd-id" in fact)))
    return files


def test_no_descriptor_is_shared(host, marker):
    def shared():
        found, pids = set(), harnesses(host)
        for pid in pids:
            with contextlib.suppress(OSError):
                parent = int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1])
                found |= open_files(pid) & open_files(parent) if parent in pids else set()
        return found

    eventually(lambda: not shared())  # A new child has yet to close its parent's.
