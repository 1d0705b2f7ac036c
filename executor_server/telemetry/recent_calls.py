"""Records in memory: those that wait for the database, or all that a private server keeps."""

from collections import Counter, OrderedDict, defaultdict
from collections.abc import Iterator

from toolcell.v1 import toolcell_pb2 as pb

from ..model.stored_call import StoredCall


class RecentCalls:
    """Each tenant has room of its own, in which a new record pushes out the oldest."""

    def __init__(self, room: int) -> None:
        self._room = room
        self._calls = defaultdict[str, OrderedDict[str, StoredCall]](OrderedDict)
        self._sizes = Counter[str]()

    def __len__(self) -> int:
        return sum(map(len, self._calls.values()))

    def add(self, call: StoredCall) -> int:
        """Returns how many records it pushed out."""
        calls, tenant = self._calls[call.tenant], call.tenant
        calls[call.id] = call
        self._sizes[tenant] += call.size
        before = len(calls)
        while calls and self._sizes[tenant] > self._room:
            self._sizes[tenant] -= calls.popitem(last=False)[1].size
        return before - len(calls)

    def remove(self, call: StoredCall) -> None:
        if self._calls[call.tenant].pop(call.id, None):
            self._sizes[call.tenant] -= call.size

    def get(self, tenant: str, id: str) -> bytes | None:
        call = self._calls[tenant].get(id)
        return call.record if call else None

    def matching(self, tenant: str, wanted: pb.ListCallsRequest) -> dict[str, bytes]:
        tool, status, failed, before = wanted.tool, wanted.status, wanted.failed, wanted.before
        return {
            call.id: call.record
            for call in self._calls[tenant].values()
            if tool in ("", call.tool)
            and status in (0, call.status)
            and not (failed and call.status == pb.STATUS_OK)
            and not (before and call.id >= before)
        }

    def oldest(self, size: int) -> Iterator[StoredCall]:
        """About `size` bytes of records, with an equal share for each tenant that has some."""
        waiting = [calls for calls in self._calls.values() if calls]
        for calls in waiting:
            share = size // len(waiting)
            for call in calls.values():
                yield call
                if (share := share - call.size) <= 0:
                    break
