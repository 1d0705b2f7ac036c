"""Errors for a model that wrote the code, and can change nothing else about the call."""

import re
from collections.abc import Mapping

from .result import Result, Status

# A sentence that tells the operator or a tool's author to change a setting.
_FOR_THE_AUTHOR = re.compile(
    r" ?\b(?:List|Add|Raise the limit|The limit is|If it is part of a library,) "
    r"(?:[^.\n]|\.(?=\S))*?`(dependencies|network|tools|[a-z_]+(?=`\.))`(?:[^.\n]|\.(?=\S))*\."
    r"(?: Install an extension beside the server\.)?"
)
_INSTEAD = {
    "dependencies": "Nothing can be installed here, so use another library or write it yourself.",
    "network": "That cannot be changed, so work without it.",
    "tools": "Call only the tools that you were offered.",
}
_BY_STATUS = {
    Status.INVALID_INPUT: "Correct the arguments, and call it again.",
    Status.TIMEOUT: "Give it less to do.",
    Status.CPU_LIMIT: "Give it less to do.",
    Status.MEMORY_LIMIT: "Give it less data.",
    Status.OUTPUT_LIMIT: "Ask for less output.",
}


def for_a_model(text: str, instead: Mapping[str, str] | None = None) -> str:
    """Replaces advice about settings with advice about the code. `instead` is by setting."""
    advice = {**_INSTEAD, **(instead or {})}
    return _FOR_THE_AUTHOR.sub(lambda found: f" {advice.get(found[1], '')}".rstrip(), text)


def next_step(result: Result) -> str:
    return _BY_STATUS.get(result.status, "")
