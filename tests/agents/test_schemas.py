"""Strict schemas, and the decoding of what a model writes for them."""

from typing import Annotated, Any, Literal

import jsonschema_rs
import pytest
from hypothesis import given
from hypothesis import strategies as st
from provider_rules import check_strict
from pydantic import BaseModel, Field, TypeAdapter

from toolcell._agents.types.arguments import decode
from toolcell._agents.types.schemas import as_parameters
from toolcell._models.wire import strict_schema, wire_name


class Cat(BaseModel):
    kind: Literal["cat"]
    lives: int = Field(9, le=9)


class Dog(BaseModel):
    kind: Literal["dog"]
    title: str | None = None


class Home(BaseModel):
    pets: list[Annotated[Cat | Dog, Field(discriminator="kind")]]
    favourite: Cat = Field(description="The one on the sofa")
    size: Literal["s", 1, None] = "s"


class Tree(BaseModel):
    children: list["Tree"] = []


def fields(**properties):
    return {"type": "object", "properties": properties}


@pytest.mark.parametrize("all_required", [True, False])
def test_what_fits_the_strict_schema_fits_the_real_one_once_decoded(all_required):
    schema = Home.model_json_schema()
    strict = strict_schema(schema, all_required=all_required)
    check_strict(strict, all_required)
    cat = {"kind": "cat", "lives": None} if all_required else {"kind": "cat"}
    written = {"pets": [cat, {"kind": "dog", "title": None}], "favourite": cat, "size": 1}
    assert jsonschema_rs.is_valid(strict, written)
    assert not jsonschema_rs.is_valid(strict, written | {"size": "m"})
    assert Home.model_validate(decode(written, schema)).favourite.lives == 9
    favourite = strict["properties"]["favourite"]
    assert favourite["description"] == "The one on the sofa"
    assert '"maximum": 9' in favourite["properties"]["lives"]["description"]
    assert schema == Home.model_json_schema()


@pytest.mark.parametrize(
    "schema",
    [
        fields(),
        fields(a={"type": ["string", "null"], "maxLength": 3}),
        fields(a={"allOf": [{"$ref": "#/definitions/a"}]}) | {"definitions": {"a": {"const": 1}}},
        fields(default={"type": "string"}, description=fields(type={"type": "boolean"})),
        TypeAdapter(list[Cat]).json_schema(),
    ],
)
def test_schemas_with_a_strict_form(schema):
    check_strict(strict_schema(as_parameters(schema)[0], all_required=True), True)


@pytest.mark.parametrize("kind", [dict[str, int], Tree, list[Any], tuple[int, str], Any])
def test_a_schema_that_strict_mode_would_change_is_left_alone(kind):
    parameters, _ = as_parameters(TypeAdapter(kind).json_schema())
    assert parameters["type"] == "object"
    assert strict_schema(parameters, all_required=True) is None


def test_references_that_multiply_are_not_written_out():
    level = lambda n: fields(**{key: {"$ref": f"#/$defs/{n + 1}"} for key in "abcdefgh"})
    defs = {str(n): level(n) for n in range(8)} | {"8": {"type": "string"}}
    assert strict_schema(level(0) | {"$defs": defs}, all_required=True) is None


def test_a_wrapped_schema_keeps_its_references():
    nested = {"type": "array", "items": {"anyOf": [{"type": "integer"}, {"$ref": "#"}]}}
    parameters, wrapped = as_parameters(nested)
    assert wrapped
    assert jsonschema_rs.is_valid(parameters, {"input": [1, [2, [3]]]})


@pytest.mark.parametrize(
    ("kind", "written", "meant"),
    [
        (str, '{"a": 1}', '{"a": 1}'),
        (str | list[int], "[1]", "[1]"),
        (Any, "[1]", "[1]"),
        (Literal["1"], "1", "1"),
        (list[str], '["[1]", "null"]', ["[1]", "null"]),
        (list[list[int]], ["[1]"], [[1]]),
        (dict[str, list[int]], {"a": "[1]"}, {"a": [1]}),
        (tuple[str, int], ["1", "1"], ["1", 1]),
        (float, "9007199254740993", 9007199254740993),
        (float, "NaN", "NaN"),
        (bool, "true", True),
        (int, "[1]", "[1]"),
        (Tree, '{"children": ["{\\"children\\": null}"]}', {"children": [{}]}),
        (Dog, {"kind": None, "title": None}, {"kind": None, "title": None}),
    ],
)
def test_decoding_goes_by_the_schema(kind, written, meant):
    assert decode(written, TypeAdapter(kind).json_schema()) == meant


@given(st.text(), st.text())
@pytest.mark.full
def test_any_name_has_one_of_its_own_on_the_wire(first, second):
    assert wire_name(wire_name(first)) == wire_name(first)
    assert wire_name(first).isascii()
    assert len(wire_name(first)) <= 64
    assert (wire_name(first) == wire_name(second)) == (first == second)
