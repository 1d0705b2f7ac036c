"""The SDK's side of sessions: attaching, transfers and interrupts, sync and async."""

import asyncio
import io
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from servers import Server

from toolcell import (
    AsyncClient,
    Client,
    FailedPreconditionError,
    InvalidArgumentError,
    Limits,
    NotFoundError,
    ToolcellError,
)

MIB = 1 << 20
SPIN = "print('begun')\nwhile True: pass"
NAMES = pytest.mark.parametrize("name", [None, "spun"], ids=["unnamed", "named"])

CTRL_C = """
import os, signal, sys, threading, toolcell
press = lambda *_: threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
signal.signal(signal.SIGINT, signal.default_int_handler)
with toolcell.Client(sys.argv[1]).session("python", name=sys.argv[2] or None) as session:
    session.run("x = 41")
    try:
        session.run("print(end='begun', flush=True)\\nwhile True: pass", on_log=press)
    except KeyboardInterrupt:
        print(session.run("x + 1").value)
"""
FORK = """
import os, sys, toolcell
session = toolcell.Client(sys.argv[1]).session("python", name="forked")
session.run("x = 40")
if not (child := os.fork()):
    os._exit(0 if session.run("x += 2").ok else 1)
assert os.waitpid(child, 0)[1] == 0
print(session.run("x").value)
"""


class Failing(io.RawIOBase):
    """A file whose second read fails."""

    reads = 0

    def read(self, size):
        self.reads += 1
        if self.reads > 1:
            raise OSError("the disk has gone")
        return bytes(size)


@pytest.fixture(scope="module")
def server():
    flags = ("--max-files-in=2MiB", "--timeout=200", "--max-timeout=200", "--cpu=200")
    with Server("--prewarm=false", *flags, "--max-cpu=200") as server:
        yield server
        assert "Traceback" not in server.log


@pytest.fixture
def client(server):
    yield server.client
    for each in server.client.list_sessions():
        server.client.session(name=each.name).delete()


def program(source, *arguments):
    command = [sys.executable, "-c", source, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, timeout=90)
    assert done.returncode == 0, done
    return done.stdout


def test_a_name_finds_the_session_again(client):
    with client.session("python", name="chat", files={"a": "1"}) as session:
        session.run("x = 41; open('a', 'w').write('2')")
    with Client(client.address) as other:
        again = other.session(name="chat", files={"a": "1"})
        assert again.run("x + 1").value == 42 and again.download("a") == b"2"
        (info,) = other.list_sessions()
        assert (info.name, info.language, info.live) == (again.name, "python", True)
        again.delete()
        again.delete()
        assert other.list_sessions() == []


def test_a_session_that_was_deleted_elsewhere_is_not_silently_a_new_one(client):
    session = client.session("shell", name="gone")
    session.run("true")
    client.session(name="gone").delete()
    with pytest.raises(NotFoundError, match="gone"):
        session.run("true")


def test_files_from_and_to_bytes_paths_and_file_objects(client, tmp_path):
    data, local = os.urandom(2 * MIB + 1), tmp_path / "local"
    local.write_bytes(data)
    session = client.session("shell", name="files")
    sources = {"a/é.csv": data, "b": local, "c": str(local), "d": io.BytesIO(data), "e": b""}
    sizes = [session.upload(path, source).size for path, source in sources.items()]
    assert sizes == [len(data)] * 4 + [0]
    assert session.run("cmp a/é.csv b && cmp b c && cmp c d").ok
    assert session.download("a/é.csv") == data and session.download("e") == b""
    session.download("b", to=tmp_path / "copy")
    session.download("b", to=(buffer := io.BytesIO()))
    assert (tmp_path / "copy").read_bytes() == buffer.getvalue() == data
    session.delete_file("b")
    assert [file.path for file in session.list_files()] == ["a/é.csv", "c", "d", "e"]
    assert session.list_files()[0].media_type == "text/csv"
    with pytest.raises(NotFoundError):
        session.download("b", to=local)
    assert local.read_bytes() == data and sorted(os.listdir(tmp_path)) == ["copy", "local"]


@pytest.mark.full
def test_bad_arguments_and_unreadable_uploads_change_nothing(client):
    session = client.session("shell", name="broken")
    session.upload("a", b"old")
    with pytest.raises(OSError, match="the disk has gone"):
        session.upload("a", Failing())
    for source, words in [("x,y\n1,2", r"text\.encode"), (7, "not int")]:
        with pytest.raises(InvalidArgumentError, match=words):
            session.upload("a", source)
    with pytest.raises(InvalidArgumentError):
        session.upload("../a", b"new")
    with pytest.raises(InvalidArgumentError, match="not int"):
        session.download("a", to=7)
    with pytest.raises(InvalidArgumentError, match="each package as text"):
        session.install(["six"])
    assert session.download("a") == b"old"


@pytest.mark.full
def test_files_over_the_limit_of_a_request_are_streamed(client):
    session = client.session("shell", name="large", files={"a": bytes(9 * MIB)})
    assert session.run("cat a b | wc -c; echo > a", files={"b": bytes(9 * MIB)}).value == 18 * MIB
    assert client.session(name="large", files={"a": bytes(9 * MIB)}).download("a") == b"\n"


@pytest.mark.full
@pytest.mark.parametrize("name", ["", "é", "a b", "a/b", "a" * 129, 7], ids=repr)
def test_a_bad_name(client, name):
    with pytest.raises(InvalidArgumentError, match="name"):
        client.session("shell", name=name).run("true")


def test_the_calls_that_need_a_name_say_so(client):
    session = client.session("shell")
    calls = {"upload": ["a", b""], "download": ["a"], "delete_file": ["a"], "install": ["a"]}
    for method, arguments in (calls | {"list_files": [], "delete": []}).items():
        with pytest.raises(FailedPreconditionError, match=rf"{method}\(\) needs a named session"):
            getattr(session, method)(*arguments)


@pytest.mark.full
def test_threads_share_one_and_its_steps_call_the_apps_functions(client):
    tools = {"twice": lambda n: 2 * n, "within": lambda _: session.run("1")}
    session = client.session("python", name="shared", tools=tools)
    with ThreadPoolExecutor(6) as threads:
        results = threads.map(lambda n: session.run(f"call_tool('twice', {n})"), range(12))
        assert [result.value for result in results] == [*range(0, 24, 2)]
    assert "cannot run a step in" in session.run("call_tool('within', 0)").error.message


@pytest.mark.full
def test_a_forked_child_uses_its_parents_named_session(client):
    assert program(FORK, client.address) == "42\n"


@pytest.mark.full
@NAMES
def test_another_thread_interrupts_a_step(client, name):
    begun = threading.Event()
    with client.session("python", name=name) as session, ThreadPoolExecutor() as threads:
        session.interrupt()  # There is nothing to stop, now or later.
        assert session.run("x = 41").ok
        step = threads.submit(session.run, SPIN, on_log=lambda *_: begun.set())
        assert begun.wait(60)
        session.interrupt()
        assert (step.result().status, step.result().error.type) == ("cancelled", "Interrupted")
        assert session.run("x + 1").value == 42


@pytest.mark.full
@NAMES
def test_ctrl_c_keeps_the_session(client, name):
    assert program(CTRL_C, client.address, name or "") == "42\n"


@pytest.mark.full
@NAMES
async def test_cancelling_or_interrupting_an_async_step_keeps_the_session(client, name):
    async def spinning():
        begun = asyncio.Event()
        step = asyncio.create_task(session.run(SPIN, on_log=lambda *_: begun.set()))
        await begun.wait()
        return step

    async with AsyncClient(client.address) as twin, twin.session("python", name=name) as session:
        await session.run("x = 41")
        (step := await spinning()).cancel()
        with pytest.raises(asyncio.CancelledError):
            await step
        step = await spinning()
        await session.interrupt()
        assert (await step).status == "cancelled"
        assert (await session.run("x + 1")).value == 42


@pytest.mark.full
async def test_async_files(client, tmp_path):
    data = os.urandom(3 * MIB)
    async with AsyncClient(client.address) as twin:
        session = twin.session("shell", name="async", limits=Limits(scratch="8MiB"))
        await session.upload("a", io.BytesIO(data))
        with pytest.raises(OSError, match="the disk has gone"):
            await session.upload("a", Failing())
        with pytest.raises(ToolcellError, match="scratch"):
            await session.upload("b", bytes(40 * MIB))
        await session.download("a", to=tmp_path / "a")
        assert await session.download("a") == (tmp_path / "a").read_bytes() == data
        await session.delete_file("a")
        assert await session.list_files() == []
        assert [each.name for each in await twin.list_sessions()] == ["async"]
        await session.delete()
        assert await twin.list_sessions() == []
