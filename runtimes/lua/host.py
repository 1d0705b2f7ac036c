"""What Lua cannot do alone. Only bytes and numbers go in and out, and nothing is raised."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import os
import stat

from cellkit.parent import call_tool

TYPE_CHECKING = False  # Importing `typing` would make every fork slower.
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

Values = tuple[bytes | float, ...]

_MODES = {stat.S_IFREG: b"file", stat.S_IFDIR: b"directory", stat.S_IFIFO: b"named pipe"}


def _call_tool(name: bytes, input: bytes) -> Values:
    kind, body = call_tool(name.decode(errors="replace"), input)
    return kind.encode(), body


def _request(description: bytes, body: bytes) -> Values:
    import http_client

    return http_client.request(description, body)


def _execute(command: bytes) -> Values:
    """As C's `system`, which would ignore SIGINT while it waits."""
    arguments = [b"sh", b"-c", command]
    child = os.posix_spawn("/bin/sh", arguments, os.environ, setsigdef=[_signal.SIGPIPE])
    return (os.waitpid(child, 0)[1],)


def abandon_wait(frame: Any) -> None:
    """For a signal handler: raises if `frame` belongs to a service that waits for a peer."""
    while frame:
        if frame.f_code in (_call_tool.__code__, _request.__code__):
            raise KeyboardInterrupt
        frame = frame.f_back


def _names(folder: bytes) -> Values:
    return (b"/".join(sorted(os.listdir(folder))),)


def _attributes(path: bytes) -> Values:
    facts = os.stat(path)
    return _MODES.get(stat.S_IFMT(facts.st_mode), b"other"), facts.st_size, int(facts.st_mtime)


def _math(name: str) -> Callable[..., Values]:
    def function(x: float, *more: float) -> Values:
        import math

        try:
            result = getattr(math, name)(x, *map(int, more))
        except OverflowError:  # C gives an infinity.
            result = math.inf if name == "cosh" else math.copysign(math.inf, x)
        return result if isinstance(result, tuple) else (result,)

    return function


SERVICES: dict[bytes, Callable[..., Values | None]] = {
    **{name.encode(): _math(name) for name in ("cosh", "sinh", "tanh", "frexp", "ldexp")},
    b"call_tool": _call_tool,
    b"request": _request,
    b"execute": _execute,
    b"attributes": _attributes,
    b"dir": _names,
    b"mkdir": os.mkdir,
    b"rmdir": os.rmdir,
    b"chdir": os.chdir,
    b"currentdir": lambda: (os.getcwdb(),),
}


def serve(service: bytes, *arguments: bytes) -> Values:
    """Returns true and the service's values, or false and a message."""
    # A peer that disconnects must cause an error, and not kill the process with SIGPIPE.
    _signal.signal(_signal.SIGPIPE, _signal.SIG_IGN)
    try:
        return True, *(SERVICES[service](*arguments) or ())
    except BaseException as error:
        message = getattr(error, "strerror", None) or str(error) or type(error).__name__
        return False, message.encode(errors="replace")
    finally:
        _signal.signal(_signal.SIGPIPE, _signal.SIG_DFL)
