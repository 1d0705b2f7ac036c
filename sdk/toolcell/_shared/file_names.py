"""Names for files that must not replace each other."""

import itertools
import posixpath
from collections.abc import Container


def unused_name(name: str, taken: Container[str]) -> str:
    stem, suffix = posixpath.splitext(name)
    numbered = (f"{stem}-{number}{suffix}" for number in itertools.count(1))
    return next(each for each in itertools.chain([name], numbered) if each not in taken)
