"""Workflows on graphon, which is Dify's engine, with only the endpoint and the key changed."""

import json
from pathlib import Path

import pytest
from real_clients import client_environment
from tenants import guarded
from web_clients import HTTP, http_address
from web_origin import one_package_index

pytestmark = pytest.mark.full

TEXT = "数据 é 🙂 '''\"\\ `${x}`\n"
SALES = "city,sales\n北京,3\nOslo,4\n北京,5\n"
TYPES = {str: "string", int: "number", dict: "object"}
PANDAS = """
import io
import numpy as np
import pandas as pd

def main(csv):
    totals = pd.read_csv(io.StringIO(csv)).groupby("city").sales.sum()
    return {"out": totals.to_dict() | {"all": int(np.sum(totals))}}
"""
HASH = """
const crypto = require("crypto");
function main({ text }) {
  console.error("a warning");
  return { out: crypto.createHash("md5").update(Buffer.from(text)).digest("hex") };
}
"""
WARNS = "import warnings\ndef main():\n  warnings.warn('old'); print('hi')\n  return {'out': 1}"
PY_ECHO, JS_ECHO = "def main(x): return {'out': x}", "function main({x}) { return {out: x} }"
PY_SIZE = "def main(x): return {'out': len(x)}"
JS_SIZE = "function main({x}) { return {out: x.length} }"
HEADER = '# /// script\n# dependencies = ["greeting>=1"]\n# ///\n'
GREETS = "import greeting\ndef main(): return {'out': greeting.WORD}"
LOOP = "{% for row in rows %}{{ row.name | upper }}={{ row.n }};{% endfor %}{{ text }}"


def code(language, source, **inputs):
    return {"node": {"type": "code", "code_language": language, "code": source}, "inputs": inputs}


def template(source, **inputs):
    return {"node": {"type": "template-transform", "template": source}, "inputs": inputs}


def python(body):
    return code("python3", f"def main():\n    {body}")


WORKING = {
    "pandas": (code("python3", PANDAS, csv=SALES), {"北京": 8, "Oslo": 4, "all": 12}),
    "require": (code("javascript", HASH, text="abc"), "900150983cd24fb0d6963f7d28e17f72"),
    "warning": (code("python3", WARNS), 1),
    "python text": (code("python3", PY_ECHO, x=TEXT), TEXT),
    "javascript text": (code("javascript", JS_ECHO, x=TEXT), TEXT),
    # Each character is six bytes of JSON, so this is over the default `logs`.
    "large output": (code("python3", PY_ECHO, x="数" * 390_000), "数" * 390_000),
    "python large input": (code("python3", PY_SIZE, x="x" * 2_900_000), 2_900_000),
    "javascript large input": (code("javascript", JS_SIZE, x="x" * 2_900_000), 2_900_000),
    "package": (code("python3", HEADER + GREETS), "hi"),
    "template": (template(LOOP, rows=[{"name": "é", "n": 1}], text=TEXT), f"É=1;{TEXT}"),
}
FAILING = {
    "python error": (python("x = {}\n    return x['é']"), "line 3, in main", "KeyError: 'é'"),
    "python syntax": (python("return {1:"), "line 2", "SyntaxError"),
    "javascript error": (
        code("javascript", "function main() {\n\n  null.x\n}"),
        "TypeError: Cannot read",
        "main.js:3:",
    ),
    "template error": (template("{{ a.b.c }}"), "'a' is undefined"),
    "exit": (python("import sys; sys.exit(3)"), "exited with code 3"),
    "memory": (python("bytearray(2**30)"), "MemoryLimit", "512 MiB"),
    "cut output": (python("return {'out': 'x' * 2**22}"), "over 4 MiB", "max_logs"),
    "too large an input": (code("python3", PY_SIZE, x="x" * 2**22), "raise max_source"),
    "wrong key": (python("pass") | {"key": "dify-sandbox"}, "status code 401"),
}


@pytest.fixture(scope="module")
def ended(tmp_path_factory):
    cases = {name: case for name, (case, *_) in (WORKING | FAILING).items()}
    for name, case in cases.items():
        kind = TYPES[type(WORKING[name][1])] if name in WORKING else "string"
        case["node"]["outputs"] = {"out": {"type": kind}}
    flags = [HTTP, "--http-apis=dify", "--max-source=4MiB", "--max-logs=4MiB", "--allow-packages"]
    folder, tokens = tmp_path_factory.mktemp("dify"), {"dify": {"scopes": ["run"]}}
    with (
        client_environment("dify", "3.12") as dify,
        one_package_index(folder, "greeting", "1.0", "WORD = 'hi'") as index,
        guarded(folder, *flags, index, tokens=tokens) as server,
    ):
        env = {"CODE_EXECUTION_ENDPOINT": f"http://{http_address(server)}", "no_proxy": "*"}
        env["CODE_EXECUTION_API_KEY"] = server.tokens["dify"]
        program = Path(__file__).with_name("dify_workflow.py")
        done = dify.run("python", program, env=env, input=json.dumps(cases))
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.parametrize("name", WORKING)
def test_a_node_gives_its_value(ended, name):
    assert not ended[name]["error"]
    assert list(ended[name]["outputs"].values()) == [WORKING[name][1]]


@pytest.mark.parametrize("name", FAILING)
def test_a_failed_node_says_why(ended, name):
    for part in FAILING[name][1:]:
        assert part in ended[name]["error"]
