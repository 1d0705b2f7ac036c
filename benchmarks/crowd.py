"""Many clients at once: a thread and a connection each, spread over several processes."""

import contextlib
import functools
import multiprocessing
import os
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from typing import NamedTuple, Self

from echo import echo, empty_round_trip
from timing import Subject

from toolcell import Client


class Destination(NamedTuple):
    address: str
    is_empty: bool = False


class ClientPool(contextlib.ExitStack):
    """Up to half of the cores run clients, so that one client process is not the limit."""

    def __enter__(self) -> Self:
        context = multiprocessing.get_context("spawn")
        self._drivers = [
            self.enter_context(ProcessPoolExecutor(1, context))
            for _ in range(max(1, min(8, cores() // 2)))
        ]
        return self

    def drive(
        self, to: Destination, clients: int, seconds: float, gap: float
    ) -> tuple[list[float], float]:
        """The time of each call, and of them all."""
        step = len(self._drivers)
        work = [
            driver.submit(_drive, to, range(index, clients, step), seconds, gap)
            for index, driver in enumerate(self._drivers[:clients])
        ]
        times, starts, ends = zip(*(each.result() for each in work), strict=True)
        return [each for part in times for each in part], max(ends) - min(starts)


def cores() -> int:
    return len(os.sched_getaffinity(0))


@functools.cache
def _client(to: Destination, number: int) -> Subject:
    return empty_round_trip(to.address) if to.is_empty else echo(Client(to.address), "python")


def _drive(
    to: Destination, numbers: range, seconds: float, gap: float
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
