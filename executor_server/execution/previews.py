"""A step's short preview, and the notes on what was too large to return."""

import msgspec

from toolcell.v1 import toolcell_pb2 as pb

from ..cellkit import wire
from ..cells.jobs import Job
from ..cells.raw_result import RawResult
from ..model.limits import describe

_PREVIEW = 2000
_MAX_NAMED = 10


def shorten(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{text[: limit // 2]} [...] {text[-limit // 2 :]}"


def some(names: list[str]) -> str:
    more = len(names) - _MAX_NAMED
    return ", ".join(names[:_MAX_NAMED]) + f" and {more:,} more" * (more > 0)


def preview(value_json: str) -> str:
    if value_json.startswith('"'):
        return shorten(msgspec.json.decode(value_json, type=str), _PREVIEW)
    return "" if value_json == "null" else shorten(value_json, _PREVIEW)


def cut_value(result: pb.Result, start: bytes, job: Job) -> None:
    """Put the preview in place of a value that is over its limit."""
    if not result.preview:
        head = job.mask.around_cut(start[:_PREVIEW].decode(errors="ignore"), "")[0]
        result.preview = f"{head} [...]"
    result.value_json = msgspec.json.encode(result.preview).decode()
    result.truncated.append("value")
    limit = describe("result", job.limits.result)
    result.notes.append(f"The value is over the limit `result` of {limit}, so this is a preview.")


def note_cuts(result: pb.Result, raw: RawResult, job: Job) -> None:
    for name, cut in (("stdout", raw.stdout_cut), ("stderr", raw.stderr_cut)):
        if cut:
            result.notes.append(f"{cut:,} bytes were cut from the middle of {name}.")
    if raw.is_work_removed:
        result.notes.append(
            "The step removed the working directory. There is a new one at the same path: "
            "change to it by its full path, or relative paths will not be found."
        )
    if b"" in raw.files_left:
        result.notes.append(
            f"The files stay in the session: they are over {wire.MAX_FILES:,}, or too deep."
        )
    elif raw.files_left:
        names = [job.mask.text(name.decode(errors="backslashreplace")) for name in raw.files_left]
        result.files_left.extend(sorted(names))
        limit = describe("files_out", job.limits.files_out)
        result.notes.append(
            f"Left in the session, being over the limit `files_out` of {limit}: {some(names)}."
        )
