"""`toolcell calls`."""

import dataclasses
import json
import sys
from datetime import datetime
from typing import Any

import click

from toolcell import CallRecord, Client, Status

from ..telemetry.escaping import printable
from .options import json_option, server_options
from .output import print_table

_MAX_ERROR = 60


@click.group()
def calls() -> None:
    """Read a running server's history of calls."""
    sys.set_int_max_str_digits(0)  # A kept value may have a longer number than Python allows.


@calls.command("list")
@click.option("--tool", default="", metavar="NAME", help="Only calls to this tool.")
@click.option("--status", type=click.Choice([each.value for each in Status]), help="Only these.")
@click.option("--failed", is_flag=True, help="Only calls that did not end with ok.")
@click.option("--before", default="", metavar="ID", help="Only calls older than this one.")
@click.option("--limit", default=20, type=click.IntRange(1, 1000), help="Default: 20.")
@server_options()
@json_option
def list_(server: Client, as_json: bool, **filters: Any) -> None:
    """List the latest calls, newest first."""
    with server as client:
        records = client.list_calls(**filters)
    if as_json:
        click.echo(json.dumps([_fields(record) for record in records], indent=2))
    else:
        print_table(("id", "started", "tool", "status", "seconds", "error"), map(_row, records))


@calls.command()
@click.argument("call_id", metavar="ID")
@server_options()
@json_option
def show(call_id: str, server: Client, as_json: bool) -> None:
    """Show a call's record, with its traceback and the end of its logs."""
    with server as client:
        record = client.get_call(call_id)
    if as_json:
        click.echo(json.dumps(_fields(record), indent=2))
        return
    usage, error = record.usage, record.error
    lines = {
        "id": record.call_id,
        "started": _started(record),
        "kind": record.kind + " in the background" * record.background,
        "tool": record.tool,
        "version": record.version,
        "language": record.language,
        "caller": record.caller,
        "parent": record.parent,
        "trace": record.trace_id,
        "status": record.status,
        "usage": f"{usage.wall_time:.3f} s, {usage.cpu_time:.3f} s of CPU, "
        f"{usage.queue_time:.3f} s in the queue, {usage.peak_memory / 2**20:.1f} MiB",
        "input": record.input_text or "(not kept)",
        "value": record.ok and record.kind != "run" and (record.text or "(not kept)"),
        "notes": " ".join(record.notes),
        "error": error,
        "traceback": error and error.traceback,
        "stdout": record.stdout,
        "stderr": record.stderr,
    }
    for name, value in lines.items():
        if value:
            # The indent keeps a tool's lines from passing for fields.
            text = printable(str(value).replace("\r\n", "\n").rstrip("\n"))
            click.echo(f"{name + ':':11}" + text.replace("\n", "\n" + " " * 11))


def _row(record: CallRecord) -> tuple[str, ...]:
    tool = record.tool or f"({record.language} {record.kind})".replace("( ", "(")
    version = f" v{record.version}" if record.version else ""
    error = str(record.error or "").partition("\n")[0]
    shown = printable(error[:_MAX_ERROR], one_line=True) + "..." * (len(error) > _MAX_ERROR)
    seconds = f"{record.usage.wall_time:.3f}"
    return record.call_id, _started(record), tool + version, record.status, seconds, shown


def _started(record: CallRecord) -> str:
    return f"{datetime.fromtimestamp(record.started).astimezone():%Y-%m-%d %H:%M:%S %Z}"


def _fields(record: CallRecord) -> dict[str, Any]:
    """An input or a value that was not kept is left out, so that it is not taken for null."""
    fields = dataclasses.asdict(record)
    if fields.pop("input_text"):
        fields["input"] = record.input
    if fields.pop("text") and record.ok:
        fields["value"] = record.value
    return fields
