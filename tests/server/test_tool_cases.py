"""`toolcell test`."""

import pytest
from servers import ROOT, run_command

TOOL = """
import os
def main(input):
    if input == "raise":
        print("about to fail")
        raise ValueError("no good")
    if os.path.exists("in.txt"):
        open("out.txt", "wb").write(open("in.txt", "rb").read().upper())
    return sorted(os.listdir()) if input == "list" else input
"""

PASSING = """
[[case]]
input = { n = 1, day = 2024-02-01, word = "café" }
value = { word = "café", day = "2024-02-01", n = 1.0 }
[[case]]
value_json = "null"
[[case]]
input = "raise"
error = "ValueError: no good"
[[case]]
files = { "in.txt" = { path = "tool.test/in.txt" } }
files_out = { "out.txt" = "A\\n", "in.txt" = false }
[[case]]
name = "the cases are no part of the tool"
input = "list"
value = ["data.txt"]
"""

# Each case, and a part of what is said about it.
FAILING = {
    "input = [1, 2]\nvalue = [1, 3]": "   1,\n      -  3\n      +  2\n",
    "input = 1\nvalue = true": "-true\n      +1\n",
    "input = { a = 1, b = 2 }\nvalue = { a = 1 }": '+  "b": 2',
    "input = 0\nvalue_json = 'null'": "-null",
    "input = 'raise'": "expected ok, got error: ValueError: no good",
    "input = 'raise'\nerror = 'KeyError'": "about to fail",
    "input = 'raise'\nstatus = 'timeout'": "expected timeout, got error",
    "error = 'no good'": "expected an error, got ok",
    "files_out.x = true": "expected the file 'x', got none",
    "files.'in.txt' = 'a'\nfiles_out.'out.txt' = false": "the tool wrote it",
    "files.'in.txt' = 'a '\nfiles_out.'out.txt' = 'A'": "-'A'\n      +'A '",
}


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


@pytest.mark.full
def test_the_examples_pass_their_cases():
    outcome = run_command("test", ROOT / "examples/tools")
    assert outcome.returncode == 0, outcome.stdout + outcome.stderr
    assert outcome.stdout.endswith("6 passed, 0 failed\n") and "no cases: " in outcome.stdout


@pytest.mark.full
def test_one_tools_folder(tmp_path):
    files = {"tool.toml": 'name = "other"', "main.py": TOOL, "data.txt": ""}
    write(tmp_path, files | {"tool.test.toml": PASSING, "tool.test/in.txt": "a\n"})
    outcome = run_command("test", ".", cwd=tmp_path)
    assert outcome.returncode == 0, outcome.stdout + outcome.stderr
    assert outcome.stdout.startswith("ok    other: case 1\n") and "5 passed" in outcome.stdout


@pytest.mark.full
def test_each_failure_is_explained(tmp_path):
    cases = "".join(f"[[case]]\n{case}\n" for case in [*FAILING, ""])
    broken = {
        f"{name}/{file}": text
        for name, manifest in {"y": "name = 'x'\nlanguage = 'none'", "z": "descripton = ''"}.items()
        for file, text in {"tool.toml": manifest, "main.py": TOOL, "tool.test.toml": cases}.items()
    }
    outcome = run_command(
        "test", write(tmp_path, {"echo.py": TOOL, "echo.test.toml": cases} | broken)
    )
    assert outcome.returncode == 1
    assert outcome.stdout.endswith(f"1 passed, {len(FAILING) + 2} failed\n")
    _, y, z, *reports = outcome.stdout.split("FAIL ")
    assert "it is broken" in y and "descripton" in z
    for report, expected in zip(reports, FAILING.values(), strict=True):
        assert expected in report


@pytest.mark.full
def test_cases_that_have_no_tool_are_an_error(tmp_path):
    outcome = run_command("test", write(tmp_path, {"echo.py": TOOL, "ech.test.toml": "[[case]]"}))
    assert outcome.returncode == 2 and "ech.test.toml" in outcome.stderr


def test_a_misnamed_file_of_cases_is_not_passed_over(tmp_path):
    cases = dict.fromkeys(["t/tool.test.toml", "t/more.test.toml"], "[[case]]")
    outcome = run_command("test", write(tmp_path, {"t/tool.toml": "", "t/main.py": TOOL} | cases))
    assert outcome.returncode == 2 and "more.test.toml would not be run" in outcome.stderr


@pytest.mark.full
@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (None, "has no cases"),
        ("", "has no cases"),
        ("[[cases]]", 'Did you mean "case"'),
        ("[[case]]\n[[case]]\nvalu = 1", 'Did you mean "value"'),
        ("[[case]]\nstatus = 'timeot'", 'Did you mean "timeout"'),
        ("[[case]]\nvalue = 1\nerror = 'x'", "both a success and a failure"),
        ("[[case]]\nerror = ''", "error is empty"),
        ("[[case]]\ninput = 1\ninput_json = '1'", "both input and input_json"),
        ("[[case]]\nvalue = nan", "not valid JSON"),
        ("[[case]]\nfiles = { a.txt = 'x' }", "in quotes"),
        ("[[case]]\nfiles.a.path = 'absent'", "cannot read"),
    ],
)
def test_cases_that_cannot_be_run(tmp_path, text, cause):
    cases = {} if text is None else {"tool.test.toml": text}
    outcome = run_command("test", write(tmp_path, {"tool.toml": "", "main.py": TOOL} | cases))
    assert outcome.returncode == 2 and cause in outcome.stderr
