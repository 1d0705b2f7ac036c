"""Other sandboxes as subjects. They have an environment of their own, and time themselves."""

import contextlib
import functools
import hashlib
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from echo import INPUT
from findings import CannotRunError
from interpreters import Runner
from plan import ROOT, Plan
from programs import Program
from timing import Subject, check
from uv import find_uv_bin

_PINS = Path(__file__).with_name("peers.txt")


class ProgramFailedError(Exception):
    """A peer that works could not run this program."""


def versions(part: int = 0) -> str:
    """Those of the sandboxes, or of another paragraph of peers.txt."""
    pins = [line for line in _PINS.read_text().split("\n\n")[part].splitlines() if "==" in line]
    return ", ".join(pin.replace("[docker]", "").replace("==", " ") for pin in pins)


@contextlib.contextmanager
def peer(
    plan: Plan, name: str, env: Mapping[str, str] | None = None
) -> Iterator[dict[str, Subject]]:
    """The trivial call, in each way to use the peer that peer_worker.py has under `name`."""

    def call(ask: Callable[..., tuple[float, str]]) -> float:
        seconds, answer = ask()
        check(answer, f"{INPUT}\n")
        return seconds

    with _worker(plan, name, None, env) as ways:
        yield {way: functools.partial(call, ask) for way, ask in ways.items()}


@contextlib.contextmanager
def program_runners(
    plan: Plan, name: str, setup: dict[str, Any], samples: list[Program]
) -> Iterator[dict[str, Runner]]:
    """A runner for each way to give the peer programs that are like `samples`."""

    def run(ask: Callable[..., tuple[float, str]], program: Program) -> tuple[float, str]:
        return ask(program.language, program.source)

    with _worker(plan, name, setup | {"samples": samples}) as ways:
        yield {way: functools.partial(run, ask) for way, ask in ways.items()}


@contextlib.contextmanager
def jupyter(plan: Plan) -> Iterator[dict[str, Callable[..., tuple[float, str]]]]:
    """Ways to `open` a local kernel, run a `step` and `close` it, with none of the user's setup."""
    with tempfile.TemporaryDirectory() as home:
        env = dict.fromkeys(("IPYTHONDIR", "JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR"), home)
        with _worker(plan, "Jupyter", {"home": home}, env) as ways:
            yield ways


@contextlib.contextmanager
def _worker(
    plan: Plan, name: str, setup: object, env: Mapping[str, str] | None = None
) -> Iterator[dict[str, Callable[..., tuple[float, str]]]]:
    if not plan.peers:
        raise CannotRunError("--no-peers was given")
    script = str(Path(__file__).with_name("peer_worker.py"))
    command = [_python(), "-I", script, name, json.dumps(setup)]
    with (
        tempfile.TemporaryFile("w+") as log,
        subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            env={**os.environ, **(env or {})},
            text=True,
        ) as worker,
    ):

        def reply() -> str:
            assert worker.stdout
            if not (line := worker.stdout.readline()):
                log.seek(0)
                raise CannotRunError(f"{name} failed: {_last_line(log.read())}")
            return str(line)

        def ask(*request: str) -> tuple[float, str]:
            print(json.dumps(request), file=worker.stdin, flush=True)
            seconds, answer = json.loads(reply())
            if seconds is None:
                raise ProgramFailedError(_last_line(answer))
            return seconds, answer

        yield {way: functools.partial(ask, way) for way in json.loads(reply())}


def _python() -> str:
    folder = ROOT / ".venv/peers"
    python = str(folder / "bin/python")
    stamp = folder / f"installed-{hashlib.sha256(_PINS.read_bytes()).hexdigest()[:12]}"
    if not stamp.exists():
        print("Installing the peers into .venv/peers.", file=sys.stderr)
        for words in (
            ["venv", "--clear", f"--python={sys.executable}", str(folder)],
            ["pip", "install", "--compile-bytecode", f"--python={python}", "-r", str(_PINS)],
        ):
            done = subprocess.run([find_uv_bin(), *words], capture_output=True, text=True)
            if done.returncode:
                raise CannotRunError(f"uv cannot install the peers: {_last_line(done.stderr)}")
        stamp.touch()
    return python


def _last_line(text: str) -> str:
    return text.strip().rpartition("\n")[2].strip()
