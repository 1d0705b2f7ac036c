"""A run that waits for approval, as a value that can be stored."""

import hashlib
import json
import os
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from ..._shared.errors import InvalidArgumentError, NotFoundError
from ..._shared.suggestions import unknown
from .errors import ApprovalError
from .messages import Message, message_from_dict
from .serialization import read_document, write_document

ClaimApproval = Callable[[str], bool | Awaitable[bool]]

_KEYS = (
    *("id", "agent", "user", "thread", "state", "context", "options", "output"),
    *("history", "messages", "steps", "usage", "answered", "waiting", "children"),
)


@dataclass(frozen=True)
class PendingCall:
    """A call that waits for approval. `agent` is the one that made it, which may be a sub-agent."""

    id: str
    agent: str
    name: str
    arguments: dict[str, Any]


class PausedRun:
    """Decide with `approve` and `deny`, and give the result to the executor in place of a prompt.

    The stored form is not signed, and whoever can edit it can choose what runs. Keep it where users
    cannot change it.
    """

    def __init__(self, stored: dict[str, Any], decisions: dict[str, bool | str]) -> None:
        self._stored = stored
        # By the id of a pending call: True if it was approved, or else the reason for denying it.
        self._decisions = decisions

    @property
    def calls(self) -> list[PendingCall]:
        return list(_pending(self._stored))

    def approve(self, *calls: PendingCall | str) -> "PausedRun":
        """Say yes to these calls, or to all that are still undecided."""
        return self._decided(calls, True)

    def deny(self, *calls: PendingCall | str, reason: str = "") -> "PausedRun":
        """Say no to these calls, or to all that are still undecided. The model gets the reason."""
        return self._decided(calls, str(reason))

    def _decided(self, calls: tuple[PendingCall | str, ...], answer: bool | str) -> "PausedRun":
        known = [call.id for call in self.calls]
        chosen = [call.id if isinstance(call, PendingCall) else call for call in calls]
        for each in chosen:
            if each not in known:
                raise NotFoundError(unknown("pending call", str(each), known))
        chosen = chosen or [each for each in known if each not in self._decisions]
        return PausedRun(self._stored, self._decisions | dict.fromkeys(chosen, answer))

    def to_json(self) -> str:
        return write_document("paused_run", {"run": self._stored, "decisions": self._decisions})

    @classmethod
    def from_json(cls, text: str | bytes) -> Self:
        return read_document(
            "paused_run", text, lambda read: cls(_checked(read["run"]), dict(read["decisions"]))
        )

    def __repr__(self) -> str:
        return f"PausedRun({self.calls!r})"


def snapshot_of(paused: PausedRun) -> dict[str, Any]:
    return paused._stored


def decisions_of(paused: PausedRun) -> dict[str, bool | str]:
    return paused._decisions


def finished_results(paused: PausedRun) -> list[Message]:
    """Results of the paused turn's calls that did run. They are not yet among the messages."""
    return [*map(message_from_dict, paused._stored["answered"])]


def _pending(stored: dict[str, Any]) -> Iterator[PendingCall]:
    for waiting in stored["waiting"].values():
        yield PendingCall(agent=stored["agent"], **json.loads(json.dumps(waiting)))
    for child in stored["children"].values():
        yield from _pending(child)


def _checked(stored: dict[str, Any]) -> dict[str, Any]:
    stored = {key: stored[key] for key in (*_KEYS, *stored.keys() & {"delegated"})}
    for message in (*stored["history"], *stored["messages"], *stored["answered"]):
        message_from_dict(message)
    if not stored["messages"] or not list(_pending(stored)):
        raise ValueError("it has no pending call")
    for child in stored["children"].values():
        _checked(child)
    return stored


def approval_claimer(approvals: ClaimApproval | str | os.PathLike[str] | None) -> ClaimApproval:
    """A function that returns True the first time it gets a key, so that a paused run resumes only
    once."""
    if callable(approvals):
        return approvals
    if not isinstance(approvals, str | os.PathLike | None):
        raise InvalidArgumentError(f"approvals must be a folder or a function, not {approvals!r}.")

    def claim(key: str) -> bool:
        state = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
        folder = Path(approvals or Path(state, "toolcell", "approvals"))
        marker = folder / hashlib.sha256(key.encode()).hexdigest()[:32]
        try:
            folder.mkdir(0o700, parents=True, exist_ok=True)
            try:
                marker.touch(exist_ok=False)
            except FileExistsError:
                return False
        except OSError as error:
            raise ApprovalError(
                f"cannot record the decision in {folder}: {error.strerror}. Nothing ran. "
                "Give Executor(approvals=...) a folder that can be written."
            ) from None
        return True

    return claim
