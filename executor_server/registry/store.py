"""Registered tools and runtimes in SQL. A row holds a definition as its protobuf message.

Its methods block, and are for one thread at a time.
"""

import contextlib
import re
import secrets
from collections.abc import Iterator
from typing import NamedTuple, Protocol

import sqlalchemy as sql
from sqlalchemy.exc import SQLAlchemyError

from toolcell import FailedPreconditionError, InvalidArgumentError, UnavailableError

from .sqlite import Sqlite
from .tables import FORMAT_VERSION, HEAD, RUNTIMES, SCHEMA, STAMPED, TOOLS, VERSIONS, Kind
from .versions import Version

_POLL_SECONDS = 5
_READ_SECONDS = 20
_TRANSFER_SECONDS = 60
_ROWS_AT_ONCE = 200

_Transaction = contextlib.AbstractContextManager[sql.Connection]

_VERSION_COLUMNS = [VERSIONS.c[field] for field in Version._fields]
_CURRENT = TOOLS.join(
    VERSIONS, sql.and_(*(TOOLS.c[key] == VERSIONS.c[key] for key in ("tenant", "name", "number")))
)


class _Database(Protocol):
    name: str  # For messages, so it holds no password.
    shared: bool

    def reading(self, seconds: float) -> _Transaction: ...
    def writing(self, seconds: float) -> _Transaction: ...
    def migrating(self, seconds: float) -> _Transaction: ...
    def close(self) -> None: ...


class Change(NamedTuple):
    kind: Kind
    tenant: str
    name: str
    # A tool's current version, or a runtime's definition. None if it was deleted.
    stored: Version | bytes | None


class Store:
    def __init__(self, location: str) -> None:
        """`location` is a path, or a URL that begins with sqlite:// or postgresql://."""
        self._database = open_database(location)
        self.shared = self._database.shared
        # The stamps of what this process has read or written.
        self._head: str | None = None
        self._seen: dict[Kind, dict[tuple[str, str], str]] = {kind: {} for kind in STAMPED}
        with (
            as_unavailable(self._database),
            self._database.migrating(_TRANSFER_SECONDS) as connection,
        ):
            self._bring_up_to_date(connection)

    def changes(self) -> list[Change]:
        """The changes by other servers since the last call. The first call returns every row."""
        with as_unavailable(self._database):
            with self._database.reading(_POLL_SECONDS) as connection:
                if self._read_head(connection) == self._head:
                    return []
            with self._database.reading(_TRANSFER_SECONDS) as connection:
                head = self._read_head(connection)
                stamps = {kind: _read_stamps(connection, kind) for kind in STAMPED}
                changes = [
                    change
                    for kind in STAMPED
                    for change in _differences(connection, kind, self._seen[kind], stamps[kind])
                ]
        self._head, self._seen = head, stamps
        return changes

    def save_tool(
        self, tenant: str, name: str, new: Version, summary: bytes, replace: bool
    ) -> Version | None:
        """Give `new` the next number and make it current, unless it repeats the current version.

        Returns the current version, or None if the name is taken, as another server may have done.
        """
        key = {"tenant": tenant, "name": name}
        with self._changing() as (connection, stamp):
            query = sql.select(TOOLS.c.stamp, *_VERSION_COLUMNS).select_from(_CURRENT)
            mine = query.where(TOOLS.c.tenant == tenant, TOOLS.c.name == name)
            row = connection.execute(mine).first()
            if row and not replace:
                return None
            if row and new.repeats(current := Version(*row[1:])):
                stamp = row.stamp
            else:
                current = new._replace(number=_highest(connection, key) + 1)
                columns = current._asdict() | {"summary": summary}
                connection.execute(VERSIONS.insert().values(**key, **columns))
                _put(connection, TOOLS, key, number=current.number, stamp=stamp)
        self._seen["tools"][tenant, name] = stamp
        return current

    def save_upgrade(self, tenant: str, name: str, new: Version, summary: bytes) -> None:
        """Make `new` current, if the version before it is both the current one and the latest."""
        key = {"tenant": tenant, "name": name}
        with self._changing() as (connection, stamp):
            current = connection.scalar(sql.select(TOOLS.c.number).filter_by(**key))
            if current == _highest(connection, key) == new.number - 1:
                columns = new._asdict() | {"summary": summary}
                connection.execute(VERSIONS.insert().values(**key, **columns))
                _put(connection, TOOLS, key, number=new.number, stamp=stamp)

    def read_version(self, tenant: str, name: str, number: int) -> Version | None:
        with as_unavailable(self._database), self._database.reading(_READ_SECONDS) as connection:
            self._read_head(connection)
            return _read_version(connection, tenant, name, number)

    def list_versions(self, tenant: str, name: str) -> tuple[list[Version], int]:
        """Each version, with its summary for a definition, and the number of the current one."""
        key, c = {"tenant": tenant, "name": name}, VERSIONS.c
        summary = sql.func.coalesce(c.summary, c.definition)
        query = sql.select(c.number, summary, c.registered, c.registered_by, sql.null())
        query = query.filter_by(**key).where(summary.is_not(None)).order_by(c.number)
        with as_unavailable(self._database), self._database.reading(_READ_SECONDS) as connection:
            self._read_head(connection)
            current = connection.scalar(sql.select(TOOLS.c.number).filter_by(**key))
            return [Version(*row) for row in connection.execute(query)], current or 0

    def make_current(self, tenant: str, name: str, number: int) -> Version | None:
        """None if there is no such version, as when another server has deleted the tool."""
        with self._changing() as (connection, stamp):
            if not (version := _read_version(connection, tenant, name, number)):
                return None
            _put(connection, TOOLS, {"tenant": tenant, "name": name}, number=number, stamp=stamp)
        self._seen["tools"][tenant, name] = stamp
        return version

    def delete_tool(self, tenant: str, name: str) -> None:
        key = {"tenant": tenant, "name": name}
        with self._changing() as (connection, _):
            connection.execute(TOOLS.delete().filter_by(**key))
            _put(connection, VERSIONS, key, number=_highest(connection, key))
        self._seen["tools"].pop((tenant, name), None)

    def save_runtime(self, tenant: str, name: str, definition: bytes, replace: bool) -> bool:
        """False if the name is taken, which another server may have done."""
        key = {"tenant": tenant, "name": name}
        with self._changing() as (connection, stamp):
            if not replace and connection.scalar(sql.select(RUNTIMES.c.name).filter_by(**key)):
                return False
            _put(connection, RUNTIMES, key, definition=definition, stamp=stamp)
        self._seen["runtimes"][tenant, name] = stamp
        return True

    def delete_runtime(self, tenant: str, name: str) -> None:
        with self._changing() as (connection, _):
            connection.execute(RUNTIMES.delete().filter_by(tenant=tenant, name=name))
        self._seen["runtimes"].pop((tenant, name), None)

    def close(self) -> None:
        self._database.close()

    def _bring_up_to_date(self, connection: sql.Connection) -> None:
        tables = set(sql.inspect(connection).get_table_names())
        if HEAD.name not in tables:
            # A Postgres database may hold other things as well. A file should not.
            if (tables & STAMPED.keys()) if self.shared else tables:
                raise UnavailableError(
                    f"{self._database.name} is some other program's database. Name another."
                )
            SCHEMA.create_all(connection, checkfirst=False)
            connection.execute(HEAD.insert().values(version=FORMAT_VERSION))
        elif (version := connection.scalar(sql.select(HEAD.c.version))) in range(1, FORMAT_VERSION):
            from .migrations import migrate  # alembic is slow to import, and seldom needed.

            migrate(connection, version, FORMAT_VERSION)
            connection.execute(HEAD.update().values(version=FORMAT_VERSION))
        else:
            self._check_format(version)

    def _read_head(self, connection: sql.Connection, lock: bool = False) -> str:
        """A later toolcell may have migrated the database since we started."""
        query = sql.select(sql.text("*")).select_from(HEAD)
        head = connection.execute(query.with_for_update() if lock else query).one()
        self._check_format(head.version)
        return str(head.stamp)

    def _check_format(self, version: object) -> None:
        if version != FORMAT_VERSION:
            raise UnavailableError(
                f"the registry {self._database.name} has format {version}, and this toolcell reads "
                f"format {FORMAT_VERSION}. Upgrade toolcell; the registry is unchanged."
            )

    @contextlib.contextmanager
    def _changing(self) -> Iterator[tuple[sql.Connection, str]]:
        self._head, stamp = None, secrets.token_hex(12)
        with (
            as_unavailable(self._database),
            self._database.writing(_TRANSFER_SECONDS) as connection,
        ):
            self._read_head(connection, lock=True)
            connection.execute(HEAD.update().values(stamp=stamp))
            yield connection, stamp


@contextlib.contextmanager
def as_unavailable(database: _Database) -> Iterator[None]:
    try:
        yield
    except (SQLAlchemyError, OSError) as error:
        cause = str(getattr(error, "orig", error)).partition("\n")[0].rstrip(".")
        raise UnavailableError(f"cannot use the registry {database.name}: {cause}.") from None


def open_database(location: str) -> _Database:
    if re.match(r"postgres(ql)?(\+psycopg)?://", location):
        try:
            from .postgres import Postgres
        except ImportError:
            raise FailedPreconditionError(
                "database: psycopg is not installed. Install toolcell with its `postgres` extra."
            ) from None
        return Postgres(location)
    if location.startswith("sqlite:///"):
        return Sqlite(sql.make_url(location).database or "")
    # A mistyped URL must not become the name of a file, nor be repeated with its password.
    if re.search(r"://|:[^/]*@|password\s*=|\bpostgres(ql)?:", location):
        raise InvalidArgumentError(
            "database must be a path, sqlite:///PATH or postgresql://USER@HOST/NAME."
        )
    return Sqlite(location)


def _put(
    connection: sql.Connection, table: sql.Table, key: dict[str, str], **columns: object
) -> None:
    """Replace the rows that have this key with one row."""
    connection.execute(table.delete().filter_by(**key))
    connection.execute(table.insert().values(**key, **columns))


def _highest(connection: sql.Connection, key: dict[str, str]) -> int:
    query = sql.select(sql.func.max(VERSIONS.c.number)).select_from(VERSIONS)
    return connection.scalar(query.filter_by(**key)) or 0


def _read_version(
    connection: sql.Connection, tenant: str, name: str, number: int
) -> Version | None:
    query = sql.select(*_VERSION_COLUMNS).filter_by(tenant=tenant, name=name, number=number)
    row = connection.execute(query.where(VERSIONS.c.definition.is_not(None))).first()
    return Version(*row) if row else None


def _read_stamps(connection: sql.Connection, kind: Kind) -> dict[tuple[str, str], str]:
    columns = STAMPED[kind].c
    rows = connection.execute(sql.select(columns.tenant, columns.name, columns.stamp))
    return {(tenant, name): stamp for tenant, name, stamp in rows}


def _differences(
    connection: sql.Connection,
    kind: Kind,
    before: dict[tuple[str, str], str],
    now: dict[tuple[str, str], str],
) -> Iterator[Change]:
    for tenant, name in before.keys() - now.keys():
        yield Change(kind, tenant, name, None)
    table = STAMPED[kind]
    query = table.select()
    if kind == "tools":
        query = sql.select(table.c.tenant, table.c.name, *_VERSION_COLUMNS).select_from(_CURRENT)
    changed = [key for key, stamp in now.items() if before.get(key) != stamp]
    for start in range(0, len(changed), _ROWS_AT_ONCE):
        keys = changed[start : start + _ROWS_AT_ONCE]
        wanted = sql.tuple_(table.c.tenant, table.c.name).in_(keys)
        for row in connection.execute(query.where(wanted)):
            stored = Version(*row[2:]) if kind == "tools" else row.definition
            yield Change(kind, row.tenant, row.name, stored)
