"""What OpenAI's, Anthropic's and compatible APIs refuse, as their libraries describe it."""

import base64
import hashlib
import io
import json
import re

NAME = re.compile(r"[a-zA-Z0-9_-]{1,64}")
STRICT_KEYWORDS = {
    "type",
    "description",
    "properties",
    "required",
    "additionalProperties",
    "items",
    "anyOf",
    "enum",
}


class Refused(Exception):
    """A refusal in the vendor's own words."""


def check(api, body):
    check_images(body)
    {"completions": check_openai, "messages": check_anthropic, "responses": check_responses}[api](
        body
    )


def images_in(value):
    """The media type and the bytes of each image in a request, in any API's form."""
    match value:
        case {"type": "image", "source": {"type": "base64", "media_type": kind, "data": data}}:
            return [(kind, base64.b64decode(data))]
        case {"type": "image_url", "image_url": {"url": url}} | {
            "type": "input_image",
            "image_url": url,
        }:
            kind, data = url.removeprefix("data:").split(";base64,")
            return [(kind, base64.b64decode(data))]
        case dict() | list():
            inside = value.values() if isinstance(value, dict) else value
            return [image for each in inside for image in images_in(each)]
    return []


def check_images(body):
    for kind, data in images_in(body):
        from PIL import Image

        assert kind in ("image/png", "image/jpeg", "image/gif", "image/webp")
        assert len(base64.b64encode(data)) <= 5 << 20
        try:
            with Image.open(io.BytesIO(data)) as image:
                image.load()
        except (OSError, SyntaxError):
            raise Refused("Could not process image") from None
        assert image.get_format_mimetype() == kind and max(image.size) <= 8000


def seal(value):
    return "sealed:" + hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def thinking_signature(body, messages):
    """Claude's current models bind a thinking block to everything that came before it."""
    return seal([body.get("system"), body.get("tools"), body.get("output_config"), messages])


def reasons(body):
    """Whether the model is one of OpenAI's current ones, with its reasoning on."""
    effort = body.get("reasoning_effort") or body.get("reasoning", {}).get("effort")
    return body["model"].startswith("gpt-6") and effort != "none"


def check_sampling(body, refused):
    if refused and body.keys() & {"temperature", "top_p"}:
        raise Refused("Unsupported parameter: 'temperature' is not supported with this model.")


def check_arrays(schema):
    if isinstance(schema, dict):
        if schema.get("type") == "array" and not isinstance(schema.get("items"), dict):
            raise Refused("Invalid schema for function: array schema missing items.")
        schema = list(schema.values())
    for each in schema if isinstance(schema, list) else ():
        check_arrays(each)


def check_strict(schema, all_required):
    """Returns how many optional fields the schema has."""
    assert schema.keys() <= STRICT_KEYWORDS, schema
    assert len(schema.get("enum", ())) <= 1000
    assert "type" in schema or "anyOf" in schema, schema
    inside, optional = [*schema.get("anyOf", ())], 0
    if schema.get("type") == "object":
        assert schema["additionalProperties"] is False
        optional = len(schema["properties"].keys() - schema["required"])
        assert not (all_required and optional), schema
        inside += schema["properties"].values()
    if schema.get("type") == "array":
        inside.append(schema["items"])
    return optional + sum(check_strict(each, all_required) for each in inside)


def check_tool(tool, key, all_required):
    assert NAME.fullmatch(tool["name"]), tool["name"]
    assert tool[key]["type"] == "object"
    assert not tool[key].keys() & {"anyOf", "oneOf", "allOf"}
    return check_strict(tool[key], all_required) if tool.get("strict") else 0


def check_openai(body):
    assert body.get("tools") != []
    check_sampling(body, reasons(body))
    if body.get("tools") and reasons(body):
        raise Refused("Function tools with reasoning are not supported here. Use /v1/responses.")
    for tool in body.get("tools", ()):
        check_tool(tool["function"], "parameters", True)
        check_arrays(tool["function"]["parameters"])
    if "response_format" in body:
        check_strict(body["response_format"]["json_schema"]["schema"], True)
    waiting = set()
    for message in body["messages"]:
        if message["role"] == "tool":
            waiting.remove(message["tool_call_id"])
            assert not images_in(message), "a tool's message holds only text"
            continue
        assert not waiting, "a call has no result"
        if body["model"].startswith("deepseek") and message["role"] == "assistant":
            assert "reasoning_content" in message, "reasoning_content must be passed back"
        for call in message.get("tool_calls") or ():
            assert NAME.fullmatch(call["function"]["name"])
            assert len(call["id"]) <= 40
            waiting.add(call["id"])
    assert not waiting, "a call has no result"


def check_anthropic(body):
    tools = body.get("tools", ())
    assert body["max_tokens"] > body.get("thinking", {}).get("budget_tokens", 0)
    check_sampling(body, re.match(r"claude-\w+-5", body["model"]))
    own = [tool for tool in tools if "type" not in tool]
    assert sum(check_tool(tool, "input_schema", False) for tool in own) <= 24
    assert sum(bool(tool.get("strict")) for tool in tools) <= 20
    waiting, used = set(), set()
    for index, message in enumerate(body["messages"]):
        assert message["role"] == ("user", "assistant")[index % 2]
        blocks = [] if isinstance(message["content"], str) else message["content"]
        assert message["content"]
        assert all(block["text"].strip() for block in blocks if block["type"] == "text")
        assert {block["tool_use_id"] for block in blocks[: len(waiting)]} == waiting
        assert all(block["type"] != "tool_result" for block in blocks[len(waiting) :])
        for signature in (block.get("signature", "") for block in blocks):
            expected = thinking_signature(body, body["messages"][:index])
            if signature.startswith("sealed:") and signature != expected:
                raise Refused(f"messages.{index}: The block is bound to a different conversation.")
        calls = [block for block in blocks if block["type"] == "tool_use"]
        assert all(NAME.fullmatch(call["id"]) and isinstance(call["input"], dict) for call in calls)
        assert all(block.get("content") for block in blocks if block.get("is_error"))
        assert not images_in([block for block in blocks if block.get("is_error")])
        waiting = {call["id"] for call in calls}
        assert not waiting & used, "ids must be unique"
        used |= waiting
    assert not waiting, "a call has no result"


def check_responses(body):
    assert body["store"] is False
    assert not body.keys() & {
        "messages",
        "stop",
        "max_tokens",
        "reasoning_effort",
        "response_format",
    }
    assert body.get("tools") != []
    check_sampling(body, reasons(body))
    if body["model"].startswith("gpt-4") and body.get("include"):
        raise Refused("Encrypted content is not supported with this model.")
    for tool in body.get("tools", ()):
        if tool["type"] == "function":
            check_tool({"strict": True} | tool, "parameters", True)
            check_arrays(tool["parameters"])
    if "format" in body.get("text", {}):
        check_strict(body["text"]["format"]["schema"], True)
    waiting, items = set(), body["input"]
    for item, following in zip(items, [*items[1:], {}], strict=True):
        match item.get("type", "message"):
            case "reasoning" if "encrypted_content" not in item:
                raise Refused(f"Item with id '{item['id']}' not found: `store` is set to false.")
            case "reasoning" if item["encrypted_content"] != seal(item["id"]):
                raise Refused("The encrypted content could not be verified.")
            case "reasoning" if "id" not in following:
                raise Refused("Item of type 'reasoning' was provided without its following item.")
            case "function_call":
                assert NAME.fullmatch(item["name"])
                assert len(item["call_id"]) <= 64
                waiting.add(item["call_id"])
            case "function_call_output":
                waiting.remove(item["call_id"])
            case "message":
                assert not waiting, "a call has no result"
    assert not waiting, "a call has no result"
