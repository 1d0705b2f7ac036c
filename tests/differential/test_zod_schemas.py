"""The input schema that a tool's zod schema gives it, with the real zod."""

import pytest
from servers import Server

pytestmark = pytest.mark.full

SHAPE = 'z.object({ city: z.string().describe("Where."), days: z.number().int().default(3) })'


@pytest.fixture(scope="module")
def client(npm_index):
    with Server("--prewarm=false", f"--package-index=npm={npm_index}") as server:
        yield server.client


@pytest.mark.parametrize("module", ["zod", "zod/v3"])
@pytest.mark.parametrize(
    ("language", "source"),
    [
        ("javascript", f"export const schema = {SHAPE}; export const main = (it) => it;"),
        ("typescript", f"const In = {SHAPE}; export const main = (it: z.infer<typeof In>) => it;"),
    ],
    ids=["exported", "inferred"],
)
def test_the_schema_describes_and_parses_the_input(client, module, language, source):
    source = f'import {{ z }} from "{module}"; {source}'
    tool = client.register_tool("zod", language, source, dependencies=["zod"], replace=True)
    city, days = tool.input_schema["properties"].values()
    assert city == {"type": "string", "description": "Where."}
    assert (days["type"], days["default"], tool.input_schema["required"]) == (
        "integer",
        3,
        ["city"],
    )
    assert client.call("zod", {"city": "Oslo"}).value == {"city": "Oslo", "days": 3}
    assert client.call("zod", {"city": "Oslo", "days": 0.5}).status == "invalid_input"


@pytest.mark.parametrize("module", ["zod", "zod/v3"])
@pytest.mark.parametrize(
    ("field", "main", "given", "value"),
    [
        ("z.number().transform((n) => n * 10)", "(it) => schema.parse(it).a", 2, 20),
        ("z.number().transform((n) => n * 10)", "(it) => it.a", 2, 20),
        ("z.number()", "(it) => it.other", 2, "kept"),
        ("z.coerce.number()", "(it) => it.a", "5", 5),
        ("z.preprocess(Number, z.number())", "(it) => it.a", "5", 5),
        ("z.number().catch(1)", "(it) => it.a", "a", 1),
        ("z.string().trim().max(1)", "(it) => it.a", " a ", "a"),
        ("z.string().regex(/^a$/i)", "(it) => it.a", "A", "A"),
    ],
)
def test_what_zod_accepts_arrives_parsed_once(client, module, field, main, given, value):
    source = f'import {{ z }} from "{module}"; export const schema = z.object({{ a: {field} }});'
    source += f"export const main = {main};"
    client.register_tool("zod", "javascript", source, dependencies=["zod"], replace=True)
    result = client.call("zod", {"a": given, "other": "kept"})
    assert (result.error, result.value) == (None, value)


@pytest.mark.parametrize(("field", "described"), [("name", True), ("records", False)])
def test_an_export_of_any_name_is_the_input_s_if_it_has_the_fields(client, field, described):
    source = 'import { z } from "zod"; export const User = z.object({ name: z.string() });'
    source += f"export const main = (input) => input.{field};"
    tool = client.register_tool("zod", "javascript", source, dependencies=["zod"], replace=True)
    assert bool(tool.input_schema) == described
