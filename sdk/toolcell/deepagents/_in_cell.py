"""The sandbox's half. Each step carries this source, so it may use only the standard library."""

import contextlib
import errno
import os
import select
import shutil
import signal
import stat
import subprocess
import sys
from collections.abc import Callable
from typing import Any

WORK = "/mnt/data"

_MAX_CAPTURE = 6 << 20
_MAX_NAMES = 20
# The command comes on stdin, since an argument can hold only 128 KiB.
_BASH = ("bash", "-c", 'eval "$(</dev/stdin)" </dev/null')
_CODES = {
    errno.ENOENT: "file_not_found",
    errno.EACCES: "permission_denied",
    errno.EPERM: "permission_denied",
    errno.EROFS: "permission_denied",
    errno.EISDIR: "is_directory",
    errno.ENOTDIR: "invalid_path",
    errno.ENAMETOOLONG: "invalid_path",
    errno.ELOOP: "invalid_path",
}


def step(variables: dict[str, Any], operation: str, *arguments: str) -> dict[str, Any]:
    """Performs an operation, and says which temporary files an earlier cell had."""
    state = variables.setdefault("_deepagents", {"temporary": [], "lost": []})
    # A session's variables move to its next cell, and what a module holds does not.
    if (own := vars(sys).get("_deepagents")) is None:
        own = vars(sys)["_deepagents"] = _temporary_files()
        state["lost"] = [*state["temporary"], *state["lost"]][:_MAX_NAMES]
    try:
        reply = {"value": globals()[operation](*arguments)}
    except OSError as error:
        reply = {"error": _CODES.get(error.errno or 0, error.strerror)}
    finally:
        state["temporary"] = sorted(_temporary_files() - own)[:_MAX_NAMES]
    reply["lost"] = state["lost"]
    if operation == "run":  # Its caller passes them on to the model.
        state["lost"] = []
    return reply


def _temporary_files() -> set[str]:
    found = set()
    for folder in ("/tmp", "/dev/shm", os.path.expanduser("~")):
        with contextlib.suppress(OSError):
            found |= {f"{folder}/{name}" for name in os.listdir(folder) if name[0] != "."}
    return {os.fsencode(path).decode(errors="replace") for path in found}


def list_root() -> list[str] | None:
    """None if the cell has no link to its working directory."""
    work = os.path.realpath(os.environ["TOOLCELL_SCRATCH"] + "/work")
    return os.listdir("/") if os.path.realpath(WORK) == work else None


def run(command: str) -> int:
    """The output goes to the step's log, which outlasts a timeout."""
    with open(1, "wb", closefd=False) as log:
        return _bash(command, WORK, log.write)


def capture(command: str) -> tuple[int, str]:
    """For output that is parsed, and so must be whole."""
    output = bytearray()

    def add(data: bytes) -> None:
        output.extend(data)
        if len(output) > _MAX_CAPTURE:
            raise OSError(errno.EFBIG, f"the result is over {_MAX_CAPTURE >> 20} MiB. Ask for less")

    # Not in the working directory, where `python3 -c` would import an agent's json.py.
    return _bash(command, "/", add), output.decode(errors="replace")


def _bash(command: str, folder: str, write: Callable[[bytes], object]) -> int:
    with subprocess.Popen(
        _BASH,
        cwd=folder,
        env=os.environ | {"PWD": folder},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,
    ) as shell:
        assert shell.stdin and shell.stdout
        try:
            with shell.stdin:
                shell.stdin.write(command.encode())
            _copy_output(shell, shell.stdout.fileno(), write)
            code = shell.wait()
        except BaseException:  # A timeout is a KeyboardInterrupt.
            with contextlib.suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)
            raise
    return code if code >= 0 else 128 - code


def _copy_output(
    shell: "subprocess.Popen[bytes]", pipe: int, write: Callable[[bytes], object]
) -> None:
    """Until the shell ends, even if a background process still has the pipe."""
    poller, has_ended = select.poll(), False
    poller.register(pipe, select.POLLIN)
    while not has_ended:
        has_ended = shell.poll() is not None
        if poller.poll(0 if has_ended else 20):
            if not (data := os.read(pipe, 1 << 20)):
                return
            write(data)
    if not any(events & select.POLLHUP for _, events in poller.poll(0)):
        # With no reader, that process would die when it next printed.
        subprocess.Popen(["cat"], stdin=pipe, stdout=subprocess.DEVNULL, start_new_session=True)


def place(staged: str, path: str) -> None:
    """Moves an upload into place. A file that it replaces keeps its mode and its symbolic links."""
    staged, path = f"{WORK}/{staged}", os.path.realpath(path)
    try:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        if os.path.exists(path):
            os.close(os.open(path, os.O_WRONLY | os.O_NONBLOCK))  # Renaming ignores its mode.
            shutil.copymode(path, staged)
        shutil.move(staged, path)
    except FileExistsError:
        raise OSError(errno.ENOTDIR, "") from None
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.remove(staged)


def expose(staged: str, path: str) -> str:
    """The file's name in the working directory, which is `staged` if it had to be put there."""
    path, work = os.path.realpath(path), os.path.realpath(WORK)
    if not stat.S_ISREG(mode := os.stat(path).st_mode):
        raise OSError(errno.EISDIR if stat.S_ISDIR(mode) else errno.ENOTDIR, "")
    open(path, "rb").close()
    if path.startswith(f"{work}/"):
        return os.path.relpath(path, work)
    try:
        shutil.copyfile(path, f"{work}/{staged}")
    except BaseException:
        with contextlib.suppress(FileNotFoundError):
            os.remove(f"{work}/{staged}")
        raise
    return staged
