"""A session keeps its variables through an interrupt, a timeout, an exit and a huge value.

Python's cases are with its other tests, in tests/languages.
"""

import asyncio
from dataclasses import dataclass, replace

import pytest
from servers import eventually

from toolcell import Limits

pytestmark = [pytest.mark.full, pytest.mark.hosts("native", "confined")]


@dataclass(frozen=True)
class Language:
    keep: str  # Sets a variable to 1.
    spoil: str  # Sets it to 2.
    read: str
    log: str
    shell: str  # Runs COMMAND.
    endless: list[str]  # The first is a busy loop.
    exits: list[str]  # With the code in place of CODE.
    huge: list[str]


SLEEP = "await new Promise((resolve) => setTimeout(resolve, {}))".format
JAVASCRIPT = Language(
    keep="let x = 1",
    spoil="x = 2",
    read="x",
    log="console.log('now')",
    shell="require('child_process').execSync('COMMAND')",
    endless=[
        "while (true) {}",
        "await 0; for (;;);",
        "for (;;) try { do {} while (true) } catch {}",
        "for (const n of (function* () { for (;;) yield 1 })()) x = n",
        "const fib = (n) => n < 2 ? n : fib(n - 1) + fib(n - 2); fib(99)",
        "function tree(n) { return n && tree(n - 1) + tree(n - 1) }; tree(99)",
        "new (class { go(n) { return n && this.go(n - 1) + this.go(n - 1) } })().go(99)",
        "const go = function (n) { return n && go(n - 1) + go(n - 1) }; go(99)",
        f"setTimeout(() => {{ for (;;); }}); {SLEEP(1e6)}",
        SLEEP(1e6),
        "Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0)",
        "require('child_process').execSync('sleep 999')",
        "await require('util').promisify(require('child_process').exec)('sleep 999')",
    ],
    exits=[
        "process.exit(CODE)",
        "try { Deno.exit(CODE) } catch { x = 2 }",
        "await (async () => process.exit(CODE))().catch(() => { x = 2 })",
        f"setTimeout(() => process.exit(CODE)); {SLEEP(1e6)}",
    ],
    huge=["Array(1e6).fill(12345)", "'x'.repeat(5e7)", "({ text: 'x'.repeat(5e7) })"],
)
LANGUAGES = {
    "javascript": JAVASCRIPT,
    "typescript": replace(
        JAVASCRIPT, keep="let x: number = 1", endless=JAVASCRIPT.endless[:2], huge=["Array(1e6)"]
    ),
    "ruby": Language(
        keep="x = 1",
        spoil="x = 2",
        read="x",
        log="puts 'now'",
        shell="system('COMMAND')",
        endless=[
            "loop {}",
            "sleep",
            "loop { begin; sleep; rescue Exception; end }",
            "IO.pipe { |reader, _| reader.read }",
            "system('sleep 999')",
        ],
        exits=["exit CODE", "begin; exit CODE; rescue => e; x = 2; end"],
        huge=["Array.new(1_000_000) { |id| { id: id, name: id.to_s } }", "'x' * 50_000_000"],
    ),
    "php": Language(
        keep="$x = 1;",
        spoil="$x = 2;",
        read="$x",
        log="echo 'now'",
        shell="exec('COMMAND')",
        endless=[
            "while (true);",
            "sleep(999)",
            "while (true) try { sleep(999); } catch (Throwable) {}",
            "fgets(popen('exec sleep 999', 'r'))",
            "shell_exec('sleep 999')",
        ],
        exits=["exit(CODE)", "try { false or die(CODE); } catch (Throwable) { $x = 2; }"],
        huge=["range(1, 1_000_000)", "str_repeat('x', 50_000_000)"],
    ),
    "lua": Language(
        keep="local x = 1",
        spoil="x = 2",
        read="x",
        log="print('now')",
        shell="os.execute('COMMAND')",
        endless=[
            "while true do end",
            "while true do pcall(function() while true do end end) end",
            "coroutine.wrap(function() while true do end end)()",
            "while true do coroutine.resume(coroutine.create(function() repeat until nil end)) end",
            "while true do os.execute('sleep 999') end",
            "io.popen('sleep 999'):read('a')",
        ],
        exits=["os.exit(CODE)", "pcall(os.exit, CODE)", "coroutine.wrap(os.exit)(CODE)"],
        huge=[
            "local t = {} for n = 1, 1e6 do t[n] = { id = n, name = 'n' .. n } end return t",
            "('x'):rep(5e7)",
        ],
    ),
    "shell": Language(
        keep="x=1",
        spoil="x=2",
        read="echo $x",
        log="echo now >&2",
        shell="COMMAND",
        endless=[
            "while :; do :; done",
            "nap() { while :; do sleep 999; done; }; while :; do nap || true; done",
            "read -r line < <(sleep 999)",
            "sleep 999 | cat",
            "sleep 999 & wait",
            "set -euo pipefail; sleep 999",
        ],
        exits=[
            "exit CODE",
            "leave() { exit CODE; }; if leave; then x=2; else x=2; fi",
            "set -e; trap x=2 ERR; exit CODE",
            "readonly status; IFS=03 exit +0CODE",
        ],
        huge=["seq 1000000", "head -c 50000000 /dev/zero | tr '\\0' x"],
    ),
}
each_language = pytest.mark.parametrize("name", LANGUAGES)


def run_and_interrupt(session, source):
    """Interrupts the step when it first logs."""
    return session.run(source, on_log=lambda *_: session.interrupt())


@each_language
def test_an_interrupt_or_a_timeout_stops_the_step_and_keeps_the_variables(generous, name):
    language = LANGUAGES[name]
    with generous.session(name) as session:
        session.run(language.keep)
        for source in language.endless:
            result = run_and_interrupt(session, f"{language.log};\n{source};\n{language.spoil}")
            assert (result.error.type, result.session_ended) == ("Interrupted", False), source
            assert session.run(language.read).value == 1, source
        result = session.run(f"\n{language.endless[0]}", limits=Limits(timeout=0.3))
        assert (result.status, result.error.line) == ("timeout", None if name == "shell" else 2)
        assert session.run(language.read).value == 1


@each_language
async def test_an_interrupt_ends_the_wait_for_a_tool(generous, name):
    language = LANGUAGES[name]

    async def never(_):
        await session.interrupt()
        await asyncio.Event().wait()

    async with generous._async_copy() as twin, twin.session(name, tools={"f": never}) as session:
        await session.run(language.keep)
        call = "call_tool f" if name == "shell" else "call_tool('f')"
        assert (await session.run(f"{call};\n{language.spoil}")).error.type == "Interrupted"
        assert (await session.run(language.read)).value == 1


@each_language
def test_exit_ends_only_the_step(generous, name):
    language = LANGUAGES[name]
    with generous.session(name) as session:
        session.run(language.keep)
        for source in language.exits:
            step = f"\n{source};\n{language.spoil}"
            result = session.run(step.replace("CODE", "0"))
            assert (result.status, result.value) == ("ok", None), source
            error = session.run(step.replace("CODE", "3")).error
            assert (error.type, error.line) == ("ExitError", 2) and " 3" in error.message, source
            assert session.run(language.read).value == 1, source


@pytest.mark.hosts("native")
@each_language
def test_sigint_at_any_moment_keeps_the_session(generous, name):
    """A program of the session signals it while it reads, compiles, runs and replies."""
    language = LANGUAGES[name]
    storm = "trap '' INT; until [ -e go ]; do sleep 0.01; done; echo >began"
    storm += "; until [ -e stop ]; do kill -INT 0; sleep 0.002; done"
    with generous.session(name, files={"storm": f"({storm}) >/dev/null 2>&1 &"}) as session:
        session.run(language.keep)
        assert session.run(language.shell.replace("COMMAND", "bash storm")).ok
        eventually(lambda: "began" in session.run(language.read, files={"go": ""}).files)
        for _ in range(20):
            result = session.run(language.read)
            assert "Interrupt" in result.error.type if result.error else result.value == 1
        eventually(lambda: session.run(language.read, files={"stop": ""}).value == 1)


@pytest.mark.hosts("native")
@each_language
def test_a_huge_value_is_cut(generous, name):
    language = LANGUAGES[name]
    with generous.session(name, limits=Limits(result="1MiB")) as session:
        session.run(language.keep)
        for source in language.huge:
            result = session.run(source)
            assert result.ok and "value" in result.truncated, source
            assert 0 < len(result.preview) < 20_000
            assert session.run(language.read).value == 1


@pytest.mark.hosts("native")
@pytest.mark.parametrize(
    "source",
    [
        f"{SLEEP(200)}; n++",
        "setInterval(() => n++, 1); await new Promise(() => {})",
        "for (;;) { await require('fs/promises').stat('.'); n++ }",
        f"(async () => {{ while (true) try {{ {SLEEP(1)} }} finally {{ n++ }} }})(); {SLEEP(1e6)}",
    ],
)
def test_an_interrupted_javascript_step_does_not_go_on_in_the_next(generous, source):
    with generous.session("javascript") as session:
        assert not run_and_interrupt(session, f"var n = 0; console.log('now'); {source}").ok
        assert session.run(f"{SLEEP(50)}; var before = n; {SLEEP(300)}; n - before").value == 0


@pytest.mark.hosts("native")
def test_an_earlier_steps_exit_does_not_cut_a_javascript_step_short(generous):
    with generous.session("javascript") as session:
        session.run(
            "var go; new Promise((resolve) => (go = resolve)).then(() => process.exit()); 1"
        )
        session.run("var due; setInterval(() => due && process.exit(), 1); 1")
        assert session.run(f"go(); due = true; {SLEEP(20)}; 42").value == 42


@pytest.mark.hosts("native")
def test_javascript_survives_a_garbage_collection_just_as_a_step_ends(generous):
    churn = "for (let n = 0; n < 20; n++) x = Array(1e6).fill(n)"
    with generous.session("javascript") as session:
        session.run(f"var x; async function main() {{ await 0; {churn} }}")
        assert session.run("main(); 1").value == 1
        assert session.run("main(); throw new Error('mine')").error.message == "mine"


@pytest.mark.hosts("native")
def test_a_subshells_exit_trap_has_its_stderr_and_variables(generous):
    with generous.session("shell") as session:
        result = session.run("status=mine; (trap 'echo $status >&2' EXIT; exit 3); echo $?")
    assert (result.stderr, result.value) == ("mine\n", 3)


@pytest.mark.hosts("native")
def test_the_checks_in_javascript_leave_its_meaning_and_text(generous):
    function = "function f(n) { for (const a of [1]) try { while (n) return f(0) } catch {} }"
    steps = {
        f"{function}; String(f)": function,
        "var a = []; if (!a) for (;;) a.push(1); else a.push(2); a": [2],
        "a = []; up: for (const n of [1, 2]) for (;;) { a.push(n); continue up }; a": [1, 2],
        "var n = 0; do n++; while (n < 3) n": 3,
        "for await (const it of [4]) n += it\nawait Promise.reject(n).catch((it) => it)": 7,
        "({ while(n) { return n } }).while(4)": 4,
        "function g(n) { 'use strict'; return n ? g(0) : this === undefined }; g(1)": True,
        "var text = ''; for (let n = 0; n < 50; n++) text += 'x'.repeat(1e6)": None,
        "`while (${1}) {}` + /for (;;)/.source": "while (1) {}for (;;)",
    }
    with generous.session("javascript") as session:
        assert [session.run(source).value for source in steps] == list(steps.values())


@pytest.mark.hosts("native")
@pytest.mark.parametrize(
    ("library", "parent"),
    [("minitest/autorun", "Minitest::Test"), ("test/unit", "Test::Unit::TestCase")],
)
def test_rubys_tests_run_at_the_end_of_their_step(generous, library, parent):
    step = f"require '{library}'\nclass Sums < {parent}\n  def test_a = assert_equal(2, 1 + N)\nend"
    with generous.session("ruby") as session:
        passed = session.run("x = 1\n" + step.replace("N", "1"))
        assert passed.ok and "1 assertions, 0 failures" in passed.stdout
        failed = session.run(step.replace("N", "2"))
        assert failed.error.type == "ExitError" and "1 failures" in failed.stdout
        result = session.run("x")
        assert (result.value, result.stdout) == (1, "")


@pytest.mark.hosts("native")
def test_nodes_tests_run_in_a_step_and_in_a_script(generous):
    source = f"""import {{ describe, it, beforeEach }} from "node:test";
        import assert from "node:assert";
        describe("sums", () => {{
          let n;
          beforeEach(() => {{ n = N }});
          it("adds", async () => {{ {SLEEP(20)}; assert.equal(1 + n, 2) }});
          it.skip("waits", () => assert.fail());
        }});"""
    passing, failing = (source.replace("N", n) for n in "12")
    with generous.session("javascript") as session:
        session.run("let x = 1")
        for run in (session.run, lambda source: generous.run("javascript", source)):
            passed, failed = run(passing), run(failing)
            assert passed.ok and "✔ sums > adds" in passed.stdout
            assert failed.status == "error" and "✖ sums > adds" in failed.stdout
        error = session.run(failing).error
        assert (error.type, error.line) == ("AssertionError", 6)
        run_and_interrupt(session, "it('hangs', async () => { console.log(); " + SLEEP(1e6) + "})")
        assert session.run("Promise.reject(new Error('seen')); 1").error.message == "seen"
        assert session.run("x").value == 1


@pytest.mark.hosts("native")
def test_a_step_that_will_not_stop_is_killed(generous):
    with generous.session("javascript") as session:
        result = run_and_interrupt(session, "console.log('now'); /(a+)+$/.test('a'.repeat(99) + 0)")
    assert result.session_ended and "state is gone" in result.error.message
