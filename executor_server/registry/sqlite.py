"""A registry's database that is a file."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

import sqlalchemy as sql
from sqlalchemy.exc import OperationalError

from toolcell import InvalidArgumentError

from ..config.disk import is_full


class Sqlite:
    shared = False

    def __init__(self, path: str) -> None:
        if path in ("", ":memory:"):
            raise InvalidArgumentError("database: name a file, as in sqlite:///registry.db.")
        self.name = path
        self._path = Path(os.path.expanduser(path))
        # With the driver's own transactions off, ours can take the write lock up front.
        self._engine = sql.create_engine(
            sql.URL.create("sqlite", database=str(self._path)),
            connect_args={"isolation_level": None},
        )

    @contextlib.contextmanager
    def reading(self, seconds: float) -> Iterator[sql.Connection]:
        with self._engine.begin() as connection:
            connection.exec_driver_sql("BEGIN")
            yield connection

    @contextlib.contextmanager
    def writing(self, seconds: float) -> Iterator[sql.Connection]:
        try:
            with self._engine.begin() as connection:
                connection.exec_driver_sql("BEGIN IMMEDIATE")
                yield connection
        except OperationalError:
            # With no room for its journal, SQLite says only that it cannot open the file.
            if is_full(self._path.parent):
                raise OSError("the disk is full. Make room there, and try again") from None
            raise

    def migrating(self, seconds: float) -> contextlib.AbstractContextManager[sql.Connection]:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        # Closing any descriptor of the file would drop the locks that other threads hold on it.
        if not self._path.exists():
            os.close(os.open(self._path, os.O_CREAT | os.O_RDWR, 0o600))
        return self.writing(seconds)

    def close(self) -> None:
        self._engine.dispose()
