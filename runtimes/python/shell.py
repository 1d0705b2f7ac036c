"""Runs a session's steps on IPython's shell. Only the warm parent of sessions imports this."""

# mypy: allow-untyped-calls
from __future__ import annotations

import ast
import contextlib
import re
import shlex
import shutil
import subprocess
import sys
import warnings
from types import ModuleType
from typing import Any, NoReturn

import displays
import interrupts
from IPython.core.displayhook import DisplayHook
from IPython.core.interactiveshell import InteractiveShell
from notebook import Notebook

_INSTALLS = re.compile(r"\bpip[\d.]*\s+(-\S+\s+)*install\b")
_BLANK_LINES = re.compile(r"([ \t]*\n)*")


class InstallError(Exception):
    """A step's `pip install` has failed."""

    __module__ = "builtins"


class _Stopped(Exception):
    """Carries a StopIteration through IPython's coroutines, which would make it a RuntimeError."""


class ShellNotebook(Notebook):
    def __init__(self, module: ModuleType) -> None:
        super().__init__(module)
        shell = self._shell = displays.start_shell(
            _Shell, module, displayhook_class=_LastValue, display_page=True
        )
        shell.loop_runner = self.run_in_loop
        shell.compile.cache = lambda *_, **__: self.file
        shell.db = {}  # `%cd` would write its history to the home folder.
        shell.compile.flags = 0  # Or an unclosed bracket would be only "incomplete input".
        for name in ("_", "__", "___"):
            vars(module).pop(name, None)
        shell.builtin_trap.auto_builtins = {"get_ipython": shell.get_ipython}
        shell.register_magic_function(_pip, magic_name="pip")
        shell.register_magic_function(_uv, magic_name="uv")

    def evaluate(self, source: str) -> object:
        shell = self._shell
        shell.execution_count, shell.step, shell.file = self.count, source.rstrip(), self.file
        try:
            shell.run_cell(source)
            value = shell.displayhook.value
        finally:  # These would keep a large value or a traceback's frames alive.
            shell.displayhook.value = shell.displayhook.exec_result = None
            shell.last_execution_result = None
        if value is None or (";" in source and _ends_in_semicolon(shell.transform_cell(source))):
            return None
        previous = shell.user_ns_hidden.get("_")
        if shell.user_ns.get("_", previous) is previous:  # No step has assigned it.
            shell.push({"_": value}, interactive=False)
        return value

    def variables(self) -> dict[str, Any]:
        hidden = self._shell.user_ns_hidden | {"_exit_code": self._shell.user_ns.get("_exit_code")}
        return {
            name: value
            for name, value in super().variables().items()
            if hidden.get(name, hidden) is not value
        }


_ends_in_semicolon: Any = DisplayHook.semicolon_at_end_of_expression


class _LastValue(DisplayHook):
    value: object = None

    def __call__(self, result: object = None) -> None:
        self.value = result


class _Shell(InteractiveShell):
    step = file = ""  # The running step's source, and its name in tracebacks.

    def init_user_ns(self) -> None:
        """Without IPython's `exit` and `open`, or a history that would keep every value alive."""
        self.push({"_dh": [], "get_ipython": self.get_ipython}, interactive=False)

    def run_cell(self, raw_cell: str, *args: Any, **options: Any) -> Any:
        """Raises what the cell raised. A cell magic calls it too, with the rest of the step."""
        if self.step.endswith(rest := raw_cell.rstrip()):
            raw_cell = "\n" * self.step.removesuffix(rest).count("\n") + raw_cell
        try:
            result = super().run_cell(raw_cell, *args, **options)
            result.raise_error()
            return result
        except _Stopped as stopped:
            (error,) = stopped.args
        raise error

    def transform_cell(self, raw_cell: str) -> str:
        """Leaves plain Python as it is, and every line at its number."""
        with contextlib.suppress(SyntaxError), warnings.catch_warnings(action="ignore"):
            ast.parse(raw_cell)
            return raw_cell
        code = _BLANK_LINES.sub("", raw_cell, count=1)
        skipped = raw_cell.count("\n") - code.count("\n")
        try:
            return "\n" * skipped + str(super().transform_cell(code))
        except IndentationError as error:  # The tokenizer's, which knows no file.
            error.filename, error.lineno = self.file, skipped + (error.lineno or 1)
            raise

    def should_run_async(self, raw_cell: str, **options: Any) -> bool:
        may_wait = "await" in raw_cell or "async" in raw_cell  # IPython compiles it to find out.
        return may_wait and super().should_run_async(raw_cell, **options)

    def showtraceback(self, exc_tuple: Any = None, *_: Any, **__: Any) -> NoReturn:
        """IPython would print the error and go on. Here it ends the step, even inside a magic."""
        error = (exc_tuple if isinstance(exc_tuple, tuple) else sys.exc_info())[1]
        raise _Stopped(error) if isinstance(error, StopIteration) else error

    showsyntaxerror = showindentationerror = showtraceback  # type: ignore[assignment]

    def _tee(self, channel: str) -> Any:
        """IPython would keep a copy of all that is printed."""
        return contextlib.nullcontext()

    def enable_matplotlib(self, gui: str | None = None) -> tuple[str | None, str]:
        """Figures come back as files, whichever back end `%matplotlib` names."""
        return gui, "agg"

    def system(self, cmd: str) -> None:
        """IPython's needs a terminal, and hides an interrupt."""
        command = re.sub(r"^\s*uv (?=pip )", "", self.var_expand(cmd, depth=1))
        code = _run([shutil.which("bash") or "sh", "-c", command], bool(_INSTALLS.search(command)))
        self.user_ns["_exit_code"] = code

    def getoutput(self, cmd: str, split: bool = True, depth: int = 0) -> Any:
        output = super().getoutput(cmd, split, depth + 1)
        interrupts.raise_if_swallowed()
        return output


def _pip(line: str) -> None:
    """Installs packages into the session: %pip install NAME..."""
    _run(["pip", *shlex.split(line, comments=True)], installs=bool(_INSTALLS.match(f"pip {line}")))


def _uv(line: str) -> None:
    """The same as %pip: %uv pip install NAME..."""
    _pip(re.sub(r"^add\b", "install", line.removeprefix("pip ")))


def _run(command: list[str], installs: bool) -> int:
    # The output goes through Python only if `%%capture` or an error message needs it.
    out = None if sys.stdout is sys.__stdout__ else subprocess.PIPE
    err = None if sys.stderr is sys.__stderr__ and not installs else subprocess.PIPE
    done = subprocess.run(command, stdout=out, stderr=err, text=True, errors="replace")
    sys.stdout.write(done.stdout or "")
    sys.stderr.write(done.stderr or "")
    if installs and done.returncode:
        raise InstallError(done.stderr.strip() or f"it exited with code {done.returncode}")
    return done.returncode
