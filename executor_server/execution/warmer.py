"""Keeps cells running ahead of the calls that will need them."""

from toolcell import FailedPreconditionError

from ..cells.backend_choice import Backends
from ..cells.pool import Pool
from ..model.limits import CallLimits
from ..model.program import Program, blank_program
from ..model.runtime import Runtime
from .cell_specs import CellSpecs
from .setups import Setups


class Warmer:
    def __init__(self, backends: Backends, pool: Pool, specs: CellSpecs, setups: Setups) -> None:
        self._backends, self._pool, self._specs, self._setups = backends, pool, specs, setups
        # The pool keeps a runtime's cell for as long as its blank program is referenced here.
        self._blanks: dict[tuple[str, str], Program] = {}

    async def warm(
        self,
        tenant: str,
        program: Program,
        limits: CallLimits,
        main_engine: bool = False,
        required: bool = False,
    ) -> None:
        """Keep the cells that this program needs running, for as long as the object exists."""
        spec = await self._specs.for_tool(tenant, program, limits, main_engine=main_engine)
        if program.forks_from_setup:
            spec = self._setups.lane_spec(spec, program, limits)
        try:
            await self._pool.warm(spec, limits, program, required)
            if program.runtime.compile:
                build = self._specs.for_build(spec)
                await self._pool.warm(build, self._specs.default_limits, program, required)
        except FailedPreconditionError as error:
            if not program.source:  # With no tool to blame, the runtime itself is broken.
                self._backends.start_failures[program.runtime] = str(error)
            raise

    async def run_setup(self, tenant: str, program: Program, limits: CallLimits) -> None:
        """Unless it has run already. Raises `SetupError`."""
        spec = await self._specs.for_tool(tenant, program, limits)
        lane = await self._pool.take(self._setups.lane_spec(spec, program, limits), limits)
        self._pool.give_back(lane)

    async def warm_runtime(self, tenant: str, runtime: Runtime, required: bool = False) -> None:
        """`required` starts its cells even on a busy server, to prove that the runtime works."""
        program, limits = blank_program(runtime), self._specs.default_limits
        await self.warm(tenant, program, limits, required=required)
        if runtime.fast_engine:
            await self.warm(tenant, program, limits, main_engine=True, required=required)
        self._blanks[tenant, runtime.name] = program
