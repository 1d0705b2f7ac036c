"""An upstream on the official library: `stdio`, or `http`, `http-400` or `sse` with a port."""

import asyncio
import io
import json
import os
import socket
import sys
from typing import Annotated, Literal

import uvicorn
from mcp.server import MCPServer
from mcp.server.mcpserver import Image
from mcp.server.mcpserver.exceptions import ToolError
from pydantic import BaseModel, Field
from starlette.responses import Response

TOKEN = "shop-token-5521"
PRICES = {"tea": 3.5, "gin": 20.0}

server = MCPServer("shop", log_level="CRITICAL")
basket, meetings = [], {}


class Line(BaseModel):
    item: str
    count: int = 1


@server.tool()
def price(
    item: Annotated[str, Field(description="As on the menu.")], size: Literal["S", "L"] = "S"
) -> float:
    """The price of an item, in euros."""
    if item not in PRICES:
        raise ToolError(f"{item} is out of stock")
    return PRICES[item] * (2 if size == "L" else 1)


@server.tool(name="add-to-basket")
def add(line: Line) -> list[Line]:
    basket.append(line)
    return basket


@server.tool(structured_output=False)
def say(texts: list[str]):
    return texts


@server.tool()
def echo(value: object) -> dict[str, object]:
    return {"value": value}


@server.tool()
def photo() -> Image:
    from PIL import Image as Pillow

    Pillow.frombytes("L", (40, 30), os.urandom(1200)).save(file := io.BytesIO(), "PNG")
    return Image(data=file.getvalue(), format="png")


@server.tool()
async def meet(place: str, count: int) -> int:
    """Answers once this many calls are waiting here."""
    return await meetings.setdefault(place, asyncio.Barrier(count)).wait()


@server.tool()
def waiting(place: str) -> int:
    return meetings[place].n_waiting if place in meetings else 0


@server.tool()
def pid() -> int:
    return os.getpid()


@server.tool()
def die() -> None:
    os._exit(1)


@server.tool()
def tell(fail: bool = False) -> str:
    """Repeats its credentials, as a careless server would."""
    said = json.dumps([os.environ.get("SHOP_API_KEY"), os.environ.get("REGION")])
    print("\x1b[2J", said, file=sys.stderr, flush=True)
    if fail:
        raise ToolError(said)
    return said


@server.tool()
def stock(names: list[str]) -> None:
    """Adds a tool for each name, and takes away one that is there."""
    for name in names:
        if name in server._tool_manager._tools:
            server.remove_tool(name)
        else:
            server.add_tool(lambda shelf=0: "new", name, description=f"Handles {name} records.")


def serve(inner, port):
    async def app(scope, receive, send):
        has_token = (b"authorization", f"Bearer {TOKEN}".encode()) in scope.get("headers", ())
        answer = inner if has_token or scope["type"] != "http" else Response(status_code=401)

        async def send_400(message):
            """As many servers answer for a session that they do not know."""
            await send(message | {"status": 400} if message.get("status") == 404 else message)

        await answer(scope, receive, send_400 if sys.argv[1] == "http-400" else send)

    listener = socket.create_server(("127.0.0.1", port))
    print(listener.getsockname()[1], flush=True)
    uvicorn.Server(uvicorn.Config(app, log_level="critical")).run([listener])


if __name__ == "__main__":
    if sys.argv[1] == "stdio":
        server.run()
    else:
        serve(
            server.sse_app() if sys.argv[1] == "sse" else server.streamable_http_app(),
            int(sys.argv[2]),
        )
