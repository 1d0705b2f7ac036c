"""The tools with which a model loads a skill, reads its files and runs its scripts."""

import contextlib
from collections.abc import Sequence
from contextvars import ContextVar
from pathlib import Path, PurePosixPath
from typing import Any, Protocol

from .._agents.tools.code_tool import log_option
from .._agents.tools.decorator import tool
from .._agents.tools.formatting import format_sandbox_result
from .._agents.tools.toolset import toolset_of
from .._agents.types.core import (
    FunctionTool,
    RunContext,
    SkillLike,
    Tool,
    ToolRequest,
    run_services,
    run_state,
)
from .._agents.types.errors import ToolError
from .._agents.types.languages import language_key
from .._agents.types.paused import finished_results
from .._agents.types.results import ToolResult
from .._agents.types.runners import call_runner
from .._shared.errors import NotFoundError
from .._shared.limits import Limits
from .._shared.suggestions import unknown
from .._utils.concurrency import call_off_loop
from ..condensing._strategies import STRATEGY_KEY
from ._folder import file_names, read_all, read_text
from ._launchers import launcher

_LOADED = 'The skill "{}" is loaded. Its instructions are now in your prompt: follow them.'
_REQUEST = ContextVar[ToolRequest]("the request to run a script")


class _Skill(SkillLike, Protocol):
    @property
    def instructions(self) -> str: ...
    @property
    def tools(self) -> Sequence[str]: ...
    @property
    def context_strategy(self) -> str: ...
    @property
    def folder(self) -> Path | None: ...
    @property
    def limits(self) -> Limits | None: ...


def _offered(context: RunContext) -> dict[str, _Skill]:
    skills: dict[str, _Skill] = context.scratch.setdefault(load_skill, {})
    return skills


def _section(name: str) -> str:
    return f"skill:{name}"


async def offer(skill: _Skill, context: RunContext) -> list[Tool]:
    """Make a skill available.

    If it was loaded earlier in the conversation or before a pause, load it again.
    """
    _offered(context)[skill.name] = skill
    said = _LOADED.format(skill.name)
    messages = context.history + context.messages
    if paused := run_state(context).resumed_from:
        messages += finished_results(paused)
    if any(each.tool_name == load_skill.name and each.content == said for each in messages):
        await _load(skill, context, again=True)
    return [load_skill]


async def _load(skill: _Skill, context: RunContext, *, again: bool = False) -> None:
    # Skip the tools that the run already has. Adding one again would bypass its toolbox's gate.
    present = toolset_of(context).names
    for name in skill.tools:
        # When reloading at the start of a run, the tool may come from an interceptor that has not
        # run yet.
        with contextlib.suppress(NotFoundError) if again else contextlib.nullcontext():
            await toolset_of(context).add(context, [name], without=present)
    text = f'The skill "{skill.name}":\n{skill.instructions}'
    if skill.folder and (names := await call_off_loop(file_names, skill.folder)):
        text += f"\nIts files: {', '.join(names)}"
        await context.add_tools(read_skill_file, run_skill_script)
    if skill.context_strategy:
        context.scratch[STRATEGY_KEY] = skill.context_strategy
    # Put the instructions in the system prompt, after the list of skills, where condensing cannot
    # drop them.
    sections = list(context.prompt)
    later = sections[sections.index("agents") :] if "agents" in sections else []
    context.prompt[_section(skill.name)] = text
    for name in later:
        context.prompt[name] = context.prompt.pop(name)


def _find(context: RunContext, name: str) -> _Skill:
    if name not in (skills := _offered(context)):
        raise ToolError(unknown("skill", name, skills))
    return skills[name]


def _folder(context: RunContext, name: str) -> Path:
    skill = _find(context, name)
    if _section(name) not in context.prompt:
        raise ToolError(f'the skill "{name}" is not loaded. Call load_skill first.')
    if skill.folder is None:
        raise ToolError(f'the skill "{name}" has no files.')
    return skill.folder


@tool
async def load_skill(context: RunContext, name: str) -> str:
    """Load one of the listed skills, before you start on a task that it describes."""
    await _load(_find(context, name), context)
    return _LOADED.format(name)


@tool(idempotent=True)
def read_skill_file(context: RunContext, skill: str, path: str) -> str:
    """Read a text file of a loaded skill."""
    return read_text(_folder(context, skill), path)


async def _run_script(
    context: RunContext, skill: str, script: str, args: tuple[str, ...] = (), stdin: str = ""
) -> ToolResult:
    """Run a script of a loaded skill in a sandbox, and get what it prints.

    Args:
        script: Its path among the skill's files.
        args: Its command-line arguments.
    """
    folder, script = _folder(context, skill), script.removeprefix("./")
    source = await call_off_loop(read_text, folder, script)
    if not (language := language_key(PurePosixPath(script).suffix)):
        raise ToolError(f'"{script}" has no extension to tell its language by.')
    runner = await run_services(context).runners.runner(language, run_skill_script.name)
    files, limits = await call_off_loop(read_all, folder), _find(context, skill).limits
    files[script] = source.encode()  # As UTF-8, whatever the file's encoding.
    program = launcher(language, script, source, args)
    logs = log_option(runner, _REQUEST.get(None))
    result = await call_runner(
        runner, "run", language, program, stdin=stdin, files=files, limits=limits, **logs
    )
    return format_sandbox_result(result, script=True)


class _ScriptTool(FunctionTool[Any, Any]):
    """A function is given only the context, and streaming a script's output needs the request."""

    async def call(self, arguments: Any, request: ToolRequest) -> Any:
        outside = _REQUEST.set(request)
        try:
            return await super().call(arguments, request)
        finally:
            _REQUEST.reset(outside)


run_skill_script: FunctionTool[Any, Any] = _ScriptTool(_run_script, "run_skill_script")
