"""Times several subjects interleaved, so that noise on the machine affects all equally."""

import statistics
import time
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

# Makes one call and checks its answer. One that times itself returns the seconds.
Subject = Callable[[], float | None]

GAP = 0.02

_WARM_UP = 3
_WARM_UP_SECONDS = 0.03
# A call this long gains nothing from a warm-up before each block.
_SLOW_SECONDS = 0.4
_BLOCK = 20
_BLOCK_SECONDS = 0.7
_BRIEF_BLOCK_SECONDS = 0.25


class WrongAnswerError(Exception):
    pass


@dataclass(frozen=True)
class Timing:
    median: float
    p99: float
    per_second: float
    calls: int

    @classmethod
    def of(cls, times: Sequence[float], per_second: float | None = None) -> Self:
        ranks = statistics.quantiles(times, n=100, method="inclusive") if times[1:] else times
        return cls(
            statistics.median(times), ranks[-1], per_second or len(times) / sum(times), len(times)
        )


def check(answer: object, wanted: object) -> None:
    if answer != wanted:
        raise WrongAnswerError(f"got {answer!r:.200}, not {wanted!r:.200}")


def timed(call: Callable[[], object], wanted: object) -> Subject:
    """A subject whose time leaves out the check."""

    def subject() -> float:
        started = time.perf_counter()
        answer = call()
        seconds = time.perf_counter() - started
        check(answer, wanted)
        return seconds

    return subject


def measure(
    subjects: Mapping[str, Subject], calls: int, gap: float, brief: Container[str] = ()
) -> dict[str, Timing]:
    """Subjects take turns, a block of calls each, with `gap` seconds before every call.

    A slow subject's blocks are cut short, so it makes fewer calls. Those named in `brief` are
    already warm, and get shorter blocks still.
    """
    samples: dict[str, list[float]] = {name: [] for name in subjects}
    names = list(subjects)
    for turn in range(max(1, calls // _BLOCK)):
        first = turn % len(names)
        for name in names[first:] + names[:first]:
            if calls > _WARM_UP and name not in brief:  # A quick run has none.
                # The first call may wait for a cell, which would use up the warm-up.
                earlier = samples[name] or _block(subjects[name], 1, 0, 0)
                # Back to back, this also uses up the children that were forked while other
                # subjects ran.
                if min(earlier) < _SLOW_SECONDS:
                    _block(subjects[name], _WARM_UP, _WARM_UP_SECONDS, gap)
            seconds = _BRIEF_BLOCK_SECONDS if name in brief else _BLOCK_SECONDS
            samples[name] += _block(subjects[name], min(calls, _BLOCK), seconds, gap)
    return {name: Timing.of(times) for name, times in samples.items()}


def _block(subject: Subject, calls: int, seconds: float, gap: float) -> list[float]:
    times: list[float] = []
    end = time.perf_counter() + seconds
    while not times or (len(times) < calls and time.perf_counter() < end):
        if gap:
            time.sleep(gap)
        started = time.perf_counter()
        times.append(subject() or time.perf_counter() - started)
    return times
