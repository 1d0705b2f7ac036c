"""What JavaScript and TypeScript add to the conformance table: fs, fetch, sessions and JSDoc."""

import base64
import gzip
import hashlib
import json
import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import pytest
from servers import Server

from toolcell import Limits

BYTES = bytes(range(256)) * 1000
BOTH = ["javascript", "typescript"]


class Site(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    meeting = threading.Barrier(8)

    def answer(self, body=b"", status=200, **headers):
        self.send_response(status)
        for name, value in ({"content_length": len(body)} | headers).items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(body if self.command != "HEAD" else b"")
        self.close_connection = True

    def do_GET(self):
        url = urlsplit(self.path)
        query = dict(parse_qsl(url.query))
        body = self.rfile.read(int(self.headers["content-length"] or 0))
        match url.path:
            case "/echo":
                headers = {name.lower(): value for name, value in self.headers.items()}
                seen = {"method": self.command, "body": body.decode("latin-1"), "query": query}
                self.answer(json.dumps(seen | headers).encode())
            case "/mirror":
                self.answer(body)
            case "/redirect":
                self.answer(
                    status=int(query.get("status", 302)), location=query.get("to", self.path)
                )
            case "/gzip":
                self.answer(gzip.compress(BYTES), content_encoding="gzip")
            case "/cut":
                self.answer(b"abc", content_length=10)
            case "/hints":
                self.wfile.write(b"HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n")
                self.answer(b"after")
            case "/meet":
                self.meeting.wait(20)
                self.answer(query["n"].encode())
            case "/socket":
                key = f"{self.headers['sec-websocket-key']}258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
                accept = base64.b64encode(hashlib.sha1(key.encode()).digest()).decode()
                upgrade = {"connection": "Upgrade", "upgrade": self.headers["upgrade"]}
                self.answer(b"\x81\x02hi", 101, sec_websocket_accept=accept, **upgrade)
            case "/stall":
                if "part" in query:
                    self.answer(b"abc", content_length=10)
                self.rfile.read(1)
            case _:
                self.answer(b"nothing here", 404)

    do_POST = do_PUT = do_HEAD = do_GET

    def log_message(self, *_):
        pass


class Listener(ThreadingHTTPServer):
    request_queue_size = 64


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    path = tmp_path_factory.mktemp("tls") / "site.pem"
    command = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=site -addext"
    names = "subjectAltName=IP:127.0.0.1"
    files = ["-out", path, "-keyout", path.with_suffix(".key")]
    subprocess.run([*command.split(), names, *files], check=True, capture_output=True)
    return path


@pytest.fixture(scope="module")
def sites(certificate):
    """Origins by name. Tools may reach all but `denied`."""
    servers = {name: Listener(("127.0.0.1", 0), Site) for name in ("a", "b", "tls", "denied")}
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, certificate.with_suffix(".key"))
    servers["tls"].socket = context.wrap_socket(servers["tls"].socket, server_side=True)
    for server in servers.values():
        threading.Thread(target=server.serve_forever, daemon=True).start()
    yield {
        name: f"{'https' if name == 'tls' else 'http'}://127.0.0.1:{server.server_port}"
        for name, server in servers.items()
    }
    for server in servers.values():
        server.shutdown()
        server.server_close()


@pytest.fixture(scope="module")
def hosts(sites):
    return [urlsplit(origin).netloc for name, origin in sites.items() if name != "denied"]


@pytest.fixture(scope="module")
def client(hosts):
    with Server("--prewarm=false", f"--allow-network={','.join(hosts)}") as server:
        yield server.client


def value_of(result):
    assert result.ok, result
    return result.value


# Files


def with_fs(client, body, **options):
    source = f'const fs = require("fs"), fsp = fs.promises; async function main() {{ {body} }}'
    return client.execute("javascript", source, **options)


def test_files_in_subfolders_keep_every_byte(client):
    body = """
    fs.mkdirSync("out/deep", { recursive: true });
    const bytes = await fsp.readFile("in/é.bin");
    await fsp.writeFile("out/deep/copy.bin", bytes.subarray(1));
    fs.appendFileSync("out/deep/copy.bin", "ff00", "hex");
    fs.writeFileSync("out/text.txt", "é😀");
    return [fs.readdirSync(".", { recursive: true }), fs.statSync("in/é.bin").size];
    """
    result = with_fs(client, body, files={"in/é.bin": BYTES})
    names = ["in", "out", "in/é.bin", "out/deep", "out/text.txt", "out/deep/copy.bin"]
    assert value_of(result) == [names, len(BYTES)]
    copy = BYTES[1:] + b"\xff\0"
    assert result.files == {"out/deep/copy.bin": copy, "out/text.txt": "é😀".encode()}


def test_files_are_moved_copied_and_removed(client):
    body = """
    fs.cpSync("a", "b", { recursive: true });
    fs.renameSync("b/c/one", "b/two");
    await fsp.copyFile("b/two", "three");
    fs.truncateSync("three", 2);
    fs.rmSync("a", { recursive: true });
    fs.rmSync("a", { force: true });
    fs.rmdirSync("b/c");
    const kinds = fs.readdirSync(".", { withFileTypes: true }).map((it) => [it.name, it.isFile()]);
    await new Promise((done) => fs.unlink("b/two", done));
    return [kinds, fs.existsSync("a"), fs.existsSync("b"), fs.statSync("b").isDirectory()];
    """
    result = with_fs(client, body, files={"a/c/one": "12345"})
    assert value_of(result) == [[["b", False], ["three", True]], False, True, True]
    assert result.files == {"three": b"12"}


def test_descriptors_and_streams(client):
    body = """
    const out = fs.createWriteStream("out.txt");
    const input = fs.createReadStream("in.txt");
    for await (const line of require("readline").createInterface({ input })) out.write(`<${line}>`);
    await new Promise((done) => out.end("!", done));
    const file = await fsp.open("out.txt", "r+");
    await file.write("X", 1);
    const { buffer } = await file.read(Buffer.alloc(4), 1, 3, 0);
    await file.close();
    const failure = await new Promise((done) => {
      fs.createReadStream("absent").on("data", done).on("error", done);
    });
    return [[...buffer], failure.code];
    """
    result = with_fs(client, body, files={"in.txt": "a\r\nb\n"})
    assert value_of(result) == [[0, *b"<X>"], "ENOENT"]
    assert result.files == {"out.txt": b"<X><b>!"}


@pytest.mark.parametrize(
    ("call", "code"),
    [
        ('fs.readFileSync("absent")', "ENOENT"),
        ('await fsp.readFile(".")', "EISDIR"),
        ('fs.mkdirSync("in.txt", { recursive: true })', "EEXIST"),
        ('fs.writeFileSync("in.txt", "", { flag: "wx" })', "EEXIST"),
        ('fs.writeFileSync("in.txt", { a: 1 })', "ERR_INVALID_ARG_TYPE"),
        ("fs.readFileSync()", "ERR_INVALID_ARG_TYPE"),
        ('fs.writeFileSync("/usr/a", "")', "EROFS"),
        ('fs.writeSync(3, "a")', "EBADF"),
        ('fs.cpSync(".", "inner", { recursive: true })', "ERR_FS_CP_EINVAL"),
    ],
)
def test_file_errors_have_the_codes_of_node(client, call, code):
    body = f"try {{ {call} }} catch (error) {{ return error.code }}"
    result = with_fs(client, body, files={"in.txt": "a"})
    assert (value_of(result), result.files) == (code, {})


# fetch


@pytest.fixture
def online(client, sites, hosts):
    def run(body, **options):
        source = f"async function main({{ a, b, tls, denied }}) {{ {body} }}"
        return client.execute("javascript", source, sites, **{"network": hosts} | options)

    return run


@pytest.mark.parametrize(
    ("body", "sent", "media_type"),
    [
        ('"é"', "Ã©", "text/plain;charset=UTF-8"),
        ("{ n: [1] }", '{"n":[1]}', "application/json"),
        ("Buffer.from([9, 0, 255]).subarray(1)", "\0ÿ", None),
        (
            'new URLSearchParams({ q: "a b" })',
            "q=a+b",
            "application/x-www-form-urlencoded;charset=UTF-8",
        ),
    ],
)
def test_fetch_sends_bodies(online, body, sent, media_type):
    init = f'{{ method: "post", body: {body}, headers: {{ "X-Key": "k" }} }}'
    seen = value_of(online(f"return (await fetch(new Request(`${{a}}/echo?q=é`, {init}))).json()"))
    assert (seen["method"], seen["x-key"], seen["query"]) == ("POST", "k", {"q": "é"})
    assert (seen["body"], seen.get("content-type")) == (sent, media_type)


def test_fetch_reads_responses(online):
    body = """
    const fs = require("fs");
    fs.writeFileSync("unzipped", await (await fetch(`${a}/gzip`)).bytes());
    const mirror = await fetch(`${a}/mirror`, { method: "PUT", body: fs.readFileSync("in") });
    fs.writeFileSync("clone", Buffer.from(await mirror.clone().arrayBuffer()));
    for await (const chunk of mirror.body) fs.appendFileSync("streamed", chunk);
    const missing = await fetch(`${a}/absent#part`);
    const head = await fetch(`${a}/absent`, { method: "HEAD" });
    return [
      missing.ok, missing.status, missing.statusText, missing.url === `${a}/absent`,
      await missing.text(), await missing.text().catch((error) => error.message),
      head.headers.get("Content-Length"), await head.text(),
      await (await fetch(`${a}/hints`)).text(),
    ];
    """
    result = online(body, files={"in": BYTES})
    read_twice = "Body already consumed"
    expected = [False, 404, "Not Found", True, "nothing here", read_twice, "12", "", "after"]
    assert value_of(result) == expected
    assert result.files == {"unzipped": BYTES, "clone": BYTES, "streamed": BYTES}


@pytest.mark.parametrize(
    ("status", "to", "expected"),
    [
        (302, "a", ["GET", "", "secret"]),
        (303, "b", ["GET", "", None]),
        (307, "a", ["POST", "data", "secret"]),
        (308, "b", ["POST", "data", None]),
    ],
)
def test_redirects_keep_credentials_within_an_origin(online, status, to, expected):
    body = f"""
    const init = {{ method: "POST", body: "data", headers: {{ Authorization: "secret" }} }};
    const response = await fetch(`${{a}}/redirect?status={status}&to=${{{to}}}/echo`, init);
    const seen = await response.json();
    const arrived = response.redirected && response.url === `${{{to}}}/echo`;
    return arrived && [seen.method, seen.body, seen.authorization];
    """
    assert value_of(online(body)) == expected


def test_a_redirect_can_be_left_to_the_tool(online):
    body = """
    const response = await fetch(`${a}/redirect?to=/echo`, { redirect: "manual" });
    return [response.status, response.headers.get("location")];
    """
    assert value_of(online(body)) == [302, "/echo"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("fetch(denied)", "toolcell: "),
        ('fetch(denied.replace("http", "https"))', "is not allowed"),
        ('fetch(denied, { method: "POST", body: new Uint8Array(1 << 23) })', "toolcell: "),
        ("fetch(`${a}/redirect?to=${denied}`)", "toolcell: "),
        ("fetch(`${a}/redirect`)", "number of redirects (20)"),
        ("fetch(`${a}/redirect?to=file:///a`)", "non HTTP(s) url"),
        ('fetch(`${a}/redirect`, { redirect: "error" })', "Encountered redirect"),
        ("fetch(tls)", "invalid peer certificate"),
        ("(await fetch(`${a}/cut`)).text()", "error reading a body"),
        ('fetch(a, { headers: { a: "b\\r\\nc: d" } })', "Invalid header value"),
        ('fetch(a, { method: "GET /" })', "Method is not valid"),
        ('fetch(a, { body: "a" })', "cannot have body"),
        ('fetch("/relative")', "Invalid URL"),
    ],
)
def test_fetch_rejects_with_the_reason_and_the_line(online, call, message):
    error = online(f"\n\nawait {call};").error
    assert (error.type, error.line) == ("TypeError", 3)
    assert message in error.message


def test_fetch_without_a_grant_says_what_to_list(online, hosts):
    error = online("await fetch(a)", network=[]).error
    assert f'no network. List "{hosts[0]}" in its `network`' in error.message


def test_https_trusts_the_named_certificates(online, certificate):
    body = """
    process.env.SSL_CERT_FILE = "site.pem";
    const seen = await (await fetch(`${a}/redirect?to=${tls}/echo?q=1`)).json();
    return [seen.query, `https://${seen.host}` === tls, await (await fetch(`${tls}/hints`)).text()];
    """
    result = online(body, files={"site.pem": certificate.read_bytes()})
    assert value_of(result) == [{"q": "1"}, True, "after"]


def test_a_websocket_reaches_a_granted_host(online):
    body = """
    const socket = new WebSocket(`${a.replace("http", "ws")}/socket`);
    return new Promise((done) => (socket.onmessage = socket.onerror = ({ data }) => done(data)));
    """
    assert value_of(online(body)) == "hi"


def test_fetches_run_side_by_side(online):
    """The site answers only when eight requests are waiting."""
    body = """
    const get = async (_, n) => Number(await (await fetch(`${a}/meet?n=${n}`)).text());
    return Promise.all(Array.from({ length: 64 }, get));
    """
    assert value_of(online(body)) == list(range(64))


def test_signals_stop_fetches_and_free_their_connections(online):
    body = """
    const name = (promise) => promise.catch((error) => error.name ?? error);
    const stall = () => name(fetch(`${a}/stall`, { signal: AbortSignal.timeout(200) }));
    const timedOut = [];
    // In all, more than a cell has connections.
    for (const length of [20, 20, 20]) {
      timedOut.push(...await Promise.all(Array.from({ length }, stall)));
    }
    const controller = new AbortController();
    const partial = await fetch(`${a}/stall?part=1`, { signal: controller.signal });
    setTimeout(() => controller.abort(), 10);
    const early = name(fetch(a, { signal: AbortSignal.abort("mine") }));
    return [new Set(timedOut), await name(partial.text()), await early];
    """
    assert value_of(online(body)) == [["TimeoutError"], "AbortError", "mine"]


def test_a_script_waits_for_its_fetch_but_not_for_the_timeout(client, sites, hosts):
    source = f"""
    fetch("{sites["a"]}/hints", {{ signal: AbortSignal.timeout(3_600_000) }})
      .then((response) => response.text()).then(console.log);
    """
    result = client.run("javascript", source, network=hosts)
    assert (result.ok, result.stdout) == (True, "after\n")


# Other tools


def test_call_tool_errors(client):
    source = """
    function failure(...call) {
      try { call_tool(...call); } catch (error) { return [error.name, error.status]; }
    }
    const main = () => [
      call_tool("echo"), failure("other"), failure("echo", () => {}), failure({ name: "echo" }),
    ];
    """
    result = client.execute("javascript", source, tools={"echo": lambda given: [given]})
    mistake = ["TypeError", None]
    assert value_of(result) == [[None], ["ToolError", "permission_denied"], mistake, mistake]


# Sessions

STEPS = [
    ("const a = 1, { b, c: [d] } = { b: 2, c: [3] }", None),
    ("class Box { size = a }\n[new Box().size, b, d]", [1, 2, 3]),
    ("let a = await Promise.resolve(10); new Box().size", 10),
    ("function a() { return 4 }\na()", 4),
    ("class a { static n = 5 }; a.n", 5),
    ("let a, b = 6; [typeof a, b]", ["undefined", 6]),
    ("const a = 7\nconst b = 8\na + b // the sum", 15),
    ("1; for (const n of [1]) n", None),
    ("if (a) 1\nelse 2", None),
    ("do { a } while (!a)\nb", 8),
    ("if (a) { const a = 0 }\n/const '/.test(`const '${`}` + '`'}`) && a / 7 / 1", 1),
    ("const f = function ()\n{ a }", None),
    ("`\nconst a = 1\nimport x from 'y'`", "\nconst a = 1\nimport x from 'y'"),
    ("import path, { join as glue } from 'node:path'\nimport * as all from 'fs'", None),
    ("[glue('a', 'b'), path.sep, typeof all.statSync]", ["a/b", "/", "function"]),
    ("const path = 'mine'; const crypto = require('crypto'); path", "mine"),
    ("let closed = 1; [closed, typeof crypto.createHash]", [1, "function"]),
    ("import path from 'path'; path.sep", "/"),
    ("export const e = 1; export default function g() { return e }\nexport { e as h }\ng()", 1),
    ("(async () => (await import('path')).sep)()", "/"),
    ("({ big: 2n ** 64n, set: new Set([1]) })", {"big": 2**64, "set": [1]}),
    ("g", "[Function: g]"),
    ("const loop = {}; loop.self = loop", "<ref *1> { self: [Circular *1] }"),
    (
        "function* count() { for (let n = 0; ; ) yield n++ }\nconst it = count(); typeof it",
        "object",
    ),
    ("class Map {}; class Set {}; const Symbol = 1, Promise = 2; [Symbol, Promise]", [1, 2]),
    ("", None),
]


@pytest.mark.parametrize("language", BOTH)
def test_a_session_is_like_a_notebook(client, language):
    with client.session(language) as session:
        for source, expected in STEPS:
            assert value_of(session.run(source)) == expected, source
        assert isinstance(value_of(session.run("it")), str)
        assert value_of(session.run("it.next().value")) == 0


@pytest.mark.parametrize("language", BOTH)
def test_errors_keep_the_state_and_name_the_line_of_their_step(client, language):
    failures = [
        ("\n\nconst n = fail();", "inner"),
        ("\n\nconst = 1;", ""),
        ("\n\nimport { nope } from 'fs'; nope", "nope"),
        ("\n\nimport absent from 'absent'", "dependencies"),
        ("\n\nimport pandas as pd", ""),
        ("\nawait 1;\nnull.a", "null"),
        ("\n\nawait new Promise(() => setTimeout(fail))", "inner"),
        ("\n\nPromise.reject(new Error('one')); Promise.reject(new Error('two')); 1", "one"),
    ]
    with client.session(language) as session:
        value_of(session.run("let kept = 0;\nfunction fail() { throw new Error('inner') }"))
        for count, (source, message) in enumerate(failures, 1):
            error = session.run(source).error
            assert message in error.message, source
            assert error.line == (None if "setTimeout" in source else 3), source
            assert value_of(session.run("++kept")) == count
        assert value_of(session.run("const n = 1; n")) == 1


def test_a_session_outlives_a_step_that_never_finishes(client):
    churn = "for (let n = 0; n < 300; n++) var kept = new Array(1e5).fill(n); kept[0]"
    with client.session("javascript") as session:
        assert "never settle" in session.run("await new Promise(() => {})").error.message
        assert value_of(session.run(churn)) == 299


def test_a_session_imports_its_files_and_takes_braces_as_an_object(client):
    module = "export let n = 0; export const add = () => n++;"
    with client.session("javascript", files={"lib/count.js": module}) as session:
        value_of(session.run("import { n, add } from './lib/count.js'"))
        assert value_of(session.run("add()\n{ n, twice: n * 2 }")) == {"n": 1, "twice": 2}
        assert value_of(session.run("(await import('./lib/count.js')).n")) == 1


def test_typescript_declarations_last(client):
    first = """
    import { type Stats, existsSync, Missing } from "node:fs";
    import type { Shape } from "no-such-package";
    import path = require("path");
    enum Colour { Red = 2 }
    namespace Space { export const n = 3; }
    const pick = <T,>(items: T[]): T => items[0]!;
    Space.n satisfies number
    """
    with client.session("typescript") as session:
        assert value_of(session.run(first)) == 3
        result = session.run("[existsSync('.'), path.sep, Colour.Red, Space.n, pick<number>([4])]")
        assert value_of(result) == [True, "/", 2, 3, 4]


def test_a_session_fetches_and_calls_tools_in_every_step(client, sites, hosts):
    step = f"call_tool('shout', await (await fetch('{sites['a']}/hints')).text())"
    with client.session("javascript", network=hosts, tools={"shout": str.upper}) as session:
        assert [value_of(session.run(step)) for _ in range(2)] == ["AFTER", "AFTER"]


def test_a_session_that_runs_out_of_memory_ends(client):
    with client.session("javascript", limits=Limits(memory="128MiB")) as session:
        result = session.run("const held = []; for (;;) held.push(new Array(1e5).fill(0.5))")
    assert (result.status, result.session_ended) == ("memory_limit", True)


# Descriptions


@pytest.mark.parametrize(
    ("source", "description"),
    [
        (
            "/** Top. */\n\n/**\n * Adds.\n * Fast.\n * @param x a\n */\nfunction main(x) {}",
            "Adds.\nFast.",
        ),
        (
            "/** Helps. */\nfunction mainly() {}\n/** Mail a@b.c */\nexport const main = () => 1",
            "Mail a@b.c",
        ),
        ("/** Default. */\nexport default async () => 1", "Default."),
        (
            "const a = 1;\n/** Named. */\nfunction run() {}\nmodule.exports = { main: run }",
            "Named.",
        ),
        ("#!/bin/node\n/** Top. */\nimport 'fs';\n/** @param x a */\nfunction main(x) {}", "Top."),
        ("/** @file Whole. */\nconst a = 1;\nfunction main() {}", "Whole."),
        ("/** Helps. */\nfunction help() {}\nfunction main() {}", ""),
    ],
)
@pytest.mark.parametrize("language", BOTH)
@pytest.mark.full
def test_the_description_comes_from_jsdoc(client, request, language, source, description):
    name = f"described_{abs(hash(request.node.name))}"
    assert client.register_tool(name, language, source).description == description
