"""The tool with which a model asks a sub-agent, and what its prompt says of them."""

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
from ..types.schemas import Shape
from .delegation import child_of, links
from .steps import drive
from .turn import restore


def offered(context: RunContext) -> dict[str, tuple[Agent, Any]]:
    """Those that the model may ask."""
    if not context.agent.sub_agents or not context.agent.delegation:
        return {}
    return {name: link for name, link in links(context).items() if link[0].active}


def listing(context: RunContext) -> str:
    lines = []
    for name, (agent, output) in offered(context).items():
        lines.append(f"- {name}: {agent.description}" if agent.description else f"- {name}")
        if output is not None:
            schema = Shape(output, f'the output of the link to "{name}"').schema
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
            # As text, because strict mode has no place for an object of any shape.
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
        return name, question, Shape(schema, "output_schema").schema

    async def call(self, arguments: tuple[str, str, Any], request: ToolRequest) -> ToolResult:
        context, (name, question, output) = request.context, arguments
        try:
            if paused := context.scratch.get(PausedRun, {}).pop(request.call.id, None):
                child = child_of(context, self._agents[name][0], output)
                restore(child, paused)
                run = await drive(child)
            else:
                run = await context.delegate(name, question, output=output)
        except (MaxStepsError, OutputError, RefusalError, RunTimeoutError) as error:
            return ToolResult(f"Error: {error}", ok=False, error=error)
        if run.paused:
            # A stored run holds no files, so this is the app's one chance to get them.
            context.tool_calls += [call for call in run.tool_calls if call.files]
            raise SubAgentPaused(snapshot_of(run.paused))
        return ToolResult(as_text(run.output), value=run, files=run.files)
