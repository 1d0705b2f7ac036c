"""What is common to all languages. Each one's own cases are in the conformance table."""

import asyncio
import contextlib
import shlex
import time

import pytest
from servers import CELL, Server, eventually

from toolcell import FailedPreconditionError, Limits, ResourceExhaustedError, UnavailableError
from toolcell._shared.rpc import Rpc
from toolcell.v1 import toolcell_pb2 as pb

WHICH_CELL = f"import os; {CELL}"


def test_a_sessions_cell_serves_no_other_call(generous):
    with generous.session("python") as one, generous.session("python") as two:
        cells = {one.run(WHICH_CELL).value, two.run(WHICH_CELL).value}
    cells.add(generous.execute("python", f"{WHICH_CELL.replace(';', ';main = lambda x:')}").value)
    assert len(cells - {None}) == 3


@pytest.mark.full
def test_a_reused_cell_has_nothing_of_its_last_session(generous):
    which = f"python3 -c {shlex.quote(f'import os; print({CELL})')}"
    used = set()

    def in_a_used_cell():
        with generous.session("shell") as session:
            assert session.run('echo "[$left$(ls . ~ | grep left)]"').value == []
            cell = session.run(f"left=1; touch left ~/left; {which}").stdout
        return cell in used or used.add(cell)

    eventually(in_a_used_cell, 60)


def test_it_has_its_files_grants_and_functions_at_each_step(generous, site):
    grants = {"network": [site.host], "secrets": ["API_KEY"], "tools": {"twice": lambda n: 2 * n}}
    with generous.session("python", files={"in/a.txt": "a"}, **grants) as session:
        assert session.run("import os, urllib.request as u; n = 1").files == {}
        step = (
            f"n = call_tool('twice', n); [n, os.environ['API_KEY'], u.urlopen('{site.url}').status]"
        )
        assert [session.run(step).value for _ in range(3)] == [[n, "***", 200] for n in (2, 4, 8)]
        logs = []
        session.run("print(open('in/a.txt').read())", on_log=lambda *log: logs.append(log))
        assert "".join(text for _, text in logs) == "a\n"


def test_a_bad_step_keeps_the_state(generous):
    with generous.session("python", limits=Limits(scratch="1MiB")) as session:
        session.run("import os; os.mkdir('d'); n = open('full', 'wb').write(b'x' * 700_000)")
        for options, cause in [
            ({"files": {"../x": ""}}, "relative path"),
            ({"files": {"d": ""}}, "Is a directory"),
            ({"files": {"more": b"x" * 700_000}}, "No space"),
            ({"limits": Limits(memory="64MiB")}, "for the session"),
        ]:
            result = session.run("n = 0", **options)
            assert result.status == "invalid_input" and cause in result.error.message
        assert session.run("n, sorted(os.listdir())").value == [700_000, ["d", "full"]]


@pytest.mark.parametrize(
    ("step", "status"),
    [
        ("x = b'x' * 10**9", "memory_limit"),
        ("import signal; signal.signal(2, signal.SIG_IGN)\nwhile True: pass", "cpu_limit"),
        ("import os; os.kill(os.getpid(), 9)", "crashed"),
        ("import os; os._exit(3)", "error"),
    ],
)
def test_when_it_dies_the_reply_says_that_the_state_is_gone(generous, step, status):
    with generous.session("python", limits=Limits(memory="64MiB", cpu=1)) as session:
        assert not session.run("1").session_ended
        result = session.run(step)
        assert (result.status, result.session_ended) == (status, True)
        assert "state is gone" in result.error.message
        with pytest.raises(FailedPreconditionError, match="state is gone"):
            session.run("1")


def test_each_step_has_its_own_cpu_time(generous):
    burn = "import time\nend = time.process_time() + 0.4\nwhile time.process_time() < end: pass"
    with generous.session("python", limits=Limits(cpu=1)) as session:
        assert [session.run(burn).status for _ in range(4)] == ["ok"] * 4


def test_nothing_runs_between_steps(generous):
    with generous.session("python") as session:
        session.run("import threading, time\ndef spin():\n while True: pass")
        session.run("threading.Thread(target=spin, daemon=True).start(); t = time.process_time()")
        time.sleep(1)
        assert session.run("time.process_time() - t").value < 0.5


def test_one_that_wakes_itself_between_steps_is_ended(generous):
    wake = """
import ctypes, signal, struct, threading
signal.signal(signal.SIGCONT, lambda *_: None)
libc, timer = ctypes.CDLL(None), ctypes.c_void_p()
assert libc.timer_create(1, struct.pack("Qii48x", 0, 18, 0), ctypes.byref(timer)) == 0
def spin():
    while True: pass
threading.Thread(target=spin, daemon=True).start()
"""
    # SIGSTOP discards a pending SIGCONT, and a timer whose signal was discarded never fires again.
    # So each step sets the timer anew, to fire first when the step is over.
    set_timer = 'libc.timer_settime(timer, 0, struct.pack("4q", 0, 10**7, 0, 5 * 10**8), None)'
    with generous.session("python") as session:
        assert session.run(wake + set_timer).value == 0
        # On a busy machine it needs a longer pause to use enough CPU time to be noticed.
        pauses = iter((2, 4, 8, 16, 32))
        result = eventually(lambda: time.sleep(next(pauses)) or session.run(set_timer).error, 60)
        assert "between two steps" in result.message


@pytest.mark.full
def test_the_cap_the_idle_timeout_and_the_end_of_the_cell():
    with Server("--sessions=1", "--session-idle=5", "--cells=1", "--prewarm=false") as server:
        client = server.client
        for _ in range(3):
            with client.session("shell") as session:
                assert session.run("sleep 7020 & echo 1").value == 1
                assert client.run("shell", "true").ok
                with pytest.raises(ResourceExhaustedError, match="raise `sessions`"):
                    client.session("shell").run("true")
        eventually(lambda: not server.running("sleep 7020"))
        with client.session("shell") as session:
            session.run("sleep 7021 & sleep 0.2")
            eventually(lambda: not server.running("sleep 7021"))
            with pytest.raises(FailedPreconditionError, match=r"session_idle.*state is gone"):
                session.run("true")


def test_an_idle_session_does_not_hold_up_a_drain():
    with Server("--drain=200", "--prewarm=false") as server, server.client.session("lua") as s:
        server.process.terminate()
        assert server.process.wait(60) == 0
        with pytest.raises(UnavailableError, match="state is gone"):
            s.run("1")


def test_async(client):
    async def lookup(key):
        return key * 2

    async def main():
        async with (
            client._async_copy() as twin,
            twin.session("python", tools={"f": lookup}) as session,
        ):
            await session.run("x = call_tool('f', 'ab')")
            assert (await session.run("x")).value == "abab"
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(session.run("while True: pass"), 0.2)
            assert (await session.run("x")).value == "abab"

    asyncio.run(main())


def test_a_step_cannot_start_another_and_closing_ends_it(client):
    with client.session("python", tools={"f": lambda _: session.run("1")}) as session:
        assert "cannot run a step in" in session.run("call_tool('f', 0)").error.message
        with pytest.raises(FailedPreconditionError, match="closed during a step"):
            session.run("print(1)\nwhile True: pass", on_log=lambda *_: session.close())


async def test_closing_ends_an_async_step(client):
    async with client._async_copy() as twin, twin.session("python") as session:
        running = asyncio.Event()
        source = "print(1)\nwhile True: pass"
        step = asyncio.create_task(session.run(source, on_log=lambda *_: running.set()))
        await running.wait()
        await session.close()
        with pytest.raises(FailedPreconditionError, match="closed during a step"):
            await step


def test_a_caller_that_stops_reading_loses_its_session():
    with Server("--sessions=1", "--session-idle=1", "--prewarm=false") as server:
        opening = pb.SessionRequest(open={"language": "python"})
        stream = server.client._open_stream(Rpc("Session", opening, None), None)
        stream.exchange(opening, None)
        stream._outbox.put(pb.SessionRequest(step={"source": "'x' * 12_000_000"}))

        def opens():
            with contextlib.suppress(ResourceExhaustedError), server.client.session("lua"):
                return True

        eventually(opens)
        stream.cancel()
        assert "Traceback" not in server.log
