"""A tool's `setup`, in each language but Python."""

import json
import re

import pytest
from servers import Server
from web_origin import web_origin

from toolcell import InvalidArgumentError, Limits

forking = pytest.mark.parametrize("language", ["ruby", "php", "lua"])


@pytest.fixture(scope="module")
def origin():
    with web_origin() as origin:
        yield origin


@pytest.fixture(scope="module")
def client(origin):
    flags = f"--allow-network={origin.host}", "--allow-secrets=API_KEY", "--allow-tools=double"
    with Server("--prewarm=false", *flags, env={"API_KEY": "swordfish-123"}) as server:
        yield server.client


def register(client, language, source, setup="load", name="tool", **options):
    """Returns a function that calls the tool."""
    client.register_tool(name, language, source, setup=setup, replace=True, **options)
    return lambda input=None, **options: client.call(name, input, **options)


LOAD = "async function load() { await new Promise((done) => setTimeout(done, 1)); n += 10 }"
PER_CALL = {
    "script": f"let n = 0\n{LOAD}\nfunction main() {{ return ++n }}",
    "module": f"let n = 0\nexport {LOAD}\nexport default () => ++n",
    "commonjs": "module.exports = { n: 0, load() { this.n += 10 }, main() { return ++this.n } }",
}


@pytest.mark.full
@pytest.mark.parametrize("engine", ["v8", "deno"])
@pytest.mark.parametrize(
    ("language", "style"), [*(("javascript", each) for each in PER_CALL), ("typescript", "module")]
)
def test_javascript_runs_setup_in_every_call(client, language, style, engine):
    call = register(client, language, PER_CALL[style] + "\n// process." * (engine == "deno"))
    assert [(each.value, each.engine) for each in (call(), call())] == [(11, engine)] * 2


def test_javascript_reports_a_setup_that_fails_or_is_missing(client):
    source = "function main() {}\nasync function load() {\n  throw new RangeError('no data')\n}"
    error = register(client, "javascript", source)().error
    assert (error.type, error.message, error.line) == ("RangeError", "no data", 3)
    with pytest.raises(InvalidArgumentError, match=r"no setup function: define escape\(\)"):
        register(client, "javascript", source, setup="escape")


# Each returns what setup kept in each kind of place, after adding 1, and its next line of a file.
STATE = {
    "ruby": """
TABLE = {}
local = 0
define_method(:next_local) { local += 1 }
def load
  puts "loading"
  $global, @member, TABLE[:n] = 10, 20, 30
  39.times { next_local }
  next_local
  $file = File.open("#{__dir__}/lines.txt").tap(&:gets)
  at_exit { puts "setup's exit" }
end
def main(step:)
  at_exit { puts "call's exit" }
  File.open("out.txt", "w").write("unclosed")
  [$global += step, @member += step, TABLE[:n] += step, next_local, $file.read.size]
end""",
    "php": """
class Cache { static $n; function __destruct() { echo "setup's destructor"; } }
function counter() { static $n = 29; return ++$n; }
function load() {
    global $n, $file, $cache;
    echo "loading";
    [$n, Cache::$n, $cache] = [10, 20, new Cache];
    counter();
    define("FORTY", 40);
    fgets($file = fopen(__DIR__ . "/lines.txt", "r"));
    register_shutdown_function(fn () => print "setup's exit");
}
function main(int $step) {
    global $n, $file, $out;
    register_shutdown_function(fn () => print "call's exit\\n");
    fwrite($out = fopen("out.txt", "w"), "unclosed");
    return [$n += $step, Cache::$n += $step, counter(), FORTY + 1, strlen(fread($file, 99999))];
}""",
    "lua": """
local n, cache, file = 0, {}, nil
local function load()
  print("loading")
  global, n, cache.n = 10, 20, 30
  numbers = coroutine.wrap(function() for i = 40, 50 do coroutine.yield(i) end end)
  numbers()
  file = io.open(package.searchpath("lines", (package.path:gsub("%.lua", ".txt"))))
  file:read()
end
---@param step integer
local function main(step)
  print("call's exit")
  io.open("out.txt", "w"):write("unclosed")
  global, n, cache.n = global + step, n + step, cache.n + step
  return { global, n, cache.n, numbers(), #file:read("a") }
end""",
}


def check_each_call_starts_from_setup(client, language):
    files = {"lines.txt": b"first\n" + b"x" * 50_000}
    call = register(client, language, STATE[language], files=files)
    for result in [call({"step": 1}) for _ in range(3)]:
        assert result.value == [11, 21, 31, 41, 50_000], result
        assert (result.stdout, result.files) == ("call's exit\n", {"out.txt": b"unclosed"})


@forking
def test_each_call_starts_from_what_setup_left(start_server, language):
    with start_server() as server:
        check_each_call_starts_from_setup(server.client, language)


OTHER_FORMS = {
    "a PhpTool's method": (
        "php",
        "class Counter extends PhpTool { private $n; private function load() { $this->n = 10; }"
        " function execute($input) { return ++$this->n; } }",
    ),
    "a PHP namespace": (
        "php",
        "namespace App; function load() { $GLOBALS['n'] = 10; }"
        " function main() { return ++$GLOBALS['n']; }",
    ),
    "a Lua module": (
        "lua",
        "local M = {}\nfunction M:load() self.n = 10 end\n"
        "function M:main() self.n = self.n + 1 return self.n end\nreturn M",
    ),
}


@pytest.mark.full
@pytest.mark.parametrize("form", OTHER_FORMS)
def test_setup_is_found_where_an_entry_point_would_be(client, form):
    call = register(client, *OTHER_FORMS[form])
    assert [call().value, call().value] == [11, 11]


RANDOM = {
    "ruby": """
OWN, FIXED = Random.new, Random.new(1)
def load = (srand(1); rand; OWN.rand; require "securerandom"; SecureRandom.hex)
def main = [FIXED.rand, rand, Random.rand, (1..30).to_a.shuffle, OWN.rand, SecureRandom.hex]""",
    "php": """
function load() { mt_srand(1); mt_rand(); @lcg_value(); }
function main() {
    $lcg = in_array(PHP_MINOR_VERSION, [2, 3]) ? lcg_value() : rand();
    return [1, mt_rand(), rand(), str_shuffle("abcdefghijklmnop"), random_int(0, 1 << 60), $lcg];
}""",
    "lua": """
local random, randomseed = math.random, math.randomseed
function load() randomseed(1) random() end
function main() return { 1, random(), math.random(0), randomseed() and random() } end""",
}


@pytest.mark.full
@forking
def test_each_call_has_its_own_random_numbers(client, language):
    call = register(client, language, RANDOM[language])
    fixed, *draws = zip(*(map(str, call().value) for _ in range(4)), strict=True)
    assert len(set(fixed)) == 1
    assert [len(set(draw)) for draw in draws] == [4] * len(draws)


# Each makes a temporary file in setup too, and returns the folder and a new file's path.
TEMPORARY = {
    "ruby": """
require "tempfile"
def load = main
def main = [ENV["TMPDIR"], Tempfile.create { |file| file.path }]""",
    "php": """
function load() { main(); }
function main() {
    fwrite(tmpfile(), "x");
    return [getenv("TMPDIR"), tempnam(sys_get_temp_dir(), "x")];
}""",
    "lua": """
function load() main() end
function main()
  assert(io.tmpfile():write(io.popen("echo x"):read()))
  return { os.getenv("TMPDIR"), os.tmpname() }
end""",
}


@pytest.mark.full
@forking
def test_temporary_files_are_in_the_calls_own_folder(client, language):
    result = register(client, language, TEMPORARY[language])().raise_for_status()
    folder, path = result.value
    assert (path.rpartition("/")[0], result.stderr) == (folder, "")


GRANTS = {
    "ruby": """
def load = $early = Net::HTTP.get(URI("URL"))
def main = [$early, Net::HTTP.get(URI("URL")), ENV["API_KEY"].size, call_tool("double", 4)]""",
    "php": """
function load() { define("EARLY", file_get_contents("URL")); }
function main() {
    return [EARLY, file_get_contents("URL"), strlen($_ENV["API_KEY"]), call_tool("double", 4)];
}""",
    "lua": """
function load() early = http.get("URL").body end
function main()
  return { early, http.get("URL").body, #os.getenv("API_KEY"), call_tool("double", 4) }
end""",
}


@pytest.mark.full
@forking
def test_a_call_has_its_grants(client, origin, language):
    client.register_tool("double", "lua", "function main(n) return 2 * n end", replace=True)
    source = GRANTS[language].replace('"URL"', f'"{origin.url}/rates"')
    grants = {"network": [origin.host], "secrets": ["API_KEY"], "tools": ["double"]}
    call = register(client, language, source, **grants)
    for *pages, secret, doubled in [call().raise_for_status().value for _ in range(2)]:
        assert [json.loads(page)["path"] for page in pages] == ["/rates"] * 2
        assert (secret, doubled) == (13, 8)


# `work` fails on line 2, from line 3 in setup or from line 4 in a call.
FAILING = {
    "ruby": "\ndef work = BODY\ndef load = work && 1\ndef main = work && 1\ndef idle = 1",
    "php": "\nfunction work() { BODY; }\nfunction load() { work(); }\n"
    "function main() { work(); }\nfunction idle() {}",
    "lua": "\nfunction work() BODY end\nfunction load() work() end\n"
    "function main() work() end\nfunction idle() end",
}
RAISE = {"ruby": 'raise("no data")', "php": 'throw new Error("no data")', "lua": 'error("no data")'}
SPIN = {"ruby": "loop {}", "php": "while (true) {}", "lua": "while true do end"}


@pytest.mark.full
@forking
def test_errors_have_the_tools_own_frames(client, language):
    source = FAILING[language].replace("BODY", RAISE[language])
    for setup, caller in (("load", "3"), ("idle", "4")):
        error = register(client, language, source, setup, name=f"{language}_{setup}")().error
        assert "no data" in error.message and error.line == 2
        assert re.findall(r"[\s/]\w+\.(?:rb|php|lua)[:(](\d+)", error.traceback)[-2:] == [
            "2",
            caller,
        ]
    with pytest.raises(InvalidArgumentError, match=r"no setup function: define print\(\)"):
        register(client, language, source, "print", name=f"{language}_idle")


@pytest.mark.full
def test_a_setup_that_runs_out_of_time_says_where_it_was():
    with Server("--prewarm=false", "--setup-timeout=2") as server:
        for language, body in SPIN.items():
            source = FAILING[language].replace("BODY", body)
            result = register(server.client, language, source, name=language)()
            assert (result.status, result.error.line) == ("timeout", 2)
            assert "work" in result.error.traceback


# Each holds about 100 MB of small objects, with gaps between them. A call makes enough garbage for
# a collection, and returns how many KiB it shared before and after.
LARGE = {
    "ruby": """
def shared = File.read("/proc/self/smaps_rollup")[/Shared_Dirty: *(\\d+)/, 1].to_i
def load = $rows = Array.new(600_000) { |n| ["a name that is too long to embed #{n}", n] }
def main
  before, collections = shared, GC.count
  [$rows, "some garbage that is too long to embed #{before}"] while GC.count < collections + 2
  [before, shared]
end""",
    "php": """
function shared() {
    preg_match('/Shared_Dirty: *(\\d+)/', file_get_contents("/proc/self/smaps_rollup"), $found);
    return (int) $found[1];
}
class Row { function __construct(public $name, public $next = null) {} }
function load() { for ($n = 0; $n < 900000; $n++) $GLOBALS["rows"][] = new Row("name $n"); }
function main() {
    $before = shared();
    for ($n = 0; $n < 200000; $n++) $kept[] = $row = new Row($GLOBALS["rows"]);
    return [$before, shared()];
}""",
    "lua": """
local function shared()
  return tonumber(io.open("/proc/self/smaps_rollup"):read("a"):match("Shared_Dirty: *(%d+)"))
end
local rows = {}
function load() for n = 1, 600000 do rows[n] = { "name " .. n, n } end end
function main()
  local before = shared()
  for n = 1, 1500000 do local _ = { rows, n } end
  return { before, shared() }
end""",
}


@pytest.mark.full
@forking
def test_a_call_that_collects_garbage_copies_little_of_setups_data(client, language):
    call = register(client, language, LARGE[language], limits=Limits(timeout=30))
    before, after = call().raise_for_status().value
    assert before > 80 * 1024 and after > before * 2 / 3
