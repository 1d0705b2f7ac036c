"""`toolcell run` and `toolcell call`."""

import functools
import json
import os
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, NoReturn

import click

from toolcell import Client, InvalidArgumentError, Limits, Result, Status, local
from toolcell._shared.text import decode_text

from ..config.documents import read_bytes, read_text
from ..telemetry.escaping import printable
from .options import (
    backend_option,
    json_option,
    out_option,
    runtimes_option,
    server_options,
    version_option,
)
from .output import note, print_error, print_json, print_output, write_files

# How errors speak of a missing input.
_ABOUT_NOTHING = re.compile(
    r"NoneType|NilClass|\b(None|nil|null|undefined)\b(?! (method|local|function))"
)


@dataclass(frozen=True)
class _Request:
    """The options that both commands take."""

    input: str | None
    timeout: str | None
    memory: str | None
    paths: tuple[Path, ...]
    out: Path | None
    as_json: bool

    def keywords(self, script: bool = False) -> dict[str, Any]:
        def show(stream: str, text: str) -> None:
            if script and stream == "stdout":
                print_output(text, end="")
            else:
                click.echo(printable(text).encode(), nl=False, err=True)

        return {
            "limits": Limits(timeout=self.timeout, memory=self.memory),
            "files": _read_files(self.paths),
            "on_log": None if self.as_json else show,
        }

    def finish(self, result: Result, script: bool = False) -> NoReturn:
        if self.as_json:
            print_json(result)
        else:
            self._print(result, script)
        if self.out:
            write_files(result.files, self.out)
        sys.exit(0 if result.ok else 1)

    def _print(self, result: Result, script: bool) -> None:
        if result.error:
            print_error(result.status, result.error, result.stderr)
            may_need_input = result.status == Status.INVALID_INPUT or (
                result.error.line and _ABOUT_NOTHING.search(result.error.message)
            )
            if may_need_input and self.input is None and not script:
                note("it had no input. Give one with --input JSON, or --input - for stdin.")
        elif not script:
            print_output(result.text)
        if result.files and not self.out:
            names = ", ".join(map(repr, list(result.files)[:10]))
            note(f"the tool wrote {names}. Keep files with --out DIR.")


def _request_options(command: Callable[..., None]) -> Callable[..., None]:
    """The command gets them as `request`."""

    @functools.wraps(command)
    def gathered(**options: Any) -> None:
        request = _Request(**{each.name: options.pop(each.name) for each in fields(_Request)})
        command(request=request, **options)

    decorated: Callable[..., None] = gathered
    for add in (
        json_option,
        out_option,
        click.option("--file", "paths", multiple=True, type=Path, help="A file or folder to send."),
        click.option("--memory", metavar="SIZE", help="The memory, such as 256MiB."),
        click.option("--timeout", metavar="SECONDS", help="The wall time."),
        click.option("--input", metavar="JSON", help="The input; @PATH reads a file, and - stdin."),
    ):
        decorated = add(decorated)
    return decorated


@click.command()
@click.argument("source", metavar="FILE", type=click.Path(exists=True, path_type=Path))
@click.option("--script", is_flag=True, help="Run it as a program, with this command's stdin.")
@click.option("--language", help="Default: by the file's extension.")
@click.option("--network", multiple=True, metavar="HOST", help="A host that it may reach.")
@click.option("--secret", "secrets", multiple=True, metavar="NAME", help="A variable to give it.")
@click.option("--mount", "mounts", multiple=True, metavar="PATH=DIR", help="A folder to show it.")
@backend_option
@runtimes_option
@_request_options
def run(
    source: Path,
    script: bool,
    language: str | None,
    network: tuple[str, ...],
    secrets: tuple[str, ...],
    mounts: tuple[str, ...],
    request: _Request,
    **flags: str | None,
) -> None:
    """Run a source file, or a tool's folder, with no server.

    Exits with 0 for `ok`, 1 for any other status, and 2 for a usage or service error.
    """
    # `call` does not need these, and should not wait for them.
    from ..config.hosts import HostRule
    from ..registry.manifest import read_tool
    from .sources import tool_folder

    if source.is_dir() and (script or language):
        raise InvalidArgumentError(
            f"--script and --language take a file, and {source} is a folder."
        )
    for host in network:
        HostRule.parse(host, "--network")
    options = request.keywords(script)
    folder = tool_folder(source) if not (script or language) else None
    if folder:
        name = read_tool(folder, sys.maxsize).name
        if network or secrets or mounts:
            raise InvalidArgumentError(
                f"list `network`, `secrets` and `mounts` in the tool.toml of {folder}."
            )
    elif not (language := language or source.suffix):
        raise InvalidArgumentError(f"{source} has no extension. Name its language with --language.")
    data = _script_stdin(request.input) if script else _parse_input(request.input)
    settings: dict[str, Any] = {
        "tools": folder,
        "prewarm": False,
        "warm_imports": False,
        "reload": False,
        "allow_packages": True,
    }
    if network or secrets:
        options |= {"network": network, "secrets": secrets}
        settings |= {"allow_network": network, "allow_secrets": secrets}
    if mounts:
        options["mounts"] = dict(map(_parse_mount, mounts))
        settings["allow_mounts"] = ["/"]  # The user is the operator.
    with local(**flags, **settings) as client:
        if folder:
            result = client.call(name, data, **options)
        elif script:
            result = client.run(language or "", read_text(source), data, **options)
        else:
            name = _tool_name(source)
            result = client.execute(language or "", read_text(source), data, name=name, **options)
    request.finish(result, script)


@click.command()
@click.argument("name")
@version_option
@server_options()
@_request_options
def call(name: str, version: int | None, server: Client, request: _Request) -> None:
    """Call a tool on a running server. Exit codes are those of `run`."""
    with server as client:
        result = client.call(
            name, _parse_input(request.input), version=version, **request.keywords()
        )
    request.finish(result)


def _parse_mount(option: str) -> tuple[str, str]:
    target, _, source = option.partition("=")
    if not source:
        raise InvalidArgumentError(f"--mount takes PATH=DIR, as in /data=./models, not {option!r}.")
    return target, str(Path(source).expanduser().absolute())


def _tool_name(source: Path) -> str:
    letters = (c if c.isascii() and c.isalnum() else "_" for c in source.stem[:128])
    return "".join(letters)


def _input_bytes(option: str) -> bytes:
    if option == "-":
        return sys.stdin.buffer.read()
    return read_bytes(Path(option[1:])) if option.startswith("@") else os.fsencode(option)


def _script_stdin(option: str | None) -> bytes:
    if option is None:
        return b"" if sys.stdin is None or sys.stdin.isatty() else sys.stdin.buffer.read()
    return _input_bytes(option)


def _parse_input(option: str | None) -> Any:
    if option is None:
        return None
    sys.set_int_max_str_digits(0)
    origin = "stdin" if option == "-" else option[1:] if option.startswith("@") else "--input"
    try:
        return json.loads(decode_text(_input_bytes(option), origin))
    except (json.JSONDecodeError, RecursionError) as error:
        fix = ""
        if origin == "--input" and os.path.isfile(option):
            fix = f" To read that file, write --input @{option}."
        elif origin == "--input":
            fix = """ Quote it, as in --input '{"a": 1}' or --input '"text"'."""
        raise InvalidArgumentError(f"{origin} is not valid JSON: {error}.{fix}") from None


def _read_files(paths: tuple[Path, ...]) -> dict[str, bytes]:
    files: dict[str, bytes] = {}
    for path in (Path(os.path.abspath(path)) for path in paths):
        for file in sorted(filter(Path.is_file, path.rglob("*"))) if path.is_dir() else [path]:
            name = file.relative_to(path.parent).as_posix()
            if name in files:
                raise InvalidArgumentError(f"--file: two files are named {name}.")
            files[name] = read_bytes(file)
    return files
