"""The loop's own bookkeeping for one run, which is not part of the public `RunContext`."""

import asyncio
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from typing import Any, TypeVar

from .paused import PausedRun
from .schemas import Validator
from .user_files import UserFile

T = TypeVar("T")


@dataclass(eq=False)
class RunState:
    # The type or schema that the final answer must fit.
    output: Validator | None = None
    resumed_from: PausedRun | None = None
    # Unlike `RunContext.parent`, this survives when the app resumes a sub-agent's run directly.
    delegated: bool = False
    # The `files` that the run was given, by name.
    files: dict[str, UserFile] = field(default_factory=dict)
    # Receives each event of a streamed run.
    emit: Callable[[Any], None] | None = None
    # Whether the events include what tools print.
    emits_tool_output: bool = False
    # State of the layers above, under keys of their own. Unlike `scratch`, no app can clear it.
    slots: dict[object, Any] = field(default_factory=dict)
    _held: list[tuple[asyncio.Event, "asyncio.Task[None]"]] = field(default_factory=list)

    async def hold(self, manager: AbstractAsyncContextManager[T]) -> T:
        entered: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        ended = asyncio.Event()

        # In a task of its own, since some managers must be left by the task that entered them.
        async def stay_open() -> None:
            async with manager as value:
                entered.set_result(value)
                await ended.wait()

        holder = asyncio.create_task(stay_open())
        either: list[asyncio.Future[Any]] = [entered, holder]
        try:
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        except asyncio.CancelledError:
            holder.cancel()
            await asyncio.wait([holder])
            raise
        if not entered.done():
            holder.result()
        self._held.append((ended, holder))
        return entered.result()

    async def release(self) -> None:
        while self._held:
            ended, holder = self._held.pop()
            ended.set()
            try:
                await holder
            except Exception:  # The run's own outcome matters more.
                import logging

                logging.getLogger("toolcell").exception("cannot close a resource of the run")
            except asyncio.CancelledError:
                for _, other in self._held:
                    other.cancel()
                raise
