"""The media type of a file that a tool made: by its name, or else by its content."""

import codecs
import functools
import mimetypes
import posixpath

_OFFICE = "application/vnd.openxmlformats-officedocument"
# What Python's table lacks, has under an unregistered name, or has only in some versions.
_BY_EXTENSION = {
    **dict.fromkeys((".aif", ".aifc", ".aiff"), "audio/aiff"),
    **dict.fromkeys((".ogg", ".oga", ".opus"), "audio/ogg"),
    **dict.fromkeys((".p12", ".pfx"), "application/pkcs12"),
    **dict.fromkeys((".js", ".mjs"), "text/javascript"),
    **dict.fromkeys((".sgm", ".sgml"), "text/sgml"),
    ".avi": "video/vnd.avi",
    ".bmp": "image/bmp",
    ".docx": f"{_OFFICE}.wordprocessingml.document",
    ".epub": "application/epub+zip",
    ".flac": "audio/flac",
    ".geojson": "application/geo+json",
    ".gz": "application/gzip",
    ".ics": "text/calendar",
    ".jsonl": "application/jsonl",
    ".m4a": "audio/mp4",
    ".md": "text/markdown",
    ".parquet": "application/vnd.apache.parquet",
    ".pptx": f"{_OFFICE}.presentationml.presentation",
    ".rtf": "application/rtf",
    ".sql": "application/sql",
    ".sqlite": "application/vnd.sqlite3",
    ".toml": "application/toml",
    ".vcf": "text/vcard",
    ".wav": "audio/wav",
    ".webp": "image/webp",
    ".xlsx": f"{_OFFICE}.spreadsheetml.sheet",
    ".yaml": "application/yaml",
    ".yml": "application/yaml",
}
_BY_START = {
    b"\x89PNG\r\n": "image/png",
    b"\xff\xd8\xff": "image/jpeg",
    b"GIF89a": "image/gif",
    b"%PDF-": "application/pdf",
}


@functools.cache
def _table() -> dict[str, str]:
    # A new instance leaves out the host's own files, so every server answers alike.
    return mimetypes.MimeTypes().types_map[True] | _BY_EXTENSION


def media_type_of_name(name: str) -> str | None:
    return _table().get(posixpath.splitext(name)[1].lower())


def media_type(name: str, content: bytes) -> str:
    if known := media_type_of_name(name):
        return known
    for start, kind in _BY_START.items():
        if content.startswith(start):
            return kind
    try:
        is_text = "\0" not in codecs.getincrementaldecoder("utf-8")().decode(content[:4096])
    except UnicodeDecodeError:
        is_text = False
    return "text/plain" if is_text else "application/octet-stream"
