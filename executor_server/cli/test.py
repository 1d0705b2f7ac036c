"""`toolcell test`."""

import sys
import textwrap
from pathlib import Path

import click

from toolcell import Client, FailedPreconditionError, InvalidArgumentError, local
from toolcell._shared.rpc import Rpc
from toolcell.v1 import toolcell_pb2 as pb

from ..registry.manifest import CASES, MANIFEST, is_ignored, read_tool
from ..telemetry.escaping import printable
from .cases import Case, read_cases
from .options import backend_option, runtimes_option

_SUFFIX = ".test.toml"
_LOG_LINES = 20


@click.command()
@click.argument("folder", metavar="DIR", type=click.Path(True, file_okay=False, path_type=Path))
@backend_option
@runtimes_option
def test(folder: Path, **flags: str | None) -> None:
    """Run the cases in a tool's tool.test.toml, or those of each tool in a folder of tools.

    Needs no server. Exits with 0 if all pass, 1 if any fails, and 2 if there are no cases or they
    cannot be run.
    """
    sys.set_int_max_str_digits(0)
    suites = [(name, read_cases(path)) for name, path in _find_suites(folder)]
    if not suites:
        raise InvalidArgumentError(
            f"{folder} has no cases. Put them in {CASES} beside a tool's {MANIFEST}, "
            f"or in NAME{_SUFFIX} beside a tool that is one file."
        )
    passed = failed = 0
    with local(folder, prewarm=False, warm_imports=False, reload=False, **flags) as client:
        listing: pb.ListToolsResponse = client._send(
            Rpc("ListTools", pb.ListToolsRequest(), lambda r: r)
        )
        for name, reason in sorted(listing.broken.items()):
            failed += 1
            _report(name, [f"it is broken: {reason}"])
        for name, cases in suites:
            for case in () if name in listing.broken else cases:
                problems = _run(client, name, case)
                _report(f"{name}: {case.name}", problems)
                passed, failed = passed + (not problems), failed + bool(problems)
    if untested := sorted({tool.name for tool in listing.tools} - dict(suites).keys()):
        click.echo(f"no cases: {', '.join(untested)}")
    click.echo(f"{passed} passed, {failed} failed")
    sys.exit(1 if failed else 0)


def _find_suites(folder: Path) -> list[tuple[str, Path]]:
    """The name of each tool that has cases, and their file."""
    if (folder / MANIFEST).exists():
        paths = list(folder.glob(CASES))
    else:
        paths = sorted([*folder.glob(f"*/{CASES}"), *folder.glob(f"*{_SUFFIX}")])
    suites = []
    for path in paths:
        first = path.relative_to(folder).parts[0]
        if is_ignored(first) or first.startswith("_"):  # A server skips these too.
            continue
        if path.parent != folder or (folder / MANIFEST).exists():
            suites.append((read_tool(path.parent, sys.maxsize).name, path))
        else:
            suites.append((path.name.removesuffix(_SUFFIX), path))
    return suites


def _run(client: Client, name: str, case: Case) -> list[str]:
    try:
        result = client.call(name, case.input, files=case.files)
    except (FailedPreconditionError, InvalidArgumentError) as error:  # Other cases may still run.
        return [f"it could not be run: {error}"]
    if problems := list(case.mismatches(result)):
        traceback = result.error.traceback if result.error else ""
        logs = {"traceback": traceback, "stdout": result.stdout, "stderr": result.stderr}
        for title, text in logs.items():
            if lines := text.rstrip().splitlines()[-_LOG_LINES:]:
                problems.append("\n  ".join([f"{title}:", *lines]))
    return problems


def _report(title: str, problems: list[str]) -> None:
    details = [textwrap.indent(problem, " " * 6) for problem in problems]
    text = "\n".join([f"{'FAIL' if problems else 'ok':5} {title}", *details])
    click.echo(printable(text).encode(errors="backslashreplace"))
