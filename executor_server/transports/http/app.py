"""Every path, and whether it needs a token."""

from collections.abc import Awaitable, Callable
from functools import partial
from importlib import import_module

from starlette.convertors import PathConvertor, register_url_convertor
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route, Router
from starlette.types import ASGIApp, Receive, Scope, Send

from toolcell import NotFoundError, UnauthenticatedError, UnavailableError

from ...access.principal import Principal
from ...config.settings import Settings
from ...service.service import Service
from . import exchange, openapi
from .apis.api import Api, Exchange, Post
from .connection import AUTHENTICATED
from .console.site import Console
from .errors import BadRequest, error_response, json_response
from .guard import HostGuard
from .request_body import within_budget
from .routes import ROUTES

# It returns its response, unless it has sent that itself.
Handler = Callable[[Request, Send], Awaitable[Response | None]]
GuardedHandler = Callable[[Principal, Request, Send], Awaitable[Response | None]]

_PROMETHEUS = "text/plain; version=0.0.4; charset=utf-8"


class _FilePath(PathConvertor):
    regex = "(?s:.*)"  # Starlette's own would drop a line break from the end of a name.


register_url_convertor("file", _FilePath())


def handlers(
    service: Service, settings: Settings, mcp: GuardedHandler
) -> dict[str, dict[str, Handler]]:
    """By path, and then by verb."""
    document = openapi.document()

    def with_token(
        handle: GuardedHandler, is_upload: bool = False, api: Api | None = None
    ) -> Handler:
        async def admit(request: Request, send: Send) -> Response | None:
            header = request.headers.get
            authorization = _bearer(api, request, settings) if api else header("authorization")
            principal = service.authenticate(authorization, header("traceparent"))
            request.scope[AUTHENTICATED] = True
            with principal.releasing_holds() as holds:
                receive = within_budget(service, holds.request, request, is_upload)
                response = await handle(principal, Request(request.scope, receive), send)
                if response and not holds.result.is_small:
                    await exchange.send_and_drain(response, send)
                    return None
                return response

        return partial(_with_errors_of, api, admit) if api else admit

    async def foreign(
        post: Post, principal: Principal, request: Request, _: Send
    ) -> Response | None:
        return await post(Exchange(service, settings, principal, request))

    async def alive(*_: object) -> Response:
        return PlainTextResponse("ok\n")

    async def ready(*_: object) -> Response:
        if service.readiness.problem:  # It may name paths and hosts, and this needs no token.
            raise UnavailableError("this server is not ready. Its log says why.")
        return PlainTextResponse("ok\n")

    async def describe(*_: object) -> Response:
        return json_response(document, 200)

    async def constant(body: object, *_: object) -> Response:
        return json_response(body, 200)

    async def metrics(principal: Principal, *_: object) -> Response:
        return Response(service.metrics(principal), media_type=_PROMETHEUS)

    table: dict[str, dict[str, Handler]] = {
        "/healthz": {"GET": alive},
        "/readyz": {"GET": ready},
        "/openapi.json": {"GET": describe},
        "/metrics": {"GET": with_token(metrics)},
        "/mcp": dict.fromkeys(("POST", "GET", "DELETE"), with_token(mcp)),
    }
    for route in ROUTES:
        handle = partial(exchange.handle_route, route, service, settings.largest_request)
        table.setdefault(route.path, {})[route.verb] = with_token(handle, route.is_upload)
    for name in settings.http_apis:
        api: Api = import_module(f".apis.{name}", __package__).API
        for path, post in api.posts.items():
            table[path] = {"POST": with_token(partial(foreign, post), api=api)}
        for path, body in api.public.items():
            table[path] = {"GET": partial(constant, body)}
    if settings.console:
        table |= Console(service, settings).handlers(with_token)
    return table


def _bearer(api: Api, request: Request, settings: Settings) -> str:
    """The API's token, as our own Authorization header would carry it."""
    token = (api.token(request.headers) or "").strip()
    if settings.tokens and not token:
        raise UnauthenticatedError(f"this server needs a token. {api.token_hint}")
    return f"Bearer {token}"


async def _with_errors_of(
    api: Api, handle: Handler, request: Request, send: Send
) -> Response | None:
    try:
        return await handle(request, send)
    except ClientDisconnect:
        raise
    except Exception as error:
        return error_response(error, api.error)


def application(table: dict[str, dict[str, Handler]], settings: Settings) -> ASGIApp:
    routes = [
        Route(path.replace("{path}", "{path:file}"), _Path(verbs)) for path, verbs in table.items()
    ]
    app: ASGIApp = Router(routes, redirect_slashes=False, default=_not_found)
    if settings.http_origins:
        app = CORSMiddleware(
            app,
            allow_origins=settings.http_origins,
            allow_methods=["GET", "POST", "PUT", "DELETE"],
            allow_headers=["*"],
            expose_headers=["mcp-session-id", "content-disposition"],
        )
    return HostGuard(app, settings)


class _Path:
    def __init__(self, verbs: dict[str, Handler]) -> None:
        self._verbs = verbs

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        try:
            verb = "GET" if request.method == "HEAD" else request.method
            if verb not in self._verbs:
                allowed = ", ".join(self._verbs)
                raise BadRequest(405, f"this path takes {allowed}, not {verb[:20]}.", allow=allowed)
            response = await self._verbs[verb](request, send)
        except ClientDisconnect:
            return
        except Exception as error:
            response = error_response(error)
        if response:
            await response(scope, receive, send)


async def _not_found(scope: Scope, receive: Receive, send: Send) -> None:
    error = NotFoundError(f'there is no path "{scope["path"][:200]}". See /openapi.json.')
    await error_response(error)(scope, receive, send)
