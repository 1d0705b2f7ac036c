"""A Python tool with `setup`, as its author sees it."""

import contextlib
import re
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from servers import Server, eventually, status_of

from toolcell import Client, DeadlineExceededError, InvalidArgumentError, Limits

STAMPED = """
import os

def load():
    global STAMP
    STAMP = os.urandom(8).hex()

def main(x):
    return STAMP
"""
FAILING = """
def load():
    print("opening")
    {}["model"]

def main(x):
    return 1
"""


@pytest.fixture(scope="module")
def own(tmp_path_factory):
    secrets = tmp_path_factory.mktemp("secrets")
    flags = ("--prewarm=false", "--setup-timeout=5", "--allow-secrets=KEY", f"--secrets={secrets}")
    with Server(*flags) as server:
        server.secrets = secrets
        yield server


def register(client, source, name="tool", **options):
    client.register_tool(
        name, "python", textwrap.dedent(source), setup="load", replace=True, **options
    )


def test_setup_runs_once_for_each_version(own):
    client = own.client
    register(client, STAMPED, "stamped")
    first = client.call("stamped").value
    assert client.call("stamped").value == first
    old_cell = set(own.processes())
    register(client, STAMPED + "# Another version", "stamped")
    second = client.call("stamped").value
    assert second != first and client.call("stamped").value == second
    eventually(lambda: old_cell - set(own.processes()))  # The old version's memory is freed.


def test_a_failed_setup_has_its_traceback_and_logs(own):
    register(own.client, FAILING, "failing")
    result = own.client.call("failing")
    assert (result.status, result.error.type, result.error.line) == ("error", "KeyError", 4)
    assert result.error.message == "the tool's setup failed: 'model'"
    assert '{}["model"]' in result.error.traceback and result.stdout == "opening\n"


def test_a_failed_setup_does_not_replace_a_tool_that_works(own):
    register(own.client, STAMPED, "works")
    with pytest.raises(InvalidArgumentError, match=r'(?s)still in use.*\{\}\["model"\]'):
        register(own.client, FAILING, "works")
    assert own.client.call("works").version == 1


@pytest.mark.full
def test_a_folder_tool_outlasts_a_broken_edit_and_follows_its_mount(tmp_path):
    folder, data = tmp_path / "tools/words", tmp_path / "data"
    folder.mkdir(parents=True)
    (folder / "tool.toml").write_text(f'setup = "load"\n[mounts]\n"/data" = "{data}"')
    source = "import os\ndef load(): global W; W = os.listdir('/data')\ndef main(x): return W"
    (folder / "main.py").write_text(source)
    (data / "first").mkdir(parents=True)
    with Server("--prewarm=false", f"--tools={folder.parent}") as server:
        assert server.client.call("words").value == ["first"]
        (folder / "main.py").write_text(FAILING)
        eventually(lambda: "kept the last good version" in server.log)
        assert server.client.call("words").value == ["first"]
        old_cell = set(filter(is_template, server.processes()))
        data.rename(tmp_path / "old")
        (data / "second").mkdir(parents=True)
        assert server.client.call("words").value == ["second"]
        eventually(lambda: old_cell - set(server.processes()))


def is_template(pid):
    with contextlib.suppress(OSError):
        return status_of(pid)["State"][0] == "T"
    return False


@pytest.mark.full
def test_setup_outlasts_a_callers_deadline_but_not_its_tool():
    source = "import os\ndef load(): os.system('sleep 295')\ndef main(x): pass"
    with Server("--prewarm=false") as server, Client(server.address, deadline=0.5) as hasty:
        register(server.client, source)
        for _ in range(2):
            with pytest.raises(DeadlineExceededError):
                hasty.call("tool")
            assert len(eventually(lambda: server.running("sleep 295"))) == 1
        server.client.delete_tool("tool")
        eventually(lambda: not server.running("sleep 295"))


@pytest.mark.full
def test_calls_share_a_cell_under_a_desktops_limits():
    with Server("--prewarm=false", prefix=["prlimit", "--rttime=200000"]) as server:
        register(server.client, "import os\ndef load(): pass\ndef main(x): return os.getcwd()")
        assert "/lanes/" in server.client.call("tool").raise_for_status().value


@pytest.mark.full
@pytest.mark.parametrize(
    ("body", "status", "said"),
    [
        ("import time; time.sleep(60)", "timeout", "ran past 5 s.*setup_timeout"),
        ("import os; os._exit(0)", "error", "exited before it returned"),
        ("raise SystemExit(3)", "error", "exited with code 3"),
        ("global X; X = bytearray(b'x') * (200 << 20)", "memory_limit", "memory"),
    ],
)
def test_every_way_that_a_setup_ends_early(own, request, body, status, said):
    name = f"early_{request.node.callspec.indices['body']}"
    source = f"def load():\n    {body}\ndef main(x): pass"
    register(own.client, source, name, limits=Limits(memory="128MiB"))
    result = own.client.call(name)
    assert result.status == status
    assert re.search(f"^the tool's setup failed: .*{said}", result.error.message)


def test_setup_does_not_count_against_a_calls_time(own):
    source = "import time\ndef load(): time.sleep(1.5)\ndef main(x): return 1"
    register(own.client, source, "slow", limits=Limits(timeout=1))
    assert own.client.call("slow").value == 1


def test_a_setup_that_cannot_be_is_named(own):
    register(own.client, "def main(x): pass", "missing")
    assert "define load()" in own.client.call("missing").error.message
    with pytest.raises(InvalidArgumentError, match="shell tools cannot have `setup`"):
        own.client.register_tool("sh", "shell", "echo 1", setup="load")


@pytest.mark.full
def test_each_call_has_its_own_random_numbers(own):
    source = """
        import gc, random, uuid
        import numpy as np

        def load():
            global own, rng, legacy, chosen
            random.seed(1); np.random.seed(1)
            own, rng, legacy = random.Random(), np.random.default_rng(), np.random.RandomState()
            chosen = random.Random(7), np.random.default_rng(7)
            gc.freeze()

        def main(x):
            drawn = [each.random() for each in (random, np.random, own, rng, legacy)]
            return [*drawn, uuid.uuid4().hex], [each.random() for each in chosen]
    """
    register(own.client, source, "dice")
    (first, chosen), (second, again) = own.client.call("dice").value, own.client.call("dice").value
    assert not set(first) & set(second)
    assert chosen == again  # As they would be without `setup`.


@pytest.mark.full
def test_a_table_a_database_and_a_chart(own):
    source = """
        import sqlite3
        import pandas as pd

        def load():
            global TABLE, DB
            TABLE, DB = pd.DataFrame({"a": [1, 2]}), sqlite3.connect("made.db")
            TABLE.to_sql("t", DB)

        def main(statement):
            TABLE.plot()
            return DB.execute(statement).fetchall()
    """
    register(own.client, source, "analyst")
    assert "are read-only in a call" in own.client.call("analyst", "drop table t").error.message
    result = own.client.call("analyst", "select sum(a) from t")
    assert (result.value, list(result.files)) == ([[3]], ["figure_1.png"])


def test_a_new_secret_runs_setup_again(own):
    (own.secrets / "KEY").write_text("first-value")
    source = "import os\ndef load(): global K; K = os.environ['KEY']\ndef main(x): return K[:3], K"
    register(own.client, source, "keyed", secrets=["KEY"])
    assert own.client.call("keyed").value == ["fir", "***"]
    (own.secrets / "KEY").write_text("second-value")
    assert own.client.call("keyed").value == ["sec", "***"]


@pytest.mark.full
def test_calls_at_once_have_their_own_connections(generous, site):
    source = f"""
        import urllib.request

        def load():
            global FIRST
            FIRST = fetch()

        def fetch():
            return urllib.request.urlopen("http://{site.host}/").status

        def main(x):
            call_tool("meet", x)
            return FIRST, fetch(), call_tool("meet", x)
    """
    register(generous, source, "meeting", network=[site.host], tools=["meet"])
    all_running = threading.Barrier(4, timeout=60)

    def call(number):
        def meet(given):
            all_running.wait()
            return [number, given]

        return generous.call("meeting", number, tools={"meet": meet}).raise_for_status().value

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(call, range(4))) == [[200, 200, [n, n]] for n in range(4)]
    generous.delete_tool("meeting")


@pytest.mark.full
def test_large_values_files_and_a_process_pool(own):
    source = """
        from concurrent.futures import ProcessPoolExecutor

        def load():
            global FACTOR
            FACTOR = 3

        def scale(n):
            return n * FACTOR

        def main(text):
            open("copy", "wb").write(open("given", "rb").read())
            with ProcessPoolExecutor(2) as pool:
                return text, list(pool.map(scale, [1, 2]))
    """
    register(own.client, source, "large")
    text, given = "é" * (3 << 20), bytes(range(256)) * (20 << 10)
    for _ in range(2):
        result = own.client.call("large", text, files={"given": given}).raise_for_status()
        assert result.value == [text, [3, 6]] and result.files == {"copy": given}
