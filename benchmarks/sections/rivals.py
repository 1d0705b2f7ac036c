"""A Python call, against other sandboxes and against none."""

import contextlib
import json
import os
import subprocess
import sys

from echo import echo
from findings import CannotRunError, Findings, Gap
from floor import FLOOR, floor
from launch import serve
from paces import Paces
from peers import peer, versions
from plan import Plan
from timing import Subject, timed

_OURS = "toolcell"
_BARE = "python -I -S, no sandbox"
_PEERS = ("llm-sandbox on bubblewrap", "sandlock", "pydantic-monty")


def command(words: list[str], wanted: object, input: object = None) -> Subject:
    """A fresh process that reads JSON and prints JSON."""
    stdin = json.dumps(input).encode()

    def answer() -> object:
        done = subprocess.run(words, input=stdin, stdout=subprocess.PIPE, check=True)
        return json.loads(done.stdout)

    return timed(answer, wanted)


def peers(plan: Plan) -> Findings:
    """The trivial call in llm-sandbox, sandlock, pydantic-monty and a bare interpreter"""
    with serve() as server, contextlib.ExitStack() as held:
        bare = [os.path.realpath(sys.executable), "-I", "-S", "-c", "print(1)"]
        subjects = {_OURS: echo(server.client, "python"), FLOOR: held.enter_context(floor())}
        subjects[_BARE] = command(bare, 1)
        for name in _PEERS:
            try:
                subjects |= held.enter_context(peer(plan, name))
            except CannotRunError as error:
                yield Gap(name, str(error))
        server.settle()
        paces = Paces(subjects, plan.calls(80))
    note = f"A trivial Python call. {versions()}."
    for name in subjects:
        if name != FLOOR and (gain := paces.ratio(_OURS, name)) > 1:
            note += f" {name} is {gain:.1f} times faster than toolcell."
    yield paces.table("Peers", note)
