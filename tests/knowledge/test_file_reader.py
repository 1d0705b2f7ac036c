import json
import os

import pytest

from toolcell import (
    Agent,
    Executor,
    InvalidArgumentError,
    NotFoundError,
    PermissionDeniedError,
    ScriptedModel,
    ToolCall,
)
from toolcell.files import FileReader
from toolcell.files._roots import locate, read_inside


@pytest.fixture
def root(tmp_path):
    for name in ("docs/sub/a.txt", "docs-private/a.txt"):
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text(name)
    (tmp_path / "docs/out.txt").symlink_to("../docs-private/a.txt")
    (tmp_path / "docs/away").symlink_to("../docs-private")
    (tmp_path / "docs/in.txt").symlink_to("sub/a.txt")
    return tmp_path / "docs"


@pytest.mark.parametrize(
    "path", ["../docs-private/a.txt", "{}-private/a.txt", "out.txt", "away/a.txt", "../none.txt"]
)
def test_a_path_or_link_outside_the_roots(root, path):
    with pytest.raises(PermissionDeniedError, match="outside the folders"):
        FileReader(root).read_sync(path.format(root))


def test_paths_inside_the_roots(root):
    reader = FileReader([root, f"{root}-private"])
    for path in ("sub/a.txt", "in.txt", root / "sub/../sub/a.txt"):
        assert reader.read_sync(path).content == "docs/sub/a.txt"
    assert reader.read_sync("a.txt").content == "docs-private/a.txt"


def test_a_link_that_appears_after_the_check_is_not_followed(root):
    found = locate([root], "sub/a.txt")
    (root / "sub").rename(root / "old")
    (root / "sub").symlink_to("../docs-private")
    with pytest.raises(InvalidArgumentError, match="cannot read"):
        read_inside(*found, 1000)


def test_what_is_not_a_file(root):
    os.mkfifo(root / "pipe.txt")
    for path, said in {
        "pipe.txt": "not a regular",
        "sub": "holds: a.txt",
        "a\0": "not a path",
    }.items():
        with pytest.raises(InvalidArgumentError, match=said):
            FileReader(root).read_sync(path)
    with pytest.raises(NotFoundError, match=r'Did you mean "a\.txt"'):
        FileReader(root).read_sync("sub/A.txt")
    with pytest.raises(NotFoundError, match="is not a folder"):
        FileReader(root / "none")


@pytest.mark.full
def test_the_limits_just_below_and_above(root):
    for length in (100_000, 100_001):
        (root / "long.txt").write_text("x" * length)
        found = FileReader(root).read_sync("long.txt")
        assert (len(found.content), found.truncated) == (100_000, length > 100_000)
    os.truncate(root / "long.txt", 50 * 2**20)
    assert FileReader(root).read_sync("long.txt").size == 50 * 2**20
    os.truncate(root / "long.txt", 50 * 2**20 + 1)
    with pytest.raises(InvalidArgumentError, match="the limit is 52,428,800"):
        FileReader(root).read_sync("long.txt")


def test_a_reader_of_the_apps_own(root):
    (root / "a.REV").write_text("abc")
    found = FileReader(root, readers={".rev": lambda data: data[::-1].decode()}).read_sync("a.REV")
    assert (found.type, found.content) == ("rev", "cba")
    with pytest.raises(InvalidArgumentError, match="its reader raised ValueError"):
        FileReader(root, readers={"rev": int}).read_sync("a.REV")


@pytest.mark.full
def test_a_model_reads_on_and_misses_nothing(root):
    (root / "long.csv").write_text("n,square\n" + "".join(f"{n},{n * n}\n" for n in range(7000)))
    pages = []

    def read_on(request):
        pages.append(page := json.loads(request.messages[-1].content))
        if not page["truncated"]:
            return "Done."
        return ToolCall("read_file", {"path": "long.csv", "offset": page["next_offset"]})

    model = ScriptedModel(ToolCall("read_file", {"path": "long.csv"}), *[read_on] * 5)
    Executor().run_sync(Agent("a", model, tools=[FileReader(root)]), "Read it.")
    whole = FileReader(root, max_characters=10**6).read_sync("long.csv").content
    assert "".join(page["content"] for page in pages) == whole
    assert whole.endswith("| 6999 | 48986001 |")
    assert pages[-1].keys() == {"success", "file", "type", "size", "content", "truncated"}


def test_a_model_is_told_of_a_failure(root):
    result = Executor().call_tool_sync(FileReader(root), {"path": "out.txt"})
    assert not result.ok
    assert json.loads(result.content)["success"] is result.value.success is False
    assert "outside the folders" in result.content
