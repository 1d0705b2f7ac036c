"""The tool with which a model finds other tools' signatures."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import msgspec
from mcp import types

from toolcell._shared.signatures import Style, code_names, signature
from toolcell._shared.suggestions import nearest
from toolcell._shared.text_search import relevance
from toolcell.v1 import toolcell_pb2 as pb

from ....model.json_text import parse_json
from .upstream import Upstream
from .values import plain_schema

NAME = "search_tools"

_MAX_MATCHES = 10
# In characters. All of it lands in a model's context.
_MAX_DESCRIPTION = 1_000
_MAX_SIGNATURES = 16_000
_MAX_NAMES = 4_000

DEFINITION = types.Tool(
    name=NAME,
    description="Find tools for run_code. Gives their typed signatures and descriptions.",
    input_schema={
        "type": "object",
        "properties": {
            "query": {
                "type": "string",
                "description": "A few keywords, or a tool's name. Leave it out to list the names.",
            },
            "language": {"type": "string", "description": "That of your code. Default: python."},
        },
        "additionalProperties": False,
    },
    annotations=types.ToolAnnotations(read_only_hint=True),
)


class Arguments(msgspec.Struct):
    query: str | None = None
    language: str | None = None


class Entry(NamedTuple):
    description: str
    tool: pb.Tool | types.Tool  # The server's own, or an upstream's.


def entries(own: list[pb.Tool], upstreams: Mapping[str, Upstream]) -> dict[str, Entry]:
    """By the names that code uses. The server's own tool hides an upstream's of the same name."""
    theirs = {
        f"{server}.{name}": Entry(tool.description or tool.title or "", tool)
        for server, upstream in upstreams.items()
        for name, tool in upstream.tools.items()
    }
    spelled = code_names(tool.name for tool in own)
    return theirs | {spelled[tool.name]: Entry(tool.description, tool) for tool in own}


def answer(query: str, tools: Mapping[str, Entry], style: Style | None) -> str:
    query = query.strip()[:1000].removeprefix("tools.")
    if not tools:
        return "There are no tools."
    if not (matches := _matches(query, tools)):
        start = "No tool matches. " if query.strip("*") else ""
        return f"{start}The tools are: {listed(sorted(tools), _MAX_NAMES)}."
    shown: list[str] = []
    for name in matches[:_MAX_MATCHES]:
        if sum(map(len, shown)) < _MAX_SIGNATURES:
            shown.append(_signature(name, tools[name], style, is_whole=name == query))
    if rest := matches[len(shown) :]:
        shown.append(f"Other matches: {listed(rest, _MAX_NAMES // 4)}.")
    return "\n\n".join(shown)


def listed(names: list[str], room: int) -> str:
    """As many as fit in that many characters."""
    kept = [name for name in names if (room := room - len(name) - 2) >= 0]
    left = len(names) - len(kept)
    return ", ".join([*kept, *([f"and {left:,} more"] if left else [])])


def _matches(query: str, tools: Mapping[str, Entry]) -> list[str]:
    """The best first. A word in a tool's name counts for more than one in its description."""
    if query in tools:
        return [query]
    names, words = [*map(_words, tools)], _words(query)
    texts = [
        f"{name} {it.description[:2000]}" for name, it in zip(names, tools.values(), strict=True)
    ]
    scored = zip(tools, relevance(words, names), relevance(words, texts), strict=True)
    scores = {name: in_name + in_text for name, in_name, in_text in scored if in_text}
    ranked = sorted(scores, key=lambda name: (-scores[name], len(name)))
    return ranked or nearest(query, tools, _MAX_MATCHES, 0.7)


def _words(name: str) -> str:
    """Adds the parts of words such as `getPrice`."""
    return f"{name} {re.sub(r'(?<=[a-z0-9])(?=[A-Z])', ' ', name)}"


def _signature(name: str, entry: Entry, style: Style | None, is_whole: bool) -> str:
    description, tool = entry
    if len(description) > _MAX_DESCRIPTION and not is_whole:
        description = f"{description[:_MAX_DESCRIPTION]}... (search its name for the rest)"
    input, output = _schemas(tool)
    return signature(name, description, input, output, style)[: 2 * _MAX_SIGNATURES]


def _schemas(tool: pb.Tool | types.Tool) -> tuple[Any, Any]:
    if isinstance(tool, types.Tool):
        return tool.input_schema, plain_schema(tool)
    input, output = tool.input_schema_json, tool.output_schema_json or tool.return_schema_json
    return parse_json(input.encode() or b"null"), parse_json(output.encode() or b"null")
