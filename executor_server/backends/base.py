"""What the pool needs from a back end."""

import asyncio
from dataclasses import dataclass
from typing import Any, Protocol

from ..cellkit.wire import SHIELDED_IDS
from ..model.grants import NOTHING, Grants
from ..model.limits import CallLimits
from ..model.runtime import FastEngine, Runtime
from ..packages.environments import Environment
from .binds import Bind

# The limits while a cell starts, before its idle size is measured. They fit any preload, but
# protect the host.
START_MEMORY = 4 << 30
START_TASKS = 2 * SHIELDED_IDS


@dataclass(frozen=True, slots=True)
class CellSpec:
    """Everything that is fixed for a cell's life. Cells with equal specs are interchangeable."""

    tenant: str
    backend: "Backend"
    runtime: Runtime
    # The limits that the back end fixes for a cell. Those that it sets for each call are 0.
    memory: int = 0
    processes: int = 0
    scratch: int = 0
    logs: int = 0
    build: bool = False  # It runs the runtime's own commands, such as `compile`, and never a tool.
    session: bool = False  # It serves sessions, and never a single call.
    preload: tuple[str, ...] = ()
    # The libraries that its parent keeps ready, unseen. None if it takes no part in warm imports.
    imports: tuple[str, ...] | None = None
    packages: Environment | None = None
    ports: tuple[int, ...] = ()  # Loopback ports that are forwarded to the server.
    grants: Grants = NOTHING
    binds: tuple[Bind, ...] = ()  # What the mounts in `grants` stand for.
    reuse: bool = True
    lanes: int = 0  # It runs a tool's setup, and then up to this many of its calls at once.
    templates: "LaneSource | None" = None  # If set, it is a lane of one of those cells.
    fast_engine: FastEngine | None = None  # If set, it runs in place of the runtime's harness.

    @property
    def has_own_packages(self) -> bool:
        """Whether its packages can change while it runs. `packages` is then only the first set."""
        return self.session and self.runtime.packages is not None


def fixed_limits(backend: "Backend", limits: CallLimits) -> dict[str, Any]:
    """The fields of a `CellSpec` that these limits decide."""
    return {name: getattr(limits, name) for name in backend.fixed_limits}


class Sandbox(Protocol):
    """One running sandbox, with a supervisor in it."""

    transport: asyncio.Transport
    base: str  # The folder that holds its /scratch and /cell; empty if it has a root of its own.
    # The part of the supervisor's settings that depends on the back end.
    settings: dict[str, object]
    environment: dict[str, str]
    single_use: bool  # Whether what one call does could reach the next.

    async def restrict(self, memory: int, tasks: int, tool_memory: int) -> None:
        """Set the limits of the whole sandbox, once its idle size is known.

        `tool_memory` is the call's part of `memory`. The rest is the cell's own.
        """

    def change_limits(self, memory: int, tasks: int, tool_memory: int) -> None:
        """Change them between two calls. Raises OSError if the sandbox holds more than that."""

    async def add_packages(self, environment: Environment) -> None:
        """Make this set, and no other, the content of /cell/packages.

        Only for a spec with `has_own_packages`. The cell must serve no other session afterwards.
        """

    async def destroy(self) -> "ExitInfo":
        """End every process, and remove all that the sandbox had."""


class LaneSource(Protocol):
    """The cells that have run one tool's setup."""

    @property
    def capacity(self) -> int:
        """How many lanes they have."""

    @property
    def setup_seconds(self) -> float:
        """How long the latest of them took to get ready."""

    async def launch(self, spec: CellSpec, protocol: asyncio.Protocol) -> Sandbox:
        """Open a lane. If none is free, this runs the setup in another cell first."""


@dataclass(frozen=True)
class ExitInfo:
    """What is known about how a sandbox ended."""

    out_of_memory: bool
    output: str
    backend_failure: str = ""  # Set if the back end itself is down.


class Backend(Protocol):
    name: str
    cell_python: tuple[str, ...]  # The command that runs `cellkit` inside a cell.
    tool_python: str  # What `{python}` stands for.
    fixed_limits: tuple[str, ...]  # The limits that cannot change between a cell's calls.

    @property
    def is_remote(self) -> bool:
        """Whether its cells run on another machine."""

    async def check(self, runtime: Runtime) -> None:
        """Raises if the runtime cannot run here, saying what is missing and how to get it."""

    async def fingerprint(self, runtime: Runtime) -> object:
        """JSON that changes when the runtime's interpreter does."""

    def expand(self, runtime: Runtime, words: tuple[str, ...]) -> list[str]:
        """A runtime's command, with its placeholders replaced by paths inside a cell."""

    async def launch(self, spec: CellSpec, protocol: asyncio.Protocol) -> Sandbox:
        """Start a sandbox, with the supervisor's stream connected to `protocol`."""

    async def add_packages(self, runtime: Runtime, environment: Environment) -> None:
        """Get ready to launch cells that have these packages."""

    async def close(self) -> None:
        """Remove what the back end itself keeps on the host."""
