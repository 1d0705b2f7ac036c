"""The text of a PDF."""

import io
import logging
import logging.handlers
from collections.abc import Iterator

from .text import Unreadable


def read_pdf(data: bytes, notes: list[str]) -> Iterator[str]:
    import pypdf

    if b"%PDF-" not in data[:1024]:
        raise Unreadable("it is not a PDF. Give it the right extension, or get a new copy")
    # pypdf reads what it can of a damaged page, and only logs the rest.
    warnings = logging.handlers.BufferingHandler(1_000_000)
    logging.getLogger("pypdf").addHandler(warnings)
    scanned = damaged = found = False
    try:
        reader = pypdf.PdfReader(io.BytesIO(data))
        # A PDF that only restricts printing or copying opens with no password.
        if reader.is_encrypted and not reader.decrypt(""):
            raise Unreadable("it is encrypted. Save a copy without a password")
        for number, page in enumerate(reader.pages, 1):
            warnings.flush()
            text = page.extract_text().strip()
            if any(each.name == "pypdf.filters" or not text for each in warnings.buffer):
                damaged = True
                notes.append(f"Page {number} is damaged, and text may be missing.")
            elif not text and page.images.keys():
                scanned = True
                notes.append(f"Page {number} is an image with no text.")
            if text:
                found = True
                yield f"{text}\n\n"
    except pypdf.errors.LimitReachedError:
        raise Unreadable("its content expands without bound. Get a new copy") from None
    if damaged and not found:
        raise Unreadable("it is damaged: no page can be read. Get a new copy")
    if scanned and not found:
        raise Unreadable("it is scanned: its pages are images with no text. Run OCR on it first")
