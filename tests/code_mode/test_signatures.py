import pytest
from hypothesis import given
from hypothesis import strategies as st

from toolcell._shared.signatures import code_names, signature

TEXT, NUMBER = {"type": "string"}, {"type": "integer"}


def table(required=(), **properties):
    return {"type": "object", "properties": properties, "required": [*required]}


@pytest.mark.parametrize(
    ("schema", "python", "javascript"),
    [
        (None, "Any", "unknown"),
        ({"type": ["string", "null"]}, "str | None", "string | null"),
        ({"anyOf": [NUMBER, {"type": "number"}]}, "int | float", "number"),
        ({"enum": ["é", None, True]}, 'Literal["é", None, True]', '"é" | null | true'),
        ({"type": "array", "prefixItems": [TEXT, NUMBER]}, "tuple[str, int]", "[string, number]"),
        (
            {"type": "object", "additionalProperties": TEXT},
            "dict[str, str]",
            "Record<string, string>",
        ),
        (
            {"allOf": [table("a", a=TEXT), table(**{"b c": NUMBER})]},
            '{"a": str, "b c": NotRequired[int]}',
            '{a: string, "b c"?: number}',
        ),
        (
            table("k", k={"type": "array", "items": {"$ref": "#"}}),
            '{"k": list[Any]}',
            "{k: Array<unknown>}",
        ),
    ],
)
def test_types(schema, python, javascript):
    assert signature("f", "", table(), schema, "python") == f"tools.f() -> {python}"
    assert signature("f", "", table(), schema, "javascript") == f"tools.f(): Promise<{javascript}>"


@pytest.mark.parametrize(
    ("schema", "parameters"),
    [
        (None, "**fields"),
        ({"type": "array", "items": NUMBER}, "input: list[int], /"),
        (table(["from"], **{"from": TEXT}), 'input: {"from": str}, /'),
        (
            {"$ref": "#/$defs/A", "$defs": {"A": table("a", a=TEXT, b=True)}},
            "*, a: str, b: Any = ...",
        ),
    ],
)
def test_parameters(schema, parameters):
    assert signature("f", "", schema, None, "python") == f"tools.f({parameters}) -> Any"


def test_notes_on_fields():
    day = TEXT | {"description": "The first\nday.", "format": "date"}
    schema = table(trips={"type": "array", "items": table(day=day)}, n=NUMBER | {"default": 5})
    assert signature("f", "Books.\nTwice.", schema, None, "python").splitlines()[1:] == [
        "    Books.",
        "    Twice.",
        '    trips[].day: The first day. (format "date")',
        "    n: (default 5)",
    ]


def test_names_that_are_not_identifiers():
    names = ["a-b", "a_b", "c-d.import", "3d", "_x_"]
    spelled = code_names(names).values()
    assert [signature(name, "", table(), None, "python").partition("(")[0] for name in spelled] == [
        'tools["a-b"]',
        "tools.a_b",
        "tools.c_d.import_",
        "tools._3d",
        'tools["_x_"]',
    ]


@pytest.mark.parametrize("keyword", ["allOf", "anyOf", "prefixItems"])
def test_references_cannot_make_it_explode(keyword):
    below = lambda level: {"type": "array", keyword: [{"$ref": f"#/$defs/{level + 1}"}] * 10}
    schema = {"$ref": "#/$defs/0", "$defs": {str(level): below(level) for level in range(40)}}
    assert len(signature("f", "", schema, schema, "python")) < 10_000


WORDS = [
    "type",
    "properties",
    "required",
    "items",
    "anyOf",
    "allOf",
    "enum",
    "const",
    "$ref",
    "#",
    "object",
    "array",
    "default",
]
JUNK = st.recursive(
    st.sampled_from([*WORDS, None, True, 1]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(WORDS), inner),
    max_leaves=12,
)


@given(JUNK, st.sampled_from(["python", "javascript"]))
def test_any_json_is_taken_for_a_schema(schema, style):
    assert signature("f", "", schema, schema, style).startswith("tools.f(")
