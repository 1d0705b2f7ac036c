"""Runs agents."""

import asyncio
import copy
import functools
import os
from collections.abc import AsyncGenerator, Mapping, Sequence
from typing import Any, Self, TypeVar, Unpack, overload

from ._agents.loop.delegation import delegate, run_sub_agent
from ._agents.loop.pipeline import Interceptor, chain
from ._agents.loop.start import Caller, Prompt, RunOptions, new_context, start_context
from ._agents.loop.steps import ask_model, run_agent, run_step, run_steps
from ._agents.tools.formatting import as_text
from ._agents.tools.invocation import build_tool_request, call_through_interceptors, invoke
from ._agents.tools.registry import Registry
from ._agents.tools.toolset import toolset_of
from ._agents.types.core import (
    Agent,
    AgentLink,
    Model,
    RunServices,
    Tool,
    ToolLike,
    as_tools,
    run_state,
)
from ._agents.types.messages import ToolCall
from ._agents.types.paused import ClaimApproval, approval_claimer
from ._agents.types.results import Event, Run, ToolResult
from ._agents.types.runners import Runner, Runners
from ._client.client import AnyClient
from ._interceptors.built_in import default_pipeline, with_added
from ._shared.errors import InvalidArgumentError
from ._utils.concurrency import block_on

T = TypeVar("T")


# A placeholder agent, for when the app calls a tool directly.
_APP = Agent("app", "none")


class Executor:
    """Runs agents, any number at once. With no code tools it needs no client.

    `models` gives names to models, and `runners` sends a language elsewhere than to `client`.
    `pipeline` replaces the built-in interceptors. `approvals` is where resumed runs are recorded:
    a folder, or a function that is true only the first time that it is given a key.
    """

    def __init__(
        self,
        client: AnyClient | None = None,
        *,
        registry: Registry | None = None,
        models: Mapping[str, Model | str] | None = None,
        runners: Mapping[str, Runner | AnyClient] | None = None,
        pipeline: Sequence[Interceptor] | None = None,
        approvals: ClaimApproval | str | os.PathLike[str] | None = None,
    ) -> None:
        self.registry = Registry() if registry is None else registry
        self._models = dict(models or {})
        self._runners = Runners(client, runners or {})
        self._claim = approval_claimer(approvals)
        self._use(default_pipeline() if pipeline is None else pipeline)

    def _use(self, pipeline: Sequence[Interceptor]) -> None:
        self._pipeline = tuple(pipeline)
        self.__run_services__ = RunServices(
            run=chain(self._pipeline, "run", run_steps),
            step=chain(self._pipeline, "step", run_step),
            model=chain(self._pipeline, "model", ask_model),
            tool=chain(self._pipeline, "tool", invoke),
            delegate=functools.partial(delegate, chain(self._pipeline, "delegate", run_sub_agent)),
            add_tools=lambda context, tools: toolset_of(context).add(context, tools),
            allowed_tools=lambda context: toolset_of(context).allowed(context),
            model_aliases=self._models,
            runners=self._runners,
            claim_approval=self._claim,
        )

    @property
    def pipeline(self) -> tuple[Interceptor, ...]:
        """The interceptors, outermost first."""
        return self._pipeline

    def with_interceptors(self, *interceptors: Interceptor) -> Self:
        """A new executor with these interceptors added inside the existing ones.

        A built-in interceptor, or an instance of a subclass of one, replaces the existing one of
        its kind.
        """
        made = copy.copy(self)
        made._use(with_added(self._pipeline, interceptors))
        return made

    @overload
    async def run(
        self,
        agent: Agent | str,
        prompt: Prompt,
        *,
        output: None = None,
        **options: Unpack[RunOptions],
    ) -> Run[str]: ...
    @overload
    async def run(
        self, agent: Agent | str, prompt: Prompt, *, output: type[T], **options: Unpack[RunOptions]
    ) -> Run[T]: ...
    @overload
    async def run(
        self, agent: Agent | str, prompt: Prompt, *, output: object, **options: Unpack[RunOptions]
    ) -> Run[Any]: ...
    async def run(self, agent: Agent | str, prompt: Prompt, **options: Any) -> Run[Any]:
        """Run until there is an answer, or a call needs approval.

        `output` is a type or a JSON Schema that the answer must fit. Cancelling the run cancels
        its calls to the model and the server.
        """
        return await run_agent(start_context(self, agent, prompt, options))

    @overload
    def run_sync(
        self,
        agent: Agent | str,
        prompt: Prompt,
        *,
        output: None = None,
        **options: Unpack[RunOptions],
    ) -> Run[str]: ...
    @overload
    def run_sync(
        self, agent: Agent | str, prompt: Prompt, *, output: type[T], **options: Unpack[RunOptions]
    ) -> Run[T]: ...
    @overload
    def run_sync(
        self, agent: Agent | str, prompt: Prompt, *, output: object, **options: Unpack[RunOptions]
    ) -> Run[Any]: ...
    def run_sync(self, agent: Agent | str, prompt: Prompt, **options: Any) -> Run[Any]:
        """`run`, for sync code. It also works where an event loop is running, as in a notebook."""
        return block_on(self.run(agent, prompt, **options))

    async def stream(
        self,
        agent: Agent | str,
        prompt: Prompt,
        *,
        output: object = None,
        tool_output: bool = False,
        **options: Unpack[RunOptions],
    ) -> AsyncGenerator[Event[Any], None]:
        """Yield each `TextDelta`, `ToolCall` and `ToolResult` as it happens, and then the `Run`.

        With `tool_output`, what a sandboxed tool prints comes as `ToolOutput`, before its result.
        A `Message` says that the text so far was no answer, and that the model is asked again.
        Closing the stream cancels the run.
        """
        context = start_context(self, agent, prompt, {**options, "output": output})
        events: asyncio.Queue[Event[Any] | None] = asyncio.Queue()
        run_state(context).emit = events.put_nowait
        run_state(context).emits_tool_output = tool_output
        task = asyncio.create_task(run_agent(context))
        task.add_done_callback(lambda _: events.put_nowait(None))
        try:
            while event := await events.get():
                yield event
            yield task.result()
        finally:
            task.cancel()
            await asyncio.gather(task, return_exceptions=True)

    async def call_tool(
        self,
        tool: ToolLike,
        arguments: Mapping[str, Any] | str | None = None,
        *,
        agent: Agent | str | None = None,
        **caller: Unpack[Caller],
    ) -> ToolResult:
        """Call one tool as a model would, subject to its gates, argument checks and the
        interceptors.

        A name is one of the tools of `agent`, or else is looked up in the registry and on the
        server. The app's own call needs no approval.
        """
        context = new_context(self, agent or _APP, caller)
        (item,) = as_tools([tool])
        if not isinstance(item, str | Tool):
            raise InvalidArgumentError(f"call_tool takes one tool or its name, not {item!r}.")
        name = item if isinstance(item, str) else item.name
        try:
            await context.add_tools(*(context.agent.tools if agent else [item]))
            # As JSON, like a model's, so that a date or a pydantic model may be given.
            call = ToolCall(
                name, as_text(dict(arguments) if isinstance(arguments, Mapping) else arguments)
            )
            return await call_through_interceptors(await build_tool_request(context, call))
        finally:
            await run_state(context).release()

    def call_tool_sync(
        self,
        tool: ToolLike,
        arguments: Mapping[str, Any] | str | None = None,
        *,
        agent: Agent | str | None = None,
        **caller: Unpack[Caller],
    ) -> ToolResult:
        return block_on(self.call_tool(tool, arguments, agent=agent, **caller))

    async def delegate(
        self,
        agent: Agent | str,
        to: Agent | AgentLink | str,
        question: str,
        *,
        output: object = None,
        **options: Unpack[RunOptions],
    ) -> Run[Any]:
        """Ask a sub-agent on behalf of `agent`, whose own model is not asked."""
        context = new_context(self, agent, options)
        try:
            return await context.delegate(to, question, output=output, history=context.history)
        finally:
            await run_state(context).release()

    def delegate_sync(
        self,
        agent: Agent | str,
        to: Agent | AgentLink | str,
        question: str,
        *,
        output: object = None,
        **options: Unpack[RunOptions],
    ) -> Run[Any]:
        return block_on(self.delegate(agent, to, question, output=output, **options))


def without_interceptors(executor: Executor, *kinds: type[Interceptor]) -> Executor:
    made = copy.copy(executor)
    made._use([each for each in executor.pipeline if not isinstance(each, kinds)])
    return made
