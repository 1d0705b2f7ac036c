"""The history of calls in the registry's database.

The tables are made at the first use, and each row has a format of its own. Every transaction is
small, since on SQLite it holds up registrations and leases.

Its methods block, and are for one thread at a time.
"""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, groupby
from typing import Any

import sqlalchemy as sql

from toolcell import UnavailableError
from toolcell.v1 import toolcell_pb2 as pb

from ..model.stored_call import StoredCall, first_call_id
from .store import as_unavailable, open_database
from .tables import FORMAT_VERSION, HEAD

_FORMAT = 1
_QUERY_SECONDS = 10
_ROWS_PER_INSERT = 1000
_PRUNED_ROWS = (500, 8000)  # Large rows are slow to read, and few of them are enough.
_MAX_PRUNED_BYTES = 4 << 20

# Postgres would sort by the rules of its locale, in some of which "aa" follows "f".
_ID = sql.Text().with_variant(sql.Text(collation="C"), "postgresql")
# SQLite uses a partial index only if a query has the same literal text.
_HAS_FAILED = sql.text(f"status <> {pb.STATUS_OK}")
_SCHEMA = sql.MetaData()
_CALLS = sql.Table(
    "toolcell_calls",
    _SCHEMA,
    sql.Column("tenant", sql.Text, primary_key=True),
    sql.Column("id", _ID, primary_key=True),
    sql.Column("tool", sql.Text, nullable=False),
    sql.Column("status", sql.Integer, nullable=False),
    sql.Column("size", sql.Integer, nullable=False),
    sql.Column("format", sql.Integer, nullable=False),
    sql.Column("record", sql.LargeBinary, nullable=False),
    sql.Index("toolcell_calls_by_tool", "tenant", "tool", "id", "status"),
)
# As an `Index`, it would make a server on SQLite import the dialect for Postgres.
_INDEX_FAILURES = sql.DDL(  # type: ignore[no-untyped-call]
    f"CREATE INDEX toolcell_calls_failed ON %(table)s (tenant, id, status) WHERE {_HAS_FAILED}"
)
sql.event.listen(_CALLS, "after_create", _INDEX_FAILURES)
# Changing a tenant's records begins with its row here, which makes other servers wait.
_SIZES = sql.Table(
    "toolcell_call_sizes",
    _SCHEMA,
    sql.Column("tenant", sql.Text, primary_key=True),
    sql.Column("size", sql.BigInteger, nullable=False),
)
_ROW = _CALLS.c
_GROW = sql.text(
    f"INSERT INTO {_SIZES.name} VALUES (:tenant, :size) ON CONFLICT (tenant) "
    f"DO UPDATE SET size = {_SIZES.name}.size + excluded.size"
)
_SIZE = sql.select(_SIZES.c.size).where(_SIZES.c.tenant == sql.bindparam("tenant"))
_INSERT = f"INSERT INTO {_CALLS.name} ({', '.join(StoredCall._fields)}, format)"
_ARRAYS = "%b::text[], %b::text[], %b::text[], %b::int[], %b::int[], %b::bytea[]"


class CallTable:
    def __init__(self, location: str, max_age: float, max_size: int) -> None:
        self._database, self._max_age, self._max_size = open_database(location), max_age, max_size
        self.is_shared = self._database.shared
        self.locked_seconds = 0.0  # For how long the last change held its lock.
        self._has_tables = False

    def add(self, calls: Sequence[StoredCall]) -> None:
        """It can be repeated, as when the answer to a commit was lost."""
        with self._writing() as connection:
            # Servers lock tenants in the same order, so that they cannot deadlock.
            for tenant, group in groupby(sorted(calls), lambda call: call.tenant):
                own = list(group)
                size = _grow(connection, tenant, sum(call.size for call in own))
                for start in range(0, len(own), _ROWS_PER_INSERT):
                    self._insert(connection, own[start : start + _ROWS_PER_INSERT])
                if size > self._max_size:
                    self._prune(connection, tenant, size)

    def get(self, tenant: str, id: str) -> bytes | None:
        query = self._select(tenant, _ROW.record).where(_ROW.id == id)
        with self._reading() as connection:
            record: bytes | None = connection.scalar(query)
        return record

    def matching(self, tenant: str, wanted: pb.ListCallsRequest, limit: int) -> dict[str, bytes]:
        query = self._select(tenant, _ROW.id, _ROW.record)
        if wanted.tool:
            query = query.where(_ROW.tool == wanted.tool)
        if wanted.status:
            query = query.where(_ROW.status == wanted.status)
        if wanted.failed or wanted.status not in (pb.STATUS_UNSPECIFIED, pb.STATUS_OK):
            query = query.where(_HAS_FAILED)
        if wanted.before:
            query = query.where(_ROW.id < wanted.before)
        with self._reading() as connection:
            rows = connection.execute(query.order_by(_ROW.id.desc()).limit(limit))
            return {row.id: row.record for row in rows}

    def sweep(self) -> bool:
        """Removes some of one tenant's old or excess records. False if none has any."""
        is_old = _ROW.id < first_call_id(self._max_age)
        has_old = sql.exists().where(_ROW.tenant == _SIZES.c.tenant, is_old)
        query = sql.select(_SIZES.c.tenant).where(has_old | (_SIZES.c.size > self._max_size))
        with self._reading() as connection:
            tenant = connection.scalar(query.order_by(sql.func.random()).limit(1))
        if tenant:
            with self._writing() as connection:
                self._prune(connection, tenant, _grow(connection, tenant, 0))
        return bool(tenant)

    def close(self) -> None:
        self._database.close()

    def _select(self, tenant: str, *columns: Any) -> sql.Select[Any]:
        return sql.select(*columns).where(_ROW.tenant == tenant, _ROW.format == _FORMAT)

    def _insert(self, connection: sql.Connection, calls: list[StoredCall]) -> None:
        """One statement, since a driver takes the GIL from the event loop for each one."""
        values: tuple[object, ...]
        if self.is_shared:
            rows = f"SELECT *, {_FORMAT} FROM unnest({_ARRAYS})"
            values = tuple(map(list, zip(*calls, strict=True)))
        else:
            rows = "VALUES " + ",".join([f"(?,?,?,?,?,?,{_FORMAT})"] * len(calls))
            values = tuple(chain.from_iterable(calls))
        connection.exec_driver_sql(f"{_INSERT} {rows} ON CONFLICT DO NOTHING", values)

    def _prune(self, connection: sql.Connection, tenant: str, size: int) -> None:
        own = _ROW.tenant == tenant
        query = sql.select(_ROW.id, _ROW.size).where(own).order_by(_ROW.id)
        # Make some room to spare, so that the next batches need not prune.
        goal = self._max_size - min(self._max_size // 16, _MAX_PRUNED_BYTES // 4)
        for most in _PRUNED_ROWS:
            oldest = query.limit(most).subquery()
            totals = sql.select(sql.func.count(), sql.func.sum(oldest.c.size))
            count, total = connection.execute(totals).one()
            if count < most:  # The stored size is too high if someone has deleted rows.
                size = total or 0
            excess = size - goal if size > self._max_size else 0
            if count < most or 0 < excess <= total:
                break
        ahead = sql.func.sum(oldest.c.size).over(order_by=oldest.c.id) - oldest.c.size
        rows = sql.select(oldest, ahead.label("ahead")).subquery()
        last, freed = connection.execute(
            sql.select(sql.func.max(rows.c.id), sql.func.sum(rows.c.size)).where(
                (rows.c.ahead < excess) | (rows.c.id < first_call_id(self._max_age)),
                rows.c.ahead < _MAX_PRUNED_BYTES,
            )
        ).one()
        if last:
            connection.execute(_CALLS.delete().where(own, _ROW.id <= last))
        left = size - (freed or 0)
        connection.execute(_SIZES.update().filter_by(tenant=tenant).values(size=left))

    @contextmanager
    def _reading(self) -> Iterator[sql.Connection]:
        with self._with_tables(), self._database.reading(_QUERY_SECONDS) as connection:
            self._limit_waits(connection)
            yield connection

    @contextmanager
    def _writing(self) -> Iterator[sql.Connection]:
        with self._with_tables(), self._database.writing(_QUERY_SECONDS) as connection:
            locked = time.monotonic()
            self._limit_waits(connection)
            yield connection
        self.locked_seconds = time.monotonic() - locked

    def _limit_waits(self, connection: sql.Connection) -> None:
        """Behind a pooler, a transaction that waits holds a connection that others need."""
        if self.is_shared:
            connection.exec_driver_sql("SET LOCAL lock_timeout = '1s'")

    @contextmanager
    def _with_tables(self) -> Iterator[None]:
        try:
            with as_unavailable(self._database):
                if not self._has_tables:
                    with self._database.migrating(_QUERY_SECONDS) as connection:
                        # This also fails if the file has been removed. No server would start on
                        # one that had only these tables.
                        if connection.scalar(sql.select(HEAD.c.version)) != FORMAT_VERSION:
                            raise OSError("another version of toolcell has migrated it")
                        _SCHEMA.create_all(connection)
                    self._has_tables = True
                yield
        except UnavailableError:
            self._has_tables = False  # Someone may have dropped them.
            raise


def _grow(connection: sql.Connection, tenant: str, by: int) -> int:
    """Returns the new size of the tenant's records."""
    connection.execute(_GROW, {"tenant": tenant, "size": by})
    size: int = connection.execute(_SIZE, {"tenant": tenant}).scalar_one()
    return size
