"""Launchers for a skill's scripts.

A script expects to be a file beside its modules, and to get arguments. The sandbox runs a source
string with neither, so that string is a launcher.
"""

import json
import shlex
from collections.abc import Sequence

from .._agents.types.errors import ToolError

# Each gets the path and the arguments as JSON in hexadecimal, which no language reads as code.
_LAUNCHERS = {
    "python": """\
import json, os, runpy, sys
sys.argv = json.loads(bytes.fromhex("%s"))
sys.path.insert(0, os.path.dirname(os.path.abspath(sys.argv[0])))
runpy.run_path(os.path.abspath(sys.argv[0]), run_name="__main__")
""",
    "ruby": """\
require "json"
ARGV.replace(JSON.parse(["%s"].pack("H*")))
$0 = File.expand_path(ARGV.shift)
load $0
""",
    "php": """\
<?php
$_SERVER["argv"] = $argv = json_decode(hex2bin("%s"));
$_SERVER["argc"] = $argc = count($argv);
require $argv[0];
""",
}


def launcher(language: str, path: str, source: str, args: Sequence[str]) -> str:
    command = [f"./{path}", *args]
    if language == "shell":
        return f"exec bash {shlex.join(command)}"
    if language in _LAUNCHERS:
        return _LAUNCHERS[language] % json.dumps(command).encode().hex()
    if args:
        raise ToolError(f"a {language} script takes no arguments. Give its input as stdin.")
    return source
