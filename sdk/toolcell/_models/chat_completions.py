"""OpenAI's Chat Completions, and what compatible servers add to it."""

import json
from typing import Any

from .._agents.types.arguments import read_arguments
from .._agents.types.core import ModelRequest
from .._agents.types.messages import Message, ToolCall
from .._agents.types.results import Finish, ModelReply
from .._agents.types.usage import TokenUsage
from .errors import IncompleteReply, message_in
from .images import content_parts, data_url, images_after_results
from .profiles import Profile
from .strict import strict_schema
from .wire import (
    CACHE_CONTROL,
    arguments_text,
    cache_key,
    openai_tools,
    real_name,
    replace_surrogates,
    to_dict,
    wire_name,
    with_extra,
)

_FINISHES: dict[str, Finish] = {"length": "length", "content_filter": "refusal"}
# Finish reasons that compatible servers send when they abandon a reply.
_ABORTED = ("error", "abort")
_CALL_ID_LENGTH = 40
_STREAMED = ("text", "summary")


async def exchange(
    client: Any, request: ModelRequest, model: str, strict: bool, profile: Profile
) -> ModelReply:
    body, reply = _body(request, model, strict, profile), _Reply(request, profile)
    if request.on_text is None:
        completion = to_dict(await client.chat.completions.create(**body))
        if not completion.get("choices"):  # A gateway may report an error in the body of a 200.
            raise IncompleteReply(message_in(completion) or "it is empty")
        choice = completion["choices"][0]
        reply.add(choice["message"], choice.get("finish_reason") or "stop", whole=True)
        return reply.finished(completion.get("usage") or {})
    usage: dict[str, Any] = {}
    stream = await client.chat.completions.create(
        **body, stream=True, stream_options={"include_usage": True}
    )
    async with stream:
        async for event in stream:
            chunk = to_dict(event)
            usage = chunk.get("usage") or usage
            for choice in (chunk.get("choices") or ())[:1]:
                reply.add(choice.get("delta") or {}, choice.get("finish_reason"), whole=False)
    return reply.finished(usage)


def _body(request: ModelRequest, model: str, strict: bool, profile: Profile) -> dict[str, Any]:
    system = [Message.system(request.instructions)] if request.instructions else []
    options = request.options
    optional: dict[str, Any] = {
        "tools": openai_tools(request.tools, strict) or None,
        "temperature": options.temperature,
        "top_p": options.top_p,
        "stop": list(options.stop) or None,
        profile.max_tokens_field: options.max_tokens,
    }
    if field := profile.cache_field:
        optional[field] = CACHE_CONTROL if field == "cache_control" else cache_key(request)
    wanted = strict and request.output_schema and (profile.format_with_tools or not request.tools)
    if schema := wanted and strict_schema(request.output_schema or {}, all_required=True):
        described = {"name": "output", "schema": schema, "strict": True}
        optional["response_format"] = {"type": "json_schema", "json_schema": described}
    # A tool's message holds only text.
    given = images_after_results(request.messages, lambda _: True)
    messages = [_to_wire(each, profile) for each in (*system, *given)]
    # A server that wants this field back refuses a turn without it, such as another model's.
    if profile.requires_reasoning or any("reasoning_content" in each for each in messages):
        for each in messages:
            if each["role"] == "assistant":
                each.setdefault("reasoning_content", "")
    return {
        "model": model,
        "messages": replace_surrogates(messages),
        "extra_body": with_extra(optional, options.extra),
    }


def _to_wire(message: Message, profile: Profile) -> dict[str, Any]:
    role = profile.developer_role if message.role == "developer" else message.role
    kept = message.provider_data.get("openai", {})
    reasoning = kept.get("message", {})
    written: dict[str, Any] = {"role": role, "content": message.content}
    written |= {name: reasoning[name] for name in profile.reasoning_fields if name in reasoning}
    if message.images:
        written["content"] = content_parts(message, "text", _image)
    if role == "tool":
        written["tool_call_id"] = wire_name(message.call_id, _CALL_ID_LENGTH)
    if message.tool_calls:
        written["content"] = message.content or None
        written["tool_calls"] = [
            {
                "id": wire_name(call.id, _CALL_ID_LENGTH),
                "type": "function",
                "function": {
                    "name": wire_name(call.name),
                    "arguments": arguments_text(call.arguments),
                },
                **kept.get("calls", {}).get(call.id, {}),
            }
            for call in message.tool_calls
        ]
    if "thinking" in kept and profile.reasoning_fields:
        thinking = {"type": "thinking", "thinking": _parts(kept["thinking"])}
        written["content"] = [thinking, *_parts(message.content)]
    return written


def _image(media_type: str, data: str) -> dict[str, Any]:
    return {"type": "image_url", "image_url": {"url": data_url(media_type, data)}}


def _parts(content: str | list[Any] | None) -> list[Any]:
    """Content as a list of parts, which is how Mistral sends it when a model thinks."""
    if isinstance(content, list):
        return content
    return [{"type": "text", "text": content}] if content else []


class _Reply:
    """A reply, built from a whole message or from streamed chunks."""

    def __init__(self, request: ModelRequest, profile: Profile) -> None:
        self._request, self._reasoning_fields = request, profile.reasoning_fields
        self._text = self._refusal = self._thinking = self._finish = ""
        self._reasoning: dict[str, Any] = {}
        self._calls: list[dict[str, Any]] = []
        self._by_index: dict[int | None, dict[str, Any]] = {}

    def add(self, delta: dict[str, Any], finish: str | None, whole: bool) -> None:
        self._finish = finish or self._finish
        for part in _parts(delta.get("content")):
            self._thinking += "".join(each.get("text", "") for each in _parts(part.get("thinking")))
            if text := part.get("text"):
                self._text += text
                if self._request.on_text:
                    self._request.on_text(text)
        self._refusal += delta.get("refusal") or ""
        for name in self._reasoning_fields:
            if isinstance(piece := delta.get(name), str) and piece:
                self._reasoning[name] = self._reasoning.get(name, "") + piece
            elif isinstance(piece, list) and piece:
                _add_details(self._reasoning.setdefault(name, []), piece, whole)
        for piece in delta.get("tool_calls") or ():
            self._add_call(piece, whole)

    def _add_call(self, piece: dict[str, Any], whole: bool) -> None:
        index, id = piece.get("index"), piece.get("id")
        call = self._by_index.get(index)
        # Some servers give every call the same index, or none.
        if whole or call is None or (id and call["id"] and id != call["id"]):
            call = self._by_index[index] = {"id": "", "name": "", "arguments": ""}
            self._calls.append(call)
        call["id"] = id or call["id"]
        if signed := piece.get("extra_content"):
            call["extra_content"] = signed
        if function := piece.get("function"):
            call["name"] = function.get("name") or call["name"]
            text = function.get("arguments") or ""
            call["arguments"] += text if isinstance(text, str) else json.dumps(text)

    def finished(self, usage: dict[str, Any]) -> ModelReply:
        if not self._finish:
            raise IncompleteReply("the stream ended with no finish reason")
        if self._finish in _ABORTED:
            raise IncompleteReply(f"its finish reason is {self._finish}")
        tools = self._request.tools
        calls = tuple(
            ToolCall(real_name(call["name"], tools), read_arguments(call["arguments"]), call["id"])
            for call in self._calls
        )
        message = Message(
            "assistant", self._refusal or self._text, calls, provider_data=self._to_send_back()
        )
        counts = (usage.get(name) or 0 for name in ("prompt_tokens", "completion_tokens"))
        finish = "refusal" if self._refusal else _FINISHES.get(self._finish, "stop")
        return ModelReply(message, TokenUsage(next(counts), next(counts), 1), finish)

    def _to_send_back(self) -> dict[str, Any]:
        """The thinking that compatible servers attach to a message, and expect to see again."""
        signed = {
            call["id"]: {"extra_content": call["extra_content"]}
            for call in self._calls
            if "extra_content" in call
        }
        parts = {"message": self._reasoning, "thinking": self._thinking, "calls": signed}
        kept = {name: value for name, value in parts.items() if value}
        return {"openai": kept} if kept else {}


def _add_details(details: list[dict[str, Any]], pieces: list[dict[str, Any]], whole: bool) -> None:
    """OpenRouter streams each of its `reasoning_details` in pieces of one type and index."""
    for piece in pieces:
        last = details[-1] if details and not whole and "data" not in piece else {}
        if last and all(last.get(key) == piece.get(key) for key in ("type", "index")):
            for key, value in piece.items():
                if value:
                    last[key] = (last.get(key) or "") + value if key in _STREAMED else value
        else:
            details.append(piece)
