"""`toolcell serve`."""

import asyncio
import contextlib
import dataclasses
import functools
import logging
import os
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

import click
import uvloop

from toolcell import ToolcellError
from toolcell._shared.locked_dir import LockedDir
from toolcell._shared.units import format_size, parse_size

from .. import server, workers
from ..config.settings import FIELDS, METAVARS, Settings, load_settings
from ..telemetry.escaping import log_to_stderr
from .options import config_option

log = logging.getLogger("toolcell")


def _joined(_: object, __: object, values: tuple[str, ...]) -> str | None:
    return ",".join(values) if values else None


def _option(name: str, field: "dataclasses.Field[Any]") -> click.Option:
    flag = f"--{name.replace('_', '-')}"
    help, parse = field.metadata["help"], field.metadata["parse"]
    default: Any = field.default
    if default not in (None, ()):
        shown = format_size(default) if parse is parse_size else str(default).removesuffix(".0")
        help += f" Default: {shown.lower() if isinstance(default, bool) else shown}."
    if isinstance(default, bool):
        return click.Option([flag], is_flag=False, flag_value="true", metavar="[BOOL]", help=help)
    if isinstance(default, tuple):
        return click.Option([flag], multiple=True, callback=_joined, metavar="LIST", help=help)
    return click.Option([flag], metavar=METAVARS.get(parse, "TEXT"), help=help)


class _Serve(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except click.NoSuchOption as error:
            # Other servers call --listen --host or --port. Never suggest the hidden --private.
            near = (
                ["--listen"] if error.option_name in ("--host", "--port") else error.possibilities
            )
            offered = " or ".join(repr(flag) for flag in near or () if flag != "--private")
            hint = f" Did you mean {offered}?" if offered else ""
            ctx.fail(f"No such option {error.option_name!r}.{hint}")


@click.command(cls=_Serve, params=[_option(name, field) for name, field in FIELDS.items()])
@config_option
@click.option("--private", is_flag=True, hidden=True)
def serve(config: Path | None, private: bool, **flags: Any) -> None:
    """Start the server: gRPC, and with --http also HTTP and MCP.

    Each option is also a TOOLCELL_* variable and a key of toolcell.toml.
    """
    log_to_stderr()
    log.setLevel(logging.WARNING if private else logging.INFO)
    logging.getLogger("toolcell.progress").setLevel(logging.INFO)
    if not private:
        uvloop.run(_serve_public(load_settings(flags, config)))
        return
    try:
        uvloop.run(_serve_private(load_settings(flags, config).as_private()))
    except ToolcellError as error:
        print("failed", error)
        sys.exit(2)


async def _serve_public(settings: Settings) -> None:
    if os.environ.get("TOOLCELL_TOKEN") and not settings.tokens:
        log.warning("TOOLCELL_TOKEN is for clients. Without --tokens, this server asks for none")
    announce = functools.partial(log.info, "ready on %s")
    if settings.workers > 1:
        await workers.serve_with_workers(settings, announce)
    else:
        await server.serve(settings, True, announce, asyncio.Event())


async def _serve_private(settings: Settings) -> None:
    """Serve for `toolcell.local()`, whose process holds the other end of stdin."""
    stop = asyncio.Event()
    loop = asyncio.get_running_loop()

    def owner_gone() -> None:
        loop.remove_reader(0)
        stop.set()

    def announce(address: str) -> None:
        with contextlib.suppress(BrokenPipeError):
            os.write(1, os.fsencode(f"ready {address}\n"))

    loop.add_reader(0, owner_gone)
    temporary = tempfile.gettempdir()
    # A socket's path must be short.
    folder = LockedDir(Path(temporary if len(temporary) < 60 else "/tmp"), shutil.rmtree)
    try:
        address = f"unix:{folder.path}/socket"
        settings = dataclasses.replace(settings, listen=address, drain=0.001, drain_delay=0)
        await server.serve(settings, False, announce, stop)
    finally:
        folder.release()
