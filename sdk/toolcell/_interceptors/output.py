"""Answers that must fit a type or a schema."""

import json
import re
from dataclasses import replace
from typing import Any

from .._agents.loop.pipeline import Interceptor, Next
from .._agents.loop.steps import retry_answer
from .._agents.types.arguments import decode, read_json
from .._agents.types.core import ModelRequest, RunContext, run_state
from .._agents.types.results import ModelReply, Step
from .._agents.types.schemas import explain
from .._shared.text import unfenced


class StructuredOutput(Interceptor):
    """Asks for JSON if the run has an `output`, and sends back an answer that does not fit."""

    async def model(
        self, request: ModelRequest, next: Next[ModelRequest, ModelReply]
    ) -> ModelReply:
        if shape := run_state(request.context).output:
            asked = (
                "Give your final answer as JSON, with no other text. "
                f"It must fit this JSON Schema:\n{json.dumps(shape.schema)}"
            )
            instructions = f"{request.instructions}\n\n{asked}".lstrip()
            request = replace(request, instructions=instructions, output_schema=shape.schema)
        return await next(request)

    async def step(self, context: RunContext, next: Next[RunContext, Step]) -> Step:
        step = await next(context)
        if not step.final or not (shape := run_state(context).output):
            return step
        try:
            value = decode(_json_in(step.message.content), shape.schema)
            return replace(step, output=shape.validate(value))
        except ValueError as error:
            problem = explain(error).rstrip(".")
        advice = f"That answer is not valid: {problem}. Answer again, with only the corrected JSON."
        retry_answer(context, advice, f"is not valid: {problem}")
        return replace(step, final=False, output=None)


def _json_in(text: str) -> Any:
    try:
        return read_json(text)
    except ValueError as error:
        if block := re.search(r"```\w*+[ \t]*+\r?\n.*```", text, re.S):  # It may be among prose.
            return read_json(unfenced(block[0]))
        raise ValueError(f"it is not JSON ({error})") from None
