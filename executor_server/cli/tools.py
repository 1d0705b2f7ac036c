"""`toolcell tools`."""

import dataclasses
import json
import sys
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import click

from toolcell import Client, ToolInfo
from toolcell._shared.listings import tool_from_proto
from toolcell._shared.rpc import Rpc, register
from toolcell.v1 import toolcell_pb2 as pb

from ..registry.manifest import read_tool
from ..telemetry.escaping import printable
from .options import json_option, server_options, version_option
from .output import note, print_output, print_table
from .sources import tool_folder


@click.group()
def tools() -> None:
    """List, show, add, roll back and remove the tools of a running server."""


@tools.command("list")
@server_options()
@json_option
def list_(server: Client, as_json: bool) -> None:
    """List the tools, and say which are broken."""
    with server as client:
        listing: pb.ListToolsResponse = client._send(
            Rpc("ListTools", pb.ListToolsRequest(), lambda r: r)
        )
    if as_json:
        click.echo(json.dumps([_fields(tool_from_proto(tool)) for tool in listing.tools], indent=2))
    else:
        rows = [(tool.name, tool.language, tool.description) for tool in listing.tools]
        print_table(("name", "language", "description"), rows)
    for name, reason in sorted(listing.broken.items()):
        note(f'"{name}" is broken: {reason}')


@tools.command()
@click.argument("name")
@version_option
@server_options()
@json_option
def show(name: str, version: int | None, server: Client, as_json: bool) -> None:
    """Show a tool's definition and source."""
    with server as client:
        fields = _fields(client.get_tool(name, version=version))
    if as_json:
        click.echo(json.dumps(fields, indent=2))
        return
    source = fields.pop("source")
    for key, value in fields.items():
        if value or key == "reuse":
            print_output(f"{key}: {json.dumps(value, ensure_ascii=False)}")
    print_output(f"\n{source}")


@tools.command()
@click.argument("path", type=click.Path(exists=True, path_type=Path))
@click.option("--name", help="Default: the manifest's name, or the file's stem.")
@click.option("--language", help="Default: the manifest's, or by the file's extension.")
@click.option("--replace", is_flag=True, help="Replace a tool of the same name.")
@server_options()
def add(path: Path, name: str | None, language: str | None, replace: bool, server: Client) -> None:
    """Register a source file, or a folder with a tool.toml."""
    tool = read_tool(tool_folder(path) or path, sys.maxsize)
    tool.name, tool.language = name or tool.name, language or tool.language
    with server as client:
        added = client._send(
            register(tool, replace, lambda line: click.echo(printable(line), err=True))
        )
    number = f" as version {added.version}" if added.version > 1 else ""
    click.echo(f"added {added.name} ({added.language}){number}")


@tools.command()
@click.argument("name")
@server_options()
@json_option
def versions(name: str, server: Client, as_json: bool) -> None:
    """List a tool's versions, oldest first."""
    with server as client:
        listing: pb.ListToolVersionsResponse = client._send(
            Rpc("ListToolVersions", pb.ListToolVersionsRequest(name=name), lambda r: r)
        )
    if as_json:
        described = [
            _fields(tool_from_proto(tool)) | {"current": tool.version == listing.current}
            for tool in listing.versions
        ]
        click.echo(json.dumps(described, indent=2))
    elif listing.versions:
        rows = [
            (
                f"{tool.version}{' (current)' * (tool.version == listing.current)}",
                _date(tool.registered),
                tool.registered_by,
                tool.language,
                tool.description,
            )
            for tool in listing.versions
        ]
        print_table(("version", "registered", "by", "language", "description"), rows)
    if not listing.versions:
        note(f'"{name}" comes from the server\'s tools folder, so it has no versions.')


@tools.command()
@click.argument("name")
@click.argument("version", type=click.IntRange(min=1))
@server_options()
def rollback(name: str, version: int, server: Client) -> None:
    """Make VERSION the current one. Later versions are kept."""
    with server as client:
        client.rollback_tool(name, version)
    click.echo(f"{name} is now at version {version}")


@tools.command()
@click.argument("name")
@server_options()
def remove(name: str, server: Client) -> None:
    """Remove a registered tool, with all its versions."""
    with server as client:
        client.delete_tool(name)
    click.echo(f"removed {name}")


def _date(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M:%S} UTC" if seconds else "unknown"


def _fields(tool: ToolInfo) -> dict[str, Any]:
    limits = {name: value for name, value in vars(tool.limits).items() if value is not None}
    return dataclasses.asdict(tool) | {"files": sorted(tool.files), "limits": limits}
