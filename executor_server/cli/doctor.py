"""`toolcell doctor`."""

import asyncio
import logging
import os
import platform
import sys
from collections.abc import AsyncIterator
from pathlib import Path

import click

from toolcell import ToolcellError

from ..backends.confined import ConfinedBackend
from ..backends.native import NativeBackend
from ..cells.backend_choice import Backends, limitations
from ..config.settings import DEFAULT_TENANT, Settings, load_settings
from ..execution.stack import ExecutionStack
from ..model.languages import load_languages
from ..model.runtime import Runtime
from .options import backend_option, config_option, runtimes_option
from .output import print_table

Finding = tuple[str, str, str]  # ok, warning or failed; what; details


@click.command()
@click.argument("languages", nargs=-1)
@runtimes_option
@backend_option
@config_option
def doctor(languages: tuple[str, ...], config: Path | None, **flags: str | None) -> None:
    """Check this host by starting real sandboxes, for LANGUAGES or for all.

    Exits with 1 if none can run.
    """
    settings = load_settings(flags, config)
    known = load_languages(settings.runtimes)
    runtimes = [known.find(language) for language in languages] or list(known)
    logging.getLogger("toolcell").setLevel(logging.ERROR)  # Its warnings are in the table.

    async def collect() -> list[Finding]:
        return [finding async for finding in _examine(settings, runtimes)]

    findings = asyncio.run(collect())
    print_table(("", "check", "details"), findings)
    sys.exit(any(state == "failed" for state, _, _ in findings))


async def _examine(settings: Settings, runtimes: list[Runtime]) -> AsyncIterator[Finding]:
    user = "root" if os.geteuid() == 0 else "an ordinary user"
    yield "ok", "host", f"{platform.system()} {platform.release()}, as {user}"
    execution = ExecutionStack(settings, quotas={})
    try:
        working = False
        for name in ("native", "docker") if settings.backend == "auto" else [settings.backend]:
            async for finding in _examine_backend(execution.backends, name):
                working |= finding[0] == "ok"
                yield finding
        started = False
        for runtime in runtimes if working else ():
            try:
                await execution.warmer.warm_runtime(DEFAULT_TENANT, runtime, required=True)
                backend, _ = await execution.backends.describe(runtime)
                yield "ok", runtime.name, f"starts on {backend}"
                started = True
                for problem in await execution.compiler.diagnose(DEFAULT_TENANT, runtime):
                    yield "warning", runtime.name, problem
            except ToolcellError as error:
                yield "warning", runtime.name, str(error)
        if not started:
            yield "failed", "tools", "none can run here"
    finally:
        await execution.close()


async def _examine_backend(backends: Backends, name: str) -> AsyncIterator[Finding]:
    try:
        backend = await backends.get(name)
        if isinstance(backend, NativeBackend):
            yield "ok", "native back end", "bubblewrap and seccomp; cells share this host's kernel"
            if backend.cgroup_version:
                yield "ok", "native limits", f"cgroup v{backend.cgroup_version}"
        elif isinstance(backend, ConfinedBackend):
            made_of = f"Landlock version {backend.landlock_version} and seccomp"
            yield "ok", "confined back end", f"{made_of}; cells share this host's kernel"
        else:
            from ..backends.containers import DockerBackend  # It is slow to import.

            assert isinstance(backend, DockerBackend)
            yield "ok", "docker back end", await asyncio.to_thread(backend.check_engine)
        for each in await limitations(backend):
            yield "warning", f"{name} limits", each
    except ToolcellError as error:
        yield "warning", f"{name} back end", str(error)
