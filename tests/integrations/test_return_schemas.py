"""The schema that inspection makes of a declared return type, checked against real results."""

import json
import sqlite3
import uuid

import pytest
from jsonschema import Draft202012Validator
from servers import Server

from toolcell import Limits
from toolcell._shared.rpc import Rpc
from toolcell.v1 import toolcell_pb2 as pb

INTEGER = {"type": "integer"}
TWICE = "def main(n: int) -> int:\n    return 2 * n"


@pytest.fixture
def register(client):
    names = []

    def register(language, source, **options):
        names.append(name := f"returns_{uuid.uuid4().hex}")
        return client.register_tool(name, language, source.replace("NAME", name), **options)

    yield register
    for name in names:
        client.delete_tool(name)


def spoiled(value):
    """Copies of the value, each with one leaf of another type, and the path of that leaf."""
    if not (isinstance(value, dict | list) and value):
        yield "", 0.5 if isinstance(value, dict | list) else {"wrong": []}
        return
    for key in value if isinstance(value, dict) else range(len(value)):
        for path, part in spoiled(value[key]):
            copy = value.copy()
            copy[key] = part
            yield f"/{key}{path}", copy


def check(client, tool, unknown=()):
    """The result fits, and no longer does if any part changes that is not below `unknown`."""
    result = client.call(tool.name)
    assert result.ok and tool.return_schema and tool.output_schema is None, result
    validator = Draft202012Validator(tool.return_schema)
    validator.validate(result.value)
    loose = {path for path, value in spoiled(result.value) if validator.is_valid(value)}
    assert loose == set(unknown)
    return result


PYTHON = """
from __future__ import annotations
import collections, dataclasses, datetime as dt, decimal, enum, pathlib, uuid
from collections.abc import Iterator
from typing import *

class Size(enum.Enum):
    SMALL = 1
class Point(NamedTuple):
    x: float
    label: str
class Row(TypedDict):
    id: int
    note: NotRequired[str]
@dataclasses.dataclass
class Report:
    size: Size
    point: Point
    rows: list[Row]
    pair: tuple[int, str]
    many: tuple[bool, ...]
    tags: set[Literal["a", "b"]]
    at: dt.datetime
    took: dt.timedelta
    price: decimal.Decimal
    id: NewType("Id", uuid.UUID)
    path: pathlib.Path | None
    data: Annotated[bytes, "text"]
    by_day: dict[dt.date, Optional[int]]
    counts: collections.Counter[str]
    lazy: Iterator[int]
    anything: Any
    parent: Report | None = None
    shared: ClassVar[int] = 1

async def main() -> Report:
    return Report(
        Size.SMALL, Point(1.5, "p"), [{"id": 1}], (1, "a"), (True,), {"a"}, dt.datetime.now(),
        dt.timedelta(1), decimal.Decimal("1.5"), uuid.uuid4(), pathlib.Path("a"), b"a",
        {dt.date.today(): 1}, collections.Counter("a"), iter([1]), 1,
    )
"""
PYDANTIC = """
import datetime as dt, decimal, pathlib
from pydantic import BaseModel, Field, computed_field, field_serializer

class Part(BaseModel, serialize_by_alias=True):
    part_id: int = Field(alias="partId")
    parts: list["Part"] = []
class Order(BaseModel):
    order_id: int = Field(alias="orderId")
    part: Part
    price: decimal.Decimal = decimal.Decimal(2)
    took: dt.timedelta = dt.timedelta(1)
    path: pathlib.Path = pathlib.Path("a")
    at: dt.datetime = dt.datetime.now()
    hidden: str = Field("", exclude=True)
    @computed_field
    def total(self) -> float:
        return 1.5
    @field_serializer("at")
    def as_number(self, at):
        return at.timestamp()

def main() -> tuple[Order, Part]:
    part = Part(partId=1, parts=[Part(partId=2)])
    return Order(orderId=1, part=part), part
"""
TYPESCRIPT = """
enum Size { Small, Large }
type Maybe = string | undefined;
interface Base { id: bigint }
interface Report extends Base {
  size: Size; at: Date; tags: Set<"a" | "b">; byName: Map<string, { n: number }[]>
  note?: string; maybe: Maybe; nothing: unknown; list: object; none: string | null
  money: { cents: number; toJSON(): string }
}
export const main = async (): Promise<Report> => ({
  id: 1n, size: Size.Large, at: new Date(), tags: new Set(["a"]), maybe: undefined, list: [1],
  byName: new Map([["a", [{ n: 1 }]]]), nothing: undefined, none: null,
  money: { cents: 1, toJSON: () => "1" },
});
class Other {
  main(): number { return 1 }
}
"""
JAVASCRIPT = """
/**
 * @typedef {Object} Row
 * @property {number} id
 * @property {Date} at
 * @property {string} [note]
 */

/**
 * Lists the rows.
 * @returns {Promise<{rows: Row[], counts: Object<string, number>}>} All of them.
 */
async function main() { return { rows: [{ id: 1, at: new Date() }], counts: { a: 1 } } }
"""
PHP = """<?php
enum Size { case Small; }
class Money implements JsonSerializable {
    public int $cents = 1;
    public function jsonSerialize(): string { return '1'; }
}
class Label { public function __toString(): string { return 'a'; } }
class Part { public int $id = 1; }
class Report {
    public string $unset;
    public static int $shared = 1;
    public function __construct(
        public Size $size, public DateTimeImmutable $at, public ?Part $part, public int|bool $n,
        public array $list, public Money $money, public Label $label, private int $hidden = 1,
    ) {}
}
function main(): Report {
    return new Report(Size::Small, new DateTimeImmutable, new Part, 1, [], new Money, new Label);
}
"""


def test_python(client, register):
    tool = register("python", PYTHON)
    check(client, tool, ["/anything", "/counts/a", "/parent"])
    assert tool.preload == ()


def test_pydantic_models_are_described_as_they_are_dumped(client, register):
    tool = register("python", PYDANTIC)
    assert "order_id" in check(client, tool, ["/0/at"]).value[0]
    assert "hidden" not in json.dumps(tool.return_schema)
    assert client.register_tool(tool.name, "python", PYDANTIC, replace=True).version == 1


@pytest.mark.full
def test_a_data_frame(client, register):
    source = "import pandas as pd\ndef main() -> pd.DataFrame: return pd.DataFrame({'a': [1]})"
    check(client, register("python", source), ["/0/a"])


@pytest.mark.parametrize(("engine", "prefix"), [("v8", ""), ("deno", "process.cwd();")])
def test_typescript_and_jsdoc(client, register, engine, prefix):
    typed = register("typescript", prefix + TYPESCRIPT)
    assert check(client, typed, ["/list/0", "/money"]).engine == engine
    assert check(client, register("javascript", prefix + JAVASCRIPT)).engine == engine


def test_php(client, register):
    check(client, register("php", PHP), ["/money", "/label"])


@pytest.mark.parametrize(
    ("language", "source"),
    [
        ("python", "def main() -> None: pass"),
        ("python", "def NAME(text) -> list[int]: return [1]"),
        ("python", "def NAME(n: int = 1) -> str: return '1'"),
        ("typescript", "export default function (): { a: 1 } | null { return { a: 1 } }"),
        ("php", "<?php function main(): void {}"),
    ],
)
def test_short_forms(client, register, language, source):
    check(client, register(language, source))


@pytest.mark.parametrize(
    ("language", "source"),
    [
        # The text is read as JSON, so the result is no string.
        ("python", "def NAME(text) -> str | None: return '[1]'"),
        ("javascript", "/** @returns {string} */\nfunction NAME(text) { return '[1]' }"),
        ("php", "<?php class A extends PhpTool { function execute($_): string { return '[1]'; } }"),
        ("python", "def main() -> 'Missing': return [1]"),
        ("typescript", "function main() { return [1] }\nclass A {\n  main(): 1 { return 1 }\n}"),
    ],
    ids=lambda text: text[:30],
)
def test_what_is_not_known_is_left_out(client, register, language, source):
    tool = register(language, source)
    assert (tool.return_schema, client.call(tool.name).value) == (None, [1])


@pytest.mark.parametrize(
    ("language", "first", "level", "last"),
    [
        (
            "python",
            "'Huge.'\nfrom typing import TypedDict\nT0 = int",
            "class THIS(TypedDict): a: LAST; b: LAST",
            "def main() -> T40: pass",
        ),
        (
            "typescript",
            "",
            "type THIS = { a: LAST, b: LAST }",
            "/** Huge. */ function main(): T40 {}",
        ),
        (
            "php",
            "<?php",
            "class THIS { public LAST $a, $b; }",
            "/** Huge. */ function main(): T40 {}",
        ),
    ],
    ids=["python", "typescript", "php"],
)
def test_a_type_that_doubles_at_each_level(register, language, first, level, last):
    levels = [level.replace("THIS", f"T{n + 1}").replace("LAST", f"T{n}") for n in range(40)]
    tool = register(language, "\n".join([first, *levels, last]))
    assert (tool.description, tool.return_schema) == ("Huge.", None)


@pytest.mark.parametrize(("choices", "is_kept"), [(1000, True), (50_000, False)])
def test_its_size_spoils_nothing_else(register, choices, is_kept):
    source = f"import typing\ndef main(n: int) -> typing.Literal[*range({choices})]: 'Counts.'"
    tool = register("python", source, limits=Limits(result=300))
    assert (tool.description, tool.input_schema["required"]) == ("Counts.", ["n"])
    assert bool(tool.return_schema) == is_kept


def test_results_are_not_checked_against_it(client, register):
    tool = register("python", "def main() -> int: return 'text'")
    assert (tool.return_schema, client.call(tool.name).value) == (INTEGER, "text")


def test_a_client_cannot_set_it(client, register):
    name = register("shell", "echo").name
    tool = pb.Tool(name=name, language="shell", source="echo 1", return_schema_json="{}")
    request = pb.RegisterToolRequest(tool=tool, replace=True)
    assert not client._send(Rpc("RegisterTool", request, lambda it: it)).return_schema_json


@pytest.mark.full
def test_the_tools_folder_and_a_tool_that_was_stored_without_one(tmp_path):
    manifest = 'description = "Doubles."\ninput_schema = { type = "object" }\n'
    for name, rest in [
        ("listed", ""),
        ("got", ""),
        ("declared", "output_schema = {type='number'}"),
    ]:
        (folder := tmp_path / "tools" / name).mkdir(parents=True)
        (folder / "tool.toml").write_text(manifest + rest)
        (folder / "main.py").write_text(f"import pydantic\n{TWICE}" if name == "got" else TWICE)
    flags = ("--prewarm=false", f"--tools={tmp_path}/tools", f"--database={tmp_path}/db")
    with Server(*flags) as server:
        got = server.client.get_tool("got")
        assert (got.return_schema, got.preload) == (INTEGER, ())
        server.client.register_tool("stored", "python", TWICE)
        found = {tool.name: tool.return_schema for tool in server.client.list_tools()}
        assert found == {"declared": None, "got": INTEGER, "listed": INTEGER, "stored": INTEGER}

    with sqlite3.connect(tmp_path / "db") as database:
        old = pb.Tool.FromString(
            *database.execute("select definition from toolcell_versions").fetchone()
        )
        old.ClearField("return_schema_json")
        database.execute("update toolcell_versions set definition = ?", [old.SerializeToString()])
    database.close()
    with Server(*flags) as server:
        client = server.client
        for _ in range(2):
            again = client.register_tool("stored", "python", TWICE, replace=True)
            assert (again.version, again.return_schema) == (2, INTEGER)
        assert client.call("stored", {"n": 2}, version=1).value == 4


@pytest.mark.full
def test_an_inspection_that_fails_makes_no_new_version(tmp_path):
    (data := tmp_path / "data").mkdir()
    (data / "needed").touch()
    options = {"mounts": {"/data": str(data)}, "replace": True}
    options |= {"description": "Doubles.", "input_schema": {"type": "object"}}
    source = f"open('/data/needed')\n{TWICE}"
    with Server("--prewarm=false", f"--allow-mounts={data}") as server:
        server.client.register_tool("twice", "python", source, **options)
        (data / "needed").unlink()
        again = server.client.register_tool("twice", "python", source, **options)
        assert (again.version, again.return_schema) == (1, INTEGER)
