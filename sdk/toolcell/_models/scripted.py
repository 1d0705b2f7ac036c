"""A model for tests."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

from .._agents.types.core import ModelRequest
from .._agents.types.errors import ModelError
from .._agents.types.messages import Message, ToolCall, new_id
from .._agents.types.results import ModelReply
from .._agents.types.usage import TokenUsage
from .._shared.errors import InvalidArgumentError
from .._utils.concurrency import maybe_await

ScriptedReply: TypeAlias = (
    str
    | ToolCall
    | Sequence[ToolCall]
    | Message
    | ModelReply
    | Exception
    | Callable[[ModelRequest], Any]
)


class ScriptedModel:
    """Gives its replies in order, and keeps what it was asked in `requests`.

    A reply is text, a `ToolCall`, a list of calls, a `Message`, a `ModelReply`, an exception to
    raise, or a function of the request that returns one of those. It counts a word as a token.
    With `repeat`, the script starts again when it ends.
    """

    def __init__(
        self,
        *script: ScriptedReply,
        repeat: bool = False,
        name: str = "scripted",
        accepts_images: bool = True,
    ) -> None:
        self.name, self.accepts_images = name, accepts_images
        self.requests: list[ModelRequest] = []
        self._script, self._repeat = script, repeat

    async def reply(self, request: ModelRequest) -> ModelReply:
        index = len(self.requests)
        self.requests.append(request)
        if index >= len(self._script) and not (self._repeat and self._script):
            raise ModelError(
                f"the script has {len(self._script)} replies, and this is request {index + 1}. "
                "Add a reply to the ScriptedModel."
            )
        line = self._script[index % len(self._script)]
        if callable(line):
            line = await maybe_await(line(request))
        if isinstance(line, Exception):
            raise line
        if not isinstance(line, ModelReply):
            message = _as_message(line)
            asked = [request.instructions, *(each.content for each in request.messages)]
            usage = TokenUsage(sum(map(_words, asked)), _words(message.content), 1)
            line = ModelReply(message, usage)
        if request.on_text:
            for piece in re.findall(r"\s*\S+|\s+", line.message.content):
                request.on_text(piece)
        return replace(line, message=replace(line.message, id=new_id()))


def _words(text: str) -> int:
    return len(text.split())


def _as_message(line: object) -> Message:
    if isinstance(line, Message):
        return line
    if isinstance(line, str):
        return Message.assistant(line)
    calls: Sequence[Any] = line if isinstance(line, Sequence) else [line]
    if not all(isinstance(call, ToolCall) for call in calls):
        raise InvalidArgumentError(
            f"a ScriptedModel cannot reply with {line!r}. Give each reply as an argument of its "
            "own: text, a ToolCall, or a list of calls."
        )
    return Message.assistant("", calls)
