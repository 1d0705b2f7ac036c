"""Gives a tool that has `setup` cells of its own, and ends them when the tool is replaced."""

import asyncio
import dataclasses
import re
import weakref
from collections.abc import Awaitable, Callable, Mapping
from functools import partial

from toolcell.v1 import toolcell_pb2 as pb

from ..backends.base import CellSpec
from ..cellkit import wire
from ..cells.cell import Cell
from ..cells.pool import Pool
from ..cells.templates import Templates
from ..config.settings import Settings
from ..egress.tunnels import Tunnel
from ..model.limits import CallLimits, describe
from ..model.program import Program
from ..model.secrets import read_secrets
from .outcome import failed
from .request import ExecutionRequest

_LANES = 16
_MAX_KINDS = 16  # Of one tool's cells. Each set of limits that callers ask for is another.
# Calls that share a cell cannot each have these paths.
_FIXED_PATHS = re.compile(rb"""["'\s](/tmp|/dev/shm|/scratch|/mnt/data)(?![\w.-])""")
_DENIED = re.compile("Permission denied|Bad file descriptor|readonly database|disk I/O error")

_Key = tuple[CellSpec, int, int, int]
_Lanes = dict[_Key, tuple[CellSpec, object]]  # With the secrets and mounts that their setup had.


class Setups:
    def __init__(
        self,
        settings: Settings,
        pool: Pool,
        run: Callable[[ExecutionRequest, Cell], Awaitable[pb.Result]],
    ) -> None:
        self._settings, self._pool, self._run = settings, pool, run
        self._known = weakref.WeakKeyDictionary[Program, _Lanes]()

    def lane_spec(
        self,
        plain: CellSpec,
        program: Program,
        limits: CallLimits,
        secrets: Mapping[str, str] | None = None,
    ) -> CellSpec:
        if secrets is None:
            secrets = read_secrets(program.grants.secrets, self._settings.secrets)
        if (known := self._known.get(program)) is None:
            known = self._known[program] = {}
            loop = asyncio.get_running_loop()
            weakref.finalize(program, self._retire_soon, loop, known).atexit = False
        kind = dataclasses.replace(plain, binds=()) if plain.binds else plain
        key, has = (kind, limits.memory, limits.processes, limits.scratch), (secrets, plain.binds)
        spec, had = known.pop(key, (None, None))
        if not spec or had != has:
            old, spec = spec, self._new_spec(plain, program, limits, secrets)
            self._pool.retire(old, successor=spec)
        known[key] = spec, has  # It is now the last.
        if len(known) > _MAX_KINDS:
            self._pool.retire(known.pop(next(iter(known)))[0])
        return spec

    def _retire_soon(self, loop: asyncio.AbstractEventLoop, known: _Lanes) -> None:
        """The garbage collector may call this in any thread."""
        if not loop.is_closed():
            for spec, _ in known.values():
                loop.call_soon_threadsafe(self._pool.retire, spec)

    def _new_spec(
        self, plain: CellSpec, program: Program, limits: CallLimits, secrets: Mapping[str, str]
    ) -> CellSpec:
        code = [
            text for name, text in program.files.items() if name.endswith(plain.runtime.extensions)
        ]
        can_share = program.reuse and not any(map(_FIXED_PATHS.search, [program.source, *code]))
        lanes = _LANES if can_share else 1
        plain = dataclasses.replace(plain, imports=None)
        spec = dataclasses.replace(
            plain,
            lanes=lanes,
            # Where these are fixed at a cell's start, they must leave room for its lanes.
            scratch=plain.scratch * (lanes + 1),
            memory=plain.memory * 2,
            processes=plain.processes * 2,
        )
        seconds = self._settings.setup_timeout
        request = partial(
            ExecutionRequest,
            plain.tenant,
            dataclasses.replace(program),  # A copy, so that the tool's own can be collected.
            dataclasses.replace(limits, timeout=seconds, cpu=seconds, files_out=0),
            "setup",
            secrets=secrets,
            tool_calls=refuse_calls if program.grants.tools else None,
            nested=True,
        )
        new_cell, run = partial(self._pool.new_template, spec), partial(self._run_setup, request)
        return dataclasses.replace(plain, templates=Templates(new_cell, run, limits))

    async def _run_setup(
        self, new_request: Callable[[], ExecutionRequest], cell: Cell
    ) -> pb.Result:
        request = new_request()
        result = await self._run(request, cell)
        for field in ("files", "files_left", "notes", "truncated", "preview"):
            result.ClearField(field)
        if result.status == pb.STATUS_OK and result.HasField("exit_code"):
            failed(result, pb.STATUS_ERROR, "ExitError", "it exited before it returned.")
        elif result.status in (pb.STATUS_TIMEOUT, pb.STATUS_CPU_LIMIT):
            limit = describe("timeout", request.limits.timeout)
            result.error.message = f"it ran past {limit}. The operator can raise setup_timeout."
        if result.status not in (pb.STATUS_OK, pb.STATUS_CANCELLED):  # That is the server's doing.
            result.error.message = f"the tool's setup failed: {result.error.message}"
        return result


async def refuse_calls(tunnel: Tunnel) -> None:
    await tunnel.read()
    message = b"a tool that is being inspected or set up may call no tools."
    await tunnel.write(wire.tool_reply("permission_denied", message))


def explain_denied_write(error: pb.Error) -> None:
    if _DENIED.search(error.message):
        error.message += (
            "\nThe files that setup opened, and the paths that it saved, are read-only in a call. "
            "Write to the call's own working, home or temporary folder."
        )
