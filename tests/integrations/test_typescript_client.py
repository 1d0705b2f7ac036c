"""The example in examples/clients/typescript, generated from a running server."""

import json
import os
import re
import shutil
import subprocess

import pytest
from servers import ROOT, Server, cannot_run, run_command
from web_clients import HTTP, http_address

pytestmark = pytest.mark.full

EXAMPLE = ROOT / "examples/clients/typescript"
# It is compiled with the example. An `@ts-expect-error` fails if the next line has no error.
MORE = """
import { client, data, events, type Schemas } from "./client.js";

const unknown: Schemas["Result"]["value"] = Symbol();
// @ts-expect-error: a value is not `any`.
(result: Schemas["Result"]) => result.value.key;
// @ts-expect-error: it needs `source`.
() => client.POST("/v1/run", { body: { language: "lua" } });
// @ts-expect-error: there is no such form.
() => client.POST("/v1/execute", { body: { language: "lua", source: "", input_as: "json" } });

const tool = { params: { path: { name: "echo" } } };
const [source, input_schema] = ["function main(x) return x end", { minimum: 1 }];
await data(client.POST("/v1/tools", { body: { name: "echo", language: "lua", source, input_schema } }));
const fetched = await data(client.GET("/v1/tools/{name}", tool));
await data(client.POST("/v1/tools", { body: { ...fetched, source, replace: true } }));
console.log((await data(client.POST("/v1/tools/{name}/call", tool))).status);

const body = { concurrency: 1, items: [{ input: "é".repeat(200_000) }, { version: 99 }] };
const batch = await data(client.POST("/v1/tools/{name}/call/batch", { ...tool, body, parseAs: "stream" }));
try {
  for await (const { result } of events<Schemas["BatchResult"]>(batch)) console.log(result.value === body.items[0].input);
} catch (error) {
  console.log(String(error).includes("no version 99"));
}

const [route, params] = ["/v1/sessions/{name}/files/{path}", { path: { name: "s", path: "a b/é?#%2F$&" } }] as const;
await data(client.PUT("/v1/sessions/{name}", { params, body: { language: "lua" } }));
console.log((await data(client.PUT(route, { params, body: new Blob([]), bodySerializer: (it) => it }))).path);
console.log((await new Response(await data(client.GET(route, { params, parseAs: "stream" }))).blob()).size);
"""  # noqa: E501


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    if not (shutil.which("node") and shutil.which("npm")):
        cannot_run("the example needs: apt-get install nodejs npm")
    folder = tmp_path_factory.mktemp("typescript")
    made = shutil.ignore_patterns("node_modules", "dist", "package-lock.json", "toolcell.d.ts")
    copy = shutil.copytree(EXAMPLE, folder / "example", ignore=made)
    (copy / "more.ts").write_text(MORE)
    tokens = f"--tokens={folder}/tokens.toml"
    scopes = ["--scope=call", "--scope=run", "--scope=tools"]
    token = run_command("tokens", "new", "app", tokens, *scopes).stdout.strip()

    def run(command, status=0, token=token):
        variables = {"TOOLCELL_URL": f"http://{http_address(server)}", "TOOLCELL_TOKEN": token}
        outcome = subprocess.run(
            command.split(), cwd=copy, env=os.environ | variables, capture_output=True, text=True
        )
        assert outcome.returncode == status, outcome.stdout + outcome.stderr
        return outcome.stdout + outcome.stderr

    with Server(HTTP, tokens, f"--tools={ROOT}/examples/tools", "--prewarm=false") as server:
        run("npm install --no-audit --ignore-scripts --prefer-offline")
        run("npm run generate")
        run.example = run("npm start --silent")  # It compiles first, with `strict`.
        yield run


def test_a_call_a_session_a_file_and_a_stream(run):
    call, *rest = run.example.splitlines()
    assert json.loads(call.removeprefix("call: "))["product"] == 50
    assert rest == [
        "session: 42",
        "upload: data/in.bin 3",
        "download: 255 128 0",
        "stream:",
        "one",
        "two",
        "exit code: 0",
    ]


def test_a_long_line_a_failed_stream_and_an_empty_file_with_an_odd_name(run):
    assert run("node dist/more.js").splitlines() == ["ok", "true", "true", "a b/é?#%2F$&", "0"]


def test_a_refusal_is_thrown_with_its_message(run):
    assert re.search("Error: HTTP 401: .*token", run("node dist/main.js", status=1, token="wrong"))
