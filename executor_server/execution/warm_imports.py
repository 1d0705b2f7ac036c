"""Learns which libraries programs load, and keeps a few warm parents that have them loaded.

All of it is kept by the spec of the plain cell, which names the tenant. A parent is for the
programs whose heaviest library is the same, since a larger parent makes every fork slower.

A name that a child reports is untrusted text. It reaches a parent only after the runtime's `vet`
command has printed it (docs/reference/runtimes.md).
"""

import asyncio
import dataclasses
import logging
import re
import time
from collections import defaultdict
from dataclasses import dataclass, field

from toolcell import ToolcellError

from ..backends.base import CellSpec, fixed_limits
from ..cellkit import wire
from ..cells.jobs import Job
from ..cells.pool import Pool
from ..config.settings import Settings
from ..model.limits import CallLimits, resolve_limits
from ..model.program import LIBRARY_NAME, Program
from ..model.runtime import library_of
from .job_builder import command_header

log = logging.getLogger("toolcell")

# The keys of two parents. Every other key is a heavy library.
_LIGHT, _SESSIONS = " light", " sessions"
_HEAVY_FILES = 60
_MAX_HEAVY_PARENTS = 4
_MAX_NAMES = 400
_MAX_FAMILIES = 1024
# The calls that come in this time are served by the same build.
_GATHER_SECONDS = 0.2
_RETRY_SECONDS = 5
_VET_SECONDS, _VET_MEMORY = 60, 2 << 30
_MAX_VET_DELAY = 2
_REPORT_LINE = re.compile(rf"^({LIBRARY_NAME}) (\d{{1,6}})$", re.MULTILINE | re.ASCII)


@dataclass(eq=False)
class _Parent:
    # Whether it may load each name that its programs reported. None until that is known.
    names: dict[str, bool | None] = field(default_factory=dict)
    spec: CellSpec | None = None  # The latest that started.
    used_at: float = field(default_factory=time.monotonic)
    build: asyncio.Task[None] | None = None

    @property
    def imports(self) -> tuple[str, ...]:
        return tuple(name for name, is_usable in self.names.items() if is_usable)

    @property
    def unvetted(self) -> tuple[str, ...]:
        return tuple(name for name, is_usable in self.names.items() if is_usable is None)


@dataclass
class _Family:
    """The parents that can stand in for one plain cell."""

    weights: dict[str, int] = field(default_factory=dict)  # The files that each library loads.
    parents: dict[str, _Parent] = field(default_factory=dict)

    def key_for(self, program: Program | None) -> str | None:
        if not program:
            return _SESSIONS
        known = [(self.weights[name], name) for name in program.libraries if name in self.weights]
        if not known:
            return None
        weight, library = max(known)
        if weight < _HEAVY_FILES:
            return _LIGHT
        heavy = [(self.weights[key], key) for key in self.parents if key in self.weights]
        has_room = library in self.parents or len(heavy) < _MAX_HEAVY_PARENTS
        return library if has_room else max(heavy)[1]


class WarmImports:
    """In its methods, `program` is None for a session, whose code is not known when it opens."""

    def __init__(self, settings: Settings, pool: Pool) -> None:
        self._settings, self._pool = settings, pool
        self._families: dict[CellSpec, _Family] = {}
        self._tasks = {asyncio.create_task(self._forget_unused())}
        # A tenant has one build at a time for each language.
        self._turns = defaultdict[tuple[str, str], asyncio.Lock](asyncio.Lock)

    def choose(self, plain: CellSpec, program: Program | None) -> CellSpec | None:
        """The cell that is likely to have this program's libraries loaded."""
        if plain.imports is None or (program and not program.libraries):
            return None
        family = self._families.get(plain)
        if parent := family and family.parents.get(family.key_for(program) or ""):
            parent.used_at = time.monotonic()
            return parent.spec
        return None

    def learn(
        self, spec: CellSpec, program: Program | None, limits: CallLimits, report: bytes
    ) -> None:
        """`report` is from a child, so it is untrusted: it can only name libraries to try."""
        if spec.imports is None or (program and not program.libraries):
            return
        loaded = _REPORT_LINE.findall(report.decode(errors="replace"))
        plain = dataclasses.replace(spec, imports=())
        if plain not in self._families and len(self._families) >= _MAX_FAMILIES:
            return
        family = self._families.setdefault(plain, _Family())
        for name, weight in loaded:
            library = library_of(name)
            if library in family.weights or len(family.weights) < _MAX_NAMES:
                family.weights[library] = max(int(weight), family.weights.get(library, 0))
        if not (loaded and (key := family.key_for(program))):
            return
        parent = family.parents.setdefault(key, _Parent())
        for name, _ in loaded:
            if len(parent.names) < _MAX_NAMES:
                parent.names.setdefault(name, None)
        if not (parent.build or self._is_current(parent)):
            parent.build = asyncio.create_task(self._build(plain, parent, limits))
            self._tasks.add(parent.build)
            parent.build.add_done_callback(self._tasks.discard)

    def close(self) -> None:
        for task in self._tasks:
            task.cancel()

    async def _forget_unused(self) -> None:
        while True:
            await asyncio.sleep(self._settings.idle / 4)
            cutoff = time.monotonic() - self._settings.idle
            for plain, family in list(self._families.items()):
                for key, parent in list(family.parents.items()):
                    if parent.used_at < cutoff and not parent.build:
                        del family.parents[key]  # Its cells expire as any others do.
                if not family.parents:
                    del self._families[plain]

    def _is_current(self, parent: _Parent) -> bool:
        if parent.unvetted or not (spec := parent.spec):
            return not (parent.unvetted or parent.imports)
        return spec.imports == parent.imports and self._pool.has_cells(spec)

    async def _build(self, plain: CellSpec, parent: _Parent, limits: CallLimits) -> None:
        try:
            await asyncio.sleep(_GATHER_SECONDS)
            for rest in range(1, 100):
                async with self._turns[plain.tenant, plain.runtime.name]:
                    started = time.monotonic()
                    if not await self._vet(plain, parent):
                        break
                    if parent.imports and not await self._replace(plain, parent, limits):
                        break
                if self._is_current(parent):
                    return
                # However often new names come, rebuilding takes a falling share of a core.
                await asyncio.sleep(min(rest - 1, 10) * (time.monotonic() - started))
            await asyncio.sleep(_RETRY_SECONDS)
        finally:
            parent.build = None

    async def _vet(self, plain: CellSpec, parent: _Parent) -> bool:
        """False if the server had no room or time for it."""
        if not (names := parent.unvetted):
            return True
        assert plain.runtime.imports
        command = plain.backend.expand(plain.runtime, plain.runtime.imports.vet)
        seconds = min(_VET_SECONDS, self._settings.max_timeout)
        memory = min(_VET_MEMORY, self._settings.max_memory)
        limits = resolve_limits(self._settings)
        limits = dataclasses.replace(limits, timeout=seconds, cpu=seconds, memory=memory)
        job = Job(limits, [], command_header(command, {}))
        spec = CellSpec(
            *(plain.tenant, plain.backend, plain.runtime),
            build=True,
            imports=names,
            packages=plain.packages,
            **fixed_limits(plain.backend, limits),
        )
        try:
            raw = await self._pool.run_optional(spec, job, parent.spec)
        except ToolcellError as error:
            log.info("cannot vet libraries of %s: %s", plain.runtime.name, error)
            return False
        if not raw or (raw.verdict != wire.EXITED and raw.stopped_for not in ("", "timeout")):
            return False
        passed = set(raw.stdout.decode(errors="replace").split())
        # A trial's own timer runs on while it waits for a core, so a busy host can fail it.
        failed = None if job.clock.delay > _MAX_VET_DELAY else False
        parent.names |= {name: name in passed or failed for name in names}
        for line in raw.stderr.decode(errors="replace").splitlines()[: len(names)]:
            log.info("warm imports, %s: %.300s", plain.runtime.name, line)
        return True

    async def _replace(self, plain: CellSpec, parent: _Parent, limits: CallLimits) -> bool:
        """The old parent serves calls until the new one is ready."""
        old, new = parent.spec, dataclasses.replace(plain, imports=parent.imports)
        try:
            if not await self._pool.start_optional(new, limits, old):
                return False
        except ToolcellError as error:
            added = set(new.imports or ()) - set((old and old.imports) or ())
            log.info("cannot keep [%s] loaded: %s", ", ".join(sorted(added)), error)
            parent.names |= dict.fromkeys(added, False)
            return False
        parent.spec = new
        if all(other.spec != old for other in self._families[plain].parents.values()):
            self._pool.retire(old)
        return True
