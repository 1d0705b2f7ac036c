"""Appending to a long thread beside a short one, and searching 10,000 memories, in each store."""

import argparse
import asyncio
import contextlib
import itertools
import random
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import pytest

from toolcell import Message
from toolcell.memory import Memory
from toolcell.stores import Store
from toolcell.threads import Threads

sys.path.append(str(Path(__file__).resolve().parent.parent / "tests"))
import databases

SHORT, LONG, MEMORIES = 100, 10_000, 10_000
TARGET = 2
TEXT = "What is the weather like in Lyon at this time of year? " * 4
# As in real text, the word of rank n turns up in proportion to 1/n.
WORDS = [f"word{rank}x" for rank in range(1, 20_001)]
WEIGHTS = list(itertools.accumulate(1 / rank for rank in range(1, len(WORDS) + 1)))


@contextlib.contextmanager
def private_url(name: str) -> Iterator[str]:
    if server := {"postgres": databases.Postgres, "redis": databases.Redis}.get(name):
        with server() as database:
            yield database.new_database()
    else:
        with tempfile.TemporaryDirectory() as folder:
            local = {"files": f"file:{folder}", "sqlite": f"sqlite:///{folder}/state.db"}
            yield local.get(name, "memory:")


async def append_times(store: Store) -> list[float]:
    """The two are interleaved, so that noise on the machine affects both equally."""
    samples: dict[int, list[float]] = {SHORT: [], LONG: []}
    for round in range(10):
        threads = {n: Threads(store).collection("bench", thread=f"{n}-{round}") for n in samples}
        for size, thread in threads.items():
            await thread.add(*(Message.user(TEXT) for _ in range(size)))
        for _, (size, thread) in itertools.product(range(20), threads.items()):
            started = time.perf_counter()
            await thread.add(Message.user(TEXT))
            samples[size].append(time.perf_counter() - started)
    return [statistics.median(times) for times in samples.values()]


async def search_times(store: Store) -> list[float]:
    """For three words that few memories have, and for three that most have."""
    memory, chance = Memory(store).of("bench"), random.Random(0)
    for n in range(MEMORIES):
        await memory.save(" ".join(chance.choices(WORDS, cum_weights=WEIGHTS, k=12)), key=str(n))
    medians = []
    for words in (WORDS[200:1000], WORDS[:3]):
        times = []
        for _ in range(20):
            query, started = " ".join(chance.sample(words, 3)), time.perf_counter()
            found = await memory.recall(query)
            times.append(time.perf_counter() - started)
            assert len(found) == 10
        medians.append(statistics.median(times))
    return medians


def main() -> None:
    names = ["memory", "files", "sqlite", "postgres", "redis"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--store", action="append", choices=names, help="default: all")
    chosen = parser.parse_args().store or names
    print(f"Medians in ms. The target for the ratio is at most {TARGET}.\n")
    print(
        f"| store | append at {SHORT} | at {LONG:,} | ratio | search, rare words | common words |"
    )
    print("|---" * 6 + "|")
    for name in chosen:
        try:
            with private_url(name) as url, Store(url, timeout=60) as store:
                short, long = asyncio.run(append_times(store))
                rare, common = asyncio.run(search_times(store))
        except pytest.skip.Exception as reason:
            print(f"| {name} | not run: {reason} |")
            continue
        ratio = f"{long / short:.2f}" + (" MISSED" if long > TARGET * short else "")
        row = [f"{short * 1e3:.2f}", f"{long * 1e3:.2f}", ratio, f"{rare * 1e3:.1f}"]
        print(f"| {name} | {' | '.join(row)} | {common * 1e3:.1f} |", flush=True)


if __name__ == "__main__":
    main()
