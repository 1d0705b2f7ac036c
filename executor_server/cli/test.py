"""`toolcell test`."""

import contextlib
import sys
import textwrap
from pathlib import Path
from typing import NamedTuple

import click

from toolcell import Client, FailedPreconditionError, InvalidArgumentError, ToolcellError, local
from toolcell._shared.rpc import Rpc
from toolcell.v1 import toolcell_pb2 as pb

from ..registry.manifest import CASES, MANIFEST, is_ignored, read_tool
from ..telemetry.escaping import printable
from .cases import Case, read_cases
from .options import backend_option, runtimes_option

_SUFFIX = ".test.toml"
_LOG_LINES = 20


class _Suite(NamedTuple):
    path: Path
    tool: str
    place: str  # The tool's folder or file, by which it is known if it is broken.
    cases: list[Case]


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
    if not (suites := _read_suites(folder)):
        raise InvalidArgumentError(
            f"{folder} has no cases. Put them in {CASES} beside a tool's {MANIFEST}, "
            f"or in NAME{_SUFFIX} beside a tool that is one file."
        )
    passed = failed = 0
    with local(folder, prewarm=False, warm_imports=False, reload=False, **flags) as client:
        listing: pb.ListToolsResponse = client._send(
            Rpc("ListTools", pb.ListToolsRequest(), lambda r: r)
        )
        names = {tool.name for tool in listing.tools}
        suites = [each for each in suites if each.place not in listing.broken]
        for suite in suites:
            if suite.tool not in names | listing.broken.keys():
                raise InvalidArgumentError(
                    f'there is no tool named "{suite.tool}" for the cases in {suite.path}. Name '
                    f"that file after a tool that is one file, or put a {MANIFEST} beside it."
                )
        for name, reason in sorted(listing.broken.items()):
            failed += 1
            _report(name, [f"it is broken: {reason}"])
        for _, name, _, cases in suites:
            for case in () if name in listing.broken else cases:
                problems = _run(client, name, case)
                _report(f"{name}: {case.name}", problems)
                passed, failed = passed + (not problems), failed + bool(problems)
    if untested := sorted(names - {suite.tool for suite in suites}):
        click.echo(f"no cases: {', '.join(untested)}")
    click.echo(f"{passed} passed, {failed} failed")
    sys.exit(1 if failed else 0)


def _read_suites(folder: Path) -> list[_Suite]:
    is_one_tool = (folder / MANIFEST).exists()
    inner = [] if is_one_tool else folder.glob(f"*/*{_SUFFIX}")
    suites = []
    for path in sorted([*folder.glob(f"*{_SUFFIX}"), *inner]):
        first = path.relative_to(folder).parts[0]
        if is_ignored(first) or first.startswith("_"):  # A server skips these too.
            continue
        if path.parent == folder and not is_one_tool:
            name = place = path.name.removesuffix(_SUFFIX)
        elif path.name == CASES:
            name = place = path.parent.resolve().name
            with contextlib.suppress(ToolcellError):  # It will be reported as broken.
                name = read_tool(path.parent, sys.maxsize).name
        elif (path.parent / MANIFEST).exists():
            raise InvalidArgumentError(f"{path} would not be run. Put its cases in {CASES}.")
        else:
            continue
        suites.append(_Suite(path, name, place, read_cases(path)))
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
