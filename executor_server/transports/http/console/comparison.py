"""What differs between two versions of a tool."""

import difflib
import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from google.protobuf.json_format import MessageToDict

from toolcell.v1 import toolcell_pb2 as pb

from ....model.limits import describe
from .formats import indented
from .listings import Room

_SCHEMAS = {
    "input_schema_json": "Input schema",
    "whole_input_schema_json": "Whole input schema",
    "output_schema_json": "Output schema",
    "return_schema_json": "Return schema",
}
_NOT_SETTINGS = {"source", "files", "limits", "version", "registered", "registered_by", "packages"}
_CONTEXT = 3
# Matching can take cubic time. Past this many lines, a changed part is shown as replaced whole.
_MAX_MATCHED = 3000


class Row(NamedTuple):
    kind: str  # "same", "removed", "added", or "gap" for lines that are left out.
    old: int | None = None
    new: int | None = None
    text: str = ""


@dataclass(frozen=True)
class FileChange:
    name: str
    kind: str  # "added", "removed" or "changed".
    rows: list[Row]
    note: str  # Why it has no rows.


@dataclass(frozen=True)
class Changes:
    settings: list[tuple[str, str, str]]  # The name, the old value and the new.
    files: list[FileChange]


def compare(old: pb.Tool, new: pb.Tool) -> Changes:
    before, after = _settings(old), _settings(new)
    pairs = ((key, before.get(key, ""), after.get(key, "")) for key in before | after)
    return Changes([each for each in pairs if each[1] != each[2]], list(_changed_files(old, new)))


def _settings(tool: pb.Tool) -> dict[str, str]:
    """Made from the message's fields, so that a new one is compared too."""
    bare = pb.Tool()
    bare.CopyFrom(tool)
    for name in (*_NOT_SETTINGS, *_SCHEMAS):
        bare.ClearField(name)
    fields = MessageToDict(bare, preserving_proto_field_name=True)
    fields |= fields.pop("grants", {})
    fields |= {f"limits.{f.name}": describe(f.name, value) for f, value in tool.limits.ListFields()}
    return {
        key: v if isinstance(v, str) else json.dumps(v, ensure_ascii=False, sort_keys=True)
        for key, v in fields.items()
    }


def _contents(tool: pb.Tool) -> dict[tuple[str, str], bytes]:
    """By kind and name, since a file may have any name."""
    contents = {("source", "Source"): tool.source.encode()}
    contents |= {("file", file.name): file.content for file in tool.files}
    for field, title in _SCHEMAS.items():
        if text := getattr(tool, field):
            contents["schema", title] = indented(text).encode()
    return contents


def _changed_files(old: pb.Tool, new: pb.Tool) -> Iterator[FileChange]:
    before, after = _contents(old), _contents(new)
    old_room, new_room, matcher = Room(), Room(), _Matcher()
    for key in before | after:
        if before.get(key) == after.get(key):
            continue
        name = key[1]
        kind = "added" if key not in before else "changed" if key in after else "removed"
        was = old_room.listing(name, before.get(key, b""))
        now = new_room.listing(name, after.get(key, b""))
        if omitted := was.omitted or now.omitted:
            yield FileChange(name, kind, [], f"{omitted} Bytes: {was.size:,} → {now.size:,}.")
        elif was.lines == now.lines:
            note = "Only its line ends differ." if was.lines else "It is empty."
            yield FileChange(name, kind, [], note)
        else:
            yield FileChange(name, kind, _near_changes(matcher.rows(was.lines, now.lines)), "")


class _Matcher:
    def __init__(self) -> None:
        self._left = _MAX_MATCHED

    def rows(self, old: list[str], new: list[str]) -> list[Row]:
        rows: list[Row] = []
        i = j = 0
        for old_start, new_start, size in self._shared_runs(old, new):
            rows += [Row("removed", n + 1, None, old[n]) for n in range(i, old_start)]
            rows += [Row("added", None, n + 1, new[n]) for n in range(j, new_start)]
            i, j = old_start + size, new_start + size
            rows += [Row("same", i - n + 1, j - n + 1, old[i - n]) for n in range(size, 0, -1)]
        return rows

    def _shared_runs(self, old: list[str], new: list[str]) -> Iterator[tuple[int, int, int]]:
        head = _shared_start(old, new)
        tail = _shared_start(old[head:][::-1], new[head:][::-1])
        was, now = old[head : len(old) - tail], new[head : len(new) - tail]
        yield 0, 0, head
        if was and now and len(was) + len(now) <= self._left:
            self._left -= len(was) + len(now)
            for i, j, size in difflib.SequenceMatcher(None, was, now).get_matching_blocks():
                yield head + i, head + j, size
        yield len(old) - tail, len(new) - tail, tail


def _shared_start(old: list[str], new: list[str]) -> int:
    shorter = min(len(old), len(new))
    return next((n for n in range(shorter) if old[n] != new[n]), shorter)


def _near_changes(rows: list[Row]) -> list[Row]:
    kept: list[Row] = []
    for at, row in enumerate(rows):
        if any(near.kind != "same" for near in rows[max(at - _CONTEXT, 0) : at + _CONTEXT + 1]):
            kept.append(row)
        elif not kept or kept[-1].kind != "gap":
            kept.append(Row("gap"))
    return kept
