"""What every store does alike."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest

from toolcell import InvalidArgumentError

VALUES = [
    None,
    False,
    2**70,
    0.30000000000000004,
    12.0,
    "",
    "nul \0, lone \ud800, after a backslash \\\udc00, 😀, 漢字, \r\n \u2028 '\"; --",
    [],
    {},
    [[], None, [1]],
    {"z": {"__proto__": 1}, "a": [None]},
    "x" * 2_000_000,
    list(range(10_000)),
]
KEYS = [
    *["a", "A", "é", "e\u0301", "a ", ".", "..", "../../up", "/etc/passwd", "a/b", "a%2fb", "a:b"],
    *["'; DROP TABLE x; --", "%", "_", "\\", "[a]", "two\nlines", ".draft", "+", "é" * 500],
]


async def found(store, query, **options):
    return [entry.key for entry in await store.search("n", query, **options)]


async def test_values_come_back_as_they_were(store):
    for value in VALUES:
        await store.save("n", "k", value)
        assert repr(await store.load("n", "k", "missing")) == repr(value)


async def test_a_record_exists_from_save_to_delete(store):
    assert await store.load("n", "k", "default") == "default"
    assert not await store.exists("n", "k")
    assert not await store.delete("n", "k")
    await store.save("n", "k", [None])
    assert await store.exists("n", "k")
    assert await store.delete("n", "k")
    assert (await store.exists("n", "k"), await store.keys("n")) == (False, [])
    await store.append("n", "k", 1)
    assert await store.load("n", "k") == [1]


async def test_any_text_is_a_key_or_a_namespace_of_its_own(store, tmp_path):
    for name in KEYS:
        await store.save("n", name, name)
        await store.save(name, "k", {"in": name}, text="word")
    assert await store.keys("n") == sorted(KEYS)
    for name in KEYS:
        assert await store.load("n", name) == name
        assert [entry.value for entry in await store.search(name, "word")] == [{"in": name}]
    assert all(path.name.startswith("store") for path in tmp_path.iterdir())


async def test_patterns(store):
    for key in ["a/1", "a/22", "A/1", "b/1", "%/1", "[a]/1", "\\/1"]:
        await store.save("n", key, 0)
    assert await store.keys("n", "a/*") == ["a/1", "a/22"]
    assert await store.keys("n", "a/?") == ["a/1"]
    assert await store.keys("n", "*2") == ["a/22"]
    assert await store.keys("n", "a") == []
    for literal in ["%", "[a]", "\\"]:
        assert await store.keys("n", f"{literal}/*") == [f"{literal}/1"]


async def test_entries_come_newest_first(store):
    for key in "abca":
        await store.save("n", key, key.upper())
    entries = await store.entries("n", limit=2)
    assert [(entry.key, entry.value) for entry in entries] == [("a", "A"), ("c", "C")]
    assert abs(datetime.now(UTC) - entries[0].updated) < timedelta(hours=1)


async def test_lists_grow(store):
    await store.append("n", "k", 1, [2])
    await store.append("n", "k")
    await store.append("n", "k", {"three": 3})
    assert await store.load("n", "k") == [1, [2], {"three": 3}]
    await store.save("n", "k", ["new"])
    await store.append("n", "k", "last")
    assert (await store.load("n", "k"), await store.length("n", "k")) == (["new", "last"], 2)


@pytest.mark.full
async def test_writers_in_one_process_lose_nothing(store):
    await asyncio.gather(
        *(store.append("n", "list", n) for n in range(50)),
        *(store.update("n", "count", lambda count: (count or 0) + 1) for _ in range(50)),
    )
    assert sorted(await store.load("n", "list")) == list(range(50))
    assert await store.load("n", "count") == 50


def test_one_store_serves_many_loops_and_outlives_close(store):
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda n: asyncio.run(store.append("n", "k", n)), range(12)))
    store.close()
    assert sorted(asyncio.run(store.load("n", "k"))) == list(range(12))


async def test_search_ranks_by_how_much_of_the_query_is_there(store):
    await store.save("n", "both", {"note": "Prefers green TEA", "tags": ["Café"]})
    await store.save("n", "rare", "a green door")
    for key in ["old", "new"]:
        await store.save("n", key, "black tea")
    await store.save("n", "neither", "steam")
    await store.save("other", "elsewhere", "green tea")
    entries = await store.search("n", "the green teas?")
    assert [entry.key for entry in entries] == ["both", "rare", "new", "old"]
    assert 1 == entries[0].score > entries[1].score > entries[2].score > 0
    assert await found(store, "green tea", limit=1, pattern="r*") == ["rare"]
    assert await found(store, "preferred") == await found(store, "cafe") == ["both"]


async def test_search_in_other_scripts(store):
    texts = {"東京": "私は東京に住んでいます", "МОСКВА": "Я живу: Москва", "हिंदी": "मुझे हिंदी पसंद है"}
    for query, text in texts.items():
        await store.save("n", query, text)
    for query in texts:
        assert await found(store, query) == [query]


async def test_a_query_is_only_text(store):
    await store.save("n", "k", "tea")
    for query in ['"tea', "NOT tea", "tea* & !(", "words:tea", "tea'); --", "tea\0\ud800", "-tea"]:
        assert await found(store, query) == ["k"]
    for query in ["", "*", "%", "the", "x" * 100_000]:
        assert await found(store, query) == []


async def test_the_index_follows_the_record(store):
    await store.save("n", "k", "tea")
    await store.save("n", "k", ["tea"], text="coffee")
    await store.append("n", "k", "milk")
    assert (await found(store, "tea milk"), await found(store, "coffee")) == ([], ["k"])
    await store.delete("n", "k")
    await store.save("n", "k", " ".join(f"{n:𠀀>40}" for n in range(20_000)))
    assert await found(store, "coffee") == []


async def test_cleaning_by_count_and_by_age(store):
    await store.save("other", "k", 0)
    for key in "abcda":
        await store.append("n", key, 0)
    assert await store.clean("n") == await store.clean("n", older_than=timedelta(days=1)) == 0
    assert await store.clean("n", keep=2) == 2
    assert await store.keys("n") == ["a", "d"]
    assert await store.clean("n", older_than=timedelta(0)) == 2
    assert (await store.keys("n"), await store.keys("other")) == ([], ["k"])


async def test_bad_input_is_refused_and_changes_nothing(store):
    await store.save("n", "k", "kept")
    cycle = {}
    cycle["self"] = cycle
    for call, message in [
        (store.save("n", "k", float("nan")), "only JSON"),
        (store.save("n", "k", {1, 2}), "only JSON"),
        (store.save("n", "k", cycle), "only JSON"),
        (store.save("n", "k", json.loads("[" * 600 + "]" * 600)), "500 levels"),
        (store.append("n", "k", 1), "not a list"),
        (store.append("n", "list", 1, b"bytes"), "only JSON"),
        (store.load("", "k"), "namespace must be text"),
        (store.load("n", 7), "key must be text"),
        (store.load("n", "a\0b"), "no NUL"),
        (store.save("n", "k" * 1001, 1), "limit is 1000"),
        (store.search("n", None), "query must be"),
        (store.search("n", "x", limit=0), "limit must be"),
        (store.clean("n", keep=-1), "keep must be"),
        (store.clean("n", keep=False), "keep must be"),
        (store.clean("n", older_than=90), "timedelta"),
    ]:
        with pytest.raises(InvalidArgumentError, match=message):
            await call
    assert [entry.value for entry in await store.entries("n")] == ["kept"]
