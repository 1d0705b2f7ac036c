"""An exception as its author would see it, without the harness's frames."""

import io
import os
import sys
from types import TracebackType

_CELL = os.environ["TOOLCELL_CELL"]
_HARNESS_FILES = (f"{_CELL}/", __file__.rpartition("/")[0] + "/", "<frozen importlib")
_TOOL_FILES = (os.environ["TOOLCELL_SCRATCH"] + "/", "<step ")
_print_exception = sys.__excepthook__


def _is_hidden(file: str) -> bool:
    return file.startswith(_HARNESS_FILES) or "/IPython/" in file


def _entries(error: BaseException) -> list[TracebackType]:
    entries, entry = [], error.__traceback__
    while entry:
        entries.append(entry)
        entry = entry.tb_next
    return entries


def _file(entry: TracebackType) -> str:
    return entry.tb_frame.f_code.co_filename


def _hide_frames(error: BaseException) -> None:
    """In it, and in the exceptions that are shown with it."""
    pending, seen = [error], {id(error)}
    for part in pending:
        entries = [entry for entry in _entries(part) if not _is_hidden(_file(entry))]
        while entries and not _file(entries[0]).startswith(_TOOL_FILES):
            del entries[0]
        kept = None
        for entry in reversed(entries):
            kept = TracebackType(kept, entry.tb_frame, entry.tb_lasti, entry.tb_lineno or -1)
        BaseException.with_traceback(part, kept)
        members = part.exceptions if isinstance(part, BaseExceptionGroup) else ()
        for other in (part.__cause__, part.__context__, *members):
            if other is not None and id(other) not in seen:
                seen.add(id(other))
                pending.append(other)


def _text(error: BaseException, in_step: bool) -> str:
    if in_step:  # Only `linecache` has a step's lines.
        import traceback

        return "".join(traceback.format_exception(error))
    # Importing `traceback` would take longer than most calls do.
    stderr, sys.stderr = sys.stderr, (text := io.StringIO())
    try:
        _print_exception(type(error), error, error.__traceback__)
    finally:
        sys.stderr = stderr
    return text.getvalue()


def describe(error: BaseException, file: str) -> tuple[str, int | None, str]:
    """Its message, its last line in `file`, and its traceback."""
    _hide_frames(error)
    in_step = file.startswith("<step ")
    lines: list[int | None] = [entry.tb_lineno for entry in _entries(error) if _file(entry) == file]
    message = str(error)
    if isinstance(error, SyntaxError) and error.filename == file:
        lines, message = [error.lineno], error.msg
    elif isinstance(error, ModuleNotFoundError):
        other_way = "run `%pip install` with its name" if in_step else "put it beside a tool.toml"
        message += f". List its package in `dependencies`, or {other_way}."
    return message, lines[-1] if lines else None, _text(error, in_step)
