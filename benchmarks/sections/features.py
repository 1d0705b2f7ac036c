"""What packages, calls between tools, and authentication with metrics add to a call."""

import contextlib
import http.client
import socket
import subprocess
import tempfile

from echo import ECHOES, call, echo
from findings import NOISE, Findings, Gap, at_most
from indexes import package_indexes
from launch import TOOLCELL, serve
from paces import Paces
from plan import Plan
from timing import check

from toolcell import FailedPreconditionError

# A package of the tests' indexes, and an echo that uses it.
_PACKAGED = {
    "python": ("tc-words", "import tc_words\ndef main(x):\n    return tc_words.VERSION and x"),
    "ruby": ("shout", 'require "shout"\ndef main(x) = shout("a") && x'),
    "php": (
        "acme/shout",
        r"<?php function main($x) { Acme\Shout\Shout::text('a'); return $x; }",
    ),
}

_RELAYS = {
    "python": "def main(x):\n    return call_tool('echo_python', x)",
    "lua": "function main(x) return call_tool('echo_python', x) end",
    "php": "<?php function main($x) { return call_tool('echo_python', $x); }",
    "ruby": "def main(x) = call_tool('echo_python', x)",
    "javascript": "function main(x) { return call_tool('echo_python', x) }",
    "typescript": "function main(x: object): object { return call_tool('echo_python', x) }",
    "shell": "call_tool echo_python -",
}


def packages(plan: Plan) -> Findings:
    """A tool with a dependency, against one without"""
    with package_indexes() as flag, serve(flag) as server:
        subjects, titles = {}, []
        for language, (package, source) in _PACKAGED.items():
            title, tool = ECHOES[language].title, f"packaged_{language}"
            try:
                server.client.register_tool(tool, language, source, dependencies=[package])
            except FailedPreconditionError as error:
                yield Gap(f"{title} with a package", str(error))
                continue
            titles.append(title)
            subjects[title] = echo(server.client, language)
            subjects[f"{title} with a package"] = call(server.client, tool)
        server.settle()
        paces = Paces(subjects, plan.calls(100))
    yield paces.table("Packages", "Each tool loads and uses one small package.")
    for title in titles:
        name = f"{title} with a package"
        yield at_most(NOISE, f"{name} / without", paces.ratio(name, title))


def nested(plan: Plan) -> Findings:
    """A call to a tool from a tool, against a direct call"""
    with serve("--allow-tools=echo_python") as server:
        subjects = {}
        for language, source in _RELAYS.items():
            title, tool = ECHOES[language].title, f"relay_{language}"
            server.client.register_tool(tool, language, source, tools=["echo_python"])
            subjects[title] = echo(server.client, language)
            subjects[f"{title} calling Python"] = call(server.client, tool)
        server.settle()
        paces = Paces(subjects, plan.calls(40))
    note = "The inner call's cost is what it adds to the trivial call of the outer language."
    yield paces.table("A tool that calls a tool", note)
    for each in ECHOES.values():
        both, outer = f"{each.title} calling Python", each.title
        cost = paces.ratio(both, "Python") - paces.ratio(outer, "Python")
        yield at_most(2, f"Python call from a {outer} tool / direct", cost)


def production(plan: Plan) -> Findings:
    """Tokens, metrics and the call log, against a server with none"""
    plain, full = "none of them", "tokens, metrics and the call log"
    with tempfile.TemporaryDirectory() as folder:
        tokens, web = f"--tokens={folder}/tokens.toml", f"{folder}/http"
        new = [*TOOLCELL, "tokens", "new", "bench", "--scope=call", "--scope=metrics", tokens]
        token = subprocess.check_output(new, text=True, cwd=folder).strip()
        with (
            serve("--log-calls=false") as bare,
            serve(tokens, f"--http=unix:{web}", "--log-calls=true", token=token) as guarded,
        ):
            guarded.settle()
            subjects = {plain: echo(bare.client, "python"), full: echo(guarded.client, "python")}
            paces = Paces(subjects, plan.calls(300))
            check('tool="echo_python"' in _metrics(web, token), True)
            check(guarded.has_logged('"token":"bench"'), True)
    yield paces.table("Authentication and monitoring", "The trivial Python call.")
    yield at_most(1.1, f"call with {full} / without", paces.ratio(full, plain))


def _metrics(path: str, token: str) -> str:
    with contextlib.closing(http.client.HTTPConnection("localhost")) as connection:
        connection.sock = socket.socket(socket.AF_UNIX)
        connection.sock.connect(path)
        connection.request("GET", "/metrics", headers={"Authorization": f"Bearer {token}"})
        return connection.getresponse().read().decode()
