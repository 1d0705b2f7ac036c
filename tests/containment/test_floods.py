"""A tool that takes all it can gets no more than its limits, and its neighbour is unharmed.

If a limit is broken, the fork bomb meets the cap in safety.py, and the others stop by themselves.
"""

import pytest

from toolcell import Limits

pytestmark = pytest.mark.usefixtures("isolated_tools")

MIB = 1 << 20


@pytest.fixture(autouse=True)
def neighbour(host, inside):
    with host.client.session("lua") as session:
        session.run("kept = 7")
        yield
        assert session.run("kept").value == 7
    assert inside("return 1") == 1


def test_forks(host, inside):
    body = """
        first, born = os.getpid(), os.open(TMP + "/born", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        def fork():
            if os.fork() == 0:
                os.write(born, b".")
        for _ in range(7):
            attempt(fork)
        time.sleep(0.3 if os.getpid() == first and x else 9)
        return os.fstat(born).st_size + 1
    """
    by_watchdog = host.kind == "confined-user"
    result = inside.result(body, not by_watchdog, limits=Limits(processes=8))
    assert result.error.type == "ProcessLimit" if by_watchdog else 1 < result.value <= 8


def test_a_fork_bomb(host, inside):
    result = inside.result("while True: attempt(os.fork)", limits=Limits(timeout=1))
    by_watchdog = host.kind == "confined-user" and result.error.type == "ProcessLimit"
    # gVisor can itself run out of the host's tasks, which ends the cell.
    endings = ("timeout", "crashed") if host.kind == "gvisor" else ("timeout",)
    assert by_watchdog or result.status in endings, result.error


@pytest.mark.parametrize(
    "take",
    ["bytearray(b'x') * (8 << 20)", "filled(mmap.mmap(-1, 8 << 20))"],
    ids=["private", "shared"],
)
def test_memory(inside, take):
    body = f"""
        import mmap
        def filled(pages):
            pages[::4096] = b"x" * (len(pages) // 4096)
            return pages
        kept = [{take} for _ in range(48)]
        time.sleep(2)
    """
    assert inside.result(body, limits=Limits(memory="48MiB")).status == "memory_limit"


@pytest.mark.parametrize("preload", [[], ["pandas"]], ids=["small parent", "large parent"])
def test_socket_buffers(host, inside, preload):
    if host.kind != "native" or "no cgroup" in host.log:
        pytest.skip("without a cgroup of our own making, kernel memory may not be counted")
    body = """
        listener, kept, sent = socket.create_server(("127.0.0.1", 0)), [], 0
        for _ in range(60):
            kept += [socket.create_connection(listener.getsockname()), listener.accept()[0]]
            kept[-2].setblocking(False)
            try:
                while True:
                    sent += kept[-2].send(bytes(65536))
            except BlockingIOError:
                pass
        return sent
    """
    result = inside.result(body, limits=Limits(memory="32MiB"), preload=preload)
    # The kernel lets each connection go on with a little, whatever the limit.
    assert result.status == "memory_limit" or result.value < 64 * MIB


def test_disk(inside):
    body = """
        for n in range(64):
            with open(f"{TMP}/{n}", "wb") as file:
                file.write(bytes(1 << 20))
    """
    error = inside.result(body, limits=Limits(scratch="8MiB")).error
    assert "No space left" in error.message or error.type == "ScratchLimit"


def test_inodes(host, inside, not_on_gvisor):
    not_on_gvisor("they count only against the limit of the whole cell")
    body = "for n in range(100_000): open(f'{TMP}/{n}', 'w').close()\ntime.sleep(2)"
    # A disk makes files far more slowly than a tmpfs.
    result = inside.result(body, limits=Limits(memory="16MiB" if host.confined else "32MiB"))
    assert result.status == "memory_limit" or "No space" in result.error.message


def test_descriptors(inside):
    assert inside("return attempt(lambda: [os.dup(0) for _ in range(2000)])") == "EMFILE"


def test_descriptors_in_messages(host, inside, not_on_gvisor):
    """The kernel counts these by user, and a cell cannot make a child without sending some."""
    not_on_gvisor("cells share no such count")
    with host.client.session("python") as hoarder:
        hoarder.run("import socket; ours, theirs = socket.socketpair()")
        flood = hoarder.run("for _ in range(40): socket.send_fds(ours, [b'.'], [0] * 250)")
        assert "Too many references" in flood.error.message
        assert [inside("return 1") for _ in range(5)] == [1] * 5


def test_logs(inside):
    result = inside.result("for n in range(1024): os.write(1 + n % 2, bytes(65536))")
    assert result.ok and all(MIB < len(log) < MIB + 100 for log in (result.stdout, result.stderr))


def test_replies(inside):
    body = "for _ in range(1024): os.write(3, b'value 1\\n7' * 7000)\ntime.sleep(2)"
    assert inside.result(body).status == "output_limit"
