"""Python's warm imports: they are used, and no program can tell from its answer."""

import os
import shutil
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

import pytest
from servers import ROOT, Server, eventually

from toolcell import Limits

pytestmark = pytest.mark.hosts("native", "confined")

LIBRARIES = {
    "pools.py": "from concurrent.futures import ThreadPoolExecutor",
    "greeter/__init__.py": "import os\nWORD = os.environ.get('GREETING', 'hello')",
    "greeter/extra.py": "VALUE = 1",
    "dice.py": "import random\nfree, fixed = random.Random(), random.Random(1)",
    "optional.py": "try:\n    from plugin import NAME\nexcept ImportError:\n    NAME = None",
    "farewell.py": "import atexit\natexit.register(print, 'bye')",
    "sets_variable.py": "import os\nos.environ.setdefault('LIBRARY_MODE', 'on')",
    "loud_warnings.py": "import warnings\nwarnings.filterwarnings('always', 'careful')",
    "reads_file.py": "import os\nFOUND = os.path.exists('settings.ini')",
    "finalizes.py": "import sys, weakref\nweakref.finalize(sys, int)\nfrom atexit import register",
    "keeps_stdout.py": "import sys\nOUT = sys.stdout",
}
UNFIT = {
    "prints": "print('imported')",
    "threaded": "import threading, time\nthreading.Thread(target=time.sleep, args=[9], daemon=True).start()",  # noqa: E501
    "holds_file": "FILE = open(__file__)",
    "shares": "import mmap\nSHARED = mmap.mmap(-1, 4096)",
    "patches": "import json\njson.dumps = lambda value: 'patched'",
    "patches_class": "import fractions\nfractions.Fraction.__str__ = lambda self: 'patched'",
    "seeds": "import random\nrandom.seed(1)",
    "session_key": "import os\nTOKEN = os.urandom(8)",
    "configures_logging": "import logging\nlogging.basicConfig(level='INFO')",
    "keeps_main": "import __main__ as main",
    "sets_in_c": "import os\nos.putenv('COLUMNS', '80')",
    "writes": "open('note.txt', 'w').close()",
}
WARM = (
    "greeter.extra, dice, optional, farewell, sets_variable, loud_warnings, reads_file, finalizes, "
    "shutil, keeps_stdout, unittest.mock, urllib.parse, statistics, logging, multiprocessing"
)
HARNESS = "__import__('_frozen_importlib')._find_and_load.__globals__"
DATA = "numpy.random, pandas, matplotlib.pyplot"


def files_read(names):
    """A program that prints how many files its import opened."""
    count = "lambda event, _: opened.append(1) if event == 'open' else None"
    return f"import sys\nopened = []\nsys.addaudithook({count})\nimport {names}\nprint(len(opened))"


def is_warm(client, names, language="extended"):
    return client.run(language, files_read(names)).raise_for_status().stdout.split()[0] == "0"


def in_warm_session(client, library, *steps):
    """The last step's result, in a session whose parent has that library."""

    def attempt():
        with client.session("extended") as session:
            if session.run(f"{library!r} in getattr({HARNESS}['hidden'], 'modules', ())").value:
                return [session.run(step) for step in steps][-1:]
            session.run(f"import {library}")
        return None

    return eventually(attempt, 120)[0]


@pytest.fixture(scope="module")
def runtimes():
    """Python again, with the libraries above installed."""
    folder = Path(tempfile.mkdtemp(prefix="tc-test-"))
    folder.chmod(0o755)
    for name, source in (LIBRARIES | {f"{n}.py": text for n, text in UNFIT.items()}).items():
        (path := folder / "extended/lib" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(source)
    manifest = (ROOT / "runtimes/python/runtime.toml").read_text()
    manifest = manifest[manifest.index("harness =") :].replace("{runtime}", "{builtin}/python")
    manifest = manifest.replace("[env]\n", '[env]\nPYTHONPATH = "{runtime}/lib"\n')
    (folder / "extended/runtime.toml").write_text(
        f'name = "extended"\nextensions = [".py3"]\n{manifest}'
    )
    yield f"--runtimes={folder}"
    shutil.rmtree(folder)


@pytest.fixture(scope="module")
def cold(runtimes):
    with Server(runtimes, "--prewarm=false", "--warm-imports=false") as server:
        yield server.client


@pytest.fixture(scope="module")
def warm_server(runtimes, start_server):
    with start_server(runtimes, "--allow-network=example.com") as server:
        eventually(lambda: is_warm(server.client, WARM), 60)
        yield server


@pytest.fixture(scope="module")
def warm(warm_server):
    return warm_server.client


@pytest.fixture(scope="module")
def warm_data(warm):
    eventually(lambda: is_warm(warm, DATA), 120)
    return warm


def answer(client, source, **options):
    result = client.run("extended", textwrap.dedent(source), **options)
    return result.status, result.stdout, result.error and result.error.message


# This way of setting a variable is one that no scan of the source sees.
SET = "import os; change = os.environ.__setitem__; change"

SAME = {
    "loaded modules": "import sys, statistics\nprint(*sorted(sys.modules), sep='\\n')",
    "a submodule that was not imported": "import greeter\nprint(greeter.extra.VALUE)",
    "a standard one": "import unittest\nprint(unittest.mock)",
    "a submodule by name": "from greeter import extra\nimport greeter\nprint(greeter.extra.VALUE)",
    "a variable": "import os\nos.environ['GREETING'] = 'hi'\nimport greeter\nprint(greeter.WORD)",
    "a variable, unseen": f"print(1)\n{SET}('GREETING', 'hi')\nimport greeter\nprint(greeter.WORD)",
    "a seed": "import random\nrandom.seed(5)\nimport dice\nprint(random.random(), dice.fixed.random())",  # noqa: E501
    "its own module": """
        import sys
        open('statistics.py', 'w').write('mean = "mine"')
        sys.path.insert(0, '.')
        import statistics
        print(statistics.mean)""",
    "its own module, below a library": """
        import os
        open(os.path.dirname(__file__) + '/random.py', 'w').write('Random = lambda *_: "mine"')
        import dice
        print(dice.free)""",
    "a module that a library looks for": """
        import sys
        open('plugin.py', 'w').write('NAME = "mine"')
        sys.path.append('.')
        import optional
        print(optional.NAME)""",
    "a stand-in": """
        import sys, types
        sys.modules['random'] = types.SimpleNamespace(Random=lambda *_: 'fake')
        import dice
        print(dice.free)""",
    "a blocked module": "import sys\nsys.modules['random'] = None\nimport dice",
    "a second import": """
        import sys, greeter
        greeter.WORD = 'changed'
        del sys.modules['greeter']
        import greeter
        print(greeter.WORD)""",
    "a reload": "import importlib, greeter\nprint(importlib.reload(greeter).WORD)",
    "a lookup": "import importlib.util, sys, dice\nprint(bool(importlib.util.find_spec('greeter')), 'greeter' in sys.modules)",  # noqa: E501
    "an exit handler": "import farewell\nprint('first')",
    "no exit handler": "import greeter",
    "a library's variable": """
        import os, greeter
        print(os.getenv('LIBRARY_MODE'))
        import sets_variable
        print(os.getenv('LIBRARY_MODE'), os.getenv('TOOLCELL_IMPORTS'))""",
    "a library's filter": """
        import warnings
        print(warnings.filters)
        warnings.simplefilter('ignore')
        import loud_warnings
        print(warnings.filters)""",
    "a file": "open('settings.ini', 'w').close()\nimport reads_file\nprint(reads_file.FOUND)",
    "redirected output": """
        import contextlib, io
        with contextlib.redirect_stdout(text := io.StringIO()):
            import keeps_stdout
        print(keeps_stdout.OUT is text)""",
    "replaced input": """
        import io, sys
        sys.stdin = io.StringIO('1 2')
        import statistics
        print(statistics.mean(map(int, input().split())))""",
    "what os supports": "import shutil\nprint(shutil.rmtree.avoids_symlink_attacks)",
    "a finalizer": "import weakref, greeter\nweakref.finalize(greeter, print, 'last')",
    "a later exit handler": "import finalizes\nfinalizes.register(print, 'last')",
    "a mock of os": """
        from unittest import mock
        with mock.patch('os.listdir') as listdir:
            import greeter
        print(listdir.called)""",
    "the main thread": "import os, logging, threading\nprint(threading.main_thread().native_id == os.getpid())",  # noqa: E501
    "a missing module": """
        import greeter, traceback
        try:
            import greeter.absent
        except ImportError:
            print(len(traceback.format_exc().splitlines()))""",
    "processes": """
        import multiprocessing
        def square(n):
            return n * n
        with multiprocessing.Pool(2) as pool:
            print(pool.map(square, [1, 2]))""",
}

SAME_WITH_DATA = {
    "a seed": "import numpy as np\nnp.random.seed(3)\nimport pandas\nprint(np.random.rand())",
    "a back end": f"{SET}('MPLBACKEND', 'svg')\nimport matplotlib as m\nprint(m.get_backend())",
    "a variable of native code": f"""
        {SET}('NUMPY_MADVISE_HUGEPAGE', '0')
        import pandas, numpy, matplotlib
        print(numpy._core.multiarray._get_madvise_hugepage())""",
    "a settings file": """
        open('matplotlibrc', 'w').write('lines.linewidth: 7')
        import matplotlib.pyplot as plt
        print(plt.rcParams['lines.linewidth'])""",
    "a chart": """
        import hashlib, pandas as pd, matplotlib.pyplot as plt
        pd.DataFrame({'n': [1, 3, 2]}).plot(title='北京 $x^2$')
        plt.savefig('a.png')
        print(plt.get_fignums(), hashlib.sha256(open('a.png', 'rb').read()).hexdigest())""",
    "pyplot unasked": "import matplotlib, pandas\nprint(matplotlib.pyplot)",
}


@pytest.mark.parametrize("source", SAME.values(), ids=SAME)
def test_a_program_gives_the_same_answer(warm, cold, source):
    eventually(lambda: is_warm(warm, WARM))
    assert answer(warm, source) == answer(cold, source)


@pytest.mark.full
@pytest.mark.parametrize("source", SAME_WITH_DATA.values(), ids=SAME_WITH_DATA)
def test_so_does_one_that_uses_native_libraries(warm_data, cold, source):
    eventually(lambda: is_warm(warm_data, DATA), 60)
    assert answer(warm_data, source) == answer(cold, source)


@pytest.mark.full
def test_no_two_calls_share_random_numbers(warm_data):
    source = """
        import random, dice, multiprocessing, numpy, pandas, matplotlib.pyplot
        key = multiprocessing.current_process().authkey.hex()
        print(random.random(), dice.free.random(), numpy.random.rand(), key)"""
    eventually(lambda: is_warm(warm_data, f"dice, multiprocessing, {DATA}"), 120)
    values = [word for _ in range(4) for word in answer(warm_data, source)[1].split()]
    assert len(set(values)) == 16


def test_a_library_with_effects_is_loaded_by_each_call(warm_server, warm):
    warm.run("extended", "import greeter, " + ", ".join(UNFIT)).raise_for_status()
    eventually(lambda: all(f"extended: {name} " in warm_server.log for name in UNFIT), 60)
    assert warm.run("extended", "import greeter, prints").stdout == "imported\n"
    untouched = "import greeter, json, fractions\nprint(json.dumps(1), fractions.Fraction(1, 2))"
    assert warm.run("extended", untouched).stdout == "1 1/2\n"


def test_what_a_call_claims_to_have_loaded_does_not_reach_the_next(warm_server, warm):
    claim = "open(os.environ['TOOLCELL_SCRATCH'] + '/imports', 'w').write('hunter2 0\\nsched 0')"

    def is_heard():  # In a plain cell, the harness writes its own report over the claim.
        warm.run("extended", f"import os, greeter\n{claim}").raise_for_status()
        return "hunter2 raises" in warm_server.log

    eventually(is_heard, 120)
    eventually(lambda: is_warm(warm, "greeter, sched"), 120)
    names = f"import greeter\nprint({HARNESS}['_named'])"
    assert "sched" in (named := warm.run("extended", names).stdout)
    assert "hunter2" not in named


def test_a_call_with_grants_is_not_run_twice(warm):
    options = {"network": ["example.com"]}
    eventually(lambda: warm.run("extended", files_read("greeter"), **options).stdout == "0\n")
    source = f"{SET}('GREETING', 'hi')\nimport greeter\nprint(greeter.WORD)"
    holds = f"print(bool({HARNESS}['hidden']))"
    assert warm.run("extended", f"{source}\n{holds}", **options).stdout == "hi\nTrue\n"


def test_live_logs_are_those_of_the_result(warm):
    eventually(lambda: is_warm(warm, WARM))
    logs, source = [], f"import random\nprint(random.random())\n{SET}('GREETING', 'hi')\nimport greeter"  # fmt: skip  # noqa: E501
    result = warm.run("extended", source, on_log=lambda _, text: logs.append(text))
    assert "".join(logs) == result.stdout != ""


def test_a_session_is_warm(warm):
    assert in_warm_session(warm, "greeter", files_read("greeter")).stdout == "0\n"


def test_a_later_step_can_set_a_variable(warm):
    steps = ("import os; os.environ['GREETING'] = 'hi'", "import greeter; greeter.WORD")
    assert in_warm_session(warm, "greeter", *steps).value == "hi"


def test_a_first_step_that_sets_one_gets_a_plain_parent(warm):
    in_warm_session(warm, "greeter", "1")
    for _ in range(20):
        with warm.session("extended") as session:
            step = f"import os; os.environ['A'] = 'b'; {HARNESS}['hidden'] is None"
            assert session.run(step).value is True


@pytest.mark.full
def test_a_named_session_keeps_its_files_if_its_first_step_is_refused(warm):
    in_warm_session(warm, "greeter", "1")
    for _ in range(10):
        session = warm.session("extended", name="refused")
        session.upload("f", b"kept")
        assert session.run("1", limits=Limits(memory="99MiB")).status == "invalid_input"
        assert session.run("import os; os.environ['A'] = 'b'; os.listdir()").value == ["f"]
        session.delete()


@pytest.mark.full
def test_a_later_step_can_set_variables_for_native_code(warm):
    late = "import os; os.environ.update(MPLBACKEND='svg', NUMPY_MADVISE_HUGEPAGE='0')"
    draw = (
        "import numpy as np, matplotlib.pyplot as plt\nplt.plot(np.random.rand(3))\n"
        "[plt.get_backend(), np._core.multiarray._get_madvise_hugepage()]"
    )
    result = in_warm_session(warm, "matplotlib.pyplot", late, draw).raise_for_status()
    assert (result.value, result.stderr) == (["svg", False], "")
    assert list(result.files) == ["figure_1.png"]


def test_a_tool_and_its_helper_modules(warm):
    count = files_read("greeter, textwrap").replace("print(", "count = (")
    source = "import helper\ndef main(): return helper.count"
    files = {"helper.py": count, "hint.py3": "import greeter"}
    warm.register_tool("counts", "extended", source, files=files)
    eventually(lambda: warm.call("counts").raise_for_status().value == 0)


def test_an_operator_can_turn_it_off(cold):
    assert not is_warm(cold, "statistics")
    hook = "import _frozen_importlib as b\nprint(b._find_and_load.__name__)"
    assert cold.run("extended", hook).stdout == "_find_and_load\n"


@pytest.mark.full
def test_a_class_of_a_hidden_module_is_saved_by_name(warm):
    def saved_in_a_warm_session():
        session = warm.session("extended", name="lazy")
        session.delete()
        hidden = f"getattr({HARNESS}['hidden'], 'modules', ())"
        if not session.run(f"'pools' in {hidden}").value:
            session.run("import pools")
            return None
        session.run("from concurrent.futures import ThreadPoolExecutor").raise_for_status()
        # Another limit needs another cell.
        moved = warm.session("extended", name="lazy", limits=Limits(memory="400MiB"))
        return moved.run("ThreadPoolExecutor().submit(abs, -1).result()")

    result = eventually(saved_in_a_warm_session, 120)
    assert (result.value, result.notes) == (1, ())


@pytest.mark.full
def test_a_library_whose_trial_was_short_of_a_core_is_tried_again(runtimes):
    library = Path(runtimes.partition("=")[2], "extended/lib/slow.py")
    spin = "import time\nwhile time.process_time() < 4: pass"
    in_trial = f"if 'vet_imports' in sys.argv[0]:\n    exec({spin!r}); os._exit(1)"
    library.write_text(f"import os, sys\n{in_trial}")
    one_core = ["taskset", "-c", str(min(os.sched_getaffinity(0)))]
    with Server(runtimes, "--prewarm=false", prefix=one_core) as server:
        with subprocess.Popen([*one_core, sys.executable, "-c", spin.replace("4", "30")]) as rival:
            try:
                assert not is_warm(server.client, "slow")
                eventually(lambda: "slow crashes or hangs" in server.log, 120)
            finally:
                rival.kill()
        library.write_text("")
        eventually(lambda: is_warm(server.client, "slow"), 90)
