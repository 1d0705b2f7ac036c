"""The environment in which a tool runs: locale, clock and files."""

import time

from ..case import Program, case, expect, expect_value


@case()
def non_ascii(program: Program) -> None:
    """Returns the number of characters in its input, a string."""
    expect_value(program("héllo 漢字"), 8)


@case()
def clock(program: Program) -> None:
    """Returns the Unix time in seconds."""
    result = program()
    expect(result.ok and abs(result.value - time.time()) < 600, "today's time", result)


@case()
def time_zones(program: Program) -> None:
    """Returns the hour in Asia/Tokyo at Unix time 0, as a number."""
    expect_value(program(), 9)


@case()
def files(program: Program) -> None:
    """Copies the file in.bin to out.bin, and returns 1."""
    content = bytes(range(256)) * 10
    result = program(files={"in.bin": content})
    expect_value(result, 1)
    expect(result.files == {"out.bin": content}, "out.bin alone", result)


@case()
def temporary_files(program: Program) -> None:
    """Writes a file in each of /tmp, /dev/shm and its home, and returns 1."""
    result = program()
    expect_value(result, 1)
    expect(not result.files, "no files out", result)
