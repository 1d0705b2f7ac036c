"""A tool with which the model writes and runs code."""

import asyncio
import copy
import json
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any, Unpack

from ..._client.client import AsyncClient
from ..._shared.errors import InvalidArgumentError
from ..._shared.signatures import by_either_name, code_names, how_to_call, signature, style_of
from ..._shared.suggestions import unknown
from ..types.core import RunContext, Tool, ToolLike, ToolRequest, as_tools, run_services, run_state
from ..types.errors import RunError, ToolError
from ..types.languages import ToolLanguage, language_key
from ..types.messages import ToolCall
from ..types.results import ToolResult
from .code_tool import SandboxOptions, take_sandbox_options
from .formatting import as_text, format_sandbox_result
from .interpreter_sessions import (
    RunSession,
    ThreadSession,
    name_by_first_message,
    run_alone,
    stored_thread_namer,
)
from .invocation import build_tool_request, call_through_interceptors, needs_approval
from .toolset import Toolset

# A custom runtime may have none, so it gets a session only if the app asks.
_HAVE_SESSIONS = {*ToolLanguage} - {ToolLanguage.SHELL}
_FOR_A_CALL = "are not kept between calls"
_FOR_A_RUN = "are kept from one call to the next"
_FOR_A_THREAD = "are kept for the whole conversation, unless a result says otherwise"
_LASTS = {type(None): _FOR_A_CALL, RunSession: _FOR_A_RUN, ThreadSession: _FOR_A_THREAD}
_NOTEBOOK = (
    "Python runs as in a notebook: you get the last expression, and display(x) or a chart's "
    "show() makes a file."
)
# The line with which a step adds a package.
_INSTALL = {"python": "%pip install", "javascript": "!npm install", "typescript": "!npm install"}


class CodeInterpreter(Tool):
    """Lets the model run its own code in the sandbox, in any of `languages`.

    If the executor has `Threads`, variables and files last as long as the thread. Otherwise each
    call starts afresh, unless `session` is True: then they last through a conversation that has a
    `thread`, or else until the run ends or pauses. With `session=False` they never last.

    The code can call `tools`, past their gates and the interceptors. What it writes to its working
    directory ends up in `run.files`.
    """

    _state: "_InterpreterState"

    def __init__(
        self,
        languages: str | Iterable[str] = "python",
        *,
        session: bool | None = None,
        tools: Iterable[ToolLike] = (),
        name: str = "run_code",
        description: str = "",
        **options: Unpack[SandboxOptions],
    ) -> None:
        given = [languages] if isinstance(languages, str) else languages
        self.languages = tuple(dict.fromkeys(map(language_key, given)))
        if not self.languages:
            raise InvalidArgumentError("a CodeInterpreter needs at least one language.")
        self._session, self._tools = session, as_tools(tools)
        self._sandbox = take_sandbox_options(options, SandboxOptions)
        properties: dict[str, Any] = {"code": {"type": "string"}}
        if len(self.languages) > 1:
            properties = {"language": {"type": "string", "enum": [*self.languages]}} | properties
        schema = {"type": "object", "properties": properties, "required": [*properties]}
        rest: Any = options
        lasts = dict.fromkeys(self.languages, _FOR_A_RUN if session else _FOR_A_CALL)
        self._described = self._describe(lasts)
        super().__init__(name, f"{self._described} {description}".strip(), schema, **rest)

    def _describe(self, lasts: Mapping[str, str], has_files: bool = False) -> str:
        """`lasts` says, for each language, how long its state is kept."""
        sentences = [
            f"Run {' or '.join(self.languages)} code in a sandbox, and get what it prints."
        ]
        for kept in dict.fromkeys(lasts.values()):
            names = [language for language in lasts if lasts[language] == kept]
            where = "" if len(names) == len(lasts) else f" in {' and '.join(names)}"
            sentences.append(f"Variables and files{where} {kept}.")
        if len(lasts) > 1 and {*lasts.values()} != {_FOR_A_CALL}:
            sentences.append("Each language has its own.")
        if lasts.get("python", _FOR_A_CALL) != _FOR_A_CALL:
            sentences.append(_NOTEBOOK)
        kept_in = [language for language in lasts if lasts[language] != _FOR_A_CALL]
        if lines := dict.fromkeys(
            f"`{_INSTALL[each]} NAME`" for each in kept_in if each in _INSTALL
        ):
            sentences.append(
                f"A line {' or '.join(lines)} adds a package, if the server allows it."
            )
        if _FOR_A_THREAD in lasts.values():
            sentences.append("Files that the user attaches are in the working directory.")
        elif has_files:
            sentences.append("The files attached to the last message are in the working directory.")
        sentences.append("Files that it writes in the working directory are given to the user.")
        listed = {
            "files": "Files there",
            "mounts": "Read-only folders",
            "dependencies": "Packages",
            "network": "Reachable hosts",
        }
        for option, heading in listed.items():
            if given := self._sandbox.get(option):
                sentences.append(f"{heading}: {', '.join(map(str, given))}.")
        if not self._sandbox.get("network"):
            sentences.append("There is no network.")
        return " ".join(sentences)

    async def _session_for(
        self, context: RunContext, language: str
    ) -> RunSession | ThreadSession | None:
        runner = await run_services(context).runners.runner(language, self.name)
        if self._session is not None and not self._session:
            return None
        for_run = RunSession(context, runner, language) if self._session else None
        # A sub-agent's run and the app's own call are no part of a thread.
        if (
            isinstance(runner, AsyncClient)
            and context.messages
            and not run_state(context).delegated
        ):
            namer = stored_thread_namer(context)
            if not namer and self._session and context.thread is not None:
                namer = name_by_first_message
            if namer and (self._session or language in _HAVE_SESSIONS):
                return ThreadSession(context, runner, language, self.name, namer, for_run)
        return for_run

    async def prepare(self, context: RunContext) -> Tool:
        sessions = {each: await self._session_for(context, each) for each in self.languages}
        made = copy.copy(self)
        made._state = _InterpreterState(context, sessions)
        lasts = {language: _LASTS[type(session)] for language, session in sessions.items()}
        described = self._describe(lasts, bool(run_state(context).files))
        made.description = self.description.replace(self._described, described, 1)
        await made._state.toolset.add(context, self._tools)
        if offered := await made._state.toolset.allowed(context):
            made.description += self._describe_tools(offered, made._state.toolset.names)
        return made

    def _describe_tools(self, offered: Iterable[Tool], names: Iterable[str]) -> str:
        """The signatures are in the first language that has `tools`."""
        styles, spelled = [*map(style_of, self.languages)], code_names(names)
        style = next(filter(None, styles), None)
        lines = [how_to_call(self.languages), "The code can call these tools:"]
        lines += [
            signature(spelled[it.name], it.description, *it._schemas_for_code(), style)
            for it in offered
        ]
        return "".join(f"\n{line}" for line in lines)

    def check(self, arguments: dict[str, Any]) -> tuple[str, str]:
        code, language = arguments.get("code"), arguments.get("language")
        if not isinstance(code, str) or not code.strip():
            raise ValueError("code: it must be text")
        if language is None and len(self.languages) == 1:
            return self.languages[0], code
        if language_key(str(language)) not in self.languages:
            raise ValueError(unknown("language", str(language), self.languages))
        return language_key(str(language)), code

    async def call(self, arguments: tuple[str, str], request: ToolRequest) -> ToolResult:
        (language, code), state = arguments, self._state
        options, note = self._options(), ""
        if session := state.sessions[language]:
            async with state.lock:  # One turn's calls run in the order in which they were written.
                result, note = await session.run(code, options, request)
        else:
            runner = await run_services(request.context).runners.runner(language, self.name)
            result = await run_alone(runner, language, code, options, request)
        if state.fatal:
            raise state.fatal
        install = _INSTALL.get(language, "") if session else ""
        formatted = format_sandbox_result(result, script=True, install=install)
        return replace(formatted, content=f"{formatted.content}\n{note}") if note else formatted

    def _options(self) -> dict[str, Any]:
        return self._sandbox | {"tools": self._state.functions()}


async def store_user_files(interpreter: CodeInterpreter) -> list[str]:
    """Put the run's files in the thread's sessions now, since only a later run may use them.

    Return what the model should know about those sessions.
    """
    notes = []
    for session in interpreter._state.sessions.values():
        if isinstance(session, ThreadSession):
            await session.attach(interpreter._options())
            notes.append(session.note)
    return [*filter(None, notes)]


class _InterpreterState:
    """An interpreter's state for one run: its sessions, and the tools that its code can call."""

    def __init__(
        self, context: RunContext, sessions: Mapping[str, RunSession | ThreadSession | None]
    ) -> None:
        self._context, self.sessions = context, sessions
        self.toolset = Toolset()
        # An error from a nested tool call that must end the run, even if the code caught it.
        self.fatal: RunError | None = None
        self.lock = asyncio.Lock()

    def functions(self) -> dict[str, Callable[[Any], Awaitable[Any]]]:
        callable_as = by_either_name(self.toolset.names)
        return {each: self._function(name) for each, name in callable_as.items()}

    def _function(self, name: str) -> Callable[[Any], Awaitable[Any]]:
        async def function(arguments: Any) -> Any:
            call = ToolCall(name, self.toolset.get(name)._arguments_from_code(arguments))
            request = await build_tool_request(self._context, call, self.toolset)
            if request.tool is None:
                raise ToolError(f'you are not allowed to use the tool "{name}".')
            if await needs_approval(request):
                raise ToolError(f'"{name}" needs approval, so it cannot be called from code.')
            try:
                result = await call_through_interceptors(request)
            except RunError as error:
                self.fatal = error
                raise
            self._context.tool_calls.append(result)
            if not result.ok:
                raise ToolError(result.content)
            return _plain(result)

        return function


def _plain(result: ToolResult) -> Any:
    if result.value is None and result.content != "null":
        return result.content
    return json.loads(as_text([result.value]))[0]
