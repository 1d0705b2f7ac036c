"""A search goes through the database's own full-text index."""

import contextlib
import sqlite3

import psycopg
import pytest
from servers import eventually

from toolcell.stores import Store


async def test_sqlite_asks_fts5(new_url):
    store = Store(url := new_url("sqlite"))
    await store.save("n", "k", "tea")
    with contextlib.closing(sqlite3.connect(url.removeprefix("sqlite:///"))) as connection:
        for command, expected in [("delete-all", []), ("rebuild", ["k"])]:
            with connection:
                table = "toolcell_store_words"
                connection.execute(f"INSERT INTO {table} ({table}) VALUES (?)", [command])
            assert [entry.key for entry in await store.search("n", "tea")] == expected


@pytest.mark.full
async def test_postgres_asks_its_gin_index(new_url):
    with Store(url := new_url("postgres")) as store, psycopg.connect(url, autocommit=True) as sql:
        await store.save("n", "k", "tea")
        sql.execute(
            "INSERT INTO toolcell_store_records (namespace, key, head, updated, words) "
            "SELECT 'n', n, '', 0, 'word' || n FROM generate_series(1, 10000) AS n"
        )
        for _ in range(20):  # Postgres plans again once a statement is prepared.
            assert [entry.key for entry in await store.search("n", "tea")] == ["k"]
        store.close()
        scans = "SELECT idx_scan FROM pg_stat_user_indexes WHERE indexrelname = %s"
        eventually(lambda: sql.execute(scans, ["toolcell_store_words"]).fetchone() == (20,))
