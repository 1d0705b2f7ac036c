"""What the commands print and write: tables, logs, results and files."""

import base64
import dataclasses
import json
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import click

from toolcell import ErrorInfo, InvalidArgumentError, Result

from ..model.files import is_safe_name
from ..telemetry.escaping import printable


def print_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, pad_edge=False)
    for heading in headings:
        table.add_column(heading, overflow="fold")
    for row in rows:
        # Descriptions are untrusted, so allow no markup and no terminal escapes.
        table.add_row(*(Text(re.sub(r"[\x00-\x1f\x7f-\x9f]+", " ", cell)) for cell in row))
    console = Console()
    if not console.is_terminal:
        console.width = 1000
    with console.capture() as captured:
        console.print(table)
    click.echo("\n".join(line.rstrip() for line in captured.get().splitlines()))


def note(text: str) -> None:
    click.echo(f"toolcell: {printable(text)}", err=True)


def print_json(result: Result) -> None:
    fields = {"ok": result.ok, "value": result.value} | dataclasses.asdict(result)
    fields["files"] = {name: base64.b64encode(data).decode() for name, data in result.files.items()}
    print_output(json.dumps(fields, ensure_ascii=False))


def print_error(status: str, error: ErrorInfo, logs: str) -> None:
    """Print the error without repeating what the logs or the traceback have already shown."""
    lines = error.message.splitlines()
    if error.type == "ExitError":  # The rest is the end of stderr.
        lines = [error.message.partition(":")[0]]
    elif lines and lines[0] in logs:
        lines = [line for line in lines if line not in logs]
    elif traceback := error.traceback.rstrip().splitlines():
        # The message ends a traceback, or begins it.
        frames = [
            line
            for line in traceback
            if line[:1].isspace() or not any(each and each in line for each in lines)
        ]
        if frames := [line for line in frames if line not in lines]:
            click.echo(printable("\n".join(frames)), err=True)
    if lines:
        note(f"{status}: {dataclasses.replace(error, message=chr(10).join(lines))}")
    else:
        note(f"{status}: {error.type}" + f" (line {error.line})" * bool(error.line))


def print_output(text: str, end: str = "\n") -> None:
    """A pipe gets the text as it is."""
    click.echo(((printable(text) if sys.stdout.isatty() else text) + end).encode(), nl=False)


def write_files(files: Mapping[str, bytes], out: Path) -> None:
    for name, content in files.items():
        target = out / name
        if not (is_safe_name(name) and target.resolve().is_relative_to(out.resolve())):
            raise InvalidArgumentError(f"--out: {name!r} would be written outside {out}.")
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            target.write_bytes(content)
        except OSError as error:
            raise InvalidArgumentError(f"--out: cannot write {target}: {error.strerror}.") from None
