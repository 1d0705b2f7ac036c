"""The JSON body and HTTP status of a service error."""

import logging
from collections.abc import Callable
from typing import Literal

import msgspec
from starlette.responses import Response

from toolcell import InvalidArgumentError, ToolcellError

log = logging.getLogger("toolcell")

Code = Literal[
    "invalid_argument",
    "unauthenticated",
    "permission_denied",
    "not_found",
    "already_exists",
    "failed_precondition",
    "resource_exhausted",
    "internal",
    "unavailable",
]

_STATUSES: dict[Code, int] = {
    "invalid_argument": 400,
    "unauthenticated": 401,
    "permission_denied": 403,
    "not_found": 404,
    "already_exists": 409,
    "failed_precondition": 424,
    "resource_exhausted": 429,
    "internal": 500,
    "unavailable": 503,
}
_HEADERS = {401: {"www-authenticate": "Bearer"}, 429: {"retry-after": "1"}}


class Problem(msgspec.Struct):
    code: Code
    message: str


class Failure(msgspec.Struct):
    """What the service could not do."""

    error: Problem


class BadRequest(InvalidArgumentError):
    """An invalid request for which HTTP has a more exact status than 400."""

    def __init__(self, status: int, message: str, **headers: str) -> None:
        super().__init__(message)
        self.status, self.headers = status, headers


def failure(error: Exception) -> Failure:
    if not isinstance(error, ToolcellError):
        log.error("an HTTP request failed", exc_info=error)
        return Failure(
            Problem("internal", "an unexpected error in toolcell; see the server's log.")
        )
    code = error._code.name.lower()
    message = str(error).encode(errors="replace").decode()
    return Failure(Problem(code if code in _STATUSES else "internal", message))


def error_response(
    error: Exception, reword: Callable[[int, str], Response] | None = None
) -> Response:
    """`reword` makes another API's response from our status and message."""
    body = failure(error)
    status = _STATUSES[body.error.code]
    headers = _HEADERS.get(status)
    if isinstance(error, BadRequest):
        status, headers = error.status, error.headers
    if not reword:
        return json_response(body, status, headers)
    response = reword(status, body.error.message)
    if isinstance(error, BadRequest):
        response.headers.update(error.headers)
    return response


def json_response(body: object, status: int, headers: dict[str, str] | None = None) -> Response:
    return Response(msgspec.json.encode(body) + b"\n", status, headers, "application/json")
