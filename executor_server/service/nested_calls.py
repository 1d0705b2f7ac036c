"""Serves one running tool's calls to other tools, and to its caller's functions."""

import asyncio
import re
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, field

from toolcell import (
    InvalidArgumentError,
    PermissionDeniedError,
    ResourceExhaustedError,
    ToolcellError,
)
from toolcell._shared.result import result_from_proto
from toolcell._shared.suggestions import did_you_mean
from toolcell.v1 import toolcell_pb2 as pb

from ..access.quota import Quota
from ..cellkit import wire
from ..cells.clock import CallClock
from ..cells.pool import Pool
from ..config.settings import Settings
from ..egress.tunnels import Tunnel
from ..model.json_text import checked_input
from ..model.limits import check_size
from ..model.secrets import Mask
from .client_stream import ClientStream

_HEADER = re.compile(rb"(\S{1,128}) (\d{1,12})\n")
_MAX_HEADER = 150
_MAX_MESSAGE = 8000
_MAX_AT_ONCE = 8


@dataclass
class _Count:
    calls: int = 0


@dataclass(frozen=True)
class CallChain:
    """A nested call's position below the client's original call."""

    depth: int = 0
    made: _Count = field(default_factory=_Count)
    parent: str = ""  # The id of the call that made this one.
    secrets: tuple[str, ...] = ()  # Those of the calls above, which may have passed them down.

    def below(self, call_id: str, secrets: Iterable[str]) -> "CallChain":
        return CallChain(self.depth + 1, self.made, call_id, (*self.secrets, *secrets))


@dataclass
class NestedCalls:
    settings: Settings
    pool: Pool
    quota: Quota | None
    clock: CallClock  # The calling tool's.
    call: Callable[[pb.CallRequest, CallChain, CallClock], Awaitable[pb.Result]]
    tools: frozenset[str]
    functions: frozenset[str]
    client: ClientStream | None
    mask: Mask
    chain: CallChain  # The position of the calls that this tool makes.
    # Held by the one nested call that may exceed the pool's bound, which prevents deadlock.
    _overflow_slot: asyncio.Lock = field(default_factory=asyncio.Lock)
    _concurrency: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(_MAX_AT_ONCE))

    async def serve(self, tunnel: Tunnel) -> None:
        async with self._concurrency:
            try:
                kind, body = await self._answer(*await self._read_request(tunnel))
            except InvalidArgumentError as error:
                kind, body = "invalid_input", str(error)
            except ToolcellError as error:
                kind, body = error._code.name.lower(), str(error)
            await tunnel.write(wire.tool_reply(kind, body.encode()))

    async def _read_request(self, tunnel: Tunnel) -> tuple[str, str]:
        data = bytearray()
        while b"\n" not in data and len(data) < _MAX_HEADER and (more := await tunnel.read()):
            data += more
        if not (header := _HEADER.match(bytes(data[:_MAX_HEADER]))):
            raise InvalidArgumentError(
                "the call to a tool is malformed. Send its name, a space, a length and a newline."
            )
        size, end = int(header[2]), header.end() + int(header[2])
        received = len(data)
        # An input that is too large is read too, or its sender would never get to the answer.
        while received < end and (more := await tunnel.read()):
            received += len(more)
            data += more if size <= self.settings.max_input else b""
        check_size("the input", size, "max_input", self.settings.max_input)
        if received != end:
            raise InvalidArgumentError("the input does not have the length that was given.")
        return header[1].decode(errors="replace"), data[header.end() :].decode(errors="replace")

    async def _answer(self, name: str, input_json: str) -> tuple[str, str]:
        offered = self.client.tools if self.client else {}
        is_function = name in self.functions or (
            name not in offered and f"{name.partition('.')[0]}.*" in self.functions
        )
        if not (is_function or name in self.tools or name in offered):
            hint = did_you_mean(name, [*self.tools, *offered, *self.functions])
            raise PermissionDeniedError(
                f'this tool may not call "{name}". {hint or "Add it to `tools`."}'
            )
        self._count()
        if self.client and is_function:
            text = checked_input(input_json, self.settings).decode()
            with self.clock.nested():
                answer = await self.client.call_function(name, self.mask.json(text))
            return self._read_answer(name, answer)
        input_json = "" if input_json == "null" else input_json
        request = pb.CallRequest(name=offered.get(name, name), input_json=input_json)
        with self.clock.nested() as clock:
            message = await self._call_tool(request, clock)
        if self.client and name in offered:
            self.client.nested_files.add(request.name, message.files)
        if message.status == pb.STATUS_OK:
            return "value", message.value_json
        result = result_from_proto(message)
        return result.status, f'the tool "{name}" failed: {result.error}'

    async def _call_tool(self, request: pb.CallRequest, clock: CallClock) -> pb.Result:
        """One nested call can always run. Others run beside it only if there is spare capacity."""
        if (
            self._overflow_slot.locked()
            and self.pool.has_room
            and (not self.quota or self.quota.try_acquire())
        ):
            try:
                return await self.call(request, self.chain, clock)
            finally:
                if self.quota:
                    self.quota.release()
        with clock.queueing():
            await self._overflow_slot.acquire()
        try:
            return await self.call(request, self.chain, clock)
        finally:
            self._overflow_slot.release()

    def _count(self) -> None:
        self.chain.made.calls += 1
        if self.chain.made.calls > (limit := self.settings.max_tool_calls):
            raise ResourceExhaustedError(
                f"too many calls: one call may lead to {limit:,} calls to tools. "
                "The limit is max_tool_calls."
            )
        if self.chain.depth > (limit := self.settings.max_tool_depth):
            raise ResourceExhaustedError(
                f"the calls are nested too deep: tools may call tools {limit} levels deep. "
                "The limit is max_tool_depth."
            )

    def _read_answer(self, name: str, answer: pb.FunctionResult) -> tuple[str, str]:
        kind = answer.WhichOneof("outcome")
        if kind in ("error", "invalid_input"):
            return kind, f'the function "{name}" failed: {getattr(answer, kind)[:_MAX_MESSAGE]}'
        try:
            what = f'the result of "{name}"'
            return "value", checked_input(answer.value_json, self.settings, what).decode()
        except InvalidArgumentError as error:
            return "error", str(error)
