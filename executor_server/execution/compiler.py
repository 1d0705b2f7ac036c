"""Runs a runtime's `compile` and `prepare` commands, in cells where no tool has ever run."""

import tempfile

from toolcell import ToolcellError
from toolcell.v1 import toolcell_pb2 as pb

from ..backends.base import CellSpec
from ..backends.host import HostBackend
from ..cells.pool import Pool
from ..config.disk import reporting_full_disk
from ..config.settings import Settings
from ..model.limits import resolve_limits
from ..model.program import Program, blank_program
from ..model.runtime import Runtime
from .cell_specs import CellSpecs
from .compile_cache import CompileCache, Key
from .job_builder import COMPILED, build_job
from .outcome import require_finished, to_result
from .request import ExecutionRequest


class Compiler:
    def __init__(self, settings: Settings, pool: Pool, specs: CellSpecs) -> None:
        self._settings, self._pool, self._specs = settings, pool, specs
        self._cache = CompileCache()

    def may_wait(self, spec: CellSpec, program: Program) -> bool:
        """Whether compiling can wait until the harness asks. Output that is at hand is quicker."""
        if not spec.runtime.compile_on_request or program.files:
            return False
        return _key(spec, program, nested=False) not in self._cache

    async def compile(
        self, spec: CellSpec, program: Program, nested: bool, timeout: float | None = None
    ) -> pb.Result:
        """The result's files are the compiler's output. It is shared, so do not change it."""
        key = _key(spec, program, nested, timeout)
        return await self._cache.get(key, lambda: self._compile(spec, program, nested, timeout))

    async def prepare(self, tenant: str, runtime: Runtime) -> None:
        """Calls also work without this step. A container image ran it when it was built."""
        program = blank_program(runtime)
        spec = await self._specs.for_tool(tenant, program, self._specs.default_limits)
        if isinstance(spec.backend, HostBackend):
            result = await self._run(spec, program, runtime.prepare, nested=False)
            if result.status != pb.STATUS_OK:
                raise ToolcellError(f"its prepare step failed: {result.error.message}")
            with reporting_full_disk("what its prepare step made", tempfile.gettempdir()):
                spec.backend.publish(runtime, {file.name: file.content for file in result.files})

    async def diagnose(self, tenant: str, runtime: Runtime) -> list[str]:
        """What the runtime's own check finds missing in its cells."""
        if not runtime.diagnose:
            return []
        program = blank_program(runtime)
        spec = await self._specs.for_tool(tenant, program, self._specs.default_limits)
        result = await self._run(spec, program, runtime.diagnose, nested=False)
        return (result.error.message or result.stdout).splitlines()

    async def _compile(
        self, spec: CellSpec, program: Program, nested: bool, timeout: float | None
    ) -> pb.Result:
        result = await self._run(spec, program, spec.runtime.compile, nested, timeout)
        require_finished(result, "compiling")
        for index in reversed(range(len(result.files))):
            is_output = result.files[index].name.partition("/")[0] == COMPILED
            if not is_output or result.status != pb.STATUS_OK:
                del result.files[index]
        if result.status == pb.STATUS_ERROR:
            output = (result.stderr or result.stdout).strip()[:8000]
            result.error.type, result.error.message = "CompileError", output or result.error.message
        elif result.status != pb.STATUS_OK:
            result.error.message = f"while compiling, {result.error.message}"
        return result

    async def _run(
        self,
        tool: CellSpec,
        program: Program,
        command: tuple[str, ...],
        nested: bool,
        timeout: float | None = None,
    ) -> pb.Result:
        spec = self._specs.for_build(tool)
        limits = resolve_limits(self._settings, pb.Limits(timeout=timeout))
        request = ExecutionRequest(spec.tenant, program, limits, "script")
        words = spec.backend.expand(spec.runtime, command)
        job = build_job(request, words, compiled={}, ports={}, output=f"/scratch/work/{COMPILED}")
        raw, queue_time = await self._pool.run(spec, job, nested)
        result = to_result(job, raw, program.source_name, False, self._settings.max_nesting)
        result.usage.queue_time, result.backend = queue_time, spec.backend.name
        return result


def _key(spec: CellSpec, program: Program, nested: bool, timeout: float | None = None) -> Key:
    packages = spec.packages and spec.packages.key
    # With `nested` in the key, a nested call never waits for a compilation that is queued.
    return (spec.tenant, spec.backend, program.runtime, packages, program.digest, nested, timeout)
