"""A paused run may be resumed only while it is still the end of its conversation."""

import contextlib
import hashlib
from collections.abc import Sequence

from ..._utils.concurrency import call_off_loop
from ..types.core import RunContext, run_services
from ..types.errors import ApprovalError
from ..types.messages import Message


def pause_id(messages: Sequence[Message]) -> str:
    """It comes from the messages, so that a run that continues from them can find it."""
    return hashlib.sha256(ascii([each.id for each in messages[-2:]]).encode()).hexdigest()[:32]


async def cancel_pause_in_history(context: RunContext) -> None:
    """If a new run continues a paused one's messages, use up the one chance to resume it."""
    history = context.history
    if history and history[-1].tool_calls and not (context.resumed or context.parent):
        with contextlib.suppress(Exception):  # Then resuming it fails in the same way.
            await call_off_loop(run_services(context).claim_approval, pause_id(history))


def check_not_moved_on(context: RunContext, stored: Sequence[Message]) -> None:
    """`stored` is the thread as it is now, and `context` has it as it was at the pause."""
    known = [*context.history, *context.messages]
    ids, texts = {each.id for each in known}, {each.content for each in known}
    if not stored or stored[-1].id in ids:
        return
    # An app's own store may not keep ids.
    if any(each.id in ids for each in stored) or stored[-1].content not in texts:
        raise stale(context)


def stale(context: RunContext) -> ApprovalError:
    return ApprovalError(
        f'this paused run of agent "{context.agent.name}" has been resumed before, or its '
        "conversation has moved on. Nothing ran this time. If it is still wanted, ask again."
    )
