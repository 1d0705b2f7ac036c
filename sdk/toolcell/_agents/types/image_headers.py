"""An image's type and size, from its header. Images are untrusted, so none is decoded."""

import struct
from typing import NamedTuple

# The JPEG segments that give a frame's size.
_FRAMES = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
MAX_JPEG_SEGMENTS = 1000


class ImageHeader(NamedTuple):
    media_type: str
    width: int
    height: int


def read_header(data: bytes) -> ImageHeader | None:
    """None unless it is one of the four types that providers take."""
    try:
        if data.startswith(b"\x89PNG\r\n\x1a\n") and data.rfind(b"IEND") > 0:
            return ImageHeader("image/png", *struct.unpack_from(">II", data, 16))
        # OpenAI refuses an animated GIF, which has this extension block.
        if data.startswith((b"GIF87a", b"GIF89a")) and b"NETSCAPE2.0" not in data[:4096]:
            return ImageHeader("image/gif", *struct.unpack_from("<HH", data, 6))
        if data.startswith(b"\xff\xd8\xff"):
            return _jpeg(data)
        if data.startswith(b"RIFF") and data[8:12] == b"WEBP":
            return ImageHeader("image/webp", *_webp_size(data))
    except struct.error:
        pass
    return None


def _jpeg(data: bytes) -> ImageHeader | None:
    at = 2
    for _ in range(MAX_JPEG_SEGMENTS):
        kind, length = struct.unpack_from(">xBH", data, at)
        if kind in _FRAMES:
            height, width = struct.unpack_from(">HH", data, at + 5)
            return ImageHeader("image/jpeg", width, height)
        at += 1 if kind == 0xFF else 2 + length  # 0xFF is padding.
    return None


def _webp_size(data: bytes) -> tuple[int, int]:
    if data[12:16] == b"VP8L":
        (bits,) = struct.unpack_from("<I", data, 21)
        return (bits & 0x3FFF) + 1, (bits >> 14 & 0x3FFF) + 1
    if data[12:16] == b"VP8X":
        width, height = struct.unpack_from("3s3s", data, 24)
        return int.from_bytes(width, "little") + 1, int.from_bytes(height, "little") + 1
    width, height = struct.unpack_from("<HH", data, 26)
    return width & 0x3FFF, height & 0x3FFF
