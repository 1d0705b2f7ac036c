"""A session goes on, with its files, after a step or the database has made a mess."""

import asyncio
import contextlib
import sqlite3
from concurrent.futures import ThreadPoolExecutor

import pytest
from servers import eventually

from executor_server.service.sessions.blobs import Blobs
from executor_server.service.sessions.snapshots import chunks
from toolcell import Limits, UnavailableError

pytestmark = pytest.mark.full

CRASH = "import os; os.kill(os.getpid(), 9)"


@pytest.mark.hosts("native", "docker")
def test_a_step_can_clean_up_after_one_that_filled_the_scratch_space(named):
    session = named(limits=Limits(scratch="1MiB"))
    fill = "import os; x = 1; os.system('cat /dev/zero > /tmp/junk')"
    assert "No space" in session.run(fill).stderr
    assert session.run("x").value == 1
    assert session.run("os.remove('/tmp/junk'); x").value == 1


@pytest.mark.hosts("native", "confined")
@pytest.mark.parametrize("language", ["python", "javascript", "shell"])
def test_the_sources_of_earlier_steps_do_not_use_up_the_scratch_space(named, language):
    session = named(language, limits=Limits(scratch="1MiB"))
    for count in range(40):
        step = f"echo {count} #" if language == "shell" else f"'{'a' * 40_000}'; {count}"
        result = session.run(step.ljust(40_000, "#"))
        assert (result.value, result.error) == (count, None)


@pytest.mark.hosts("native")
def test_files_are_returned_again_after_a_step_that_made_too_many(named):
    session = named(limits=Limits(timeout=60, cpu=60))
    result = session.run("for n in range(10_500): open(f'f{n}', 'w').close()")
    assert result.files == {} and "stay in the session" in result.notes[0]
    result = session.run("open('chart', 'w').write('new')")
    assert (result.files, result.notes) == ({"chart": b"new"}, ())


def test_a_file_that_was_deleted_and_made_again_is_returned(named):
    session, write = named("shell"), "printf same > f"
    for delete in (lambda: None, lambda: session.run("rm f"), lambda: session.delete_file("f")):
        delete()
        assert session.run(write).files == {"f": b"same"}


@pytest.mark.hosts("native")
def test_a_change_that_keeps_a_files_size_and_checksum_is_saved(named):
    session = named()
    session.run(
        "import zlib\n"
        "def record(data): open('f', 'wb').write(data + zlib.crc32(data).to_bytes(4, 'little'))"
    )
    for data in (b"old", b"new"):
        session.run(f"record({data})")
        assert session.download("f")[:3] == data


def test_locked_files_and_a_file_that_became_a_folder_are_saved(named):
    session = named()
    session.upload("a", b"file")
    session.run(
        "import os; os.remove('a'); os.mkdir('a'); open('a/b', 'w').write('kept')\n"
        "os.chmod('a/b', 0); os.chmod('a', 0); os.chmod('.', 0o500)"
    ).raise_for_status()
    assert session.run("1", files={"a": b"file"}).status == "invalid_input"
    assert session.run(CRASH).session_ended
    assert session.run("open('a/b').read()").value == "kept"


@pytest.mark.hosts("native")
def test_an_unreadable_file_is_saved_after_a_step_that_ran_out_of_memory(named):
    session = named(limits=Limits(memory="64MiB"))
    result = session.run(
        "import os; open('f', 'w').write('kept'); os.chmod('f', 0)\n"
        "hog = [bytearray(b'x') * 2**20 for _ in range(400)]"
    )
    assert (result.status, session.download("f")) == ("memory_limit", b"kept")


@pytest.mark.hosts("native")
def test_a_new_file_does_not_push_a_renamed_upload_out_of_a_save(named):
    session = named(limits=Limits(scratch="4MiB"))
    session.upload("upload", b"x" * (3 << 20))
    session.run("import os; os.rename('upload', 'moved'); os.system('cat /dev/zero > junk')")
    assert "as last saved" in session.run(CRASH).error.message
    result = session.run("import os; os.listdir()")
    assert result.value == ["moved"] and "junk" in result.notes[0]


@pytest.mark.hosts("native")
def test_files_that_cannot_be_listed_leave_the_earlier_save_and_say_why(named):
    session = named()
    session.upload("f", b"kept")
    session.run("import os; os.makedirs('/'.join(['p' * 200] * 6))")
    assert "as last saved" in session.run(CRASH).error.message
    result = session.run("import os; os.listdir()")
    assert result.value == ["f"] and "a path is over 1,024 bytes" in result.notes[0]


def test_a_step_that_removes_the_working_directory_is_told_how_to_go_on(named):
    session = named()
    result = session.run("import os, shutil; x = 1; here = os.getcwd(); shutil.rmtree(here)")
    assert "change to it by its full path" in result.notes[0]
    session.upload("f", b"found")
    result = session.run("os.chdir(here); open('f').read()")
    assert (result.value, result.notes) == ("found", ())


@pytest.mark.hosts("native")
@pytest.mark.parametrize("printed", [r'"\ud800"', '"a" "b"', '"'])
def test_any_printed_value_has_a_preview(named, printed):
    assert named("shell").run(f"printf %s '{printed}'").preview


def test_a_database_that_refuses_saves_leaves_nothing_stale_or_extra(restartable):
    def execute(statement):
        with contextlib.closing(sqlite3.connect(restartable.database, timeout=30)) as database:
            database.execute(statement)

    with restartable("--session-idle=1") as server:
        session = server.client.session("python", name="chat")
        session.upload("f", b"old")
        session.run("x = 1")
        execute("ALTER TABLE toolcell_sessions RENAME summary TO away")
        with pytest.raises(UnavailableError):
            session.upload("f", b"new")
        eventually(lambda: "cannot save" in server.log)
        execute("ALTER TABLE toolcell_sessions RENAME away TO summary")
        assert session.download("f").decode() == session.run("open('f').read()").value
        eventually(lambda: not server.client.list_sessions()[0].live)
        eventually(lambda: len(restartable.blobs()) == 2, 5)  # The file and the variables.


@pytest.mark.hosts("native")
def test_the_notes_of_a_restore_outlast_a_step_that_is_interrupted(named):
    session = named()
    session.run(CRASH)
    begun = []
    with ThreadPoolExecutor() as threads:
        source = "import time; print('begun'); time.sleep(25)"
        step = threads.submit(session.run, source, on_log=lambda *log: begun.append(log))
        eventually(lambda: begun)
        session.interrupt()
        assert step.result().status == "cancelled"
    assert "variables were lost" in session.run("1").notes[0]
    assert session.run("1").notes == ()


def test_a_short_lived_server_removes_sessions_that_have_expired(restartable):
    with restartable() as server:
        server.client.session("shell", name="old").upload("f", b"1")
    with contextlib.closing(sqlite3.connect(restartable.database)) as database, database:
        database.execute("UPDATE toolcell_sessions SET expires = 1")
    assert restartable.blobs()
    with restartable():
        eventually(lambda: not restartable.blobs())


def test_a_write_that_is_cancelled_as_it_begins_leaves_no_blob(tmp_path):
    async def cancel():
        writing = asyncio.create_task(Blobs(str(tmp_path)).write("id", chunks(b"1")))
        await asyncio.sleep(0)
        await asyncio.sleep(0)
        eventually(lambda: any(tmp_path.glob("id/*")))  # This holds up the loop, and the write.
        writing.cancel()
        await asyncio.wait([writing])

    asyncio.run(cancel())
    assert not any(tmp_path.glob("id/*"))
