"""An in-memory cache of model replies and tool results."""

import copy
import hashlib
import json
import threading
import time
from collections import OrderedDict
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from .._agents.loop.pipeline import Interceptor, Next
from .._agents.types.core import ModelRequest, ToolRequest
from .._agents.types.messages import Message, new_id
from .._agents.types.options import options_to_dict
from .._agents.types.results import ModelReply, ToolResult
from .._agents.types.usage import TokenUsage
from .._agents.types.validation import as_list, check_number


class Cache(Interceptor):
    """Remembers the model's replies, and the results of the tools named in `tools`.

    It is in memory, and each user has their own entries. A failure is never kept, and a
    remembered reply costs no tokens. `ttl` is in seconds.
    """

    def __init__(
        self,
        *,
        models: bool = True,
        tools: Iterable[str] = (),
        ttl: float | None = 3600,
        max_entries: int = 1000,
    ) -> None:
        check_number("ttl", ttl, float, 0)
        check_number("max_entries", max_entries, int, 1)
        self._models, self._tools = models, set(as_list("tools", tools))
        self._ttl, self._max_entries = float("inf") if ttl is None else ttl, max_entries
        self._entries: OrderedDict[str, tuple[float, Any, object]] = OrderedDict()
        self._lock = threading.Lock()

    async def model(
        self, request: ModelRequest, next: Next[ModelRequest, ModelReply]
    ) -> ModelReply:
        if not self._models:
            return await next(request)
        key = _key(
            id(request.model),
            request.context.user,
            request.instructions,
            [*map(_key_parts, request.messages)],
            [(tool.name, tool.description, tool.parameters) for tool in request.tools],
            options_to_dict(request.options),
            request.output_schema,
        )
        if message := self._get(key):
            return ModelReply(replace(copy.deepcopy(message), id=new_id()), TokenUsage())
        reply = await next(request)
        if reply.finish == "stop":
            self._put(key, copy.deepcopy(reply.message), request.model)
        return reply

    async def tool(self, request: ToolRequest, next: Next[ToolRequest, ToolResult]) -> ToolResult:
        context, call = request.context, request.call
        if request.tool is None or call.name not in self._tools:
            return await next(request)
        caller = context.user, context.thread if context.user is None else None
        key = _key(context.agent.name, caller, call.name, call.arguments, dict(request.files))
        if isinstance(known := self._get(key), ToolResult):
            return known
        if (result := await next(request)).ok:
            self._put(key, result)
        return result

    def _get(self, key: str) -> Any:
        with self._lock:
            if key not in self._entries or self._entries[key][0] <= time.monotonic():
                return None
            self._entries.move_to_end(key)
            return self._entries[key][1]

    def _put(self, key: str, value: Any, model: object = None) -> None:
        """An entry keeps its model alive, so that the `id()` in its key cannot be reused by another
        object."""
        with self._lock:
            self._entries[key] = time.monotonic() + self._ttl, value, model
            self._entries.move_to_end(key)
            if len(self._entries) > self._max_entries:
                self._entries.popitem(last=False)


def _key_parts(message: Message) -> object:
    """The parts of a message that go into a cache key.

    Ids are left out, since they differ between runs.
    """
    calls = [(call.name, call.arguments) for call in message.tool_calls]
    images = {name: hashlib.sha256(data).hexdigest() for name, data in message.images.items()}
    return message.role, message.content, message.is_error, calls, images


def _key(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=repr).encode()).hexdigest()
