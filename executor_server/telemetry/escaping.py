"""Keeps users' text from forging a log line or sending commands to a terminal."""

import logging
import re
import textwrap

_CONTROLS = r"\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff"


def printable(text: str, *, one_line: bool = False) -> str:
    """Writes control characters as escapes, such as `\\x1b`."""
    pattern = f"[\n{_CONTROLS}]" if one_line else f"(?!\r\n)[{_CONTROLS}]"
    return re.sub(pattern, lambda found: ascii(found[0])[1:-1], text)


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = f"toolcell: {printable(record.getMessage(), one_line=True)}"
        if not record.exc_info:
            return line
        traceback = printable(self.formatException(record.exc_info))
        return f"{line}\n{textwrap.indent(traceback, '  | ')}"


def log_to_stderr() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter())
    logging.basicConfig(handlers=[handler])
