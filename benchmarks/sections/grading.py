"""Grading programs through SandboxFusion's `/run_code`, as an RL trainer does."""

import asyncio
import contextlib
import random
import re
import subprocess
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass

import msgspec
from findings import Findings, Table, Value, at_least
from launch import serve
from plan import ROOT, Plan
from solutions import HANGS, MANY_LINES, PROBLEMS, RAISES, RIGHT, TESTS, WRONG, Case, Problem, cases
from timing import check

_CALLERS = 128
_HEAD = (
    b"POST /run_code HTTP/1.1\r\nhost: localhost\r\nconnection: close\r\n"
    b"content-type: application/json\r\ncontent-length: %d\r\n\r\n"
)


@dataclass(frozen=True)
class Mix:
    name: str
    hangs: int  # Of 100 solutions.
    timeout: float = 1
    largest: int = 2000  # The numbers in the last test.
    problems: tuple[Problem, ...] = PROBLEMS
    rounds: int = 1
    hundreds: int = 1  # Of solutions. A short round would mostly time its last call that hangs.

    def cases(self, plan: Plan, seed: int) -> list[tuple[Case, float]]:
        """Each with its time limit. A quick run must also pass on a busy machine."""
        verdicts = [*[HANGS] * self.hangs, *[RAISES] * 8, *[WRONG] * 20]
        verdicts += [RIGHT] * (100 - len(verdicts))
        verdicts *= self.hundreds
        random.Random(seed).shuffle(verdicts)
        few = [RIGHT, WRONG, RAISES, HANGS] if self is _USUAL else [RIGHT]
        return [
            (case, plan.size(self.timeout, 0.2 if case.verdict == HANGS else 60))
            for case in cases(self.problems, plan.size(verdicts, few), self.largest, seed)
        ]


_USUAL = Mix("2% hang, for 1 s", hangs=2, rounds=2, hundreds=3)
_NONE_HANGS = Mix("none hangs", hangs=0, rounds=2)
_MIXES = (
    _USUAL,
    _NONE_HANGS,
    Mix("10% hang, for 10 s", hangs=10, timeout=10),
    Mix("none hangs, all print up to 50,000 lines", 0, 10, 50_000, (MANY_LINES,)),
)


def grading(plan: Plan) -> Findings:
    """Grading Python programs for 128 callers, against a server with no sandbox"""
    rows: list[list[Value]] = []
    with serve("--http=127.0.0.1:0", "--http-apis=sandboxfusion") as server, _plain() as plain:
        listening = re.search(r"http on \S+:(\d+)", server.log.read_text())
        assert listening
        ports = [int(listening[1]), plain]
        for port in plan.size(ports, []):  # To warm up.
            asyncio.run(_grade(port, _NONE_HANGS.cases(plan, seed=0)[:400]))
        for number, mix in enumerate(_MIXES, 1):
            seconds, count = [0.0, 0.0], 0
            for turn in range(plan.size(mix.rounds, 1)):
                work = mix.cases(plan, seed=100 * number + turn)
                count += len(work)
                for index, port in enumerate(ports):
                    server.settle()
                    seconds[index] += asyncio.run(_grade(port, work))
            rates = [count / each for each in seconds]
            rows.append([mix.name, *rates, rates[0] / rates[1]])
            if mix in (_USUAL, _NONE_HANGS):
                measure = f"tests graded per second ({mix.name}): toolcell / no sandbox"
                yield at_least(3, measure, rates[0] / rates[1])
    columns = ["solutions", "toolcell, tests/s", "no sandbox, tests/s", "ratio"]
    note = (
        f"{_CALLERS} callers send Python solutions to `/run_code`, each with {TESTS} tests. In "
        "every row, 20% of the solutions are wrong and 8% raise. One that hangs does so on its "
        "last test, until `run_timeout`."
    )
    yield Table("Grading", columns, rows, note)


@contextlib.contextmanager
def _plain() -> Iterator[int]:
    """The port of the server with no sandbox."""
    command = [sys.executable, str(ROOT / "benchmarks/plain_judge.py")]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout
        yield int(process.stdout.readline())


async def _grade(port: int, work: list[tuple[Case, float]]) -> float:
    """Checks every verdict, and returns the seconds that all took."""
    waiting = iter(work)

    async def caller() -> None:
        for case, timeout in waiting:
            fields = {"language": "python", "code": case.code, "stdin": case.stdin}
            limits = {"compile_timeout": timeout, "run_timeout": timeout, "memory_limit_MB": 1024}
            body = msgspec.json.encode(fields | limits | {"files": {}, "fetch_files": []})
            # Like verl, it connects anew each time. An HTTP library would cost more than the call.
            reader, writer = await asyncio.open_connection("127.0.0.1", port)
            writer.write(_HEAD % len(body) + body)
            reply = (await reader.read()).partition(b"\r\n\r\n")[2]
            writer.close()
            check(_verdict(reply, case.stdout), case.verdict)

    started = time.perf_counter()
    await asyncio.gather(*(caller() for _ in range(_CALLERS)))
    return time.perf_counter() - started


def _verdict(text: bytes, stdout: str) -> str:
    match msgspec.json.decode(text):
        case {"status": "Success", "run_result": {"stdout": printed}}:
            return RIGHT if printed == stdout else WRONG
        case {"status": "Failed", "run_result": {"status": "TimeLimitExceeded"}}:
            return HANGS
        case {"status": "Failed", "run_result": {"return_code": 1, "stderr": error}}:
            return RAISES if "IndexError" in error else str(error)
    return text.decode()
