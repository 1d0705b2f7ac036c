"""Options that several commands share."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from toolcell import Client, Tls
from toolcell._shared.contract import DEFAULT_ADDRESS

_Command = Callable[..., None]

_backend = click.option("--backend", metavar="NAME", help="auto, native, docker or confined.")
_oci_runtime = click.option("--oci-runtime", metavar="NAME", help="For docker, such as runsc.")
runtimes_option = click.option("--runtimes", metavar="DIR", help="A folder of custom runtimes.")
config_option = click.option(
    "--config", type=Path, help="Default: ./toolcell.toml, if there is one."
)
out_option = click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="The folder for files that tools write.",
)
version_option = click.option(
    "--version",
    type=click.IntRange(min=1),
    metavar="NUMBER",
    help="Default: the tool's current version.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print all of it, as JSON.")


def server_options(default: str | None = DEFAULT_ADDRESS) -> Callable[[_Command], _Command]:
    """The command gets `server`: a client, or None if no address was given."""

    def decorate(command: _Command) -> _Command:
        @functools.wraps(command)
        def connected(server: str | None, token: str | None, tls: bool, **options: Any) -> None:
            files = {name: options.pop(name) for name in ("ca", "cert", "key")}
            secure = Tls(**files) if any(files.values()) else tls
            command(server=Client(server, token=token, tls=secure) if server else None, **options)

        def option(*names: str, **details: Any) -> Callable[[_Command], _Command]:
            variable = "TOOLCELL_" + names[0].removeprefix("--").replace("-", "_").upper()
            return click.option(*names, envvar=variable, **details)

        decorated: _Command = connected
        for add in (
            option("--client-key", "key", metavar="FILE", help="That certificate's key."),
            option("--client-cert", "cert", metavar="FILE", help="A certificate for mutual TLS."),
            option("--tls-ca", "ca", metavar="FILE", help="Use TLS, and trust this CA."),
            option("--tls", is_flag=True, help="Use TLS."),
            option("--token", help="Better given as TOOLCELL_TOKEN, which `ps` does not show."),
            option("--server", default=default, metavar="ADDRESS", help="HOST:PORT or unix:PATH."),
        ):
            decorated = add(decorated)
        return decorated

    return decorate


def backend_option(command: Callable[..., Any]) -> Callable[..., Any]:
    return _backend(_oci_runtime(command))
