"""OpenAI's Responses API. Nothing is stored there, so each request has the whole conversation."""

from typing import Any

from .._agents.types.arguments import read_arguments
from .._agents.types.core import ModelRequest
from .._agents.types.messages import Message, ToolCall
from .._agents.types.options import Options
from .._agents.types.results import Finish, ModelReply
from .._agents.types.usage import TokenUsage
from .errors import IncompleteReply, message_in
from .images import content_parts, data_url
from .profiles import Profile
from .strict import strict_schema
from .wire import (
    arguments_text,
    cache_key,
    real_name,
    replace_surrogates,
    responses_tools,
    to_dict,
    wire_name,
    with_extra,
)

Item = dict[str, Any]

_KEPT = "openai_responses"
_FINISHES: dict[str, Finish] = {"max_output_tokens": "length", "content_filter": "refusal"}
_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed")
# Options of Chat Completions that have another place here, and those that have none.
_MOVED = {
    "reasoning_effort": ("reasoning", "effort"),
    "verbosity": ("text", "verbosity"),
}
_RENAMED = {"max_completion_tokens": "max_output_tokens", "max_tokens": "max_output_tokens"}
_CHAT_ONLY = {
    *("audio", "frequency_penalty", "logit_bias", "logprobs", "modalities", "n", "prediction"),
    *("presence_penalty", "response_format", "seed", "stop", "web_search_options"),
}


def unsupported_options(options: Options) -> list[str]:
    return sorted(_CHAT_ONLY & {*options.extra, *["stop"] * bool(options.stop)})


async def exchange(
    client: Any, request: ModelRequest, model: str, strict: bool, profile: Profile
) -> ModelReply:
    body = _body(request, model, strict, profile)
    if request.on_text is None:
        return _reply(request, to_dict(await client.responses.create(**body)))
    items: list[Item] = []
    response = None
    async with await client.responses.create(**body, stream=True) as stream:
        async for event in stream:
            if event.type == "response.output_text.delta" and event.delta:
                request.on_text(event.delta)
            elif event.type == "response.output_item.done":
                items.append(to_dict(event.item))
            elif event.type in _LAST_EVENTS:
                response = to_dict(event.response)
            elif event.type == "error":
                raise IncompleteReply(message_in(to_dict(event)))
    if response is None:
        raise IncompleteReply("the stream ended before the response did")
    return _reply(request, response | ({"output": items} if items else {}))


def _body(request: ModelRequest, model: str, strict: bool, profile: Profile) -> dict[str, Any]:
    options = request.options
    optional: dict[str, Any] = {
        "instructions": replace_surrogates(request.instructions) or None,
        "tools": responses_tools(request.tools, strict) or None,
        "temperature": options.temperature,
        "top_p": options.top_p,
        "max_output_tokens": options.max_tokens,
        "include": ["reasoning.encrypted_content"] if profile.encrypts_reasoning else None,
        "prompt_cache_key": cache_key(request),
        "store": False,
    }
    wanted = strict and request.output_schema
    if schema := wanted and strict_schema(request.output_schema or {}, all_required=True):
        described = {"type": "json_schema", "name": "output", "schema": schema, "strict": True}
        optional["text"] = {"format": described}
    return {
        "model": model,
        "input": replace_surrogates([item for each in request.messages for item in _items(each)]),
        "extra_body": with_extra(optional, _translated(options)),
    }


def _translated(options: Options) -> dict[str, Any]:
    """`extra`, which may have been written for Chat Completions."""
    extra = {_RENAMED.get(name, name): value for name, value in options.extra.items()}
    for name, (outer, inner) in _MOVED.items():
        if name in extra:
            extra[outer] = {inner: extra.pop(name), **extra.get(outer, {})}
    if extra.get("tools"):
        extra["tools"] = [*map(_flattened, extra["tools"])]
    if isinstance(extra.get("tool_choice"), dict):
        extra["tool_choice"] = _flattened(extra["tool_choice"])
    return extra


def _flattened(tool: Item) -> Item:
    return {"type": "function", **tool["function"]} if "function" in tool else tool


def _image(media_type: str, data: str) -> Item:
    return {"type": "input_image", "image_url": data_url(media_type, data), "detail": "auto"}


def _items(message: Message) -> list[Item]:
    content = content_parts(message, "input_text", _image) if message.images else message.content
    if message.role == "tool":
        call_id = wire_name(message.call_id)
        return [{"type": "function_call_output", "call_id": call_id, "output": content}]
    calls = [
        {
            "type": "function_call",
            "call_id": wire_name(call.id),
            "name": wire_name(call.name),
            "arguments": arguments_text(call.arguments),
        }
        for call in message.tool_calls
    ]
    # Reasoning is tied to the items that follow it, so it is lost if an interceptor edits them.
    kept: list[Item] = message.provider_data.get(_KEPT, [])
    if kept and (_text(kept), _calls(kept)) == (message.content, _calls(calls)):
        return kept
    return [{"role": message.role, "content": content}] * bool(content) + calls


def _calls(items: list[Item]) -> list[tuple[str, Any, str]]:
    return [
        (item["name"], read_arguments(item["arguments"]), item["call_id"])
        for item in items
        if item["type"] == "function_call"
    ]


def _text(items: list[Item], field: str = "text") -> str:
    """Remarks along the way are no part of a final answer, which may have to be JSON."""
    messages = [item for item in items if item["type"] == "message"]
    final = [item for item in messages if item.get("phase") == "final_answer"]
    return "".join(part.get(field) or "" for item in final or messages for part in item["content"])


def _reply(request: ModelRequest, response: Any) -> ModelReply:
    status, items = response.get("status") or "completed", response.get("output")
    reason = (response.get("incomplete_details") or {}).get("reason", "")
    if response.get("error") or items is None or not (status == "completed" or reason in _FINISHES):
        raise IncompleteReply(message_in(response) or f"its status is {reason or status}")
    calls = tuple(
        ToolCall(real_name(name, request.tools), arguments, call_id)
        for name, arguments, call_id in _calls(items)
    )
    refusal = _text(items, "refusal")
    data = {_KEPT: items} if status == "completed" and _must_go_back(items) else {}
    usage = response.get("usage") or {}
    return ModelReply(
        Message("assistant", refusal or _text(items), calls, provider_data=data),
        TokenUsage(usage.get("input_tokens") or 0, usage.get("output_tokens") or 0, 1),
        "refusal" if refusal else _FINISHES.get(reason, "stop"),
    )


def _must_go_back(items: list[Item]) -> bool:
    """Whether the items hold more than text and calls, in a form that the API takes again."""
    reasoning = [item for item in items if item["type"] == "reasoning"]
    return (
        any(item["type"] not in ("message", "function_call") or item.get("phase") for item in items)
        and all(item.get("encrypted_content") or item.get("content") for item in reasoning)
        and items[-1]["type"] != "reasoning"
    )
