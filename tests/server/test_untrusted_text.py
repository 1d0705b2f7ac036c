"""A tool's text stays text in the server's log and on a terminal, and is said once."""

import pytest
from servers import Server, eventually, run_command

HOSTILE = "raise ValueError('one\\nfor' + 'ged \\x1b]0;title\\x07')\ndef main(x): pass"


def test_in_the_log():
    with Server("--prewarm=false") as server:
        server.client.register_tool("hostile", "python", HOSTILE)
        (line,) = eventually(lambda: [each for each in server.log.split("\n") if "forged" in each])
    assert line.startswith("toolcell: ") and r"one\nforged \x1b]0;title\x07" in line


@pytest.mark.full
@pytest.mark.parametrize("mode", [[], ["--script"]])
@pytest.mark.parametrize(
    ("name", "source", "once"),
    [
        ("a.py", HOSTILE, "forged"),
        ("a.py", "def main(x): return (", "never closed"),
        ("a.js", "throw new Error('for' + 'ged\\x1b')", "forged"),
        ("a.ts", "const main = (: 1", "Expression expected"),
        ("a.rb", "raise 'for' + \"ged\\e\"", "forged"),
        ("a.lua", "error('for' .. 'ged\\27')", "forged"),
        ("a.php", "throw new Exception('for' . \"ged\\e\");", "forged"),
        ("a.sh", "printf 'for%s\\033\\n' ged >&2; exit 3", "forged"),
    ],
)
def test_on_a_terminal(tmp_path, name, source, once, mode):
    (tmp_path / name).write_text(source)
    said = run_command("run", tmp_path / name, *mode).stderr
    assert said.count(once) == 1 and "\x1b" not in said and "no input" not in said, said
