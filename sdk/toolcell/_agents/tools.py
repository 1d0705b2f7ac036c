"""What every tool has, and what goes into and comes out of a call."""

from collections.abc import Awaitable, Callable, Mapping
from contextlib import AbstractAsyncContextManager
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, Any, Protocol, TypedDict, runtime_checkable

from .._shared.result import Result
from .access import Access, Gate
from .messages import ToolCall
from .names import check_name
from .schemas import ANY_OBJECT, Schema

if TYPE_CHECKING:
    from .context import RunContext

NeedsApproval = bool | Callable[["RunContext", dict[str, Any]], bool | Awaitable[bool]]


class ToolOptions(TypedDict, total=False):
    needs_approval: NeedsApproval
    idempotent: bool
    gate: Gate | None
    policy: object
    ability: str
    metadata: Mapping[str, Any] | None


@dataclass(frozen=True)
class ToolResult:
    """How a call ended. `content` is the text for the model, which gets an excerpt of a long one.

    `result` is the sandbox's own, for a code tool. `error` is the exception, if there was one.
    """

    content: str
    _: KW_ONLY
    ok: bool = True
    value: Any = None
    files: Mapping[str, bytes] = field(default_factory=dict, repr=False)
    result: Result | None = field(default=None, repr=False)
    error: Exception | None = None
    # The executor fills these in.
    name: str = ""
    arguments: Any = None
    call_id: str = ""
    duration: float = 0.0


@dataclass(frozen=True)
class ToolRequest:
    """One call of a tool. `tool` is None if there is no such tool, or if it is denied.

    `files` are put in a code tool's working directory.
    """

    context: "RunContext"
    call: ToolCall
    tool: "Tool | None"
    files: Mapping[str, bytes | str] = field(default_factory=dict)


class Tool:
    """The base of all tools. For a kind of your own, override `call`.

    `parameters` is the JSON Schema of the object that the model sends. An `idempotent` tool is
    safe to repeat, so it may be retried.
    """

    _sandboxed = False

    def __init__(
        self,
        name: str,
        description: str = "",
        parameters: Schema | None = None,
        *,
        needs_approval: NeedsApproval = False,
        idempotent: bool = False,
        gate: Gate | None = None,
        policy: object = None,
        ability: str = "use",
        metadata: Mapping[str, Any] | None = None,
    ) -> None:
        check_name("a tool", name)
        self.name, self.description = name, description
        self.parameters = ANY_OBJECT if parameters is None else parameters
        self.needs_approval, self.idempotent = needs_approval, idempotent
        self.metadata = dict(metadata or {})
        self._access = Access(gate, policy, ability)

    async def prepare(self, context: "RunContext") -> "Tool":
        """The tool as this run should have it. It is called once, when the tool joins the run."""
        return self

    def check(self, arguments: dict[str, Any]) -> Any:
        """Turn the model's arguments into those of `call`, or raise ValueError."""
        return arguments

    async def call(self, arguments: Any, request: ToolRequest) -> Any:
        """Return any value, a sandbox's `Result`, or a `ToolResult`."""
        raise NotImplementedError(f"{type(self).__name__} must override `call`")

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"


@runtime_checkable
class ToolSource(Protocol):
    """Tools that need a connection. It is opened for a run, and closed when the run ends."""

    def open_tools(self, context: "RunContext") -> AbstractAsyncContextManager[list[Tool]]: ...
