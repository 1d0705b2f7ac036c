"""The `toolcell` command."""

import sys
from importlib import import_module

import click

from toolcell import ToolcellError
from toolcell._shared.suggestions import did_you_mean

# Each is loaded only when it is used: `call` should not wait for the server's imports.
_COMMANDS = {
    "serve": "serve",
    "run": "invoke",
    "call": "invoke",
    "test": "test",
    "mcp": "mcp",
    "chat": "chat",
    "tools": "tools",
    "calls": "calls",
    "runtimes": "runtimes",
    "packages": "packages",
    "tokens": "tokens",
    "doctor": "doctor",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        command: click.Command = getattr(
            import_module(f".{_COMMANDS[cmd_name]}", __name__), cmd_name
        )
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        # Click would look for a near name only among the commands that are loaded.
        if args[0] not in _COMMANDS and not ctx.resilient_parsing:
            ctx.fail(f"No such command {args[0]!r}. {did_you_mean(args[0], _COMMANDS)}".strip())
        return super().resolve_command(ctx, args)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="toolcell")
def _toolcell() -> None:
    """Run untrusted tools, in any language, in a sandbox."""


def main() -> None:
    try:
        _toolcell(prog_name="toolcell")
    except ToolcellError as error:
        from .output import note

        note(str(error))
        sys.exit(2)
