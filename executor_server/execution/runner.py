"""Runs one execution request in a cell, and returns its result."""

import copy
import dataclasses
import textwrap
from functools import partial

from toolcell.v1 import toolcell_pb2 as pb

from ..backends.base import CellSpec
from ..cellkit import wire
from ..cells.backend_choice import Backends
from ..cells.cell import Cell
from ..cells.pool import Pool
from ..cells.templates import SetupError
from ..config.hosts import tcp_routes
from ..config.settings import MIB, Settings
from ..egress.hints import network_hints
from ..egress.policy import AllowList
from ..egress.proxy import Proxy
from ..egress.tcp import relay
from ..egress.tunnels import Handler
from .cell_specs import CellSpecs
from .compiler import Compiler
from .job_builder import build_job
from .outcome import to_result
from .previews import preview
from .request import ExecutionRequest
from .setups import Setups, explain_denied_write
from .warm_imports import WarmImports

_NEEDS_COMPILE = b"needs_compile 0\n"
_HAND_OVER = b"hand_over 0\n"
# A call's files stay in the server's memory for as long as it may have to start again.
_MAX_FILES_TO_REPEAT = 4 * MIB


class Runner:
    def __init__(
        self,
        settings: Settings,
        backends: Backends,
        pool: Pool,
        specs: CellSpecs,
        compiler: Compiler,
        imports: WarmImports,
    ) -> None:
        self._settings, self._backends, self._pool = settings, backends, pool
        self._specs, self._compiler, self._imports = specs, compiler, imports
        self.setups = Setups(settings, pool, self.run)

    async def run(self, request: ExecutionRequest, cell: Cell | None = None) -> pb.Result:
        """A step of a session passes that session's `cell`. Other calls get one from the pool."""
        must_compile = bool(cell) or request.mode == "inspect"
        try:
            return await self._run(request, cell, must_compile)
        except SetupError as error:
            return copy.copy(error.result)  # Other calls may have waited for the same setup.

    async def _run(
        self, request: ExecutionRequest, cell: Cell | None, must_compile: bool
    ) -> pb.Result:
        program, mode = request.program, request.mode
        runtime, network = program.runtime, program.grants.network
        if cell:
            spec = cell.spec
        else:
            calls_tools = request.tool_calls is not None
            spec = await self._specs.for_tool(request.tenant, program, request.limits, calls_tools)
            if program.forks_from_setup and mode == "tool":
                spec = self.setups.lane_spec(spec, program, request.limits, request.secrets)
        compiled: dict[str, bytes] = {}
        may_wait = not must_compile and self._compiler.may_wait(spec, program)
        uncompiled = may_wait and _can_repeat(request, spec)
        if runtime.compile and not uncompiled:
            # Where compiling may be skipped, it is only a part of running.
            grading = None if runtime.compile_on_request else request.grading
            timeout = grading.compile_timeout if grading else None
            built = await self._compiler.compile(spec, program, request.nested, timeout)
            if grading:
                grading.on_compiled(built)
            if built.status != pb.STATUS_OK:
                return copy.copy(built)  # Other calls may share this result.
            compiled = {file.name: file.content for file in built.files}
        ports: dict[int, Handler] = {}
        if proxy := Proxy(AllowList(network)) if network else None:
            ports[wire.PROXY_PORT] = proxy.serve
            ports[wire.TCP_PORT] = partial(relay, proxy, tcp_routes(network))
        if request.tool_calls:
            ports[wire.TOOLS_PORT] = request.tool_calls
        if request.session_port:
            ports[wire.SESSION_PORT] = request.session_port
        command = runtime.command and runtime.command_for(mode)
        words = command and spec.backend.expand(runtime, command)
        warm = None if cell else self._imports.choose(spec, program)
        # A second run need not print the same, so one with live logs keeps its warm parent.
        may_leave_warm = warm and not request.logs and _can_repeat(request, spec)
        may_repeat = bool(spec.fast_engine or uncompiled or may_leave_warm)
        job = build_job(request, words, compiled, ports, may_repeat=may_repeat)
        if request.logs:
            request.logs.begin(request.limits.logs, job.mask)

        if cell:
            raw, queue_time = await cell.run(job), 0.0
        else:
            raw, queue_time = await self._pool.run(spec, job, request.nested, warm)
        if may_repeat and raw.reply.startswith(_HAND_OVER) and raw.stopped_for != "cancelled":
            # Outside its cell, the program has only printed, so it can start again.
            if spec.fast_engine:
                self._specs.engines.note_hand_over(request.tenant, program)
                spec = dataclasses.replace(spec, fast_engine=None)
            if request.logs:
                request.logs.start_again()
            raw, waited = await self._pool.run(spec, job, request.nested)
            queue_time += waited
        if uncompiled and raw.reply.startswith(_NEEDS_COMPILE) and raw.stopped_for != "cancelled":
            result = await self._run(request, cell, must_compile=True)
            result.usage.queue_time += queue_time
            return result
        if raw.imports:
            self._imports.learn(spec, None if cell else program, request.limits, bytes(raw.imports))
        if self._backends.start_failures:
            self._backends.start_failures.pop(runtime, None)

        only_checks = mode == "inspect" and not runtime.harness
        wants_value = mode != "script" and not only_checks
        result = to_result(job, raw, program.source_name, wants_value, self._settings.max_nesting)
        result.usage.queue_time, result.backend = queue_time, spec.backend.name
        result.engine = spec.fast_engine.name if spec.fast_engine else runtime.engine
        if request.last_value and result.value_json and not result.preview:
            result.preview = preview(result.value_json)
        if spec.templates and result.status == pb.STATUS_ERROR:
            explain_denied_write(result.error)
        if proxy and proxy.denials:
            _add_denials(result, job.mask.text("\n".join(proxy.denials)))
        if result.status != pb.STATUS_OK and not (proxy and proxy.denials):
            hints = network_hints(result.error.message, network, raw.misses)
            result.error.message += job.mask.text("".join(f"\n{hint}" for hint in hints))
        return result


def _can_repeat(request: ExecutionRequest, spec: CellSpec) -> bool:
    return not spec.ports and sum(map(len, request.files.values())) <= _MAX_FILES_TO_REPEAT


def _add_denials(result: pb.Result, denials: str) -> None:
    """Add the proxy's denials to the result, since HTTP clients and tools often hide them."""
    missing = [line for line in denials.split("\n") if line not in result.error.message]
    if result.status != pb.STATUS_OK:
        result.error.message = "\n".join([result.error.message, *missing])
    lacks_newline = result.stderr[-1:] not in ("", "\n")
    result.stderr += "\n" * lacks_newline + textwrap.indent(denials, "toolcell: ") + "\n"
