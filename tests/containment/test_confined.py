"""What the `confined` back end must do by other means, having no namespaces."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from contained_server import CONTAINERS, TOOLCELL, ContainedServer
from servers import command_line, descendants, eventually, status_of

from toolcell import Limits

pytestmark = [pytest.mark.hosts(*CONTAINERS), pytest.mark.usefixtures("isolated_tools")]

# Listens beside the server, on the cells' port numbers too, and notes whatever arrives.
NEIGHBOUR = """
import os, select, socket
def bound(family, kind, address):
    made = socket.socket(family, kind)
    made.bind(address)
    if kind == socket.SOCK_STREAM: made.listen()
    return made
os.umask(0)
sockets = [bound(2, 1, ("127.0.0.1", 7000)), bound(2, 2, ("127.0.0.1", 7000))]
sockets += [bound(2, 1, ("0.0.0.0", port)) for port in (3128, 3129)]
sockets += [bound(1, 1, "stream"), bound(1, 2, "datagram"), bound(1, 1, "\\0abstract")]
print("listening", flush=True)
print("reached", select.select(sockets, [], [])[0], flush=True)
"""
LEAVE_PROCESSES = """
import subprocess
def main(x):
    subprocess.run(["sh", "-c", f"trap '' TERM; (setsid sleep {x} &); sleep {x}"])
"""


def test_it_runs_where_the_native_back_end_cannot(host):
    code, said = host.container.run(*TOOLCELL, "doctor", "python", "--backend=native")
    assert code == 1 and "starts on" not in said
    with host.client.session("python") as session:
        assert session.run("import os; os.system('sleep 7099 &')").backend == "confined"
        (tool,) = eventually(lambda: session.run("1").ok and host.running("sleep 7099"))
        for kind in ("user", "mnt", "pid", "net"):
            assert len({os.readlink(f"/proc/{pid}/ns/{kind}") for pid in (tool, host.pid)}) == 1


def test_the_log_and_doctor_say_what_is_not_promised(host):
    code, said = host.container.run(*TOOLCELL, "doctor", "--backend=confined")
    assert code == 0 and said.count("starts on confined") == 7
    for text in (host.log, " ".join(said.split())):
        assert "whether any path exists" in text and "watchdog" in text
        assert ("the server's user" in text) == (host.kind == "confined-user")


def test_auto_never_picks_it(host):
    code, said = host.container.run(*TOOLCELL, "doctor")
    assert code == 1 and "starts on" not in said


def test_no_process_of_a_cell_is_root_or_has_privileges(host):
    with host.client.session("shell") as session:
        session.run("sleep 7100 &")
        # It may be stopped, with its session, before it has become that program.
        (tool,) = eventually(lambda: session.run("true").ok and host.running("sleep 7100"))
        line = [tool]
        while (above := int(status_of(line[-1])["PPid"][0])) != host.pid:
            line.append(above)
        assert len(line) == 5  # With the child, the parent, the supervisor and the reaper.
        for status in map(status_of, line):
            assert "0" not in status["Uid"] + status["Gid"] + status["Groups"]
            assert {int(status[f"Cap{kind}"][0], 16) for kind in ("Eff", "Prm", "Bnd")} == {0}
            assert status["NoNewPrivs"] == ["1"]


def test_other_processes_are_out_of_reach(host, inside):
    with host.client.session("python") as other:
        pid = other.run("import os; os.getpid()").value
        others = [pid, int(status_of(host.pid)["NSpid"][-1])]
        outcome = inside(
            """
            tries = [attempt(os.listdir, "/proc")]
            for pid in x:
                tries += [
                    attempt(os.kill, pid, signal.SIGKILL),
                    attempt(resource.prlimit, pid, resource.RLIMIT_NOFILE, (8, 8)),
                    attempt(os.setpriority, os.PRIO_PROCESS, pid, 19),
                    attempt(os.sched_setaffinity, pid, {0}),
                    attempt(os.readlink, f"/proc/{pid}/cwd"),
                    *(attempt(open, f"/proc/{pid}/{n}") for n in ("cmdline", "environ", "status")),
                ]
            signalled = [p for p in range(1, os.getpid()) if attempt(os.kill, p, 0) == "allowed"]
            return [sorted(set(tries)), signalled]
            """,
            others,
        )
        assert outcome == [["EACCES", "EPERM"], []]
        assert other.run("1").value == 1


def test_another_cells_files_are_out_of_reach(host, inside):
    with host.client.session("python") as other:
        work = other.run("import os; open('mine', 'w').close(); os.getcwd()").value
        body = """
            reads = [attempt(os.listdir, x), attempt(open, x + "/mine")]
            changes = [attempt(os.unlink, x + "/mine"), attempt(os.chmod, x + "/mine", 0)]
            return [*reads, *changes, attempt(os.listdir, SCRATCH + "/../..")]
        """
        assert set(inside(body, work)) <= {"EACCES", "EPERM"}


def test_no_socket_is_in_reach(host, inside):
    log = host.folder / "neighbour"
    pid = host.container.start(log, "python3", "-c", NEIGHBOUR)
    try:
        eventually(lambda: "listening" in log.read_text())
        body = """
            from socket import AF_INET, AF_INET6, AF_UNIX, SOCK_DGRAM, socket as new, socketpair
            here = ("127.0.0.1", 7000)
            assert call_tool("f", 1) == 2
            return [
                attempt(lambda: new().connect(here)),
                attempt(lambda: new().connect(("127.0.0.1", 3128))),
                attempt(lambda: new().connect(("127.0.0.2", 3129))),
                attempt(lambda: new(AF_INET6).connect(("::ffff:127.0.0.1", 3129))),
                attempt(lambda: new().sendto(b"x", socket.MSG_FASTOPEN, here)),
                attempt(lambda: new(AF_INET, proto=socket.IPPROTO_MPTCP).connect(here)),
                attempt(lambda: new(AF_INET, SOCK_DGRAM).sendto(b"x", here)),
                *(attempt(lambda: new(AF_UNIX).connect(x + n)) for n in ("/stream", "/socket")),
                attempt(lambda: new(AF_UNIX).connect("\\0abstract")),
                attempt(lambda: socketpair()[0].connect(x + "/stream")),
                attempt(lambda: socketpair(type=SOCK_DGRAM)[0].sendto(b"x", x + "/datagram")),
                attempt(lambda: new().bind(("127.0.0.1", 0))),
                attempt(lambda: new().listen()),
            ]
        """
        assert "allowed" not in inside(body, str(host.folder), tools={"f": lambda n: n + 1})
        assert log.read_text() == "listening\n"
    finally:
        os.kill(pid, signal.SIGKILL)


def test_a_cells_ports_are_its_own(host, inside):
    def meanwhile(_):
        rows = Path(f"/proc/{host.pid}/net/tcp").read_text().splitlines()
        listening = [row for row in rows if " 0A " in row]
        return [listening, inside("return attempt(socket.socket().connect, ('127.0.0.1', 3129))")]

    assert inside("return call_tool('f', 1)", tools={"f": meanwhile}) == [[], "ECONNREFUSED"]


def test_modes_owners_times_and_attributes_change_only_in_scratch_space(host, inside):
    outside = host.folder / "the-servers"
    host.container.run("install", "-m", "666", "/dev/null", outside)
    before = outside.stat()
    body = """
        os.symlink(x, "link")
        fd, folder = os.open(x, os.O_PATH), os.open(os.path.dirname(x), os.O_PATH)
        tries = [attempt(lambda: os.chmod(os.path.basename(x), 0, dir_fd=folder))]
        for path in (x, "link", os.path.relpath(x), f"/proc/self/fd/{fd}", os.open("/dev/null", 0)):
            tries += [
                attempt(os.chmod, path, 0o666),
                attempt(os.utime, path),
                attempt(os.chown, path, -1, os.getgid()),
                attempt(os.setxattr, path, "user.note", b"x"),
            ]
        return [*tries, attempt(os.truncate, x, 1), attempt(os.link, x, "hard")]
    """
    assert "allowed" not in inside(body, str(outside))
    assert outside.stat().st_ctime_ns == before.st_ctime_ns
    script = """
        echo 'echo ran' > a; chmod u+xs a; touch -d @5 a; cp -p a b; ln -s b c; touch -h -d @6 c
        mkdir d; tar cf - b | tar xf - -C d; mv d/b ~/b; echo $(~/b; stat -c '%a %Y' ~/b c)
    """
    result = host.client.run("shell", script)
    assert (result.stdout, result.stderr) == ("ran 744 5 777 6\n", "")


def test_the_supervisor_follows_no_link_out_of_scratch_space(host, inside):
    outside = host.folder / "kept"
    host.container.run("install", "-d", "-m", "777", outside)
    (outside / "file").touch()
    before = outside.stat()
    swap = "os.rmdir(SCRATCH + '/shm'); os.symlink(x, SCRATCH + '/shm')"
    assert inside(f"{swap}; return attempt(os.unlink, '/dev/shm/file')", str(outside)) == "EPERM"
    with host.client.session("python") as session:
        session.run(f"import os; os.symlink('{outside}', 'link')")
        assert session.run("1", files={"link/new": "x"}).status == "invalid_input"
    assert inside("return 1") == 1
    assert outside.stat().st_ctime_ns == before.st_ctime_ns


def test_shared_memory_is_the_cells_own(host, inside):
    make = "os.open('/dev/shm/left', os.O_RDWR | os.O_CREAT | os.O_EXCL); return os.listdir(SHM)"
    assert [inside(make) for _ in range(4)] == [["left"]] * 4
    assert host.container.run("ls", "/dev/shm") == (0, "")


@pytest.mark.parametrize(
    "fill",
    [
        "for n in range(x): open(f'{TMP}/{n}', 'wb').write(MIB)",
        "open(TMP + '/one', 'wb', 0).writelines([MIB] * x)",
        "os.mkdir(TMP + '/d', 0o300)\nfor n in range(x): open(f'{TMP}/d/{n}', 'wb').write(MIB)",
        "kept = [tempfile.TemporaryFile() for _ in range(x)]\nfor f in kept: f.write(MIB)\n"
        "time.sleep(20 * (x > 8))",
    ],
    ids=["many files", "one file", "a closed folder", "deleted files"],
)
def test_scratch_space(inside, fill):
    run = lambda size: inside.result(
        f"import tempfile; MIB = bytes(1 << 20)\n{fill}", size, limits=Limits(scratch="8MiB")
    )
    assert run(7).ok
    assert (run(9).error.type, run(1).ok) == ("ScratchLimit", True)


def test_a_fork_bomb_of_sessions_is_ended(host, inside):
    bomb = "while True: attempt(lambda: os.fork() or os.setsid())"
    result = inside.result(bomb, limits=Limits(timeout=1, processes=9))
    assert result.error.type in ("Timeout", "ProcessLimit")
    eventually(lambda: all(len(descendants(pid)) < 4 for pid in reapers(host)))
    assert len(descendants(host.container.first_pid)) == 1


def reapers(server):
    return [
        int(pid)
        for children in Path(f"/proc/{server.pid}/task").glob("*/children")
        for pid in children.read_text().split()
    ]


def start_leaving_processes(server, threads, seconds):
    call = threads.submit(server.client.execute, "python", LEAVE_PROCESSES, seconds)
    eventually(lambda: len(server.running(f"sleep {seconds}")) == 2)
    return call


@pytest.mark.parametrize("victim", ["reaper", "supervisor"])
def test_no_process_outlives_a_killed_cell(host, victim):
    with ThreadPoolExecutor() as threads:
        call = start_leaving_processes(host, threads, 7200)
        sleeper = host.running("sleep 7200")[0]
        (reaper,) = [pid for pid in reapers(host) if sleeper in descendants(pid)]
        os.kill(reaper if victim == "reaper" else descendants(reaper)[0], signal.SIGKILL)
        assert call.result().status == "crashed"
    eventually(lambda: not host.running("sleep 7200"))


def test_no_process_or_file_outlives_a_killed_server(host, bare_engine):
    with ContainedServer(bare_engine, "--prewarm=false", **CONTAINERS[host.kind]) as server:
        files = lambda: server.container.run("find", "/tmp", "-path", "/tmp/toolcell-*")[1]
        with ThreadPoolExecutor() as threads:
            start_leaving_processes(server, threads, 7300)
            assert "main.py" in files()
            os.kill(server.pid, signal.SIGKILL)
        eventually(lambda: list(map(command_line, server.processes())) == ["sleep 3600"])
        assert "main.py" not in files()
