"""A record that cannot be read is reported, and stays as it is."""

import contextlib
import sqlite3
from pathlib import Path

import psycopg
import pytest
import redis

from toolcell import FailedPreconditionError
from toolcell.stores import DamagedRecordError, Store


class Files:
    def __init__(self, url):
        self.path = Path(url.removeprefix("file:"), "n", "k.jsonl")

    def dump(self):
        return self.path.read_bytes()

    def edit(self, change):
        self.path.write_bytes(change(self.dump()))

    def replace(self, old, new):
        self.edit(lambda data: data.replace(old.encode(), new.encode()))

    def lose_a_part(self):
        self.edit(lambda data: data.removesuffix(b'"second"\n'))


class Sql:
    def __init__(self, url):
        self.url = url

    def run(self, statement):
        path = self.url.removeprefix("sqlite:///")
        opened = psycopg.connect(path) if path == self.url else sqlite3.connect(path)
        with contextlib.closing(opened) as connection, connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else None

    def dump(self):
        tables = "toolcell_store_records JOIN toolcell_store_parts ON id = record"
        return self.run(f"SELECT head, value FROM {tables} WHERE key = 'k' ORDER BY position")

    def replace(self, old, new):
        change = f"'{old}', '{new}'"
        self.run(
            f"UPDATE toolcell_store_records SET head = replace(head, {change}) WHERE key = 'k'"
        )
        self.run(f"UPDATE toolcell_store_parts SET value = replace(value, {change})")

    def lose_a_part(self):
        self.run("DELETE FROM toolcell_store_parts WHERE position = 1")


class Redis:
    RECORD, PARTS = "toolcell:n:record:k", "toolcell:n:parts:k"

    def __init__(self, url):
        self.client = redis.Redis.from_url(url.removeprefix("redis+"), decode_responses=True)

    def dump(self):
        return self.client.hgetall(self.RECORD), self.client.lrange(self.PARTS, 0, -1)

    def replace(self, old, new):
        fields, parts = self.dump()
        self.client.hset(self.RECORD, "head", fields["head"].replace(old, new))
        self.client.lset(self.PARTS, 0, parts[0].replace(old, new))

    def lose_a_part(self):
        self.client.rpop(self.PARTS)


async def filled(url):
    store = Store(url)
    await store.save("n", "k", ["first", "second"], text="word")
    await store.save("n", "sound", "fine")
    return store, {"fi": Files, "re": Redis}.get(url[:2], Sql)(url)


async def assert_reported(store, error=DamagedRecordError, message="'k' in 'n' .* is damaged"):
    for call in [
        lambda: store.load("n", "k"),
        lambda: store.save("n", "k", "new"),
        lambda: store.update("n", "k", lambda _: "new"),
        lambda: store.search("n", "word"),
        lambda: store.entries("n"),
        lambda: store.clean("n", keep=0),
    ]:
        with pytest.raises(error, match=message):
            await call()
    assert await store.keys("n") == ["k"]  # The clean-up went on past it.


@pytest.mark.parametrize(
    "damage",
    [
        lambda raw: raw.replace('"first"', '"first?'),
        lambda raw: raw.replace('"length"', '"lxngth"'),
        lambda raw: raw.replace('{"format"', '?"format"'),
        lambda raw: raw.lose_a_part(),
    ],
    ids=["part", "field", "head", "lost-part"],
)
async def test_damage_is_reported_and_left(url, damage):
    store, raw = await filled(url)
    damage(raw)
    before = raw.dump()
    await assert_reported(store)
    assert raw.dump() == before

    with contextlib.suppress(DamagedRecordError):
        await store.append("n", "k", "third")
    with pytest.raises(DamagedRecordError):
        await store.load("n", "k")

    assert await store.delete("n", "k")
    await store.append("n", "k", "anew")
    assert await store.load("n", "k") == ["anew"]


async def test_a_newer_format_is_left_alone(url):
    store, raw = await filled(url)
    raw.replace('"format":1', '"format":2')
    before = raw.dump()
    await assert_reported(store, FailedPreconditionError, "has format 2.*Upgrade toolcell")
    with pytest.raises(FailedPreconditionError, match="has format 2"):
        await store.append("n", "k", "third")
    assert raw.dump() == before


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
async def test_newer_tables_are_left_alone(new_url, kind):
    _, raw = await filled(url := new_url(kind))
    raw.run("UPDATE toolcell_store_format SET format = 2")
    with pytest.raises(FailedPreconditionError, match=r"has format 2.*Upgrade toolcell"):
        await Store(url).save("n", "other", 1)


async def test_a_file_cut_anywhere_is_never_an_older_or_empty_record(new_url):
    store, raw = await filled(new_url("files"))
    whole = raw.dump()
    for size in range(len(whole)):
        raw.path.write_bytes(whole[:size])
        for call in (store.load("n", "k"), store.append("n", "k", 1)):
            with pytest.raises(DamagedRecordError, match=r"is damaged"):
                await call
        assert raw.dump() == whole[:size]


async def test_half_an_append_is_not_damage(new_url):
    store, raw = await filled(new_url("files"))
    raw.edit(lambda data: data + b'"never committed"\n"and ha')
    assert await store.load("n", "k") == ["first", "second"]
    await store.append("n", "k", 3)
    assert await store.load("n", "k") == ["first", "second", 3]


async def test_other_files_in_the_folder_are_ignored(new_url):
    store, raw = await filled(new_url("files"))
    for name in [".DS_Store", "._k.jsonl", "k.jsonl~", "k copy.jsonl"]:
        raw.path.with_name(name).write_bytes(b"\xff")
    assert await store.clean("n", keep=0) == 2


@pytest.mark.full
async def test_bytes_that_are_not_text(new_url):
    files, raw = await filled(new_url("files"))
    raw.edit(lambda data: data.replace(b"first", b"fir\xfft"))
    sqlite, raw = await filled(new_url("sqlite"))
    raw.run("UPDATE toolcell_store_parts SET value = CAST(x'22ff22' AS TEXT) WHERE position = 1")
    in_redis, raw = await filled(new_url("redis"))
    raw.client.lset(raw.PARTS, 0, b'"\xff"')
    for store in (files, sqlite, in_redis):
        await assert_reported(store)


@pytest.mark.parametrize("name", [Redis.RECORD, Redis.PARTS])
@pytest.mark.parametrize("evicted", [True, False], ids=["evicted", "overwritten"])
@pytest.mark.full
async def test_redis_keys_that_are_gone_or_of_another_type(new_url, name, evicted):
    store, raw = await filled(new_url("redis"))
    raw.client.delete(name) if evicted else raw.client.set(name, "text")
    await assert_reported(store)
    assert await store.delete("n", "k")
    assert await store.search("n", "word") == []


async def test_a_file_that_is_not_a_database(tmp_path):
    path = tmp_path / "notes.db"
    path.write_text("my notes\n" * 100)
    with pytest.raises(DamagedRecordError, match=r"notes\.db is damaged"):
        await Store(f"sqlite:///{path}").save("n", "k", 1)
    assert path.read_text() == "my notes\n" * 100
