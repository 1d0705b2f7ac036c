"""Each server here has a small disk, in a mount namespace of its own."""

import contextlib
import runpy
import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from servers import ROOT, Server, run_command, with_small_disk

from toolcell import NotFoundError, UnavailableError

pytestmark = pytest.mark.full

DESCRIBED = {"description": "It needs no inspection.", "input_schema": {}}
ECHO = "function main(x) return x end"


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    root = tmp_path_factory.mktemp("index")
    publish = runpy.run_path(str(ROOT / "tests/packages/pypi_index.py"))["publish"]
    publish(root, "tc-words", "1.0")
    handler = partial(SimpleHTTPRequestHandler, directory=root)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture(scope="module")
def cramped(tmp_path_factory, index):
    """Its registry, its packages and its temporary folder are on that disk."""
    disk = tmp_path_factory.mktemp("disk")
    flags = [f"--database={disk}/registry.db", f"--packages={disk}/packages", "--allow-runtimes"]
    flags += [f"--package-index=pypi={index}", "--prewarm=false"]
    with Server(*flags, env={"TMPDIR": str(disk)}, prefix=with_small_disk(disk)) as server:
        server.disk = disk
        yield server
        assert "Traceback" not in server.log


@contextlib.contextmanager
def full(server, of):
    filler = Path(f"/proc/{server.pid}/root{server.disk}/filler")
    filler.mkdir()
    with pytest.raises(OSError, match="No space"):
        for number in range(300):
            (filler / str(number)).write_bytes(bytes(100_000 if of == "bytes" else 0))
    try:
        yield
    finally:
        shutil.rmtree(filler)


@pytest.mark.parametrize("of", ["bytes", "inodes"])
def test_under_the_registry(cramped, of):
    client = cramped.client
    client.register_tool(f"old_{of}", "lua", ECHO, **DESCRIBED)
    with full(cramped, of):
        cause = rf"registry {cramped.disk}/registry.db: .*disk is full"
        with pytest.raises(UnavailableError, match=cause):
            client.register_tool(f"new_{of}", "lua", ECHO, **DESCRIBED)
        with pytest.raises(UnavailableError, match=cause):
            client.delete_tool(f"old_{of}")
        with pytest.raises(NotFoundError):
            client.call(f"new_{of}")
        assert client.call(f"old_{of}", 1).value == 1
    client.register_tool(f"new_{of}", "lua", ECHO, **DESCRIBED)
    assert client.call(f"new_{of}", 2).value == 2


def test_under_the_packages(cramped):
    source = "import tc_words\ndef main(x): return tc_words.VERSION"
    register = partial(
        cramped.client.register_tool, "words", "python", source, dependencies=["tc-words"]
    )
    for of in ("inodes", "bytes"):
        cause = f"packages in {cramped.disk}/packages: the disk is full"
        with full(cramped, of), pytest.raises(UnavailableError, match=cause):
            register()
    register()
    assert cramped.client.call("words").value == "1.0"


@pytest.mark.parametrize("of", ["bytes", "inodes"])
def test_under_the_temporary_folder(cramped, of):
    manifest = f'name = "{of}"\nextensions = [".{of}"]\ncommand = ["sh", "{{source}}"]'
    with full(cramped, of):
        with pytest.raises(UnavailableError, match=f"in {cramped.disk}: the disk is full"):
            cramped.client.register_runtime({"runtime.toml": manifest})
    cramped.client.register_runtime({"runtime.toml": manifest})
    assert cramped.client.execute(of, "echo 1").value == 1


def test_a_cell_that_cannot_start_says_why(cramped):
    with full(cramped, "inodes"), pytest.raises(UnavailableError, match="No space left"):
        cramped.client.execute("shell", "cat", 1)
    assert cramped.client.execute("shell", "cat", 1).value == 1


def test_at_the_start(tmp_path):
    prefix = with_small_disk(tmp_path, then='head -c 4m /dev/zero > "$0/filler"')
    flags = [f"--database={tmp_path}/registry.db", "--listen=127.0.0.1:0"]
    outcome = run_command("serve", *flags, prefix=prefix)
    assert outcome.returncode == 2 and "disk is full" in outcome.stderr
