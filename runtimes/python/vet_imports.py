"""The runtime's `vet` command: prints the names that a parent can load with no effect on calls.

Each is imported in a process that is then thrown away. One fails if it does anything that cannot be
hidden from the programs that do not import it, or repeated for those that do.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import _thread
import builtins
import ctypes
import gc
import os
import sys
from itertools import takewhile

import exits
import import_hooks
import warm_imports
from import_recorder import ImportRecorder

TYPE_CHECKING = False  # Libraries must find loaded only what they would in a parent.
if TYPE_CHECKING:
    from typing import Any, NoReturn

_MAX_SECONDS = 20
_OUTPUT = os.environ["TOOLCELL_SCRATCH"] + "/home/vet-output"
_RECORDER = ImportRecorder.__module__
_ROUTINES = (type(lambda: 0), type(len), type, property, classmethod, staticmethod)


def _package(name: str) -> str:
    return name.partition(".")[0]


def _definitions(package: str) -> dict[str, Any]:
    """A package's public functions, classes and methods, and the settings of a few."""
    found: dict[str, Any] = {}
    for name, module in list(sys.modules.items()):
        if _package(name) != package or type(module) is not type(sys):
            continue
        for key, value in list(vars(module).items()):
            if _is_public_routine(key, value):
                found[f"{name}.{key}"] = value
                if isinstance(value, type) and vars(value).get("__module__") == name:
                    methods = (each for each in vars(value).items() if _is_public_routine(*each))
                    found |= {f"{name}.{key}.{method}": code for method, code in methods}
    top: Any = sys.modules.get(package)
    if package == "matplotlib" and (settings := getattr(top, "rcParams", None)):
        found["matplotlib.rcParams"] = repr({**dict.copy(settings), "backend": None})
    elif package == "numpy" and (generator := sys.modules.get("numpy.random")):
        _, key, position, *_ = generator.get_state()
        found["the state of numpy.random"] = key.tobytes(), position
    elif package == "random" and top:
        found["the state of random"] = top.getstate()
    elif package == "logging" and top:
        found["the root logger"] = top.root.level, len(top.root.handlers)
    return found


def _is_public_routine(key: str, value: object) -> bool:
    return issubclass(type(value), _ROUTINES) and (key.endswith("__") or not key.startswith("_"))


def _process_state() -> dict[str, object]:
    folders = (".", os.environ["TMPDIR"], os.environ["TOOLCELL_SCRATCH"] + "/shm")
    gc.collect()
    return {
        "prints": os.path.getsize(_OUTPUT),
        "starts a thread": (_thread._count(), _native_threads()),
        "keeps a file open": exits._descriptors.poll(0),
        "shares memory": [line for line in _read("/proc/self/maps") if " rw-s " in line],
        "writes a file": [sorted(os.listdir(each)) for each in folders if os.path.isdir(each)],
        "handles a signal": [_signal.getsignal(each) for each in range(1, 32)],
        "keeps the main module": sys.getrefcount(sys.modules["__main__"]),
        "sets a variable in C": _variables_in_c() - os.environb.keys(),
        "adds a built-in": sorted(vars(builtins)),
        "changes the interpreter's settings": [
            *(os.getcwd(), list(sys.path), sys.getrecursionlimit(), gc.get_threshold()),
            *(sys.stdin, sys.stdout, sys.stderr, sys.gettrace(), sys.getprofile()),
        ],
    }


def _variables_in_c() -> set[bytes]:
    entries: Any = ctypes.POINTER(ctypes.c_char_p).in_dll(ctypes.CDLL(None), "environ")
    return {entry.partition(b"=")[0] for entry in takewhile(bool, entries)}


def _native_threads() -> int:
    """jemalloc's, which pyarrow brings, is made to survive forks."""
    try:
        names = [_read(f"/proc/self/task/{each}/comm") for each in os.listdir("/proc/self/task")]
    except OSError:  # A confined cell may only `stat` it.
        return os.stat("/proc/self/task").st_nlink
    return sum(name != ["jemalloc_bg_thd"] for name in names)


def _read(path: str) -> list[str]:
    try:
        with open(path) as file:
            return file.read().splitlines()
    except OSError:
        return []


class Trial(ImportRecorder):
    """Reports each name on `verdicts`, and exits at the first that fails."""

    def __init__(self, verdicts: int) -> None:
        super().__init__()
        self._verdicts = verdicts
        self._snapshots: dict[str, dict[str, Any]] = {}
        self._variables = dict(os.environ)
        self._has_made_generator = False
        self._spy(os, "urandom", self._note_entropy)
        warm_imports.hide_frames(Trial.execute)
        sys.addaudithook(self._audit)

    def import_name(self, name: str) -> None:
        _signal.alarm(_MAX_SECONDS)
        before = _process_state()
        packages = set(map(_package, [*self._baseline, *self.hidden.modules]))
        for package in packages - self._snapshots.keys():
            self._snapshots[package] = _definitions(package)
        try:
            # Only the main module is shown a library's deprecation.
            exec("__import__(name)", {"__name__": "__main__", "name": name})
            super().import_name(name)
        except BaseException as error:
            self._refuse(f"raises {type(error).__name__}")
        if not warm_imports.is_installed(sys.modules.get(name)):
            self._refuse("is not an installed module")
        for package in set(map(_package, sys.modules)):
            self._compare(package)
        for what, state in _process_state().items():
            if state != before[what]:
                self._refuse(what)
        if self._has_made_generator:
            kind = sys.modules["numpy.random"].BitGenerator
            if sum(issubclass(type(each), kind) for each in gc.get_objects()) > 1:
                self._refuse("keeps a generator of numpy's")
            self._has_made_generator = False
        if not self._variables.items() <= dict(os.environ).items():
            self._refuse("changes a variable")
        os.write(self._verdicts, b"\n")

    def execute(self, name: str, import_: Any) -> Any:
        """A package may change itself while one of its modules loads, and at no other time."""
        package = _package(name)
        is_outermost = package not in map(_package, self.loading)
        if is_outermost:
            self._compare(package)
        try:
            return super().execute(name, import_)
        finally:
            if is_outermost:
                self._snapshots[package] = _definitions(package)

    def _compare(self, package: str) -> None:
        before = self._snapshots.get(package, {})
        for name, value in _definitions(package).items():
            was = before.get(name, None if name.rpartition(".")[0] in before else value)
            if isinstance(value, (str, tuple)):
                is_changed = value != was
            else:
                author = _package(getattr(value, "__module__", None) or package).lstrip("_")
                is_changed = value is not was and author not in (package.lstrip("_"), _RECORDER)
            if is_changed:
                self._refuse(f"changes {name}")

    def _note_entropy(self, size: int) -> None:
        # This is how numpy seeds a generator, which matters only if it is kept.
        is_for_numpy = sys._getframe(2).f_code.co_name == "getrandbits" and size == 16
        if is_for_numpy and "numpy.random" in sys.modules:
            self._has_made_generator |= self.loading[-1] != "numpy.random.mtrand"
        elif self.loading[-1] != "multiprocessing.process":  # The child renews its key.
            self._refuse(f"keeps random bytes, in {self.loading[-1]}")

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "mmap.__new__" and arguments[2] in (0, 2):
            self._refuse("shares memory")

    def _refuse(self, reason: str) -> NoReturn:
        os.write(self._verdicts, f"{reason}\n".encode())
        os._exit(0)


def try_names(names: list[str]) -> list[str]:
    """Why each fails, or "", up to the first that does."""
    read, write = os.pipe()
    if (child := os.fork()) == 0:
        output = os.open(_OUTPUT, os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
        os.dup2(output, 1)
        os.dup2(output, 2)
        Trial(write).load(names)
        os._exit(0)
    os.close(write)
    os.waitpid(child, 0)
    os.set_blocking(read, False)  # A process that a library started may still hold the pipe.
    with open(read, "rb", buffering=0) as pipe:
        verdicts = (pipe.read() or b"").decode().split("\n")[:-1]
    return verdicts if any(verdicts) else [*verdicts, "crashes or hangs"][: len(names)]


def main() -> None:
    del sys.path[0]
    import_hooks.install()
    warm_imports.note_folders()
    names = os.environ.pop("TOOLCELL_IMPORTS").split(",")
    while names:
        for reason in try_names(names):
            name = names.pop(0)
            if reason:
                print(f"{name} {reason}", file=sys.stderr)
            else:
                print(name)


if __name__ == "__main__":
    main()
