"""Postgres, searched through a GIN index of tsvectors."""

import math
from collections.abc import Sequence

import psycopg
import sqlalchemy as sa


class Postgres:
    lock_schema = "SELECT pg_advisory_xact_lock(hashtext('toolcell_store'))"
    create_index: Sequence[str] = (
        # The terms are already stemmed, so Postgres's parser and locale are bypassed.
        "ALTER TABLE toolcell_store_records ADD search tsvector "
        "GENERATED ALWAYS AS (array_to_tsvector(string_to_array(words, ' '))) STORED",
        "CREATE INDEX toolcell_store_words ON toolcell_store_records USING gin (search) "
        "WITH (fastupdate = off)",
    )
    find_word = (
        "SELECT namespace, key, updated FROM toolcell_store_records "
        "WHERE search @@ CAST(CAST(:word AS text) AS tsquery)"
    )

    def __init__(self, url: str, timeout: float) -> None:
        try:
            parsed = sa.make_url(url).set(drivername="postgresql+psycopg")
        except sa.exc.ArgumentError as error:
            raise ValueError(error) from None
        defaults = {"connect_timeout": str(math.ceil(timeout)), "client_encoding": "utf8"}
        self.engine = sa.create_engine(
            parsed.set(query=defaults | dict(parsed.query)),
            isolation_level="READ COMMITTED",
            pool_pre_ping=True,
            hide_parameters=True,
            # Prepared statements would not survive a pooler such as PgBouncer.
            connect_args={"prepare_threshold": None},
        )

    def is_damage(self, error: BaseException) -> bool:
        return isinstance(error, psycopg.errors.DataCorrupted | psycopg.errors.IndexCorrupted)
