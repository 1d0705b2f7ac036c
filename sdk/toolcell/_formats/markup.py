"""JSON, XML, HTML and RTF."""

import itertools
import json
import re
from collections.abc import Iterator
from typing import Any
from xml.parsers import expat

from .._shared.text import unfenced
from .tables import table
from .text import Unreadable, decode

_CHARSET = re.compile(rb"""(?:encoding|charset)\s*=\s*["']?([\w-]+)""", re.I)
_UNSEEN = ("script", "style", "template", "head", "svg", "iframe")
_BLOCKS = re.compile(
    "p|div|section|article|header|footer|main|nav|aside|[uod]l|d[td]|blockquote|form|figure|"
    "figcaption|address|hr|details|summary|fieldset|tr|td|th|caption|option"
)
_BREAK = "\n\n"
# Stand for white space that is meant, while the rest is collapsed. A parsed page holds no NUL.
_KEPT = {" ": "\0s", "\t": "\0t", "\n": "\0n"}


def _declared(data: bytes) -> str:
    found = _CHARSET.search(data[:2000])
    return decode(data, found[1].decode() if found else "")


def read_json(data: bytes, notes: list[str]) -> Iterator[str]:
    """As it is written, so that no digit or repeated key is lost."""
    text = unfenced(decode(data), keep_line_numbers=True)
    try:
        json.loads(text, parse_int=len, parse_float=len, object_pairs_hook=len)
    except json.JSONDecodeError as error:
        notes.append(f"It is not valid JSON: {error.msg} at line {error.lineno}.")
    yield text.strip()


def read_xml(data: bytes, notes: list[str]) -> Iterator[str]:
    """As it is written: no entity is expanded or fetched."""
    text = re.sub(r"\A\s*<\?xml\s[^>]*\?>", lambda old: "\n" * old[0].count("\n"), _declared(data))
    try:
        expat.ParserCreate().Parse(text, True)
    except expat.ExpatError as error:
        if "amplification" in (why := expat.ErrorString(error.code)):
            raise Unreadable("its entities expand without bound. Remove its DOCTYPE") from None
        raise Unreadable(f"it is not well-formed XML: {why} at line {error.lineno}") from None
    yield text.strip()


def read_rtf(data: bytes, notes: list[str]) -> Iterator[str]:
    from striprtf.striprtf import rtf_to_text

    source = decode(data).strip()
    if not source.startswith("{\\rtf"):
        raise Unreadable("it is not RTF. If it is plain text, give it the extension .txt")
    if not source.endswith("}"):
        raise Unreadable("it is damaged: its end is missing. Get a new copy")
    text = rtf_to_text(source, errors="replace")  # type: ignore[no-untyped-call]
    text = text.replace("\n|", "|")  # Where a table's cell ends with its paragraph.
    # RTF writes an emoji as two halves.
    yield text.encode("utf-16", "surrogatepass").decode("utf-16", "replace").strip()


def read_html(data: bytes, notes: list[str]) -> Iterator[str]:
    from selectolax.lexbor import LexborHTMLParser

    page = LexborHTMLParser(_declared(data))
    if (title := page.css_first("head > title")) and title.text().strip():
        notes.append(f"Title: {' '.join(title.text().split())}")
    page.strip_tags(list(_UNSEEN))
    paragraph: list[str] = []
    for piece in itertools.chain(_pieces(page.body) if page.body else (), [_BREAK]):
        paragraph.append(piece)
        if piece == _BREAK:
            if text := _tidied("".join(paragraph)):
                yield text + _BREAK
            paragraph.clear()


def _tidied(text: str) -> str:
    text = "\n".join(" ".join(line.split()) for line in text.split("\n"))
    text = re.sub(r"\n{3,}", "\n\n", text).strip()
    for space, mark in _KEPT.items():
        text = text.replace(mark, space)
    return text


def _inside(node: Any) -> str:
    return "".join(_pieces(node))


def _pieces(root: Any) -> Iterator[str]:
    """Without recursion, since tags that are never closed nest thousands deep."""
    pending = [(root.iter(include_text=True), "")]
    while pending:
        if (node := next(pending[-1][0], None)) is None:
            yield pending.pop()[1]
        elif (text := _rendered(node)) is not None:
            yield text
        else:
            edge = _BREAK if _BLOCKS.fullmatch(node.tag) else ""
            yield edge
            pending.append((node.iter(include_text=True), edge))


def _rendered(node: Any) -> str | None:
    """None for an element that only holds others."""
    tag = node.tag or ""
    if node.is_text_node:
        return re.sub(r"\s+", " ", node.text())
    if not node.is_element_node:
        return ""
    if tag == "br":
        return "\n"
    if tag == "img":
        return f"[image: {alt}]" if (alt := node.attributes.get("alt")) else ""
    if tag == "pre":
        return f"\n\n```\n{node.text().rstrip().translate(str.maketrans(_KEPT))}\n```\n\n"
    if tag == "table" and len(node.css("table")) == 1:  # One with tables inside is a layout.
        rows = ([_tidied(_inside(cell)) for cell in row.iter()] for row in node.css("tr"))
        caption = "".join(map(_inside, node.css("caption")))
        return f"\n\n{caption}\n\n{table(rows)}\n\n"
    if tag in ("h1", "h2", "h3", "h4", "h5", "h6"):
        return f"\n\n{'#' * int(tag[1])} {_inside(node).strip()}\n\n"
    if tag == "li":
        return f"\n- {_inside(node).strip()}"
    if tag == "a" and (link := node.attributes.get("href") or "").startswith("http"):
        return f"[{_inside(node).strip()}]({link})"
    return None
