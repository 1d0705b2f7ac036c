"""Delimited text, as a Markdown table."""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator

from .._shared.text import unfenced
from .text import Unreadable, decode

Row = list[str]

_DELIMITERS = "\t;,|"
_SAMPLE_ROWS = 200
_SAMPLE_CHARACTERS = 20_000
# CleverCSV's patterns take minutes on a very long value, so its sample has them shortened.
_LONG_VALUE = re.compile(r'([^\t;,|"\n]{40})[^\t;,|"\n]+')
_NUMBER = re.compile(r"[-+]?[\d.,]+")


def table_lines(rows: Iterable[Row], width: int) -> Iterator[str]:
    """The first row is the header."""
    for index, row in enumerate(rows):
        cells = [cell.replace("|", "\\|").replace("\n", "<br>") for cell in row]
        yield f"| {' | '.join(cells + [''] * (width - len(row)))} |"
        if index == 0:
            yield f"|{' --- |' * width}"


def table(rows: Iterable[Row]) -> str:
    filled = [row for row in rows if any(row)]
    return "\n".join(table_lines(filled, max(map(len, filled), default=0)))


def read_csv(data: bytes, notes: list[str]) -> Iterator[str]:
    text = unfenced(decode(data, notes), keep_line_numbers=True)
    csv.field_size_limit(max(len(text), 1))
    if hint := re.match(r'"?sep=(.)"?[,;\t]*\n', text, re.I):  # Excel's delimiter line.
        delimiter, text = hint[1], text[hint.end() - 1 :]
    else:
        delimiter = _delimiter(text)
    rows = _rows(text, delimiter, strict=True)
    sample = list(itertools.islice(rows, _SAMPLE_ROWS))
    start = _header(sample)
    if start:
        above = " / ".join(f"{delimiter} ".join(row) for row in sample[:start])
        notes.append(f"Above the table: {above}")
    sample = sample[start:]
    width = max(map(len, sample), default=0)
    if sample and width > len(sample[0]):
        notes.append(
            f"The header has {len(sample[0])} cells and some rows have {width}. A column has no "
            f"name, or a value holds {delimiter!r} and is not quoted."
        )
    for line in table_lines(itertools.chain(sample, rows), width):
        yield f"{line}\n"


def _rows(text: str, delimiter: str, *, strict: bool) -> Iterator[Row]:
    """Without empty rows, or empty cells at a row's end."""
    lines = (found[0].rstrip("\n").rstrip(" ") + "\n" for found in re.finditer(r".*\n|.+", text))
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)
    line = 1
    try:
        for raw in reader:
            row = [cell.strip() for cell in raw]
            while row and not row[-1]:
                row.pop()
            if row:
                yield row
            line = reader.line_num + 1
    except csv.Error:
        raise Unreadable(
            f"the row at line {line} has a quote that is not closed, or text after a closing "
            'quote. Inside a quoted value, write a quote as ""'
        ) from None


def _delimiter(text: str) -> str:
    import clevercsv

    sample = _LONG_VALUE.sub(r"\1", text[:1_000_000])[:_SAMPLE_CHARACTERS]
    dialect = clevercsv.Detector().detect(sample, _DELIMITERS)
    if not dialect or not dialect.delimiter:
        return ","
    # CleverCSV splits a single column if even one of its values holds a delimiter.
    rows = list(_rows(sample, dialect.delimiter, strict=False))
    return dialect.delimiter if _is_table(rows) else ","


def _is_table(rows: list[Row]) -> bool:
    """Whether at least a third of the rows have more than one cell."""
    return bool(rows) and sum(len(row) > 1 for row in rows) * 3 >= len(rows)


def _header(rows: list[Row]) -> int:
    """The index of the header, past any title."""
    if not _is_table(rows):
        return 0
    widths = Counter(len(row) for row in rows if len(row) > 1)
    usual = max(widths, key=lambda width: (widths[width], width))
    full = next(index for index, row in enumerate(rows) if len(row) >= usual)
    if not any(map(_NUMBER.fullmatch, rows[full])):
        return full
    # That row is data, so the header may be a row that lacks a name.
    return next(index for index, row in enumerate(rows) if len(row) > 1)
