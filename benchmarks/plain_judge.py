"""SandboxFusion's `/run_code` for Python, with no sandbox: a new interpreter for each request.

It prints its port, and serves until its stdin is closed.
"""

import asyncio
import os
import socket
import subprocess
import sys
import tempfile
from typing import Any

import msgspec
import uvicorn

# With more programs than this at once, each is slower, and right ones run past their time.
_slots = asyncio.Semaphore(2 * len(os.sched_getaffinity(0)))


async def run(code: str, stdin: str, timeout: float) -> dict[str, object]:
    pipes: dict[str, Any] = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with tempfile.NamedTemporaryFile("w", suffix=".py") as source:
        source.write(code)
        source.flush()
        process = await asyncio.create_subprocess_exec(
            sys.executable, "-I", "-S", source.name, **pipes
        )
        try:
            out, err = await asyncio.wait_for(process.communicate(stdin.encode()), timeout)
        except TimeoutError:
            process.kill()
            await process.wait()
            return {"status": "TimeLimitExceeded", "return_code": None}
    output = {"stdout": out.decode(), "stderr": err.decode()}
    return {"status": "Finished", "return_code": process.returncode, **output}


async def app(scope: Any, receive: Any, send: Any) -> None:
    body, message = b"", {"more_body": True}
    while message.get("more_body"):
        message = await receive()
        body += message.get("body", b"")
    request = msgspec.json.decode(body)
    async with _slots:
        result = await run(request["code"], request["stdin"], request["run_timeout"])
    status = "Success" if result["return_code"] == 0 else "Failed"
    reply = msgspec.json.encode({"status": status, "run_result": result})
    headers = [(b"content-length", b"%d" % len(reply))]
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    await send({"type": "http.response.body", "body": reply})


async def main() -> None:
    if sys.version_info < (3, 12):  # The default there starts a thread for each process.
        asyncio.set_child_watcher(watcher := asyncio.PidfdChildWatcher())
        watcher.attach_loop(asyncio.get_running_loop())
    server = uvicorn.Server(uvicorn.Config(app, lifespan="off", log_level="warning"))
    asyncio.get_running_loop().add_reader(0, setattr, server, "should_exit", True)
    listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
    print(listener.getsockname()[1], flush=True)
    await server.serve([listener])


if __name__ == "__main__":
    asyncio.run(main())
