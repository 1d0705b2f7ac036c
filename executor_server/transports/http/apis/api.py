"""What another product's API must say about itself, and the parts that such APIs share."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import TypeVar

import msgspec
from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.responses import Response

from toolcell.v1 import toolcell_pb2 as pb

from ....access.principal import Principal
from ....config.settings import Settings
from ....model.grading import Grading
from ....service.service import Service
from ...disconnect import cancel_on_disconnect
from .. import bodies
from ..request_body import read_whole

_Shape = TypeVar("_Shape", bound=msgspec.Struct)


@dataclass(frozen=True)
class Exchange:
    """One request whose token was accepted."""

    service: Service
    settings: Settings
    principal: Principal
    request: Request

    async def body(self, shape: type[_Shape]) -> _Shape:
        return bodies.decode(await read_whole(self.request, self.settings.largest_request), shape)

    def run(self, message: pb.RunRequest, grading: Grading | None = None) -> Awaitable[pb.Result]:
        """Waits while the server is full, and ends the call if the client disconnects."""
        call = self.service.run_when_free(self.principal, message, grading)
        return cancel_on_disconnect(self.request.receive, call)


Post = Callable[[Exchange], Awaitable[Response]]


@dataclass(frozen=True)
class Api:
    posts: Mapping[str, Post]  # By path. They need a token.
    token: Callable[[Headers], str | None]
    token_hint: str  # Tells a caller who sent no token where it goes.
    # Words what the service could not do. It gets the status and message of our own routes.
    error: Callable[[int, str], Response]
    public: Mapping[str, object] = field(default_factory=dict)  # Paths to GET, and their JSON.
