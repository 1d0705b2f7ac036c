"""Validates the arguments of a run, and builds its context."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, TypedDict

from ..._shared.errors import InvalidArgumentError
from ..._shared.suggestions import unknown
from ..types.core import Agent, ExecutorLike, RunContext, run_state
from ..types.messages import Message, Messages, new_id
from ..types.options import Options, as_options
from ..types.paused import PausedRun
from ..types.schemas import Validator
from ..types.user_files import UserFiles, as_user_files
from ..types.validation import as_list
from .turn import restore

Prompt = str | Message | PausedRun


class Caller(TypedDict, total=False):
    """Who a run is for. Tools, gates and interceptors find these in the run's context."""

    user: str | None
    thread: str | None
    state: Mapping[str, Any] | None
    memory: Any


class RunOptions(Caller, total=False):
    """`context` goes into the prompt. `options` override the agent's. `files` are the user's:
    paths, or a mapping of names to bytes or paths."""

    files: UserFiles | None
    history: Iterable[Message] | None
    context: str | Mapping[str, Any] | None
    options: Options | Mapping[str, Any] | None


_KINDS: dict[str, tuple[Any, str]] = {
    "user": (str, "text"),
    "thread": (str, "text"),
    "state": (Mapping, "a dict"),
    "context": (str | Mapping, "text or a dict"),
    **dict.fromkeys(("memory", "files", "history", "options"), (object, "")),
}


def copy_state(state: Any) -> Any:
    """Copy plain dicts, lists and sets at any depth.

    Other objects, such as a connection, are shared.
    """
    if type(state) is dict:
        return {key: copy_state(value) for key, value in state.items()}
    return type(state)(map(copy_state, state)) if type(state) in (list, set) else state


def start_context(
    executor: ExecutorLike, agent: Agent | str, prompt: Prompt, options: dict[str, Any]
) -> RunContext:
    output = options.pop("output", None)
    context = new_context(executor, agent, options)
    if output not in (None, str):
        run_state(context).output = Validator(output, "output")
    if isinstance(prompt, PausedRun):
        restore(context, prompt)
    elif isinstance(prompt, Message):
        # It gets a new id, because threads deduplicate by id and an app may send the same message
        # twice.
        context.messages.append(replace(prompt, id=new_id()))
    elif isinstance(prompt, str) and prompt.strip():
        context.messages.append(Message.user(prompt))
    else:
        raise InvalidArgumentError(
            f"the prompt must be some text, a Message or a PausedRun, not {prompt!r}. "
            "Earlier messages go in `history`."
        )
    return context


def new_context(
    executor: ExecutorLike, agent: Agent | str, options: Mapping[str, Any]
) -> RunContext:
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
    context = RunContext(
        executor=executor,
        agent=executor.registry.agents.get(agent) if isinstance(agent, str) else agent,
        user=options.get("user"),
        thread=options.get("thread"),
        state=copy_state(dict(options.get("state") or {})),
        memory=options.get("memory"),
        session_context=options.get("context") or "",
        options=as_options(options.get("options")),
        history=history,
    )
    if options.get("files") is not None:
        run_state(context).files = as_user_files(options["files"])
    return context
