"""A tool with `setup`: its calls are forks of one process, and may share its cell."""

import contextlib
import itertools
import os
import signal
import textwrap
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from servers import eventually

from toolcell import Limits

pytestmark = pytest.mark.full

SHARING = pytest.mark.hosts("native", "ordinary-user", "docker", "confined", "confined-user")
PRELUDE = """
import errno, glob, os, random, resource, signal, socket, subprocess, sys, tempfile, threading, time

def attempt(action, *arguments):
    try:
        action(*arguments)
    except OSError as error:
        return errno.errorcode[error.errno]
    return "allowed"

def hold():
    subprocess.run(["sleep", "298"])

def load():
    global STAMP
    STAMP = os.urandom(8).hex()
    setup()
"""
BLOCKING = "sleep 298"
_numbers = itertools.count()


@pytest.fixture
def tool(host):
    """Registers a tool from the bodies of its setup and its entry point, and returns its caller."""
    names = []

    def register(setup, main, **options):
        bodies = (textwrap.indent(textwrap.dedent(body), "    ") for body in (setup, main))
        source = PRELUDE + "def setup():\n{}\ndef main(x):\n{}".format(*bodies)
        names.append(name := f"set_up_{next(_numbers)}")
        host.client.register_tool(name, "python", source, setup="load", **options)

        def call(input=None, **options):
            return host.client.call(name, input, **options)

        call.value = lambda *args, **options: call(*args, **options).raise_for_status().value
        return call

    yield register
    for name in names:
        host.client.delete_tool(name)


@pytest.fixture
def reused(host):
    if host.kind == "gvisor":
        pytest.skip("under gVisor, setup runs for every call")


@contextlib.contextmanager
def held(host, call, inputs):
    """Calls that wait in `hold()`, all at once, until the block ends. Gives their futures."""
    with ThreadPoolExecutor(len(inputs)) as threads:
        futures = [threads.submit(call, input) for input in inputs]
        try:
            eventually(lambda: len(host.running(BLOCKING)) == len(inputs), 60)
            yield futures
        finally:
            for pid in host.running(BLOCKING):
                os.kill(pid, signal.SIGKILL)


@pytest.mark.hosts(*SHARING.args, "gvisor")
def test_each_call_starts_from_what_setup_left(tool, host):
    call = tool(
        """
        global TABLE, LINES, UNNAMED
        TABLE = {"a": 1}
        open("made.txt", "w").write("one\\ntwo\\nthree\\n")
        LINES = open("made.txt", "rb", buffering=0)
        LINES.read(4)
        UNNAMED = tempfile.TemporaryFile(buffering=0)
        os.pwrite(UNNAMED.fileno(), b"abcdef", 0)
        """,
        """
        folders = (".", tempfile.gettempdir(), os.path.expanduser("~"))
        seen = [dict(TABLE), LINES.read().decode(), open("made.txt").read()[:3]]
        seen.append([name for each in folders for name in os.listdir(each) if "left" in name])
        assert UNNAMED.read(2) == b"ab"
        attempt(os.pwrite, UNNAMED.fileno(), b"spoilt", 0)
        TABLE["b"] = 2
        for folder in folders:
            open(f"{folder}/left", "w").close()
        return STAMP, seen
        """,
    )
    results = [call().raise_for_status() for _ in range(3)]
    assert [each.value[1] for each in results] == 3 * [[{"a": 1}, "two\nthree\n", "one", []]]
    assert [list(each.files) for each in results] == 3 * [["left"]]
    assert len({each.value[0] for each in results}) == (3 if host.kind == "gvisor" else 1)


@SHARING
@pytest.mark.parametrize("size", [5, 2 << 20])
@pytest.mark.parametrize("sharing", ["", "# /tmp"], ids=["shared", "alone"])
def test_a_call_cannot_change_setups_files_for_the_next(tool, size, sharing):
    call = tool(
        f"""
        global PATH
        open(PATH := os.path.abspath("made"), "w").write("x" * {size})  {sharing}
        """,
        """
        seen = [open(path).read(5) for path in ("made", PATH)]
        for path in ("made", PATH):
            attempt(lambda: open(path, "r+").write("spoilt"))
        return seen
        """,
    )
    assert [call.value() for _ in range(3)] == 3 * [["xxxxx", "xxxxx"]]


@pytest.mark.hosts("native", "docker")
def test_a_tool_that_names_tmp_has_it_to_itself(tool, reused):
    call = tool(
        "open('/tmp/kept', 'w').close()",
        "seen = os.listdir('/tmp'); open('/tmp/left', 'w').close(); return STAMP, seen",
    )
    first, second = call.value(), call.value()
    assert first == second and {"kept", "left"} & {*first[1]} == {"kept"}


@SHARING
def test_calls_at_once_share_one_setup_and_nothing_else(tool, host, reused):
    call = tool(
        "global BIG; BIG = bytearray(b'x') * (50 << 20)",
        """
        if x == "look":
            return STAMP, os.getcwd()
        if isinstance(x, list):
            folder, pid = x
            return [
                attempt(open, f"{folder}/mine"), attempt(os.listdir, folder),
                attempt(open, f"{folder}/planted", "w"), attempt(os.kill, pid, 0),
                attempt(open, f"/proc/{pid}/environ"), attempt(os.kill, os.getppid(), 0),
            ]
        BIG[0] = x
        open("mine", "w").write(str(x))
        os.write(1, f"{os.getcwd()} {os.getpid()}\\n".encode())  # In one piece.
        hold()
        return STAMP, BIG[0], open("mine").read()
        """,
    )
    stamp, logs = call.value("look")[0], []
    with held(host, lambda n: call(n, on_log=lambda *log: logs.append(log)), range(8)) as futures:
        folder, pid = eventually(lambda: [w for log in logs for w in log if w.endswith("\n")])[
            0
        ].split()
        assert "allowed" not in call.value([folder, int(pid)])
    assert [each.result().value for each in futures] == [[stamp, n, str(n)] for n in range(8)]


@SHARING
def test_a_call_that_passes_a_limit_harms_no_other_and_keeps_the_setup(tool, host, reused):
    call = tool(
        "pass",
        """
        if x == "memory":
            hog = [bytearray(b"x") * (8 << 20) for _ in range(14)]
        if x == "cpu":
            while True: pass
        if x == "processes":
            [subprocess.Popen(["sleep", "9"]) for _ in range(20)]
        if x == "scratch":
            [open(f"{tempfile.gettempdir()}/{n}", "wb").write(bytes(1 << 20)) for n in range(12)]
        if x == "hold":
            hold()
        elif x:
            time.sleep(60)
        return STAMP
        """,
        limits=Limits(memory="64MiB", processes=4, scratch="8MiB", timeout=120),
    )
    stamp = call.value()
    with held(host, call, ["hold"]) as (neighbour,):
        assert call("memory").status == "memory_limit"
        assert call("cpu", limits=Limits(cpu=0.3)).status == "cpu_limit"
        assert call("processes").error.type in ("ProcessLimit", "BlockingIOError")
        assert call("scratch").error.type == "ScratchLimit"
        assert call("sleep", limits=Limits(timeout=0.3)).status == "timeout"
    assert [neighbour.result().value, call.value()] == [stamp, stamp]
    assert not host.running("sleep 9")


@pytest.mark.hosts("native")
def test_a_call_is_limited_while_the_server_does_not_read(tool, host):
    call = tool(
        "pass",
        """
        subprocess.Popen(["sleep", "294"])
        hold()
        threading.Thread(target=print, args=["x" * 900_000]).start()
        time.sleep(0.5)
        hog = bytearray(b"x") * (100 << 20)
        time.sleep(60)
        """,
        limits=Limits(memory="64MiB", timeout=120),
    )
    with held(host, lambda _: call(on_log=lambda *log: None), [None]) as (future,):
        os.kill(host.pid, signal.SIGSTOP)
        try:
            os.kill(*host.running(BLOCKING), signal.SIGKILL)
            eventually(lambda: not host.running("sleep 294"))
        finally:
            os.kill(host.pid, signal.SIGCONT)
    assert future.result().status == "memory_limit"


@pytest.mark.hosts(*SHARING.args, "gvisor")
def test_no_process_of_a_call_outlives_it(tool, host):
    call = tool(
        "subprocess.Popen(['sleep', '297'])",
        """
        subprocess.Popen(["sleep", "296"], start_new_session=True)
        shed_the_mark = lambda: resource.setrlimit(resource.RLIMIT_RTTIME, (9, 9))
        subprocess.Popen(["sleep", "296"], start_new_session=True, preexec_fn=x and shed_the_mark)
        """,
    )
    call.value(None if host.kind == "gvisor" else "marked")
    eventually(lambda: not host.running("sleep 296") and not host.running("sleep 297"), 5)


@SHARING
def test_what_setup_left_cannot_work_between_calls(tool, host):
    call = tool(
        """
        def spin():
            time.sleep(1)
            while True: pass
        import ctypes; ctypes.CDLL(None).prctl(15, b"spinner")  # The process's name.
        os.register_at_fork(after_in_child=lambda: threading.Thread(target=spin).start())
        """,
        "return STAMP",
    )
    stamp = call.value()
    eventually(lambda: "spinner\n" not in map(name_of, host.processes()), 60)
    assert call.value() != stamp


def name_of(pid):
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/comm").read_text()
    return ""
