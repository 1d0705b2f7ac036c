"""`tool.toml`, `runtime.toml` and the folders around them."""

import json
import os
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from parsers.fuzzing import damaged, examples, in_linear_time, soup
from servers import ROOT

from executor_server.config.documents import parse_toml
from executor_server.model import runtime
from executor_server.model.schema import Schema
from executor_server.packages.requirements import _inline
from executor_server.registry import manifest
from toolcell import InvalidArgumentError
from toolcell._shared.limits import PARSERS

MAX_SIZE = 1 << 20
PIECES = soup(*"[]{}\"'=.,#\\\n\r\0 a1é\ufeff", '"""', "[[", "\\ud800", "\\u0000", max_size=3)
WORDS = soup(*"a./\\\0\n =-*{(é", "..", "main.py", "{runtime}", "9" * 30, "}", max_size=4)
SCALARS = WORDS.map(json.dumps) | st.sampled_from(
    ["true", "0", "-1", "1.5", "nan", "inf", "9" * 30, "1979-05-27", "07:32:00", '"main.py"']
)


def tables(keys, items):
    return st.dictionaries(keys, items, max_size=3).map(
        lambda table: [f"{json.dumps(key)} = {item}" for key, item in table.items()]
    )


def toml_values(keys):
    return st.recursive(
        SCALARS,
        lambda inner: (
            st.lists(inner, max_size=3).map(lambda items: f"[{', '.join(items)}]")
            | tables(keys, inner).map(lambda pairs: f"{{{', '.join(pairs)}}}")
        ),
        max_leaves=4,
    )


def manifests(shape, inner_keys, least, originals):
    """Real ones with damage, and well-formed ones with odd values."""
    keys = st.sampled_from(shape.__struct_fields__)
    odd = st.dictionaries(keys, toml_values(st.sampled_from(inner_keys) | WORDS), max_size=2)
    texts = st.sampled_from([path.read_text() for path in sorted(ROOT.glob(originals))])
    lines = lambda table: "\n".join(f"{key} = {item}" for key, item in (least | table).items())
    return odd.map(lines) | damaged(texts, PIECES)


LEAST_RUNTIME = {"name": '"a"', "extensions": '[".a"]', "command": '["a"]'}
TOOLS = manifests(manifest._Manifest, list(PARSERS), {}, "examples/**/tool.toml")
RUNTIMES = manifests(
    runtime._Manifest, ["index", "pattern", "fetch"], LEAST_RUNTIME, "runtimes/*/runtime.toml"
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("fuzzed")


def read_tool(folder, text=""):
    (folder / "main.py").write_text("def main(): pass")
    (folder / "tool.toml").write_bytes(text.encode())
    return manifest.read_tool(folder, MAX_SIZE)


def load_runtime(folder, text):
    (folder / "runtime.toml").write_bytes(text.encode())
    return runtime.load_runtime(folder)


def runtime_with(line):
    pairs = [f"{key} = {item}" for key, item in LEAST_RUNTIME.items() if not line.startswith(key)]
    return "\n".join([*pairs, line])


@examples(300)
@given(text=TOOLS)
def test_a_tools_manifest_is_read_or_refused_by_name(folder, text):
    try:
        assert read_tool(folder, text).source_name in ("main.py", "runtime.toml")
    except InvalidArgumentError as error:
        assert "tool.toml" in str(error)


@examples(300)
@given(text=RUNTIMES)
@pytest.mark.full
def test_a_runtimes_manifest_is_refused_by_name_or_can_be_run(folder, text):
    try:
        loaded = load_runtime(folder, text)
    except InvalidArgumentError as error:
        assert "runtime.toml" in str(error)
    else:
        words = [*loaded.command, *loaded.harness, *loaded.compile, *loaded.mounts]
        assert "\0" not in "".join(words + [name + value for name, value in loaded.env])
        assert all(loaded.programs) and all(name and "=" not in name for name, _ in loaded.env)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("a = " + "9" * 5000, "too long"),
        ("a = " + "[" * 50_000, "nested"),
        ("a = " + "{a = " * 20_000, "nested"),
        ("a." * 3000 + "a = 1", "parts"),
        ("[" + "'.' . " * 3000 + "a]", "parts"),
        ("x = {" + '"\\"".' * 3000 + "a = 1}", "parts"),
    ],
    ids=["digits", "arrays", "tables", "key", "header", "inline key"],
)
def test_toml_that_is_costly_to_read_is_refused(text, words):
    """Python's reader takes quadratic time and memory over the parts of one key."""
    with pytest.raises(InvalidArgumentError, match=f"here.*{words}"):
        parse_toml(text, "here")


@pytest.mark.parametrize("unit", [".", ". ", ".'a'a", '."\\', ".a" * 60 + ",", "." + " " * 50_000])
def test_looking_for_long_keys_is_quick(unit):
    with in_linear_time():
        assert parse_toml("#" + unit * (200_000 // len(unit)), "here") == {}


def test_a_runtimes_manifest_has_a_largest_size(folder):
    with pytest.raises(InvalidArgumentError, match=r"runtime\.toml is over 64 KiB"):
        load_runtime(folder, runtime_with("#" * 66_000))
    assert load_runtime(folder, runtime_with("#" * 65_000)).name == "a"


def test_a_scripts_header_has_a_largest_size():
    with pytest.raises(InvalidArgumentError, match="header is over 64 KiB"):
        _inline("# /// script\n" + "# # A comment.\n" * 6000 + "# ///")


@pytest.mark.parametrize("pattern", ["(", "a{99999999999999999999}", "(" * 2000, "(?a)(?u)"])
def test_a_pattern_that_does_not_compile(folder, pattern):
    line = f"packages = {{index = 'a', fetch = ['a'], pattern = '{pattern}'}}"
    with pytest.raises(InvalidArgumentError, match="not a regular expression"):
        load_runtime(folder, runtime_with(line))


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ('command = ["a", "\\u0000"]', "NUL"),
        ('compile = [""]', "program"),
        ('env = {"a=b" = "c"}', "variable"),
        ('packages = {index = "a", pattern = "a", fetch = ["a"], env = {"" = "c"}}', "variable"),
    ],
)
def test_what_no_process_could_be_started_with(folder, line, words):
    with pytest.raises(InvalidArgumentError, match=words):
        load_runtime(folder, runtime_with(line))


@pytest.mark.parametrize("value", ["nan", "-inf"])
def test_a_schema_holds_only_what_json_can(folder, value):
    with pytest.raises(InvalidArgumentError, match=r"tool\.toml.*no JSON form"):
        read_tool(folder, f"input_schema = {{maximum = {value}}}")


def test_an_empty_schema_file_does_not_turn_the_check_off(folder):
    (folder / "empty.json").touch()
    with pytest.raises(InvalidArgumentError, match="is empty"):
        read_tool(folder, 'input_schema = "empty.json"')


def test_a_schema_nested_by_many_dotted_keys(folder):
    opening = "{" + "a." * 30 + "a = "
    with pytest.raises(InvalidArgumentError, match=r"nested"):
        # Python 3.14 has the stack to read it, and then the schema's own limit refuses it.
        tool = read_tool(folder, f"input_schema = {opening * 100}1{'}' * 100}")
        Schema(tool.input_schema_json, "input_schema")


def nest(folder):
    for _ in range(70):
        (folder := folder / "a").mkdir()


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda folder: (folder / os.fsdecode(b"\xff.txt")).touch(), "not UTF-8"),
        (nest, "deep"),
    ],
    ids=["name", "depth"],
)
def test_an_odd_folder_is_refused(tmp_path, spoil, words):
    spoil(tmp_path)
    with pytest.raises(InvalidArgumentError, match=words):
        read_tool(tmp_path)


def test_a_loop_of_links_is_no_file(tmp_path):
    (tmp_path / "loop").symlink_to("loop")
    assert not read_tool(tmp_path).files


@pytest.mark.timeout(60)
@pytest.mark.parametrize("name", ["tool.toml", "lone.py"])
def test_a_pipe_is_not_waited_for(tmp_path, name):
    os.mkfifo(tmp_path / name)
    with pytest.raises(InvalidArgumentError, match=re.escape(f"{name} is not a regular file")):
        manifest.read_tool(tmp_path / name, MAX_SIZE)


@pytest.mark.parametrize("name", ["tool.toml", "lone.py"])
def test_a_huge_file_is_not_read(tmp_path, name):
    with open(tmp_path / name, "wb") as file:
        file.truncate(MAX_SIZE + 1)
    with pytest.raises(InvalidArgumentError, match="over the limit"):
        manifest.read_tool(tmp_path / name, MAX_SIZE)
