"""The API of Dify's sandbox, which runs the code and template nodes of its workflows.

Dify sends a whole program, with the node's inputs in it, and finds the result in its stdout.
"""

import msgspec
from starlette.responses import Response

from toolcell import InvalidArgumentError, UnavailableError
from toolcell._shared.units import format_size
from toolcell.v1 import toolcell_pb2 as pb

from ....model.results import is_lost
from ..errors import json_response
from .api import Api, Exchange

_LANGUAGES = {"python3": "python", "nodejs": "javascript"}


class _Run(msgspec.Struct):
    """`preload` is ignored, as Dify's own sandbox does by default: it only warms libraries up."""

    language: str
    code: str
    enable_network: bool = False


async def _run(exchange: Exchange) -> Response:
    body, max_logs = await exchange.body(_Run), exchange.settings.max_logs
    if body.language not in _LANGUAGES:
        raise InvalidArgumentError(
            f'language must be "python3" or "nodejs", not {body.language[:40]!r}.'
        )
    # Stdout carries the result, so it gets all the room that the operator allows.
    request = pb.RunRequest(
        language=_LANGUAGES[body.language], source=body.code, limits=pb.Limits(logs=max_logs)
    )
    if body.enable_network and exchange.principal.network:
        request.grants.network.extend(map(str, exchange.principal.network))
    del body
    result = await exchange.run(request)
    if is_lost(result):
        raise UnavailableError(f"the server could not finish the code: {result.error.message}")
    data = {"stdout": result.stdout, "error": _failure(result, max_logs)}
    return json_response({"code": 0, "message": "success", "data": data}, 200)


def _failure(result: pb.Result, max_logs: int) -> str:
    """Any text here fails the node, so a warning on stderr is left out."""
    if result.status != pb.STATUS_OK:
        summary, traceback = f"{result.error.type}: {result.error.message}", result.error.traceback
        return traceback if summary in traceback else f"{summary}\n\n{traceback}".rstrip()
    if "stdout" in result.truncated:
        return (
            f"OutputLimit: the result and what the code printed are over {format_size(max_logs)}. "
            "Return or print less, or have the operator raise max_logs."
        )
    return ""


def _error(status: int, message: str) -> Response:
    """Dify shows the message only if the status is 200. A wrong key is 401, as in its sandbox."""
    body = {"code": -status, "message": message, "data": None}
    return json_response(body, status if status == 401 else 200)


API = Api(
    posts={"/v1/sandbox/run": _run},
    token=lambda headers: headers.get("x-api-key"),
    token_hint="Send it as X-Api-Key; in Dify, set CODE_EXECUTION_API_KEY.",
    error=_error,
    public={"/health": "ok"},
)
