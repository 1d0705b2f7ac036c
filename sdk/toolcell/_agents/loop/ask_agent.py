"""The `ask_agent` tool, and the prompt section that lists the sub-agents."""

import json
import re
from typing import Any

from ..._shared.suggestions import unknown
from ..tools.formatting import as_text
from ..tools.invocation import SubAgentPaused
from ..types.arguments import read_json
from ..types.core import Agent, RunContext, Tool, ToolRequest
from ..types.errors import MaxStepsError, OutputError, RefusalError, RunTimeoutError
from ..types.paused import PausedRun, snapshot_of
from ..types.results import ToolResult
from ..types.schemas import Validator
from .delegation import child_context, links
from .steps import run_agent
from .turn import restore


def available_agents(context: RunContext) -> dict[str, tuple[Agent, Any]]:
    """The active sub-agents that the model may ask, each with its required output type."""
    if not context.agent.sub_agents or not context.agent.delegation:
        return {}
    return {name: link for name, link in links(context).items() if link[0].active}


def agents_prompt(context: RunContext) -> str:
    lines = []
    for name, (agent, output) in available_agents(context).items():
        lines.append(f"- {name}: {agent.description}" if agent.description else f"- {name}")
        if output is not None:
            schema = Validator(output, f'the output of the link to "{name}"').schema
            lines.append(f"  It answers in JSON that fits {json.dumps(schema)}")
    return "\n".join(["Agents that you can ask with ask_agent:", *lines]) if lines else ""


class AskAgent(Tool):
    def __init__(self, agents: dict[str, tuple[Agent, Any]]) -> None:
        self._agents = agents
        properties = {
            "name": {"type": "string", "enum": list(agents)},
            "question": {
                "type": "string",
                "description": "All that it needs to know: it cannot see this conversation.",
            },
            # A string, because strict mode cannot describe an object of arbitrary shape.
            "output_schema": {
                "type": "string",
                "description": "A JSON Schema for the answer, as JSON text. Leave out for prose.",
            },
        }
        schema = {"type": "object", "properties": properties, "required": ["name", "question"]}
        super().__init__("ask_agent", "Ask another agent, and get its answer.", schema)

    def check(self, arguments: dict[str, Any]) -> tuple[str, str, Any]:
        name, question = arguments.get("name"), arguments.get("question")
        if not isinstance(name, str) or name not in self._agents:
            raise ValueError(unknown("agent", str(name), self._agents))
        if not isinstance(question, str) or not question.strip():
            raise ValueError("question: it must be text")
        if (fixed := self._agents[name][1]) is not None:
            return name, question, fixed
        if not (schema := arguments.get("output_schema")):
            return name, question, None
        schema = read_json(schema) if isinstance(schema, str) else schema
        if not isinstance(schema, dict):
            raise ValueError("output_schema: it must be a JSON Schema")
        # With references, a short schema can take exponential time to check.
        if re.search(r'"\$(ref|dynamicRef|recursiveRef)"', json.dumps(schema)):
            raise ValueError("output_schema: write it out, without references")
        return name, question, Validator(schema, "output_schema").schema

    async def call(self, arguments: tuple[str, str, Any], request: ToolRequest) -> ToolResult:
        context, (name, question, output) = request.context, arguments
        try:
            if paused := context.scratch.get(PausedRun, {}).pop(request.call.id, None):
                child = child_context(context, self._agents[name][0], output)
                restore(child, paused)
                run = await run_agent(child)
            else:
                run = await context.delegate(name, question, output=output)
        except (MaxStepsError, OutputError, RefusalError, RunTimeoutError) as error:
            return ToolResult(f"Error: {error}", ok=False, error=error)
        if run.paused:
            # A paused run's snapshot has no files, so give them to the app now.
            context.tool_calls += [call for call in run.tool_calls if call.files]
            raise SubAgentPaused(snapshot_of(run.paused))
        return ToolResult(as_text(run.output), value=run, files=run.files)
