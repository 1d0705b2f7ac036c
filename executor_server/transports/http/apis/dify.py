"""The API of Dify's sandbox, which runs the code and template nodes of its workflows."""

import msgspec
from starlette.responses import Response

from toolcell import InvalidArgumentError
from toolcell.v1 import toolcell_pb2 as pb

from ..errors import json_response
from .api import Api, Exchange

_LANGUAGES = {"python3": "python", "nodejs": "javascript"}


class _Run(msgspec.Struct):
    language: str
    code: str


async def _run(exchange: Exchange) -> Response:
    body = await exchange.body(_Run)
    if body.language not in _LANGUAGES:
        raise InvalidArgumentError(
            f"language must be python3 or nodejs, not {body.language!r:.40}."
        )
    result = await exchange.run(pb.RunRequest(language=_LANGUAGES[body.language], source=body.code))
    error = "" if result.status == pb.STATUS_OK else result.error.message
    data = {"stdout": result.stdout, "error": error}
    return json_response({"code": 0, "message": "success", "data": data}, 200)


def _error(status: int, message: str) -> Response:
    return json_response({"code": -status, "message": message, "data": None}, status)


API = Api(
    posts={"/v1/sandbox/run": _run},
    token=lambda headers: headers.get("x-api-key"),
    token_hint="Send it as X-Api-Key; in Dify, set CODE_EXECUTION_API_KEY.",
    error=_error,
    public={"/health": "ok"},
)
