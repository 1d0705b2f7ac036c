"""The input schema that a tool's TypeScript types or JSDoc give it."""

import uuid

import pytest
from servers import Server

pytestmark = pytest.mark.full

STRING, NUMBER = {"type": "string"}, {"type": "number"}


@pytest.fixture(scope="module")
def client():
    with Server("--prewarm=false") as server:
        yield server.client


def register(client, language, source, **options):
    return client.register_tool(f"typed_{uuid.uuid4().hex}", language, source, **options)


def object_of(required, **properties):
    return {"type": "object", "properties": properties, "required": required}


WEATHER = object_of(["city"], city=STRING | {"description": "Where to look."}, days=NUMBER)
FIELDS = "{\n  /** Where to look. */\n  city: string\n  days?: number\n}"


@pytest.mark.parametrize(
    ("language", "source"),
    [
        ("typescript", f"export function main(input: {FIELDS}) {{ return input.city }}"),
        ("typescript", f"interface In {FIELDS}\nconst main = async ({{ city }}: In) => city"),
        ("typescript", f"export default (it: Readonly<In>) => it.city\ntype In = {FIELDS};"),
        (
            "typescript",
            "/** @param city - Where to look. */\n"
            "function main(city: string, days?: number) { return city }",
        ),
        (
            "javascript",
            "/**\n * @param {Object} input\n * @param {string} input.city Where to look.\n"
            " * @param {number} [input.days]\n */\nfunction main(input) { return input.city }",
        ),
        (
            "javascript",
            "/**\n * @typedef {object} In\n * @property {string} city - Where to look.\n"
            " * @property {number=} days\n */\n\n/** @param {In} input */\n"
            "export const main = ({ city }) => city",
        ),
    ],
    ids=["inline", "interface", "alias", "parameters", "jsdoc", "typedef"],
)
def test_the_usual_ways_to_say_what_a_tool_takes(client, language, source):
    tool = register(client, language, source)
    assert tool.input_schema == WEATHER
    assert client.call(tool.name, {"city": "Oslo"}).value == "Oslo"


@pytest.mark.parametrize(
    ("type_", "schema"),
    [
        ('"c" | "f"', {"type": "string", "enum": ["c", "f"]}),
        ("Unit", {"type": "string", "enum": ["m", "ft"]}),
        ("string | null", {"type": ["string", "null"]}),
        ("readonly number[]", {"type": "array", "items": NUMBER}),
        ("Array<Point>", {"type": "array", "items": object_of(["x"], x=NUMBER)}),
        ("Record<string, number>", {"type": "object", "additionalProperties": NUMBER}),
        ("Partial<Point>", object_of([], x=NUMBER)),
        ("Point & { y: bigint }", object_of(["x", "y"], x=NUMBER, y={"type": "integer"})),
        ('Omit<Named, "x">', object_of(["name"], name=STRING)),
        ("Tree", object_of(["below"], below={"type": "array", "items": {}})),
        ("unknown", {}),
        ("Missing<keyof Point>", {}),
    ],
)
def test_types(client, type_, schema):
    files = {
        "types.ts": """
        export enum Unit { Metre = "m", Foot = "ft" }
        export interface Point { x: number }
        export interface Named extends Point { name: string }
        export type Tree = { below: Tree[] };
        """
    }
    source = "import type { Named, Point, Tree, Unit } from './types';\n"
    source += f"export const main = (input: {{ it: {type_} }}) => 1;"
    tool = register(client, "typescript", source, files=files)
    assert tool.input_schema == object_of(["it"], it=schema)


@pytest.mark.parametrize(
    ("source", "input"),
    [
        ("function main(it?: { x: number }) {}", None),
        ("function main(it: { x: number } | null) {}", None),
        ("function main({ a, b = 2 }: { a: number; b: number }) {}", {"a": 1}),
        ("function main(it: { a: number }) {}\n// was: function main(it: { b: 1 }) {}", {"a": 1}),
        ("function main(it: { a: number }) {}\nclass B {\n  main(it: { b: 1 }) {}\n}", {"a": 1}),
        ("interface L extends Array<1> {}\nfunction main(it: { a: L }) {}", {"a": [1]}),
        ("type T = { b: 1 }\ntype P<T> = { a: T }\nfunction main(it: P<number>) {}", {"a": 1}),
        ("/** @param {{ a: string=, b: string|undefined }} it */\nfunction main(it) {}", {}),
        ("/** @param {Object} it\n@param {1|undefined} it.a */\nfunction main(it) {}", {}),
    ],
)
def test_what_the_type_allows_is_accepted(client, source, input):
    tool = register(client, "typescript", source)
    assert tool.input_schema
    assert client.call(tool.name, input).error is None


def test_a_wrong_input_is_refused(client):
    tool = register(client, "typescript", f"export const main = (input: {FIELDS}) => 1")
    result = client.call(tool.name, {"city": 7})
    assert result.status == "invalid_input"
    assert "city" in result.error.message
