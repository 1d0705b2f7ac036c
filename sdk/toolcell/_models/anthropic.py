"""Anthropic's Messages API."""

import hashlib
import json
from collections import Counter
from typing import Any

from .._agents.types.arguments import read_arguments
from .._agents.types.core import ModelRequest
from .._agents.types.messages import Message, ToolCall
from .._agents.types.results import Finish, ModelReply
from .._agents.types.usage import TokenUsage
from .errors import IncompleteReply
from .images import content_parts, images_after_results
from .profiles import Profile
from .provider import Provider
from .wire import (
    CACHE_CONTROL,
    anthropic_schema,
    anthropic_tools,
    real_name,
    replace_surrogates,
    to_dict,
    wire_name,
    with_extra,
)

Block = dict[str, Any]

_ANSWER_TOKENS = 8192
_PREFIX = "anthropic_prefix"
# The API pauses a long turn that uses its server-side tools, such as web search, and must be asked
# to continue.
MAX_PAUSES = 10
_FINISHES: dict[str, Finish] = {
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "refusal": "refusal",
}
_INPUT_COUNTS = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")
_THINKING = ("thinking", "redacted_thinking")


class AnthropicModel(Provider):
    """Claude. It needs the `anthropic` extra."""

    _library, _client_class = "anthropic", "AsyncAnthropic"

    async def _exchange(self, client: Any, request: ModelRequest, profile: Profile) -> ModelReply:
        fields = self._fields(request, profile)
        turns = _Turns(fields, profile.binds_thinking)
        # The API takes only text in the result of a call that failed.
        for message in images_after_results(request.messages, lambda result: result.is_error):
            turns.add(message)
        reply, messages = _Reply(request, turns.digest()), turns.sent
        for _ in range(MAX_PAUSES):
            part = _Response(request)
            # Always stream, because the library rejects a non-streaming request that may take long.
            async with await client.messages.create(
                model=self._model,
                max_tokens=fields["max_tokens"],
                messages=replace_surrogates(messages),
                extra_body=fields,
                stream=True,
            ) as stream:
                async for event in stream:
                    part.add(to_dict(event))
            reply.add(part)
            if part.stop != "pause_turn":
                return reply.finished(part)
            messages = [*turns.sent, {"role": "assistant", "content": reply.kept}]
        raise IncompleteReply(f"its turn was still paused after {MAX_PAUSES} requests")

    def _fields(self, request: ModelRequest, profile: Profile) -> dict[str, Any]:
        """All of the request but its model and messages."""
        options = request.options
        system = [each.content for each in request.messages if each.role in ("system", "developer")]
        # A budget for thinking must be less than the limit.
        budget = (options.extra.get("thinking") or {}).get("budget_tokens", 0)
        default_limit = max(profile.default_max_tokens, budget + _ANSWER_TOKENS)
        fields = {
            "system": replace_surrogates("\n\n".join(filter(None, [request.instructions, *system])))
            or None,
            "tools": anthropic_tools(request.tools, self._strict) or None,
            "max_tokens": options.max_tokens or default_limit,
            "temperature": options.temperature,
            "top_p": options.top_p,
            "stop_sequences": list(options.stop) or None,
            "cache_control": CACHE_CONTROL,
        }
        wanted = self._strict and not request.tools and request.output_schema
        if schema := wanted and anthropic_schema(request.output_schema or {}):
            fields["output_config"] = {"format": {"type": "json_schema", "schema": schema}}
        return with_extra(fields, options.extra)


class _Turns:
    """Merges messages into alternating user and assistant turns. Tool results go in the user's.

    Some models refuse a thinking block if anything before it has changed, as it does when a skill
    is loaded or a conversation is condensed. So each reply keeps a digest of the request that led
    to it, and its thinking is sent back only after the same.
    """

    def __init__(self, fields: dict[str, Any], binds_thinking: bool) -> None:
        self.sent: list[dict[str, Any]] = []
        self._binds_thinking, self._uses = binds_thinking, Counter[str]()
        self._hash = hashlib.sha256()
        self._record([fields.get(name) for name in ("system", "tools", "output_config")])

    def digest(self) -> str:
        return self._hash.hexdigest()[:32]

    def add(self, message: Message) -> None:
        if message.role in ("system", "developer"):
            return
        blocks = _blocks(message)
        if self._binds_thinking and message.provider_data.get(_PREFIX) != self.digest():
            blocks = [block for block in blocks if block["type"] not in _THINKING]
        if not blocks:
            return
        role = "assistant" if message.role == "assistant" else "user"
        if role == "assistant" and not self.sent:  # The history was cut.
            self.add(Message.user("(continued)"))
        if not self.sent or self.sent[-1]["role"] != role:
            self.sent.append({"role": role, "content": []})
        blocks = [_with_unique_id(block, self._uses) for block in blocks]
        self.sent[-1]["content"] += blocks
        self._record([role, blocks])

    def _record(self, value: object) -> None:
        self._hash.update(json.dumps(value, sort_keys=True, default=repr).encode())


def _with_unique_id(block: Block, uses: Counter[str]) -> Block:
    """Other servers may have used one id in several turns, and this API refuses that."""
    if not (key := {"tool_use": "id", "tool_result": "tool_use_id"}.get(block["type"])):
        return block
    id = block[key]
    uses[id] += key == "id"
    return block | {key: wire_name(f"{id}.{uses[id]}")} if uses[id] > 1 else block


def _blocks(message: Message) -> list[Block]:
    if message.role == "tool":
        result = {"type": "tool_result", "tool_use_id": wire_name(message.call_id)}
        # The API rejects blank text, and an error result with no text.
        text = message.content if message.content.strip() else "It failed." * message.is_error
        content = content_parts(message, "text", _image) if message.images else text
        return [result | ({"content": content} if content else {}) | {"is_error": message.is_error}]
    if message.images:
        return content_parts(message, "text", _image)
    blocks = [{"type": "text", "text": message.content}] if message.content.strip() else []
    blocks += [
        _tool_use(call.id, wire_name(call.name), call.arguments) for call in message.tool_calls
    ]
    kept: list[Block] = message.provider_data.get("anthropic", [])
    if _text_and_calls(kept) == _text_and_calls(blocks):
        return kept
    return [*(block for block in kept if block["type"] in _THINKING), *blocks]


def _image(media_type: str, data: str) -> Block:
    return {"type": "image", "source": {"type": "base64", "media_type": media_type, "data": data}}


def _tool_use(call_id: str, name: str, arguments: Any) -> Block:
    given = read_arguments(arguments)
    given = given if isinstance(given, dict) else {}
    return {"type": "tool_use", "id": wire_name(call_id), "name": name, "input": given}


def _text_and_calls(blocks: list[Block]) -> tuple[str, list[Block]]:
    """A message's text and tool calls, to detect whether an interceptor has changed it."""
    text = "".join(block["text"] for block in blocks if block["type"] == "text")
    return text, [block for block in blocks if block["type"] == "tool_use"]


class _Response:
    """One response, built from stream events.

    The library's helper is not used, because it would complete a truncated tool call.
    """

    def __init__(self, request: ModelRequest) -> None:
        self._on_text = request.on_text
        self.blocks: dict[int, Block] = {}
        self.counts: dict[str, Any] = {}
        self.stop = self.explanation = ""

    def add(self, event: dict[str, Any]) -> None:
        usage = event.get("message", event).get("usage") or {}
        self.counts |= {name: count for name, count in usage.items() if count}
        match event["type"]:
            case "content_block_start":
                self.blocks[event["index"]] = dict(event["content_block"])
                self._show(event["content_block"])
            case "content_block_delta":
                block, delta = self.blocks[event["index"]], event["delta"]
                for key in delta.keys() & {"text", "thinking", "signature", "partial_json"}:
                    block[key] = (block.get(key) or "") + delta[key]
                self._show(delta)
            case "message_delta":
                self.stop = event["delta"].get("stop_reason") or self.stop
                details = event["delta"].get("stop_details") or {}
                self.explanation = details.get("explanation") or self.explanation

    def _show(self, piece: Block) -> None:
        if self._on_text and piece.get("text"):
            self._on_text(piece["text"])


class _Reply:
    """The model's whole turn. It has several responses only if the API paused it."""

    def __init__(self, request: ModelRequest, prefix: str) -> None:
        self._tools, self._prefix = request.tools, prefix
        self._text, self._usage = "", TokenUsage()
        self._calls: list[ToolCall] = []
        self.kept: list[Block] = []

    def add(self, part: _Response) -> None:
        if not part.stop:
            raise IncompleteReply("the stream ended with no stop reason")
        if part.stop == "schema_enforcement_failed":  # The API says to run none of its calls.
            raise IncompleteReply(f"its stop reason is {part.stop}")
        for block in part.blocks.values():
            self._add_block(block)
        spent = sum(part.counts.get(name, 0) for name in _INPUT_COUNTS)
        self._usage += TokenUsage(spent, part.counts.get("output_tokens", 0), 1)

    def _add_block(self, block: Block) -> None:
        written = block.pop("partial_json", "")
        if written or "input" in block:
            block["input"] = read_arguments(written or block["input"])
        if block["type"] == "tool_use":
            name = real_name(block["name"], self._tools)
            self._calls.append(ToolCall(name, block["input"], block["id"]))
            self.kept.append(_tool_use(block["id"], block["name"], block["input"]))
        elif block["type"] == "text":
            self._text += block["text"]
            self.kept += [block] if block["text"].strip() else []
        # Thinking with no signature was cut off, and would be refused.
        elif block["type"] != "thinking" or block.get("signature"):
            self.kept.append(block)

    def finished(self, last: _Response) -> ModelReply:
        plain = all(block["type"] in ("text", "tool_use") for block in self.kept)
        data = {} if plain else {"anthropic": self.kept, _PREFIX: self._prefix}
        text = self._text or last.explanation
        message = Message("assistant", text, tuple(self._calls), provider_data=data)
        return ModelReply(message, self._usage, _FINISHES.get(last.stop, "stop"))
