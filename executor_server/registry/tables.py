"""The registry's tables, as the current format has them.

A stamp is a random id for one change. A counter would not do: after a failover or a restored
backup, the same number could stand for two different changes.
"""

from typing import Literal, get_args

import sqlalchemy as sql

FORMAT_VERSION = 2

Kind = Literal["tools", "runtimes"]

SCHEMA = sql.MetaData()
# Its one row has the stamp of the latest change. Writers take turns by locking that row.
HEAD = sql.Table(
    "toolcell_format",
    SCHEMA,
    sql.Column("version", sql.Integer, primary_key=True, autoincrement=False),
    sql.Column("stamp", sql.Text, nullable=False, server_default=""),
)
DEFINITIONS: dict[Kind, sql.Table] = {
    kind: sql.Table(
        kind,
        SCHEMA,
        sql.Column("tenant", sql.Text, primary_key=True),
        sql.Column("name", sql.Text, primary_key=True),
        sql.Column("definition", sql.LargeBinary, nullable=False),
        sql.Column("stamp", sql.Text, nullable=False, server_default=""),
    )
    for kind in get_args(Kind)
}
