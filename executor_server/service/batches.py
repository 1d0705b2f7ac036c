"""Runs the items of a batch, a bounded number at a time."""

import asyncio
import os
from collections.abc import AsyncGenerator, Awaitable, Callable

from toolcell import InvalidArgumentError
from toolcell.v1 import toolcell_pb2 as pb

from ..execution.outcome import failed

Perform = Callable[[pb.Request], Awaitable[pb.Result]]

_USUAL_CONCURRENCY = 2 * (os.cpu_count() or 1)


async def run_batch(
    request: pb.BatchRequest, perform: Perform, cells: int
) -> AsyncGenerator[pb.BatchResult, None]:
    """A worker takes its next item only when its last result has been read."""
    items = enumerate(request.items)
    finished = asyncio.Queue[pb.BatchResult | Exception](1)

    async def work() -> None:
        try:
            for index, item in items:
                result = await _run_item(request.shared, item, perform)
                await finished.put(pb.BatchResult(index=index, result=result))
        except Exception as error:
            await finished.put(error)

    count = min(request.concurrency or _USUAL_CONCURRENCY, cells, len(request.items))
    workers = [asyncio.create_task(work()) for _ in range(count)]
    try:
        for _ in range(len(request.items)):
            if isinstance(outcome := await finished.get(), Exception):
                raise outcome
            yield outcome
    finally:
        for worker in workers:
            worker.cancel()


async def _run_item(shared: pb.Request, item: pb.Request, perform: Perform) -> pb.Result:
    request = pb.Request()
    request.MergeFrom(shared)
    request.MergeFrom(item)
    try:
        return await perform(request)
    except InvalidArgumentError as error:
        return failed(pb.Result(), pb.STATUS_INVALID_INPUT, "InvalidArgument", str(error))
