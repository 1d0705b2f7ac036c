"""Sessions. In these programs, a line of three dashes separates the steps."""

from toolcell import Limits

from ..case import Program, case, expect, expect_error, expect_status, expect_value


def _steps(program: Program) -> list[str]:
    return program.source.split("\n---\n")


@case()
def session_state(program: Program) -> None:
    """Sets a variable to 40 and defines a function that adds 2 to it; raises "boom" on line 3;
    logs "hi" and gives the function's result; sets the variable anew, to 5; gives the result."""
    with program.client.session(program.language) as session:
        define, fail, use, redefine, use_again = map(session.run, _steps(program))
    expect_status(define, "ok")
    expect_error(fail, "boom", line=3)
    expect_value(use, 42)
    expect("hi" in use.stdout + use.stderr and "boom" not in use.stderr, "its own log alone", use)
    expect_status(redefine, "ok")
    expect_value(use_again, 7)
    with program.client.session(program.language) as session:
        result = session.run(_steps(program)[2])
        expect(result.value != 42, "nothing of the earlier session", result)


@case()
def session_files(program: Program) -> None:
    """Writes "a" to the file kept.txt; gives the text of kept.txt followed by that of in.txt."""
    write, read = _steps(program)
    with program.client.session(program.language) as session:
        first = session.run(write)
        expect(first.files == {"kept.txt": b"a"}, "kept.txt", first)
        for text in ("b", "c"):
            result = session.run(read, files={"in.txt": text})
            expect_value(result, f"a{text}")
            expect(not result.files, "no files out", result)


@case()
def session_ends(program: Program) -> None:
    """Loops for ever; exits with code 3. The session may outlive either, or say that it did not."""
    for source, status in zip(_steps(program), ("timeout", "error"), strict=True):
        with program.client.session(program.language) as session:
            result = session.run(source, limits=Limits(timeout=2))
            expect_status(result, status)
            if result.session_ended:
                expect("gone" in str(result.error), "that the state is gone", result)
            else:
                expect_status(session.run(_steps(program)[1]), "error")
