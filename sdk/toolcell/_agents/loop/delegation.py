"""One agent asks another."""

from collections.abc import Sequence
from typing import Any

from ..._shared.errors import NotFoundError
from ..._shared.suggestions import unknown
from ..types.core import Agent, AgentLink, RunContext, run_state
from ..types.errors import ToolError
from ..types.messages import Message, Messages
from ..types.results import Run
from ..types.schemas import Validator
from .pipeline import Handoff, Next
from .start import copy_state
from .steps import run_agent

MAX_DEPTH = 5


def links(context: RunContext) -> dict[str, tuple[Agent, Any]]:
    """The agent's sub-agents by name, each with the output type that its `AgentLink` requires."""
    found = [_resolve(context, each) for each in context.agent.sub_agents]
    return {agent.name: (agent, output) for agent, output in found}


def _resolve(context: RunContext, given: Agent | AgentLink | str) -> tuple[Agent, Any]:
    agent, output = (given.agent, given.output) if isinstance(given, AgentLink) else (given, None)
    return context.executor.registry.agents.get(agent) if isinstance(agent, str) else agent, output


async def delegate(
    through_interceptors: Next[Handoff, Run[Any]],
    context: RunContext,
    to: Agent | AgentLink | str,
    question: str,
    output: Any,
    history: Sequence[Message],
) -> Run[Any]:
    linked, registry = links(context), context.executor.registry
    if isinstance(to, str) and to not in linked and not registry.agents.has(to):
        known = [*linked, *(agent.name for agent in registry.agents.list())]
        raise NotFoundError(unknown("agent", to, known))
    agent, fixed = linked[to] if isinstance(to, str) and to in linked else _resolve(context, to)
    if context.depth >= MAX_DEPTH:
        raise ToolError(f"delegation is limited to a depth of {MAX_DEPTH}. Answer without it.")
    output = output if fixed is None else fixed
    handoff = Handoff(context, agent, question, Messages(history), context.session_context, output)
    return await through_interceptors(handoff)


def child_context(parent: RunContext, agent: Agent, output: Any) -> RunContext:
    child = RunContext(
        executor=parent.executor,
        agent=agent,
        user=parent.user,
        thread=parent.thread,
        memory=parent.memory,
        parent=parent,
    )
    run_state(child).delegated, run_state(child).files = True, run_state(parent).files
    run_state(child).output = None if output in (None, str) else Validator(output, "the output")
    return child


async def run_sub_agent(handoff: Handoff) -> Run[Any]:
    """The innermost delegation handler: start the sub-agent's run."""
    child = child_context(handoff.context, handoff.agent, handoff.output)
    child.state, child.session_context = copy_state(handoff.context.state), handoff.session_context
    child.history = Messages(handoff.history)
    child.messages.append(Message.user(handoff.question))
    return await run_agent(child)
