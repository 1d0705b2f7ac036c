"""What runtimes' `compile` steps made, kept outside the cells."""

import asyncio
from collections import Counter, OrderedDict
from collections.abc import Callable, Coroutine
from typing import Any

from toolcell.v1 import toolcell_pb2 as pb

from ..config.settings import MIB

Key = tuple[object, ...]

_CAPACITY = 64 * MIB
_ENTRY_COST = 2048


class CompileCache:
    """Keeps successful results, least recently used out first.

    Equal requests share one run, which ends when the last of them leaves. So a compilation always
    runs within some call's share of the server.
    """

    def __init__(self) -> None:
        self._results: OrderedDict[Key, tuple[pb.Result, int]] = OrderedDict()
        self._running: dict[Key, asyncio.Task[pb.Result]] = {}
        self._callers = Counter[asyncio.Task[pb.Result]]()
        self._size = 0

    def __contains__(self, key: Key) -> bool:
        return key in self._results

    async def get(
        self, key: Key, compile: Callable[[], Coroutine[Any, Any, pb.Result]]
    ) -> pb.Result:
        if key in self._results:
            self._results.move_to_end(key)
            return self._results[key][0]
        if key not in self._running:
            self._running[key] = asyncio.create_task(compile())
        task = self._running[key]
        self._callers[task] += 1
        try:
            return await asyncio.shield(task)
        finally:
            self._callers[task] -= 1
            if not self._callers[task]:
                del self._callers[task], self._running[key]
                if not task.cancel():
                    self._store(key, task)

    def _store(self, key: Key, task: asyncio.Task[pb.Result]) -> None:
        if task.cancelled() or task.exception() or task.result().status != pb.STATUS_OK:
            return
        size = task.result().ByteSize() + _ENTRY_COST
        self._results[key] = (task.result(), size)
        self._size += size
        while self._size > _CAPACITY and len(self._results) > 1:
            self._size -= self._results.popitem(last=False)[1][1]
