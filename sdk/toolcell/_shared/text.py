"""From a file's bytes to its text, and from a Markdown code block to its content."""

import codecs
import re

from .errors import InvalidArgumentError

_OPENING_FENCE = re.compile(r"\s*+(`{3,}+|~{3,}+)[ \t]*+[\w+#./-]*+[ \t]*+\r?\n")


def decode_text(data: bytes, origin: object) -> str:
    """UTF-8, or UTF-16 with a byte order mark, as Windows editors save it."""
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return data.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InvalidArgumentError(
            f"{origin} is not UTF-8 (line {line}). Save it as UTF-8."
        ) from None


def unfenced(text: str, *, keep_line_numbers: bool = False) -> str:
    """Without the Markdown fence that was copied with it, if it starts with one."""
    if not (opening := _OPENING_FENCE.match(text)):
        return text
    body = text[opening.end() :].rstrip().removesuffix(opening[1]).rstrip(" \t")
    return "\n" * opening[0].count("\n") + body if keep_line_numbers else body
