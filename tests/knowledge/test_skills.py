import pytest

from toolcell import (
    Agent,
    AlreadyExistsError,
    Executor,
    InvalidArgumentError,
    Limits,
    Message,
    NotFoundError,
    Registry,
    ScriptedModel,
    Toolbox,
    ToolCall,
    tool,
)
from toolcell.condensing import Condense
from toolcell.skills import Skill, Skills

TEXT = """---
name: menus
description: Write a café’s menu.
tools: price, stock
context-strategy: Summarize
categories: [Food, no]
version: 1.10
author: Zoë
license: MIT
---
List the starters first.

---
Then the rest.
"""
LOAD = ToolCall("load_skill", {"name": "menus"})


@tool
def price() -> int:
    return 5


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


def front(description, more=""):
    return f"---\ndescription: {description}\n{more}---\nSteps."


def offered(request):
    return [each.name for each in request.tools]


def test_however_it_is_saved(tmp_path, saved):
    (tmp_path / "A.MD").write_bytes(saved(TEXT))
    assert list(Skills(tmp_path)) == [
        Skill(
            "menus",
            "Write a café’s menu.",
            "List the starters first.\n\n---\nThen the rest.",
            tools=["price", "stock"],
            context_strategy="summarise",
            categories=["Food", "no"],
            version="1.10",
            author="Zoë",
            metadata={"license": "MIT"},
        )
    ]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("# Title", "no front matter"),
        ("---\nname: a\n", "does not end"),
        ("---\nname: a\n---\n", "needs a description"),
        ("---\n- a\n---\n", "keys with values"),
        (front("Use when: asked"), "needs quotes.* at line 2"),
        (front("a", "description: b\n"), "there twice, at line 3"),
        (front("a", "tool: b\n"), 'Write "tools"'),
        (front("a", "tools: {a: b}\n"), "list of names"),
        (front("a", "tools:\n\t- b\n"), "there is a tab"),
        (front("a", "context_strategy: relevant\n"), 'Did you mean "relevance"'),
        (front("!!python/object/apply:os.getpid []"), "needs quotes"),
        (front("a", "x: &x [*x, *x]\n"), "expands to more than"),
    ],
)
def test_a_bad_file(tmp_path, text, cause):
    write(tmp_path, {"bad.md": text})
    with pytest.raises(InvalidArgumentError, match=rf"bad\.md: .*{cause}"):
        Skills(tmp_path)


def test_finding_skills(tmp_path):
    files = {
        "README.md": "About",
        "office/tax/skill.md": front("File taxes and invoices.", "category: Money\n"),
        "office/tax/notes.md": "No skill.",
        "invoices.md": front("Send an invoice by mail."),
    }
    write(tmp_path, files)
    (tmp_path / "office/circle").symlink_to("..")
    skills = Skills(tmp_path)
    assert [each.name for each in skills] == ["invoices", "tax"]
    assert skills.in_category("money") == [skills.get("tax")]
    assert [each.name for each in skills.search("taxes on the invoice")] == ["tax", "invoices"]
    assert skills.search("the weather") == []
    with pytest.raises(NotFoundError, match='Did you mean "tax"'):
        skills.get("taxes")
    with pytest.raises(NotFoundError, match="no skill at"):
        Skills(tmp_path / "none")
    with pytest.raises(AlreadyExistsError, match='two skills are named "tax"'):
        Skills(tmp_path, Skill("tax", "Again."))


def test_the_prompt_holds_only_the_description_until_it_is_loaded():
    model = ScriptedModel(ToolCall("load_skill", {"name": "menu"}), LOAD, "Done.", "Yes.", "No.")
    executor = Executor(
        registry=Registry(price, Skill("menus", "Food.", "Steps.", tools=["price"]))
    )
    agent = Agent("a", model, skills=["menus", Skill("other", "More.", "Hidden.")])
    run = executor.run_sync(agent, "Go.", context="Monday")
    executor.run_sync(agent, "Still?", history=run.messages, context="Monday")
    executor.run_sync(agent, "And in a new conversation?", context="Monday")

    first, _, loaded, continued, fresh = model.requests
    assert 'Did you mean "menus"' in run.tool_calls[0].content
    listing = "Skills:\n- menus: Food.\n- other: More.\n\n"
    for request in (first, fresh):
        assert request.instructions == f"{listing}Context:\nMonday"
        assert offered(request) == ["load_skill"]
    for request in (loaded, continued):
        assert request.instructions == f'{listing}The skill "menus":\nSteps.\n\nContext:\nMonday'
        assert set(offered(request)) == {"load_skill", "price"}


def test_a_skill_does_not_open_a_gate():
    model = ScriptedModel(LOAD, ToolCall("price"), "Done.")
    box = Toolbox("closed", [price], gate=lambda context: False)
    agent = Agent("a", model, tools=[box], skills=[Skill("menus", "Food.", tools=["price"])])
    assert "not allowed" in Executor().run_sync(agent, "Go.").tool_calls[1].content


def test_a_skills_tool_is_there_after_a_pause():
    guarded = tool(lambda: 5, name="price", needs_approval=True)
    model = ScriptedModel(LOAD, ToolCall("price"), "Done.")
    agent = Agent("a", model, skills=[Skill("menus", "Food.", tools=["price"])])
    paused = Executor(registry=Registry(guarded)).run_sync(agent, "Go.").paused
    run = Executor(registry=Registry(guarded)).run_sync(agent, paused.approve())
    assert run.tool_calls[0].value == 5


def test_a_skill_chooses_how_its_run_is_condensed():
    model = ScriptedModel(LOAD, "Done.")
    skill = Skill("menus", "Food.", "Step. " * 600, context_strategy="truncate")
    agent = Agent("a", model, skills=[skill], context_window=2000)
    history = [Message.user("word " * 100) for _ in range(10)]
    condenser = Condense(model=ScriptedModel())  # A summary would fail.
    Executor().with_interceptors(condenser).run_sync(agent, "Go.", history=history)
    assert len(model.requests[1].messages) < len(model.requests[0].messages) == 11
    assert skill.instructions in model.requests[1].instructions


@pytest.mark.full
def test_scripts_run_in_the_sandbox_with_the_folders_files(tmp_path, client):
    files = {
        "outside.txt": "private",
        "menus/SKILL.md": front("Food."),
        "menus/.env": "private",
        "menus/data/dish.txt": "soup",
        "menus/scripts/words.py": "WITH = 'with'",
        "menus/scripts/a.py": "import os, words\n"
        "if __name__ == '__main__':\n"
        "    print(open('data/dish.txt').read(), words.WITH, input())\n"
        f"    print([n for n in ('.env', 'link', '{tmp_path}/outside.txt') if os.path.exists(n)])\n"
        "    open('menu.txt', 'w').write('made')",
        "menus/scripts/b.sh": "sleep 60",
    }
    write(tmp_path, files)
    (tmp_path / "menus/link").symlink_to("../outside.txt")

    def script(name):
        return ToolCall("run_skill_script", {"skill": "menus", "script": name, "stdin": "$(id)"})

    def read(path):
        return ToolCall("read_skill_file", {"skill": "menus", "path": path})

    calls = [script("scripts/a.py"), script("scripts/b.sh"), read("data/dish.txt")]
    calls += [read(".env"), read("link"), read("../outside.txt"), script("../outside.txt")]
    skill = Skill.from_path(tmp_path / "menus", limits=Limits(timeout=4))
    agent = Agent("a", ScriptedModel(LOAD, calls, "Done."), skills=[skill])
    _, ran, slow, text, *refused = Executor(client).run_sync(agent, "Go.").tool_calls
    assert ran.result.stdout == "soup with $(id)\n[]\n", ran.content
    assert ran.files == {"menu.txt": b"made"}
    assert (slow.result.status, text.content) == ("timeout", "soup")
    assert ["there is no file" in each.content for each in refused] == [True] * 4


@pytest.mark.parametrize(
    ("name", "source"),
    [
        ("a.py", "import sys\nprint(sys.argv[1], open(__file__[:-4] + 'near').read())"),
        ("a.sh", 'echo "$1" "$(cat "$(dirname "$0")/near")"'),
        ("a.rb", 'puts "#{ARGV[0]} #{File.read("#{__dir__}/near")}" if __FILE__ == $0'),
        ("a.php", '<?php echo $argv[1], " ", file_get_contents(__DIR__ . "/near"), "\\n";'),
    ],
)
def test_a_script_runs_where_it_lies_and_its_arguments_stay_text(tmp_path, client, name, source):
    write(tmp_path, {"SKILL.md": front("Food.", "name: menus\n"), "my scripts/near": "by"})
    (tmp_path / "my scripts" / name).write_text(f"{source}\n", "utf-16", newline="\r\n")
    text = "é '\"$(id) #{1} %s\n\\"
    call = ToolCall(
        "run_skill_script", {"skill": "menus", "script": f"my scripts/{name}", "args": [text]}
    )
    agent = Agent("a", ScriptedModel(LOAD, call, "Done."), skills=Skills(tmp_path))
    ran = Executor(client).run_sync(agent, "Go.").tool_calls[1]
    assert ran.result.stdout == f"{text} by\n", ran.content


def test_a_script_in_a_language_with_no_arguments(tmp_path, client):
    write(tmp_path, {"SKILL.md": front("Food.", "name: menus\n"), "a.js": "console.log(6 * 7)"})
    asked = {"skill": "menus", "script": "a.js"}
    calls = [ToolCall("run_skill_script", asked | more) for more in ({}, {"args": ["x"]})]
    agent = Agent("a", ScriptedModel(LOAD, calls, "Done."), skills=Skills(tmp_path))
    _, ran, refused = Executor(client).run_sync(agent, "Go.").tool_calls
    assert ran.result.stdout == "42\n"
    assert "takes no arguments" in refused.content
