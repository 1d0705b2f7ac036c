"""JSON, XML, HTML and RTF."""

import json
import re
import sys
from collections.abc import Iterator
from xml.parsers import expat

from .._shared.text import unfenced
from .text import Unreadable, decode

_CHARSET = re.compile(rb"""(?:encoding|charset)\s*=\s*["']?([\w-]+)""", re.I)
_HIDDEN = ["script", "style", "template", "head", "svg", "iframe"]
# Only their text is kept. They are also the tags that pages most often leave open.
_INLINE = ["font", "span", "b", "i", "strong", "em", "a:not([href^=http])"]
# markdownify would run these together, so they become <div>.
_BLOCKS = re.compile(
    "header|footer|main|nav|aside|form|figure|address|details|summary|fieldset|option"
)
# markdownify recurses three times for each level, and tags that are never closed nest deeply.
MAX_RECURSION = 10_000


def _decode_markup(data: bytes, notes: list[str]) -> str:
    found = _CHARSET.search(data[:2000])
    declared = found[1].decode().lower() if found else ""
    # chardet recognises Unicode without being told.
    return decode(data, notes, "" if declared.startswith("utf") else declared)


def read_json(data: bytes, notes: list[str]) -> Iterator[str]:
    """As it is written, so that no digit or repeated key is lost."""
    text = unfenced(decode(data, notes), keep_line_numbers=True)
    try:
        json.loads(text, parse_int=len, parse_float=len, object_pairs_hook=len)
    except json.JSONDecodeError as error:
        notes.append(f"It is not valid JSON: {error.msg} at line {error.lineno}.")
    yield text.strip()


def read_xml(data: bytes, notes: list[str]) -> Iterator[str]:
    """As it is written: no entity is expanded or fetched."""
    text = _decode_markup(data, notes)
    text = re.sub(r"\A\s*<\?xml\s[^>]*\?>", lambda old: "\n" * old[0].count("\n"), text)
    try:
        expat.ParserCreate().Parse(text, True)
    except expat.ExpatError as error:
        if "amplification" in (why := expat.ErrorString(error.code)):
            raise Unreadable("its entities expand without bound. Remove its DOCTYPE") from None
        raise Unreadable(f"it is not well-formed XML: {why} at line {error.lineno}") from None
    yield text.strip()


def read_rtf(data: bytes, notes: list[str]) -> Iterator[str]:
    from striprtf.striprtf import rtf_to_text

    source = decode(data, notes).strip()
    if not source.startswith("{\\rtf"):
        raise Unreadable("it is not RTF. If it is plain text, give it the extension .txt")
    if not source.endswith("}"):
        raise Unreadable("it is damaged: its end is missing. Get a new copy")
    text = rtf_to_text(source, errors="replace")  # type: ignore[no-untyped-call]
    text = text.replace("\n|", "|")  # Keep a table's row on one line.
    # RTF writes an emoji as a UTF-16 surrogate pair, which this joins.
    yield text.encode("utf-16", "surrogatepass").decode("utf-16", "replace").strip()


def read_html(data: bytes, notes: list[str]) -> Iterator[str]:
    from bs4 import BeautifulSoup
    from markdownify import MarkdownConverter
    from selectolax.lexbor import LexborHTMLParser

    # Lexbor closes open tags as a browser does. Python's own parser would nest table cells.
    page = LexborHTMLParser(_decode_markup(data, notes))
    if (title := page.css_first("head > title")) and title.text().strip():
        notes.append(f"Title: {' '.join(title.text().split())}")
    page.strip_tags(_HIDDEN)
    page.unwrap_tags(_INLINE)
    for image in page.css("img"):  # Its address may be megabytes of base64.
        image.replace_with(f"[image: {alt}]" if (alt := image.attributes.get("alt")) else "")
    soup = BeautifulSoup(page.html or "", "html.parser")
    blocks = [tag for tag in soup.find_all() if _BLOCKS.fullmatch(tag.name)]
    for table in soup("table"):
        if table.find("table"):  # It is the page's layout, and not data.
            blocks += [table, *table.select(":scope > * > tr, :scope > * > tr > *")]
    for block in blocks:
        block.name = "div"
    for text in [text for table in soup("table") for text in table.strings if "|" in text]:
        text.replace_with(text.replace("|", "\\|"))
    sys.setrecursionlimit(MAX_RECURSION)
    converter = MarkdownConverter(
        heading_style="atx",
        bullets="-",
        escape_asterisks=False,
        escape_underscores=False,
        sup_symbol="<sup>",
        table_infer_header=True,
        wrap=True,  # With no width, this only joins the lines of the source.
        wrap_width=None,
    )
    yield converter.convert_soup(soup).strip()
