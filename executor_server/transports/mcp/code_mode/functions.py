"""Answers one program's calls to upstream tools, as an app answers calls to its functions."""

import asyncio
import json
import logging
import time
from collections.abc import AsyncIterator, Mapping

from toolcell import InvalidArgumentError, ToolcellError
from toolcell.v1 import toolcell_pb2 as pb

from ....access.principal import Principal
from ....model.json_text import parse_json
from ....service.nested_files import NestedFiles
from ....telemetry.observer import CallObserver, Sink
from . import values
from .upstream import Upstream

log = logging.getLogger("toolcell")

# The part of a program's time that one call may take. In the rest, it can handle the failure.
_SHARE_OF_TIMEOUT = 0.8
_MIN_HIDDEN = 200


class UpstreamFunctions:
    def __init__(
        self,
        upstreams: Mapping[str, Upstream],
        principal: Principal,
        sinks: list[Sink],
        timeout: float,
    ) -> None:
        self._upstreams, self._principal, self._sinks = upstreams, principal, sinks
        self._seconds = timeout * _SHARE_OF_TIMEOUT
        self.names = [f"{name}.*" for name in upstreams]
        self._answers = asyncio.Queue[pb.FunctionResult]()
        self._running: dict[asyncio.Task[None], str] = {}
        self._pictures = NestedFiles()

    def start(self, call: pb.FunctionCall) -> None:
        self._running[task := asyncio.create_task(self._answer(call))] = call.name
        task.add_done_callback(self._running.pop)

    async def answers(self) -> AsyncIterator[pb.FunctionResult]:
        while True:
            yield await self._answers.get()

    def complete(self, result: pb.Result) -> pb.Result:
        """Adds the pictures that upstreams gave, and says which calls are still unanswered."""
        own = len(result.files)
        self._pictures.attach_to(result)
        for file in result.files[own:]:  # Printed as well, one would only fill the model's context.
            if len(data := values.encoded(file)) >= _MIN_HIDDEN:
                for field in ("stdout", "value_json", "preview"):
                    text = getattr(result, field).replace(data, f"<the file {file.name}>")
                    setattr(result, field, text)
        if names := sorted({name for task, name in self._running.items() if not task.done()}):
            result.notes.append(
                f"The program ended before {', '.join(names)} answered. That may have had effects."
            )
        return result

    def cancel(self) -> None:
        for task in self._running:
            task.cancel()

    async def _answer(self, call: pb.FunctionCall) -> None:
        answer = pb.FunctionResult(id=call.id)
        try:
            with CallObserver(self._sinks, self._principal, "call") as observer:
                result = observer.ended(await self._call(call, observer))
            if result.status == pb.STATUS_OK:
                answer.value_json = result.value_json
            else:
                answer.error = result.error.message
        except InvalidArgumentError as error:
            answer.invalid_input = str(error)
        except ToolcellError as error:
            answer.error = str(error)
        except Exception:
            log.exception("a call to an upstream failed")
            answer.error = "an unexpected error in toolcell; see the server's log."
        self._answers.put_nowait(answer)

    async def _call(self, call: pb.FunctionCall, observer: CallObserver) -> pb.Result:
        server, _, name = call.name.partition(".")
        upstream, deadline = self._upstreams[server], time.monotonic() + self._seconds
        observer.content.asked_for = call.name
        arguments = parse_json(call.input_json.encode())
        if not isinstance(arguments, dict) and arguments not in (None, []):
            raise InvalidArgumentError("it takes its arguments by name.")
        tool = await upstream.find(name, arguments or {}, deadline)
        observer.record.tool = f"{server}.{tool.name}"[:128]
        observer.began(call.input_json.encode(), [])
        reply = await upstream.call(tool, arguments or {}, deadline)
        self._pictures.add(server, values.pictures(reply))
        if reply.is_error:
            error = pb.Error(type="ToolError", message=upstream.mask.text(values.error_text(reply)))
            return pb.Result(status=pb.STATUS_ERROR, error=error)
        text = json.dumps(values.plain_value(tool, reply), separators=(",", ":"))
        return pb.Result(status=pb.STATUS_OK, value_json=upstream.mask.json(text))
