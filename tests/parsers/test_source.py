import pytest
from hypothesis import given
from parsers.fuzzing import examples, in_linear_time, soup

from executor_server.model.program import entry_points
from executor_server.model.runtime import BUILTIN_FOLDER, load_runtime
from executor_server.model.source import clean_source as clean

PYTHON = load_runtime(BUILTIN_FOLDER / "python")


def clean_source(source):
    return clean(source, PYTHON)


def test_only_an_outer_fence_is_removed():
    inner = 'text = """\n```python\nx\n```\n"""\n'
    assert clean_source(inner) == clean_source(f"````py\n{inner}````\n") == inner.encode()


@examples(200)
@given(soup("```", "`", "~~~", "py", " ", "\n", "\r\n", "\ufeff", "x"))
def test_cleaning_keeps_the_code(text):
    cleaned = clean_source(f"{text}\ncode\n{text}")
    assert b"code" in cleaned and b"\r\n" not in cleaned


@pytest.mark.parametrize("name", ["process_text", "processText", "process-text", "ProcessText"])
def test_a_tools_name_gives_both_spellings(name):
    expected = (("main", "value"), ("process_text", "text"), ("processText", "text"))
    assert entry_points(name, "", "")[:3] == expected


@pytest.mark.parametrize("filler", [" ", "`"])
def test_a_long_start_that_is_no_fence(filler):
    source = "```" + filler * 1_000_000 + "x y"
    with in_linear_time():
        assert clean_source(source) == source.encode()
