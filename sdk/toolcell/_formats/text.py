"""A document's text, and the error that every reader raises."""

from .._shared.errors import InvalidArgumentError
from .._shared.text import decode_text, detect_encoding

_SIGNATURES = {
    b"%PDF-": "a PDF",
    b"PK\x03\x04": "a ZIP archive, such as a .docx or .xlsx file",
    b"\xd0\xcf\x11\xe0": "an old or password-protected Office file",
    b"\x1f\x8b": "a gzip archive",
    b"\x89PNG": "a PNG image",
    b"\xff\xd8\xff": "a JPEG image",
}


class Unreadable(Exception):
    """Its text goes after the file's name: "it is encrypted. Save a copy without a password"."""


def recognise(data: bytes) -> str | None:
    return next((kind for start, kind in _SIGNATURES.items() if data.startswith(start)), None)


def decode(data: bytes, notes: list[str] | None = None, declared: str = "") -> str:
    """Text with no BOM and with plain line ends. A guessed encoding is named in `notes`."""
    if kind := recognise(data):
        raise Unreadable(f"it is {kind}, and not text. Give it the right extension")
    encoding = detect_encoding(data, declared) or "utf-8"
    if notes is not None and not (declared or encoding.startswith("utf") or data.isascii()):
        notes.append(f"It is not UTF-8. Its encoding was guessed to be {encoding}.")
    try:
        text = decode_text(data, "it", encoding)
    except InvalidArgumentError as error:
        raise Unreadable(str(error).removesuffix(".")) from None
    # DOS ends a file with Ctrl-Z, and some exports pad it with NULs.
    text = text.lstrip("\ufeff").rstrip("\x1a\0")
    if "\0" in text:
        raise Unreadable("it holds NUL bytes, so it is binary or mixes encodings. Save it as UTF-8")
    return text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
