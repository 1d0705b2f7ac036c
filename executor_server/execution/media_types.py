"""The media type of a file that a tool made: by its name, or else by its content."""

import codecs
import functools
import mimetypes
import posixpath

_OFFICE = "application/vnd.openxmlformats-officedocument"
# What Python's table lacks, or has only in some versions.
_BY_EXTENSION = {
    ".docx": f"{_OFFICE}.wordprocessingml.document",
    ".gz": "application/gzip",
    ".js": "text/javascript",
    ".jsonl": "application/jsonl",
    ".md": "text/markdown",
    ".parquet": "application/vnd.apache.parquet",
    ".pptx": f"{_OFFICE}.presentationml.presentation",
    ".toml": "application/toml",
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


def media_type(name: str, content: bytes) -> str:
    if known := _table().get(posixpath.splitext(name)[1].lower()):
        return known
    for start, kind in _BY_START.items():
        if content.startswith(start):
            return kind
    try:
        is_text = "\0" not in codecs.getincrementaldecoder("utf-8")().decode(content[:4096])
    except UnicodeDecodeError:
        is_text = False
    return "text/plain" if is_text else "application/octet-stream"
