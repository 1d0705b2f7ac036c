"""The floor of a call: an empty round trip, plus a bare fork of a warm Python."""

import contextlib
import json
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from echo import INPUT, empty_round_trip
from launch import serve_empty
from timing import Subject, check

FLOOR = "the floor: round trip + bare fork"


@contextlib.contextmanager
def floor() -> Iterator[Subject]:
    command = [sys.executable, "-I", "-S", str(Path(__file__).with_name("bare_fork.py"))]
    with (
        serve_empty() as address,
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as fork,
    ):
        round_trip = empty_round_trip(address)

        def subject() -> float:
            assert fork.stdout
            started = time.perf_counter()
            round_trip()
            travelled = time.perf_counter() - started
            print(json.dumps(INPUT), file=fork.stdin, flush=True)
            forked, answer = json.loads(fork.stdout.readline())
            check(json.loads(answer), INPUT)
            return travelled + float(forked)

        yield subject
