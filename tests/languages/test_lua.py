"""What Lua adds to the conformance table: folders, sessions, descriptions and `http`."""

import json
from urllib.parse import quote

import pytest
from servers import Server
from web_origin import web_origin

REQUEST = "function main(options) return http.request(options) end"


@pytest.fixture(scope="module")
def origins(tmp_path_factory):
    with web_origin() as plain, web_origin(tmp_path_factory.mktemp("tls")) as secure:
        yield {"http": plain, "https": secure}


@pytest.fixture(scope="module")
def client(origins):
    allowed = ",".join(origin.host for origin in origins.values())
    flags = ("--prewarm=false", f"--allow-network={allowed}", "--allow-secrets=SSL_CERT_FILE")
    # A secret is the only way to give Lua a variable; this one makes it trust the test's server.
    with Server(*flags, env={"SSL_CERT_FILE": "/scratch/work/ca.pem"}) as server:
        yield server.client


@pytest.fixture
def online(client, origins):
    def execute(source, input, **options):
        network = [origin.host for origin in origins.values()]
        usual = {"network": network, "secrets": ["SSL_CERT_FILE"], "files": origins["https"].files}
        return client.execute("lua", source, input, **usual | options)

    return execute


def seen_by_origin(result):
    assert result.ok, result
    return json.loads(result.value["body"])


def test_a_tree_of_binary_files_is_copied(client):
    source = """
local lfs = require("lfs")
local function copy(from, to)
  assert(lfs.mkdir(to))
  for name in lfs.dir(from) do
    local path = from .. "/" .. name
    if lfs.attributes(path, "mode") == "file" then
      io.open(to .. "/" .. name, "wb"):write(io.open(path, "rb"):read("a")):close()
    elseif name ~= "." and name ~= ".." then
      copy(path, to .. "/" .. name)
    end
  end
end
function main()
  copy("in", "out")
  return { lfs.attributes("out/a.bin").size, { lfs.mkdir("out") }, lfs.attributes("none") == nil,
           lfs.mkdir("x") and lfs.rmdir("x"), lfs.chdir("out") and lfs.currentdir() }
end
"""
    tree = {"a.bin": bytes(range(256)), "é $(id)/deep/b": b"\r\n\0"}
    result = client.execute("lua", source, files={f"in/{n}": data for n, data in tree.items()})
    assert result.value == [256, [None, "File exists"], True, True, "/scratch/work/out"]
    assert result.files == {f"out/{name}": data for name, data in tree.items()}


def test_failures_of_the_host_are_lua_values(client):
    source = """
local lfs = require("lfs")
function main()
  local kinds = {}
  local function note(ok, first, second) kinds[#kinds + 1] = type(ok and second or first) end
  note(pcall(lfs.mkdir, "a\\0b"))
  note(pcall(lfs.mkdir, {}))
  note(pcall(lfs.dir, "none"))
  note(pcall(http.get, "http://["))
  note(xpcall(http.get, function(raised) return type(raised) == "string" and raised end, "x"))
  note(pcall(call_tool, "\\255"))
  local function deep() lfs.currentdir() return (("x"):gsub(".", deep)) end
  note(pcall(deep))
  return kinds
end
"""
    assert client.execute("lua", source).value == ["string"] * 5 + ["table", "string"]


@pytest.mark.parametrize(
    ("source", "description"),
    [
        ("-- Licence\n\n-- Adds one.\n-- Twice.\nfunction main() end", "Adds one.\nTwice."),
        ("--- Adds one.\n---@param n integer\nlocal function main(n) end", "Adds one."),
        ("local M = {}\n--[[\n  Adds one.\n--]]\nfunction M.main() end\nreturn M", "Adds one."),
        ("--[[ Other ]]\nlocal a = ({})[({ 1 })[1]]\nfunction main() end", ""),
        ("#!/usr/bin/env lua\nfunction main() error('called') end", ""),
    ],
)
def test_the_comment_above_the_entry_point_is_the_description(client, source, description):
    assert client.register_tool("described", "lua", source, replace=True).description == description


def test_steps_keep_their_locals_and_give_their_last_expression(client):
    steps = {
        "local n, unset <const> = 1": None,
        "local function bump() n = n + 1 return n end\nbump()": 2,
        "n = 10 bump()": 11,
        "local n\nn == nil": True,
        "local n = 1e-1 -- local m\n{ n = n }": {"n": 0.1},
        "local text = [[ end local ]] .. 'a\\'b'\n'<' .. text": "< end local a'b",
        "#text": 14,
        "do local n = 2 end for n = 1, 3 do end repeat local n = 4 until n\nn": 0.1,
        "global = math.max(1, 2)": None,
        "{ _G.global, _G.n == nil }": [2, True],
        "math.max(1,\n3) -- A comment": 3,
        "type\n  {}": "table",
        "if n then return 4 end": 4,
        "local guard <close> = setmetatable({}, { __close = function() closed = 5 end })": None,
        "closed": 5,
        "io.open('own.lua', 'w'):write('return 6'):close(); (require('own'))": 6,
        "": None,
    }
    with client.session("lua") as session:
        for step, value in steps.items():
            result = session.run(step)
            assert (result.error, result.value) == (None, value), step
        assert session.run("bump").value.startswith("function: ")
        assert session.run("{ f = bump }").value.startswith("{ f = function: ")


def test_an_error_has_the_line_of_its_own_step(client):
    with client.session("lua") as session:
        session.run("local function fail()\n  error('boom')\nend")
        error = session.run("local kept = 1\n\nfail()").error
        syntax = session.run("local kept = 2\nlocal b = = 2").error
        assert "No such file" in session.run("io.open('none')").error.message
        assert session.run("kept").value == 1
    assert (error.line, error.message) == (3, "step 1:2: boom")
    assert (syntax.type, syntax.line) == ("SyntaxError", 2)


@pytest.mark.parametrize("value", ["nil", "setmetatable({}, strict)"])
def test_a_session_outlives_what_it_does_to_debug(client, value):
    strict = "strict = { __index = function() error('undefined') end }"
    with client.session("lua") as session:
        assert session.run(f"{strict} debug = {value} setmetatable(_G, strict) kept = 1").ok
        seen = session.run("{ kept, type(rawget(_G, 'debug')) }").value
    assert seen == [1, "nil" if value == "nil" else "table"]


def test_a_tool_error_has_a_status_and_prints_well(client):
    source = """function main()
  local _, problem = pcall(call_tool, "a")
  return { problem.status, problem.message, tostring(problem), "<" .. problem .. ">" }
end"""
    status, message, text, joined = client.execute("lua", source).value
    assert (status, text, joined) == ("permission_denied", f"{status}: {message}", f"<{text}>")
    error = client.execute("lua", "function main()\n  call_tool('a')\nend").error
    assert (error.type, error.message, error.line) == ("ToolError", message, 2)


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_get_and_post(online, origins, scheme):
    source = """function main(url)
  local bytes = ("\\0\\255"):rep(200000)
  return {
    http.get(url .. "/é x?status=404", { headers = { ["X-Count"] = 1 } }),
    http.post(url, { json = { a = { 1 } } }),
    http.post(url .. "?mirror=1", { body = bytes }).body == bytes,
  }
end"""
    result = online(source, origins[scheme].url)
    assert result.ok, result
    got, posted, mirrored = result.value
    assert (got["status"], got["headers"]["content-length"]) == (404, str(len(got["body"])))
    got, posted = json.loads(got["body"]), json.loads(posted["body"])
    assert (got["path"], got["headers"]["x-count"]) == ("/%C3%A9%20x?status=404", "1")
    assert got["headers"]["host"] == origins[scheme].host
    assert bytes.fromhex(posted["body"]) == b'{"a":[1]}' and mirrored
    assert posted["headers"]["content-type"] == "application/json"


def test_credentials_stay_with_their_origin(online, origins):
    headers = {"Authorization": "a", "Cookie": "b", "X-Api-Key": "c", "Accept": "text/csv"}
    for end, kept in [
        (origins["https"], list(headers)),
        (origins["http"], ["X-Api-Key", "Accept"]),
    ]:
        url = f"{origins['https'].url}/?to={end.url}/end"
        result = online(REQUEST, {"url": url, "headers": headers})
        seen = seen_by_origin(result)["headers"]
        assert [name for name in headers if seen.get(name.lower()) == headers[name]] == kept
        assert result.value["url"] == f"{end.url}/end"


@pytest.mark.parametrize(
    ("status", "method", "body"), [(302, "GET", ""), (303, "GET", ""), (307, "POST", "61")]
)
def test_a_redirect_of_a_post(online, origins, status, method, body):
    url = f"{origins['http'].url}/?status={status}&to=/end"
    seen = seen_by_origin(online(REQUEST, {"url": url, "body": "a"}))
    assert (seen["method"], seen["body"], seen["path"]) == (method, body, "/end")


@pytest.mark.parametrize(("allowed", "denied"), [("http", "https"), ("https", "http")])
def test_a_denial_names_the_host(online, origins, allowed, denied):
    allowed, denied = origins[allowed], origins[denied]
    source = "function main(options) return select(2, pcall(http.request, options)) end"
    redirected = {"url": f"{allowed.url}/?to={denied.url}"}
    for options in (redirected, {"url": denied.url, "body": "x" * 5_000_000}):
        message = online(source, options, network=[allowed.host]).value
        assert message.startswith("http: toolcell:") and denied.host in message


def test_failures_say_what_is_wrong(online, origins):
    url = origins["http"].url
    for options, grants, words in [
        ({"url": url}, {"network": []}, "`network`"),
        ({"url": origins["https"].url}, {"secrets": []}, "certificate"),
        ({"url": f"{url}/?hang=1", "timeout": 0.2}, {}, "timed out after 0.2 s"),
        ({"url": f"{url}/?to={quote('#again')}"}, {}, "20 redirects"),
        ({"url": f"{url}/?to=file:///none"}, {}, "not an http"),
        ({"url": url, "headers": {"a": "b\r\nc: d"}}, {}, "Invalid header"),
        ({"url": url, "method": "GET / HTTP/1.1\r\n"}, {}, "method"),
        ({"url": url, "data": "x"}, {}, "no option data"),
        ({"url": url, "body": {}}, {}, "body must be a string"),
        ({}, {}, "give a url"),
    ]:
        result = online(REQUEST, options, **grants)
        assert result.error and words in result.error.message, result
