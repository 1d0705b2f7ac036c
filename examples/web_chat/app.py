"""The web app. A worker keeps nothing between requests, so either one can serve any turn."""

import base64
import os
from pathlib import Path

from ag_ui.core import RunAgentInput
from model import scripted_analyst
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import FileResponse, PlainTextResponse, Response
from starlette.routing import Route

from toolcell import Agent, AsyncClient, CodeInterpreter, Executor, ag_ui
from toolcell.threads import Threads

analyst = Agent(
    "analyst",
    os.environ.get("TOOLCELL_MODEL") or scripted_analyst,
    "Answer questions about the user's spreadsheet by running code.",
    tools=[CodeInterpreter()],  # With `Threads`, it keeps a session for each thread.
)
executor = Executor(AsyncClient(os.environ["CHAT_SERVER"])).with_interceptors(
    Threads(os.environ["CHAT_THREADS"])
)
WORKER = {"X-Worker": str(os.getpid())}


async def page(request: Request) -> Response:
    return FileResponse(Path(__file__).with_name("index.html"), headers=WORKER)


async def chat(request: Request) -> Response:
    # Another site's page cannot send this type without our consent.
    if request.headers.get("content-type") != "application/json":
        return PlainTextResponse("Send application/json.", 415)
    try:
        asked = RunAgentInput.model_validate_json(await request.body())
        prompt, files = text_and_files(asked.messages[-1].content)
    except (ValueError, LookupError, TypeError):
        return PlainTextResponse("Send an AG-UI request that ends with the user's message.", 400)
    # With a login, also pass `user=`, so that nobody can name another's thread.
    stream = executor.stream(analyst, prompt, thread=asked.thread_id, files=files, tool_output=True)
    response = ag_ui.response(stream, thread_id=asked.thread_id, run_id=asked.run_id)
    # Closing the connection lets the next turn land on either worker.
    response.headers.update(WORKER | {"Connection": "close"})
    return response


def text_and_files(content) -> tuple[str, dict[str, bytes]]:
    if isinstance(content, str):
        return content, {}
    return "\n".join(part.text for part in content if part.type == "text"), {
        part.metadata["filename"]: base64.b64decode(part.source.value, validate=True)
        for part in content
        if part.type != "text"
    }


app = Starlette(routes=[Route("/", page), Route("/chat", chat, methods=["POST"])])
