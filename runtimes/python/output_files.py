"""Writes what a program shows to numbered files, so that their names give their order."""

import os

WORK = os.environ["TOOLCELL_SCRATCH"] + "/work/"
# By media type, the best first.
SUFFIXES = {
    "image/png": "png",
    "image/jpeg": "jpg",
    "image/gif": "gif",
    "image/webp": "webp",
    "image/svg+xml": "svg",
    "application/pdf": "pdf",
    "text/html": "html",
    "text/markdown": "md",
}

count = 0
latest = ""


def write(media_type: str, content: bytes | memoryview) -> str:
    """Returns the file's path."""
    global count, latest
    count += 1
    while any(os.path.lexists(f"{WORK}figure_{count}.{each}") for each in SUFFIXES.values()):
        count += 1
    latest = f"figure_{count}.{SUFFIXES[media_type]}"
    with open(WORK + latest, "wb") as file:
        file.write(content)
    return WORK + latest
