"""From what the app gives a run to the run's context."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypedDict

from .._shared.errors import InvalidArgumentError
from .._shared.suggestions import unknown
from .agent import Agent
from .context import RunContext, copied
from .messages import Message, Messages
from .names import new_id
from .options import Options, as_options
from .paused import PausedRun
from .schemas import Shape
from .toolbox import as_list
from .turn import restore

if TYPE_CHECKING:
    from .executor import Executor

Prompt = str | Message | PausedRun


class Caller(TypedDict, total=False):
    """Whom a run is for. Tools, gates and interceptors find these in the run's context."""

    user: str | None
    thread: str | None
    state: Mapping[str, Any] | None
    memory: Any


class RunOptions(Caller, total=False):
    """`context` goes into the prompt. `options` override the agent's."""

    history: Iterable[Message] | None
    context: str | Mapping[str, Any] | None
    options: Options | Mapping[str, Any] | None


_KINDS: dict[str, tuple[Any, str]] = {
    "user": (str, "text"),
    "thread": (str, "text"),
    "state": (Mapping, "a dict"),
    "context": (str | Mapping, "text or a dict"),
    **dict.fromkeys(("memory", "history", "options"), (object, "")),
}


def begin(
    executor: "Executor", agent: Agent | str, prompt: Prompt, options: dict[str, Any]
) -> RunContext:
    output = options.pop("output", None)
    context = new_context(executor, agent, options)
    if output not in (None, str):
        context._output = Shape(output, "output")
    if isinstance(prompt, PausedRun):
        restore(context, prompt)
    elif isinstance(prompt, Message):
        # A thread tells messages apart by id, and an app may send the same one again.
        context.messages.append(replace(prompt, id=new_id()))
    elif isinstance(prompt, str) and prompt.strip():
        context.messages.append(Message.user(prompt))
    else:
        raise InvalidArgumentError(
            f"the prompt must be some text, a Message or a PausedRun, not {prompt!r}. "
            "Earlier messages go in `history`."
        )
    return context


def new_context(executor: "Executor", agent: Agent | str, options: Mapping[str, Any]) -> RunContext:
    if not isinstance(agent, Agent | str):
        raise InvalidArgumentError(f"expected an Agent or its name, not {agent!r}.")
    for name, value in options.items():
        if name not in _KINDS:
            raise InvalidArgumentError(unknown("keyword", name, [*_KINDS, "output"]))
        if value is not None and not isinstance(value, _KINDS[name][0]):
            raise InvalidArgumentError(f"{name} must be {_KINDS[name][1]}, not {value!r}.")
    history = Messages(as_list("history", options.get("history") or ()))
    if not all(isinstance(each, Message) for each in history):
        raise InvalidArgumentError("history must hold Message objects, as run.messages does.")
    return RunContext(
        executor=executor,
        agent=executor.registry.agents.get(agent) if isinstance(agent, str) else agent,
        user=options.get("user"),
        thread=options.get("thread"),
        state=copied(dict(options.get("state") or {})),
        memory=options.get("memory"),
        session_context=options.get("context") or "",
        options=as_options(options.get("options")),
        history=history,
    )
