"""The registry's tables, as the current format has them.

A stamp is a random id for one change. A counter would not do: after a failover or a restored
backup, the same number could stand for two different changes.
"""

from typing import Literal

import sqlalchemy as sql

FORMAT_VERSION = 3

Kind = Literal["tools", "runtimes"]

SCHEMA = sql.MetaData()
# Its one row has the stamp of the latest change. Writers take turns by locking that row.
HEAD = sql.Table(
    "toolcell_format",
    SCHEMA,
    sql.Column("version", sql.Integer, primary_key=True, autoincrement=False),
    sql.Column("stamp", sql.Text, nullable=False, server_default=""),
)
# Which version of each tool is the current one.
TOOLS = sql.Table(
    "tools",
    SCHEMA,
    sql.Column("tenant", sql.Text, primary_key=True),
    sql.Column("name", sql.Text, primary_key=True),
    sql.Column("stamp", sql.Text, nullable=False, server_default=""),
    sql.Column("number", sql.BigInteger, nullable=False, server_default="1"),
)
# A deleted tool leaves one row with no definition, so that its numbers are not used again.
VERSIONS = sql.Table(
    "toolcell_versions",
    SCHEMA,
    sql.Column("tenant", sql.Text, primary_key=True),
    sql.Column("name", sql.Text, primary_key=True),
    sql.Column("number", sql.BigInteger, primary_key=True, autoincrement=False),
    sql.Column("registered", sql.Double, nullable=False, server_default="0"),
    sql.Column("registered_by", sql.Text, nullable=False, server_default=""),
    # The definition without its source and files, for listings. A migrated row has none.
    sql.Column("summary", sql.LargeBinary),
    sql.Column("lock", sql.Text),
    sql.Column("definition", sql.LargeBinary),
)
RUNTIMES = sql.Table(
    "runtimes",
    SCHEMA,
    sql.Column("tenant", sql.Text, primary_key=True),
    sql.Column("name", sql.Text, primary_key=True),
    sql.Column("definition", sql.LargeBinary, nullable=False),
    sql.Column("stamp", sql.Text, nullable=False, server_default=""),
)
STAMPED: dict[Kind, sql.Table] = {"tools": TOOLS, "runtimes": RUNTIMES}
