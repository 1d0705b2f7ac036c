"""The history of calls: takes each call's record, and answers questions about them."""

import asyncio
import time

from toolcell import FailedPreconditionError, InvalidArgumentError, NotFoundError
from toolcell.v1 import toolcell_pb2 as pb

from ..access.principal import Principal
from ..config.settings import Settings
from ..model.names import check_tool_name
from ..model.stored_call import StoredCall, first_call_id, is_call_id
from ..telemetry.content import to_message
from ..telemetry.recent_calls import RecentCalls
from ..telemetry.record import CallContent, CallRecord
from .history_writer import HistoryWriter
from .submitted.calls import BackgroundCalls

_DEFAULT_LIMIT = 100
_MAX_LIMIT = 1000
_ROOM_IN_MEMORY = 8 << 20  # For each tenant.
_ROW_OVERHEAD = 150  # What a row and its index entries take besides their texts.
# How long a record may take to get from another process's queue to the database.
_ARRIVAL_SECONDS = 3
_POLL_SECONDS = 0.1


class History:
    """A private server has no database, so it keeps only what fits in memory."""

    def __init__(self, settings: Settings, is_private: bool, background: BackgroundCalls) -> None:
        self._settings, self._background = settings, background
        room = min(_ROOM_IN_MEMORY, settings.history_size) if is_private else _ROOM_IN_MEMORY
        self._recent = RecentCalls(room)
        is_stored = settings.history and not is_private
        self._writer = HistoryWriter(settings, self._recent) if is_stored else None

    def dropped(self) -> int:
        """How many records never reached the database."""
        return self._writer.dropped if self._writer else 0

    def add(self, record: CallRecord, content: CallContent) -> None:
        message = to_message(record, content, self._settings.history_values)
        data, tool = message.SerializeToString(), message.tool
        size = _ROW_OVERHEAD + len(data) + 3 * len(record.tenant) + 2 * len(tool)
        call = StoredCall(record.tenant, record.id, tool, message.result.status, size, data)
        pushed_out = self._recent.add(call)
        if self._writer:
            self._writer.added(pushed_out)

    async def get(self, principal: Principal, request: pb.CallId) -> pb.CallRecord:
        self._check_access(principal)
        id = request.call_id
        if is_call_id(id) and id >= self._first_id() and (found := await self._find(principal, id)):
            return pb.CallRecord.FromString(found)
        raise NotFoundError(
            f"the history has no call {id[:64]!r}. It may not have ended, or its record may have "
            "been removed because of history_age or history_size."
        )

    async def list_all(
        self, principal: Principal, request: pb.ListCallsRequest
    ) -> pb.ListCallsResponse:
        self._check_access(principal)
        _check_filters(request)
        tenant, limit = principal.tenant, request.limit or _DEFAULT_LIMIT
        unrecorded = await self._background.without_result(tenant)
        # Memory comes first, since a record leaves it only after it is in the database.
        found = self._recent.matching(tenant, request)
        if self._writer:
            found |= await self._writer.read(lambda table: table.matching(tenant, request, limit))
        for record in unrecorded:
            if _matches(record, request):
                found.setdefault(record.result.call_id, record.SerializeToString())
        first = self._first_id()
        ids = [id for id in sorted(found, reverse=True)[:limit] if id >= first]
        return pb.ListCallsResponse(calls=[pb.CallRecord.FromString(found[id]) for id in ids])

    def start(self) -> None:
        if self._writer:
            self._writer.start()

    async def close(self) -> None:
        if self._writer:
            await self._writer.close()

    async def _find(self, principal: Principal, id: str) -> bytes | None:
        tenant, writer = principal.tenant, self._writer
        if not self._recent.get(tenant, id):
            for record in await self._background.without_result(tenant, id):
                return record.SerializeToString()
        deadline = time.monotonic() + _ARRIVAL_SECONDS
        while not (found := self._recent.get(tenant, id)) and writer:
            is_last = time.monotonic() > deadline or not writer.has_peers
            if (found := await writer.read(lambda table: table.get(tenant, id))) or is_last:
                break
            await asyncio.sleep(_POLL_SECONDS)
        return found

    def _first_id(self) -> str:
        return first_call_id(self._settings.history_age)

    def _check_access(self, principal: Principal) -> None:
        principal.require("history")
        if not self._settings.history:
            raise FailedPreconditionError(
                "this server keeps no history of calls. The operator can turn on `history`."
            )


def _matches(record: pb.CallRecord, wanted: pb.ListCallsRequest) -> bool:
    status = record.result.status
    return (
        wanted.tool in ("", record.tool)
        and wanted.status in (0, status)
        and not (wanted.failed and status == pb.STATUS_RUNNING)
        and not (wanted.before and record.result.call_id >= wanted.before)
    )


def _check_filters(request: pb.ListCallsRequest) -> None:
    if request.tool:
        check_tool_name(request.tool)
    if request.before and not is_call_id(request.before):
        raise InvalidArgumentError(f"before must be a call's id, not {request.before[:64]!r}.")
    if request.limit > _MAX_LIMIT:
        raise InvalidArgumentError(
            f"limit must be at most {_MAX_LIMIT:,}. For more, give the last call's id as `before`."
        )
