"""A registry's database that replicas share. Each has one connection, and never waits for ever."""

import contextlib
import os
import re
import socket
import threading
from collections.abc import Iterator
from typing import Any

import psycopg
import sqlalchemy as sql
from psycopg.conninfo import conninfo_to_dict

from toolcell import InvalidArgumentError

_MIGRATION_LOCK = int.from_bytes(b"toolcell")
_DEFAULTS = {"connect_timeout": "5", "fallback_application_name": "toolcell"}


class Postgres:
    shared = True

    def __init__(self, url: str) -> None:
        self._parameters: dict[str, Any] = _DEFAULTS | _parse(url)
        host, database = (self._parameters.get(key, "") for key in ("host", "dbname"))
        self.name = f"postgresql://{host.replace('/', '%2F')}/{database}"
        self._engine = sql.create_engine(
            "postgresql+psycopg://",
            creator=self._connect,
            pool_size=1,
            max_overflow=0,
            pool_pre_ping=True,
            use_native_hstore=False,
        )
        self._socket: socket.socket | None = None
        self._socket_lock = threading.Lock()

    def reading(self, seconds: float) -> contextlib.AbstractContextManager[sql.Connection]:
        return self._transaction("REPEATABLE READ", seconds)

    @contextlib.contextmanager
    def writing(self, seconds: float) -> Iterator[sql.Connection]:
        with self._transaction("READ COMMITTED", seconds) as connection:
            # A replica that stalls while it holds a lock must not stop the others.
            connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = '30s'")
            yield connection

    @contextlib.contextmanager
    def migrating(self, seconds: float) -> Iterator[sql.Connection]:
        with self.writing(seconds) as connection:
            connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_MIGRATION_LOCK})")
            yield connection

    def close(self) -> None:
        self._engine.dispose()
        self._disconnect()

    @contextlib.contextmanager
    def _transaction(self, isolation: str, seconds: float) -> Iterator[sql.Connection]:
        """libpq has no timeout for a connected but silent server, so a thread closes the socket."""
        done, late = threading.Event(), threading.Event()

        def watch() -> None:
            while not done.wait(seconds):
                late.set()
                self._disconnect()

        threading.Thread(target=watch, daemon=True).start()
        try:
            with self._engine.connect() as connection:
                connection.execution_options(isolation_level=isolation)
                with connection.begin():
                    yield connection
        except sql.exc.DBAPIError:
            if late.is_set():
                raise TimeoutError(f"no answer in {seconds:g} s") from None
            raise
        finally:
            done.set()

    def _connect(self) -> psycopg.Connection[Any]:
        self._disconnect()
        # Prepared statements would not survive a pooler such as PgBouncer.
        connection = psycopg.connect(**self._parameters, prepare_threshold=None)
        with self._socket_lock:
            self._socket = socket.socket(fileno=os.dup(connection.fileno()))
        return connection

    def _disconnect(self) -> None:
        with self._socket_lock:
            if self._socket:
                with self._socket, contextlib.suppress(OSError):
                    self._socket.shutdown(socket.SHUT_RDWR)
                self._socket = None


def _parse(url: str) -> dict[str, Any]:
    """libpq repeats what it cannot parse, and takes a piece of an unescaped password for a host,
    a port or a name, which later messages would show. So such a URL is refused, and not quoted."""
    rest = url.partition("://")[2]
    with contextlib.suppress(psycopg.Error, UnicodeError):
        parameters = conninfo_to_dict(f"postgresql://{rest}")
        port = str(parameters.get("port", ""))
        if re.fullmatch(r"([^@/?]*@)?[^@]*", rest) and re.fullmatch(r"[0-9,]*", port):
            return parameters
    raise InvalidArgumentError(
        "database: the URL is malformed. Write postgresql://USER:PASSWORD@HOST:PORT/NAME, with "
        "any @, /, ?, & or % in a value as %40, %2F, %3F, %26 or %25."
    )
