"""A step of a named session, for a transport that cannot call back the app's functions."""

import contextlib
from collections.abc import AsyncGenerator, AsyncIterator

from toolcell.v1 import toolcell_pb2 as pb

from ..access.principal import Principal
from ..service.service import Service


def step_events(
    service: Service, principal: Principal, name: str, step: pb.Step
) -> AsyncGenerator[pb.Event, None]:
    """Closing it, or cancelling its reader, interrupts the step."""
    unsent = [pb.StepRequest(start=pb.StartStep(name=name, step=step))]

    async def requests() -> AsyncIterator[pb.StepRequest]:
        yield unsent.pop()

    return service.run_step(principal, requests())


async def step_result(events: AsyncGenerator[pb.Event, None]) -> pb.Result:
    async with contextlib.aclosing(events):
        return [event async for event in events][-1].result
