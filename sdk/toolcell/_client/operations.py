"""Operations of several requests, written once for the sync and the async client.

Each is a generator that yields the requests to send, and is given each one's reply or error.
"""

from collections.abc import Awaitable, Callable, Generator
from typing import Any, TypeVar

from .._shared.rpc import Rpc

T = TypeVar("T")
Operation = Generator[Rpc[Any], Any, T]


def perform(operation: Operation[T], send: Callable[[Rpc[Any]], Any]) -> T:
    resume: Callable[[Any], Rpc[Any]] = operation.send
    outcome = None
    while True:
        try:
            rpc = resume(outcome)
        except StopIteration as end:
            return end.value  # type: ignore[no-any-return]
        try:
            resume, outcome = operation.send, send(rpc)
        except BaseException as error:
            resume, outcome = operation.throw, error


async def perform_async(operation: Operation[T], send: Callable[[Rpc[Any]], Awaitable[Any]]) -> T:
    resume: Callable[[Any], Rpc[Any]] = operation.send
    outcome = None
    while True:
        try:
            rpc = resume(outcome)
        except StopIteration as end:
            return end.value  # type: ignore[no-any-return]
        try:
            resume, outcome = operation.send, await send(rpc)
        except BaseException as error:
            resume, outcome = operation.throw, error
