"""MCP on stdin and stdout, for the one client that started this process."""

import asyncio
import os
import signal

import anyio
from mcp.server.stdio import stdio_server

from ..config.settings import Settings
from ..server import open_service
from ..transports.mcp.code_mode.tools import CodeMode
from ..transports.mcp.tool_server import ToolServer


async def serve(settings: Settings) -> None:
    """Until stdin ends, or SIGTERM or SIGINT. Running tools are then killed."""
    stdin, stdout = _take_streams()
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)

    async def converse(server: ToolServer) -> None:
        try:
            async with stdio_server(stdin, stdout) as (requests, replies):
                await server.run(requests, replies, server.create_initialization_options())
        except* BrokenPipeError:
            pass

    async with open_service(settings.as_private(), stored=False) as service:
        code_mode = CodeMode(service, settings) if settings.code_mode else None
        server = ToolServer(service, settings, None, code_mode)
        conversation = asyncio.create_task(converse(server))
        others = [asyncio.create_task(each) for each in (stop.wait(), server.watch_changes())]
        await asyncio.wait([conversation, *others], return_when="FIRST_COMPLETED")
        for task in others:
            task.cancel()
        await asyncio.gather(service.save_sessions(), *([code_mode.close()] if code_mode else []))
    if not conversation.done():
        os._exit(0)  # A thread is reading stdin, and nothing can interrupt it.
    conversation.result()


def _take_streams() -> tuple[anyio.AsyncFile[str], anyio.AsyncFile[str]]:
    """From here on, nothing else in this process or below it can read or write the protocol."""
    stdin = os.fdopen(os.dup(0), encoding="utf-8", errors="replace")
    stdout = os.fdopen(os.dup(1), "w", encoding="utf-8")
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
    return anyio.wrap_file(stdin), anyio.wrap_file(stdout)
