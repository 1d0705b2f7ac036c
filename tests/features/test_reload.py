import pytest
from servers import Server, eventually

from toolcell import FailedPreconditionError, NotFoundError

pytestmark = pytest.mark.full

TYPED = '''
from pydantic import BaseModel
class Input(BaseModel):
    {field}: int
def main(input: Input):
    """Gives {field}."""
    return input.{field}
'''


def value(client, name, input=None):
    try:
        return client.call(name, input).value
    except (NotFoundError, FailedPreconditionError) as error:
        return type(error)


@pytest.fixture
def watching(tmp_path):
    (tmp_path / "t").mkdir()
    (tmp_path / "t/tool.toml").write_text("")
    (tmp_path / "t/main.py").write_text("from part import N\nmain = lambda _: N")
    (tmp_path / "t/part.py").write_text("N = 1")
    (tmp_path / "typed.py").write_text(TYPED.format(field="a"))
    with Server(f"--tools={tmp_path}", "--prewarm=false") as server:
        yield server


def test_tools_are_added_changed_and_removed(watching, tmp_path):
    client = watching.client
    assert value(client, "t") == 1
    (tmp_path / "t/part.py").write_text("N = 2")
    (tmp_path / "new.lua").write_text("function main() return 3 end")
    eventually(lambda: (value(client, "t"), value(client, "new")) == (2, 3))
    (tmp_path / "new.lua").rename(tmp_path / "moved.lua")
    eventually(lambda: (value(client, "new"), value(client, "moved")) == (NotFoundError, 3))


def test_the_schema_and_description_follow_the_code(watching, tmp_path):
    facts = lambda: [
        (t.description, t.input_schema["required"]) for t in watching.client.list_tools()[1:]
    ]
    assert facts() == [("Gives a.", ["a"])]
    assert "/a is required" in watching.client.call("typed").error.message
    (tmp_path / "typed.py").write_text(TYPED.format(field="b"))
    eventually(lambda: facts() == [("Gives b.", ["b"])])
    assert value(watching.client, "typed", {"b": 4}) == 4


@pytest.mark.parametrize(
    ("file", "text"),
    [("tool.toml", "name = "), ("main.py", "def main(:"), ("part.py", "import absent")],
)
def test_a_broken_edit_keeps_the_last_good_version(watching, tmp_path, file, text):
    path = tmp_path / "t" / file
    good = path.read_text()
    path.write_text(text)
    eventually(lambda: "kept the last good version" in watching.log)
    assert value(watching.client, "t") == 1
    path.write_text(good)
    (tmp_path / "t/part.py").write_text("N = 5")
    eventually(lambda: value(watching.client, "t") == 5)


def test_a_syntax_error_is_caught_in_every_language(tmp_path, language):
    name, programs = language
    path = tmp_path / f"t.{name}"
    path.write_text(programs["echo"])
    with Server(f"--tools={tmp_path}", "--prewarm=false") as server:
        path.write_text(programs["echo"] + "\n) ( } if\n")
        eventually(lambda: "kept the last good version" in server.log, 60)
        assert value(server.client, "t", 1) == 1


def test_registration_inspects_in_the_sandbox_and_stores_what_it_finds(tmp_path):
    spy = f"import os\nif os.path.exists({str(tmp_path)!r}): raise SystemExit\n"
    with Server(f"--database={tmp_path}/db", "--prewarm=false") as server:
        tool = server.client.register_tool("t", "python", spy + TYPED.format(field="a"))
        assert (tool.description, tool.input_schema["required"]) == ("Gives a.", ["a"])
        given = {"description": "Mine.", "input_schema": {"type": "object"}}
        own = server.client.register_tool("u", "python", TYPED.format(field="a"), **given)
        assert (own.description, own.input_schema) == tuple(given.values())
    with Server(f"--database={tmp_path}/db", "--prewarm=false") as server:
        assert server.client.get_tool("t").input_schema == tool.input_schema
