"""Tables that share the registry's database, and are made at their first use.

They have formats of their own, so a server of an earlier release can go on using the database.
"""

import asyncio
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import ParamSpec, TypeVar

import sqlalchemy as sql

from .store import as_unavailable, open_database

P = ParamSpec("P")
T = TypeVar("T")


class SideTables:
    """A subclass's methods block. `call` runs them on its own thread and connection, in order."""

    def __init__(self, location: str, schema: sql.MetaData, seconds: float) -> None:
        self._database, self._schema, self._seconds = open_database(location), schema, seconds
        self.is_shared = self._database.shared
        self._has_tables = False
        self._thread = ThreadPoolExecutor(1)

    def call(self, method: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> asyncio.Future[T]:
        loop = asyncio.get_running_loop()
        return loop.run_in_executor(self._thread, partial(method, *args, **kwargs))

    def send(self, method: Callable[P, object], *args: P.args, **kwargs: P.kwargs) -> None:
        """Like `call`, for a change that can be lost."""
        self._thread.submit(method, *args, **kwargs)

    def close(self) -> None:
        self._database.close()
        self._thread.shutdown(wait=False)

    def _reading(self, seconds: float = 0) -> AbstractContextManager[sql.Connection]:
        return self._with_tables(self._database.reading(seconds or self._seconds))

    def _writing(self, seconds: float = 0) -> AbstractContextManager[sql.Connection]:
        return self._with_tables(self._database.writing(seconds or self._seconds))

    def _has_table(self, name: str) -> bool:
        with as_unavailable(self._database), self._database.reading(self._seconds) as connection:
            return sql.inspect(connection).has_table(name)

    @contextmanager
    def _with_tables(
        self, transaction: AbstractContextManager[sql.Connection]
    ) -> Iterator[sql.Connection]:
        with as_unavailable(self._database):
            if not self._has_tables:
                with self._database.migrating(self._seconds) as connection:
                    self._schema.create_all(connection)
                self._has_tables = True
            with transaction as connection:
                yield connection
