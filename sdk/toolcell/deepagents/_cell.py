"""Runs the operations of `_in_cell` as the steps of a named session."""

import inspect
import logging
import posixpath
import re
import uuid
from functools import cache
from typing import Any

from .._client.session import Session
from .._shared.errors import FailedPreconditionError, InvalidArgumentError, NotFoundError
from .._shared.limits import Limits
from .._shared.result import Result, Status
from . import _in_cell
from ._in_cell import WORK

log = logging.getLogger("toolcell")

_WHERE = (
    f"[Only {WORK} and /tmp are writable. What a file tool calls /a/b.txt is {WORK}/a/b.txt "
    "in commands and programs.]"
)
_WRONG_PLACE = re.compile(
    r"Read-only file system|^Failed to write.*permission_denied"
    r"|^(?=.*[\s'\"]/(?!mnt/data|tmp)).*No such file",
    re.MULTILINE,
)
_KEPT = f"When the sandbox restarts, only {WORK} and installed packages are kept."
# These notes are about a step's reply, and not about the session.
_ROUTINE = re.compile(r"[\d,]+ bytes were cut|Left in the session|The files stay|The value is over")
# As `timeout` and a shell would report them.
_EXIT_CODES = {
    Status.TIMEOUT: 124,
    Status.CANCELLED: 130,
    Status.MEMORY_LIMIT: 137,
    Status.CPU_LIMIT: 152,
}


class FileError(Exception):
    """A file operation has failed. The message is deepagents' code for that, if it has one."""


class Cell:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._root: frozenset[str] | None = None
        self._notes: list[str] = []  # The server's, until a command's output can carry them.
        self._lost: list[str] = []

    def real_path(self, path: str) -> str:
        """The cell's root is read-only, so a new name there is put in the working directory."""
        if not _is_text(path):
            raise FileError("invalid_path")
        normal = posixpath.normpath("/" + posixpath.join(WORK, path).lstrip("/"))
        if normal.split("/")[1] in self._names_in_root():
            return normal
        return WORK + normal.rstrip("/")

    def run(self, command: str, timeout: float | None) -> tuple[str, int, bool]:
        """Returns the output with any notices for the model, the exit code, and if it was cut."""
        if not _is_text(command):
            raise InvalidArgumentError("the command must be valid text, with no NUL character.")
        self._names_in_root()
        result = self._step("run", command, timeout=timeout)
        if result.status is Status.INVALID_INPUT:
            raise InvalidArgumentError(_reason(result))
        notes, self._notes = self._notes, []
        notices = _describe_losses(notes, _lost_files(result))
        try:
            code = _value(result)
        except FileError as error:
            code = _EXIT_CODES.get(result.status, 1)
            notices.insert(0, f"[The command did not finish: {error}]")
        if code:
            notices += where_to_write(result.stdout[-2000:])
        return "\n".join([result.stdout, *notices]), code, "stdout" in result.truncated

    def capture(self, command: str) -> tuple[int, str]:
        code, output = _value(self._step("capture", command))
        return code, output

    def upload(self, path: str, content: bytes) -> None:
        real, staged = self.real_path(path), _staging_name()
        try:
            _value(self._step("place", staged, real, files={staged: content}))
        except InvalidArgumentError as error:  # It does not fit.
            raise FileError(str(error)) from None

    def download(self, path: str) -> bytes:
        real, staged = self.real_path(path), _staging_name()
        name = _value(self._step("expose", staged, real))
        try:
            return self._session.download(name)
        except NotFoundError:
            raise FileError("file_not_found") from None
        except (InvalidArgumentError, FailedPreconditionError) as error:
            raise FileError(str(error)) from None
        finally:
            if name == staged:
                self._session.delete_file(staged)

    def notices(self) -> list[str]:
        """What the session has lost since the last command."""
        return _describe_losses(self._notes, self._lost)

    def _names_in_root(self) -> frozenset[str]:
        if self._root is None:
            result = self._step("list_root")
            if not result.ok:
                raise FailedPreconditionError(f"cannot start the sandbox: {_reason(result)}")
            if (names := _value(result)) is None:
                raise FailedPreconditionError(
                    f"deepagents needs {WORK} and /tmp, which this server's `{result.backend}` "
                    "cells do not provide. Use the `native` back end, or `docker` with an image "
                    f"that has nothing at {WORK}."
                )
            self._root = frozenset(names)
        return self._root

    def _step(
        self,
        operation: str,
        *arguments: str,
        timeout: float | None = None,
        files: dict[str, bytes] | None = None,
    ) -> Result:
        call = f"module['step'](globals(), {operation!a}, *{arguments!a})"
        source = f"(lambda module: exec({_source()}, module) or {call})({{}})"
        # Changed files stay in the session until they are asked for.
        result = self._session.run(source, files=files, limits=Limits(timeout=timeout, files_out=1))
        for note in result.notes:
            if not _ROUTINE.match(note):
                log.warning('the session "%s": %s', self._session.name, note)
                self._notes.append(note)
        self._lost = [] if operation == "run" else _lost_files(result)
        return result


def where_to_write(output: str) -> list[str]:
    """A hint, if a failure may come from a path that only the file tools know."""
    return [_WHERE] if _WRONG_PLACE.search(output) else []


def _lost_files(result: Result) -> list[str]:
    return result.value["lost"] if result.ok and "value" not in result.truncated else []


def _describe_losses(notes: list[str], files: list[str]) -> list[str]:
    if files:
        notes = [*notes, f"The sandbox was restarted, and lost {', '.join(files)}."]
    return [f"[{' '.join(notes)} {_KEPT}]"] if notes else []


@cache
def _source() -> str:
    return ascii(inspect.getsource(_in_cell))


def _value(result: Result) -> Any:
    if not result.ok:
        raise FileError(_reason(result))
    if "value" in result.truncated:
        raise FileError("the result is over the limit `result`. Ask for less")
    if "error" in result.value:
        raise FileError(result.value["error"])
    return result.value["value"]


def _reason(result: Result) -> str:
    return result.error.message if result.error else result.status


def _is_text(text: str) -> bool:
    return not re.search("[\0\ud800-\udfff]", text)


def _staging_name() -> str:
    return f".transfer-{uuid.uuid4().hex}"
