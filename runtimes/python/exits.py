"""The parts of Python's shutdown that matter to a tool. The full shutdown is too slow."""

import atexit
import select
import sys

_SPARE_DESCRIPTORS = range(4, 64)
_ALL_CLOSED = [(descriptor, select.POLLNVAL) for descriptor in _SPARE_DESCRIPTORS]

_stdout = sys.stdout  # A script may replace it while it holds text.
_descriptors = select.poll()
for _descriptor in _SPARE_DESCRIPTORS:
    _descriptors.register(_descriptor, 0)


def exit_code(stop: SystemExit) -> int:
    if stop.code is None or isinstance(stop.code, int):
        return (stop.code or 0) & 0xFF
    print(stop.code, file=sys.stderr)
    return 1


def has_open_files() -> bool:
    """One system call: with no events asked for, `poll` lists the descriptors that are closed."""
    return _descriptors.poll(0) != _ALL_CLOSED


def finish(script: bool) -> None:
    """Do the parts of a normal exit that a tool relies on, without tearing Python down."""
    if script and (threading := sys.modules.get("threading")):
        threading._shutdown()
    atexit._run_exitfuncs()
    flush()


def flush() -> None:
    files = []
    if has_open_files():
        # The tool left a file open, perhaps with data in its buffer.
        import gc
        import io

        files = [item for item in gc.get_objects() if issubclass(type(item), io.IOBase)]
    for stream in (*files, sys.stdout, sys.stderr, _stdout):
        try:  # noqa: SIM105
            stream.flush()
        except Exception:
            pass
