"""Each limit, below and above. After every trip, the next call succeeds."""

import pytest

from toolcell import Limits

pytestmark = pytest.mark.usefixtures("isolated_tools")

MIB = 1 << 20


@pytest.fixture(autouse=True)
def next_call_succeeds(inside):
    yield
    assert inside("return 1") == 1


def test_memory(inside):
    hold = "b = b'x' * (x << 20); time.sleep(0.2)"
    assert inside.result(hold, 60, limits=Limits(memory="64MiB")).ok
    over = inside.result(f"print('before')\n{hold}", 72, limits=Limits(memory="64MiB"))
    assert (over.status, over.stdout) == ("memory_limit", "before\n")
    assert "64 MiB" in over.error.message


def test_memory_leaves_out_the_preloads(inside):
    options = {"limits": Limits(memory="32MiB"), "preload": ["pandas"]}
    assert inside.result("b = b'x' * (16 << 20); time.sleep(0.1)", **options).ok


def test_memory_covers_the_whole_tree(inside):
    body = """
        for _ in range(4):
            if os.fork() == 0:
                b = b'x' * (x << 20); time.sleep(1.5); os._exit(0)
        for _ in range(4): os.wait()
    """
    assert inside.result(body, 40, limits=Limits(memory="128MiB")).status == "memory_limit"
    within = inside.result(body, 20, limits=Limits(memory="128MiB"))
    assert within.ok and within.usage.peak_memory > 70 * MIB


def test_memory_includes_scratch_space(inside):
    body = "open(TMP + '/f', 'wb', 0).writelines([b'x' * (1 << 20)] * 100); time.sleep(1)"
    assert inside.result(body, limits=Limits(memory="48MiB")).status == "memory_limit"


def test_cpu(inside):
    spin = "start = time.process_time()\nwhile time.process_time() - start < x: pass"
    assert inside.result(spin, 0.4, limits=Limits(cpu=0.6)).ok
    # The supervisor has to get a turn on a busy machine, but the tool does no more work.
    over = inside.result(spin + "\ntime.sleep(9)", 0.7, limits=Limits(cpu=0.6))
    assert over.status == "cpu_limit" and "0.6 s" in over.error.message


def test_cpu_covers_the_whole_tree(inside):
    body = "subprocess.run(['sh', '-c', 'while :; do :; done'])"
    assert inside.result(body, limits=Limits(cpu=0.3, timeout=30)).status == "cpu_limit"
    assert inside.result("time.sleep(0.6)", limits=Limits(cpu=0.3)).ok


def test_wall_time(inside):
    assert inside.result("time.sleep(1)", limits=Limits(timeout=2)).ok
    assert inside.result("time.sleep(1.5)", limits=Limits(timeout=1)).status == "timeout"


def test_timeout_ends_the_whole_tree(host, inside):
    body = "subprocess.run(['sh', '-c', 'trap \"\" TERM; setsid sleep 7001 & sleep 7001'])"
    result = inside.result(body, limits=Limits(timeout=0.5))
    assert result.status == "timeout" and result.usage.wall_time >= 0.49
    assert not host.running("sleep 7001")


def test_processes(host, inside):
    if host.kind == "confined-user":
        pytest.skip("not on confined, as an ordinary user: the watchdog kills at twice the limit")
    body = """
        started = 0
        while started < 100 and attempt(lambda: os.fork() or time.sleep(60)) == "allowed":
            started += 1
        return started
    """
    assert inside(body, limits=Limits(processes=8)) == 7
    assert inside(body) == 63


def test_threads_count_as_processes(host, inside):
    body = """
        try:
            for _ in range(40): threading.Thread(target=time.sleep, args=[9], daemon=True).start()
        except RuntimeError:
            return threading.active_count()
        time.sleep(9)
    """
    result = inside.result(body, limits=Limits(processes=8))
    if host.kind == "confined-user":
        assert result.error.type == "ProcessLimit"
    else:
        assert result.value == 8


def test_scratch_space(inside):
    write = lambda size: inside.result(
        "with open(TMP + '/f', 'wb') as f: f.write(bytes(x))", size, limits=Limits(scratch="8MiB")
    )
    assert write(8 * MIB - 65536).ok  # The source and the folders take a little.
    over = write(8 * MIB + 1).error
    assert "No space left" in over.message or over.type == "ScratchLimit"


def test_scratch_space_is_one_limit(host, inside, not_on_confined):
    not_on_confined("the tool is killed, where here a write fails; see test_confined.py")
    body = """
        write = lambda path, size: attempt(lambda: open(path, "wb").write(b"x" * (size << 20)))
        return [write(os.path.expanduser(path), size) for path, size in x]
    """
    # A container's /dev/shm has an allowance of its own.
    shared = [["/dev/shm/d", 7], ["/dev/shm/e", 2]] if host.engine else []
    first = "a" if host.kind == "gvisor" else "/tmp/a"  # And so has gVisor's /tmp.
    for writes in ([[first, 3], ["b" if shared else "/dev/shm/b", 4], ["~/c", 2]], shared):
        outcomes = inside(body, writes, limits=Limits(scratch="8MiB"))
        assert not writes or outcomes == ["allowed"] * (len(writes) - 1) + ["ENOSPC"]


def test_logs(inside):
    body = "sys.stdout.write('a' * 50 + 'b' * x); sys.stderr.write('c' * 100)"
    whole = inside.result(body, 50, limits=Limits(logs=100))
    assert (whole.stdout, whole.stderr) == ("a" * 50 + "b" * 50, "c" * 100)
    cut = inside.result(body, 51, limits=Limits(logs=100))
    assert cut.ok and cut.stdout == "a" * 50 + "\n[... 1 bytes cut ...]\n" + "b" * 50
    assert (whole.truncated, cut.truncated) == ((), ("stdout",))


def test_result(inside):
    assert len(inside("return 'x' * x", 16 * MIB - 2)) == 16 * MIB - 2
    assert inside.result("return 'x' * x", 16 * MIB - 1).status == "output_limit"


def test_files_out(host, inside):
    body = "open('a', 'wb').write(b'x' * 600); open('b', 'wb').truncate(x)"
    assert inside.result(body, 400, limits=Limits(files_out=1000)).files["b"] == bytes(400)
    for size in (401, 100 * MIB if host.confined else 1 << 40):
        over = inside.result(body, size, limits=Limits(files_out=1000))
        assert (over.status, over.files) == ("output_limit", {})


def test_the_number_of_files_out(inside):
    body = "open('0', 'w').close()\nfor n in range(1, x): os.link('0', str(n))"
    assert len(inside.result(body, 10_000).files) == 10_000
    assert inside.result(body, 10_001).status == "output_limit"


def test_files_that_were_given_do_not_count_as_files_out(inside):
    given = {f"{n}{'/d' * 30}/f": "" for n in range(330)}
    assert inside.result("open('made', 'w').close()", files=given).files == {"made": b""}


def test_folders_nested_too_deeply(host, inside):
    depth, name = (1100, "d" * 20) if host.confined else (3000, "d")
    deep = f"for _ in range({depth}): os.mkdir('{name}'); os.chdir('{name}')"
    outcomes = [inside.result(start + deep).status for start in ("", "os.chdir(TMP)\n")]
    assert outcomes == (["crashed"] * 2 if host.confined else ["output_limit", "ok"])


def test_descriptors(inside):
    body = """
        raised = libc.setrlimit(resource.RLIMIT_NOFILE, (ctypes.c_ulong * 2)(2000, 2000)) == 0
        return [attempt(os.dup2, 0, 1023), attempt(os.dup2, 0, 1024), raised]
    """
    assert inside(body) in (["allowed", "EBADF", False], ["allowed", "EMFILE", False])


def test_a_crash_names_its_signal(inside):
    result = inside.result("print('before'); ctypes.string_at(0)")
    assert (result.status, result.error.type, result.stdout) == ("crashed", "SIGSEGV", "before\n")


def test_shared_pages_count_once(inside, not_on_gvisor):
    mapped = """
        from multiprocessing.shared_memory import SharedMemory
        memory = SharedMemory(create=True, size=80 << 20)
        for offset in range(0, memory.size, 4096): memory.buf[offset] = 1
        time.sleep(0.2)
    """
    assert inside.result(mapped, limits=Limits(memory="128MiB")).ok
    not_on_gvisor("a fork copies memory in pieces of 2 MiB")
    forks = "for _ in range(3): os.fork() or time.sleep(9)\ntime.sleep(0.3)"
    assert inside.result(forks, limits=Limits(memory="32MiB"), preload=["pandas"]).ok


def test_kept_logs_are_not_the_tools_memory(inside):
    body = "for n in range(600): os.write(1 + n % 2, b'x' * 65536)"
    assert inside.result(body, limits=Limits(memory="16MiB", logs="16MiB")).ok


def test_an_error_longer_than_the_result_limit(inside):
    result = inside.result("raise ValueError('x' * 20_000_000)")
    assert result.status == "error" and "ValueError" in result.error.message
