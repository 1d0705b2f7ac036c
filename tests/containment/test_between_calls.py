"""Nothing that one call leaves is there for the next, in the very same cell."""

import pytest
from servers import CELL

from toolcell import Limits

pytestmark = pytest.mark.usefixtures("isolated_tools")

LOCK = "fcntl.flock(os.open('.', 0), fcntl.LOCK_SH)\n"


@pytest.fixture
def leave_then_look(inside):
    """Runs `leave`, and then `look` in the same cell, unless that was destroyed."""

    def run(leave, look):
        for _ in range(30):
            first = inside(f"{leave}\nreturn {CELL}")
            for _ in range(3):
                second, seen = inside(f"return [{CELL}, {look}]")
                if second == first:
                    return seen
        pytest.fail("no cell was ever used again")

    return run


def test_files(leave_then_look):
    places = "['.', TMP, SHM, SCRATCH, SCRATCH + '/tool', os.environ['HOME']]"
    leave = f"for p in {places}: os.makedirs(p + '/left/deep'); os.chmod(p + '/left', 0)"
    assert leave_then_look(leave, f"[p for p in {places} if 'left' in os.listdir(p)]") == []


def test_shared_memory(leave_then_look):
    leave = """
if (fd := libc.shm_open(b"/left", os.O_RDWR | os.O_CREAT, 0o600)) < 0: raise OSError
libc.shmget(7, 4096, 0o1600); libc.semget(7, 1, 0o1600); libc.msgget(7, 0o1600)
libc.mq_open(b"/left", os.O_RDWR | os.O_CREAT, 0o600, None)"""
    look = """[libc.shm_open(b"/left", os.O_RDWR, 0), libc.shmget(7, 0, 0), libc.semget(7, 0, 0),
        libc.msgget(7, 0), libc.mq_open(b"/left", os.O_RDWR)]"""
    assert leave_then_look(leave, look) == [-1] * 5


def test_modes_attributes_and_times(leave_then_look):
    leave = (
        "attempt(os.setxattr, '.', 'user.note', b'hi'); os.utime('.', (7, 7)); os.chmod('.', 0o701)"
    )
    noted = "attempt(os.getxattr, '.', 'user.note') == 'allowed'"
    look = f"[{noted}, os.stat('.').st_mtime == 7, os.stat('.').st_mode & 0o777]"
    assert leave_then_look(leave, look) == [False, False, 0o755]


def others(host):
    """An expression: how many processes there are beside the tool and the cell's own."""
    if host.confined:  # No /proc. Every process that a call leaves holds its lock.
        return "attempt(fcntl.flock, os.open('.', 0), fcntl.LOCK_EX | fcntl.LOCK_NB) != 'allowed'"
    return "len([p for p in os.listdir('/proc') if p.isdigit()]) - 3"


def test_processes(host, leave_then_look):
    leave = "if os.fork() == 0:\n    os.setsid(); os.fork(); time.sleep(600)"
    assert leave_then_look(LOCK + leave, others(host)) == 0


def test_a_process_that_hops_from_id_to_id(host, leave_then_look):
    leave = (
        "if os.fork() == 0:\n    while True:\n        attempt(lambda: os.fork() and os._exit(0))"
    )
    assert leave_then_look(LOCK + leave, others(host)) == 0


def test_process_settings(leave_then_look):
    # Written the usual way, it would go to a plain cell, and the look to one with warm imports.
    leave = "os.environ.__setitem__('LEFT', '1')\n"
    leave += "os.umask(0o777); os.nice(5); os.set_blocking(1, False)"
    look = "['LEFT' in os.environ, os.umask(0), os.get_blocking(1)]"
    assert leave_then_look(leave, look) == [False, 0o022, True]


def test_ordinary_sockets_do_not_cost_the_cell(leave_then_look):
    assert leave_then_look("import asyncio; asyncio.run(asyncio.sleep(0))", "1") == 1


def test_a_port_in_time_wait(inside, not_on_confined):
    not_on_confined("a tool cannot listen")
    for _ in range(4):
        inside("""
            listener = socket.socket(); listener.bind(("127.0.0.1", 8000)); listener.listen()
            client = socket.create_connection(("127.0.0.1", 8000))
            listener.accept()[0].close(); client.recv(1); client.close()
        """)
        assert inside("return len(open('/proc/net/tcp').readlines())") == 1


def test_memory_holds_nothing_of_an_earlier_call(inside, not_on_confined):
    not_on_confined("the scan needs /proc/self")
    scan = """
        import re
        found = 0
        pattern = re.compile(b"(?<=ear)lier-pay" + b"(?=load)")
        with open("/proc/self/mem", "rb", 0) as memory:
            for line in open("/proc/self/maps").readlines():
                start, end = (int(n, 16) for n in line.split()[0].split("-"))
                if line.split()[1].startswith("rw"):
                    chunk = []
                    attempt(lambda: chunk.append(os.pread(memory.fileno(), end - start, start)))
                    found += any(map(pattern.search, chunk))
        return found
    """
    assert inside(scan, "earlier-payload") > 0
    for _ in range(4):
        inside(
            "print(x); return 'earlier-payload'", "earlier-payload", files={"f": "earlier-payload"}
        )
        assert inside(scan) == 0


def test_usage_is_this_calls_alone(inside):
    heavy = inside.result("b = b'x' * (100 << 20)\nwhile time.process_time() < 0.4: pass")
    assert heavy.usage.cpu_time > 0.3 and heavy.usage.peak_memory > 95 << 20
    for _ in range(3):
        light = inside.result("pass")
        assert light.usage.cpu_time < 0.2 and light.usage.peak_memory < 40 << 20


def test_a_tool_without_reuse_gets_a_new_cell_each_time(host, not_on_gvisor):
    not_on_gvisor("every call does, and its cells cannot be told apart from inside")
    source = f"import os\ndef main(x): return {CELL}"
    host.client.register_tool("once", "python", source, reuse=False, limits=Limits(timeout=20))
    assert len({host.client.call("once").raise_for_status().value for _ in range(5)}) == 5
