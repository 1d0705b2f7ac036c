"""The optional tool with which a model runs a program of its own."""

from typing import Any

import msgspec
from mcp import types

from toolcell.v1 import toolcell_pb2 as pb

from ...config.documents import convert
from ...config.settings import Settings
from ...model.limits import describe

NAME = "run_code"


class _Arguments(msgspec.Struct):
    language: str
    code: str
    stdin: str = ""


def definition(runtimes: pb.ListRuntimesResponse, settings: Settings) -> types.Tool:
    languages = [runtime.name for runtime in runtimes.runtimes if runtime.available]
    return types.Tool(
        name=NAME,
        description=(
            "Run a program in a fresh sandbox, and get what it prints. Files that it writes in its "
            "working directory, such as charts, come back too. It has no network, and nothing is "
            f"kept between calls. It may use {describe('timeout', settings.timeout)} and "
            f"{describe('memory', settings.memory)}."
        ),
        input_schema={
            "type": "object",
            "properties": {
                "language": {"type": "string", "enum": languages},
                "code": {"type": "string", "description": "The whole program."},
                "stdin": {"type": "string", "description": "Its standard input."},
            },
            "required": ["language", "code"],
            "additionalProperties": False,
        },
    )


def request(arguments: dict[str, Any]) -> pb.RunRequest:
    given = convert(arguments, _Arguments, f"the input of {NAME}")
    return pb.RunRequest(
        language=given.language, source=given.code, stdin=given.stdin.encode(), last_value=True
    )
