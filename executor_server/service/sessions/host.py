"""What every session needs from the server, and how its options become a program and a cell."""

import dataclasses
import re
from collections.abc import Iterable

from toolcell import FailedPreconditionError, PermissionDeniedError
from toolcell.v1 import toolcell_pb2 as pb

from ...access.authenticator import Authenticator
from ...access.principal import Principal
from ...backends.base import CellSpec
from ...cellkit import wire
from ...config.settings import Settings
from ...execution.stack import ExecutionStack
from ...model.program import Program
from ...packages.requirements import read_requirements
from ..dispatcher import Dispatcher
from .manifest import Manifest
from .slots import SessionSlots

_PACKAGE_NAME = re.compile(r"@?[\w./-]*")


@dataclasses.dataclass(frozen=True)
class SessionHost:
    settings: Settings
    dispatcher: Dispatcher
    execution: ExecutionStack
    authenticator: Authenticator
    slots: SessionSlots

    def program(self, principal: Principal, opening: pb.OpenSession) -> Program:
        program = self.dispatcher.program(principal, opening)
        if not (runtime := program.runtime).has_sessions:
            raise FailedPreconditionError(f"the runtime {runtime.name} has no sessions.")
        return program

    async def spec(self, tenant: str, program: Program, opening: pb.OpenSession) -> CellSpec:
        """Installs the program's packages, if they are missing."""
        limits, calls_tools = self.dispatcher.limits(opening), bool(opening.functions)
        spec = await self.execution.specs.for_tool(
            tenant, program, limits, calls_tools, main_engine=True
        )
        return dataclasses.replace(spec, session=True, ports=(*spec.ports, wire.SESSION_PORT))

    def with_dependencies(self, program: Program, more: Iterable[str]) -> Program:
        """A dependency replaces an earlier one that names the same package."""
        if not (added := read_requirements(program.runtime, more, b"")):
            return program
        if not self.settings.allow_packages:
            raise PermissionDeniedError(
                "this server does not let sessions install packages. "
                "The operator can set allow_packages."
            )
        names = set(map(_package_name, added))
        kept = [each for each in program.dependencies if _package_name(each) not in names]
        wanted = read_requirements(program.runtime, [*kept, *added], b"")
        is_same = wanted == program.dependencies
        return program if is_same else dataclasses.replace(program, dependencies=wanted)

    def with_packages(self, tenant: str, manifest: Manifest, program: Program) -> Manifest:
        installer, options = self.execution.installer, manifest.options
        options.dependencies[:] = program.dependencies
        return manifest.changed(
            opening=options.SerializeToString(),
            packages=installer.versions(program),
            lock=(program.dependencies and installer.read_lock(tenant, program)) or "",
        )


def _package_name(dependency: str) -> str:
    found = _PACKAGE_NAME.match(dependency)
    return found[0].lower() if found else dependency
