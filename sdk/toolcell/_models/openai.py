"""OpenAI's Chat Completions, which many other servers speak too."""

import json
from typing import Any

from .._agents.types.arguments import read_arguments
from .._agents.types.core import ModelRequest
from .._agents.types.messages import Message, ToolCall
from .._agents.types.results import Finish, ModelReply
from .._agents.types.usage import TokenUsage
from .errors import IncompleteReply, message_in
from .provider import Provider
from .strict import strict_schema
from .wire import openai_tools, real_name, replace_surrogates, wire_name

_FINISHES: dict[str, Finish] = {"length": "length", "content_filter": "refusal"}
# Finish reasons that compatible servers send when they abandon a reply.
_ABORTED = ("error", "abort")
_CALL_ID_LENGTH = 40


class OpenAIModel(Provider):
    """OpenAI, or any compatible server at `base_url`. It needs the `openai` extra."""

    _library, _client_class = "openai", "AsyncOpenAI"

    async def _exchange(self, client: Any, request: ModelRequest) -> ModelReply:
        host = client.base_url.host
        body = self._body(request, official=host.endswith((".openai.com", ".azure.com")))
        reply = _Reply(request)
        if request.on_text is None:
            completion = await client.chat.completions.create(**body)
            if not completion.choices:  # A gateway may report an error in the body of a 200.
                raise IncompleteReply(
                    message_in(getattr(completion, "error", None)) or "it is empty"
                )
            choice = completion.choices[0]
            reply.add(choice.message, choice.finish_reason or "stop", whole=True)
            return reply.finished(completion.usage)
        usage = None
        stream = await client.chat.completions.create(
            **body, stream=True, stream_options={"include_usage": True}
        )
        async with stream:
            async for chunk in stream:
                usage = chunk.usage or usage
                for choice in (chunk.choices or ())[:1]:
                    reply.add(choice.delta, choice.finish_reason, whole=False)
        return reply.finished(usage)

    def _body(self, request: ModelRequest, official: bool) -> dict[str, Any]:
        """Other servers may not know OpenAI's newer names for a role and for the token limit."""
        system = [Message.system(request.instructions)] if request.instructions else []
        options = request.options
        optional = {
            "tools": openai_tools(request.tools, self._strict) or None,
            "temperature": options.temperature,
            "top_p": options.top_p,
            "stop": list(options.stop) or None,
            "max_completion_tokens" if official else "max_tokens": options.max_tokens,
            "extra_body": dict(options.extra) or None,
        }
        # On some servers a format would keep the model from calling tools.
        constrained = self._strict and request.output_schema and (official or not request.tools)
        if schema := constrained and strict_schema(request.output_schema or {}, all_required=True):
            described = {"name": "output", "schema": schema, "strict": True}
            optional["response_format"] = {"type": "json_schema", "json_schema": described}
        return {
            "model": self._model,
            "messages": replace_surrogates(
                [_to_wire(each, official) for each in (*system, *request.messages)]
            ),
            **{name: value for name, value in optional.items() if value is not None},
        }


def _to_wire(message: Message, official: bool) -> dict[str, Any]:
    role = "system" if message.role == "developer" and not official else message.role
    written: dict[str, Any] = {"role": role, "content": message.content}
    if role == "tool":
        written["tool_call_id"] = wire_name(message.call_id, _CALL_ID_LENGTH)
    if message.tool_calls:
        kept = message.provider_data.get("openai", {})
        written |= kept.get("message", {})
        written["content"] = message.content or None
        written["tool_calls"] = [
            {
                "id": wire_name(call.id, _CALL_ID_LENGTH),
                "type": "function",
                "function": {"name": wire_name(call.name), "arguments": _arguments(call)},
                **kept.get("calls", {}).get(call.id, {}),
            }
            for call in message.tool_calls
        ]
    return written


def _arguments(call: ToolCall) -> str:
    """Some servers refuse a history that holds broken JSON."""
    arguments = read_arguments(call.arguments)
    return json.dumps(arguments if isinstance(arguments, dict) else {}, ensure_ascii=False)


class _Reply:
    """A reply, built from a whole message or from streamed chunks."""

    def __init__(self, request: ModelRequest) -> None:
        self._request = request
        self._text = self._refusal = self._reasoning = self._finish = ""
        self._calls: list[dict[str, Any]] = []
        self._by_index: dict[int | None, dict[str, Any]] = {}

    def add(self, part: Any, finish: str | None, whole: bool) -> None:
        self._finish = finish or self._finish
        if part is None:
            return
        if part.content:
            self._text += part.content
            if self._request.on_text:
                self._request.on_text(part.content)
        self._refusal += part.refusal or ""
        self._reasoning += getattr(part, "reasoning_content", None) or ""
        for piece in part.tool_calls or ():
            self._add_call(piece, whole)

    def _add_call(self, piece: Any, whole: bool) -> None:
        index = getattr(piece, "index", None)
        call = self._by_index.get(index)
        # Some servers give every call the same index, or none.
        if whole or call is None or (piece.id and call["id"] and piece.id != call["id"]):
            call = self._by_index[index] = {"id": "", "name": "", "arguments": ""}
            self._calls.append(call)
        call["id"] = piece.id or call["id"]
        if signed := getattr(piece, "extra_content", None):
            call["extra_content"] = signed
        if piece.function:
            call["name"] = piece.function.name or call["name"]
            text = piece.function.arguments or ""
            call["arguments"] += text if isinstance(text, str) else json.dumps(text)

    def finished(self, usage: Any) -> ModelReply:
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
        counts = (getattr(usage, name, 0) or 0 for name in ("prompt_tokens", "completion_tokens"))
        finish = "refusal" if self._refusal else _FINISHES.get(self._finish, "stop")
        return ModelReply(message, TokenUsage(next(counts), next(counts), 1), finish)

    def _to_send_back(self) -> dict[str, Any]:
        """The thinking that compatible servers attach to calls, and expect to see again."""
        kept: dict[str, Any] = {}
        if self._reasoning and self._calls:
            kept["message"] = {"reasoning_content": self._reasoning}
        for call in self._calls:
            if "extra_content" in call:
                kept.setdefault("calls", {})[call["id"]] = {"extra_content": call["extra_content"]}
        return {"openai": kept} if kept else {}
