"""What particular hosts and models want, as data."""

import re
from dataclasses import dataclass, replace
from typing import Any


@dataclass(frozen=True, kw_only=True)
class Profile:
    """The defaults suit a compatible server that nothing is known about."""

    # OpenAI's two APIs.
    api: str = "chat"
    max_tokens_field: str = "max_tokens"
    developer_role: str = "system"
    # On some servers, a format for the answer keeps the model from calling tools.
    format_with_tools: bool = False
    # The fields of a chat message that hold reasoning, which the server wants to see again.
    reasoning_fields: tuple[str, ...] = ("reasoning_content", "reasoning", "reasoning_details")
    # Whether every assistant message must have `reasoning_content`, if only an empty one.
    requires_reasoning: bool = False
    encrypts_reasoning: bool = True
    # The field of a chat request that asks for prompt caching.
    cache_field: str = ""

    # Anthropic's API, which requires `max_tokens`. Thinking counts against it.
    default_max_tokens: int = 8192
    # Whether a thinking block is valid only after the prompt, tools and messages that led to it.
    binds_thinking: bool = False

    # Whether the model takes `temperature` and `top_p` while it reasons.
    sampling: bool = True
    # Whether the model accepts images.
    images: bool = False


_OPENAI_HOSTS = r"\.(openai|azure)\.com$"
_OPENAI: dict[str, Any] = {
    "max_tokens_field": "max_completion_tokens",
    "developer_role": "developer",
    "format_with_tools": True,
    "reasoning_fields": (),
}
# Patterns for the host and for the model's name. Every row that matches applies, in order.
_QUIRKS: list[tuple[str, str, dict[str, Any]]] = [
    (_OPENAI_HOSTS, "", _OPENAI),
    (r"(^|\.)api\.openai\.com$", "", {"api": "responses", "cache_field": "prompt_cache_key"}),
    ("", r"^(ft:)?(chat)?gpt-[34]", {"encrypts_reasoning": False}),
    ("", r"^(o\d|gpt-(5(?!\.[1-4])|[6-9]))", {"sampling": False}),
    (r"(^|\.)deepseek\.com$", "", {"requires_reasoning": True}),
    (r"(^|\.)openrouter\.ai$", "^anthropic/", {"cache_field": "cache_control"}),
    ("", "claude-", {"default_max_tokens": 64_000, "binds_thinking": True, "sampling": False}),
    ("", r"claude-(3|4|\w+-4)", {"binds_thinking": False}),
    ("", r"claude-(3|4|\w+-4(?![-.][78]))", {"sampling": True}),
    ("", r"claude-(3|4|\w+-4(?![-.][5-9]))", {"default_max_tokens": 8192}),
    ("", r"claude-|gemini-|(^|[/:])((chat)?gpt-(4o|4\.\d|4-turbo|[5-9])|o\d)", {"images": True}),
    ("", r"(?i)pixtral|llava|vision|[-.\d]vl\b", {"images": True}),
    ("", r"o1-(mini|preview)|o3-mini|turbo-preview|-(audio|search)-", {"images": False}),
    # It answers to Claude's names too.
    (r"(^|\.)deepseek\.com$", "", {"images": False}),
]


def profile_of(host: str, model: str) -> Profile:
    profile = Profile()
    for hosts, models, quirks in _QUIRKS:
        if re.search(hosts, host) and re.search(models, model):
            profile = replace(profile, **quirks)
    return profile
