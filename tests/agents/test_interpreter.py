"""The code interpreter, with the real server."""

import asyncio

import pytest
from scripting import scripted, told
from servers import eventually

from toolcell import (
    CodeInterpreter,
    CodeTool,
    Executor,
    Limits,
    RunContext,
    RunError,
    Toolbox,
    ToolCall,
    tool,
)
from toolcell.interceptors import Hooks


def code(source, **more):
    return ToolCall("run_code", {"code": source, **more})


def run_with(client, interpreter, *calls, **options):
    return Executor(client).run_sync(scripted(*calls, "done", tools=[interpreter]), "go", **options)


def test_the_model_sees_its_error_and_then_its_output(client):
    interpreter = CodeInterpreter(files={"in.txt": "abc"})
    fixed = "text = open('in.txt').read()\nprint(text)\nopen('out.txt', 'w').write(text[::-1])"
    run = run_with(client, interpreter, code("x = 1\n1 / 0"), code(fixed), code("x"), code("pass"))
    failed, worked, forgotten, silent = told(run)
    assert "ZeroDivisionError: division by zero (line 2)" in failed
    assert failed.count("Traceback") == 1
    assert worked == "stdout:\nabc\n\nFiles written: out.txt (3 bytes)"
    assert "NameError" in forgotten
    assert (silent, run.files) == ("It ran, and printed nothing.", {"out.txt": b"cba"})
    assert "Files there: in.txt" in interpreter.description


def test_only_the_languages_that_the_app_chose(client):
    calls = [
        code("puts 1", language="ruby"),
        code("console.log(2)", language="js"),
        code("echo 3", language="shell"),
        code("puts 4"),
        code("", language="ruby"),
    ]
    ruby, js, shell, unnamed, empty = told(run_with(client, CodeInterpreter([".rb", "js"]), calls))
    assert (ruby, js) == ("stdout:\n1\n", "stdout:\n2\n")
    assert 'no language "shell"' in shell
    assert "Choose from: javascript, ruby" in unnamed
    assert "code: it must be text" in empty


def test_a_near_miss_of_a_language_is_answered_with_a_question(client):
    (said,) = told(run_with(client, CodeInterpreter(["ruby", "js"]), [code("1", language="rubby")]))
    assert 'Did you mean "ruby"? Correct them' in said


def test_a_session_lasts_for_one_run(client):
    interpreter = CodeInterpreter(session=True)
    run = run_with(
        client, interpreter, [code("x = 20"), code("x += 1")], code("1 / 0"), code("x * 2")
    )
    assert (told(run)[3], run.tool_calls[3].value) == ("42", 42)
    assert "NameError" in told(run_with(client, interpreter, code("x")))[0]


def test_a_session_that_ends_is_reported_and_started_again(client):
    interpreter = CodeInterpreter(session=True, limits=Limits(timeout=1), files={"a": "kept"})
    look, die = "print('x' in dir(), open('a').read())", "import os; os.kill(os.getpid(), 9)"
    calls = map(code, ["x = 1", "while True: pass", look, die, look])
    _, slow, kept, ended, fresh = told(run_with(client, interpreter, *calls))
    assert "(timeout)" in slow and kept == "stdout:\nTrue kept\n"
    assert "The session has ended" in ended
    assert fresh == "stdout:\nFalse kept\n"


def test_a_resumed_run_is_told_that_its_session_is_new(client):
    interpreter = CodeInterpreter(session=True, needs_approval=True)
    agent = scripted(code("1"), "done", tools=[interpreter])
    paused = Executor(client).run_sync(agent, "go").paused
    assert "This is a new session" in told(Executor(client).run_sync(agent, paused.approve()))[0]


@pytest.mark.parametrize("cancel", [False, True])
async def test_a_session_ends_with_its_run(server, cancel):
    source = "import subprocess; nap = subprocess.Popen(['sleep', '218'])"
    napping = lambda: asyncio.to_thread(eventually, lambda: server.running("sleep 218"))

    async def finish(request):
        await napping()
        return "done"

    agent = scripted(
        code(source + "; nap.wait()" * cancel), finish, tools=[CodeInterpreter(session=True)]
    )
    running = asyncio.create_task(Executor(server.client).run(agent, "go"))
    if cancel:
        await napping()
        running.cancel()
    await asyncio.wait([running])
    assert running.cancelled() or running.result().output == "done"
    await asyncio.to_thread(eventually, lambda: not server.running("sleep 218"))


@tool(name="shop.price")
def price(item: str, context: RunContext) -> dict:
    """The price of an item."""
    return {"price": {"tea": 3}[item], "for": context.user}


@pytest.mark.parametrize("session", [False, True])
def test_code_calls_other_tools_through_the_pipeline(client, session):
    seen = []
    double = CodeTool("double", "ruby", "def main(x) = x * 2", input=int)
    source = """
tea = call_tool("shop.price", {"item": "tea"})
both = call_tool("calculate", {"a": tea["price"], "b": 1})["sum"]
print(tea["for"], call_tool("double", {"input": both}))
"""
    interpreter = CodeInterpreter(session=session, tools=[price, double, "calculate"])
    agent = scripted(code(source), "done", tools=[interpreter])
    executor = Executor(client).with_interceptors(Hooks(before_tool=seen.append))
    run = executor.run_sync(agent, "go", user="ann")
    assert told(run) == ["stdout:\nann 8\n"]
    assert [each.call.name for each in seen] == ["run_code", "shop.price", "calculate", "double"]
    assert len(run.tool_calls) == 4
    (offered,) = agent.model.requests[0].tools
    assert "\ntools.shop.price(*, item: str) -> " in offered.description
    assert "\n    The price of an item.\n" in offered.description


@pytest.mark.parametrize(
    ("language", "source", "signatures"),
    [
        (
            "python",
            "tools.double(tools.list_sizes()[0])",
            ["tools.list_sizes() -> list[int]", "tools.double(input: int, /) -> Any"],
        ),
        (
            "typescript",
            "const [[a], [b]] = await Promise.all([tools.list_sizes(), tools['list-sizes']()]);"
            "console.log(await tools.double(a))",
            ["tools.list_sizes(): Promise<Array<number>>", "await tools.NAME({field: value})"],
        ),
    ],
)
def test_code_calls_tools_by_their_signatures(client, language, source, signatures):
    def sizes() -> list[int]:
        return [4]

    double = CodeTool("double", "ruby", "def main(x) = x * 2", input=int)
    interpreter = CodeInterpreter(language, tools=[tool(sizes, name="list-sizes"), double])
    agent = scripted(code(source), "done", tools=[interpreter])
    assert told(Executor(client).run_sync(agent, "go"))[0].split()[-1] == "8"
    assert all(each in agent.model.requests[0].tools[0].description for each in signatures)


@pytest.mark.parametrize(
    ("call", "said"),
    [
        ('"erase", {}', "not allowed"),
        ('"pay", {}', "needs approval"),
        ('"shop.price", {"item": 1}', "item: Input should be a valid string"),
        ('"shop.price", {"item": "gin"}', "KeyError: 'gin'"),
        ('"calculate", {"a": 1, "b": 2}', "calculate"),
    ],
)
def test_code_gets_no_further_than_the_model_would(client, call, said):
    ran = []
    erase = Toolbox("admin", [tool(lambda: ran.append(1), name="erase")], gate=lambda _: False)
    pay = tool(lambda: ran.append(1), name="pay", needs_approval=True)
    agent = scripted(
        code(f"call_tool({call})"), "done", tools=[CodeInterpreter(tools=[erase, pay, price])]
    )
    (*_, result) = Executor(client).run_sync(agent, "go").tool_calls
    assert (result.ok, ran) == (False, [])
    assert said in result.result.error.message
    assert "erase" not in agent.model.requests[0].tools[0].description


def test_code_cannot_catch_an_error_that_ends_the_run(client):
    def stop() -> None:
        raise RunError("enough")

    with pytest.raises(RunError, match="enough"):
        run_with(
            client,
            CodeInterpreter(tools=[stop]),
            code("try: call_tool('stop', {})\nexcept Exception: pass"),
        )


def test_a_code_tool_can_call_a_function_of_the_apps(client):
    source = "def main(x): return call_tool('twice', x['n'])"
    made = CodeTool("outer", "python", source, tools={"twice": lambda n: n * 2})
    assert Executor(client).call_tool_sync(made, {"n": 4}).value == 8


def test_the_last_expression_and_advice_that_a_model_can_follow(client):
    sources = ["6 * 7", "import absent", "import urllib.request as r; r.urlopen('http://a.test')"]
    interpreter = CodeInterpreter(limits=Limits(timeout=1))
    run = run_with(client, interpreter, *map(code, sources), code("while True: pass"))
    answer, missing, offline, slow = told(run)
    assert answer == "42"
    assert "Nothing can be installed" in missing and "work without it" in offline
    assert "less to do" in slow
    assert not [text for text in told(run) if "`" in text or "toml" in text]


def test_no_file_of_a_run_replaces_another(client):
    writes = [code(f"open('a.txt', 'w').write('{text}')") for text in "1223"]
    run = run_with(client, CodeInterpreter(), *writes)
    assert run.files == {"a-1.txt": b"1", "a-2.txt": b"2", "a.txt": b"3"}
