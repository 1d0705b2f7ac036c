"""The knowledge base: outcomes, errors and notes, and the advice that follows from them."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import replace
from datetime import timedelta
from typing import Any, Literal

from .._agents.types.messages import new_id
from .._shared.errors import NotFoundError
from .._shared.units import parse_count
from ..stores import Store
from ..stores._names import digest
from ..stores._typed import Typed
from ._records import Failure, Note, Outcome, Pattern, Suggestions
from ._shelf import Shelf
from ._text import observed, offered

_FORMS: dict[str, Typed[Any]] = {
    "outcome": Typed(Outcome),
    "error": Typed(Failure),
    "note": Typed(Note),
}
_ID = re.compile(r"(outcome|error|note)-[0-9a-f]{16,24}")
_SIMILAR = 0.5
_MOST_SUGGESTED = 5
# Fewer calls than this say too little about a tool to warn of it.
_ENOUGH_CALLS = 3


def _rate(outcomes: Collection[Outcome]) -> float:
    return sum(outcome.ok for outcome in outcomes) / len(outcomes)


def _without_numbers(message: str) -> str:
    """Errors that differ only in a line number, an id or a time are the same error."""
    return re.sub(r"\b(?=\w*\d)\w{4,}|\b\d{1,2}\b", "", message)


class Knowledge:
    """What one agent has learnt. Get it from `Learning.of`."""

    def __init__(self, store: Store, scope: str, max_age: timedelta, max_entries: int) -> None:
        self._shelves = {
            kind: Shelf(store, f"toolcell.learning/{scope}/{kind}s", form, max_age, max_entries)
            for kind, form in _FORMS.items()
        }
        self._outcomes: Shelf[Outcome] = self._shelves["outcome"]
        self._errors: Shelf[Failure] = self._shelves["error"]
        self._notes: Shelf[Note] = self._shelves["note"]

    async def record_outcome(
        self,
        tool: str,
        ok: bool,
        *,
        task: str = "",
        after: str = "",
        arguments: Iterable[str] = (),
        duration: float = 0.0,
    ) -> Outcome:
        id, task = f"outcome-{new_id()}", observed(task)
        outcome = Outcome(id, tool, ok, task, after, tuple(sorted(arguments)), duration)
        return await self._outcomes.put(id, lambda _: outcome, f"{tool} {task}")

    async def success_rates(self) -> dict[str, float]:
        return {tool: _rate(calls) for tool, calls in (await self._by_tool()).items()}

    async def patterns(self) -> list[Pattern]:
        """The most frequent first."""
        groups = defaultdict(list)
        for outcome in await self._outcomes.all():
            groups[outcome.tool, outcome.after, outcome.arguments].append(outcome)
        found = [Pattern(*way, len(calls), _rate(calls)) for way, calls in groups.items()]
        return sorted((each for each in found if each.calls > 1), key=lambda each: -each.calls)

    async def record_error(self, tool: str, message: str) -> Failure:
        message = observed(message)
        first = Failure(f"error-{digest(tool, _without_numbers(message))}", tool, message)

        def count(old: Failure | None) -> Failure:
            return replace(first, count=old.count + 1, resolution=old.resolution) if old else first

        return await self._errors.put(first.id, count)

    async def errors(self) -> list[Failure]:
        """The latest first."""
        return await self._errors.all()

    async def similar_errors(self, message: str) -> list[Failure]:
        """Those with at least half of its words, the closest first."""
        found = await self._errors.search(_without_numbers(observed(message)))
        return [failure for score, failure in found if score >= _SIMILAR]

    async def resolve(self, id: str, resolution: str) -> Failure:
        """Mark an error as resolved, and say how. That becomes a tip."""
        resolution = offered(resolution)

        def resolved(old: Failure | None) -> Failure:
            if old is None:
                raise NotFoundError(f"there is no error {id!r:.80}. Search for its id.")
            return replace(old, resolved=True, resolution=resolution)

        return await self._errors.put(id, resolved)

    async def record(self, text: str, kind: Literal["tip", "warning"] = "tip") -> Note:
        text = offered(text)
        note = Note(f"note-{digest(text.casefold())}", kind, text)
        return await self._notes.put(note.id, lambda _: note, text)

    async def search(self, query: str, limit: int = 10) -> list[Note | Failure | Outcome]:
        """The best first. Of outcomes that are alike, only the latest."""
        limit = parse_count("limit", limit)
        outcomes: dict[object, tuple[float, Any]] = {}
        for score, outcome in await self._outcomes.search(query):
            outcomes.setdefault((outcome.tool, outcome.task, outcome.ok), (score, outcome))
        found: list[Any] = [*await self._notes.search(query), *await self._errors.search(query)]
        ranked = sorted([*found, *outcomes.values()], key=lambda pair: -pair[0])
        return [record for _, record in ranked[:limit]]

    async def suggest(self, task: str, tools: Collection[str] | None = None) -> Suggestions:
        """What did well on tasks like this one, and what to know first. `tools` are those on
        offer: nothing is said of others."""

        def on_offer(tool: str) -> bool:
            return tools is None or tool in tools

        merit: defaultdict[str, float] = defaultdict(float)
        for score, outcome in await self._outcomes.search(task):
            if on_offer(outcome.tool):
                merit[outcome.tool] += score if outcome.ok else -score
        notes = [note for _, note in await self._notes.search(task)]
        warnings = [note.text for note in notes if note.kind == "warning"]
        tips = [note.text for note in notes if note.kind == "tip"]
        for tool, calls in (await self._by_tool()).items():
            if tool in merit and len(calls) >= _ENOUGH_CALLS and _rate(calls) < 0.5:
                failed = sum(not call.ok for call in calls)
                warnings.append(f"{tool} failed in {failed} of its last {len(calls)} calls.")
        mentioned = [each for _, each in await self._errors.search(task) if on_offer(each.tool)]
        of_its_tools = [each for each in await self.errors() if each.tool in merit]
        for failure in dict.fromkeys(mentioned + of_its_tools):
            what = f'{failure.tool} has failed with "{failure.message}"'
            if not failure.resolved:
                warnings.append(f"{what} ({failure.id}).")
            if failure.resolution:
                tips.append(f"{what}. What helped: {failure.resolution}")
        best = sorted((tool for tool in merit if merit[tool] > 0), key=lambda tool: -merit[tool])
        return Suggestions(*(each[:_MOST_SUGGESTED] for each in (best, warnings, tips)))

    async def get(self, id: str) -> Note | Failure | Outcome | None:
        found = _ID.fullmatch(id)
        return await self._shelves[found[1]].get(id) if found else None

    async def forget(self, id: str) -> bool:
        if not (found := _ID.fullmatch(id)):
            return False
        shelf = self._shelves[found[1]]
        return await shelf.store.delete(shelf.namespace, id)

    async def clean(self) -> int:
        """Delete what is too old or too much. Each write does so too, for its own kind."""
        return sum([await shelf.clean() for shelf in self._shelves.values()])

    async def clear(self) -> int:
        shelves = self._shelves.values()
        return sum([await shelf.store.clean(shelf.namespace, keep=0) for shelf in shelves])

    async def _by_tool(self) -> dict[str, list[Outcome]]:
        groups = defaultdict(list)
        for outcome in await self._outcomes.all():
            groups[outcome.tool].append(outcome)
        return groups
