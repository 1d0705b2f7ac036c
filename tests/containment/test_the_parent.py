"""A tool against the processes that run it: the warm parent and the supervisor."""

import pytest
from seccomp_policy import number_of

from executor_server.cellkit import wire
from toolcell import Limits

pytestmark = pytest.mark.usefixtures("isolated_tools")


def test_cannot_signal_the_parent(inside):
    outcome = inside(
        """
        parent = os.getppid()
        tries = [attempt(os.kill, pid, signal.SIGSTOP) for pid in (parent, 1, -1)]
        tries.append(syscall(x["kill"], parent + (1 << 32), signal.SIGSTOP))
        tries.append(syscall(x["tgkill"], parent, parent, signal.SIGSTOP))
        tries.append(attempt(fcntl.fcntl, 1, fcntl.F_SETOWN, parent))
        tries.append(attempt(os.setpgid, 0, parent))
        by_descriptor = syscall(424, libc.syscall(434, parent, 0), signal.SIGSTOP, 0, 0)
        return [set(tries), by_descriptor]
        """,
        {call: number_of(call) for call in ("kill", "tgkill")},
    )
    assert outcome == [["EPERM"], "ENOSYS"]


def test_can_signal_its_own_processes(inside):
    assert inside("p = subprocess.Popen(['sleep', '60']); p.terminate(); return p.wait()") == -15
    result = inside.result("os.kill(0, signal.SIGKILL)")
    assert (result.status, result.error.type) == ("crashed", "SIGKILL")
    assert inside("return 1") == 1


def test_cannot_change_the_parent(inside):
    outcome = inside("""
        tries = [attempt(os.setpriority, os.PRIO_USER, 0, 19)]
        for pid in (os.getppid(), 1):
            tries += [
                attempt(resource.prlimit, pid, resource.RLIMIT_NOFILE, (8, 8)),
                attempt(os.setpriority, os.PRIO_PROCESS, pid, 19),
                attempt(os.sched_setaffinity, pid, {0}),
                attempt(os.sched_setscheduler, pid, os.SCHED_IDLE, os.sched_param(0)),
                attempt(open, f"/proc/{pid}/oom_score_adj", "w"),
            ]
        return [tries, attempt(os.nice, 1)]
    """)
    assert "allowed" not in outcome[0]
    assert outcome[1] == "allowed"


def test_cannot_read_the_parent(host, inside):
    # gVisor shows the rest, which is why its cells serve one call each.
    names = ["mem"] if host.kind == "gvisor" else ["mem", "environ", "maps", "fd/0", "fd/3"]
    outcome = inside(
        """
        return {
            attempt(lambda: open(f"/proc/{pid}/{name}", "rb").read(1))
            for pid in [os.getppid()] + x[0]
            for name in x[1]
        }
    """,
        [[] if host.confined else [1], names],
    )
    assert outcome == ["EACCES"]


def test_a_forged_reply_does_not_end_the_call(inside):
    result = inside.result(
        "os.write(3, b'value 1\\n7'); time.sleep(60)", limits=Limits(timeout=0.5)
    )
    assert (result.status, result.value) == ("timeout", None)
    assert inside.result("os.write(3, b'nonsense'); return 1").error.type == "ProtocolError"
    assert inside.result("while True: os.write(3, b'x' * 65536)").status == "output_limit"
    assert inside("return 1") == 1


@pytest.mark.parametrize("others", ["", "os.fork()", "threading.Thread(target=spin).start()"])
def test_a_tool_that_says_it_is_done_runs_no_further(inside, others):
    body = f"""
        def spin():
            while True:
                open(os.path.expanduser("~/late"), "w").close()
        child = os.getpid()
        {others}
        if os.getpid() == child:
            os.write(3, b"value 1\\n7done\\n")
        spin()
    """
    for _ in range(3):
        assert inside(body) == 7
        assert inside("time.sleep(0.05); return os.listdir(os.environ['HOME'])") == []


def test_frames_that_it_prints_stay_text(inside):
    ended = wire.frame(wire.CONTROL, wire.ENDED + wire.END_REPORT.pack(wire.EXITED, 0, 0, 0, 0, 0))
    forged = wire.frame(wire.RESULT, b"value 1\n7") + ended + wire.frame(wire.CONTROL, wire.READY)
    result = inside.result("os.write(1, x.encode()); time.sleep(0.1); return 8", forged.decode())
    assert (result.value, result.stdout) == (8, forged.decode())


@pytest.mark.parametrize(
    "hiding",
    [
        "os.kill(os.getpid(), signal.SIGSTOP)",
        "os.closerange(0, 4)",
        "[attempt(signal.signal, n, signal.SIG_IGN) for n in signal.valid_signals()]",
        "os.execv('/bin/sleep', ['sleep', '3'])",
    ],
    ids=["stopped", "no descriptors", "deaf", "another program"],
)
def test_cannot_hide_from_the_timer(inside, hiding):
    assert inside.result(f"{hiding}; time.sleep(3)", limits=Limits(timeout=0.3)).status == "timeout"


@pytest.mark.hosts("gvisor")
def test_under_gvisor_no_cell_serves_a_second_call(inside):
    """A tool there can write to the server as its supervisor, and claim that the cell is clean."""
    ended = wire.frame(wire.CONTROL, wire.ENDED + wire.END_REPORT.pack(wire.EXITED, 0, 0, 0, 0, 0))
    forged = wire.frame(wire.RESULT, b"value 1\n7") + ended + wire.frame(wire.CONTROL, wire.READY)
    body = """
        open(SCRATCH + "/home/left", "w").close()
        open("/proc/1/fd/1", "wb", 0).write(bytes.fromhex(x))
        time.sleep(60)
    """
    assert inside(body, forged.hex()) == 7
    for _ in range(3):
        assert inside("return os.listdir(SCRATCH + '/home')") == []


@pytest.mark.hosts("gvisor")
@pytest.mark.parametrize("resume", ["resume_tool", "_resume_parent"])
def test_a_process_that_is_resumed_at_once_does_not_stay_stopped(inside, resume):
    """A bare SIGCONT is lost about once in a hundred: too rarely to find with whole calls."""
    body = """
        from cellkit.processes import GvisorWarmParent, read_proc

        if not (pid := os.fork()):
            time.sleep(600)
        parent = object.__new__(GvisorWarmParent)
        parent.pid, parent.tool_processes = pid, lambda: [pid]
        parent._signal_all = lambda number: os.kill(pid, number)
        for turn in range(1000):
            os.kill(pid, signal.SIGSTOP)
            sum(range(turn % 50 * 40))
            getattr(parent, x)()
            time.sleep(0.001)
            deadline = time.monotonic() + 5
            while b") T" in read_proc(pid, "stat"):
                if time.monotonic() > deadline:
                    return "stopped"
        return "resumed"
    """
    assert inside(body, resume, limits=Limits(timeout=120, cpu=120)) == "resumed"
