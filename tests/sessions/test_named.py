"""Named sessions on one server: turns, files, limits, and a process that dies."""

import asyncio
import os
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st
from servers import API_KEY, Server, eventually
from tenants import guarded

from executor_server.model.secrets import Mask
from toolcell import (
    AlreadyExistsError,
    Client,
    InvalidArgumentError,
    Limits,
    NotFoundError,
    PermissionDeniedError,
    ResourceExhaustedError,
)

MIB = 1 << 20
full = pytest.mark.full


def paths(session):
    return [file.path for file in session.list_files()]


@pytest.mark.hosts("native")
def test_steps_that_arrive_together_run_in_turn(named, backend):
    session = named()
    session.run("import time; count = 0")
    step = "seen = count; time.sleep(0.01); count = seen + 1; count"
    with ThreadPoolExecutor(8) as threads:
        again = [backend.session("python", name=session.name) for _ in range(16)]
        counts = threads.map(lambda each: each.run(step).value, again)
        assert sorted(counts) == list(range(1, 17))


def test_files_go_in_and_out_before_and_after_the_first_step(named):
    session, data = named(files={"first.txt": b"1"}), os.urandom(3 * MIB + 1)
    session.upload("in/data.bin", data)
    session.upload("empty", b"")
    result = session.run("import shutil; shutil.copy('in/data.bin', 'copy.bin')")
    assert result.files == {"copy.bin": data}
    session.upload("in/data.bin", b"replaced")
    session.delete_file("first.txt")
    result = session.run("import os; open('in/data.bin').read(), sorted(os.listdir())")
    assert (result.value, result.files) == (["replaced", ["copy.bin", "empty", "in"]], {})
    assert paths(session) == ["copy.bin", "empty", "in/data.bin"]
    assert (session.download("copy.bin"), session.download("empty")) == (data, b"")
    for path in ("in", "in/data.bin/below", "../up"):
        with pytest.raises(InvalidArgumentError, match=r"folder|relative path"):
            session.upload(path, b"x")


@pytest.mark.parametrize(
    ("ending", "status"),
    [
        ("os.kill(os.getpid(), 11)", "crashed"),
        pytest.param(
            "hog = [bytearray(b'x') * 2**20 for _ in range(400)]", "memory_limit", marks=full
        ),
        pytest.param(
            "import signal; signal.signal(2, signal.SIG_IGN)\nwhile True: pass",
            "timeout",
            marks=full,
        ),
    ],
)
def test_files_outlive_the_process(named, ending, status):
    session = named(limits=Limits(memory="128MiB"))
    session.run(
        "import os; os.makedirs('a/empty'); os.symlink('a/made', 'link')\n"
        "open('a/tool', 'w').close(); os.chmod('a/tool', 0o755); open(b'caf\\xe9', 'w').close()"
    )
    limits = Limits(timeout=1 if status == "timeout" else 30)
    result = session.run(f"with open('a/made', 'w') as f: f.write('kept')\n{ending}", limits=limits)
    assert (result.status, result.session_ended) == (status, True)
    assert "files and packages remain" in result.error.message
    result = session.run(
        "import os; open('link').read(), os.listdir('a/empty'), os.access('a/tool', os.X_OK), "
        "os.path.exists(b'caf\\xe9')"
    )
    assert (result.value, result.files) == (["kept", [], True, True], {})
    assert "variables were lost" in result.notes[0]


def test_no_link_leads_a_transfer_out_of_the_working_directory(named):
    session = named()
    session.run(
        "import os; home = os.environ['HOME']; open(home + '/private', 'w').write('x')\n"
        "os.symlink(home, 'out'); os.symlink(home + '/private', 'file'); os.mkfifo('fifo')"
    ).raise_for_status()
    assert paths(session) == []
    for path in ("out/private", "file", "fifo"):
        with pytest.raises(NotFoundError, match="has no file"):
            session.download(path)
    with pytest.raises(InvalidArgumentError, match="not a folder"):
        session.upload("out/private", b"y")
    session.upload("file", b"y")
    assert session.run("open(home + '/private').read(), open('file').read()").value == ["x", "y"]


@pytest.mark.hosts("native", "confined")
def test_uploads_stop_at_the_sessions_space(named):
    session = named(limits=Limits(scratch="8MiB"))
    for _ in ("saved", "live"):
        session.upload("a", bytes(5 * MIB))  # The second one fits only in place of the first.
        for size in (4 * MIB, 20 * MIB):
            with pytest.raises(InvalidArgumentError, match=r"over its space of 7\.75 MiB"):
                session.upload("b", bytes(size))
        assert session.run("import os; os.listdir()").value == ["a"]
    session.run("os.remove('a')")
    session.upload("b", bytes(5 * MIB))
    assert paths(session) == ["b"]


@pytest.mark.hosts("native")
def test_what_is_too_large_is_cut_or_left(named):
    session = named(limits=Limits(files_out="1MiB", result="1KiB", logs="1KiB"))
    result = session.run(
        "x = 1; open('big', 'wb').write(bytes(2**21)); open('small', 'w').write('s')\n"
        "print('a' * 5000); 'b' * 3_000_000"
    )
    assert (result.status, result.files, result.files_left) == ("ok", {"small": b"s"}, ("big",))
    assert set(result.truncated) == {"stdout", "value"} and len(result.notes) == 3
    assert result.value == result.preview and "bbb" in result.preview
    assert session.download("big") == bytes(2**21)
    result = session.run("x")
    assert (result.value, result.files_left, result.notes) == (1, (), ())
    changed = session.run("with open('big', 'r+b') as file: file.write(b'!')")
    assert changed.files_left == ("big",) and session.download("big")[:2] == b"!\0"


@pytest.mark.hosts("native")
def test_attaching_changes_only_the_options_that_it_gives(named, backend):
    session = named("ruby", limits=Limits(scratch="8MiB"))
    session.run("x = 1; File.binwrite('a', 'a' * 5_000_000)")
    with pytest.raises(AlreadyExistsError, match="is in ruby, not python"):
        backend.session("python", name=session.name).run("1")
    with pytest.raises(InvalidArgumentError, match="over its space"):
        backend.session("ruby", name=session.name, limits=Limits(scratch="1MiB")).run("1")
    quick = backend.session("ruby", name=session.name, limits=Limits(timeout=0.3))
    assert (quick.run("sleep 5").status, quick.run("x").value) == ("timeout", 1)
    larger = backend.session("ruby", name=session.name, limits=Limits(scratch="16MiB", timeout=30))
    result = larger.run("File.binwrite('b', File.binread('a'))")
    assert result.value == 5_000_000 and "not saved in this language" in result.notes[0]


@pytest.mark.hosts("native")
def test_a_download_is_masked(named):
    session = named(secrets=["API_KEY"])
    session.run("import os; open('k', 'w').write('a' * (2**20 - 4) + os.environ['API_KEY'] + '.')")
    assert session.download("k").lstrip(b"a") == b"*" * len(API_KEY.encode()) + b"."


@given(st.lists(st.sampled_from([b"a", b"s\xc3", b"\xa9c", b"s", b"\xc3\xa9", b"c", b"\xff"])))
def test_masking_a_stream_changes_only_secrets(parts):
    async def masked():
        async def content():
            for part in parts:
                yield part

        return b"".join([data async for data in Mask(["séc"]).stream(content())])

    whole, result = b"".join(parts), asyncio.run(masked())
    assert len(result) == len(whole)
    assert all(new in (old, ord("*")) for old, new in zip(whole, result, strict=True))
    if whole.decode(errors="ignore").encode() == whole:
        assert result == whole.replace("séc".encode(), b"****")


def test_a_session_is_for_its_tenant_and_for_tokens_with_its_grants(tmp_path):
    tokens = {"a": {"secrets": ["API_KEY"]}, "lesser": {"tenant": "a"}, "b": {}}
    with guarded(tmp_path, tokens=tokens, env={"API_KEY": API_KEY}) as server:
        own = server.clients["a"].session("shell", name="chat", secrets=["API_KEY"])
        own.upload("private", b"x")
        assert server.clients["b"].list_sessions() == []
        assert paths(server.clients["b"].session("shell", name="chat")) == []
        lesser = server.clients["lesser"].session("shell", name="chat")
        for use in (lambda: lesser.run("env"), lambda: lesser.download("private"), lesser.delete):
            with pytest.raises(PermissionDeniedError, match="API_KEY"):
                use()
        assert paths(own) == ["private"]


@full
@pytest.mark.parametrize("workers", [1, 2])
def test_idle_sessions_are_saved_to_make_room(workers):
    flags = ("--sessions=2", "--named-sessions=6", f"--workers={workers}", "--listen=127.0.0.1:0")
    with Server("--prewarm=false", *flags) as server, ThreadPoolExecutor(6) as threads:
        sessions = [server.client.session("python", name=f"s{n}") for n in range(6)]
        list(threads.map(lambda each: each.run(f"own = {each.name!r}"), sessions))
        assert list(threads.map(lambda each: each.run("own").value, sessions)) == [
            each.name for each in sessions
        ]
        eventually(lambda: sum(each.live for each in server.client.list_sessions()) <= 2)
        with pytest.raises(ResourceExhaustedError, match="named_sessions"):
            server.client.session("python", name="one-more").run("1")
        with server.client.session("shell") as first, server.client.session("shell") as second:
            assert first.run("echo 1").value == second.run("echo 1").value == 1
            with pytest.raises(ResourceExhaustedError, match="all 2 sessions"):
                sessions[0].run("own")
        assert sessions[0].run("own").value == "s0"


@full
def test_every_worker_reaches_the_same_process():
    with Server("--prewarm=false", "--workers=2", "--listen=127.0.0.1:0") as server:
        for count in range(1, 13):  # Each new connection may go to either worker.
            with Client(server.address) as client:
                session = client.session("ruby", name="chat")
                session.upload(f"file{count}", bytes(2 * MIB))
                result = session.run("$n = $n.to_i + 1; [$n, Dir['*'].size]")
                assert (result.value, result.notes) == ([count, count], ())
                with pytest.raises(NotFoundError, match="has no file 'absent'"):
                    session.download("absent")
