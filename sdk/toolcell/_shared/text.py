"""From a file's bytes to its text, and from a Markdown code block to its content."""

import codecs
import re

from .errors import InvalidArgumentError

_OPENING_FENCE = re.compile(r"\s*+(`{3,}+|~{3,}+)[ \t]*+[\w+#./-]*+[ \t]*+\r?\n")

_ENCODINGS = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
_ENCODINGS += ["cp1252", "cp1254", "gb18030"]
# chardet can take a short Western text, such as "café,3 €", for one of these. So they are
# candidates only for a file with several runs of non-ASCII bytes, as any text in their scripts has.
_OTHER_SCRIPTS = ["cp1251", "koi8-r", "cp1253", "cp1255", "cp1256", "cp874"]
_OTHER_SCRIPTS += ["big5", "cp932", "euc-jp", "cp949"]
_NON_ASCII_RUNS = re.compile(rb"(?s)(?>.*?[\x80-\xff]{3}){3}")


def decode_text(data: bytes, origin: object, encoding: str | None = None) -> str:
    """Decodes UTF-8, or UTF-16 with a byte order mark, unless `encoding` names another."""
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return data.decode(encoding or ("utf-16" if wide else "utf-8-sig"))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        problem = "is damaged UTF-16" if wide else f"is not UTF-8 (line {line})"
        raise InvalidArgumentError(f"{origin} {problem}. Save it as UTF-8.") from None


def detect_encoding(data: bytes, declared: str = "") -> str | None:
    """chardet's choice among the encodings that people save, and the one that markup `declared`."""
    import chardet
    from chardet.registry import lookup_encoding

    candidates = _ENCODINGS + (_OTHER_SCRIPTS if _NON_ASCII_RUNS.match(data) else [])
    return chardet.detect(
        data,
        max_bytes=len(data) + 1,
        include_encodings=[*candidates, lookup_encoding(declared) or "utf-8"],
        prefer_superset=True,
        compat_names=False,
    )["encoding"]


def unfenced(text: str, *, keep_line_numbers: bool = False) -> str:
    """Without the Markdown fence that was copied with it, if it starts with one."""
    if not (opening := _OPENING_FENCE.match(text)):
        return text
    body = text[opening.end() :].rstrip().removesuffix(opening[1]).rstrip(" \t")
    return "\n" * opening[0].count("\n") + body if keep_line_numbers else body
