"""The conformance table. Each case's docstring says what a runtime's program for it does."""

from ..case import Case
from . import environment, lifetime, sessions, source, tool_calls, values

CASES = [
    each
    for module in (values, source, lifetime, environment, tool_calls, sessions)
    for each in vars(module).values()
    if isinstance(each, Case)
]
# The cases that the `confined` back end cannot meet in any language, and why.
NOT_ON_CONFINED = {"temporary_files": "it has $TMPDIR, but no /tmp or /dev/shm of its own"}
