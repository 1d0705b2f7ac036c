"""`toolcell mcp`."""

import logging
from pathlib import Path

import click
import uvloop

from toolcell import InvalidArgumentError

from ..config.settings import load_settings
from ..telemetry.escaping import log_to_stderr
from .options import backend_option, config_option, runtimes_option


@click.command()
@click.option("--tools", metavar="DIR", help="A folder of tools.")
@click.option("--run-code", is_flag=True, help="Add a tool that runs the model's own programs.")
@click.option("--code-mode", is_flag=True, help="Have the model call tools by writing programs.")
@click.option("--upstream", metavar="FILE", help="An mcp.json, with more tools for code mode.")
@runtimes_option
@backend_option
@config_option
def mcp(config: Path | None, run_code: bool, code_mode: bool, **flags: str | None) -> None:
    """Serve tools to an MCP client on stdio, with no server.

    Other settings come from TOOLCELL_* variables and toolcell.toml.
    """
    log_to_stderr()
    logging.getLogger("toolcell.progress").setLevel(logging.INFO)
    # A client waits for the handshake, and may never call a tool.
    switches = {"mcp_run_code": run_code or None, "code_mode": code_mode or None, "prewarm": False}
    settings = load_settings({**flags, **switches}, config)
    if not (settings.tools or settings.mcp_run_code or settings.code_mode):
        raise InvalidArgumentError(
            "there is nothing to serve. Give --tools DIR, --run-code or --code-mode."
        )
    from . import mcp_stdio as stdio  # Slow to import, and `toolcell --help` loads this module.

    uvloop.run(stdio.serve(settings))
