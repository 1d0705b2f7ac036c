"""Who may use a tool."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from .._shared.errors import InvalidArgumentError
from .waiting import settled

if TYPE_CHECKING:
    from .context import RunContext
    from .tools import Tool

Gate = Callable[["RunContext"], bool | Awaitable[bool]]


@dataclass(frozen=True)
class Access:
    """`policy.<ability>(context, tool)` decides if there is a policy, and else `gate(context)`."""

    gate: Gate | None = None
    policy: object = None
    ability: str = "use"

    def __post_init__(self) -> None:
        if self.gate is not None and not callable(self.gate):
            raise InvalidArgumentError(
                f"a gate must be a function of the run's context, not {self.gate!r}."
            )
        if self.policy is not None and not callable(getattr(self.policy, self.ability, None)):
            raise InvalidArgumentError(
                f"the policy {type(self.policy).__name__} has no method "
                f"{self.ability}(context, tool). Add one, or name another `ability`."
            )

    async def allows(self, context: "RunContext", tool: "Tool") -> bool:
        if self.policy is not None:
            return bool(await settled(getattr(self.policy, self.ability)(context, tool)))
        return self.gate is None or bool(await settled(self.gate(context)))
