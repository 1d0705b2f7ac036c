"""Brings an older registry to the current format, with alembic's operations.

To change the format: change tables.py, raise its FORMAT_VERSION, and add a step here. A step that
has been released never changes, so it must not refer to tables.py.
"""

import sqlalchemy as sql
from alembic.migration import MigrationContext
from alembic.operations import Operations


def _add_stamps(operations: Operations) -> None:
    for table in ("toolcell_format", "tools", "runtimes"):
        stamp = sql.Column("stamp", sql.Text, nullable=False, server_default="")
        operations.add_column(table, stamp)


def _add_versions(operations: Operations) -> None:
    operations.create_table(
        "toolcell_versions",
        sql.Column("tenant", sql.Text, primary_key=True),
        sql.Column("name", sql.Text, primary_key=True),
        sql.Column("number", sql.BigInteger, primary_key=True, autoincrement=False),
        sql.Column("registered", sql.Double, nullable=False, server_default="0"),
        sql.Column("registered_by", sql.Text, nullable=False, server_default=""),
        sql.Column("summary", sql.LargeBinary),
        sql.Column("lock", sql.Text),
        sql.Column("definition", sql.LargeBinary),
    )
    operations.execute(
        "INSERT INTO toolcell_versions (tenant, name, number, definition) "
        "SELECT tenant, name, 1, definition FROM tools"
    )
    with operations.batch_alter_table("tools") as tools:
        tools.add_column(sql.Column("number", sql.BigInteger, nullable=False, server_default="1"))
        tools.drop_column("definition")


# By the format that each leads to.
_STEPS = {2: _add_stamps, 3: _add_versions}


def migrate(connection: sql.Connection, start: int, end: int) -> None:
    """Runs in the caller's transaction, so a failure leaves the old format whole."""
    operations = Operations(MigrationContext.configure(connection))
    for version in range(start + 1, end + 1):
        _STEPS[version](operations)
