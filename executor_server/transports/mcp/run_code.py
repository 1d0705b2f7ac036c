"""The optional tool with which a model runs a program of its own."""

from collections.abc import Sequence
from typing import Any

import msgspec
from mcp import types

from toolcell import InvalidArgumentError
from toolcell.v1 import toolcell_pb2 as pb

from ...access.principal import Principal
from ...config.documents import convert
from ...config.settings import Settings
from ...model.limits import describe
from ...service.service import Service
from ..steps import step_events, step_result
from . import results

NAME = "run_code"


class Arguments(msgspec.Struct):
    language: str
    code: str
    stdin: str = ""
    session: str | None = None


def definition(runtimes: pb.ListRuntimesResponse, settings: Settings) -> types.Tool:
    languages = [runtime.name for runtime in runtimes.runtimes if runtime.available]
    return types.Tool(
        name=NAME,
        description=(
            "Run a program in a fresh sandbox, and get what it prints. Files that it writes in its "
            "working directory, such as charts, come back too. It has no network, and nothing is "
            "kept between calls, unless they name a session. It may use "
            f"{describe('timeout', settings.timeout)} and {describe('memory', settings.memory)}."
        ),
        input_schema={
            "type": "object",
            "properties": {
                "language": {"type": "string", "enum": languages},
                "code": {"type": "string", "description": "The whole program."},
                "stdin": {
                    "type": "string",
                    "description": "Its standard input. A session has none.",
                },
                "session": {
                    "type": "string",
                    "description": (
                        "A name of your choice: letters, digits, _ and -. Calls with the same name "
                        "share variables and files, as a notebook's cells do, and show their last "
                        "expression. A session has one language."
                    ),
                },
            },
            "required": ["language", "code"],
            "additionalProperties": False,
        },
    )


async def perform(
    service: Service, settings: Settings, principal: Principal, arguments: dict[str, Any]
) -> types.CallToolResult:
    given = read_arguments(arguments)
    if not given.session:
        return results.of_code(await service.run(principal, script(given)))
    await attach(service, principal, given)
    events = step_events(service, principal, given.session, pb.Step(source=given.code))
    return results.of_code(
        await step_result(events), is_step=True, installs=settings.allow_packages
    )


def read_arguments(arguments: dict[str, Any]) -> Arguments:
    given = convert(arguments, Arguments, f"the input of {NAME}")
    if given.session and given.stdin:
        raise InvalidArgumentError("a session has no stdin. Put the data in the code instead.")
    return given


def script(given: Arguments) -> pb.RunRequest:
    return pb.RunRequest(
        language=given.language, source=given.code, stdin=given.stdin.encode(), last_value=True
    )


async def attach(
    service: Service, principal: Principal, given: Arguments, functions: Sequence[str] = ()
) -> None:
    opening = pb.OpenSession(language=given.language, functions=functions)
    await service.attach_session(
        principal, pb.AttachSessionRequest(name=given.session, open=opening)
    )
