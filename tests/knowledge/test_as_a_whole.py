import subprocess
import sys

import pytest
from servers import ROOT

from toolcell import Agent, Executor, FailedPreconditionError
from toolcell.config._secrets import encrypt
from toolcell.files import FileReader
from toolcell.mcp import MCPTools
from toolcell.skills import Skills

PARTS = {f"toolcell.{name}" for name in ("condensing", "config", "files", "judge", "mcp", "skills")}
LIBRARIES = {"docx", "mcp", "nacl", "pypdf", "selectolax", "sqlalchemy", "striprtf", "yaml"}
LIBRARIES |= {"bs4", "chardet", "clevercsv", "markdownify"}


def loaded_by(code):
    command = [sys.executable, "-c", f"{code}; import sys; print(*sys.modules)"]
    return set(subprocess.check_output(command, text=True).split())


def test_nothing_is_loaded_before_it_is_used():
    assert not loaded_by("from toolcell import Agent, Executor") & (PARTS | LIBRARIES)
    assert not loaded_by(f"import {', '.join(PARTS)}") & LIBRARIES


@pytest.mark.parametrize(
    ("library", "extra"),
    [("pypdf", "documents"), ("yaml", "yaml"), ("mcp", "mcp"), ("nacl.secret", "secrets")],
)
def test_a_missing_library_names_its_extra(library, extra, tmp_path, monkeypatch):
    (tmp_path / "a.pdf").write_text("%PDF-")
    (tmp_path / "a.md").write_text("---\ndescription: a\n---")
    monkeypatch.setitem(sys.modules, library, None)
    uses = {
        "documents": lambda: FileReader(tmp_path).read_sync("a.pdf"),
        "yaml": lambda: Skills(tmp_path),
        "mcp": lambda: Executor().call_tool_sync(
            "a", agent=Agent("a", "m", tools=[MCPTools("a", command=sys.executable)])
        ),
        "secrets": lambda: encrypt("a"),
    }
    with pytest.raises(FailedPreconditionError, match=rf"toolcell\[{extra}\]"):
        uses[extra]()


@pytest.mark.full
def test_the_restarted_assistant(tmp_path):
    command = [sys.executable, ROOT / "examples/agents/assistant.py"]
    printed = subprocess.check_output(command, cwd=tmp_path, text=True)
    assert "assistant: The trip cost 430.43 CHF.\njudge: passed, 1." in printed
