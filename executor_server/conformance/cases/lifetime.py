"""Limits, and what one call leaves for the next."""

from concurrent.futures import ThreadPoolExecutor

from toolcell import Limits

from ..case import MIB, Program, case, expect, expect_status, expect_value


def _expect_timeout(program: Program) -> None:
    result = program(limits=Limits(timeout=0.5))
    expect_status(result, "timeout")
    expect("started" in result.stdout + result.stderr, "the earlier log", result)


@case()
def endless_loop(program: Program) -> None:
    """Logs "started", and loops for ever."""
    _expect_timeout(program)


@case()
def sleeps(program: Program) -> None:
    """Logs "started", and sleeps for an hour, ignoring SIGTERM if it can."""
    _expect_timeout(program)


@case()
def backtracks(program: Program) -> None:
    """Logs "started", and matches a pattern that backtracks for hours."""
    _expect_timeout(program)


@case("endless_loop")
def cpu_limit(program: Program) -> None:
    result = program(limits=Limits(cpu=0.3, timeout=20))
    expect_status(result, "cpu_limit")
    expect(result.usage.cpu_time >= 0.3, "at least the CPU time allowed", result)


@case()
def background_child(program: Program) -> None:
    """Starts a process that holds stdout for an hour, and returns 1."""
    expect_value(program(limits=Limits(timeout=20)), 1)


@case()
def allocates(program: Program) -> None:
    """Holds as many MiB as its input says, catching any error that it can. Returns 1."""
    limits = Limits(memory="128MiB")
    expect_status(program(400, limits=limits), "memory_limit")
    result = program(48, limits=limits)
    expect_value(result, 1)
    # The estimate leaves out an idle harness, even for a program that has replaced the harness.
    expect(36 * MIB < result.usage.peak_memory < 128 * MIB, "this call's own peak", result)


@case()
def random_numbers(program: Program) -> None:
    """Returns random numbers from the language's usual generator."""
    results = [program() for _ in range(6)]
    expect(len({result.text for result in results}) == 6, "different numbers", results[0])


@case()
def fresh_state(program: Program) -> None:
    """Returns whether it finds a global, a patch or a file, and then leaves each of them."""
    for _ in range(6):
        expect_value(program(), False)


@case("echo")
def many_clients(program: Program) -> None:
    with ThreadPoolExecutor(64) as threads:
        for number, result in enumerate(threads.map(program, range(64))):
            expect_value(result, number)
