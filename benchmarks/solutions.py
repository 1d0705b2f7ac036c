"""Contest problems, solutions as a model writes them, and the verdict that each deserves."""

import itertools
import random
import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass

TESTS = 8  # For each solution.
RIGHT, WRONG, RAISES, HANGS = "accepted", "wrong answer", "runtime error", "time limit"


@dataclass(frozen=True)
class Problem:
    """The input is a count, and that many numbers on the next line."""

    source: str  # It has the numbers in `values`, and FAULT marks where a faulty one goes astray.
    solve: Callable[[list[int]], object]  # Another way to the answer.


@dataclass(frozen=True)
class Case:
    code: str
    stdin: str
    stdout: str
    verdict: str


def _longest_rise(values: list[int]) -> int:
    ending_in = [0] * 101
    for value in values:
        ending_in[value] = 1 + max(ending_in[:value])
    return max(ending_in)


PROBLEMS = (
    Problem(
        """
n = int(input())
values = list(map(int, input().split()))
FAULT
best = current = 0
for value in values:
    current = max(0, current + value - 50)
    best = max(best, current)
print(best)
""",
        lambda values: max(
            total - least
            for totals in [[0, *itertools.accumulate(value - 50 for value in values)]]
            for total, least in zip(totals, itertools.accumulate(totals, min), strict=True)
        ),
    ),
    Problem(
        """
import sys
from collections import Counter

def main():
    data = sys.stdin.read().split()
    values = [int(x) for x in data[1:]]
    FAULT
    counts = Counter(values)
    print(sum(c * (c - 1) // 2 for c in counts.values()))

if __name__ == "__main__":
    main()
""",
        lambda values: (sum(count**2 for count in Counter(values).values()) - len(values)) // 2,
    ),
    Problem(
        """
import sys
from bisect import bisect_left
from typing import List

def longest(values: List[int]) -> int:
    FAULT
    tails = []
    for value in values:
        at = bisect_left(tails, value)
        tails[at:at + 1] = [value]
    return len(tails)

input = sys.stdin.readline
n = int(input())
print(longest(list(map(int, input().split()))))
""",
        _longest_rise,
    ),
    Problem(
        """
import heapq
import math

n = int(input())
values = list(map(int, input().split()))
FAULT
heap = []
for value in values:
    heapq.heappush(heap, value)
    if len(heap) > 3:
        heapq.heappop(heap)
print(math.prod(heap))
""",
        lambda values: (top := sorted(values))[-1] * top[-2] * top[-3],
    ),
)
# A line of output for each number.
MANY_LINES = Problem(
    """
n = int(input())
values = list(map(int, input().split()))
FAULT
total = 0
for value in values:
    total += value
    print(total)
""",
    lambda values: "\n".join(map(str, itertools.accumulate(values))),
)
_FAULTS = {
    RIGHT: "",
    WRONG: "print(len(values))",
    RAISES: "first = values[len(values)]",
    HANGS: "while len(values) == {largest}: pass",  # Only the last test is too much for it.
}


def cases(
    problems: tuple[Problem, ...], verdicts: list[str], largest: int, seed: int
) -> Iterator[Case]:
    """A solution for each verdict, each on its tests. These grow evenly in scale to `largest`."""
    numbers = random.Random(seed)
    sizes = [round(5 * (largest / 5) ** (test / (TESTS - 1))) for test in range(TESTS)]
    tests = []
    for problem in problems:
        inputs = [numbers.choices(range(1, 101), k=size) for size in sizes]
        texts = [f"{len(each)}\n{' '.join(map(str, each))}\n" for each in inputs]
        tests.append(list(zip(texts, map(problem.solve, inputs), strict=True)))
    for index, verdict in enumerate(verdicts):
        which = index % len(problems)
        code = problems[which].source.replace("FAULT", _FAULTS[verdict].format(largest=largest))
        code = re.sub(r"(?<!\.)values", f"values_{seed}_{index}", code)  # Each source is new.
        for test, (stdin, answer) in enumerate(tests[which], 1):
            passes = verdict == HANGS and test < TESTS
            yield Case(code, stdin, f"{answer}\n", RIGHT if passes else verdict)
