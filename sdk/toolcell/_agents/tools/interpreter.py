"""A tool with which the model writes and runs code."""

import asyncio
import contextlib
import copy
import json
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import replace
from typing import Any, Unpack

from ..._client.client import AsyncClient
from ..._shared.errors import InvalidArgumentError
from ..._shared.result import Result
from ..._shared.suggestions import unknown
from ..types.core import RunContext, Tool, ToolLike, ToolRequest, as_tools, run_services
from ..types.errors import RunError, ToolError
from ..types.languages import language_key
from ..types.messages import ToolCall
from ..types.results import ToolResult
from ..types.runners import call_runner, method_of, server_errors_end_run
from .code_tool import SandboxOptions, log_option, take_sandbox_options
from .formatting import as_text, format_sandbox_result
from .invocation import build_tool_request, call_through_interceptors, needs_approval
from .toolset import Toolset

_STATE_LOST = "Its variables and files are gone, and the next call starts afresh."


class CodeInterpreter(Tool):
    """Lets the model run its own code in the sandbox, in any of `languages`.

    With `session`, variables and files last from one call to the next, until the run ends or
    pauses. The code can call `tools`, past their gates and the interceptors. What it writes to
    its working directory ends up in `run.files`.
    """

    _state: "_InterpreterState"

    def __init__(
        self,
        languages: str | Iterable[str] = "python",
        *,
        session: bool = False,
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
        super().__init__(name, f"{self._describe()} {description}".strip(), schema, **rest)

    def _describe(self) -> str:
        kept = (
            "are kept from one call to the next" if self._session else "are not kept between calls"
        )
        sentences = [
            f"Run {' or '.join(self.languages)} code in a sandbox, and get what it prints.",
            f"Variables and files {kept}.",
            "Files that it writes in the working directory are given to the user.",
        ]
        listed = {"files": "Files there", "dependencies": "Packages", "network": "Reachable hosts"}
        for option, heading in listed.items():
            if names := self._sandbox.get(option):
                sentences.append(f"{heading}: {', '.join(names)}.")
        if not self._sandbox.get("network"):
            sentences.append("There is no network.")
        return " ".join(sentences)

    async def prepare(self, context: RunContext) -> Tool:
        for language in self.languages:
            await run_services(context).runners.runner(language, self.name)
        made = copy.copy(self)
        made._state = _InterpreterState(context)
        await made._state.toolset.add(context, self._tools)
        if offered := await made._state.toolset.allowed(context):
            how = (
                "call_tool NAME JSON" if self.languages == ("shell",) else "call_tool(name, input)"
            )
            made.description += f"\nThe code can call these tools, with {how}:" + "".join(
                f"\n- {tool.name}: {tool.description} Input: {json.dumps(tool.parameters)}"
                for tool in offered
            )
        return made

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
        runner = await run_services(request.context).runners.runner(language, self.name)
        options = self._sandbox | {"tools": state.functions()}
        note = ""
        if self._session:
            result, note = await state.run_in_session(runner, language, code, options, request)
        else:
            options["files"] = {**options.get("files", {}), **request.files}
            options["last_value"] = isinstance(runner, AsyncClient)  # Others may not take it.
            options |= log_option(runner, request)
            result = await call_runner(runner, "run", language, code, **options)
        if state.fatal:
            raise state.fatal
        formatted = format_sandbox_result(result, script=True)
        return replace(formatted, content=f"{formatted.content}\n{note}") if note else formatted


class _InterpreterState:
    """An interpreter's state for one run: its sessions, and the tools that its code can call."""

    def __init__(self, context: RunContext) -> None:
        self._context = context
        self.toolset = Toolset()
        # An error from a nested tool call that must end the run, even if the code caught it.
        self.fatal: RunError | None = None
        self._sessions: dict[str, tuple[Any, contextlib.AsyncExitStack]] = {}
        self._used: set[str] = set()
        self._lock = asyncio.Lock()

    def functions(self) -> dict[str, Callable[[Any], Awaitable[Any]]]:
        return {name: self._function(name) for name in self.toolset.names}

    def _function(self, name: str) -> Callable[[Any], Awaitable[Any]]:
        async def function(arguments: Any) -> Any:
            # Lua and PHP cannot tell an empty object from an empty list.
            call = ToolCall(name, {} if arguments == [] else arguments)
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

    async def run_in_session(
        self, runner: Any, language: str, code: str, options: dict[str, Any], request: ToolRequest
    ) -> tuple[Result, str]:
        """The result, and what the model should know about the session."""
        async with self._lock:  # One turn's calls run in the order in which they were written.
            note = ""
            if self._context.resumed and language not in self._used:
                note = "This is a new session: any earlier one ended when the run paused."
            self._used.add(language)
            with server_errors_end_run():
                if language not in self._sessions:
                    self._sessions[language] = await self._open(runner, language, options)
            session, closer = self._sessions[language]
            ended = True
            try:
                logs = log_option(runner, request)
                result = await call_runner(session, "run", code, files=request.files, **logs)
                ended = result.session_ended
            except RunError:
                raise
            except Exception as error:
                raise ToolError(f"{error} The session has ended. {_STATE_LOST}") from error
            finally:
                if ended:
                    del self._sessions[language]
                    await closer.aclose()
            return result, f"The session has ended. {_STATE_LOST}" if ended else note

    async def _open(self, runner: Any, language: str, options: dict[str, Any]) -> Any:
        closer = await self._context.hold(contextlib.AsyncExitStack())
        chosen = {name: value for name, value in options.items() if value}
        session = method_of(runner, "session")(language, **chosen)
        if hasattr(session, "__aenter__"):
            return await closer.enter_async_context(session), closer
        return closer.enter_context(session), closer


def _plain(result: ToolResult) -> Any:
    if result.value is None and result.content != "null":
        return result.content
    return json.loads(as_text([result.value]))[0]
