"""The soak: rounds of traffic under faults, with a reading of the server at rest after each."""

import asyncio
import re
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from random import Random

from servers import Server

from executor_server.access import token_file

from .clients import connect
from .faults import Faults
from .gauges import ALLOWANCES, Gauges, risen, states_of_containers
from .ledger import Ledger
from .traffic import Traffic

_CALLERS = 8
_FLAGS = ("--listen=127.0.0.1:0", "--http=127.0.0.1:0", "--memory=128MiB", "--processes=32")
_FAULT_IN_LOG = re.compile(r"^.*(?:Traceback|never retrieved|never awaited)(?:.*\n){1,40}", re.M)


@dataclass(frozen=True)
class Plan:
    calls: int = 100_000
    rounds: int = 5
    seed: int = 0
    workers: int = 2
    idle: float = 15  # The server's setting, which each rest must wait out.
    patience: float = 120  # A call that takes longer has hung.


def soak(engine, plan, prefix=()):
    """Prints its figures and returns its ledger. With no `engine`, every cell is native."""
    ledger, began = Ledger(), time.monotonic()
    with (
        tempfile.TemporaryDirectory(prefix="tc-soak-") as temporary,
        tempfile.TemporaryDirectory() as private,
    ):
        tokens = Path(private, "tokens.toml")
        token = token_file.add(tokens, "soak", tenant="soak", scopes=token_file.SCOPES)
        env = engine.env if engine else {"DOCKER_HOST": "unix:///nonexistent/docker.sock"}
        flags = (*_FLAGS, f"--idle={plan.idle}", f"--workers={plan.workers}", f"--tokens={tokens}")
        with Server(*flags, env=env | {"TMPDIR": temporary}, prefix=prefix, fresh=True) as server:
            server.temporary, server.token = temporary, token
            gauges = Gauges(server, engine)
            asyncio.run(_run(server, engine, gauges, ledger, plan))
            server.process.terminate()
            if code := server.process.wait(120):
                ledger.breach("exit", f"the server ended with {code}")
            for fault in _FAULT_IN_LOG.findall(server.log):
                ledger.breach("log", re.sub(r"(?m)^\{.*\n", "", fault)[-800:])
        if any((left := gauges.outside()).values()):
            ledger.breach("left behind", f"{left} {states_of_containers(engine, server)}")
    _report(ledger, time.monotonic() - began)
    return ledger


async def _run(server, engine, gauges, ledger, plan):
    random = Random(plan.seed)
    async with connect(server, random) as clients:
        traffic = Traffic(clients, ledger, random, plan.patience)
        faults = Faults(server, engine, traffic, ledger, random)
        await traffic.prepare()
        print(_row(["calls", "seconds", *ALLOWANCES]))
        first, began = None, time.monotonic()
        for number in range(1, plan.rounds + 1):
            mark = plan.calls * number // plan.rounds
            callers = (traffic.send_until(mark) for _ in range(_CALLERS))
            await asyncio.gather(faults.inflict_until(mark), *callers)
            await traffic.roll_call()  # This one may still meet what the faults left.
            if not await asyncio.to_thread(gauges.settle, plan.idle):
                ledger.breach("hang", "the pool did not come to rest")
            first = first or gauges.read()
            reading = await asyncio.to_thread(gauges.read_once_flat, first, plan.patience / 2)
            print(_row([ledger.calls, round(time.monotonic() - began), *reading.values()]))
            for name in risen(first, reading):
                ledger.breach(name, f"rose from {first[name]} to {reading[name]}")
            ledger.forget_faults()
            await traffic.roll_call()


def _row(cells):
    widths = [7, 7, *map(len, ALLOWANCES)]
    return "  ".join(f"{cell:>{width}}" for cell, width in zip(cells, widths, strict=True))


def _report(ledger, seconds):
    print(f"\n{ledger.calls:,} calls in {seconds:.0f} s; {ledger.misbehaving:,} misbehaved.")
    print(f"The slowest reply took {ledger.slowest:.1f} s.")
    for name in ("kinds", "languages", "outcomes", "faults", "breaches"):
        counts = getattr(ledger, name).most_common()
        print(f"{name}: {', '.join(f'{key} {count:,}' for key, count in counts) or 'none'}")
