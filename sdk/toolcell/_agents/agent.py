"""An agent is data. The executor gives it life."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

from .._shared.errors import InvalidArgumentError
from .names import check_name
from .options import NO_OPTIONS, Options, as_options, check_number
from .toolbox import ToolLike, as_list, as_tools

if TYPE_CHECKING:
    from .._models.protocol import Model


@runtime_checkable
class SkillLike(Protocol):
    """What an agent and the registry need of a skill."""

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
    model: "Model | str"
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
                "notes": _all_of("notes", self.notes, str, "text"),
                "starters": _all_of("starters", self.starters, str, "text"),
                "options": as_options(self.options),
                "metadata": MappingProxyType(dict(self.metadata)),
                "tools": as_tools(self.tools),
                "sub_agents": _sub_agents(self.sub_agents),
                "skills": _all_of("skills", self.skills, (str, SkillLike), "skills or names"),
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
                f'model must be a name such as "openai:gpt-4o", or a Model, not {self.model!r}.'
            )
        kinds = {"instructions": str, "description": str, "active": bool, "delegation": bool}
        for name, kind in (kinds | {"metadata": Mapping}).items():
            if not isinstance(value := getattr(self, name), kind):
                raise InvalidArgumentError(f"{name} must be a {kind.__name__}, not {value!r}.")
        for name, least in {"max_steps": 1, "context_window": 1000, "output_retries": 0}.items():
            value = getattr(self, name)
            check_number(name, "None" if value is None else value, int, least)
        check_number("timeout", self.timeout, float, 0.001)


def _all_of(name: str, given: Any, kind: Any, what: str) -> tuple[Any, ...]:
    items = as_list(name, given)
    for item in items:
        if not isinstance(item, kind):
            raise InvalidArgumentError(f"{name} must hold {what}, not {item!r}.")
    return items


def _collections(given: Any) -> Mapping[str, Any]:
    if not isinstance(given, Mapping):
        raise InvalidArgumentError(f"collections must map names to types, not {given!r}.")
    for name in given:
        check_name("a collection", name)
        if name in ("messages", "usage"):
            raise InvalidArgumentError(f'every agent has the collection "{name}". Rename yours.')
    return MappingProxyType(dict(given))


def _sub_agents(given: Any) -> tuple[Any, ...]:
    items = _all_of("sub_agents", given, (Agent, AgentLink, str), "agents, links or names")
    names = [item if isinstance(item, str) else item.name for item in items]
    for name in names:
        if names.count(name) > 1:
            raise InvalidArgumentError(f'two sub-agents are named "{name}". Rename one.')
    return items
