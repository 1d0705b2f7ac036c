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
from ..stores._codec import TypedCodec
from ..stores._names import digest
from ._records import Failure, Note, Outcome, Pattern, Suggestions
from ._sanitize import sanitize_text, validate_text
from ._table import RecordTable

_CODECS: dict[str, TypedCodec[Any]] = {
    "outcome": TypedCodec(Outcome),
    "error": TypedCodec(Failure),
    "note": TypedCodec(Note),
}
_ID = re.compile(r"(outcome|error|note)-[0-9a-f]{16,24}")
_SIMILAR = 0.5
MAX_SUGGESTIONS = 5
# A tool needs at least this many calls before its failure rate leads to a warning.
_MIN_CALLS_TO_WARN = 3


def _rate(outcomes: Collection[Outcome]) -> float:
    return sum(outcome.ok for outcome in outcomes) / len(outcomes)


def _without_numbers(message: str) -> str:
    """Errors that differ only in a line number, an id or a time are the same error."""
    return re.sub(r"\b(?=\w*\d)\w{4,}|\b\d{1,2}\b", "", message)


class Knowledge:
    """What one agent has learnt. Get it from `Learning.of`."""

    def __init__(self, store: Store, scope: str, max_age: timedelta, max_entries: int) -> None:
        self._tables = {
            kind: RecordTable(
                store, f"toolcell.learning/{scope}/{kind}s", codec, max_age, max_entries
            )
            for kind, codec in _CODECS.items()
        }
        self._outcomes: RecordTable[Outcome] = self._tables["outcome"]
        self._errors: RecordTable[Failure] = self._tables["error"]
        self._notes: RecordTable[Note] = self._tables["note"]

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
        id, task = f"outcome-{new_id()}", sanitize_text(task)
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
        message = sanitize_text(message)
        first = Failure(f"error-{digest(tool, _without_numbers(message))}", tool, message)

        def count(old: Failure | None) -> Failure:
            return replace(first, count=old.count + 1, resolution=old.resolution) if old else first

        return await self._errors.put(first.id, count)

    async def errors(self) -> list[Failure]:
        """The latest first."""
        return await self._errors.all()

    async def similar_errors(self, message: str) -> list[Failure]:
        """The errors that share at least half of this message's words, the closest first."""
        found = await self._errors.search(_without_numbers(sanitize_text(message)))
        return [failure for score, failure in found if score >= _SIMILAR]

    async def resolve(self, id: str, resolution: str) -> Failure:
        """Mark an error as resolved, and say how. That becomes a tip."""
        resolution = validate_text(resolution)

        def resolved(old: Failure | None) -> Failure:
            if old is None:
                raise NotFoundError(f"there is no error {id!r:.80}. Search for its id.")
            return replace(old, resolved=True, resolution=resolution)

        return await self._errors.put(id, resolved)

    async def record(self, text: str, kind: Literal["tip", "warning"] = "tip") -> Note:
        text = validate_text(text)
        note = Note(f"note-{digest(text.casefold())}", kind, text)
        return await self._notes.put(note.id, lambda _: note, text)

    async def search(self, query: str, limit: int = 10) -> list[Note | Failure | Outcome]:
        """The best matches first. Of duplicate outcomes, only the latest is returned."""
        limit = parse_count("limit", limit)
        outcomes: dict[object, tuple[float, Any]] = {}
        for score, outcome in await self._outcomes.search(query):
            outcomes.setdefault((outcome.tool, outcome.task, outcome.ok), (score, outcome))
        found: list[Any] = [*await self._notes.search(query), *await self._errors.search(query)]
        ranked = sorted([*found, *outcomes.values()], key=lambda pair: -pair[0])
        return [record for _, record in ranked[:limit]]

    async def suggest(self, task: str, tools: Collection[str] | None = None) -> Suggestions:
        """Tools that did well on similar tasks, with warnings and tips.

        If `tools` is given, other tools are left out.
        """

        def is_available(tool: str) -> bool:
            return tools is None or tool in tools

        scores: defaultdict[str, float] = defaultdict(float)
        for score, outcome in await self._outcomes.search(task):
            if is_available(outcome.tool):
                scores[outcome.tool] += score if outcome.ok else -score
        notes = [note for _, note in await self._notes.search(task)]
        warnings = [note.text for note in notes if note.kind == "warning"]
        tips = [note.text for note in notes if note.kind == "tip"]
        for tool, calls in (await self._by_tool()).items():
            if tool in scores and len(calls) >= _MIN_CALLS_TO_WARN and _rate(calls) < 0.5:
                failed = sum(not call.ok for call in calls)
                warnings.append(f"{tool} failed in {failed} of its last {len(calls)} calls.")
        mentioned = [each for _, each in await self._errors.search(task) if is_available(each.tool)]
        of_its_tools = [each for each in await self.errors() if each.tool in scores]
        for failure in dict.fromkeys(mentioned + of_its_tools):
            what = f'{failure.tool} has failed with "{failure.message}"'
            if not failure.resolved:
                warnings.append(f"{what} ({failure.id}).")
            if failure.resolution:
                tips.append(f"{what}. What helped: {failure.resolution}")
        best = sorted((tool for tool in scores if scores[tool] > 0), key=lambda tool: -scores[tool])
        return Suggestions(*(each[:MAX_SUGGESTIONS] for each in (best, warnings, tips)))

    async def get(self, id: str) -> Note | Failure | Outcome | None:
        found = _ID.fullmatch(id)
        return await self._tables[found[1]].get(id) if found else None

    async def forget(self, id: str) -> bool:
        if not (found := _ID.fullmatch(id)):
            return False
        table = self._tables[found[1]]
        return await table.store.delete(table.namespace, id)

    async def clean(self) -> int:
        """Delete records past `max_age` or `max_entries`.

        Each write also does this for its own kind of record.
        """
        return sum([await table.clean() for table in self._tables.values()])

    async def clear(self) -> int:
        tables = self._tables.values()
        return sum([await table.store.clean(table.namespace, keep=0) for table in tables])

    async def _by_tool(self) -> dict[str, list[Outcome]]:
        groups = defaultdict(list)
        for outcome in await self._outcomes.all():
            groups[outcome.tool].append(outcome)
        return groups
