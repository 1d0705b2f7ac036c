"""From a file's bytes to its text, and from a Markdown code block to its content."""

import codecs
import contextlib
import itertools
import re

from .errors import InvalidArgumentError

_OPENING_FENCE = re.compile(r"\s*+(`{3,}+|~{3,}+)[ \t]*+[\w+#./-]*+[ \t]*+\r?\n")

_SAMPLE_LINES = 2000
_WIDE_ENCODINGS = ["utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be"]
# With only a few different non-ASCII bytes, chardet cannot tell one alphabet from another, and
# reads "£3" as the Polish "Ł3". It is then offered only the likely encodings.
_MIN_DISTINCT_BYTES = 5
_LIKELY_ENCODINGS = ["cp1252", "cp1254", "gb18030"]
_OTHER_ENCODINGS = [
    *("cp1250", "cp1251", "cp1253", "cp1255", "cp1256", "cp1257", "cp874", "koi8-r", "koi8-u"),
    *("big5hkscs", "cp932", "cp949", "euc_jis_2004", "cp850", "mac-roman"),
]
# A list of names from several Western languages fits none of chardet's models well, and would
# narrowly lose to a Polish or Baltic encoding. Turkish differs from Western in only six letters.
_BONUS: dict[str | None, float] = {"cp1252": 0.02, "cp1254": 0.015}
# How UTF-8, DOS and Mac text looks when it is misread as Windows-1252, such as "cafÃ©" or "cafŽ".
_MOJIBAKE = re.compile("Ã[\xa1-¿]|[a-z][‚ƒ„ˆ‰ŠŒŽ˜Ÿ]|[‡ˆ˜][a-z]")


def decode_text(
    data: bytes,
    origin: object,
    *,
    strict: bool = True,
    declared: str = "",
    notes: list[str] | None = None,
) -> str:
    """Decodes UTF-8, or UTF-16 with a byte order mark, as Windows editors save it.

    If `strict`, anything else is refused, naming the line. Otherwise it is read in the `declared`
    encoding or, failing that, in the one that chardet guesses, which is named in `notes`.
    """
    if not strict and b"\0" in data.rstrip(b"\0"):
        # This comes first because UTF-16 with no byte order mark can also be valid UTF-8.
        with contextlib.suppress(UnicodeError):
            return data.decode(_detect(data, _WIDE_ENCODINGS))
        raise InvalidArgumentError(
            f"{origin} holds NUL bytes, so it is binary, or damaged UTF-16. Save it as UTF-8."
        )
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return data.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
    if not strict and not wide:
        data = data.removeprefix(codecs.BOM_UTF8)
        with contextlib.suppress(UnicodeError, LookupError):
            return data.decode(declared)
        with contextlib.suppress(UnicodeError):
            return _decode_legacy(data, [] if notes is None else notes)
    raise InvalidArgumentError(f"{origin} is not UTF-8 (line {line}). Save it as UTF-8.")


def _detect(sample: bytes, candidates: list[str]) -> str:
    import chardet

    results = chardet.detect_all(
        sample,
        ignore_threshold=True,
        include_encodings=candidates,
        no_match_encoding="cp1252" if "cp1252" in candidates else None,
        compat_names=False,
    )
    best = max(results, key=lambda each: each["confidence"] + _BONUS.get(each["encoding"], 0))
    if not best["encoding"]:
        raise UnicodeError("no encoding fits")
    return best["encoding"]


def _is_utf8(line: bytes) -> bool:
    return line.isascii() or line.decode(errors="ignore").encode() == line


def _is_mostly_utf8(data: bytes) -> bool:
    """Whether it has more valid non-ASCII characters than invalid bytes."""
    valid = data.decode(errors="ignore")
    return len(valid) - len(valid.encode("ascii", "ignore")) > len(data) - len(valid.encode())


def _decode_legacy(data: bytes, notes: list[str]) -> str:
    # chardet scores only the start of its input, so it is given just the lines that need it,
    # without the padding and colour codes that it would take for binary data. The line ends
    # around them keep it from seeing a file signature or half a character.
    lines = data.splitlines(keepends=True)
    legacy = itertools.islice(itertools.filterfalse(_is_utf8, lines), _SAMPLE_LINES)
    sample = b"\n%b\n" % b"".join(legacy).translate(None, b"\0\x1a\x1b")
    enough = sum(byte in sample for byte in range(128, 256)) >= _MIN_DISTINCT_BYTES
    encoding = _detect(sample, _LIKELY_ENCODINGS + (_OTHER_ENCODINGS if enough else []))
    western = encoding in ("cp1252", "cp1254")
    if western and _MOJIBAKE.search(sample.decode(encoding)):
        raise UnicodeError("the guess is wrong")
    if _is_mostly_utf8(sample if western else data):
        raise UnicodeError("it is UTF-8 with a few damaged bytes")
    notes.append(f"It is not UTF-8. Its encoding was guessed to be {encoding}.")
    if western and not data.decode(errors="ignore").isascii():
        # A log that two programs wrote to may have some lines in UTF-8.
        return "".join(line.decode("utf-8" if _is_utf8(line) else encoding) for line in lines)
    return data.decode(encoding)


def unfenced(text: str, *, keep_line_numbers: bool = False) -> str:
    """Without the Markdown fence that was copied with it, if it starts with one."""
    if not (opening := _OPENING_FENCE.match(text)):
        return text
    body = text[opening.end() :].rstrip().removesuffix(opening[1]).rstrip(" \t")
    return "\n" * opening[0].count("\n") + body if keep_line_numbers else body
