"""Bridges between sync and async code."""

import asyncio
import contextvars
import functools
import inspect
import os
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any, Generic, TypeVar

T = TypeVar("T")

# asyncio's own pool has a handful of threads, and one turn may call more tools than that.
MAX_THREADS = 256
_CLEAN_UP_SECONDS = 5

_lock = threading.Lock()


async def maybe_await(value: Any) -> Any:
    """Await the value if it is awaitable, for callbacks that may be sync or async."""
    return await value if inspect.isawaitable(value) else value


async def call_off_loop(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call a function that may block: on a thread, unless it is async."""
    if inspect.iscoroutinefunction(function):
        return await function(*args, **kwargs)

    def call() -> Any:
        try:
            return function(*args, **kwargs)
        except StopIteration as error:  # A future cannot hold it, and would hang.
            raise RuntimeError("the function raised StopIteration") from error

    loop, variables = asyncio.get_running_loop(), contextvars.copy_context()
    return await maybe_await(await loop.run_in_executor(_threads(os.getpid()), variables.run, call))


def block_on(work: Coroutine[Any, Any, T]) -> T:
    """Wait for `work` on a background loop, which keeps connections from one call to the next."""
    with _lock:
        loop, thread = _background(os.getpid())
    if threading.current_thread() is thread:  # An async tool made a sync call.
        return _threads(os.getpid()).submit(asyncio.run, work).result()
    outcome: Future[T] = Future()
    tasks: list[asyncio.Task[None]] = []

    async def report() -> None:
        try:
            outcome.set_result(await work)
        except BaseException as error:  # Even SystemExit belongs to the caller, not to this loop.
            outcome.set_exception(error)

    try:
        # The work may be under way, and Ctrl-C may come, before this call returns.
        loop.call_soon_threadsafe(lambda: tasks.append(loop.create_task(report())))
        return outcome.result()
    finally:
        if not outcome.done():  # Ctrl-C.
            loop.call_soon_threadsafe(lambda: tasks and tasks[0].cancel())
            wait([outcome], _CLEAN_UP_SECONDS)


# Both are cached by process id, because threads do not survive a fork.
@functools.cache
def _threads(pid: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(MAX_THREADS, "toolcell-tool")


@functools.cache
def _background(pid: int) -> tuple[asyncio.AbstractEventLoop, threading.Thread]:
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever, name="toolcell-loop", daemon=True)
    thread.start()
    return loop, thread


class PerLoop(Generic[T]):
    """One connection for each event loop, since a connection belongs to the loop that made it."""

    def __init__(self) -> None:
        self._made: dict[asyncio.AbstractEventLoop, tuple[T, Any]] = {}

    async def get(self, connect: Callable[[], T]) -> T:
        loop = asyncio.get_running_loop()
        if loop not in self._made:
            for ended in [each for each in list(self._made) if each.is_closed()]:
                self._made.pop(ended, None)
            connection = connect()
            closer = _close_at_the_end(connection)
            self._made[loop] = connection, closer
            await anext(closer)
        return self._made[loop][0]


async def _close_at_the_end(connection: Any) -> Any:
    """Close the connection when its loop ends. asyncio has no hook for that, but it does finalise
    async generators."""
    try:
        yield
    finally:
        await connection.close()
