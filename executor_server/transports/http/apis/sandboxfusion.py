"""SandboxFusion's `/run_code`, with which trainers such as verl grade programs."""

import base64
import posixpath
import signal
from collections.abc import Awaitable
from typing import Annotated, Literal

import msgspec
from starlette.datastructures import Headers
from starlette.responses import Response

from toolcell import InvalidArgumentError, UnavailableError
from toolcell.v1 import toolcell_pb2 as pb

from ....cellkit.wire import MAX_FILES
from ....config.settings import MIB
from ....model.files import check_name
from ....model.grading import Grading
from ....model.limits import describe
from ....model.results import is_lost
from ..errors import json_response
from .api import Api, Exchange

_Seconds = Annotated[float, msgspec.Meta(gt=0)]


class _RunCode(msgspec.Struct):
    language: str
    code: str
    stdin: str | None = None
    run_timeout: _Seconds = 10
    compile_timeout: _Seconds = 10
    # verl sends null if its own setting is null.
    memory_mib: Annotated[int, msgspec.Meta(lt=1 << 40)] | None = msgspec.field(
        default=None, name="memory_limit_MB"
    )
    files: Annotated[dict[str, str | None], msgspec.Meta(max_length=MAX_FILES)] = {}
    fetch_files: Annotated[list[str], msgspec.Meta(max_length=MAX_FILES)] = []


class _Stage(msgspec.Struct):
    """How compiling or running ended."""

    status: Literal["Finished", "TimeLimitExceeded"]
    execution_time: float
    return_code: int | None
    stdout: str
    stderr: str


class _Reply(msgspec.Struct):
    status: Literal["Success", "Failed", "SandboxError"]
    message: str = ""
    compile_result: _Stage | None = None
    run_result: _Stage | None = None
    executor_pod_name: None = None
    files: dict[str, bytes] = {}


async def _run_code(exchange: Exchange) -> Response:
    compiled: list[pb.Result] = []
    call, fetch, left = _start(exchange, await exchange.body(_RunCode), compiled)
    result = await call
    if is_lost(result):
        raise UnavailableError(result.error.message)

    reply = _Reply("Failed", compile_result=_stage(compiled[-1]) if compiled else None)
    if not compiled or compiled[-1].status == pb.STATUS_OK:
        if result.status == pb.STATUS_OK and "stdout" in result.truncated:
            most = describe("logs", exchange.settings.max_logs)
            result.status = pb.STATUS_OUTPUT_LIMIT
            result.error.message = f"stdout was cut, since it is over max_logs of {most}."
        reply.run_result = _stage(result)
        left = {file.name: file.content for file in result.files}
    reply.files = {name: left[path] for name, path in fetch.items() if path in left}
    if result.status == pb.STATUS_OK:
        reply.status = "Success"
    elif result.status != pb.STATUS_ERROR:
        reply.message = result.error.message
    return json_response(reply, 200)


def _start(
    exchange: Exchange, body: _RunCode, compiled: list[pb.Result]
) -> tuple[Awaitable[pb.Result], dict[str, str], dict[str, bytes]]:
    """Also returns the path of each file to fetch, and those of them that came with the request."""
    settings, mebibytes = exchange.settings, body.memory_mib or 0
    memory = mebibytes * MIB if mebibytes > 0 else settings.max_memory
    message = pb.RunRequest(
        language=body.language,
        source=body.code,
        stdin=(body.stdin or "").encode(),
        # Stdout is the answer, so as much of it is kept as the operator allows.
        limits=pb.Limits(timeout=body.run_timeout, memory=memory, logs=settings.max_logs),
        files=[_file(name, text) for name, text in body.files.items() if text is not None],
    )
    fetch = {name: _path(name) for name in body.fetch_files}
    grading = Grading(body.compile_timeout, compiled.append, frozenset(fetch.values()))
    given = {file.name: file.content for file in message.files if file.name in grading.fetch}
    return exchange.run(message, grading), fetch, given


def _path(name: str) -> str:
    check_name(path := posixpath.normpath(name))
    return path


def _file(name: str, text: str) -> pb.File:
    try:
        content = base64.b64decode(text.replace("\n", "").replace("\r", ""), validate=True)
    except ValueError:
        raise InvalidArgumentError(f"the file {name[:200]!r} must be in base64.") from None
    return pb.File(name=_path(name), content=content)


def _stage(result: pb.Result) -> _Stage:
    seconds, stdout, stderr = result.usage.wall_time, result.stdout, result.stderr
    if result.status in (pb.STATUS_TIMEOUT, pb.STATUS_CPU_LIMIT):
        return _Stage("TimeLimitExceeded", seconds, None, stdout, stderr)
    if result.status == pb.STATUS_OK or (result.status == pb.STATUS_ERROR and result.exit_code):
        return _Stage("Finished", seconds, result.exit_code, stdout, stderr)
    # Clients judge by the return code alone, and show a model only the output.
    if result.status == pb.STATUS_OUTPUT_LIMIT:
        code = -signal.SIGXFSZ
    elif result.status == pb.STATUS_ERROR:
        code = 1
    else:
        code = -signal.Signals.__members__.get(result.error.type, signal.SIGKILL)
    stderr += "\n" * (stderr[-1:] not in ("", "\n")) + f"toolcell: {result.error.message}\n"
    return _Stage("Finished", seconds, code, stdout, stderr)


def _token(headers: Headers) -> str | None:
    """A bearer token, or one from the URL: its password, or failing that its user name."""
    scheme, _, credentials = headers.get("authorization", "").partition(" ")
    if scheme.lower() != "basic":
        return credentials if scheme.lower() == "bearer" else None
    try:
        user, _, password = base64.b64decode(credentials).decode().partition(":")
    except ValueError:
        return None
    return password or user


def _error(status: int, message: str) -> Response:
    # verl tries again only after a 504, and scores any other failure as a failed test.
    may_pass = status in (429, 503)
    return json_response(_Reply("SandboxError", message), 504 if may_pass else status)


API = Api(
    posts={"/run_code": _run_code},
    token=_token,
    token_hint="Put it in the URL, as in http://user:TOKEN@HOST/run_code, or send it as a bearer.",
    error=_error,
)
