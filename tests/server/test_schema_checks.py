"""Which checks of a schema are quick enough to run in the server."""

import asyncio
import json
from typing import Literal

import pytest
from pydantic import BaseModel, Field

from executor_server.model.schema import Schema
from executor_server.model.schema_cost import SchemaCost


class Comment(BaseModel):
    text: str
    replies: list["Comment"] = []
    quoted: "Comment | None" = None


class Leaf(BaseModel):
    op: Literal["is"]


class Both(BaseModel):
    op: Literal["and"]
    left: "Leaf | Both | Either" = Field(discriminator="op")


class Either(Both):
    op: Literal["or"]


SELF = {"$ref": "#"}
ANY_JSON = {
    "anyOf": [
        {"type": "string"},
        {"type": "array", "items": SELF},
        {"type": "object", "additionalProperties": SELF},
    ]
}
NAMED = {"properties": {"next": {"$id": "Node", "properties": {"next": {"$ref": "Node"}}}}}
NAMED["properties"]["next"]["type"] = "object"
ANCHORED = {"$anchor": "node", "type": "object", "properties": {"next": {"$ref": "#node"}}}


def nested(wrap, leaf, times):
    return leaf if not times else wrap(nested(wrap, leaf, times - 1))


@pytest.mark.parametrize(
    ("schema", "wrap", "leaf", "times"),
    [
        (Comment.model_json_schema(), lambda x: {"text": "", "replies": [x]}, {"text": ""}, 60),
        (Both.model_json_schema(), lambda x: {"op": "and", "left": x}, {"op": "is"}, 8),
        (ANY_JSON, lambda x: {"a": [x]}, "", 60),
        (NAMED, lambda x: {"next": x}, {}, 60),
        (ANCHORED, lambda x: {"next": x}, {}, 60),
    ],
)
async def test_an_ordinary_recursive_schema_needs_no_process(schema, wrap, leaf, times):
    check = Schema(json.dumps(schema), "it").mismatch
    no_processes = asyncio.Semaphore(0)
    good, bad = (json.dumps(nested(wrap, each, times)).encode() for each in (leaf, 7))
    assert await asyncio.wait_for(check(good, no_processes), 30) is None
    assert await asyncio.wait_for(check(bad, no_processes), 30)


@pytest.mark.parametrize(
    "schema",
    [
        {"allOf": [{"items": SELF}, {"items": SELF}]},
        {"properties": {"a": SELF}, "patternProperties": {"a": SELF}},
        {"items": SELF, "contains": SELF},
        {"properties": {"a": SELF}, "unevaluatedProperties": False},
        {"properties": {"a": {"$id": "A", "anyOf": [{"items": SELF}] * 2}}},
        {"properties": {"wide": {"allOf": [{}] * 500}, "a": {"anyOf": [{"items": SELF}] * 2}}},
        {"$ref": "#"},
    ],
)
def test_overlapping_alternatives_are_costly(schema):
    cost = SchemaCost(schema)
    assert cost.at_depth(3) and not cost.is_final and cost.at_depth(80) > 1e9


def test_a_schema_can_be_costly_without_recursion():
    refer = lambda n: {"$ref": f"#/$defs/{n}"}
    doubling = {str(n): {"allOf": [refer(n + 1)] * 2} for n in range(40)} | {"40": {}}
    wide = {"0": {"properties": dict.fromkeys(map(str, range(40_000)), True)}}
    for schema in (
        {"propertyNames": refer(0), "$defs": doubling},
        {"allOf": [refer(0)] * 25_000, "$defs": wide},
    ):
        assert SchemaCost(schema).at_depth(1) > 1e9
