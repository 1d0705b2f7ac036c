"""What a tool can see and reach."""

import os
import socket
from pathlib import Path

import pytest
from servers import ROOT, eventually, status_of

# Each reads the file named by its input, and fails if it cannot.
READERS = {
    "python": "def main(x): return open(x).read()",
    "ruby": "def main(x) = File.read(x)",
    "php": "function main($x) { return file_get_contents($x) ?: throw new Exception('no'); }",
    "lua": "function main(x) return assert(io.open(x)):read('a') end",
    "shell": 'cat "$(jq -r .)"',
}


def test_a_plain_call(inside):
    assert inside("return x + 1", 1) == 2


@pytest.mark.parametrize("language", READERS)
def test_cannot_read_a_file_outside(host, language):
    outside = host.folder / "outside.txt"
    outside.write_text("private")
    read = lambda path, **options: host.client.execute(language, READERS[language], path, **options)
    assert read("given.txt", files={"given.txt": "public"}).value == "public"
    for path in (outside, f"/proc/1/root{outside}", f"../../..{outside}", ROOT / "README.md"):
        assert read(str(path)).status == "error"


def test_sees_no_home_registry_or_host_configuration(host, inside):
    paths = [host.folder / "registry.db", host.folder / "socket"]
    # A container has its own of these.
    paths += (
        [] if host.kind in ("docker", "gvisor") else ["/etc/shadow", "/sys/kernel/uevent_seqnum"]
    )
    assert all(map(os.path.exists, paths))
    paths += [path for path in Path.home().glob(".*") if path.is_file()]
    # A confined tool can tell that a path exists.
    sees = "attempt(os.open, p, 0) == 'allowed'" if host.confined else "os.path.exists(p)"
    assert inside(f"return [p for p in x if {sees}]", list(map(str, paths))) == []


def test_cannot_see_the_servers_environment(host, inside):
    seen = inside("""
        texts = [repr(os.environ)]
        for pid in range(os.getpid() + 1):
            for name in ("environ", "cmdline"):
                attempt(lambda: texts.append(open(f"/proc/{pid}/{name}").read()))
        return texts
    """)
    assert "C.UTF-8" in str(seen)
    assert host.secret not in str(seen)


def test_cannot_reach_the_hosts_listeners(inside, not_on_confined):
    not_on_confined("its host is the container; test_confined.py has listeners there")
    abstract = f"\0toolcell-test-{os.getpid()}"
    with socket.create_server(("127.0.0.1", 0)) as tcp, socket.socket(socket.AF_UNIX) as unix:
        unix.bind(abstract)
        unix.listen()
        outcome = inside(
            """
            return [
                attempt(socket.socket().connect, ("127.0.0.1", x[0])),
                attempt(socket.socket(socket.AF_UNIX).connect, x[1]),
                [name for _, name in socket.if_nameindex()],
            ]
            """,
            [tcp.getsockname()[1], abstract],
        )
    assert outcome == ["ECONNREFUSED", "ECONNREFUSED", ["lo"]]


@pytest.mark.parametrize("kind", ["net", "ipc", "uts", "pid", "mnt"])
def test_has_a_namespace_of_its_own(host, inside, not_on_confined, not_on_gvisor, kind):
    not_on_gvisor("it has a kernel of its own")
    not_on_confined("it has no namespaces")
    outer = host.engine.process.pid if host.engine else host.pid
    own = inside("return os.readlink('/proc/self/ns/' + x)", kind)
    assert own != os.readlink(f"/proc/{outer}/ns/{kind}")


def test_can_write_only_to_scratch_space(inside):
    writable = inside("""
        folders = ["/", "/usr/lib", "/etc", "/dev", "/sys/fs/cgroup", "/tmp", TMP]
        folders += [os.environ["TOOLCELL_CELL"] + name for name in ("", "/cellkit", "/prepared")]
        folders += [os.path.dirname(os.__file__), sys.prefix + "/lib"]
        made = [f for f in folders if attempt(os.mkdir, f + "/made-by-a-tool") == "allowed"]
        return made == [TMP] or made
    """)
    assert writable is True


def test_all_but_scratch_space_is_mounted_read_only(host, inside, not_on_confined):
    """Under an ordinary user, a tool owns what that user does, so modes would not stop it."""
    not_on_confined("it has no mounts")
    body = """
        mounts = [line.split()[4] for line in open("/proc/self/mountinfo")]
        ours = [path for path in mounts if not path.startswith(("/proc", "/dev"))]
        return [path for path in ours if not os.statvfs(path).f_flag & os.ST_RDONLY]
    """
    if host.kind == "gvisor":  # Its statvfs does not tell.
        body = body.replace('mountinfo")]', 'mountinfo") if not line.split()[5].startswith("ro")]')
    # On cgroup v1, an engine keeps the hierarchies in a tmpfs that belongs to root.
    assert set(inside(body)) - {"/sys/fs/cgroup", *["/tmp"] * (host.kind == "gvisor")} == {
        "/scratch"
    }


def test_can_change_no_kernel_setting(inside, not_on_confined):
    not_on_confined("it has almost none of /proc")
    body = """
        settings = [f"{at}/{name}" for at, _, names in os.walk("/proc/sys") for name in names]
        # The kernel checks a capability when this one is written.
        settings = set(settings) - {"/proc/sys/kernel/ns_last_pid"}
        writable = [path for path in settings if os.access(path, os.W_OK)]
        rewound = attempt(lambda: open("/proc/sys/kernel/ns_last_pid", "wb", 0).write(b"1"))
        return [len(settings) > 5, writable, rewound == "allowed"]
    """
    assert inside(body) == [True, [], False]


def test_has_no_privileges(host, inside, not_on_confined):
    not_on_confined("it needs /proc/self; test_confined.py looks from outside")
    lines = inside("return open('/proc/self/status').readlines()")
    status = {line.split(":")[0]: line.split()[-1] for line in lines}
    if host.kind == "gvisor":  # It leaves these out of the file.
        status |= {"CapAmb": "0", "NoNewPrivs": str(inside("return libc.prctl(39, 0, 0, 0, 0)"))}
    assert {int(status[name], 16) for name in ("CapEff", "CapPrm", "CapBnd", "CapAmb")} == {0}
    assert (status["NoNewPrivs"], status["Seccomp"]) == ("1", "2")
    assert inside("return attempt(os.setuid, 0)") != "allowed"


def test_is_not_root_as_the_host_sees_it(host, not_on_confined, not_on_gvisor):
    not_on_gvisor("the host sees only gVisor's own processes")
    not_on_confined("it finds cells by their namespaces; see test_confined.py")

    def cell_processes():
        for pid in host.processes():
            try:
                status = status_of(pid)
            except OSError:
                continue
            if len(status["NSpid"]) > len(own_levels) and status["Seccomp"] == ["2"]:
                yield status["Uid"] + status["Gid"]

    own_levels = status_of("self")["NSpid"]
    for ids in eventually(lambda: list(cell_processes())):
        assert "0" not in ids


def test_inherits_only_its_own_descriptors(inside):
    held = inside("return [n for n in range(1024) if attempt(os.fstat, n) == 'allowed']")
    assert held == [0, 1, 2, 3]


def test_links_and_fifos_do_not_come_back(inside):
    result = inside.result("""
        os.symlink("/etc/passwd", "link"); os.symlink("/proc/1", "folder"); os.mkfifo("fifo")
        os.mkdir("closed"); open("closed/real", "w").write("x")
        os.chmod("closed/real", 0); os.chmod("closed", 0)
    """)
    assert (result.status, result.files) == ("ok", {"closed/real": b"x"})
    swapped = inside.result(
        "os.rename(SCRATCH + '/work', SCRATCH + '/home/w'); os.symlink('/etc', SCRATCH + '/work')"
    )
    assert (swapped.error, swapped.files) == (None, {})
    assert inside("return os.listdir()") == []
