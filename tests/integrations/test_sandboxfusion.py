"""SandboxFusion's `/run_code`, on the wire. test_sandboxfusion_clients.py has the real clients."""

import base64
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
from servers import Server, descendants, eventually
from tenants import guarded
from web_clients import HTTP, http_client

API = "--http-apis=sandboxfusion"
# Its compiler runs the source's first line, and its program is the rest.
STAGED = """
name = "staged"
aliases = ["kotlin_script"]
extensions = [".st"]
compile = ["sh", "-c", 'eval "$(head -1 "$0")" && tail -n +2 "$0" > "$1"', "{source}", "{output}"]
command = ["sh", "{output}"]
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    flags = [HTTP, API, "--allow-runtimes", "--max-logs=2MiB", "--memory=128MiB"]
    with guarded(tmp_path_factory.mktemp("fusion"), *flags, tokens={"trainer": {}}) as server:
        server.clients["trainer"].register_runtime({"runtime.toml": STAGED})
        yield server


@pytest.fixture(scope="module")
def run(server):
    def run(code, language="python", status=200, **fields):
        response = http.post("/run_code", json={"language": language, "code": code, **fields})
        assert response.status_code == status, response.text
        return response.json()

    with http_client(server, server.tokens["trainer"]) as http:
        yield run


def encoded(text):
    return base64.b64encode(text.encode()).decode()


def ending(stage):
    return stage["status"], stage["return_code"]


def test_a_reply_has_every_field_of_the_original(run):
    reply = run("import sys; print(input()[::-1]); print('note', file=sys.stderr)", stdin="aé\n")
    assert reply["run_result"].pop("execution_time") > 0
    assert reply == {
        "status": "Success",
        "message": "",
        "compile_result": None,
        "run_result": {
            "status": "Finished",
            "return_code": 0,
            "stdout": "éa\n",
            "stderr": "note\n",
        },
        "executor_pod_name": None,
        "files": {},
    }


@pytest.mark.parametrize(
    ("language", "code"),
    [
        ("nodejs", "console.log(6 * 7)"),
        ("ts", "const n: number = 42; console.log(n)"),
        ("bash", "echo 42"),
        ("lua", "print(42)"),
        ("php", 'echo 42, "\\n";'),
        ("ruby", "puts 42"),
    ],
)
def test_the_originals_names_for_languages(run, language, code):
    reply = run(code, language, stdin=None, memory_limit_MB=None)
    assert (reply["status"], reply["run_result"]["stdout"]) == ("Success", "42\n")
    assert reply["compile_result"] is None


@pytest.mark.parametrize(
    ("code", "fields", "expected", "says"),
    [
        ("raise SystemExit(3)", {}, ("Finished", 3), ""),
        ("1 / 0", {}, ("Finished", 1), "ZeroDivisionError"),
        ("def f(:", {}, ("Finished", 1), "SyntaxError"),
        ("import os; os.abort()", {}, ("Finished", -signal.SIGABRT), "SIGABRT"),
        ("import os; os.write(3, b'x')", {}, ("Finished", 1), "Descriptor 3"),
        ("while True: pass", {"run_timeout": 0.2}, ("TimeLimitExceeded", None), ""),
        ("x = b'x' * (99 << 20)", {"memory_limit_MB": 32}, ("Finished", -signal.SIGKILL), "32 MiB"),
        ("print('x' * (3 << 20))", {}, ("Finished", -signal.SIGXFSZ), "max_logs of 2 MiB"),
    ],
)
def test_a_programs_own_failure(run, code, fields, expected, says):
    reply = run(code, **fields)
    assert (reply["status"], ending(reply["run_result"])) == ("Failed", expected)
    assert says in reply["run_result"]["stderr"]


def test_the_ceilings_and_not_the_defaults_bound_memory_and_output(run):
    code = (
        "import sys; x = b'x' * (160 << 20); print('y' * 1500_000); sys.stderr.write('z' * 3**14)"
    )
    reply = run(code, memory_limit_MB=-1)
    assert (reply["status"], reply["run_result"]["stdout"]) == ("Success", "y" * 1500_000 + "\n")
    assert "bytes cut" in reply["run_result"]["stderr"]


@pytest.mark.parametrize(
    ("language", "code", "stdout"),
    [
        ("python", "import os; print('a'); os.write(1, b'b')", "ba\n"),
        ("python", "import io, sys; print('a'); sys.stdout = io.StringIO()", "a\n"),
        ("lua", "io.write('a'); io.open('/dev/stdout', 'w'):write('b'):close(); os.exit()", "ba"),
        ("ruby", "puts 'a'; IO.for_fd(1, autoclose: false).syswrite('b')", "ba\n"),
    ],
)
def test_stdout_is_buffered_as_the_interpreter_does(run, language, code, stdout):
    assert run(code, language)["run_result"]["stdout"] == stdout


def test_files_are_beside_the_program_and_come_back_as_it_left_them(run):
    files = {"./main.py": "N = 7", "in/same": "1", "empty": "", "changed": "2", "removed": "3"}
    code = """
import os, main
os.remove("removed")
open("changed", "a").write("+")
open("in/new", "w").write(str(main.N))
open("unwanted", "w")
raise SystemExit(1 + os.path.exists("skipped"))
"""
    fetch = ["in/same", "empty", "./changed", "removed", "in/new", "never", "in"]
    given = {name: encoded(text) + "\n" for name, text in files.items()} | {"skipped": None}
    reply = run(code, files=given, fetch_files=fetch)
    assert ending(reply["run_result"]) == ("Finished", 1)
    expected = {"in/same": "1", "empty": "", "./changed": "2+", "in/new": "7"}
    assert reply["files"] == {name: encoded(text) for name, text in expected.items()}


def test_compiling_is_a_stage_of_its_own(run):
    for _ in range(2):  # The second is from the cache.
        reply = run("echo careful >&2\necho ran", "kotlin_script")
        assert (reply["status"], reply["run_result"]["stdout"]) == ("Success", "ran\n")
        assert ending(reply["compile_result"]) == ("Finished", 0)
        assert (reply["compile_result"]["stderr"], reply["run_result"]["stderr"]) == (
            "careful\n",
            "",
        )
    reply = run(
        "echo wrong >&2; exit 2\necho ran", "staged", files={"a": "MQ=="}, fetch_files=["a"]
    )
    assert (reply["status"], reply["run_result"], reply["files"]) == ("Failed", None, {"a": "MQ=="})
    assert (*ending(reply["compile_result"]), reply["compile_result"]["stderr"]) == (
        "Finished",
        2,
        "wrong\n",
    )


def test_each_stage_has_its_own_time_limit(run):
    slow = "sleep 0.5\necho ran"
    assert run(slow, "staged", run_timeout=0.4)["status"] == "Success"
    reply = run(slow, "staged", compile_timeout=0.1)
    assert (reply["status"], reply["run_result"]) == ("Failed", None)
    assert ending(reply["compile_result"]) == ("TimeLimitExceeded", None)


def test_typescripts_syntax_error_is_a_failed_run_as_in_the_original(run):
    reply = run("const n: = 1", "typescript")
    assert (reply["compile_result"], ending(reply["run_result"])) == (None, ("Finished", 1))
    assert "main.ts" in reply["run_result"]["stderr"]


@pytest.mark.parametrize(
    ("fields", "status", "says"),
    [
        ({"language": "rust"}, 404, 'no runtime for "rust"'),
        ({"code": None}, 400, "code"),
        ({"run_timeout": 0}, 400, "run_timeout"),
        ({"run_timeout": 301}, 400, "max_timeout"),
        ({"language": "staged", "compile_timeout": 301}, 400, "max_timeout"),
        ({"memory_limit_MB": 5000}, 400, "max_memory"),
        ({"memory_limit_MB": 1 << 60}, 400, "memory_limit_MB"),
        ({"files": {"a": "not base64!"}}, 400, "'a' must be in base64"),
        ({"files": {"a/../../b": ""}}, 400, "must be a relative path"),
        ({"files": {"a": "", "./a": ""}}, 400, "given twice"),
        ({"fetch_files": ["/tmp/a"]}, 400, "must be a relative path"),
    ],
)
def test_bad_input_is_no_verdict(run, fields, status, says):
    reply = run(**{"code": "print(1)"} | fields, status=status)
    assert (reply["status"], reply["run_result"]) == ("SandboxError", None)
    assert says in reply["message"]


def test_the_token_is_in_the_url_or_a_bearer(server):
    token, body = server.tokens["trainer"], {"language": "python", "code": ""}
    with http_client(server) as http:
        for auth, status in [(("x", token), 200), ((token, ""), 200), (("x", "no"), 401)]:
            assert http.post("/run_code", json=body, auth=auth).status_code == status
        for header in ("", "Basic a", "Basic /w==", f"Digest {token}"):
            response = http.post("/run_code", json=body, headers={"authorization": header})
            assert response.status_code == 401 and "user:TOKEN@" in response.json()["message"]


def test_a_broken_server_answers_504_which_verl_retries(server, run):
    with ThreadPoolExecutor() as threads:
        reply = threads.submit(run, "exec sleep 7521", "bash", 504, run_timeout=200)
        [pid] = eventually(lambda: server.running("sleep 7521"))
        [cell, *_] = (each for each in server.processes() if pid in descendants(each))
        os.kill(cell, signal.SIGKILL)
    assert (reply.result()["status"], reply.result()["run_result"]) == ("SandboxError", None)


@pytest.mark.full
def test_a_full_server_gives_the_same_verdicts():
    def stdout(number):
        body = {"language": "python", "code": f"print({number})", "run_timeout": 1}
        return http.post("/run_code", json=body).json()["run_result"]["stdout"]

    with (
        Server(HTTP, API, "--cells=1", "--queue=0", "--prewarm=false") as server,
        http_client(server) as http,
        ThreadPoolExecutor(64) as threads,
    ):
        assert list(threads.map(stdout, range(128))) == [f"{n}\n" for n in range(128)]
