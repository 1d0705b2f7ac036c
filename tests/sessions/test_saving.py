"""Named sessions outlive their cell and their server."""

import contextlib
import os
import signal
import sqlite3
from concurrent.futures import ThreadPoolExecutor

import msgspec
import pytest
from servers import eventually, run_command, status_of

import toolcell
from toolcell import FailedPreconditionError, Limits, NotFoundError, UnavailableError

pytestmark = pytest.mark.full

MIB = 1 << 20
WRITES = {
    "python": "open('f', 'w').write('kept')",
    "javascript": "require('fs').writeFileSync('f', 'kept')",
    "typescript": "Deno.writeTextFileSync('f' as string, 'kept')",
    "ruby": "File.write('f', 'kept')",
    "php": "file_put_contents('f', 'kept');",
    "lua": "local f = io.open('f', 'w'); f:write('kept'); f:close()",
    "shell": "printf kept > f",
}
READS = {
    "python": "open('f').read()",
    "javascript": "require('fs').readFileSync('f', 'utf8')",
    "typescript": "Deno.readTextFileSync('f' as string)",
    "ruby": "File.read('f')",
    "php": "file_get_contents('f')",
    "lua": "io.open('f'):read('a')",
    "shell": "cat f",
}


def is_live(server):
    return any(each.live for each in server.client.list_sessions())


def test_sigterm_saves_every_language(restartable):
    with restartable() as server:
        for language, source in WRITES.items():
            server.client.session(language, name=language).run(source).raise_for_status()
    with restartable() as server:
        assert [each.name for each in server.client.list_sessions()] == sorted(WRITES)
        for language, source in READS.items():
            result = server.client.session(language, name=language).run(source)
            assert (result.value, result.files) == ("kept", {}), language
            assert len(result.notes) == (language != "python")


def test_sigterm_interrupts_a_long_step_and_saves_what_it_did(restartable):
    with restartable("--drain=0.2") as server, ThreadPoolExecutor() as threads:
        logs, session = [], server.client.session("python", name="chat")
        source = "import time; x = 1; print('begun'); time.sleep(25)"
        step = threads.submit(session.run, source, on_log=lambda *log: logs.append(log))
        eventually(lambda: logs)
        server.process.terminate()
        assert step.result().error.type == "Interrupted"
        server.process.wait(60)
    with restartable() as server:
        assert server.client.session("python", name="chat").run("x").value == 1


def test_an_idle_session_gives_up_its_cell_and_comes_back(start_server):
    with start_server("--session-idle=0.5") as server:
        session = server.client.session("python", name="chat")
        session.run(
            "import math, subprocess; rows = list(range(10**6)); handle = (n for n in rows)\n"
            "def area(r): return math.pi * r * r + len(rows)\n"
            "subprocess.Popen(['sleep', '7301']); None"
        ).raise_for_status()
        eventually(lambda: not is_live(server))
        eventually(lambda: not server.running("sleep 7301"))
        result = session.run("area(0)")
        assert result.value == 10**6 and "handle" in result.notes[0]
        assert session.run("1").notes == ()


def test_sigkill_loses_only_what_changed_since_the_last_save(restartable):
    with restartable() as server:
        server.client.session("python", name="chat").run("x = 'saved'")
    with restartable() as server:
        session = server.client.session("python", name="chat")
        session.run("x = 'lost'; open('made', 'w').write('by a step')")
        eventually(lambda: len(restartable.blobs()) == 2)  # Files are saved soon after a step.
        session.upload("acknowledged", b"upload")
        server.process.kill()
    with restartable() as server:
        session = server.client.session("python", name="chat")
        result = session.run("x, open('made').read(), open('acknowledged').read()")
        assert result.value == ["saved", "by a step", "upload"]
        assert "What later steps did to them is lost" in result.notes[0]


def test_sigkill_during_a_save_leaves_the_previous_one_whole(restartable):
    with restartable() as server:
        server.client.session("python", name="chat").run("x = 1; open('f', 'w').write('1')")
    before = restartable.blobs()
    with restartable("--session-idle=0.3") as server:
        server.client.session("python", name="chat").run(
            "import time; x = 2; open('f', 'w').write('2')\n"
            "class Slow:\n def __reduce__(self): time.sleep(60)\nslow = Slow()"
        ).raise_for_status()
        eventually(lambda: len(restartable.blobs()) > len(before))
        server.process.kill()
    with restartable() as server:
        result = server.client.session("python", name="chat").run("x, open('f').read()")
        assert result.value == [1, "1"]


def test_variables_that_end_the_process_on_loading_do_not_break_the_session(restartable):
    with restartable() as server:
        server.client.session("python", name="chat").run(
            "import os; open('f', 'w').write('1')\n"
            "class Fatal:\n def __reduce__(self): return os._exit, (3,)\nfatal = Fatal()"
        ).raise_for_status()
    with restartable() as server:
        result = server.client.session("python", name="chat").run("open('f').read()")
        assert result.value == "1" and "could not be restored" in result.notes[0]


def test_a_save_has_a_size_limit_and_says_what_it_left_out(restartable):
    with restartable("--max-session-size=4MiB") as server:
        session = server.client.session("python", name="chat")
        session.upload("upload", bytes(2 * MIB))
        session.run("import os; x = os.urandom(2**23); open('large', 'wb').write(x)")
    assert sum(path.stat().st_size for path in restartable.blobs()) <= 4 * MIB
    with restartable() as server:
        result = server.client.session("python", name="chat").run("import os; os.listdir()")
        assert result.value == ["upload"]
        assert "large" in result.notes[0] and "max_session_size" in result.notes[1]


def test_the_store_keeps_nothing_that_is_outdated_deleted_or_expired(restartable):
    with restartable("--session-idle=0.3", "--session-expiry=4") as server:
        session = server.client.session("shell", name="chat", limits=Limits(timeout=20))
        session.run("echo old > a; echo other > b")
        assert session.download("a") == b"old\n"
        session.run("echo new > a")
        eventually(lambda: [p.read_bytes() for p in restartable.blobs()] == [b"other\nnew\n"])
        session.delete()
        eventually(lambda: not restartable.blobs())
        session.upload("c", b"c")
        eventually(lambda: not restartable.blobs())
        assert server.client.list_sessions() == []
        with pytest.raises(NotFoundError, match="expired"):
            session.download("c")


def test_a_store_that_fails_loses_nothing(restartable, tmp_path):
    with restartable("--session-idle=0.3") as server:
        (tmp_path / "store").write_text("in the way")
        session = server.client.session("python", name="chat")
        session.run("x = 1; open('f', 'w').write('1')")
        with pytest.raises(UnavailableError, match="session_store"):
            session.upload("g", b"2")
        eventually(lambda: "cannot save" in server.log)
        (tmp_path / "store").unlink()
        eventually(lambda: not is_live(server))
        assert session.run("import os; x, os.listdir()").value == [1, ["f"]]


def test_a_later_format_is_refused_and_left_alone(restartable):
    with restartable() as server:
        server.client.session("shell", name="chat").upload("f", b"1")
    later = msgspec.msgpack.encode({"format": 2})
    with sqlite3.connect(restartable.database) as database:
        database.execute("UPDATE toolcell_sessions SET manifest = ?", [later])
    with restartable() as server, pytest.raises(FailedPreconditionError, match="format 2"):
        server.client.session("shell", name="chat").run("true")
    assert database.execute("SELECT manifest FROM toolcell_sessions").fetchall() == [(later,)]
    assert len(restartable.blobs()) == 1


def test_a_server_that_lost_its_lease_cannot_overwrite_the_session(restartable):
    with restartable() as first, restartable() as second:
        stale = first.client.session("python", name="chat")
        stale.upload("f", b"first")
        stale.run("x = 'first'")
        with contextlib.closing(sqlite3.connect(restartable.database, timeout=30)) as database:
            database.execute("BEGIN EXCLUSIVE")  # So that it is not stopped within a transaction.
            os.kill(first.pid, signal.SIGSTOP)
            eventually(lambda: status_of(first.pid)["State"][0] == "T")
        try:
            second.client.session("python", name="chat").run("x = 'second'").raise_for_status()
        finally:
            os.kill(first.pid, signal.SIGCONT)
        assert stale.run("x, open('f').read()").value == ["second", "first"]


def test_a_private_server_keeps_them_too(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    for source, value in (("x = 41", None), ("x + 1", 42)):
        with toolcell.local(prewarm=False) as client:
            assert client.session("python", name="chat").run(source).value == value


def test_a_mistaken_store_stops_the_server(tmp_path):
    flags = (f"--listen=unix:{tmp_path}/s", f"--database={tmp_path}/r.db", "--prewarm=false")
    outcome = run_command("serve", *flags, "--session-store=s4://bucket")
    assert outcome.returncode == 2 and "session_store" in outcome.stderr
