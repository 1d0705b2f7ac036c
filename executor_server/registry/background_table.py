"""Background calls in the registry's database: a lease while each runs, and then its result.

A row is ended once, by its server or by whoever finds it lost, so an answer never changes.
"""

import time
from collections.abc import Sequence
from typing import NamedTuple

import sqlalchemy as sql

from toolcell import FailedPreconditionError

from ..config.settings import Settings
from .side_tables import SideTables

LEASE_SECONDS = 10
_FORMAT = 1
_ROW_SIZE = 2048  # The least that a result counts for, which bounds the number of rows.
_IDS_AT_ONCE = 500
_QUERY_SECONDS = 5
_TRANSFER_SECONDS = 60

_SCHEMA = sql.MetaData()
_CALLS = sql.Table(
    "toolcell_background_calls",
    _SCHEMA,
    sql.Column("id", sql.Text, primary_key=True),
    sql.Column("tenant", sql.Text, nullable=False),
    sql.Column("format", sql.Integer, nullable=False, default=_FORMAT),
    sql.Column("lease", sql.Double, nullable=False),
    sql.Column("cancel", sql.Boolean, nullable=False, default=False),
    sql.Column("ended", sql.Double, index=True),
    sql.Column("size", sql.BigInteger, nullable=False, default=0),
    sql.Column("record", sql.LargeBinary, nullable=False),  # A CallRecord, as it was submitted.
    # A Result. An ended call with none was lost. It is last, or SQLite would read it in passing.
    sql.Column("result", sql.LargeBinary),
    sql.Index("toolcell_background_calls_by_age", "tenant", "ended", "size"),
    sql.Index("toolcell_background_calls_by_size", "tenant", "size"),
)
_ROW = _CALLS.c
_IS_OPEN = _ROW.ended.is_(None)


class Entry(NamedTuple):
    has_ended: bool
    size: int  # Zero unless it has a result.
    record: bytes


class Lease(NamedTuple):
    ends: float
    cancel: bool


class BackgroundTable(SideTables):
    def __init__(self, settings: Settings, location: str) -> None:
        super().__init__(location, _SCHEMA, _QUERY_SECONDS)
        self._max_age, self._max_size = settings.background_age, settings.background_size

    def exists(self) -> bool:
        return self._has_tables or self._has_table(_CALLS.name)

    def add(self, tenant: str, id: str, record: bytes) -> None:
        with self._writing() as connection:
            row = {"id": id, "tenant": tenant, "record": record}
            connection.execute(_CALLS.insert().values(**row, lease=time.time() + LEASE_SECONDS))

    def end(self, tenant: str, id: str, result: bytes) -> bool:
        """False if the call was found lost first. It is safe to repeat."""
        values = {"ended": time.time(), "size": max(len(result), _ROW_SIZE), "result": result}
        values["record"] = b""  # The history has it from here on.
        with self._writing(_TRANSFER_SECONDS) as connection:
            connection.execute(_CALLS.update().where(_ROW.id == id, _IS_OPEN).values(**values))
            self._make_room(connection, tenant, id)
            return bool(connection.scalar(sql.select(_ROW.size).where(_ROW.id == id)))

    def find(self, tenant: str, id: str) -> Entry | None:
        query = sql.select(_ROW.format, ~_IS_OPEN, _ROW.size, _ROW.record)
        with self._reading() as connection:
            row = connection.execute(query.where(_is(tenant, id), self._is_kept())).first()
        if row and row[0] != _FORMAT:
            raise FailedPreconditionError(
                f"the call {id} was stored in format {row[0]}, and this toolcell reads format "
                f"{_FORMAT}. Upgrade toolcell."
            )
        return Entry(*row[1:]) if row else None

    def without_result(self, tenant: str, id: str) -> list[Entry]:
        """The calls that are open or lost. An `id` narrows them to that one."""
        if not self.exists():
            return []
        query = sql.select(~_IS_OPEN, _ROW.size, _ROW.record).where(
            _ROW.size == 0, _ROW.format == _FORMAT
        )
        query = query.where(_is(tenant, id) if id else _ROW.tenant == tenant, self._is_kept())
        with self._reading() as connection:
            return [Entry(*row) for row in connection.execute(query)]

    def result(self, tenant: str, id: str) -> bytes | None:
        with self._reading(_TRANSFER_SECONDS) as connection:
            found: bytes | None = connection.scalar(sql.select(_ROW.result).where(_is(tenant, id)))
        return found

    def ask_to_cancel(self, tenant: str, id: str) -> None:
        with self._writing() as connection:
            connection.execute(_CALLS.update().where(_is(tenant, id), _IS_OPEN).values(cancel=True))

    def leases(self) -> dict[str, Lease]:
        """Those of all the calls that have not ended, on every server."""
        query = sql.select(_ROW.id, _ROW.lease, _ROW.cancel).where(_IS_OPEN)
        with self._reading() as connection:
            return {id: Lease(*lease) for id, *lease in connection.execute(query)}

    def renew(self, ids: Sequence[str]) -> None:
        with self._writing() as connection:
            update = _CALLS.update().where(_IS_OPEN).values(lease=time.time() + LEASE_SECONDS)
            for start in range(0, len(ids), _IDS_AT_ONCE):
                connection.execute(update.where(_ROW.id.in_(ids[start : start + _IDS_AT_ONCE])))

    def end_lost(self, before: float) -> None:
        """End the calls whose leases ran out before that time."""
        with self._writing() as connection:
            update = _CALLS.update().where(_IS_OPEN, _ROW.lease < before)
            connection.execute(update.values(ended=time.time()))

    def remove_expired(self) -> None:
        with self._writing(_TRANSFER_SECONDS) as connection:
            connection.execute(_CALLS.delete().where(_ROW.ended < time.time() - self._max_age))

    def _is_kept(self) -> sql.ColumnElement[bool]:
        return _IS_OPEN | (_ROW.ended > time.time() - self._max_age)

    def _make_room(self, connection: sql.Connection, tenant: str, newest: str) -> None:
        own = (_ROW.tenant == tenant) & ~_IS_OPEN
        total = connection.scalar(sql.select(sql.func.sum(_ROW.size)).where(own)) or 0
        excess = total - self._max_size
        oldest = sql.select(_ROW.id, _ROW.size).where(own, _ROW.id != newest).order_by(_ROW.ended)
        while excess > 0 and (rows := connection.execute(oldest.limit(_IDS_AT_ONCE)).all()):
            ids = []
            for id, size in rows:
                if excess > 0:
                    ids.append(id)
                    excess -= size
            connection.execute(_CALLS.delete().where(_ROW.id.in_(ids)))


def _is(tenant: str, id: str) -> sql.ColumnElement[bool]:
    return (_ROW.id == id) & (_ROW.tenant == tenant)
