"""Tools, agents and the run context.

They share a module because their public types refer to each other: a tool is given a `RunContext`,
which has an `Agent`, which has tools and a `Model`, whose request has the context. Code that does
not need to name one of them belongs in another module.
"""

from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import KW_ONLY, dataclass, field
from types import MappingProxyType
from typing import (
    Any,
    Generic,
    ParamSpec,
    Protocol,
    TypeAlias,
    TypedDict,
    TypeVar,
    Unpack,
    runtime_checkable,
)

from ..._client.callbacks import OnLog
from ..._shared.errors import InvalidArgumentError
from ..._utils.concurrency import call_off_loop, maybe_await
from .catalog import Catalog
from .messages import Message, Messages, ToolCall, new_id
from .options import NO_OPTIONS, Options, as_options
from .paused import ClaimApproval
from .results import Event, ModelReply, Run, Step, ToolResult
from .run_state import RunState
from .runners import Runners
from .schemas import ANY_OBJECT, Schema
from .signatures import FunctionSignature
from .usage import TokenUsage
from .validation import as_list, as_list_of, check_name, check_number

T = TypeVar("T")
P = ParamSpec("P")

PROMPT_SECTIONS = ("instructions", "notes", "memory", "skills", "agents", "context")

Gate = Callable[["RunContext"], bool | Awaitable[bool]]
NeedsApproval = bool | Callable[["RunContext", dict[str, Any]], bool | Awaitable[bool]]
ToolLike: TypeAlias = "Tool | Toolbox | ToolSource | Callable[..., Any] | str"


@dataclass(frozen=True)
class Access:
    """Who may use a tool.

    `policy.<ability>(context, tool)` decides, or with no policy `gate(context)`.
    """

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
            return bool(await maybe_await(getattr(self.policy, self.ability)(context, tool)))
        return self.gate is None or bool(await maybe_await(self.gate(context)))


class ToolOptions(TypedDict, total=False):
    needs_approval: NeedsApproval
    idempotent: bool
    gate: Gate | None
    policy: object
    ability: str
    metadata: Mapping[str, Any] | None


@dataclass(frozen=True)
class ToolRequest:
    """One call of a tool. `tool` is None if the tool is unknown or denied.

    `files` are put in a code tool's working directory. If there is an `on_log`, a tool that can
    stream calls it with "stdout" or "stderr" and each piece of its output.
    """

    context: "RunContext"
    call: ToolCall
    tool: "Tool | None"
    files: Mapping[str, bytes | str] = field(default_factory=dict)
    on_log: OnLog | None = None


class Tool:
    """The base class of all tools. For a custom tool, subclass it and override `call`.

    `parameters` is the JSON Schema of the object that the model sends. An `idempotent` tool is
    safe to repeat, so it may be retried.
    """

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
        """Return the tool that this run will use.

        Called once, when the tool is added to the run.
        """
        return self

    def check(self, arguments: dict[str, Any]) -> Any:
        """Turn the model's arguments into those of `call`, or raise ValueError."""
        return arguments

    async def call(self, arguments: Any, request: ToolRequest) -> Any:
        """Return any value, a sandbox's `Result`, or a `ToolResult`."""
        raise NotImplementedError(f"{type(self).__name__} must override `call`")

    def _schemas_for_code(self) -> tuple[Any, Any]:
        """The JSON Schemas of its input and its value, as a model's code sees them."""
        return self.parameters, None

    def _arguments_from_code(self, input: Any) -> Any:
        """The arguments for the input that a model's code gave."""
        # Lua and PHP cannot tell an empty object from an empty list.
        return {} if input in ([], None) else input

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"


class FunctionTool(Tool, Generic[P, T]):
    """Runs in the app's process, with no sandbox. It can still be called as a plain function."""

    def __init__(
        self,
        function: Callable[P, T],
        name: str = "",
        description: str = "",
        **options: Unpack[ToolOptions],
    ) -> None:
        self.function = function
        self._signature = found = FunctionSignature(function, name, RunContext)
        super().__init__(found.name, description or found.description, found.schema, **options)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> T:
        return self.function(*args, **kwargs)

    def check(self, arguments: dict[str, Any]) -> Any:
        return self._signature.validate(arguments)

    async def call(self, arguments: Any, request: ToolRequest) -> Any:
        positional, named = self._signature.bind(arguments, request.context)
        return await call_off_loop(self.function, *positional, **named)

    def _schemas_for_code(self) -> tuple[Any, Any]:
        return self.parameters, self._signature.return_schema


@runtime_checkable
class ToolSource(Protocol):
    """A provider of tools that need a connection.

    It is opened for a run, and closed when the run ends.
    """

    def open_tools(self, context: "RunContext") -> AbstractAsyncContextManager[list[Tool]]: ...


class Toolbox:
    """A named group of tools. A denied tool is hidden from the model, and refused if it is called.

    `gate(context)` decides, unless there is a `policy`: then its method named by `ability` does,
    with the context and the tool. A tool's own gate or policy must agree as well.
    """

    def __init__(
        self,
        name: str,
        tools: Iterable[ToolLike],
        *,
        description: str = "",
        gate: Gate | None = None,
        policy: object = None,
        ability: str = "use",
    ) -> None:
        check_name("a toolbox", name)
        self.name, self.description = name, description
        self.tools = as_tools(tools)
        self._access = Access(gate, policy, ability)

    def __repr__(self) -> str:
        return f"Toolbox({self.name!r})"


def access_of(item: Tool | Toolbox) -> Access:
    return item._access


def as_tools(given: Iterable[ToolLike]) -> tuple[Tool | Toolbox | ToolSource | str, ...]:
    items = tuple(map(_as_tool, as_list("tools", given)))
    named: dict[str, Tool] = {}
    for item in items:
        if isinstance(item, Tool) and named.setdefault(item.name, item) is not item:
            raise InvalidArgumentError(f'two tools are named "{item.name}". Rename one.')
    return items


def _as_tool(item: object) -> Tool | Toolbox | ToolSource | str:
    if isinstance(item, Tool | Toolbox | str | ToolSource):
        return item
    if callable(item) and not isinstance(item, type):
        return FunctionTool(item)
    raise InvalidArgumentError(
        f"tools must hold tools, toolboxes, functions or names, not {item!r}."
    )


@dataclass(frozen=True)
class ModelRequest:
    """A request to a model. The built-in interceptors fill it in. To change one, use
    `dataclasses.replace`.

    `instructions` is the system prompt. If there is an `on_text`, a model that can stream calls
    it with each piece of text.
    """

    context: "RunContext" = field(repr=False)
    messages: Messages
    model: "Model | None" = None
    instructions: str = ""
    tools: Sequence[Tool] = ()
    options: Options = NO_OPTIONS
    output_schema: dict[str, Any] | None = None
    on_text: Callable[[str], None] | None = None


class Model(Protocol):
    """The interface of a model. `reply` raises `ModelError` if it fails.

    Its messages have `images` only if it also has a true attribute `accepts_images`.
    """

    @property
    def name(self) -> str: ...

    async def reply(self, request: ModelRequest) -> ModelReply: ...


@runtime_checkable
class SkillLike(Protocol):
    """The part of a skill that an agent and the registry use."""

    @property
    def name(self) -> str: ...
    @property
    def description(self) -> str: ...


@dataclass(frozen=True)
class AgentLink:
    """A sub-agent whose answers must fit `output`: a type, or a JSON Schema."""

    agent: "Agent | str"
    output: Any = None

    @property
    def name(self) -> str:
        return self.agent if isinstance(self.agent, str) else self.agent.name


@dataclass(frozen=True, eq=False)
class Agent:
    """A model with instructions and tools. Tools, sub-agents and skills may be given by name."""

    name: str
    model: Model | str
    instructions: str = ""
    _: KW_ONLY
    description: str = ""
    notes: Sequence[str] = ()
    starters: Sequence[str] = ()
    options: Options | Mapping[str, Any] = NO_OPTIONS
    metadata: Mapping[str, Any] = field(default_factory=dict)
    tools: Sequence[ToolLike] = ()
    sub_agents: Sequence["Agent | AgentLink | str"] = ()
    delegation: bool = True
    skills: Sequence[SkillLike | str] = ()
    # For `Threads`: the name of each extra list that it keeps, and the type of its items.
    collections: Mapping[str, Any] = field(default_factory=dict)
    active: bool = True
    max_steps: int = 20
    context_window: int = 200_000
    output_retries: int = 1
    timeout: float | None = None

    def __post_init__(self) -> None:
        check_name("an agent", self.name)
        try:
            self._check()
            frozen = {
                "notes": as_list_of("notes", self.notes, str, "text"),
                "starters": as_list_of("starters", self.starters, str, "text"),
                "options": as_options(self.options),
                "metadata": MappingProxyType(dict(self.metadata)),
                "tools": as_tools(self.tools),
                "sub_agents": _sub_agents(self.sub_agents),
                "skills": as_list_of("skills", self.skills, (str, SkillLike), "skills or names"),
                "collections": _collections(self.collections),
            }
        except InvalidArgumentError as error:
            raise InvalidArgumentError(f'agent "{self.name}": {error}') from None
        for name, value in frozen.items():
            object.__setattr__(self, name, value)

    def _check(self) -> None:
        if not (
            self.model.strip() if isinstance(self.model, str) else hasattr(self.model, "reply")
        ):
            raise InvalidArgumentError(
                f'model must be a name such as "openai:MODEL", or a Model, not {self.model!r}.'
            )
        kinds = {"instructions": str, "description": str, "active": bool, "delegation": bool}
        for name, kind in (kinds | {"metadata": Mapping}).items():
            if not isinstance(value := getattr(self, name), kind):
                raise InvalidArgumentError(f"{name} must be a {kind.__name__}, not {value!r}.")
        for name, minimum in {"max_steps": 1, "context_window": 1000, "output_retries": 0}.items():
            value = getattr(self, name)
            check_number(name, "None" if value is None else value, int, minimum)
        check_number("timeout", self.timeout, float, 0.001)


def _collections(given: Any) -> Mapping[str, Any]:
    if not isinstance(given, Mapping):
        raise InvalidArgumentError(f"collections must map names to types, not {given!r}.")
    for name in given:
        check_name("a collection", name)
        if name in ("messages", "usage"):
            raise InvalidArgumentError(f'every agent has the collection "{name}". Rename yours.')
    return MappingProxyType(dict(given))


def _sub_agents(given: Any) -> tuple[Any, ...]:
    items = as_list_of("sub_agents", given, (Agent, AgentLink, str), "agents, links or names")
    names = [item if isinstance(item, str) else item.name for item in items]
    for name in names:
        if names.count(name) > 1:
            raise InvalidArgumentError(f'two sub-agents are named "{name}". Rename one.')
    return items


@dataclass(frozen=True, kw_only=True)
class RunServices:
    """What an executor provides to its runs, so that no lower layer has to import it."""

    # Each of these four passes through the interceptors.
    run: Callable[["RunContext"], Awaitable[Run[Any]]]
    step: Callable[["RunContext"], Awaitable[Step]]
    model: Callable[[ModelRequest], Awaitable[ModelReply]]
    tool: Callable[[ToolRequest], Awaitable[ToolResult]]
    delegate: Callable[
        ["RunContext", Agent | AgentLink | str, str, Any, Sequence[Message]], Awaitable[Run[Any]]
    ]
    add_tools: Callable[["RunContext", Iterable[ToolLike]], Awaitable[None]]
    allowed_tools: Callable[["RunContext"], Awaitable[list[Tool]]]
    model_aliases: Mapping[str, Model | str]
    runners: Runners
    claim_approval: ClaimApproval


class RegistryLike(Protocol):
    """A `Registry`, as a run sees it."""

    agents: Catalog[Agent]
    tools: Catalog[Tool]
    toolboxes: Catalog[Toolbox]
    skills: Catalog[SkillLike]

    def register(self, *items: Any) -> None: ...
    def pull(self, client: Any) -> Any: ...


class ExecutorLike(Protocol):
    """An `Executor`, as a run sees it. The SDK uses the properties. The methods are for apps."""

    @property
    def __run_services__(self) -> RunServices: ...
    @property
    def registry(self) -> RegistryLike: ...
    @property
    def pipeline(self) -> Sequence[object]: ...
    def with_interceptors(self, *interceptors: Any) -> "ExecutorLike": ...
    async def run(self, *args: Any, **options: Any) -> Run[Any]: ...
    def run_sync(self, *args: Any, **options: Any) -> Run[Any]: ...
    def stream(self, *args: Any, **options: Any) -> AsyncGenerator[Event[Any], None]: ...
    async def call_tool(self, *args: Any, **options: Any) -> ToolResult: ...
    def call_tool_sync(self, *args: Any, **options: Any) -> ToolResult: ...
    async def delegate(self, *args: Any, **options: Any) -> Run[Any]: ...
    def delegate_sync(self, *args: Any, **options: Any) -> Run[Any]: ...


@dataclass(kw_only=True, eq=False, repr=False)
class RunContext:
    """The state of one run, for tools, gates and interceptors.

    `user` and `thread` come from the app, never from a model.
    """

    executor: ExecutorLike
    agent: Agent
    user: str | None = None
    thread: str | None = None
    # For the app to read and change. It is stored with a paused run, so it should be JSON.
    state: dict[str, Any] = field(default_factory=dict)
    # The user's memory, if the app or an interceptor has given the run one.
    memory: Any = None
    # The `context` that the run was given, for the prompt.
    session_context: str | Mapping[str, Any] = ""
    options: Options = NO_OPTIONS
    # The messages from before this run, and those that it has added, starting with its prompt.
    history: Messages = field(default_factory=Messages)
    messages: Messages = field(default_factory=Messages)
    # The system prompt's sections, in order. A section of your own goes last.
    prompt: dict[str, str] = field(default_factory=lambda: dict.fromkeys(PROMPT_SECTIONS, ""))
    tool_calls: list[ToolResult] = field(default_factory=list)
    usage: TokenUsage = field(default_factory=TokenUsage)
    steps: int = 0
    # The run that delegated to this one.
    parent: "RunContext | None" = None
    # Per-run storage for interceptors and tools, each with itself as the key. It is never saved.
    scratch: dict[object, Any] = field(default_factory=dict)
    id: str = field(default_factory=new_id)

    _run_state: RunState = field(default_factory=RunState)

    @property
    def depth(self) -> int:
        """How deeply this run is nested in delegations. It is 0 for a run that the app started."""
        return self.parent.depth + 1 if self.parent else 0

    @property
    def resumed(self) -> bool:
        """Whether this run carries on from a pause."""
        return self._run_state.resumed_from is not None

    @property
    def skills(self) -> list[SkillLike]:
        """The agent's skills, with names looked up in the registry."""
        known = self.executor.registry.skills
        return [known.get(each) if isinstance(each, str) else each for each in self.agent.skills]

    async def add_tools(self, *tools: ToolLike) -> None:
        """Add tools for the rest of this run. The model sees them from its next request."""
        await run_services(self).add_tools(self, as_tools(tools))

    async def tools(self) -> list[Tool]:
        """The tools that the gates and policies allow right now."""
        return await run_services(self).allowed_tools(self)

    async def delegate(
        self,
        agent: Agent | AgentLink | str,
        question: str,
        *,
        output: Any = None,
        history: Sequence[Message] = (),
    ) -> Run[Any]:
        """Run another agent below this one. Its usage is added to this run's."""
        return await run_services(self).delegate(self, agent, question, output, history)

    async def hold(self, manager: AbstractAsyncContextManager[T]) -> T:
        """Enter `manager`, and leave it when the run ends."""
        return await self._run_state.hold(manager)


def run_state(context: RunContext) -> RunState:
    return context._run_state


def run_services(context: RunContext) -> RunServices:
    """The protocol's member has a special name so that it is no part of the public `Executor`."""
    return context.executor.__run_services__
