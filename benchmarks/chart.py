"""The README's chart: the medians of the `work` section, by program, as SVG."""

import math
from html import escape

from floor import FLOOR
from report import Report
from sections.work import CANNOT, FRESH, OURS, TITLE

_WIDTH, _LEFT, _LONGEST, _TOP, _BAR, _SPACE = 780, 200, 500, 112, 12, 12
_GREY = "#59636e"
# A column of the table, its name in the legend, and its colour.
_SERIES = [
    (OURS, "toolcell", "#0969da"),
    (FRESH, "a fresh interpreter, no sandbox", "#6e7781"),
    ("llm-sandbox", "llm-sandbox on bubblewrap", "#c4cbd3"),
    ("sandlock, run", "sandlock, a fresh interpreter", "#e8c17a"),
    ("sandlock, fork", "sandlock, a fork with its imports given", "#b8741a"),
    ("pydantic-monty", "pydantic-monty, a subset of Python", "#a98be0"),
]


def chart(report: Report) -> str:
    table = next(table for table in report.tables if table.title == TITLE)
    rows = {str(row[0]): dict(zip(table.columns, row, strict=True)) for row in table.rows}
    floor = float(rows.pop(FLOOR)[OURS] or 0)
    series = [each for each in _SERIES if each[0] in table.columns]
    times = [ms for row in rows.values() for key, *_ in series if isinstance(ms := row[key], float)]
    least = math.floor(math.log10(min(floor, *times) / 1.2))
    span = math.log10(max(times)) - least

    def x(ms: float) -> float:
        return round(_LEFT + _LONGEST * (math.log10(ms) - least) / span, 1)

    group = _BAR * len(series) + _SPACE
    bottom = _TOP + group * len(rows)
    height = bottom + 28
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{height}" '
        f'viewBox="0 0 {_WIDTH} {height}" font-family="sans-serif" font-size="11" fill="#1f2328">',
        # Its own background keeps it readable on a dark page.
        f'<rect width="{_WIDTH}" height="{height}" rx="6" fill="#fff"/>',
        _text(16, 26, "Programs as models write them", 'font-size="15" font-weight="bold"'),
        _text(16, 44, "Median time, on a logarithmic scale. Shorter is better.", f'fill="{_GREY}"'),
    ]
    for index, (_, name, colour) in enumerate(series):
        left, y = 16 + 255 * (index % 3), 56 + 16 * (index // 3)
        parts += [_bar(left, y, 11, colour), _text(left + 16, y + 9, name)]
    for ms in (10**power for power in range(least, least + int(span) + 1)):
        label = _text(x(ms), _TOP - 10, f"{ms:,g} ms", f'text-anchor="middle" fill="{_GREY}"')
        parts += [_line(x(ms), bottom, 'stroke="#e4e8ec"'), label]
    parts += [
        _line(x(floor), bottom + 4, f'stroke="{_GREY}" stroke-dasharray="3 3"'),
        _text(x(floor) - 4, bottom + 16, f"{FLOOR}, {_ms(floor)}", f'fill="{_GREY}"'),
    ]
    for number, (title, row) in enumerate(rows.items()):
        top = _TOP + group * number
        parts.append(_text(_LEFT - 10, top + 10, title, 'font-size="13" text-anchor="end"'))
        for index, (key, _, colour) in enumerate(series):
            y, ms = top + _BAR * index, row[key]
            if isinstance(ms, float):
                style = 'font-weight="bold"' if key == OURS else 'font-size="10"'
                parts += [
                    _bar(_LEFT, y, x(ms) - _LEFT, colour),
                    _text(x(ms) + 4, y + 9, _ms(ms), style),
                ]
            else:
                words = f"{key}: {'cannot run it' if ms == CANNOT else 'not measured'}"
                parts.append(_text(_LEFT + 2, y + 9, words, f'font-size="10" fill="{_GREY}"'))
    return "\n".join([*parts, "</svg>\n"])


def _ms(ms: float) -> str:
    return f"{ms:,.{(ms < 10) + (ms < 1)}f} ms"


def _text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:g}" y="{y}" {style}>{escape(words)}</text>'


def _bar(x: float, y: float, length: float, colour: str) -> str:
    return f'<rect x="{x}" y="{y}" width="{length:.1f}" height="{_BAR - 2}" fill="{colour}"/>'


def _line(x: float, bottom: float, style: str) -> str:
    return f'<line x1="{x}" y1="{_TOP - 6}" x2="{x}" y2="{bottom}" {style}/>'
