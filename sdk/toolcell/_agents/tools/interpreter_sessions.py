"""The two kinds of session that an interpreter uses: one for a run, and one for a thread."""

import contextlib
import hashlib
import logging
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from ..._client.client import AsyncClient
from ..._client.session import AsyncSession
from ..._shared.errors import FailedPreconditionError, NotFoundError, ResourceExhaustedError
from ..._shared.result import Result
from ..._shared.rpc import Rpc
from ..._utils.concurrency import call_off_loop
from ...v1 import toolcell_pb2 as pb
from ..types.core import RunContext, ToolRequest, run_state
from ..types.errors import RunError, ToolError
from ..types.languages import language_key
from ..types.messages import Message, ToolCall
from ..types.runners import call_runner, method_of, server_errors_end_run
from .code_tool import log_option

# Gives a session's name, from the run, the tool's name, the language and the tool's grants.
NameSession = Callable[[RunContext, str, str, list[list[str]]], Awaitable[str]]

ATTACHED = "Attached files:"

_STATE_LOST = "Its variables and files are gone, and the next call starts afresh."
_VARIABLES_LOST = (
    "The session's process ended, so its variables are gone. Its files and packages remain."
)
_EXPIRED = (
    "The earlier session has expired, so this one starts afresh: the variables, packages and "
    "files of earlier turns are gone. Ask the user to attach again any file that you need."
)
_REFUSED = "The server has no session for this conversation: variables and files last only for {}."


def stored_thread_namer(context: RunContext) -> NameSession | None:
    """How the executor's `Threads` names sessions, if it has one."""
    found = (getattr(each, "__name_session__", None) for each in context.executor.pipeline)
    return next(filter(None, found), None)


async def name_by_first_message(context: RunContext, *scope: Any) -> str:
    """For a thread that the app keeps. A message's id is random, so no other thread has it."""
    first = (context.history or context.messages)[0].id
    identity = ascii([context.agent.name, context.user, context.thread, first, scope])
    return f"thread-{hashlib.sha256(identity.encode()).hexdigest()[:32]}"


async def _with_user_files(context: RunContext, options: dict[str, Any]) -> dict[str, Any]:
    """The options, with the content of the run's files added to `files`."""
    read = {name: await call_off_loop(each.read) for name, each in run_state(context).files.items()}
    return options | {"files": {**options.get("files", {}), **read}}


async def run_alone(
    runner: Any, language: str, code: str, options: dict[str, Any], request: ToolRequest
) -> Result:
    """Run the code as a script, with no session."""
    options = await _with_user_files(request.context, options)
    options["files"] |= request.files
    options["last_value"] = isinstance(runner, AsyncClient)  # Others may not take it.
    options |= log_option(runner, request)
    return await call_runner(runner, "run", language, code, **options)


class RunSession:
    """A session with no name, which ends when its run ends or pauses."""

    def __init__(self, context: RunContext, runner: Any, language: str) -> None:
        self._context, self._runner, self._language = context, runner, language
        self._open: tuple[Any, contextlib.AsyncExitStack] | None = None
        self._note = "This is a new session: any earlier one ended when the run paused."
        self._note *= context.resumed

    async def run(
        self, code: str, options: dict[str, Any], request: ToolRequest
    ) -> tuple[Result, str]:
        """The result, and what the model should know about the session."""
        note, self._note = self._note, ""
        with server_errors_end_run():
            session, closer = self._open = self._open or await self._start(options)
        ended = True
        try:
            logs = log_option(self._runner, request)
            result = await call_runner(session, "run", code, files=request.files, **logs)
            ended = result.session_ended
        except RunError:
            raise
        except Exception as error:
            raise ToolError(f"{error} The session has ended. {_STATE_LOST}") from error
        finally:
            if ended:
                self._open = None
                await closer.aclose()
        return result, f"The session has ended. {_STATE_LOST}" if ended else note

    async def _start(self, options: dict[str, Any]) -> tuple[Any, contextlib.AsyncExitStack]:
        closer = await self._context.hold(contextlib.AsyncExitStack())
        options = await _with_user_files(self._context, options)
        chosen = {name: value for name, value in options.items() if value}
        session = method_of(self._runner, "session")(self._language, **chosen)
        if hasattr(session, "__aenter__"):
            return await closer.enter_async_context(session), closer
        return closer.enter_context(session), closer


class ThreadSession:
    """A named session, which stays on the server from one run to the next.

    If the server will not open one, the code runs in `fallback`, or else with no session.
    """

    def __init__(
        self,
        context: RunContext,
        client: AsyncClient,
        language: str,
        tool: str,
        namer: NameSession,
        fallback: RunSession | None,
    ) -> None:
        self._context, self._client, self._language = context, client, language
        self._tool, self._namer, self._fallback = tool, namer, fallback
        self._is_refused = False
        self._session: AsyncSession | None = None
        self.note = ""

    async def attach(self, options: dict[str, Any]) -> AsyncSession | None:
        """Open the session or attach to it, and upload the run's files."""
        if self._session or self._is_refused:
            return self._session
        # Attaching cannot take a grant away, so a tool with other grants gets another session.
        grants = [sorted(options.get(kind) or ()) for kind in ("network", "secrets")]
        if mounts := options.get("mounts"):  # Without any, stored threads keep their sessions.
            grants.append(sorted(f"{inside}={outside}" for inside, outside in mounts.items()))
        name = await self._namer(self._context, self._tool, self._language, grants)
        with server_errors_end_run():
            try:
                if self._was_used() and not await self._exists(name):
                    self.note = _EXPIRED
                chosen = {option: value for option, value in options.items() if value}
                own_files = chosen.pop("files", {})
                session = await self._context.hold(
                    self._client.session(self._language, name=name, **chosen)
                )
            except (FailedPreconditionError, ResourceExhaustedError) as error:
                logging.getLogger("toolcell").warning("the thread gets no session: %s", error)
                self._is_refused = True
                self.note = _REFUSED.format("this turn" if self._fallback else "one call")
                return None
            # The app may have changed its files. After a pause, the code may have.
            if self.note or not self._ran_in(self._context.messages):
                for path, content in own_files.items():
                    await session.upload(
                        path, content.encode() if isinstance(content, str) else content
                    )
            for path, file in run_state(self._context).files.items():
                await session.upload(path, file.source)
        self._session = session
        return session

    async def run(
        self, code: str, options: dict[str, Any], request: ToolRequest
    ) -> tuple[Result, str]:
        """The result, and what the model should know about the session."""
        if not (session := await self.attach(options)):
            if not self._fallback:
                result = await run_alone(self._client, self._language, code, options, request)
                return result, self.note
            result, note = await self._fallback.run(code, options, request)
            return result, note or self.note
        try:
            result = await call_runner(
                session, "run", code, files=request.files, on_log=request.on_log
            )
        except NotFoundError as error:
            self._session = None
            raise ToolError(f"the session has expired or was deleted. {_STATE_LOST}") from error
        note, self.note = self.note, ""
        return result, f"{note} {_VARIABLES_LOST * result.session_ended}".strip()

    def _was_used(self) -> bool:
        """Whether the model has reason to expect something in the session."""
        context = self._context
        # The last of the run's messages is its prompt, or holds the call that is being made.
        earlier = [*context.history, *context.messages[:-1]]
        return any(ATTACHED in each.content for each in earlier) or self._ran_in(earlier)

    def _ran_in(self, messages: Sequence[Message]) -> bool:
        # The result of a call that was refused begins with "Error:".
        ran = {
            m.call_id for m in messages if m.tool_name == self._tool and m.content[:6] != "Error:"
        }
        calls = (call for each in messages for call in each.tool_calls if call.id in ran)
        return any(map(self._is_ours, calls))

    def _is_ours(self, call: ToolCall) -> bool:
        given = call.arguments.get("language") if isinstance(call.arguments, dict) else None
        return language_key(str(given or self._language)) == self._language

    async def _exists(self, name: str) -> bool:
        try:
            await self._client._send(Rpc("GetSession", pb.SessionName(name=name), id, session=name))
        except NotFoundError:
            return False
        return True
