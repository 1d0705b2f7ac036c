"""Read-only folders: what a tool gets, and what a caller may ask for."""

import contextlib
import os
import shutil
import socket
import sqlite3
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest
from contained_server import beside_the_tests
from servers import Server, cannot_run, eventually, open_to_all, run_command
from tenants import guarded

from executor_server.backends.binds import find_binds, for_supervisor
from executor_server.backends.filesystem import bind_arguments
from executor_server.cellkit.link import CellError
from executor_server.cellkit.mounts import check
from executor_server.model.grants import NOTHING
from executor_server.model.mounts import Mount
from executor_server.model.program import check_preload
from executor_server.model.runtime import BUILTIN_FOLDER, load_runtime
from toolcell import (
    Client,
    FailedPreconditionError,
    InvalidArgumentError,
    Limits,
    PermissionDeniedError,
)

READ = "def main(path): return open(path).read()"
TRY = """
import errno, os
def main(statements):
    def attempt(statement):
        try:
            exec(statement)
        except OSError as error:
            return errno.errorcode[error.errno]
        return "done"
    return [attempt(each) for each in statements]
"""


@pytest.fixture(scope="module")
def root():
    """Not in /tmp, which is a cell's own, so that `confined` can mount a folder where it is."""
    with tempfile.TemporaryDirectory(prefix="tc-test-", dir="/var/tmp") as name:
        os.chmod(name, 0o755)
        yield Path(name).resolve()


@pytest.fixture
def folder(root):
    """Anyone may write to it, so that only the sandbox can be what stops a tool."""
    made = Path(tempfile.mkdtemp(dir=root))
    (made / "a").write_text("one")
    (made / "a").chmod(0o666)
    made.chmod(0o777)
    return made


@pytest.fixture(scope="module")
def each(start_server, root):
    with start_server(f"--allow-mounts={root}") as server:
        server.place = lambda path: str(path) if start_server.backend == "confined" else "/data"
        yield server


def test_a_tool_runs_programs_maps_large_files_and_opens_databases(each, folder):
    shutil.copy("/bin/echo", folder / "echo")
    with (folder / "large").open("wb") as large:
        large.truncate(300 << 20)
    with contextlib.closing(sqlite3.connect(folder / "db")) as db:
        db.executescript("create table t(n); insert into t values (42)")
    source = """
import mmap, sqlite3, subprocess
def main(at):
    with open(f"{at}/large") as file:
        pages = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)[::4096]
    row = sqlite3.connect(f"file:{at}/db?mode=ro", uri=True).execute("select n from t").fetchone()
    return [subprocess.check_output([f"{at}/echo", "hi"], text=True), len(pages), row[0]]
"""
    at, limits = each.place(folder), Limits(memory="128MiB", timeout=60)
    result = each.client.execute("python", source, at, mounts={at: folder}, limits=limits)
    assert result.value == ["hi\n", 300 * 256, 42]


def test_a_mount_cannot_be_changed_or_left_by_a_link(each, folder, root):
    (root / "outside").write_text("private")
    (folder / "out").symlink_to(root / "outside")
    at = each.place(folder)
    statements = [
        *(f"open('{at}/{name}', 'w')" for name in ("a", "new")),
        *(f"os.{call}('{at}/a')" for call in ("unlink", "utime")),
        f"os.chmod('{at}/a', 0o600)",
        f"os.link('{at}/a', 'mine')",
        f"open('{at}/out')",
        f"open('{at}/../outside')",
    ]
    assert "done" not in each.client.execute("python", TRY, statements, mounts={at: folder}).value
    assert (folder / "a").read_text() == "one"


def test_a_cell_serves_only_calls_with_its_mounts(each, folder):
    at = each.place(folder)
    assert each.client.execute("python", READ, f"{at}/a", mounts={at: folder}).value == "one"
    assert not each.client.execute("python", READ, f"{at}/a").ok


def test_a_call_sees_a_folder_that_was_changed_or_replaced(each, folder):
    at = each.place(folder)
    each.client.register_tool("read", "python", READ, mounts={at: folder})
    assert each.client.call("read", f"{at}/a").value == "one"
    (folder / "a").write_text("two")
    assert each.client.call("read", f"{at}/a").value == "two"
    folder.rename(f"{folder}.old")
    with pytest.raises(FailedPreconditionError, match="does not exist on the server"):
        each.client.call("read", f"{at}/a")
    folder.mkdir()
    (folder / "a").write_text("three")
    assert each.client.call("read", f"{at}/a").value == "three"


@pytest.mark.parametrize("kind", ["fifo", "socket"])
def test_a_folder_with_a_socket_or_fifo_is_refused(each, folder, kind):
    (folder / "deep").mkdir()
    if kind == "fifo":
        os.mkfifo(folder / "deep/door")
    else:
        with socket.socket(socket.AF_UNIX) as door:
            door.bind(str(folder / "deep/door"))
    with pytest.raises(FailedPreconditionError, match=r"socket, FIFO or device, .*deep/door"):
        each.client.execute("python", READ, "", mounts={each.place(folder): folder})


def test_a_folder_that_tools_cannot_read_is_named(each, folder):
    folder.chmod(0o700 if os.geteuid() == 0 else 0)
    with pytest.raises(FailedPreconditionError, match=f'"{folder}"'):
        each.client.execute("python", READ, "", mounts={each.place(folder): folder})


@pytest.mark.hosts("confined")
def test_confined_cannot_move_a_folder_but_follows_the_operators_link(each, folder):
    link = f"{folder}.link"
    with pytest.raises(FailedPreconditionError, match="confined back end cannot show"):
        each.client.execute("python", READ, "", mounts={link: folder})
    os.symlink(folder, link)
    assert each.client.execute("python", READ, f"{link}/a", mounts={link: folder}).value == "one"


@pytest.mark.full
def test_a_sub_mount_is_read_only_too(start_server, folder, request):
    if os.geteuid() != 0:
        cannot_run("mounting needs root")
    backend, inner = start_server.backend, folder / "inner disk"
    inner.mkdir()
    with contextlib.ExitStack() as stack:
        prefix = beside_the_tests() if backend == "confined" else open_to_all()
        prefix += ["--perms", "0777", "--tmpfs", str(inner)]
        if backend == "docker":  # The server joins the engine's mount namespace.
            prefix = ["nsenter", "-m", f"-t{request.getfixturevalue('engine').process.pid}"]
            subprocess.run([*prefix, "mount", "-t", "tmpfs", "tmpfs", inner], check=True)
            stack.callback(subprocess.run, [*prefix, "umount", "-l", inner])
        at = str(folder) if backend == "confined" else "/data"
        statements = [f"open('{at}/inner disk/b')", f"open('{at}/inner disk/new', 'w')"]
        statements.append(f"open('{at}/a', 'w')")
        refusal = "EACCES" if backend == "confined" else "EROFS"
        has_gvisor = backend == "docker" and shutil.which("runsc")
        for oci in [[], ["--oci-runtime=runsc"]] if has_gvisor else [[]]:
            flags = ("--prewarm=false", f"--allow-mounts={folder}", *oci)
            with Server(*flags, env=start_server.env, prefix=prefix) as server:
                Path(f"/proc/{server.pid}/root{inner}/b").write_text("")
                result = server.client.execute("python", TRY, statements, mounts={at: folder})
            assert result.value == ["done", refusal, refusal]


@pytest.mark.hosts("native")
def test_a_mount_cannot_cover_the_sandboxs_own_paths(each, folder):
    for target in ("/", "//usr/lib", "/data/../cell", "/scratch/work", "/tmp/x", "/mnt", "/etc/x"):
        with pytest.raises(InvalidArgumentError, match="overlaps"):
            each.client.execute("python", READ, "", mounts={target: folder})
    with pytest.raises(InvalidArgumentError, match="another mount"):
        each.client.execute("python", READ, "", mounts={"/a": folder, "/a/b": folder})
    for mounts in ({"data": folder}, {"/data": ""}, {"/da\0ta": folder}):
        with pytest.raises(InvalidArgumentError, match="absolute path"):
            each.client.execute("python", READ, "", mounts=mounts)


@pytest.mark.hosts("native")
def test_the_warm_parent_loads_nothing_from_a_mount(each, folder):
    (folder / "a.php").write_text("<?php")
    options = {"mounts": {"/data": folder}, "preload": ["file:///data/a.php"]}
    with pytest.raises(InvalidArgumentError, match="is a URL"):
        each.client.run("php", "echo 1;", **options)
    assert check_preload(options["preload"], NOTHING)


def test_a_mount_cannot_stand_in_for_an_editable_install(folder, monkeypatch):
    python = load_runtime(BUILTIN_FOLDER / "python")
    monkeypatch.setattr(sys, "path", [*sys.path, "/", "/srv/app/src"])
    hook = SimpleNamespace(MAPPING={"lib": "/srv/lib"})
    monkeypatch.setitem(sys.modules, "__editable___lib_finder", hook)
    for target in ("/srv/app", "/srv/lib"):
        with pytest.raises(InvalidArgumentError, match="which python needs"):
            bind_arguments(python, find_binds([Mount(target, str(folder))], None))
    assert bind_arguments(python, find_binds([Mount("/srv/data", str(folder))], None))


@pytest.mark.full
def test_a_caller_mounts_only_within_the_operators_folders(folder, client):
    allowed, other = folder / "open", folder / "open-not"
    for made in (allowed / "v1", other):
        made.mkdir(parents=True)
        (made / "a").write_text(made.name)
    (allowed / "out").symlink_to(other)
    (allowed / "current").symlink_to("v1")
    with pytest.raises(PermissionDeniedError, match="allow_mounts"):
        client.execute("python", READ, "/data/a", mounts={"/data": allowed})
    with Server("--prewarm=false", f"--allow-mounts={allowed}") as server:
        for source in (folder, other, f"{allowed}/../open-not", allowed / "out", "/no/such"):
            with pytest.raises(PermissionDeniedError, match="allow_mounts"):
                server.client.execute("python", READ, "/data/a", mounts={"/data": source})
        server.client.register_tool("read", "python", READ, mounts={"/data": allowed / "current"})
        assert server.client.call("read", "/data/a").value == "v1"
        (allowed / "current").unlink()
        (allowed / "current").symlink_to(other)
        with pytest.raises(FailedPreconditionError, match="lost a grant"):
            server.client.call("read", "/data/a")


def test_a_link_that_changes_after_the_request_was_checked_is_refused(folder, root):
    (folder / "link").symlink_to(root)
    with pytest.raises(PermissionDeniedError):
        find_binds([Mount("/data", f"{folder}/link")], [str(folder)])


def test_a_cell_refuses_another_folder_than_was_approved(folder):
    approved = find_binds([Mount(str(folder), str(folder))], None)
    folder.rename(f"{folder}.old")
    folder.mkdir()
    with pytest.raises(CellError, match="another folder"):
        check(for_supervisor(approved), mounted=False)


@pytest.mark.full
def test_a_token_has_its_own_folders_for_tools_and_saved_sessions(folder, tmp_path):
    tokens = {"a": {"mounts": (str(folder),)}, "plain": {"tenant": "a"}}
    mounts = {"/data": folder}
    store = (f"--database={tmp_path}/db", f"--session-store={tmp_path}/sessions")
    with guarded(tmp_path, *store, tokens=tokens) as server:
        with pytest.raises(PermissionDeniedError, match="that token's `mounts`"):
            server.clients["plain"].execute("python", READ, "/data/a", mounts=mounts)
        server.clients["a"].register_tool("read", "python", READ, mounts=mounts)
        assert server.clients["plain"].call("read", "/data/a").value == "one"
        with server.clients["a"].session("python", name="s", mounts=mounts) as session:
            assert session.run("first = open('/data/a').read()").ok
        with (
            pytest.raises(PermissionDeniedError),
            server.clients["plain"].session("python", name="s"),
        ):
            pass
    with (
        Server("--prewarm=false", *store, f"--tokens={server.file}") as again,
        Client(again.address, token=server.tokens["a"]) as client,
        client.session("python", name="s") as session,
    ):
        assert session.run("first + open('/data/a').read()").value == "oneone"
        server.file.write_text(server.file.read_text().replace(str(folder), "/srv/other"))
        eventually(lambda: "read 2 tokens" in again.log)
        with pytest.raises(FailedPreconditionError, match="lost a grant"):
            client.call("read", "/data/a")
        with pytest.raises(PermissionDeniedError):
            session.run("open('/data/a').read()")


@pytest.mark.full
def test_a_mounted_folder_is_not_among_a_tools_own_files(folder):
    tool = folder / "tool"
    (tool / "data").mkdir(parents=True)
    (tool / "data/a").write_text("near ")
    with (tool / "data/large").open("wb") as large:
        large.truncate(1 << 30)
    (tool / "far").symlink_to(folder)
    (tool / "tool.toml").write_text('[mounts]\n"/data" = "data"\n"/mnt/far" = "far"\n')
    (tool / "main.sh").write_text("cat /data/a /mnt/far/a")
    ran = run_command("run", "tool", cwd=folder)
    assert (ran.stdout.strip(), ran.stderr) == ('"near one"', "")
    ran = run_command(
        "run",
        "--script",
        "tool/main.sh",
        "--mount=/data=tool/data",
        "--mount=/mnt/far=.",
        cwd=folder,
    )
    assert ran.stdout == "near one"
    with Server("--prewarm=false", f"--allow-mounts={folder}") as server:
        added = run_command("tools", "add", "tool", f"--server={server.address}", cwd=folder)
        assert added.returncode == 0, added.stderr
        assert not server.client.get_tool("tool").files
        assert server.client.call("tool").value == "near one"
        with pytest.raises(FailedPreconditionError, match="does not exist"):
            server.client.register_tool("typo", "shell", "true", mounts={"/data": folder / "dta"})
