"""`toolcell runtimes`."""

import dataclasses
import json
import sys
from pathlib import Path

import click

from toolcell import Client, FailedPreconditionError, ToolcellError, local

from ..config.settings import Settings, load_settings
from ..conformance.case import CheckFailed
from ..conformance.checks import Check, load_checks
from ..model.languages import load_languages
from ..model.runtime import Runtime
from ..telemetry.escaping import printable
from .options import backend_option, config_option, json_option, runtimes_option, server_options
from .output import print_table


@click.group()
def runtimes() -> None:
    """The languages that tools can be written in."""


@runtimes.command("list")
@server_options(default=None)
@runtimes_option
@backend_option
@json_option
def list_(server: Client | None, as_json: bool, **flags: str | None) -> None:
    """List the runtimes, and how to install those that are missing."""
    with server or local(**flags) as client:
        found = client.list_runtimes()
    if as_json:
        click.echo(json.dumps([dataclasses.asdict(runtime) for runtime in found], indent=2))
        return
    rows = [
        (
            runtime.name,
            " ".join(runtime.extensions),
            runtime.backend,
            "available" if runtime.available else f"unavailable: {runtime.problem}",
        )
        for runtime in found
    ]
    print_table(("name", "extensions", "back end", "state"), rows)


@runtimes.command()
@click.argument("names", metavar="[NAME]...", nargs=-1)
@click.option("--all", "every", is_flag=True, help="Every runtime that has an image.")
@click.option("--again", is_flag=True, help="Build even if the image is there, for updates.")
@click.option("--base-image", metavar="IMAGE", help="The image that Dockerfiles build on.")
@runtimes_option
@config_option
def build(
    names: tuple[str, ...], every: bool, again: bool, config: Path | None, **flags: str | None
) -> None:
    """Build container images.

    With no name, those of the runtimes that would run in containers.
    """
    from ..backends.engine import Engine
    from ..backends.images import Images

    settings = load_settings(flags, config)
    # Off Linux, containers are the only back end.
    every = every or settings.backend == "docker" or sys.platform != "linux"
    images = Images(Engine(), settings.base_image)
    for runtime in _select(settings, names):
        if names and not runtime.has_image:
            raise FailedPreconditionError(f"{runtime.name} has no `image` and no Dockerfile.")
        if names or (runtime.has_image and (every or runtime.prefer == "docker")):
            tag = images.build(
                runtime, lambda line: click.echo(f"  {printable(line)}", err=True), again
            )
            click.echo(f"{runtime.name}: {tag}")


@runtimes.command()
@click.argument("names", metavar="[NAME]...", nargs=-1)
@runtimes_option
@backend_option
def check(names: tuple[str, ...], **flags: str | None) -> None:
    """Run the conformance cases that apply. Exits with 1 if any fails.

    With --runtimes and no name, only that folder's runtimes are checked.
    """
    settings = load_settings(flags)
    selected = _select(settings, names)
    if flags["runtimes"] and not names:
        folder = Path(flags["runtimes"]).resolve()
        selected = [runtime for runtime in selected if runtime.folder.is_relative_to(folder)]
    rows = []
    with local(**flags, prewarm=False) as client:
        for runtime in selected:
            click.echo(f"checking {runtime.name}", err=True)
            rows += [(runtime.name, *row) for row in _check_runtime(client, runtime)]
    print_table(("runtime", "case", "outcome", "details"), rows)
    counts = {word: sum(row[2] == word for row in rows) for word in ("passed", "failed", "skipped")}
    click.echo(", ".join(f"{count} {word}" for word, count in counts.items()))
    sys.exit(counts["failed"] > 0 or not counts["passed"])


def _select(settings: Settings, names: tuple[str, ...]) -> list[Runtime]:
    languages = load_languages(settings.runtimes)
    return [languages.find(name) for name in names] or list(languages)


def _check_runtime(client: Client, runtime: Runtime) -> list[tuple[str, str, str]]:
    try:
        result = client.run(runtime.name, "\n")
    except ToolcellError as error:
        return [("starts", "failed", str(error))]
    # A compiler may well refuse an empty program, but it must be there to do so.
    if result.exit_code in (None, 126, 127):
        return [("starts", "failed", str(result.error))]
    checks = list(load_checks(runtime.name, runtime.folder))
    rows = [("starts", "passed", f"on {result.backend}")]
    if not any(each.run for each in checks):
        return [
            *rows,
            ("all others", "skipped", "no checks.toml; see docs/guides/add-a-language.md"),
        ]
    return rows + [(each.name, *_outcome(client, each, result.backend)) for each in checks]


def _outcome(client: Client, check: Check, backend: str) -> tuple[str, str]:
    if not check.run:
        return "skipped", check.reason or "no program in checks.toml"
    if backend == "confined" and check.not_on_confined:
        return "skipped", f"not on confined: {check.not_on_confined}"
    try:
        check.run(client)
    except (CheckFailed, ToolcellError, TypeError, LookupError) as error:
        return "failed", str(error)[:600]
    return "passed", ""
