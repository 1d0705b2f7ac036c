"""The OpenAPI document allows a request if, and only if, the server takes its form."""

import json
import os
import random
import shutil
import subprocess
from functools import partial
from urllib.parse import quote

import jsonschema_rs
import pytest
from real_clients import client_environment
from servers import ROOT, Server, cannot_run
from web_clients import HTTP, http_address, http_client

from executor_server.config.hosts import HostRule
from executor_server.config.settings import parse_backend
from executor_server.model import files, grants, mounts, names, program
from executor_server.transports.http import bodies, openapi
from toolcell import InvalidArgumentError
from toolcell._shared import units
from toolcell.v1 import toolcell_pb2 as pb

pytestmark = pytest.mark.full

DOCUMENT = openapi.document()
# Lua has no packages, so no request can make the server fetch one.
LUA = {"language": "lua", "source": "function main(input) return input end"}
MANIFEST = "bmFtZSA9ICJtYWRlIgpleHRlbnNpb25zID0gWyIubWFkZSJdCmNvbW1hbmQgPSBbInNoIl0="


@pytest.fixture(scope="module")
def server():
    with Server(HTTP, "--prewarm=false", "--allow-runtimes") as server:
        server.client.register_tool("echo", **LUA)
        yield server
        assert "Traceback" not in server.log


@pytest.fixture(scope="module")
def http(server):
    with http_client(server) as http:
        assert http.get("/openapi.json").json() == DOCUMENT
        yield http


def allows(schema, value):
    return jsonschema_rs.is_valid(schema | {"components": DOCUMENT["components"]}, value)


def many(pattern, count):
    return [pattern.format(number) for number in range(count)]


def file(name):
    return {"files": {name: ""}}


LONG_PATH = "/".join(["x" * 204] * 5)
# A route, the rest of its body, a key or a function to put each value in, and then the values
# that are just inside and just outside each bound.
EDGES = [
    ("run", "limits.timeout", [5, 9.5, None, " 1.5 MIN\n", "9000ms"], [0, "0s", "1e3", "5 sec"]),
    ("run", "limits.cpu", [2**62, "9."+"0" * 20], [2**63, "9." + "0" * 21, "9.", True]),
    ("run", "limits.memory", [2**23, 1e8, "128MiB", ".5g"], [2**23 - 1, 1e8 + 0.5, "lots"]),
    ("run", "limits.memory", [2**62], [2**62 + 1, "0"]),
    ("run", "limits.scratch", [2**16, "64\u212a", 2**62], [2**16 - 1, "0.0k", "1x", 2**63]),
    ("run", "limits.processes", [1, 2.0, 2**62], [0, 1.5, "2", 2**62 + 1]),
    ("run", "limits.logs", [1, "1 bytes"], [0, "1 byte", "", "0", 2**62 + 1]),
    ("run", "limits.result", [100], [-1, "-1"]),
    ("run", "limits.files_out", [1], [0, "٣"]),
    ("run", "limits.other", [], [1]),
    ("run", "stdin_base64", ["", "YQ==", "YR==", "YWE=", "+/+/"], ["YQ", "YQ=", "a-_a", "YQ==\n"]),
    ("run", lambda both: {"stdin": both[0], "stdin_base64": both[1:]}, ["a"], ["aYQ=="]),
    ("run", "stdin", ["\0"], [None]),
    ("run", file, ["...", "a\n", ".a/..b", "x" * 255], ["", "..", "a/./b", "a/", "\0", "x" * 256]),
    ("run", file, [LONG_PATH, "a/" * 31 + "a"], [LONG_PATH + "x", "a/" * 32 + "a", "/a"]),
    ("run", "files", [{"a": "YQ=="}], [{"a": "!"}, dict.fromkeys(many("{}", 10_001), "")]),
    ("run", "preload", [["a"] * 33, many("a{}", 32)], [many("a{}", 33), ["a..b"], ["-a"]]),
    ("run", lambda url: {"preload": [url], "mounts": {"/a": "/b"}}, ["a:/b"], ["a://b"]),
    ("run", "network", [["*"] * 256, [" A.b.:65535"], ["a" * 299]], [["*"] * 257, ["a" * 300]]),
    ("run", "network", [["[::1]:00080"]], [["a:0"], ["a:65536"], ["[:::]"], ["http://a"]]),
    ("run", "dependencies", [["a"] * 100, [f" {'a' * 200} "]], [["a"] * 101, ["a" * 201], ["-e"]]),
    ("run", "secrets", [["_a"] * 256, ["a" * 128]], [["a"] * 257, ["1"], ["a" * 129]]),
    ("run", "tools", [["a.b"] * 256], [["a"] * 257, ["*"]]),
    ("run", lambda path: {"mounts": {path: "/a"}}, ["/é 😀", "/" * 1023 + "a"], ["a", "/\u202e"]),
    ("run", lambda path: {"mounts": {"/a": path}}, ["/" * 1024], ["/" * 1025, "", "/\n"]),
    ("run", lambda n: {"mounts": dict.fromkeys(many("/{}", n), "/a")}, [32], [33]),
    ("execute", lambda url: {"preload": [url], "mounts": {"/a": "/b"}}, [], ["a://b"]),
    ("execute", "name", ["", "a" * 128], ["-a", "a" * 129, "a\n"]),
    ("execute", "entry", ["", "ok?", "$", "größe", "नमस्ते"], ["1a", "a b", "$?", "a\u2028"]),
    ("execute", "input_as", ["", "value", "text", "fields"], ["Value", None]),
    ("execute", "input", [None, 2**200, {"a": []}], []),
    ("tools/{name}/call", "version", [None, 1, 1.0, 2**31 - 1], [0, 1.5, "1", 2**31, 2.0**31]),
    ("tools/{name}/call/batch", "concurrency", [0, 2.0, 2**32 - 1], [-1, 0.5, 2**32]),
    ("tools/{name}/call/batch", "items", [[]], [[{}] * 100_001, [{"items": []}]]),
    ("tools/{name}/rollback", "version", [1.0], [None, 0]),
    ("tools", "name", ["a"], [""]),
    ("tools", "source", ["return print"], ["", " \n"]),
    ("tools", "description", ["é" * 65_536], ["a" * 65_537]),
    ("tools", "source_name", ["", "a/b.lua"], ["../a.lua", "x" * 256, LONG_PATH + "x"]),
    ("tools", "setup", ["", "main"], ["a.b"]),
    ("tools", "input_schema", [None, True, {}], ["{}", [], 1]),
    ("tools", "version", [7, 7.0], [7.5]),
    ("runtimes", "files", [], [{"runtime.toml": "!"}]),
    ("runtimes", "files", [{"runtime.toml": MANIFEST}], [{}, {"runtime.toml": MANIFEST, "/": ""}]),
]  # fmt: skip
REST = {
    "run": LUA,
    "execute": LUA,
    "tools": LUA | {"name": "made", "replace": True},
    "tools/{name}/call/batch": {"items": [{}]},
    "runtimes": {"replace": True},
}


def with_value(place, value):
    if callable(place):
        return place(value)
    outer, _, inner = place.partition(".")
    return {outer: {inner: value} if inner else value}


def refuses_form(response):
    assert response.status_code < 500, response.text
    return response.status_code == 400 and "above this server's ceiling" not in response.text


@pytest.mark.parametrize(("route", "place", "good", "bad"), EDGES, ids=lambda each: str(each)[:20])
def test_the_edges_of_a_body(http, route, place, good, bad):
    content = DOCUMENT["paths"][f"/v1/{route}"]["post"]["requestBody"]["content"]
    for values, is_good in ((good, True), (bad, False)):
        for value in values:
            body = REST.get(route, {}) | with_value(place, value)
            if "dependencies" in body:  # The server does not have `allow_packages`.
                body["language"] = "python"
            response = http.post(f"/v1/{route}".format(name="echo"), json=body)
            assert allows(content["application/json"]["schema"], body) == is_good, value
            assert refuses_form(response) != is_good, (value, response.text)


FILE = "/v1/sessions/{name}/files/{path}"


@pytest.mark.parametrize(
    ("path", "name", "good", "bad"),
    [
        ("/v1/sessions/{name}", "name", ["_", "a" * 128], ["-", "é", "a" * 129]),
        (FILE, "path", ["a/b c?#%", LONG_PATH], ["a/../b", "/a", "x" * 256, LONG_PATH + "x"]),
        (FILE, "path", [f"/mnt/data/{LONG_PATH}"], [f"/mnt/data/{LONG_PATH}x", "/mnt/data/"]),
        ("/v1/calls", "tool", ["", "a"], ["-"]),
        ("/v1/calls", "before", ["", "f" * 24], ["F" * 24, "f" * 23]),
        ("/v1/calls", "limit", [1, 1000], [0, 1001]),
        ("/v1/calls", "status", ["ok"], ["OK", ""]),
        ("/v1/calls/{call_id}/wait", "timeout", ["0", "20", "1.5 s"], ["", "-1", "1e3"]),
        ("/v1/tools/{name}", "version", [1, 2**31 - 1], [0, 2**31]),
    ],
    ids=lambda each: str(each)[:20],
)
def test_the_edges_of_a_parameter(http, path, name, good, bad):
    parameters = DOCUMENT["paths"][path]["get"]["parameters"]
    (parameter,) = [each for each in parameters if each["name"] == name]
    for value in good + bad:
        parts, query = {"name": "echo", "call_id": "0" * 24}, {name: value}
        if parameter["in"] == "path":
            parts[name] = quote(query.pop(name), safe="")
        assert allows(parameter["schema"], value) == (value in good), value
        assert refuses_form(http.get(path.format(**parts), params=query)) == (value in bad), value


def test_a_body_that_needs_no_key_may_be_left_out(http):
    for path, is_needed in (("/v1/tools/{name}/call", False), ("/v1/run", True)):
        assert DOCUMENT["paths"][path]["post"]["requestBody"]["required"] == is_needed
        assert refuses_form(http.post(path.format(name="echo"))) == is_needed


def test_the_back_ends():
    """The server would refuse these for want of `allow_backend`, before it read their form."""
    for name in ("auto", "native", "docker", "confined", "vm", "Auto"):
        assert allows(field("NewTool", "backend"), name) == takes(
            partial(parse_backend, "it"), name
        )


def test_a_fraction_is_not_called_a_wrong_float(http):
    for version, words in ((1.5, "Expected `int`, got a fraction"), ("1", "`int | null`, got")):
        assert words in http.post("/v1/tools/echo/call", json={"version": version}).text


def test_a_runtime_that_is_not_text_is_refused_without_the_servers_path(http):
    response = http.post("/v1/runtimes", json={"files": {"runtime.toml": "/w=="}})
    assert response.json()["error"]["message"].startswith("runtime.toml is not UTF-8")


def test_a_batch_of_missing_versions_leaves_no_traceback(http, server):
    items = [{"version": 1000 + number} for number in range(20)]
    for _ in range(30):
        assert http.post("/v1/tools/echo/call/batch", json={"items": items}).status_code == 404
    assert "Traceback" not in server.log


def field(shape, *steps):
    schema = DOCUMENT["components"]["schemas"][shape]["properties"]
    for step in steps:
        schema = schema[step]
    return schema


def in_range(parse, text):
    """No pattern can bound the amount that a text stands for."""
    try:
        parse("it", text)
    except InvalidArgumentError as error:
        if "must be between" not in str(error):
            raise


ODD = [*"\n\r \0\x1c\x7f\x85\xa0\u2028\ufeff\u212aéſİ٣😀-.", ""]
NUMBERS = ["0", "1", "25", ".", ".5", "0" * 19]
GROUPS = ["1:", "fF:", "0:0:0:", ":", "::", "1", "abcde", "1.2.3.4", "01.2.3.4", "1.2.3.256"]
PORTS = [":0", ":1", ":000", ":6553", ":65", "5", "6", "0"]
# A text's schema, its parser, a template for it, and the pieces to fill that with.
TEXTS = {
    "size": (
        field("Limits", "logs", "anyOf", 1),
        partial(in_range, units.parse_size),
        "1{}",
        [*NUMBERS, *"kKMgTbBi", "ib", "Bytes"],
    ),
    "time": (
        field("Limits", "cpu", "anyOf", 1),
        partial(in_range, units.parse_duration),
        "{}",
        [*NUMBERS, *NUMBERS, *"sSmhd", "Min"],
    ),
    "host": (
        field("Run", "network", "items"),
        partial(HostRule.parse, what="it"),
        "{}",
        [*"aZ_*9", "*.", "a.", *PORTS],
    ),
    "address": (
        field("Run", "network", "items"),
        partial(HostRule.parse, what="it"),
        "[{}]",
        GROUPS * 10,
    ),
    "file": (field("Run", "files", "propertyNames"), files.check_name, "{}", [*"a/.", ".."] * 5),
    "name": (field("NewTool", "name"), names.check_tool_name, "{}", [*"aZ_9", "a" * 63] * 5),
    "entry": (
        field("Execute", "entry"),
        lambda text: program.entry_points("", text, ""),
        "{}",
        [*"aZ_9$!?", "é" * 63],
    ),
    "library": (
        field("Run", "preload", "items"),
        lambda text: program.check_preload([text], grants.NOTHING),
        "{}",
        [*"aZ_9@/:.", "a" * 63] * 3,
    ),
    "secret": (
        field("Run", "secrets", "items"),
        lambda text: grants.read_grants(pb.Grants(secrets=[text])),
        "{}",
        [*"aZ_9", "a" * 63] * 5,
    ),
    "mount": (
        field("Run", "mounts", "propertyNames"),
        partial(mounts.check_path, what="it"),
        "/{}",
        [*"a/"],
    ),
    "base64": (
        field("Run", "stdin_base64"),
        lambda text: bodies.decode(json.dumps({"stdin_base64": text}).encode(), bodies.RunItem),
        "{}",
        ["a", "+/", "YW", "YWFh", "=", "=="] * 10,
    ),
}
IN_NODE = """
const [schema, texts] = JSON.parse(require("fs").readFileSync(0));
const has = (pattern, text) => new RegExp(pattern, "u").test(text);
const allows = (text) => has(schema.pattern, text) && !(schema.not && has(schema.not.pattern, text))
  && !([...text].length > schema.maxLength);
console.log(JSON.stringify(texts.map(allows)));
"""


def node_allows(schema, texts):
    if not shutil.which("node"):
        cannot_run("this needs: apt-get install nodejs")
    given = json.dumps([schema, texts]).encode()
    return json.loads(subprocess.check_output(["node", "-e", IN_NODE], input=given))


def takes(parse, text):
    try:
        parse(text)
    except InvalidArgumentError:
        return False
    return True


@pytest.mark.parametrize("kind", TEXTS)
def test_a_pattern_means_in_ecmascript_what_its_parser_takes(kind):
    schema, parse, template, pieces = TEXTS[kind]
    chance = random.Random(1)
    texts = [
        template.format("".join(chance.choices(pieces + ODD, k=chance.randrange(7))))
        for _ in range(10_000)
    ]
    taken = [takes(parse, text) for text in texts]
    assert 100 < sum(taken) < len(texts) - 100
    in_rust = map(jsonschema_rs.validator_for(schema).is_valid, texts)
    verdicts = zip(texts, taken, node_allows(schema, texts), in_rust, strict=True)
    assert [each for each in verdicts if len(set(each[1:])) > 1] == []


def test_the_pattern_of_base64_does_not_overflow_on_a_large_file():
    assert node_allows(field("Run", "stdin_base64"), ["YWFh" * 5_000_000]) == [True]


@pytest.fixture(scope="module")
def schemathesis(server, tmp_path_factory):
    folder, url = tmp_path_factory.mktemp("schemathesis"), f"http://{http_address(server)}"
    checks = "not_a_server_error,status_code_conformance,content_type_conformance"
    variables = {
        "SCHEMATHESIS_HOOKS": str(ROOT / "tests/integrations/schemathesis_hooks.py"),
        "TOOLCELL_URL": url,
        "NO_PROXY": "127.0.0.1",
        "PYTHONHASHSEED": "0",
    }

    def run(document, *flags):
        (folder / "openapi.json").write_text(json.dumps(document))
        return environment.run(
            *("schemathesis", "run", "openapi.json", f"--url={url}", "--phases=fuzzing"),
            f"--checks={checks},response_schema_conformance,the_server_agrees",
            *("--seed=1", "--no-shrink", "--generation-database=none"),
            *("--suppress-health-check=all", "--warnings=off", *flags),
            env=variables,
            cwd=folder,
        )

    with client_environment("schemathesis") as environment:
        yield run


@pytest.mark.timeout(900)  # It takes half a minute, or many times that on a loaded machine.
def test_schemathesis_finds_no_disagreement(schemathesis, server):
    outcome = schemathesis(DOCUMENT, "--max-examples=12", *os.environ.get("FUZZ", "").split())
    assert outcome.returncode == 0, outcome.stdout + outcome.stderr
    assert "Traceback" not in server.log


def test_schemathesis_finds_a_missing_constraint(schemathesis):
    loose = json.loads(json.dumps(DOCUMENT))
    del loose["components"]["schemas"]["Step"]["properties"]["files"]["propertyNames"]
    outcome = schemathesis(loose, "--include-operation-id=run_step", "--mode=positive")
    assert outcome.returncode == 1 and "the server refused it: the file name" in outcome.stdout
