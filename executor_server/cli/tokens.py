"""`toolcell tokens`."""

from pathlib import Path

import click

from toolcell import InvalidArgumentError

from ..access import token_file
from ..access.token_file import SCOPES
from ..config.settings import DEFAULT_TENANT, load_settings
from .options import config_option


@click.group()
def tokens() -> None:
    """The tokens that a server accepts."""


@tokens.command()
@click.argument("name")
@click.option("--tenant", default=DEFAULT_TENANT, show_default=True)
@click.option("--scope", "scopes", multiple=True, type=click.Choice(SCOPES), help="Default: call.")
@click.option("--network", multiple=True, metavar="HOST", help="A host that it may grant.")
@click.option("--secret", "secrets", multiple=True, metavar="NAME", help="One that it may grant.")
@click.option(
    "--mount", "mounts", multiple=True, type=Path, metavar="DIR", help="A folder that it may grant."
)
@click.option("--tokens", "file", metavar="FILE", help="The server's file of tokens.")
@config_option
def new(
    name: str,
    scopes: tuple[str, ...],
    mounts: tuple[Path, ...],
    file: str | None,
    config: Path | None,
    **fields: object,
) -> None:
    """Print a new token, and add its hash to the file. To revoke it, delete its entry there."""
    if not (path := load_settings({"tokens": file}, config).tokens):
        raise InvalidArgumentError("name the file with --tokens, as in --tokens tokens.toml.")
    fields["mounts"] = tuple(str(folder.absolute()) for folder in mounts)
    click.echo(token_file.add(path, name, scopes=scopes or ("call",), **fields))
