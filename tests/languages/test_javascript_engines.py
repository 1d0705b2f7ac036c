"""Which engine runs a program, and that the choice changes neither its answer nor its effects."""

import json
import subprocess
import uuid

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from toolcell import Limits

# The server sends a source that has this word straight to Deno.
FOR_DENO = "\n// globalThis"


def outcome(result):
    error = result.error and (result.error.type, result.error.message, result.error.line)
    return result.status, result.text, result.stdout, result.stderr, result.exit_code, error


@pytest.mark.parametrize("language", ["javascript", "typescript"])
@pytest.mark.parametrize(
    "source",
    [
        "function main(x) { return [x, 2n ** 70n, new Map([[1, new Set('ab')]])] }",
        "export default async ({ n }) => new Promise((done) => setTimeout(done, 1, n))",
        "const n = await Promise.resolve(1); export const main = () => n",
        "module.exports = { main: () => console.error('a', [1, { b: null }], new Date(0)) }",
        "class Oops extends Error {}\nfunction main() {\n  throw new Oops('no')\n}",
        "function main() {\n  Promise.reject(new RangeError('lost'))\n}",
        "const main = () => new Promise(() => {})",
        "const main = () => [(1234.5).toLocaleString('de'), Temporal.PlainDate.from('2024-02-29')]",
        "const main = () => Object.groupBy([1, 2, 3].values().drop(1), (n) => n % 2)",
        "function main() { try { null.a } catch (error) { console.log(error.message) } }",
    ],
)
def test_self_contained_code_stays_on_v8_and_deno_agrees(client, language, source):
    fast, real = (client.execute(language, source + end, {"n": 1}) for end in ("", FOR_DENO))
    assert (fast.engine, real.engine) == ("v8", "deno")
    assert outcome(fast) == outcome(real)


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ('Function("return this")()["pro" + "cess"].platform', "linux"),
        ('eval("Buf" + "fer").from("a")[0]', 97),
        ('(0, eval)("typeof fet" + "ch")', "function"),
        ('Object.getOwnPropertyNames(Function("return this")()).includes("Blob")', True),
        ('(() => { try { return btoa("a") } catch { return "caught" } })()', "YQ=="),
        ('(await eval("imp" + "ort(`node:path`)")).sep', "/"),
        ('module["requ" + "ire"]("path").sep', "/"),
        ("setTimeout(() => {}).hasRef()", True),
        ("typeof nowhere", "undefined"),
    ],
)
def test_a_global_that_no_scan_can_see_is_handed_over(client, expression, value):
    source = f"async function main() {{ console.log('once'); return {expression} }}"
    source += f" // {uuid.uuid4()}"
    for _ in range(2):  # The server remembers the first.
        logs = []
        result = client.execute("javascript", source, on_log=lambda _, text: logs.append(text))  # noqa: B023
        assert (result.error, result.value, result.engine) == (None, value, "deno")
        assert result.stdout == "".join(logs) == "once\n"


def test_a_handed_over_script_reads_all_its_input_and_writes_its_file_once(client):
    source = """
    const fs = eval("requ" + "ire")("fs");
    console.log(fs.appendFileSync("in.txt", fs.readFileSync(0)));
    """
    result = client.run("javascript", source, stdin="b", files={"in.txt": "a"})
    assert (result.engine, result.files) == ("deno", {"in.txt": b"ab"})


def test_new_typescript_runs_with_its_types_blanked_and_no_compile_step(client):
    source = f"function main(a: 1) {{ return String(main) }} // {uuid.uuid4()}"
    assert client.execute("typescript", source).value.startswith("function main(a   ) {")


def test_new_typescript_is_transpiled_by_the_deno_that_runs_it(client):
    source = f"""import fs from "node:fs"; // {uuid.uuid4()}
    export const main = (): string[] => fs.readdirSync("../compiled")
      .map((name) => fs.statSync(`../compiled/${{name}}`).mode & 0o100)"""
    assert client.execute("typescript", source).value == [0, 0]  # A compile step's are executable.


def test_typescript_that_asks_to_be_compiled_still_gets_its_files_and_input(client):
    source = f"""import fs = require("fs"); // {uuid.uuid4()}
    fs.appendFileSync("in.txt", fs.readFileSync(0))"""
    result = client.run("typescript", source, stdin="b", files={"in.txt": "a"})
    assert (result.error, result.files) == (None, {"in.txt": b"ab"})


@pytest.mark.parametrize(
    ("line", "engine"),
    [
        ("namespace A { export const b = 1 }", "v8"),
        ("btoa('a' as string)", "deno"),
        ("/** A. */ @((it: unknown) => it) class A {}; process.argv", "deno"),
        ("class A { accessor b = 1 }; btoa('a')", "deno"),
    ],
)
def test_typescript_that_turns_out_to_need_compiling_prints_once(client, line, engine):
    source, logs = f"console.log('once');\n{line} // {uuid.uuid4()}", []
    result = client.run("typescript", source, on_log=lambda _, text: logs.append(text))
    assert (result.error, result.engine) == (None, engine)
    assert result.stdout == "".join(logs) == "once\n"


@pytest.mark.parametrize("line", ["let a: = 1", "type A = [1 2]", "1 = 2", "if (f() = 1);"])
@pytest.mark.parametrize("end", ["", FOR_DENO])
def test_typescript_with_a_syntax_error_does_not_start(client, line, end):
    result = client.run("typescript", f"console.log('started');\n{line}{end}")
    assert (result.error.type, result.error.line, result.stdout) == ("CompileError", 2, "")


def test_a_tool_s_own_version_of_a_built_in_does_not_spoil_its_logs(client):
    source = """
    Array.prototype.map = function (f) { return Array.from(this, (item) => f(item)); };
    console.log([1, 2, 3, 4, 5, 6, 7]);
    """
    assert client.run("javascript", source).stdout == "[\n  1, 2, 3, 4,\n  5, 6, 7\n]\n"


@pytest.mark.parametrize("language", ["javascript", "typescript"])
def test_calls_that_copy_one_isolate_have_their_own_random_numbers(client, language):
    source = "const main = () => [Math.random(), Math.random()]"
    results = [client.execute(language, source) for _ in range(8)]
    assert {result.engine for result in results} == {"v8"}
    assert all(len(set(values)) == 8 for values in zip(*(r.value for r in results), strict=True))


def test_deno_s_own_exit_code_counts(client):
    assert client.run("javascript", "Deno.exitCode = 3").exit_code == 3


def test_a_language_with_one_engine_names_none(client):
    assert client.execute("python", "def main(x): return x").engine == ""


@pytest.mark.parametrize(
    ("files", "ending"),
    [
        ({}, "await new Promise((done) => setTimeout(done, 1));\nthrow new Error('late')"),
        ({"other.mjs": "await null;\nthrow new Error('late')"}, "import './other.mjs'"),
    ],
    ids=["own", "imported"],
)
def test_an_error_after_a_top_level_await_is_reported(client, files, ending):
    name = f"late_{uuid.uuid4().hex}"
    source = f"import 'node:fs';\nexport const main = () => 1;\n{ending}"
    client.register_tool(name, "javascript", source, files=files)
    error = client.call(name, limits=Limits(timeout=20)).error
    client.delete_tool(name)
    assert error.message == "late"


def js(parts, opening, closing):
    return parts.map(lambda items: opening + ", ".join(items) + closing)


TEXT = st.text("ab c'\"\n\\é", max_size=30).map(json.dumps)
KEYS = st.sampled_from(["a", "name", "longer_key", '"two words"', "0", "$"])
NUMBERS = st.one_of(st.integers(-999, 10**7).map(str), st.sampled_from(["-0", "1.5e21", "2n"]))
LEAVES = st.one_of(TEXT, NUMBERS, st.sampled_from(["null", "undefined", "true", "new Date(0)"]))
VALUES = st.recursive(
    st.one_of(LEAVES, js(st.lists(NUMBERS, min_size=7, max_size=120), "[", "]")),
    lambda inner: st.one_of(
        js(st.lists(inner, max_size=30), "[", "]"),
        js(st.lists(inner, max_size=5), "new Set([", "])"),
        js(st.lists(st.tuples(KEYS, inner).map(": ".join), max_size=6), "{", "}"),
        js(st.lists(js(st.tuples(LEAVES, inner), "[", "]"), max_size=4), "new Map([", "])"),
    ),
    max_leaves=40,
)


@pytest.mark.full
@settings(max_examples=60)
@given(VALUES)
def test_v8_logs_values_as_node_does(client, value):
    source = f"console.log([0], {value})"
    printed = subprocess.run(["node", "-e", source], capture_output=True, text=True, check=True)
    assert client.run("javascript", source).stdout == printed.stdout
