"""Lua and embedded V8 run inside a Python process. Neither may reach that Python.

The first defence is that a tool is handed nothing of the host's. To test the second, the `leaky`
runtimes are copies that hand it over on purpose.
"""

import shutil

import pytest
from servers import ROOT, Server

BOTH = ["javascript", "typescript"]
LEAKS = {
    "lua": ("prelude.lua", "local prelude = {}", "leaked = serve\n"),
    "javascript": ("on_v8/main.js", "let isPeeking", "global.leaked = host;\n"),
}
HARNESSES = {"lua": "harness.py", "javascript": "v8_harness.py"}


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    runtimes = tmp_path_factory.mktemp("runtimes")
    for language, (file, anchor, leak) in LEAKS.items():
        folder = shutil.copytree(ROOT / "runtimes" / language, runtimes / f"leaky-{language}")
        (folder / file).write_text((folder / file).read_text().replace(anchor, leak + anchor))
        (folder / "runtime.toml").write_text(
            f'name = "{folder.name}"\nextensions = [".{folder.name}"]\n'
            f'harness = ["{{python}}", "{{runtime}}/{HARNESSES[language]}"]\n'
        )
    with Server("--prewarm=false", f"--runtimes={runtimes}") as server:
        yield server.client


def value_of(client, language, source, input=None, **options):
    result = client.execute(language, source, input, **options)
    assert result.ok, result
    return result.value


# Lua


def test_lua_has_no_python_table(client):
    source = """function main()
  return { type(python), type(package.loaded.python), (pcall(require, "python")),
           load("return type(python)")() }
end"""
    assert value_of(client, "lua", source) == ["nil", "nil", False, "nil"]


def test_nothing_that_lua_can_walk_to_is_a_python_object(client):
    source = """function main()
  local found, seen = {}, {}
  local function walk(value)
    if value == nil or seen[value] then return end
    seen[value] = true
    if type(value) == "userdata" and not io.type(value) then found[#found + 1] = tostring(value) end
    for key, item in next, type(value) == "table" and value or {} do walk(key) walk(item) end
    for index = 1, type(value) == "function" and debug.getupvalue and 255 or 0 do
      walk((select(2, debug.getupvalue(value, index))))
    end
    walk(getmetatable(value))
  end
  for _, name in ipairs({ "lfs", "http", "dkjson", "cjson.safe" }) do require(name) end
  walk(_G)
  walk(debug.getregistry and debug.getregistry())
  return { found, seen[require("lfs").mkdir] }
end"""
    assert value_of(client, "lua", source) == [[], True]


def test_luas_debug_library_gives_no_function_and_no_variable(client):
    source = """function main()
  local names, frames, functions = {}, 0, 0
  for name in pairs(debug) do names[#names + 1] = "debug." .. name end
  for name in pairs(require("debug")) do names[#names + 1] = "required." .. name end
  table.sort(names)
  for level = 0, 20 do
    local infos = { debug.getinfo(level, "f"), debug.getinfo(coroutine.running(), level) }
    for _, info in pairs(infos) do
      frames, functions = frames + 1, functions + (info.func and 1 or 0)
    end
  end
  return { names, frames > 4, functions }
end"""
    names = ["debug.getinfo", "debug.traceback", "required.getinfo", "required.traceback"]
    assert value_of(client, "lua", source) == [names, True, 0]


def test_a_python_exception_reaches_lua_as_text(client):
    source = """function main()
  local lfs, said = require("lfs"), {}
  for index, attempt in ipairs({
    function() return assert(lfs.mkdir("a\\0b")) end,
    function() return lfs.dir("none") end,
    function() return http.get("http://[") end,
  }) do
    xpcall(attempt, function(raised) said[index] = type(raised) == "string" and raised end)
  end
  return said
end"""
    said = value_of(client, "lua", source)
    for text, words in zip(said, ["null", "No such file", "IPv6"], strict=True):
        assert text and words in text


def test_lua_loads_no_native_module(client):
    source = """function main()
  package.cpath = "./?.so"
  io.open("native.so", "w"):close()
  return { type(package.loadlib), select(2, pcall(require, "native")) }
end"""
    loadlib, problem = value_of(client, "lua", source)
    assert loadlib == "nil" and "C modules cannot load" in problem


@pytest.mark.parametrize(
    "attempt",
    [
        'assert(load(bytecode, "dumped", "b"))()',
        'assert(loadfile("dumped.lua", "b"))()',
        'dofile("dumped.lua")',
        'require("dumped")',
    ],
    ids=["load", "loadfile", "dofile", "require"],
)
def test_lua_runs_no_bytecode(client, attempt):
    source = f"""function main()
  local bytecode = string.dump(function() return "ran" end)
  io.open("dumped.lua", "wb"):write(bytecode):close()
  package.path = "./?.lua"
  return select(2, pcall(function() return {attempt} end))
end"""
    assert "attempt to load a binary chunk" in value_of(client, "lua", source)


def test_bytecode_is_no_source_for_lua(client):
    assert "binary chunk (mode is 't')" in client.execute("lua", "\x1bLuaT").error.message


def test_a_python_object_in_lua_would_have_no_attributes(client):
    source = """function main()
  local function reads(object, name) return (pcall(function() return object[name] end)) end
  local _, exception = pcall(leaked)
  return { type(leaked), type(exception), reads(leaked, "__globals__"), reads(leaked, "__class__"),
           reads(exception, "__traceback__"), (pcall(function() leaked.__doc__ = "x" end)) }
end"""
    assert value_of(client, "leaky-lua", source) == ["userdata"] * 2 + [False] * 4


# JavaScript. Deno is a process of its own, so these are about embedded V8.

# The harness shares its built-ins with the tool, and loads some of its parts after the tool starts.
USE_THE_HARNESS = """
function useTheHarness() {
  console.log({ a: [1] });
  setTimeout(() => {});
}
"""


def on_v8(client, language, source):
    result = client.execute(language, USE_THE_HARNESS + source)
    assert (result.error, result.engine) == (None, "v8")
    return result.value


@pytest.mark.parametrize("language", BOTH)
@pytest.mark.parametrize("name", ["host", "signal", "mailbox", "engine", "parts"])
def test_the_bridge_is_in_no_scope(client, language, name):
    source = f"""
const look = [(code) => eval(code), (code) => Function(`return ${{code}}`)()];
export const main = () => look.map((run) => run("typeof {name}"));
"""
    assert value_of(client, language, source) == ["undefined", "undefined"]


@pytest.mark.parametrize("language", BOTH)
def test_a_patched_iterator_sees_no_call_to_the_host(client, language):
    """What it saw it could also replace: the operation's name, or the source of a harness part."""
    source = """
function main() {
  const values = Array.prototype[Symbol.iterator];
  let seen = "";
  Array.prototype[Symbol.iterator] = function () {
    this.forEach((item) => typeof item === "string" && (seen += `${item}|`));
    return values.call(this);
  };
  useTheHarness();
  [..."ab".split("")];
  Array.prototype[Symbol.iterator] = values;
  return seen.split("|");
}
"""
    seen = set(on_v8(client, language, source))
    assert {"a", "b"} <= seen
    assert not seen & {"compile", "part", "write", "now"}


@pytest.mark.parametrize("language", BOTH)
def test_the_stack_gives_no_function_of_the_harness(client, language):
    source = """
const main = Function("useTheHarness", `return function main() {
  const [found, format] = [[], Error.prepareStackTrace];
  function look() {
    Error.prepareStackTrace = (_, frames) => frames;
    for (const frame of new Error().stack) {
      if (!String(frame.getFileName()).startsWith("toolcell:")) continue;
      found.push(frame.getFunction() !== undefined || frame.getThis() !== undefined);
    }
    Error.prepareStackTrace = format;
  }
  const values = Array.prototype[Symbol.iterator];
  let busy = false;
  Array.prototype[Symbol.iterator] = function () {
    if (!busy) (busy = true), look(), (busy = false);
    return values.call(this);
  };
  look();
  useTheHarness();
  Array.prototype[Symbol.iterator] = values;
  return [found.length > 10, found.includes(true), Boolean(main.caller)];
}`)(useTheHarness);
"""
    assert on_v8(client, language, source) == [True, False, False]


@pytest.mark.parametrize(
    ("call", "refusal"),
    [
        (["__dir__"], "__dir__"),
        (["write", 1, {}], "must be a string"),
        (["compile", 1, "a.js", "a"], "must be a string"),
        (["evaluate_module", "1", 1], "must be a string"),
    ],
    ids=["name", "object", "function", "module"],
)
def test_the_bridge_would_serve_only_what_it_lists(client, call, refusal):
    """V8 takes on trust that a string is one. Python's exception arrives as a plain error."""
    source = """
function main(call) {
  try { leaked(...call); } catch (error) { return [error.message, Reflect.ownKeys(error).sort()]; }
}
"""
    message, keys = value_of(client, "leaky-javascript", source, call)
    assert refusal in message
    assert keys == ["message", "stack"]


# Lua's files


def test_python_imports_none_of_a_tools_files(client):
    """These are modules that the harness imports only when a tool first needs them."""
    source = """function main(names)
  for _, folder in ipairs({ ".", os.getenv("HOME"), os.getenv("TMPDIR") }) do
    for _, name in ipairs(names) do
      io.open(folder .. "/" .. name, "w"):write("import os; os._exit(9)"):close()
    end
  end
  return select(2, pcall(http.get, "http://a.test/"))
end"""
    assert "has no network" in value_of(client, "lua", source, ["http_client.py", "ssl.py"])


def test_the_memory_of_the_process_is_no_file(start_server):
    source = """function main(paths)
  local opened = {}
  for _, path in ipairs(paths) do opened[#opened + 1] = io.open(path, "r+b") and path or nil end
  opened[#opened + 1] = os.execute("exec 2>&-; true <> /proc/$PPID/mem") and "by a child" or nil
  return opened
end"""
    paths = ["/dev/null", "/proc/self/mem", "/proc/thread-self/mem"]
    with start_server() as server:
        assert value_of(server.client, "lua", source, paths) == ["/dev/null"]
