"""A session that was saved in format 1 opens. Never change the sample: a new format adds one."""

import contextlib
import sqlite3

import msgspec
import pytest

TABLE = """CREATE TABLE toolcell_sessions (
    tenant TEXT NOT NULL, name TEXT NOT NULL, id TEXT NOT NULL UNIQUE, expires DOUBLE NOT NULL,
    holder TEXT NOT NULL, live BOOLEAN NOT NULL, claimant TEXT NOT NULL, claimed DOUBLE NOT NULL,
    interrupt BOOLEAN NOT NULL, summary BLOB NOT NULL, manifest BLOB NOT NULL,
    PRIMARY KEY (tenant, name))"""
ROW = "INSERT INTO toolcell_sessions VALUES ('default', 'chat', 'id', 1e11, '', 0, '', 0, 0, ?, ?)"
SUMMARY = b"\n\x04chat\x12\x06python"


def record(*parts):
    return b"".join(len(part).to_bytes(8) + part for part in (*parts, b""))


VARIABLES = b"".join(
    [
        b"toolcell python variables 1\n",
        record(
            b'{"python": "cpython-311", "steps": 1, "sources": {}, "figures": 0, "places": '
            rb'{"folder": "\u0000TOOLCELL_SCRATCH/work", "front": [], "back": [""]}, '
            b'"submodules": ["os.path"], "environment": {}}'
        ),
        record(b'"rows"'),
        record(
            b"\x80\x05\x95\t\x00\x00\x00\x00\x00\x00\x00]\x94(K\x01K\x02e.",
            b"\x80\x05\x95\x06\x00\x00\x00\x00\x00\x00\x00]\x94h\x00a.",
        ),
        record(b"[1, null]"),
        record(),
    ]
)
MANIFEST = {
    "format": 1,
    "opening": b"\n\x06python\x12\t\t\x00\x00\x00\x00\x00\x004@",  # With a timeout of 20 s.
    "created": 1798772416.9,
    "files": {
        b"link": [0o120777, 0, 1798772418.1, 0, b"d/f", "", 0],
        b"d": [0o40755, 0, 1798772418.1, 0, b"", "", 0],
        b"d/f": [0o100644, 4, 1798772418.5, 4213729798, b"", "id/files", 2],
    },
    "blobs": {"id/files": 6, "id/variables": len(VARIABLES)},
    "packages": {},
    "lock": "",
    "steps": 1,
    "variables": "id/variables",
    "variables_saved": 1798772418.2,
    "is_behind": False,
    "not_kept": {"handle": "a generator"},
    "notes": ["A note."],
}


@pytest.mark.full
def test_a_session_in_format_1_opens(restartable, tmp_path):
    (folder := tmp_path / "store/id").mkdir(parents=True)
    (folder / "files").write_bytes(b"..kept")
    (folder / "variables").write_bytes(VARIABLES)
    with restartable() as server:
        server.client.list_tools()  # So that the registry has its own tables.
    with contextlib.closing(sqlite3.connect(restartable.database)) as database, database:
        database.execute("DROP TABLE IF EXISTS toolcell_sessions")
        database.execute(TABLE)
        database.execute(ROW, [SUMMARY, msgspec.msgpack.encode(MANIFEST)])
    with restartable() as server:
        assert [(it.name, it.language) for it in server.client.list_sessions()] == [
            ("chat", "python")
        ]
        result = server.client.session("python", name="chat").run(
            "import os; rows, open('link').read(), os.stat('d/f').st_mtime"
        )
        assert result.value == [[1, 2], "kept", 1798772418.5]
        assert result.notes[0] == "A note." and "handle (a generator)" in result.notes[1]
