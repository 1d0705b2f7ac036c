"""Runs programs: picks the back end and the cell, compiles if needed, and reads the outcome."""

import copy
import dataclasses
import tempfile
import textwrap
import weakref

from toolcell import FailedPreconditionError, ToolcellError
from toolcell.v1 import toolcell_pb2 as pb

from ..backends.base import CellSpec
from ..backends.host import HostBackend
from ..cellkit import wire
from ..cells.backend_choice import Backends
from ..cells.cell import Cell
from ..cells.jobs import COMPILED, Job, build_job
from ..cells.pool import Pool
from ..config.disk import reporting_full_disk
from ..config.settings import Settings
from ..egress.policy import AllowList
from ..egress.proxy import Proxy
from ..model.limits import CallLimits, resolve_limits
from ..model.program import Program
from ..model.runtime import Runtime
from ..packages.environments import Environment
from .compile_cache import CompileCache
from .installer import Installer, PackageSet, Progress
from .outcome import to_result
from .request import ExecutionRequest


class Runner:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.backends = Backends(settings)
        self.default_limits = resolve_limits(settings)
        self.pool = Pool(settings)
        self._compiled = CompileCache()
        self._installer = Installer(settings, self.pool)
        # A program holds on to its packages, so that they are not pruned.
        self._packages = weakref.WeakKeyDictionary[Program, Environment]()
        self._start_failures = weakref.WeakKeyDictionary[Runtime, str]()

    async def describe(self, runtime: Runtime) -> tuple[str, str | None]:
        """The name of a runtime's back end, and why it is unavailable, as far as is known."""
        name = ""
        try:
            backend = await self.backends.choose(runtime)
            name = backend.name
            await backend.check(runtime)
        except ToolcellError as error:
            return name, str(error).removeprefix(f"{runtime.name} is unavailable: ")
        return name, self._start_failures.get(runtime)

    async def run(self, order: ExecutionRequest, cell: Cell | None = None) -> pb.Result:
        """`cell` is a session's, for one of its steps."""
        program = order.program
        runtime, grants = program.runtime, program.grants
        spec = cell.spec if cell else await self._spec(order)
        compiled: dict[str, bytes] = {}
        if runtime.compile:
            packages = spec.packages and spec.packages.key
            # An urgent call must not share the run of one that is waiting in the queue.
            key = (order.tenant, spec.backend, runtime, packages, program.digest, order.nested)
            built = await self._compiled.get(key, lambda: self._compile(spec, order))
            if built.status != pb.STATUS_OK:
                return copy.copy(built)  # Others may be waiting for the same one.
            compiled = {file.name: file.content for file in built.files}
        command = runtime.command and runtime.command_for(order.mode)
        job = build_job(
            program,
            order.limits,
            command=command and spec.backend.expand(runtime, command),
            mode=order.mode,
            data=order.data,
            files=order.files,
            compiled=compiled,
            secrets=order.secrets,
            traceparent=order.traceparent,
        )
        proxy = Proxy(AllowList(grants.network)) if grants.network else None
        if spec.ports:
            handlers = {wire.PROXY_PORT: proxy and proxy.serve, wire.TOOLS_PORT: order.tool_calls}
            job.ports = {port: handler for port, handler in handlers.items() if handler}
        if order.logs:
            order.logs.begin(order.limits.logs, job.mask)
            job.tap = order.logs.tap
        result = await self._run_job(spec, job, order, cell)
        if proxy and proxy.denials:
            _add_denials(result, job.mask.text("\n".join(proxy.denials)))
        return result

    async def take_cell(self, order: ExecutionRequest) -> Cell:
        """A cell of its own, for a session."""
        return await self.pool.take(await self._spec(order))

    async def install(
        self, tenant: str, program: Program, progress: Progress | None = None
    ) -> Environment | None:
        if not program.dependencies:
            return None
        if program not in self._packages:
            backend = await self.backends.choose(program.runtime, program.backend)
            wanted = PackageSet(tenant, backend, program.runtime, program.dependencies)
            self._packages[program] = await self._installer.ensure(wanted, progress)
        return self._packages[program]

    def versions(self, program: Program) -> dict[str, str]:
        environment = self._packages.get(program)
        return environment.versions if environment else {}

    async def warm(self, tenant: str, program: Program, limits: CallLimits) -> None:
        """Keep the cells that this program needs running, for as long as it exists."""
        spec = await self._spec(ExecutionRequest(tenant, program, limits))
        try:
            await self.pool.warm(spec, program)
            if program.runtime.compile:
                await self.pool.warm(self._step_spec(spec), program)
        except FailedPreconditionError as error:
            if not program.source:
                self._start_failures[program.runtime] = str(error)
            raise

    async def prepare(self, tenant: str, runtime: Runtime) -> None:
        """Run a runtime's `prepare` step; an image has done so already. Calls work without it."""
        order = ExecutionRequest(tenant, blank_program(runtime), self.default_limits)
        spec = await self._spec(order)
        if isinstance(spec.backend, HostBackend):
            result = await self._run_step(spec, order, runtime.prepare)
            if result.status != pb.STATUS_OK:
                raise ToolcellError(f"its prepare step failed: {result.error.message}")
            with reporting_full_disk("what its prepare step made", tempfile.gettempdir()):
                spec.backend.publish(runtime, {file.name: file.content for file in result.files})

    async def close(self) -> None:
        await self.pool.close()
        await self.backends.close()

    async def _spec(self, order: ExecutionRequest) -> CellSpec:
        tenant, program, limits = order.tenant, order.program, order.limits
        ports: tuple[int, ...] = (wire.PROXY_PORT,) if program.grants.network else ()
        if order.calls_tools:
            ports += (wire.TOOLS_PORT,)
        return CellSpec(
            tenant=tenant,
            backend=await self.backends.choose(program.runtime, program.backend),
            runtime=program.runtime,
            preload=program.preload,
            packages=await self.install(tenant, program),
            memory=limits.memory,
            processes=limits.processes,
            scratch=limits.scratch,
            logs=max(limits.logs, self.default_limits.logs),
            ports=ports,
            grants=program.grants,
            reuse=program.reuse,
        )

    def _step_spec(self, tools: CellSpec) -> CellSpec:
        limits = self.default_limits
        sizes = (limits.memory, limits.processes, limits.scratch)
        # A compiler needs a tool's packages only if the result is a program that stands alone.
        packages = None if tools.runtime.harness else tools.packages
        return CellSpec(
            tools.tenant, tools.backend, tools.runtime, *sizes, step=True, packages=packages
        )

    async def _run_step(
        self, tools: CellSpec, order: ExecutionRequest, command: tuple[str, ...]
    ) -> pb.Result:
        """Run one of a runtime's own commands, in a cell where no tool has ever run."""
        spec = self._step_spec(tools)
        job = build_job(
            order.program,
            self.default_limits,
            command=spec.backend.expand(spec.runtime, command),
            mode="script",
            files={},
            compiled={},
            output=f"/scratch/work/{COMPILED}",
        )
        return await self._run_job(spec, job, dataclasses.replace(order, mode="script"))

    async def _compile(self, tools: CellSpec, order: ExecutionRequest) -> pb.Result:
        result = await self._run_step(tools, order, tools.runtime.compile)
        for index in reversed(range(len(result.files))):
            made = result.files[index].name.partition("/")[0] == COMPILED
            if not made or result.status != pb.STATUS_OK:
                del result.files[index]
        if result.status == pb.STATUS_ERROR:
            result.error.type = "CompileError"
            result.error.message = (result.stderr or result.stdout).strip()[
                :8000
            ] or result.error.message
        elif result.status != pb.STATUS_OK:
            result.error.message = f"while compiling, {result.error.message}"
        return result

    async def _run_job(
        self, spec: CellSpec, job: Job, order: ExecutionRequest, cell: Cell | None = None
    ) -> pb.Result:
        if cell:
            ending, queue_time = await cell.run(job), 0.0
        else:
            ending, queue_time = await self.pool.run(spec, job, order.nested)
        if self._start_failures and not spec.step:
            self._start_failures.pop(spec.runtime, None)
        only_checks = order.mode == "inspect" and not spec.runtime.harness
        wants_value = order.mode != "script" and not only_checks
        nesting = self._settings.max_nesting
        result = to_result(job, ending, order.program.source_name, wants_value, nesting)
        result.usage.queue_time = queue_time
        result.backend = spec.backend.name
        return result


def _add_denials(result: pb.Result, denials: str) -> None:
    """Clients often hide what the proxy said, and a tool may hide what its client said."""
    unsaid = [line for line in denials.split("\n") if line not in result.error.message]
    if result.status != pb.STATUS_OK:
        result.error.message = "\n".join([result.error.message, *unsaid])
    unended = result.stderr[-1:] not in ("", "\n")
    result.stderr += "\n" * unended + textwrap.indent(denials, "toolcell: ") + "\n"


def blank_program(runtime: Runtime) -> Program:
    return Program(runtime, f"main{runtime.extensions[0]}", b"")
