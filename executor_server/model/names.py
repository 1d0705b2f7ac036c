"""The names of tools, of the functions that stand in for them, and of sessions."""

import re

from toolcell import InvalidArgumentError, NotFoundError

NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,127}")
# For a character class: the controls, spaces and invisible marks that are not ASCII. They are
# listed, since Unicode's categories differ from one version of Python or JavaScript to the next.
INVISIBLE = r"\x7f-\xa0\xad\u061c\u1680\u180e\u2000-\u200f\u2028-\u202f\u205f-\u206f\u3000\ufeff"


def is_name(text: str) -> bool:
    return bool(NAME.fullmatch(text))


def check_tool_name(name: str) -> str:
    return _check_name("tool", name)


def check_session_name(name: str) -> str:
    return _check_name("session", name)


def missing_session(name: str) -> NotFoundError:
    return NotFoundError(
        f'there is no session "{name}". It may have been deleted, or have expired. Open it again.'
    )


def _check_name(kind: str, name: str) -> str:
    if not is_name(name):
        raise InvalidArgumentError(
            f'the {kind} name {name[:200]!r} must be 1 to 128 letters, digits, "_", "-" and ".", '
            'and cannot begin with "-" or ".".'
        )
    return name
