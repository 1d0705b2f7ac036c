"""The console's paths, and the headers that confine its pages.

There is no cookie. A page takes a bearer token like any other route, and without one it answers
with the sign-in page, whose script asks again with the token that the tab holds. So a browser adds
no credential to another site's requests, and the server keeps nothing about who is signed in.
"""

import asyncio
import hashlib
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from typing import Any

import jinja2
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response
from starlette.types import Send

from toolcell import NotFoundError, UnauthenticatedError

from ....access.principal import Principal
from ....config.settings import Settings
from ....service.service import Service
from ..errors import error_response, failure
from .formats import FILTERS
from .pages import PAGES, Page, Visit

_Handler = Callable[[Request, Send], Awaitable[Response | None]]

_FOLDER = Path(__file__).parent
_MEDIA_TYPES = {".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_POLICY = (
    "default-src 'none'",
    "script-src 'self'",
    "style-src 'self'",
    "img-src 'self' data:",
    "connect-src 'self'",
    "form-action 'self'",
    "base-uri 'none'",
    "frame-ancestors 'none'",
    # No script can turn a string into markup.
    "require-trusted-types-for 'script'",
    "trusted-types 'none'",
)
_HEADERS = {
    "content-security-policy": "; ".join(_POLICY),
    "x-frame-options": "DENY",
    "x-content-type-options": "nosniff",
    "cross-origin-opener-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
    "referrer-policy": "same-origin",
    "cache-control": "no-store",
}


class Console:
    def __init__(self, service: Service, settings: Settings) -> None:
        self._service, self._settings = service, settings
        self._static = {path.name: path.read_bytes() for path in (_FOLDER / "static").iterdir()}
        self._templates = jinja2.Environment(
            loader=jinja2.FileSystemLoader(_FOLDER / "templates"),
            autoescape=True,
            undefined=jinja2.StrictUndefined,
            auto_reload=False,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        self._templates.filters.update(FILTERS)

    def handlers(self, with_token: Callable[..., _Handler]) -> dict[str, dict[str, _Handler]]:
        table: dict[str, _Handler] = {"/console": _redirect, "/console/static/{name}": self._file}
        for path, page in PAGES.items():
            table[path] = partial(self._or_sign_in, with_token(partial(self._show, page)))
        return {path: {"GET": handler} for path, handler in table.items()}

    async def _or_sign_in(self, show: _Handler, request: Request, send: Send) -> Response | None:
        try:
            return await show(request, send)
        except UnauthenticatedError:
            response = await self._render("sign_in", 401, request, None, {})
            response.headers["www-authenticate"] = "Bearer"
            return response

    async def _show(self, page: Page, principal: Principal, request: Request, _: Send) -> Response:
        visit = Visit(self._service, self._settings, principal, request.query_params)
        try:
            values = await page(visit, **request.path_params)
            return await self._render(page.__name__, 200, request, principal, values)
        except Exception as error:
            problem = failure(error).error
            status = 500 if problem.code == "internal" else error_response(error).status_code
            return await self._render("problem", status, request, principal, {"problem": problem})

    async def _render(
        self,
        name: str,
        status: int,
        request: Request,
        principal: Principal | None,
        values: dict[str, Any],
    ) -> Response:
        section = request.scope["path"].split("/")[2] or "tools"
        values |= {"principal": principal, "section": section, "query": request.query_params}
        # A long page must not hold up the calls.
        text = await asyncio.to_thread(
            lambda: self._templates.get_template(f"{name}.html").render(values)
        )
        return HTMLResponse(text.encode(errors="replace"), status, _HEADERS)

    async def _file(self, request: Request, _: Send) -> Response:
        name = request.path_params["name"]
        if name not in self._static:
            raise NotFoundError(f'the console has no file "{name[:200]}".')
        tag = f'"{hashlib.sha256(self._static[name]).hexdigest()[:16]}"'
        headers = _HEADERS | {"cache-control": "no-cache", "etag": tag}
        if request.headers.get("if-none-match") == tag:
            return Response(None, 304, headers)
        return Response(self._static[name], 200, headers, _MEDIA_TYPES[Path(name).suffix])


async def _redirect(*_: object) -> Response:
    return RedirectResponse("/console/")
