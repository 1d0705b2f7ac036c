"""Named sessions in the registry's database, and the leases by which one server holds each.

Each row has a format of its own.
"""

import secrets
import time
from collections.abc import Iterable
from typing import Any, NamedTuple

import sqlalchemy as sql

from toolcell import ResourceExhaustedError

from ..model.names import missing_session
from .side_tables import SideTables

_LEASE_SECONDS = 10
_QUERY_SECONDS = 30
# A server that waits for a session says so again within this time, or loses its place.
_CLAIM_SECONDS = 2

_SCHEMA = sql.MetaData()
_SESSIONS = sql.Table(
    "toolcell_sessions",
    _SCHEMA,
    sql.Column("tenant", sql.Text, primary_key=True),
    sql.Column("name", sql.Text, primary_key=True),
    sql.Column("id", sql.Text, nullable=False, unique=True),  # Its folder in the session store.
    sql.Column("expires", sql.Double, nullable=False, index=True),
    sql.Column("holder", sql.Text, nullable=False, index=True),
    sql.Column("live", sql.Boolean, nullable=False, default=False),  # It has run since its save.
    sql.Column("claimant", sql.Text, nullable=False, default=""),
    sql.Column("claimed", sql.Double, nullable=False, default=0),
    sql.Column("interrupt", sql.Boolean, nullable=False, default=False),
    sql.Column("summary", sql.LargeBinary, nullable=False),
    sql.Column("manifest", sql.LargeBinary, nullable=False),
)
_LEASES = sql.Table(
    "toolcell_session_leases",
    _SCHEMA,
    sql.Column("holder", sql.Text, primary_key=True),
    sql.Column("expires", sql.Double, nullable=False),
)
_ROW = _SESSIONS.c
# A deleted session waits under this tenant, with its id for a name, until its files are removed.
_DELETED = ""


class Stored(NamedTuple):
    id: str
    manifest: bytes
    live: bool


class Summary(NamedTuple):
    summary: bytes
    expires: float
    live: bool


class Requests(NamedTuple):
    """What other servers want of a session that this one holds."""

    hand_over: bool
    interrupt: bool


class SessionTable(SideTables):
    def __init__(self, location: str, lifetime: float) -> None:
        super().__init__(location, _SCHEMA, _QUERY_SECONDS)
        self._lifetime = lifetime
        self._holder = secrets.token_hex(12)
        self._lease_ends = 0.0

    def create(
        self, key: tuple[str, str], id: str, summary: bytes, manifest: bytes, most: int
    ) -> bool:
        """This server then holds it. False if the name is taken."""
        tenant, name = key
        with self._writing() as connection:
            if self._find(connection, key, _ROW.id, lock=True):
                return False
            _bury(connection, _ROW.tenant == tenant, _ROW.name == name)  # It has expired.
            count = sql.select(sql.func.count()).where(_ROW.tenant == tenant, _exists())
            if (connection.scalar(count) or 0) >= most:
                raise ResourceExhaustedError(
                    f'the tenant "{tenant}" has {most:,} named sessions. Delete some, or have the '
                    "operator raise `named_sessions`."
                )
            row = {"tenant": tenant, "name": name, "id": id, "summary": summary}
            row |= {"manifest": manifest, "holder": self._holder}
            try:
                with connection.begin_nested():
                    connection.execute(_SESSIONS.insert().values(**row, expires=self._expiry()))
            except sql.exc.IntegrityError:  # Another server has just made it.
                return False
            self._renew(connection)
        return True

    def read(self, key: tuple[str, str]) -> Stored | None:
        with self._reading() as connection:
            row = self._find(connection, key, _ROW.id, _ROW.manifest, _ROW.live)
        return Stored(*row) if row else None

    def summaries(self, tenant: str, name: str | None = None) -> list[Summary]:
        query = sql.select(_ROW.summary, _ROW.expires, _ROW.live & _is_held())
        query = query.where(_ROW.tenant == tenant, _exists())
        with self._reading() as connection:
            rows = connection.execute(query.where(_ROW.name == name) if name else query)
            return [Summary(*row) for row in rows]

    def acquire(self, key: tuple[str, str]) -> Stored | None:
        """None if another server has it or is next. That one is then asked to hand it over."""
        now = time.time()
        with self._writing() as connection:
            columns = (_ROW.id, _ROW.holder, _is_held(), _ROW.claimant, _ROW.claimed)
            if not (row := self._find(connection, key, *columns, lock=True)):
                raise missing_session(key[1])
            id, holder, is_held, claimant, claimed = row
            update = _SESSIONS.update().where(_ROW.id == id)
            is_behind = claimant != self._holder and claimed > now - _CLAIM_SECONDS
            if holder != self._holder and (is_held or is_behind):
                if not is_behind and claimed < now - _CLAIM_SECONDS / 4:
                    connection.execute(update.values(claimant=self._holder, claimed=now))
                return None
            connection.execute(update.values(holder=self._holder, claimed=0, interrupt=False))
            self._renew(connection)
            query = sql.select(_ROW.id, _ROW.manifest, _ROW.live).where(_ROW.id == id)
            return Stored(*connection.execute(query).one())

    def update(self, id: str, release: bool = False, **values: bytes | bool) -> bool:
        """False, with nothing changed, unless this server holds the session."""
        update = _SESSIONS.update().where(_ROW.id == id, _ROW.holder == self._holder)
        holder = "" if release else self._holder
        with self._writing() as connection:
            update = update.values(**values, holder=holder, expires=self._expiry())
            return bool(connection.execute(update).rowcount)

    def ask_to_interrupt(self, key: tuple[str, str]) -> bool:
        """False if no other server holds it."""
        with self._writing() as connection:
            if not (row := self._find(connection, key, _ROW.id, _ROW.holder, _is_held())):
                raise missing_session(key[1])
            if is_elsewhere := bool(row[2]) and row[1] != self._holder:
                update = _SESSIONS.update().where(_ROW.id == row[0])
                connection.execute(update.values(interrupt=True))
        return is_elsewhere

    def awaits_interrupt(self, key: tuple[str, str]) -> bool:
        with self._reading() as connection:
            row = self._find(connection, key, _ROW.interrupt & _is_held())
        return bool(row and row[0])

    def poll(self) -> tuple[float, dict[str, Requests]]:
        """Renews the lease when that is due. Returns its end, and the sessions that it covers."""
        if self._lease_ends - time.time() < 0.8 * _LEASE_SECONDS:
            with self._writing() as connection:
                self._renew(connection)
        is_claimed = _ROW.claimed > time.time() - _CLAIM_SECONDS
        query = sql.select(_ROW.id, is_claimed, _ROW.interrupt).where(_ROW.holder == self._holder)
        with self._reading() as connection:
            held = {id: Requests(*wants) for id, *wants in connection.execute(query)}
        return self._lease_ends, held

    def delete(self, id: str) -> None:
        with self._writing() as connection:
            _bury(connection, _ROW.id == id)

    def deleted(self) -> list[str]:
        """The ids of the deleted and expired sessions whose files have yet to be removed."""
        with self._writing() as connection:
            _bury(connection, _ROW.expires < time.time(), ~_is_held())
            connection.execute(_LEASES.delete().where(_LEASES.c.expires < time.time() - 3600))
            return list(connection.scalars(sql.select(_ROW.id).where(_ROW.tenant == _DELETED)))

    def forget(self, ids: Iterable[str]) -> None:
        with self._writing() as connection:
            connection.execute(_SESSIONS.delete().where(_ROW.id.in_(ids)))

    def close(self) -> None:
        try:
            if self._lease_ends > time.time():
                with self._writing() as connection:
                    connection.execute(_LEASES.delete().filter_by(holder=self._holder))
        finally:
            super().close()

    def _find(
        self, connection: sql.Connection, key: tuple[str, str], *columns: Any, lock: bool = False
    ) -> Any:
        query = sql.select(*columns).where(_ROW.tenant == key[0], _ROW.name == key[1], _exists())
        return connection.execute(query.with_for_update(of=_SESSIONS) if lock else query).first()

    def _renew(self, connection: sql.Connection) -> None:
        own = {"holder": self._holder, "expires": (ends := time.time() + _LEASE_SECONDS)}
        update = _LEASES.update().filter_by(holder=self._holder).values(**own)
        if not connection.execute(update).rowcount:
            connection.execute(_LEASES.insert().values(**own))
        self._lease_ends = ends

    def _expiry(self) -> float:
        return time.time() + self._lifetime


def _is_held() -> sql.ColumnElement[bool]:
    return sql.exists().where(_LEASES.c.holder == _ROW.holder, _LEASES.c.expires > time.time())


def _exists() -> sql.ColumnElement[bool]:
    return (_ROW.expires > time.time()) | _is_held()


def _bury(connection: sql.Connection, *conditions: sql.ColumnElement[bool]) -> None:
    update = _SESSIONS.update().where(_ROW.tenant != _DELETED, *conditions)
    connection.execute(update.values(tenant=_DELETED, name=_ROW.id, holder="", manifest=b""))
