"""What an executor does by default, as interceptors that can be reordered or replaced."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from .._agents.loop.ask_agent import AskAgent, agents_prompt, available_agents
from .._agents.loop.pipeline import Interceptor, Next
from .._agents.loop.steps import add_usage
from .._agents.tools.formatting import as_text
from .._agents.tools.toolset import toolset_of
from .._agents.types.core import Model, ModelRequest, RunContext, ToolSource, run_services
from .._agents.types.options import as_options
from .._agents.types.results import ModelReply, Run
from .._models.lookup import find_model
from .output import StructuredOutput
from .persist import Persist

NextModel = Next[ModelRequest, ModelReply]
NextRun = Next[RunContext, Run[Any]]


class InjectModel(Interceptor):
    """Gives each request its agent's model, or `model` for every agent."""

    def __init__(self, model: Model | str | None = None) -> None:
        self._model = model

    async def model(self, request: ModelRequest, next: NextModel) -> ModelReply:
        context = request.context
        model = find_model(self._model or context.agent.model, run_services(context).model_aliases)
        reply = await next(replace(request, model=model))
        return reply if reply.model else replace(reply, model=model.name)


class InjectOptions(Interceptor):
    """The agent's options, overridden by the run's."""

    async def model(self, request: ModelRequest, next: NextModel) -> ModelReply:
        context = request.context
        options = as_options(context.agent.options) | context.options | request.options
        return await next(replace(request, options=options))


class InjectTools(Interceptor):
    """Gives the run its agent's tools, and each request those that are allowed at the time."""

    async def run(self, context: RunContext, next: NextRun) -> Run[Any]:
        await toolset_of(context).add(context, context.agent.tools)
        if sources := [each for each in context.skills if isinstance(each, ToolSource)]:
            await context.add_tools(*sources)
        if agents := available_agents(context):
            await context.add_tools(AskAgent(agents))
        return await next(context)

    async def model(self, request: ModelRequest, next: NextModel) -> ModelReply:
        return await next(replace(request, tools=await request.context.tools()))


class BuildPrompt(Interceptor):
    """Fills the sections of `context.prompt` that are empty, and joins them for each request."""

    async def run(self, context: RunContext, next: NextRun) -> Run[Any]:
        agent, given = context.agent, context.session_context
        if isinstance(given, Mapping):
            given = "\n".join(f"{key}: {as_text(value)}" for key, value in given.items())
        skills = [f"{skill.name}: {skill.description}" for skill in context.skills]
        sections = {
            "instructions": agent.instructions,
            "notes": _listed("Notes:", agent.notes),
            "skills": _listed("Skills:", skills),
            "agents": agents_prompt(context),
            "context": given and f"Context:\n{given}",
        }
        for name, text in sections.items():
            context.prompt[name] = context.prompt.get(name) or text
        return await next(context)

    async def model(self, request: ModelRequest, next: NextModel) -> ModelReply:
        sections = (*request.context.prompt.values(), request.instructions)
        return await next(replace(request, instructions="\n\n".join(filter(None, sections))))


def _listed(heading: str, items: Sequence[str]) -> str:
    return "\n- ".join([heading, *items]) if items else ""


class AppendReply(Interceptor):
    """Adds the model's message to the run's."""

    async def model(self, request: ModelRequest, next: NextModel) -> ModelReply:
        reply = await next(request)
        request.context.messages.append(reply.message)
        return reply


class TrackUsage(Interceptor):
    """Adds each reply's usage to its run, and to the runs that delegated to that."""

    async def model(self, request: ModelRequest, next: NextModel) -> ModelReply:
        reply = await next(request)
        add_usage(request.context, reply.usage)
        return reply


_BUILT_IN = (
    Persist,
    InjectModel,
    InjectOptions,
    InjectTools,
    BuildPrompt,
    AppendReply,
    StructuredOutput,
    TrackUsage,
)


def default_pipeline() -> list[Interceptor]:
    return [kind() for kind in _BUILT_IN]


def with_added(pipeline: Sequence[Interceptor], more: Sequence[Interceptor]) -> list[Interceptor]:
    made = list(pipeline)
    for interceptor in more:
        kinds = tuple(kind for kind in _BUILT_IN if isinstance(interceptor, kind))
        if places := [index for index, each in enumerate(made) if isinstance(each, kinds)]:
            made[places[0]] = interceptor
        else:
            made.append(interceptor)
    return made
