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
