"""An exception as its author would see it, without the harness's frames."""

import os

_CELL = os.environ["TOOLCELL_CELL"]
_HARNESS_FILES = (f"{_CELL}/", __file__.rpartition("/")[0] + "/", "<frozen importlib")
_TOOL_FILES = (os.environ["TOOLCELL_SCRATCH"] + "/", "<step ")


def _is_hidden(file: str) -> bool:
    return file.startswith(_HARNESS_FILES) or "/IPython/" in file


def describe(error: BaseException, file: str) -> tuple[str, int | None, str]:
    """Its message, its last line in `file`, and its traceback."""
    import traceback

    summary = traceback.TracebackException.from_exception(error)
    pending = [summary]
    for part in pending:
        frames = [frame for frame in part.stack if not _is_hidden(frame.filename)]
        while frames and not frames[0].filename.startswith(_TOOL_FILES):
            del frames[0]
        part.stack[:] = frames
        related = [part.__cause__, part.__context__, *(part.exceptions or [])]
        pending += [other for other in related if other]
    lines = [frame.lineno for frame in summary.stack if frame.filename == file]
    message = str(error)
    if isinstance(error, SyntaxError) and error.filename == file:
        lines, message = [error.lineno], error.msg
    elif isinstance(error, ModuleNotFoundError):
        in_step = file.startswith("<step ")
        other_way = "run `%pip install` with its name" if in_step else "put it beside a tool.toml"
        message += f". List its package in `dependencies`, or {other_way}."
    return message, lines[-1] if lines else None, "".join(summary.format())
