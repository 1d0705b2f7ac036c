"""`toolcell packages`."""

from pathlib import Path

import click

from toolcell import ToolcellError
from toolcell._shared.units import parse_duration

from ..config.settings import load_settings
from ..packages.environments import EnvironmentStore
from .options import config_option
from .output import note


@click.group()
def packages() -> None:
    """The packages that were installed for tools on this machine."""


@packages.command()
@click.option("--unused-for", metavar="TIME", help="Only those not opened for this long, as 720h.")
@click.option("--forget", is_flag=True, help="Also forget their versions, to get newer ones.")
@click.option("--packages", metavar="DIR", help="Where tools' packages are kept.")
@config_option
def prune(unused_for: str | None, forget: bool, config: Path | None, **flags: str | None) -> None:
    """Remove the environments that no running server uses.

    One that is needed again is built again, with the same versions.
    """
    store = EnvironmentStore(load_settings(flags, config).packages_folder)
    seconds = parse_duration("--unused-for", unused_for) if unused_for else 0
    count = 0
    for key, record in store.prune(seconds, forget):
        count += 1
        click.echo(f"removed {', '.join(record.requirements) if record else key}")
        if record and record.backend == "docker":
            _remove_image(key)
    click.echo(f"{count} removed")


def _remove_image(key: str) -> None:
    from ..backends.engine import Engine
    from ..backends.images import Images

    try:
        Images(Engine(), None).remove_packages(key)
    except ToolcellError as error:
        note(f"its container image was not removed: {error}")
