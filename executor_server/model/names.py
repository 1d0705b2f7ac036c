"""The names of tools, and of the functions that stand in for them."""

import re

from toolcell import InvalidArgumentError

_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,127}")


def check_tool_name(name: str) -> str:
    if not _NAME.fullmatch(name):
        raise InvalidArgumentError(
            f'the tool name {name[:200]!r} must be 1 to 128 letters, digits, "_", "-" and ".".'
        )
    return name
