import asyncio
import contextlib

import databases
import pytest

from toolcell import UnavailableError
from toolcell.stores import DamagedRecordError, Mirror, Store


@pytest.fixture
def folders(tmp_path):
    for name in "ab":
        (tmp_path / name).mkdir()
    return tmp_path / "a", tmp_path / "b"


@contextlib.contextmanager
def down(folder):
    away = folder.rename(folder.with_suffix(".away"))
    folder.touch()
    yield
    folder.unlink()
    away.rename(folder)


async def copies(folders):
    return [await Store(folder).load("n", "k") for folder in folders]


async def test_each_store_gets_each_write(folders):
    mirror = Mirror(*folders)
    await mirror.save("n", "k", [1])
    await mirror.append("n", "k", 2)
    assert await copies(folders) == [[1, 2], [1, 2]]
    await mirror.delete("n", "k")
    assert await copies(folders) == [None, None]


@pytest.mark.parametrize("which", [0, 1])
async def test_a_store_that_was_down_catches_up(folders, which, caplog):
    await Mirror(*folders).append("n", "k", 1)
    with down(folders[which]):
        await Mirror(*folders).append("n", "k", 2)
        await Mirror(*folders).save("n", "new", "green tea")
        assert await Mirror(*folders).load("n", "k") == [1, 2]
    assert "continues without" in caplog.text
    assert [entry.key for entry in await Mirror(*folders).search("n", "tea")] == ["new"]
    await Mirror(*folders).append("n", "k", 3)
    assert await copies(folders) == [[1, 2, 3], [1, 2, 3]]
    assert [entry.key for entry in await Store(folders[which]).search("n", "tea")] == ["new"]


async def test_what_each_took_while_the_other_was_down_is_kept(folders):
    mirror = Mirror(*folders)
    await mirror.append("n", "k", "x")
    for folder, items in zip(folders, [("y", "x"), ("z",)], strict=True):
        with down(folder):
            await mirror.append("n", "k", *items)
    assert await mirror.load("n", "k") == ["x", "y", "x", "z"]
    assert await copies(folders) == [["x", "y", "x", "z"]] * 2


async def test_what_was_cleared_or_deleted_does_not_come_back(folders):
    mirror = Mirror(*folders)
    await mirror.append("n", "k", 1)
    with down(folders[0]):
        await mirror.save("n", "k", [])
    assert await mirror.load("n", "k") == []
    with down(folders[1]), pytest.raises(UnavailableError):
        await mirror.delete("n", "k")
    assert await copies(folders) == [[], []]


async def test_an_empty_store_in_front_is_filled(folders):
    await Store(folders[0]).append("n", "k", 1)
    front = Store()
    await Mirror(front, folders[0]).append("n", "k", 2)
    assert await front.load("n", "k") == await Store(folders[0]).load("n", "k") == [1, 2]


async def test_a_damaged_copy_is_passed_over_and_left(folders, caplog):
    mirror = Mirror(*folders)
    await mirror.save("n", "k", "old")
    path = folders[0] / "n/k.jsonl"
    path.write_bytes(damaged := path.read_bytes().replace(b'"old"', b'"old?'))
    assert await mirror.load("n", "k") == "old"
    await mirror.save("n", "k", "new")
    assert (await mirror.load("n", "k"), path.read_bytes()) == ("new", damaged)
    assert "is damaged" in caplog.text
    await Store(folders[1]).delete("n", "k")
    with pytest.raises(DamagedRecordError):
        await mirror.load("n", "k")


async def test_when_none_answers(folders):
    with down(folders[0]), down(folders[1]), pytest.raises(UnavailableError, match="no store"):
        await Mirror(*folders).load("n", "k")


@pytest.mark.full
async def test_a_silent_store_is_given_up_on(folders):
    with databases.Redis() as redis:
        mirror = Mirror(Store(redis.new_database(), timeout=1), folders[0])
        await mirror.append("n", "k", 1)
        with redis.frozen():
            await mirror.append("n", "k", 2)
            assert await mirror.load("n", "k") == [1, 2]


def lose_the_next_reply(store, method, meanwhile, lands=True):
    """The store takes a write, and fails before it can say so."""
    backend = store._caller.backend
    real = getattr(backend, method)

    def fail(*arguments):
        setattr(backend, method, real)
        if lands:
            real(*arguments)
        asyncio.run(meanwhile())
        raise UnavailableError("the connection broke")

    setattr(backend, method, fail)


@pytest.mark.parametrize("before", [[], ["x"], ["mine"]])
@pytest.mark.parametrize("lands", [True, False])
@pytest.mark.parametrize("other_sees_it", [True, False])
async def test_an_append_whose_reply_is_lost_is_kept_once(before, lands, other_sees_it):
    first, second = Store(), Store()
    mirror, other = Mirror(first, second), Mirror(first, second) if other_sees_it else second
    if before:
        await mirror.append("n", "k", *before)
    method = "extend" if before else "write"
    lose_the_next_reply(first, method, lambda: other.append("n", "k", "theirs"), lands)
    await mirror.append("n", "k", "mine")
    assert sorted(await mirror.load("n", "k")) == sorted([*before, "mine", "theirs"])


async def test_an_update_whose_reply_is_lost_is_not_made_twice():
    first, second = Store(), Store()
    mirror, other = Mirror(first, second), Mirror(first, second)
    await mirror.save("n", "k", 0)
    lose_the_next_reply(first, "write", lambda: other.load("n", "k"))
    assert await mirror.update("n", "k", lambda count: count + 1) == 1
    lose_the_next_reply(first, "write", lambda: other.update("n", "k", lambda count: count + 10))
    with pytest.raises(UnavailableError, match="may have been saved"):
        await mirror.update("n", "k", lambda count: count + 1)
    assert await mirror.load("n", "k") == 12
