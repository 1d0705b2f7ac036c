"""The paths of this cell's folders. They differ from the usual ones only on `confined`."""

import os

SCRATCH = os.environ.get("TOOLCELL_SCRATCH", "/scratch")


def relocate(word: str, base: str) -> str:
    """Puts `base` before each path in `word` that starts with /scratch or /cell."""
    import re

    # A path may follow a short option, as in -I/cell/runtime.
    start = r"(?<![\w./-])(-[A-Za-z])?(?=/(scratch|cell)(?![\w.-]))"
    return re.sub(start, lambda found: found[0] + base, word)
