"""The process that parses one document, so that a hostile one can exhaust only that.

Its arguments are the type, the characters wanted, the seconds and the bytes of memory. It reads
the document from stdin, and writes JSON.
"""

import contextlib
import json
import math
import sys
from typing import Any

from .markup import read_html, read_json, read_rtf, read_xml
from .pdf import read_pdf
from .tables import read_csv
from .text import Unreadable
from .word import read_docx

_READERS = {
    "csv": read_csv,
    "docx": read_docx,
    "html": read_html,
    "json": read_json,
    "pdf": read_pdf,
    "rtf": read_rtf,
    "xml": read_xml,
}
MAX_NOTES = 10
MAX_NOTE_CHARACTERS = 300


def _set_limits(seconds: float, memory: int) -> None:
    """The limit on CPU time ends this process even if the app has died."""
    if sys.platform != "win32":
        import resource

        limits = {
            resource.RLIMIT_CORE: 0,
            resource.RLIMIT_CPU: math.ceil(seconds) + 1,
            resource.RLIMIT_DATA: memory,
        }
        for kind, limit in limits.items():
            with contextlib.suppress(ValueError, OSError):  # The limit is already lower.
                resource.setrlimit(kind, (limit, limit))


def _read(kind: str, data: bytes, wanted: int) -> dict[str, Any]:
    notes: list[str] = []
    pieces, length = [], 0
    for piece in _READERS[kind](data, notes):
        pieces.append(piece)
        length += len(piece)
        if length > wanted + 2:  # A piece may end in two line ends, which are stripped.
            break
    shown = [note[:MAX_NOTE_CHARACTERS] for note in notes[:MAX_NOTES]]
    if len(notes) > MAX_NOTES:
        shown.append(f"There are {len(notes) - MAX_NOTES} more such notes.")
    return {"text": "".join(pieces).rstrip()[:wanted], "notes": shown}


def parse(kind: str, data: bytes, wanted: int) -> dict[str, Any]:
    try:
        return _read(kind, data, wanted)
    except Unreadable as error:
        return {"error": str(error)}
    except MemoryError:
        return {}
    except RecursionError:
        return {"error": "it is nested too deeply"}
    except Exception as error:  # A parser may raise anything at a damaged file.
        why = str(error)[:200].rstrip(".") or type(error).__name__
        return {"error": f"it is damaged ({why}). Get a new copy"}


def main(kind: str, wanted: str, seconds: str, memory: str) -> dict[str, Any]:
    _set_limits(float(seconds), int(memory))
    return parse(kind, sys.stdin.buffer.read(), int(wanted))


if __name__ == "__main__":
    json.dump(main(*sys.argv[1:]), sys.stdout)
