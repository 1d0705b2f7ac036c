"""From a file's bytes to its text."""

import codecs
import contextlib
import re

_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_SIGNATURES = {
    b"%PDF-": "a PDF",
    b"PK\x03\x04": "a ZIP archive, such as a .docx or .xlsx file",
    b"\xd0\xcf\x11\xe0": "an old or password-protected Office file",
    b"\x1f\x8b": "a gzip archive",
    b"\x89PNG": "a PNG image",
    b"\xff\xd8\xff": "a JPEG image",
}
# Nearly any bytes pass for Windows-1252. A sign inside a word shows UTF-8 or a DOS or Mac code
# page, and many whole words outside ASCII show Cyrillic, Greek or CJK.
_MISPLACED = re.compile("\ufffd|Ã[\xa1-¿]|[a-z][‚ƒ„ˆ‰ŠŒŽ˜Ÿ]|[‡ˆ˜][a-z]")
_FOREIGN_WORD = re.compile("[^\0-\x7f\xa0–—…•]{3,}")
_SAMPLE_CHARACTERS = 500_000
_MOST_MIXED_LINES = 20_000
_SAVE = "Save it as UTF-8"


class Unreadable(Exception):
    """Its text goes after the file's name: "it is encrypted. Save a copy without a password"."""


def recognise(data: bytes) -> str | None:
    return next((kind for start, kind in _SIGNATURES.items() if data.startswith(start)), None)


def decode(data: bytes, declared: str = "") -> str:
    """Text with no BOM and with plain line ends. `declared` counts only if it is not Unicode."""
    if kind := recognise(data):
        raise Unreadable(f"it is {kind}, and not text. Give it the right extension")
    if wide := _wide_encoding(data):
        try:
            text = data.decode(wide)
        except UnicodeError:
            raise Unreadable(f"it is {wide.upper()} text that is damaged. {_SAVE}") from None
    else:
        text = _narrow(data.removeprefix(codecs.BOM_UTF8), declared)
    # DOS ends a file with Ctrl-Z, and some exports pad it with NULs.
    text = text.lstrip("\ufeff").rstrip("\x1a\0")
    if "\0" in text:
        raise Unreadable(f"it holds NUL bytes, so it is binary or mixes encodings. {_SAVE}")
    return text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")


def _wide_encoding(data: bytes) -> str | None:
    for mark, encoding in _MARKS.items():
        if data.startswith(mark):
            return encoding
    start = data[:2000].rstrip(b"\0")
    even, odd = start[::2].count(0), start[1::2].count(0)
    if max(even, odd) > len(start) / 5 and min(even, odd) <= max(even, odd) / 10:
        return "utf-16-be" if even > odd else "utf-16-le"
    return None


def _narrow(data: bytes, declared: str) -> str:
    with contextlib.suppress(UnicodeError):
        return data.decode()
    with contextlib.suppress(UnicodeError, LookupError):
        name = codecs.lookup(declared).name
        if not name.startswith("utf") and name != "iso8859-1":  # That one means Windows-1252.
            return data.decode(name)
    text = data.decode("cp1252", "replace")
    if not data.decode(errors="ignore").isascii() and data.count(b"\n") < _MOST_MIXED_LINES:
        return _mixed(data)
    _check_western(text[:_SAMPLE_CHARACTERS])
    return text


def _mixed(data: bytes) -> str:
    """A file that two programs wrote to may have lines in UTF-8 among the others."""
    lines, guessed = [], []
    for line in data.split(b"\n"):
        try:
            lines.append(line.decode())
            guessed.append("")
        except UnicodeError:
            lines.append(line.decode("cp1252", "replace"))
            guessed.append(lines[-1])
    _check_western("\n".join(guessed)[:_SAMPLE_CHARACTERS])
    return "\n".join(lines)


def _check_western(text: str) -> None:
    outside_ascii = len(text) - len(text.encode("ascii", "ignore"))
    foreign = sum(map(len, _FOREIGN_WORD.findall(text))) > max(outside_ascii * 2 / 3, 8)
    if found := (_FOREIGN_WORD if foreign else _MISPLACED).search(text):
        line = text.count("\n", 0, found.start()) + 1
        raise Unreadable(f"line {line} is not in UTF-8, UTF-16 or Windows-1252. {_SAVE}")
