"""Turns everyday TypeScript into JavaScript by blanking its types, so that every line stays put.

It spares a new source the start of Deno's transpiler, and must behave as that one's output would.
So it parses a subset of the language, and gives up on all else. It checks the syntax of what it
erases. V8 checks the rest.
"""

from .statements import Statements
from .tokens import Unsure

# Beyond this, Deno is the quicker.
_MAX_SIZE = 48 * 1024


def erase(source: bytes) -> bytes | None:
    """None leaves the source to Deno, which may well accept it."""
    if len(source) > _MAX_SIZE:
        return None
    try:
        return Statements(source.decode()).program().encode()
    except (Unsure, RecursionError, UnicodeError):
        return None
