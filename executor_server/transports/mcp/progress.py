"""Tells a client that its call is still running, if it has asked for progress."""

import asyncio
import contextlib
import time
from collections.abc import Iterator
from typing import Any

from mcp import types
from mcp.server import ServerRequestContext

# In an HTTP request's scope: an async function that sends a message ahead of the reply.
SEND_AHEAD = "toolcell.send_ahead"

_INTERVAL_SECONDS = 2


@contextlib.contextmanager
def reporting_progress(context: ServerRequestContext[Any, Any]) -> Iterator[None]:
    token = (context.meta or {}).get("progress_token")
    reporter = None if token is None else asyncio.create_task(_report(context, token))
    try:
        yield
    finally:
        if reporter:
            reporter.cancel()


async def _report(context: ServerRequestContext[Any, Any], token: str | int) -> None:
    """A tool does not say how far it has come, so the progress is in seconds and has no total."""
    started = time.monotonic()
    with contextlib.suppress(Exception):  # The client has left, which the call will notice.
        while True:
            await asyncio.sleep(_INTERVAL_SECONDS)
            seconds = round(time.monotonic() - started)
            message = f"running for {seconds} s"
            if not context.request:
                await context.session.report_progress(seconds, message=message)
                continue
            params = {"progressToken": token, "progress": seconds, "message": message}
            notification = types.JSONRPCNotification(
                jsonrpc="2.0", method="notifications/progress", params=params
            )
            await context.request.scope[SEND_AHEAD](notification.model_dump_json().encode())
