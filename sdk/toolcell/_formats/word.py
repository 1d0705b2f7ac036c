"""The text of a DOCX file.

python-docx's own `text` leaves out content controls, text boxes, tracked insertions and
footnotes, so this walks the elements that it has parsed.
"""

import io
import re
import zipfile
from collections.abc import Iterator
from typing import Any

from .tables import table
from .text import Unreadable, recognise

MAX_EXPANDED_BYTES = 256 * 2**20
_SPECIAL_CHARACTERS = {"tab": "\t", "br": "\n", "cr": "\n", "noBreakHyphen": "-"}
# Formatting, what a reviewer removed, and the second copy of a text box.
_SKIPPED = ("pPr", "rPr", "del", "moveFrom", "Fallback")
_EXTRA_PARTS = ("header", "footer", "footnotes", "endnotes")

Styles = dict[str, str]


def read_docx(data: bytes, notes: list[str]) -> Iterator[str]:
    import docx
    from docx.oxml.parser import parse_xml

    _check_archive(data)
    document = docx.Document(io.BytesIO(data))
    styles = {style.style_id: style.name or "" for style in document.styles}
    for block in _blocks(document.element.body, styles):
        yield f"{block}\n\n"
    seen = set()
    for link in document.part.rels.values():
        if (kind := link.reltype.rpartition("/")[2]) in _EXTRA_PARTS:
            text = "\n".join(_blocks(parse_xml(link.target_part.blob), {}))
            if text and text not in seen:
                seen.add(text)
                yield f"[{kind}] {text}\n\n"


def _check_archive(data: bytes) -> None:
    if not data.startswith(b"PK"):
        kind = recognise(data) or "not a DOCX file"
        raise Unreadable(f"it is {kind}. Save it as .docx, without a password")
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        # The stated sizes can be trusted, because zipfile stops reading a member at its size.
        if (size := sum(member.file_size for member in archive.infolist())) > MAX_EXPANDED_BYTES:
            raise Unreadable(
                f"it expands to {size // 2**20:,} MiB, and the limit is "
                f"{MAX_EXPANDED_BYTES // 2**20} MiB. Split it"
            )
        if not any(name.startswith("word/") for name in archive.namelist()):
            raise Unreadable("it is an archive, but not a Word document. Save it as .docx")


def _name(element: Any) -> str:
    return str(element.tag).rpartition("}")[2]


def _within(parent: Any, *names: str) -> Iterator[Any]:
    """The outermost elements of these names, whatever they are wrapped in."""
    for child in parent:
        if _name(child) in names:
            yield child
        elif _name(child) not in _SKIPPED:
            yield from _within(child, *names)


def _blocks(parent: Any, styles: Styles) -> Iterator[str]:
    for block in _within(parent, "p", "tbl"):
        if _name(block) == "tbl":
            text = table(_cells(row) for row in _within(block, "tr"))
        elif text := _text(block).strip():
            text = _prefix(block, styles) + text
        if text:
            yield text


def _cells(row: Any) -> list[str]:
    cells = []
    for cell in _within(row, "tc"):
        cells += ["\n".join(_blocks(cell, {})), *[""] * (cell.grid_span - 1)]
    return cells


def _text(paragraph: Any) -> str:
    parts = []
    for each in _within(paragraph, "t", "p", *_SPECIAL_CHARACTERS):
        name = _name(each)
        parts.append(
            f"\n{_text(each)}\n" if name == "p" else _SPECIAL_CHARACTERS.get(name, each.text or "")
        )
    return "".join(parts)


def _prefix(paragraph: Any, styles: Styles) -> str:
    style = styles.get(paragraph.style, "")
    if heading := re.fullmatch(r"Title|Heading (\d)", style):
        return f"{'#' * int(heading[1] or 1)} "
    numbered = paragraph.pPr is not None and paragraph.pPr.numPr is not None
    return "- " if numbered or style.startswith(("List Bullet", "List Number")) else ""
