"""The client's operations on background calls, and on the history of calls."""

import math
import time
from typing import Any

from .._shared.errors import (
    DeadlineExceededError,
    InvalidArgumentError,
    ResourceExhaustedError,
    UnavailableError,
    sentence,
)
from .._shared.limits import Limits
from .._shared.records import CallRecord, parse_status, record_from_proto
from .._shared.result import Result, Status, result_from_proto
from .._shared.rpc import Rpc
from .._shared.units import parse_count, parse_wait
from ..v1 import toolcell_pb2 as pb
from . import calls
from .operations import Operation
from .requests import Files

# Load balancers end a request that has been silent for long, some after 30 seconds.
_SLICE_SECONDS = 20.0
_OUTAGE_SECONDS = 60.0
_RETRY_SECONDS = 0.5


def submit(
    name: str,
    input: object = None,
    *,
    version: int | None = None,
    limits: Limits | None = None,
    files: Files | None = None,
) -> Rpc[str]:
    """Start a registered tool in the background, and return the call's id.

    The request is sent once. After an UnavailableError or a DeadlineExceededError, the call may
    have started all the same.
    """
    call: Any = calls.call(name, input, version=version, limits=limits, files=files)
    return Rpc("Submit", pb.Request(call=call.request), lambda reply: reply.call_id)


def wait(call_id: str, timeout: float | None = None) -> Operation[Result]:
    """The result of a background call, as often as you ask.

    After `timeout` seconds the status is `running`, and the call goes on; 0 only looks. While the
    server cannot be reached, this keeps trying for a minute, or until `timeout`.
    """
    seconds = math.inf if timeout is None else parse_wait("timeout", timeout)
    return _wait_in_slices(_call_id(call_id), time.monotonic() + seconds)


def _wait_in_slices(call: pb.CallId, end: float) -> Operation[Result]:
    give_up, delay = math.inf, 0.0
    while True:
        seconds = max(0.0, min(end - time.monotonic() - delay, _SLICE_SECONDS))
        request = pb.WaitRequest(call_id=call.call_id, timeout=seconds)
        try:
            result: Result = yield Rpc(
                "Wait", request, result_from_proto, delay=delay, held=seconds
            )
        except (UnavailableError, DeadlineExceededError, ResourceExhaustedError) as error:
            now = time.monotonic()
            give_up, delay = min(give_up, now + _OUTAGE_SECONDS), _RETRY_SECONDS
            if now + delay >= min(give_up, end):
                raise type(error)(
                    f"{sentence(error)} The call may still be running: wait for it again."
                ) from None
        else:
            if result.status is not Status.RUNNING or time.monotonic() >= end:
                return result
            give_up, delay = math.inf, 0.0


def cancel(call_id: str) -> Rpc[None]:
    """Stop a background call, unless it has ended. `wait` says how it ended."""
    return Rpc("Cancel", _call_id(call_id), lambda _: None)


def get_call(call_id: str) -> Rpc[CallRecord]:
    """What the history has kept of a call."""
    return Rpc("GetCall", _call_id(call_id), record_from_proto)


def list_calls(
    *,
    tool: str = "",
    status: Status | str | None = None,
    failed: bool = False,
    before: str = "",
    limit: int = 100,
) -> Rpc[list[CallRecord]]:
    """The tenant's latest calls, newest first. `failed` keeps those that did not end with `ok`.

    For the next page, give the last record's `call_id` as `before`.
    """
    if not isinstance(failed, bool):
        raise InvalidArgumentError(f"failed must be True or False, not {failed!r:.60}.")
    request = pb.ListCallsRequest(
        tool=tool,
        status=None if status is None else parse_status(status),
        failed=failed,
        before=before,
        limit=parse_count("limit", limit, most=1000),
    )
    return Rpc("ListCalls", request, lambda reply: [*map(record_from_proto, reply.calls)])


def _call_id(call_id: object) -> pb.CallId:
    if not (call_id and isinstance(call_id, str)):
        raise InvalidArgumentError(
            f"call_id must be what submit() returned, or a result's `call_id`, not {call_id!r:.60}."
        )
    return pb.CallId(call_id=call_id)
