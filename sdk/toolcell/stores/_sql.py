"""Records in SQL: a row for each head, and a row for each part."""

import contextlib
import hashlib
import os
import threading
from collections.abc import Iterable, Iterator, Sequence
from typing import Protocol

import sqlalchemy as sa

from .._shared.errors import FailedPreconditionError
from ._record import FORMAT, DamagedRecordError, Head, Listing, NewerFormat, Record

# SQLite autoincrements only a column whose type is exactly INTEGER.
_ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
_TAG_LENGTH = 12

_schema = sa.MetaData()
_format = sa.Table("toolcell_store_format", _schema, sa.Column("format", sa.Integer))
_records = sa.Table(
    "toolcell_store_records",
    _schema,
    sa.Column("id", _ID, primary_key=True),
    sa.Column("namespace", sa.Text, nullable=False),
    sa.Column("key", sa.Text, nullable=False),
    sa.Column("head", sa.Text, nullable=False),
    sa.Column("updated", sa.BigInteger, nullable=False),
    sa.Column("words", sa.Text, nullable=False),
    sa.UniqueConstraint("namespace", "key"),
    sqlite_autoincrement=True,
)
_parts = sa.Table(
    "toolcell_store_parts",
    _schema,
    sa.Column("record", _ID, sa.ForeignKey(_records.c.id, ondelete="CASCADE"), primary_key=True),
    sa.Column("position", sa.Integer, primary_key=True),
    sa.Column("value", sa.Text, nullable=False),
)
_CREATE = sa.text(
    "INSERT INTO toolcell_store_records (namespace, key, head, updated, words) "
    "VALUES (:namespace, :key, :head, :updated, :words) ON CONFLICT DO NOTHING RETURNING id"
)


class Dialect(Protocol):
    """What differs between databases."""

    engine: sa.Engine
    lock_schema: str
    """A statement that makes other processes wait until the tables have been made."""
    create_index: Sequence[str]
    find_word: str
    """Selects namespace, key and updated through the full-text index, given `:word`."""

    def is_damage(self, error: BaseException) -> bool: ...


def _at(namespace: str, key: str, head: Head | None = None) -> sa.ColumnElement[bool]:
    place = (_records.c.namespace == namespace) & (_records.c.key == key)
    return place & (_records.c.head == head.text) if head else place


def _tagged(namespace: str, words: Iterable[str]) -> list[str]:
    """All namespaces share one index. With a tag on each word, a search reads only its own."""
    tag = hashlib.sha256(namespace.encode()).hexdigest()[:_TAG_LENGTH]
    return [tag + word for word in words]


def _add_parts(connection: sa.Connection, record: int, start: int, parts: Sequence[str]) -> None:
    rows = [{"record": record, "position": n, "value": part} for n, part in enumerate(parts, start)]
    if rows:
        connection.execute(_parts.insert(), rows)


class Sql:
    failures: tuple[type[Exception], ...] = (sa.exc.SQLAlchemyError, OSError)

    def __init__(self, dialect: Dialect) -> None:
        self._dialect = dialect
        self._engine = dialect.engine
        self._pid = os.getpid()
        self._preparing = threading.Lock()
        self._prepared = False

    def _prepare(self) -> None:
        with self._engine.begin() as connection:
            if not sa.inspect(connection).has_table(_format.name):
                connection.exec_driver_sql(self._dialect.lock_schema)
            if not sa.inspect(connection).has_table(_format.name):
                _schema.create_all(connection)
                for statement in self._dialect.create_index:
                    connection.exec_driver_sql(statement)
                connection.execute(_format.insert().values(format=FORMAT))
            found = connection.scalar(sa.select(_format.c.format))
        name = self._engine.url.database
        if not isinstance(found, int):
            raise DamagedRecordError(f"the table {_format.name} in {name} is empty. Restore it.")
        if found > FORMAT:
            raise FailedPreconditionError(f"{name} {NewerFormat(found)}. Upgrade toolcell.")

    @contextlib.contextmanager
    def _transaction(self) -> Iterator[sa.Connection]:
        if self._pid != os.getpid():
            self._engine.dispose(close=False)  # They belong to the parent process.
            self._pid = os.getpid()
        try:
            with self._preparing:
                if not self._prepared:
                    self._prepare()
                    self._prepared = True
            with self._engine.begin() as connection:
                yield connection
        except sa.exc.DBAPIError as error:
            if error.orig and self._dialect.is_damage(error.orig):
                raise DamagedRecordError(
                    f"{self._engine.url.database} is damaged: {error.orig}. "
                    "It was left as it is. Restore it, or use another."
                ) from None
            raise

    def head(self, namespace: str, key: str) -> Head | None:
        with self._transaction() as connection:
            text = connection.scalar(sa.select(_records.c.head).where(_at(namespace, key)))
        return None if text is None else Head.parse(text)

    def read(self, namespace: str, key: str) -> Record | None:
        # One statement, so that the head and the parts come from one consistent snapshot.
        here = _at(namespace, key)
        query = sa.union_all(
            sa.select(sa.literal(-2).label("position"), _records.c.head).where(here),
            sa.select(sa.literal(-1), _records.c.words).where(here),
            sa.select(_parts.c.position, _parts.c.value).join(_records).where(here),
        ).order_by("position")
        with self._transaction() as connection:
            texts = [text for _, text in connection.execute(query).all()]
        if not texts:
            return None
        words = [word[_TAG_LENGTH:] for word in texts[1].split()]
        return Record(Head.parse(texts[0]), texts[2:], words)

    def write(self, namespace: str, key: str, old: Head | None, record: Record) -> bool:
        words = " ".join(_tagged(namespace, record.words))
        row = {"head": record.head.text, "updated": record.head.updated, "words": words}
        with self._transaction() as connection:
            if old:
                change = _records.update().where(_at(namespace, key, old)).values(row)
                number = connection.scalar(change.returning(_records.c.id))
            else:
                number = connection.scalar(_CREATE, {"namespace": namespace, "key": key, **row})
            if number is None:
                return False
            if old:
                connection.execute(_parts.delete().where(_parts.c.record == number))
            _add_parts(connection, number, 0, record.parts)
        return True

    def extend(self, namespace: str, key: str, old: Head, new: Head, parts: Sequence[str]) -> bool:
        change = _records.update().where(_at(namespace, key, old)).returning(_records.c.id)
        with self._transaction() as connection:
            number = connection.scalar(change.values(head=new.text, updated=new.updated))
            if number is not None:
                _add_parts(connection, number, old.length, parts)
        return number is not None

    def delete(self, namespace: str, key: str, old: Head | None) -> bool:
        with self._transaction() as connection:
            return (
                connection.execute(_records.delete().where(_at(namespace, key, old))).rowcount > 0
            )

    def listing(self, namespace: str, prefix: str) -> Listing:
        query = sa.select(_records.c.key, _records.c.updated).where(
            _records.c.namespace == namespace, _records.c.key.startswith(prefix, autoescape=True)
        )
        with self._transaction() as connection:
            return {row[0]: row[1] for row in connection.execute(query).all()}

    def postings(self, namespace: str, words: Iterable[str]) -> list[Listing]:
        query = sa.text(self._dialect.find_word)
        with self._transaction() as connection:
            found = [
                connection.execute(query, {"word": w}).all() for w in _tagged(namespace, words)
            ]
        return [{key: time for space, key, time in rows if space == namespace} for rows in found]

    def close(self) -> None:
        self._engine.dispose(close=self._pid == os.getpid())
