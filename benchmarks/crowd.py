"""Many clients at once: a thread and a connection each, spread over several processes."""

import contextlib
import functools
import json
import os
import subprocess
import sys
import time
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, Self

from echo import echo, empty_round_trip
from timing import Subject

from toolcell import Client


class Destination(NamedTuple):
    address: str
    is_empty: bool = False


class ClientPool(contextlib.ExitStack):
    """Up to half of the cores run clients, so that one client process is not the limit."""

    def __init__(self, env: Mapping[str, str] | None = None) -> None:
        super().__init__()
        self._env = {**os.environ, **(env or {})}

    def __enter__(self) -> Self:
        command, pipe = [sys.executable, __file__], subprocess.PIPE
        self._drivers = [
            self.enter_context(
                subprocess.Popen(command, stdin=pipe, stdout=pipe, env=self._env, text=True)
            )
            for _ in range(max(1, min(8, cores() // 2)))
        ]
        return self

    def drive(
        self, to: Destination, clients: int, seconds: float, gap: float
    ) -> tuple[list[float], float]:
        """The time of each call, and of them all."""
        drivers = self._drivers[:clients]
        for index, driver in enumerate(drivers):
            numbers = list(range(index, clients, len(drivers)))
            print(json.dumps([to, numbers, seconds, gap]), file=driver.stdin, flush=True)
        replies = [driver.stdout.readline() for driver in drivers if driver.stdout]
        if not all(replies):
            raise RuntimeError("a client failed, and printed why")
        times, starts, ends = zip(*map(json.loads, replies), strict=True)
        return [each for part in times for each in part], max(ends) - min(starts)


def cores() -> int:
    return len(os.sched_getaffinity(0))


@functools.cache
def _client(to: Destination, number: int) -> Subject:
    return empty_round_trip(to.address) if to.is_empty else echo(Client(to.address), "python")


def _drive(
    to: Destination, numbers: list[int], seconds: float, gap: float
) -> tuple[list[float], float, float]:
    def keep_calling(subject: Subject) -> list[float]:
        times: list[float] = []
        while not times or time.monotonic() < started + seconds:
            if gap:
                time.sleep(gap)
            sent = time.perf_counter()
            times.append(subject() or time.perf_counter() - sent)
        return times

    subjects = [_client(to, number) for number in numbers]
    started = time.monotonic()
    with ThreadPoolExecutor(len(subjects)) as threads:
        times = [each for part in threads.map(keep_calling, subjects) for each in part]
    return times, started, time.monotonic()


if __name__ == "__main__":
    for line in sys.stdin:
        to, *arguments = json.loads(line)
        print(json.dumps(_drive(Destination(*to), *arguments)), flush=True)
