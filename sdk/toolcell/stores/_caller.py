"""Calls into a back end: off the caller's thread, with a time limit, and with clear errors.

Nothing here belongs to an event loop, so one store can serve many, in turn or at once.
"""

import asyncio
import contextlib
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import TypeVar

from .._shared.errors import FailedPreconditionError, UnavailableError
from ._record import Backend, DamagedRecordError, NewerFormat, Unreadable

T = TypeVar("T")

MAX_CONCURRENT_CALLS = 5


class BackendCaller:
    def __init__(self, backend: Backend, name: str, timeout: float) -> None:
        self.backend, self.name, self.timeout = backend, name, timeout
        self._slots = threading.Semaphore(MAX_CONCURRENT_CALLS)

    @contextlib.contextmanager
    def translating_errors(self, namespace: str, key: str | None) -> Iterator[None]:
        what = f"the record {key!r} in" if key else "the namespace"
        what += f" {namespace!r} of {self.name}"
        try:
            yield
        except NewerFormat as problem:
            raise FailedPreconditionError(f"{what} {problem}. Upgrade toolcell.") from None
        except (Unreadable, UnicodeDecodeError) as problem:
            reason = problem if isinstance(problem, Unreadable) else "it is not UTF-8"
            raise DamagedRecordError(
                f"{what} is damaged: {reason}. It was left as it is. Restore it, or delete it."
            ) from None
        except self.backend.failures as error:
            cause = " ".join(str(getattr(error, "orig", error)).split()).rstrip(".")
            raise UnavailableError(f"the store {self.name} is unavailable: {cause}") from error

    def _start(self, namespace: str, key: str | None, work: Callable[[Backend], T]) -> Future[T]:
        future: Future[T] = Future()

        def run() -> None:
            if not self._slots.acquire(timeout=self.timeout):
                return  # By now the caller has given up.
            try:
                if future.set_running_or_notify_cancel():
                    with self.translating_errors(namespace, key):
                        result = work(self.backend)
                    future.set_result(result)
            except BaseException as error:
                future.set_exception(error)
            finally:
                self._slots.release()

        # Not a pool: Python waits for a pool's threads at exit, and a frozen server holds them.
        threading.Thread(target=run, name="toolcell-store", daemon=True).start()
        return future

    def timeout_error(self) -> UnavailableError:
        return UnavailableError(
            f"the store {self.name} did not answer in {self.timeout:g} s. "
            "Check that it is running, or open it with a longer timeout."
        )

    async def call(self, namespace: str, key: str | None, work: Callable[[Backend], T]) -> T:
        try:
            async with asyncio.timeout(self.timeout):
                return await asyncio.wrap_future(self._start(namespace, key, work))
        except TimeoutError:
            raise self.timeout_error() from None

    def wait(self, namespace: str, key: str | None, work: Callable[[Backend], T]) -> T:
        future = self._start(namespace, key, work)
        try:
            return future.result(self.timeout)
        except TimeoutError:
            future.cancel()
            raise self.timeout_error() from None
