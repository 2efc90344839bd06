"""Tables and summaries that fit a terminal."""

from __future__ import annotations

import contextlib
import os
import textwrap
import unicodedata
from collections.abc import Iterable, Iterator, Sequence

from rusage_exporter.usage_report.answer import Row
from rusage_exporter.usage_report.columns import Column

_GAP = "  "
# Names are cut to the first before any column goes, and to the second once none can.
_LONG_NAME, _SHORT_NAME = 24, 8


def width() -> int:
    """Behind `| less`, standard error is still the terminal."""
    if (given := os.environ.get("COLUMNS", "")).isdecimal() and int(given):
        return max(20, int(given))
    for descriptor in (1, 2):
        with contextlib.suppress(OSError):
            return max(20, os.get_terminal_size(descriptor).columns or 80)
    return 80


def paragraphs(texts: Iterable[str], room: int) -> Iterator[str]:
    for text in texts:
        yield from textwrap.wrap(text, min(room, 100), break_on_hyphens=False)


def table(columns: Sequence[Column], rows: Sequence[Row], room: int) -> Iterator[str]:
    cells = {it: [*it.heading.rpartition(" ")[::2], *map(it.cell, rows)] for it in columns}
    widths = {column: max(map(_width, texts)) for column, texts in cells.items()}

    def excess() -> int:
        return sum(widths.values()) + len(_GAP) * (len(widths) - 1) - room

    def cut_names(least: int) -> None:
        # Half an id is of no use.
        names = [it for it in widths if it.is_text and it.name not in ("job", "state")]
        while names and excess() > 0:
            widest = max(names, key=widths.__getitem__)
            if widths[widest] <= least:
                return
            widths[widest] -= 1

    cut_names(_LONG_NAME)
    for column in sorted(columns, key=lambda it: -it.spare):
        if column.spare and excess() > 0:
            del widths[column]
    cut_names(_SHORT_NAME)
    for line in zip(*(cells[column] for column in widths)):
        if any(line):
            fitted = (_fit(text, widths[it], is_left=it.is_text) for text, it in zip(line, widths))
            yield _GAP.join(fitted).rstrip()


def _fit(text: str, room: int, *, is_left: bool) -> str:
    if _width(text) > room:
        text = text[: 2 * room]
        while _width(text) >= room:
            text = text[:-1]
        text += "+"
    padding = " " * (room - _width(text))
    return text + padding if is_left else padding + text


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    spacing = (each for each in text if unicodedata.category(each) not in ("Mn", "Me"))
    return sum(1 + (unicodedata.east_asian_width(each) in "WF") for each in spacing)
