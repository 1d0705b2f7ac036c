"""SQLite, searched through FTS5."""

import sqlite3
import time
from collections.abc import Sequence
from pathlib import Path

import sqlalchemy as sa

_ADD = "INSERT INTO toolcell_store_words (rowid, words) VALUES (new.id, new.words);"
_DROP = (
    "INSERT INTO toolcell_store_words (toolcell_store_words, rowid, words) "
    "VALUES ('delete', old.id, old.words);"
)


def _code(error: BaseException) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


class Sqlite:
    lock_schema = "BEGIN IMMEDIATE"
    create_index: Sequence[str] = (
        "CREATE VIRTUAL TABLE toolcell_store_words USING fts5(words, tokenize=ascii, detail=none, "
        "content=toolcell_store_records, content_rowid=id)",
        *(
            f"CREATE TRIGGER toolcell_store_{name} AFTER {event} ON toolcell_store_records "
            f"BEGIN {action} END"
            for name, event, action in (
                ("added", "INSERT", _ADD),
                ("changed", "UPDATE OF words", _DROP + _ADD),
                ("deleted", "DELETE", _DROP),
            )
        ),
    )
    find_word = (
        "SELECT namespace, key, updated FROM toolcell_store_words "
        "JOIN toolcell_store_records ON id = toolcell_store_words.rowid "
        """WHERE toolcell_store_words MATCH '"' || :word || '"'"""
    )

    def __init__(self, path: Path, timeout: float) -> None:
        self._path, self._timeout = path, timeout
        url = sa.URL.create("sqlite", database=str(path))
        self.engine = sa.create_engine(url, creator=self._connect, hide_parameters=True)

    def _connect(self) -> sqlite3.Connection:
        is_new = not self._path.exists()
        self._path.parent.mkdir(parents=True, exist_ok=True)
        connection = sqlite3.connect(self._path, timeout=self._timeout, check_same_thread=False)
        try:
            if is_new:
                self._path.chmod(0o600)
            # The default would report bytes that are not UTF-8 as if the database were down.
            connection.text_factory = bytes.decode
            connection.execute("PRAGMA foreign_keys = ON")
            self._use_write_ahead_log(connection)
        except BaseException:
            connection.close()
            raise
        return connection

    def _use_write_ahead_log(self, connection: sqlite3.Connection) -> None:
        """Switch to WAL mode.

        This retries, because SQLite's busy timeout does not cover the switch.
        """
        deadline = time.monotonic() + self._timeout
        while True:
            try:
                connection.execute("PRAGMA journal_mode = WAL")
                return
            except sqlite3.OperationalError as error:
                if _code(error) != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise
                time.sleep(0.01)

    def is_damage(self, error: BaseException) -> bool:
        return _code(error) in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
