"""The `sandbox-fusion` client and verl's own grader, with the example runtimes."""

import json
import re
import shutil
import subprocess

import pytest
from real_clients import client_environment
from servers import ROOT, cannot_run
from tenants import guarded
from uv import find_uv_bin
from web_clients import HTTP, http_address

pytestmark = pytest.mark.full

# Its dependencies are a whole trainer's, and its grader needs none but `requests`.
VERL = "verl==0.9.1"
CLIENT = """
import asyncio, json, sys
import sandbox_fusion as sf

sf.set_endpoint(sys.argv[1])
names = sf.SummaryMapping(**{name: name for name in sf.SummaryMapping.__fields__})
requests = [sf.RunCodeRequest(**fields) for fields in json.load(sys.stdin)]

async def at_once():
    return await asyncio.gather(*(sf.run_code_async(each, max_attempts=1) for each in requests))

replies = [*asyncio.run(at_once()), sf.run_code(requests[0], max_attempts=1)]
print(json.dumps([{"summary": sf.summary_run_code_result(r, names), **r.dict()} for r in replies]))
"""
GRADER = """
import importlib.util, json, runpy, sys

[folder] = importlib.util.find_spec("verl").submodule_search_locations
check = runpy.run_path(f"{folder}/utils/reward_score/sandbox_fusion/utils.py")["check_correctness"]
print(json.dumps([check(sys.argv[1] + "/run_code", **each)[0] for each in json.load(sys.stdin)]))
"""
JAVA = """
import java.util.*;
public class Solution {
    public static void main(String[] args) {
        System.out.println(8 / new Scanner(System.in).nextInt());
    }
}
"""


@pytest.fixture(scope="module")
def ask(tmp_path_factory):
    def ask(program, requests):
        url = f"http://verl:{server.tokens['trainer']}@{http_address(server)}"
        text, env = json.dumps(requests), {"no_proxy": "*"}
        done = clients.run("python", "-c", program, url, input=text, env=env)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    if not (shutil.which("g++") and shutil.which("javac")):
        cannot_run("g++ and a JDK are not both installed")
    flags = [HTTP, "--http-apis=sandboxfusion", f"--runtimes={ROOT}/examples/runtimes"]
    with (
        client_environment("sandbox-fusion") as clients,
        guarded(tmp_path_factory.mktemp("fusion"), *flags, tokens={"trainer": {}}) as server,
    ):
        install = [find_uv_bin(), "pip", "install", "--quiet", "--no-deps", VERL]
        subprocess.run([*install, f"--python={clients.folder}/bin/python"], check=True)
        yield ask


def test_the_client(ask):
    header = {"answer.h": "aW50IGFuc3dlciA9IDQyOw==", "none": None}  # int answer = 42;
    warns = '#warning careful\n#include <cstdio>\n#include "answer.h"\n'
    cases = [
        ("Success", "python", "print(input())", {"stdin": "hi"}),
        ("Success", "cpp", warns + 'int main() { printf("%d", answer); }', {"files": header}),
        ("Success", "java", JAVA, {"stdin": "2", "compile_timeout": 60}),
        ("Success", "perl", "open my $f, '>', 'out'; print $f 'hi'", {"fetch_files": ["out"]}),
        ("CompileFailed", "cpp", "int main() { return x; }", {}),
        ("CompileFailed", "java", "class Main { int x = y; }", {"compile_timeout": 60}),
        ("CompileTimeout", "cpp", "#include <bits/stdc++.h>", {"compile_timeout": 0.05}),
        ("RunFailed", "cpp", "int main() { return *(volatile int *)0; }", {}),
        ("RunTimeout", "nodejs", "for (;;);", {"run_timeout": 0.2}),
    ]
    replies = ask(CLIENT, [{"language": it, "code": code, **more} for _, it, code, more in cases])
    assert [each["summary"] for each in replies] == [*(case[0] for case in cases), "Success"]
    python, cpp, java, perl, bad_cpp, bad_java, _, crash, _, blocking = replies
    printed = [each["run_result"]["stdout"] for each in (python, cpp, java, blocking)]
    assert printed == ["hi\n", "42", "4\n", "hi\n"] and perl["files"] == {"out": "aGk="}
    assert "warning: #warning careful" in cpp["compile_result"]["stderr"]
    assert "main.cpp:1:21: error" in bad_cpp["compile_result"]["stderr"]
    assert "main.java:1: error: cannot find symbol" in bad_java["compile_result"]["stderr"]
    assert crash["run_result"]["return_code"] == -11


def test_the_guides_program(ask):
    [program] = re.findall(
        r"(?s)```python\n(.*?)```", (ROOT / "docs/guides/sandboxfusion.md").read_text()
    )
    printed = ask("import sys\n" + program.replace('"http://127.0.0.1:8080"', "sys.argv[1]"), [])
    assert f"# prints {printed}\n" in program


def test_verls_grader(ask):
    tests = {"inputs": ["2", "4", "0", "1"], "outputs": ["4", "3", "0", "8"]}
    by_call = {"fn_name": "add", "inputs": ["1\n2", "[1]\n[2]"], "outputs": ["3", "[1, 2]"]}
    hangs_on_one = "n = int(input())\nwhile n == 1: pass\nprint(8 // n)"
    method = "class Solution:\n    def add(self, a: List, b: List): return a + b"
    requests = [
        {"in_outs": tests, "generation": hangs_on_one, "timeout": 1},
        {"in_outs": by_call, "generation": method},
        {"in_outs": tests, "generation": JAVA, "language": "java", "timeout": 60},
        {"in_outs": tests, "generation": "int main(", "language": "cpp"},
    ]
    raises, times_out, does_not_compile = -2, -3, -4
    assert ask(GRADER, requests) == [
        [True, False, raises, times_out],
        [True, True],
        [True, False, raises, True],
        [does_not_compile] * 4,
    ]
