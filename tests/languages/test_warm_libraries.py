"""Ruby's and PHP's warm imports: a program prints what the real interpreter prints for it."""

import shutil
import subprocess

import pytest
from servers import ROOT, eventually

pytestmark = pytest.mark.hosts("native", "confined")  # These runtimes have no image.

RUBY_LIBRARIES = {
    "plain.rb": "module Plain; RANDOM = Random.new; SEEDED = Random.new(7); end",
    "configured.rb": "module Configured; MODE = ENV.fetch('MODE', 'default'); end",
    "curious.rb": "module Curious; SEES_CSV = defined?(CSV); end",
    "patcher.rb": "class String; def shout = upcase; def swapcase = 'patched'; end; $patched = 1",
    # No parent can keep these.
    "prints.rb": "puts 'hello'",
    "exits.rb": "exit!(0) unless ENV['HURRY']",
    "hangs.rb": "sleep unless ENV['HURRY']",
    "draws.rb": "module Draws; TOKEN = rand; end",
    "threads.rb": "module Threads; WORKER = Thread.new { sleep }; end",
    "holds.rb": "module Holds; FILE = File.open(__FILE__); end",
    "mixes.rb": "module Mixes; def mixed = 1; end; String.include(Mixes)",
    "registers.rb": "require 'logger'; Logger::Formatter.instance_variable_set(:@seen, [])",
    "appends.rb": "require 'registers'; Logger::Formatter.instance_variable_get(:@seen) << 1",
}
WARM_RUBY = [
    *("plain", "configured", "curious", "patcher", "registers"),
    *("csv", "yaml", "erb", "digest", "digest/sha2", "securerandom", "bigdecimal"),
    *("bigdecimal/util", "logger", "matrix", "prime", "optparse", "pp", "tempfile", "minitest"),
]
COLD_RUBY = ["prints", "draws", "threads", "holds", "mixes", "appends"]
COLD_ON_NEWER_RUBY = {"yaml", "minitest"}

PHP_LIBRARIES = {
    "Shapes/autoload.php": r"""<?php
        spl_autoload_register(function ($class) {
            $file = __DIR__ . '/' . substr($class, strlen('Shapes\\')) . '.php';
            if (preg_match('/^Shapes.(?!Unlisted)/', $class) && is_file($file)) {
                $GLOBALS['read'][] = $class;
                require $file;
            }
        });""",
    "Shapes/Shape.php": "<?php namespace Shapes; interface Shape { function area(): int; }",
    "Shapes/Square.php": """<?php
        declare(strict_types=1);
        namespace Shapes;
        use InvalidArgumentException as Invalid;
        /** A square. */
        final class Square implements Shape {
            const PLACE = [__FILE__, __LINE__];
            function __construct(public int $side) { $side > 0 or throw new Invalid("{$side}"); }
            function area(): int { return $this->side ** 2; }
            function loose() { return strlen($this->side); }
        }""",
    "Shapes/Noisy.php": "<?php namespace Shapes; class Noisy {} echo 'loaded';",
    "Shapes/Broken.php": "<?php namespace Shapes; class Broken implements Shape {}",
    "Shapes/Unlisted.php": "<?php namespace Shapes; class Unlisted {}",
    "Other/autoload.php": "<?php spl_autoload_register(function ($class) {});",
    "Quits/autoload.php": "<?php spl_autoload_register(function ($class) {}); exit;",
}
SHAPES = "require_once 'Shapes/autoload.php';"


def compiles(names):
    """A Ruby program that prints the libraries whose `require` compiles a file."""
    return f"""
        cold = []
        trace = TracePoint.new(:script_compiled) {{ cold << $name }}
        {"; ".join(f'$name = "{name}"; trace.enable {{ require "{name}" }}' for name in names)}
        print cold.uniq.join(" ")
    """


@pytest.fixture(scope="module")
def runtimes(tmp_path_factory):
    """Ruby and PHP under other names, with the libraries above installed."""
    folder = tmp_path_factory.mktemp("runtimes")
    for name, libraries in (("ruby", RUBY_LIBRARIES), ("php", PHP_LIBRARIES)):
        copy = shutil.copytree(ROOT / "runtimes" / name, folder / f"my{name}")
        for path, text in libraries.items():
            (copy / "libs" / path).parent.mkdir(parents=True, exist_ok=True)
            (copy / "libs" / path).write_text(text)
        lines = (copy / "runtime.toml").read_text().splitlines()[1:]
        taken = ("aliases", "mime_types", "extensions")
        manifest = "\n".join(line for line in lines if not line.startswith(taken))
        manifest = manifest.replace('["ruby",', '["ruby", "-I{runtime}/libs",')
        manifest = manifest.replace('"php",', '"php", "-d", "include_path={runtime}/libs",')
        head = f'name = "my{name}"\nextensions = [".my{name}"]\n'
        (copy / "runtime.toml").write_text(head + manifest)
    return folder


@pytest.fixture(scope="module")
def client(start_server, runtimes):
    with start_server(f"--runtimes={runtimes}") as server:
        yield server.client


def printed(client, language, source):
    result = client.run(f"my{language}", source)
    assert result.ok, result
    return result.stdout


@pytest.fixture(scope="module")
def ruby(client):
    printed(client, "ruby", compiles(WARM_RUBY + COLD_RUBY))
    eventually(lambda: printed(client, "ruby", compiles(["plain"])) == "", 90)
    assert set(printed(client, "ruby", compiles(WARM_RUBY)).split()) <= COLD_ON_NEWER_RUBY
    # The first line sends it to the warm parent.
    return lambda source: printed(client, "ruby", f"# require 'csv'\n{source}")


@pytest.fixture(scope="module")
def php(client):
    printed(client, "php", "require 'Other/autoload.php'; require 'Quits/autoload.php';")
    source = SHAPES + r"new Shapes\Square(1); echo count($read ?? []);"
    eventually(lambda: printed(client, "php", source) == "0", 90)
    return lambda source: printed(client, "php", f"<?php /* require 'Shapes/' */ {source}")


def real(command, source, folder):
    (folder / "program").write_text(source)
    outcome = subprocess.run([*command, folder / "program"], capture_output=True, text=True)
    assert outcome.returncode == 0, outcome
    return outcome.stdout


PHP_PROGRAMS = {
    "nothing is declared": r"""
        require 'Other/autoload.php';
        var_dump(class_exists('Shapes\Square'), getenv('TOOLCELL_IMPORTS'));
        try { new Shapes\Square(1); } catch (Error $error) { echo $error->getMessage(); }""",
    "classes appear when they are used": SHAPES
    + r"""
        var_dump(class_exists('Shapes\Square', false), preg_grep('/Square/', get_included_files()));
        var_dump((new Shapes\Square(3))->area(), interface_exists('Shapes\Shape', false));
        var_dump(require_once 'Shapes/Square.php', class_exists('Shapes\Unlisted'));""",
    "a class knows its file": SHAPES
    + r"""
        echo basename(Shapes\Square::PLACE[0]), Shapes\Square::PLACE[1];
        echo (new ReflectionClass('Shapes\Square'))->getDocComment();
        try { new Shapes\Square(0); } catch (Exception $error) { echo $error->getLine(); }
        try { (new Shapes\Square(1))->loose(); } catch (TypeError) { echo 'strict'; }""",
    "a file with other code": SHAPES + r"new Shapes\Noisy;",
    "a file that is required by name": SHAPES
    + r"require_once 'Shapes/Square.php'; echo (new Shapes\Square(2))->area();",
    "an autoloader of its own": r"""
        spl_autoload_register(fn () => eval('namespace Shapes; class Square { var $a = 1; }'));"""
    + SHAPES
    + r"var_dump((new Shapes\Square(2))->a);",
}


@pytest.mark.parametrize("name", PHP_PROGRAMS)
def test_php_prints_what_the_interpreter_does(php, runtimes, tmp_path, name):
    command = ["php", "-d", f"include_path={runtimes}/myphp/libs"]
    assert php(PHP_PROGRAMS[name]) == real(command, f"<?php {PHP_PROGRAMS[name]}", tmp_path)


def test_php_vets_only_files_on_the_include_path(runtimes, monkeypatch):
    monkeypatch.setenv("TOOLCELL_IMPORTS", "Shapes/autoload.php,Shapes,vet.php,Absent/autoload.php")
    command = ["php", "-d", "include_path=libs", "imports/vet.php"]
    assert subprocess.check_output(command, cwd=runtimes / "myphp") == b"Shapes/autoload.php\n"


def test_a_php_session_is_warm(client):
    def is_warm():
        with client.session("myphp") as session:
            assert session.run(r"class_exists('Shapes\Square')").value is False
            assert session.run(SHAPES + r"(new Shapes\Square(2))->area()").value == 4
            return session.run("isset($read)").value is False

    eventually(is_warm, 90)


def test_a_ruby_session_is_warm_and_still_sees_a_variable(client):
    def is_warm():
        with client.session("myruby") as session:
            assert session.run("defined?(CSV)").value is None
            cold = session.run(compiles(["csv"])).stdout
            session.run("ENV['MODE'] = 'set'")
            assert session.run("require 'configured'; Configured::MODE").value == "set"
            return not cold

    eventually(is_warm, 90)


RUBY_PROGRAMS = {
    "nothing is defined": """
        p defined?(CSV), defined?(YAML), defined?(StringIO), defined?(Digest), defined?(Plain)
        p defined?($CHILD_STATUS), $patched, "a".swapcase, Dir.respond_to?(:mktmpdir)
        p %i[prime? to_d to_yaml pretty_inspect shout].map { |name| 7.respond_to?(name) }
        p respond_to?(:BigDecimal, true), ARGV.respond_to?(:getopts), Object.ancestors
        p $LOADED_FEATURES.grep(/csv|psych/), $LOAD_PATH.grep(/matrix/), Gem.loaded_specs["prime"]
        p((CSV rescue $!.class), ENV["TOOLCELL_IMPORTS"])""",
    "only what it needs appears": """
        p require("yaml"), require("yaml"), require("stringio"), require("psych.rb")
        p defined?(StringIO), defined?(CSV), defined?(Forwardable), require("csv"), require("json")
        p require("bigdecimal"), "1".respond_to?(:to_d), require("bigdecimal/util"), "1.5".to_d""",
    "the libraries work": """
        %w[csv yaml erb digest logger matrix prime optparse pp tempfile].each { require _1 }
        p CSV.parse("a,b\n1,2", headers: true).map(&:to_h), [1, "a b"].to_csv, {a: [1]}.to_yaml
        p((YAML.load("a: [") rescue $!.class), ERB.new("<%= 1 + 1 %>").result)
        p Digest::SHA256.hexdigest("a"), Digest::MD5.hexdigest("a"), Matrix[[1, 2], [3, 4]].det
        p 1_000_003.prime?, Prime.first(3), ARGV.getopts("v"), [1].pretty_inspect
        p Tempfile.create { |file| file.write("abc") }, Integer.constants""",
    "tests run": """
        require "minitest"
        class Sum < Minitest::Test; def test_it = assert_equal(2, 1 + 1); end
        p Sum.new("test_it").run.passed?""",
    "a part that requires the whole": """
        require "minitest/test"
        p $LOADED_FEATURES.grep(%r{minitest/test.rb}).size""",
    "a class of its own": """
        class Matrix < Struct.new(:rows); end
        class Logger; def info = 1; end
        p Matrix.new(2).rows, Logger.instance_methods(false)""",
    "a class of its own, and then the library": """
        class Logger; def own = 1; end
        class StringIO; def own = 2; end
        p require("logger"), require("csv"), Logger.new(nil).own, StringIO.new("a").own
        p CSV.parse_line("1,2"), require("stringio")""",
    "a method of its own": """
        class Integer; def prime? = :own; end
        p 7.prime?, require("prime"), 7.prime?""",
    "a patch": """p require("patcher"), "a".shout, "a".swapcase, $patched""",
    "a variable before the require": """
        ENV["MODE"] = "set"
        require "configured"
        p Configured::MODE""",
    "a library that looks for another": """
        require "csv"
        require "curious"
        p Curious::SEES_CSV""",
    "a seed": """
        srand(1)
        %w[plain tempfile securerandom].each { |name| require name }
        p rand(1000), Plain::SEEDED.rand(1000)""",
    "a folder on the load path": """
        Dir.mkdir("own")
        File.write("own/erb.rb", "ERB = :own")
        $LOAD_PATH.unshift(File.expand_path("own"))
        p require("erb"), ERB""",
    "autoload": """
        autoload :CSV, "csv"
        p CSV.parse_line("1,2"), require("csv")""",
    "libraries with effects": """
        p "a".respond_to?(:mixed), require("registers")
        p Logger::Formatter.instance_variable_get(:@seen)
        %w[prints threads holds mixes appends].each { |name| require name }
        p Threads::WORKER.alive?, Holds::FILE.read(6)
        p Logger::Formatter.instance_variable_get(:@seen)""",
}
RUBY_PROGRAMS["loaded anew"] = "ENV['MODE'] = 'set'" + RUBY_PROGRAMS["the libraries work"]


@pytest.mark.parametrize("name", RUBY_PROGRAMS)
def test_ruby_prints_what_the_interpreter_does(ruby, runtimes, tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    command = ["ruby", f"-I{runtimes}/myruby/libs", "-rjson", "-rset", "-rtime"]
    assert ruby(RUBY_PROGRAMS[name]) == real(command, RUBY_PROGRAMS[name], tmp_path)


def test_ruby_loads_libraries_with_effects_in_each_call(ruby):
    assert ruby(compiles(COLD_RUBY)).split() == ["hello", *COLD_RUBY]


@pytest.mark.full
def test_a_ruby_library_that_hangs_or_exits_does_not_stop_the_parent(start_server, runtimes):
    with start_server(f"--runtimes={runtimes}") as server:
        printed(
            server.client, "ruby", "ENV['HURRY'] = '1'\n" + compiles(["hangs", "exits", "plain"])
        )
        eventually(lambda: printed(server.client, "ruby", compiles(["plain"])) == "", 90)


def test_a_ruby_parent_makes_its_trials_without_rubys_own_fork(runtimes, monkeypatch):
    """From Ruby 3.3 on, that gives the timer thread a new id, soon too high for a cell to start."""
    source = """
        %w[./libc ./warm_parent ./imports/imports ./imports/trial].each { |name| require name }
        def Process.fork = abort
        print Toolcell::Imports::Trial.run { ["ran"] }"""
    monkeypatch.setenv("TOOLCELL_SCRATCH", "/scratch")
    command = ["sh", "-c", 'ruby -rset -e "$0" 3<>/dev/null', source]
    assert subprocess.check_output(command, cwd=runtimes / "myruby") == b'["ran"]'


def test_ruby_calls_share_no_random_state(ruby):
    source = """
        %w[plain draws securerandom].each { |name| require name }
        puts Plain::RANDOM.rand, Draws::TOKEN, SecureRandom.hex"""
    assert len({line for _ in range(3) for line in ruby(source).split()}) == 9


def test_a_ruby_tools_own_file_comes_before_a_gem(ruby):
    source = """
        File.write("#{__dir__}/prime.rb", "Prime = 'own'")
        require "prime"
        print Prime"""
    assert ruby(source) == "own"


def test_with_the_setting_off_a_child_reports_nothing(start_server):
    source = 'require "csv"; print File.exist?("#{ENV["TOOLCELL_SCRATCH"]}/imports")'
    with start_server("--warm-imports=false") as server:
        assert server.client.run("ruby", source).stdout == "false"
