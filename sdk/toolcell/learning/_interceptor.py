"""Records each tool call, and offers what was learnt."""

import logging
import time
from datetime import timedelta
from typing import Any

from .._agents.loop.pipeline import Interceptor, Next
from .._agents.tools.invocation import PRECHECKS, error_result
from .._agents.types.core import Agent, RunContext, Tool, ToolRequest, run_state
from .._agents.types.results import Run, ToolResult
from .._shared.errors import InvalidArgumentError, ToolcellError
from .._shared.units import parse_count
from ..stores._names import check_name, escape
from ..stores._store import StoreLike, as_store
from ._knowledge import Knowledge
from ._sanitize import without_app_secrets
from ._tools import CHECK, NAMES, learning_tools

_CHECK_FIRST = f"Call {CHECK} with your task, and read its reply, before you use any other tool."


class Learning(Interceptor):
    """Each agent learns separately for each user, since tasks and errors can be private. `shared`
    pools all users. With `require_check`, tools are refused until the agent has read suggestions.
    With `offer_tools=False`, only the agents that list `learning.tools` get the tools.

    With `offer_tools=False`, only the agents that list `learning.tools` get the tools.
    """

    def __init__(
        self,
        store: StoreLike,
        *,
        shared: bool = False,
        require_check: bool = False,
        offer_tools: bool = True,
        max_age: timedelta = timedelta(days=90),
        max_entries: int = 100,
    ) -> None:
        if not isinstance(max_age, timedelta) or max_age <= timedelta(0):
            raise InvalidArgumentError(
                f"max_age must be an age such as timedelta(days=90), not {max_age!r}."
            )
        self.store = as_store(store)
        self.tools = learning_tools(self._of_run)
        self._shared, self._require_check, self._offer_tools = shared, require_check, offer_tools
        self._bounds = max_age, parse_count("max_entries", max_entries)

    def of(
        self, agent: Agent | str, user: str | None = None, *, thread: str | None = None
    ) -> Knowledge:
        """An agent's knowledge for a user.

        `thread` is used only with no user, to keep anonymous callers apart.
        """
        name = agent.name if isinstance(agent, Agent) else check_name("agent", agent)
        user = None if self._shared or user is None else check_name("user", user)
        scope = f"{escape(name)}/{escape(user)}"
        if user is None and thread is not None and not self._shared:
            scope += f"/{escape(check_name('thread', thread))}"
        return Knowledge(self.store, scope, *self._bounds)

    def _of_run(self, context: RunContext) -> Knowledge:
        return self.of(context.agent, context.user, thread=context.thread)

    async def run(self, context: RunContext, next: Next[RunContext, Run[Any]]) -> Run[Any]:
        if self._offer_tools:
            await context.add_tools(self.tools)
        if await self._must_check(context):
            context.prompt["learning"] = _CHECK_FIRST
        run_state(context).slots.setdefault(PRECHECKS, []).append(self._precheck)
        return await next(context)

    async def _must_check(self, context: RunContext) -> bool:
        """Whether the model has yet to read suggestions.

        This uses the messages, because they survive a pause.
        """
        return (
            self._require_check
            and not any(m.tool_name == CHECK and not m.is_error for m in context.messages)
            and any(tool.name == CHECK for tool in await context.tools())
        )

    async def _precheck(self, request: ToolRequest) -> str:
        context, name = request.context, request.call.name
        if name not in NAMES and context.steps and await self._must_check(context):
            return f'"{name}" did not run. {_CHECK_FIRST}'
        return ""

    async def tool(self, request: ToolRequest, next: Next[ToolRequest, ToolResult]) -> ToolResult:
        context, tool = request.context, request.tool
        if tool is None or tool.name in NAMES:
            return await next(request)
        if why := await self._precheck(request):
            return error_result(why)
        after, started = context.scratch.get(self, ""), time.perf_counter()
        result = await next(request)
        context.scratch[self] = tool.name
        try:
            await self._record(request, tool, result, after, time.perf_counter() - started)
        except ToolcellError as error:  # The tool has run, and its result matters more.
            logging.getLogger("toolcell.learning").warning("a call was not recorded: %s", error)
        return result

    async def _record(
        self, request: ToolRequest, tool: Tool, result: ToolResult, after: str, duration: float
    ) -> None:
        context, given = request.context, request.call.arguments
        knowledge = self._of_run(context)
        task = without_app_secrets(context, context.messages[0].content) if context.messages else ""
        known = tool.parameters.get("properties", {})
        names = [name for name in known if name in given] if isinstance(given, dict) else []
        await knowledge.record_outcome(
            tool.name, result.ok, task=task, after=after, arguments=names, duration=duration
        )
        if not result.ok:
            await knowledge.record_error(tool.name, without_app_secrets(context, result.content))
