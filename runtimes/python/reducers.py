"""How to pickle what a session commonly holds, where pickle refuses it or would change it.

Each reduction is what `__reduce__` would return. Saves refer to the functions in `REBUILDERS` by
name, so renaming one changes the format.
"""

from __future__ import annotations

import contextlib
import gc
import io
import os
import re
import sys
import threading
from collections import defaultdict
from collections.abc import Callable
from types import GeneratorType
from typing import Any

import previews
from json_values import is_instance
from output_files import WORK

_LOCKS: dict[type, Any] = {type(make()): make for make in (threading.Lock, threading.RLock)}
_FILES = (io.TextIOWrapper, io.BufferedReader, io.BufferedWriter, io.BufferedRandom, io.FileIO)
# By the name of its class, whether an object can never be used again.
_IS_FINISHED: dict[str, Callable[[Any], object]] = {
    "_csv.reader": lambda it: _has_closed_file(it),
    "_csv.writer": lambda it: _has_closed_file(it),
    "sqlite3.Connection": lambda it: _is_closed_database(it),
    "sqlite3.Cursor": lambda it: _is_closed_database(it.connection),
    "tarfile.TarFile": lambda it: it.closed,
    "threading.Thread": lambda it: it.ident and not it.is_alive(),
    "multiprocessing.context.Process": lambda it: it._closed or it.exitcode is not None,
    "multiprocessing.pool.Pool": lambda it: it._state != "RUN",
    "multiprocessing.pool.ThreadPool": lambda it: it._state != "RUN",
    "concurrent.futures.thread.ThreadPoolExecutor": lambda it: it._shutdown,
    "concurrent.futures.process.ProcessPoolExecutor": lambda it: it._shutdown_thread,
}
# What a program may still ask of such an object.
_OUTCOMES = ("name", "line_num", "description", "rowcount", "exitcode", "size", "mode", "format")


class Finished:
    """Stands for something that a `with` block or a loop left behind."""

    def __init__(self, kind: str, attributes: dict[str, object]) -> None:
        vars(self).update(attributes, _kind=kind)

    def __repr__(self) -> str:
        return f"<finished {self._kind}>"

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"{self} was closed or had ended, so `{name}` was not saved")

    def close(self, *_: object, **__: object) -> None:
        pass

    join = shutdown = terminate = close


def reduce(item: Any) -> Any:
    """Returns NotImplemented for an object that needs nothing special."""
    kind = type(item)
    if kind in _FILES and item is not sys.stdout and item is not sys.stderr:
        return _reduce_file(item)
    if kind is io.StringIO or kind is io.BytesIO:
        return (closed_file, (kind is io.StringIO, vars(item))) if item.closed else NotImplemented
    if kind in _LOCKS and repr(item).startswith("<unlocked"):
        return _LOCKS[kind], ()
    if kind is GeneratorType and item.gi_frame is None:
        return iter, ((),)
    if kind is re.Match:
        return _reduce_match(item)
    if kind is Finished:
        return Finished, (item._kind, vars(item))
    if issubclass(kind, BaseException) and kind.__reduce__ is BaseException.__reduce__:
        # pickle would call `__init__` with the message, and not with its own arguments.
        is_own = kind.__module__ == "__main__" and not issubclass(kind, BaseExceptionGroup)
        return (new, (kind, item.args), vars(item)) if is_own else NotImplemented
    name = f"{kind.__module__}.{kind.__name__}"
    if _is_finished(item, name):
        attributes = {}
        for each in _OUTCOMES:
            with contextlib.suppress(Exception):
                attributes[each] = getattr(item, each)
        return Finished, (name, attributes)
    if name == "tempfile._TemporaryFileWrapper" and item.closed:
        return closed_file, (isinstance(item.file, io.TextIOBase), {"name": item.name})
    if name.startswith("numpy.") and kind.__name__ == "NpzFile":
        return kind, (item.zip.fp, True, item.allow_pickle)
    if hasattr(kind, "iloc") and previews.is_table(item):
        return _reduce_table(item)
    if issubclass(kind, defaultdict) and kind.__reduce__ is defaultdict.__reduce__:
        # A subclass, such as a worksheet's column widths, would lose its attributes.
        state = getattr(item, "__dict__", None), {"default_factory": item.default_factory}
        return new, (kind, ()), state, None, iter(dict.items(item))
    return NotImplemented


def _reduce_table(table: Any) -> Any:
    reduced = table.__reduce_ex__(5)
    if len(reduced) > 2 and isinstance(state := reduced[2], dict) and "_mgr" in state:
        # Tables share a column until one is written to, and a pickle would share it for good. A
        # slice has array objects of its own, and copies no data.
        state["_mgr"] = table.iloc[: len(table) + 1]._mgr
        for name, value in vars(table).items():  # As after `df.name = "sales"`.
            if not (name.startswith("_") or hasattr(type(table), name)):
                state[name] = value
    return reduced


def _is_finished(item: Any, name: str) -> bool:
    if name.startswith("pandas.io.excel.") and is_instance(item, "pandas", "ExcelWriter"):
        return bool(item._handles.handle.closed)
    if name.startswith("PIL.") and is_instance(item, "PIL.ImageFile", "ImageFile"):
        return bool(item.tile and not item.fp)  # It was closed before its pixels were read.
    if name.startswith("numpy.") and name.endswith(".NpzFile"):
        return not item.zip
    if name.startswith("tqdm.") and is_instance(item, "tqdm.std", "tqdm"):
        return bool(item.disable and hasattr(item, "fp"))
    return name in _IS_FINISHED and bool(_IS_FINISHED[name](item))


def _reduce_file(file: Any) -> Any:
    if file.closed:
        names = {name: getattr(file, name) for name in ("name", "mode") if hasattr(file, name)}
        return closed_file, (type(file) is io.TextIOWrapper, names)
    # Such as a workbook's, or a log's. A text file does not tell how it reads the ends of lines.
    if getattr(file, "mode", "") in ("rb", "ab", "a") and isinstance(file.name, (str, os.PathLike)):
        path = os.path.realpath(file.name).removeprefix("/mnt/data/").removeprefix(WORK)
        with contextlib.suppress(OSError):
            if os.path.samestat(os.stat(WORK + path), os.fstat(file.fileno())):
                return reopen, (path, file.mode, getattr(file, "encoding", None), file.tell())
    raise TypeError("this open file cannot be saved")  # cloudpickle would copy its text.


def _reduce_match(match: re.Match[Any]) -> Any:
    for find in (match.re.match, match.re.fullmatch):
        again = find(*(arguments := (match.string, match.start(), match.endpos)))
        if again and again.regs == match.regs:
            return getattr(re.Pattern, find.__name__), (match.re, *arguments)
    return NotImplemented


def _has_closed_file(item: object) -> bool:
    parts = (getattr(part, "__self__", part) for part in gc.get_referents(item))
    return any(isinstance(part, io.IOBase) and part.closed for part in parts)


def _is_closed_database(connection: Any) -> bool:
    try:
        return bool(connection.total_changes < 0)
    except Exception as error:
        return "closed" in str(error)


def closed_file(is_text: bool, attributes: dict[str, object]) -> object:
    file = io.StringIO() if is_text else io.BytesIO()
    vars(file).update(attributes)
    file.close()
    return file


def reopen(path: str, mode: str, encoding: str | None, position: int) -> object:
    file = open(WORK + path, mode, encoding=encoding)  # noqa: SIM115
    file.seek(position)
    return file


def new(kind: Any, args: tuple[object, ...]) -> object:
    return kind.__new__(kind, *args)


def fill_cell(cell: Any, contents: tuple[object]) -> None:
    (cell.cell_contents,) = contents


def fill_enum(kind: Any, state: tuple[Any, Any, dict[str, tuple[object, dict[str, Any]]]]) -> None:
    fill_class, class_state, members = state
    fill_class(kind, class_state)
    for name, (member, attributes) in members.items():
        kind._member_map_[name] = member
        vars(member).update(attributes)


REBUILDERS: dict[str, Any] = {
    it.__name__: it for it in (Finished, closed_file, reopen, new, fill_cell, fill_enum)
}
