"""CSV and JSON, in base units."""

from __future__ import annotations

import csv
import json
import unicodedata
from collections.abc import Sequence
from typing import TextIO

from rusage_exporter.text import printable
from rusage_exporter.usage_report.answer import Answer, Row, clock_time

_FORMULA_STARTS = ("=", "+", "-", "@")


def write_csv(names: Sequence[str], rows: Sequence[Row], file: TextIO) -> None:
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(names)
    writer.writerows([_cell(row.get(name, "")) for name in names] for row in rows)


def _cell(value: object) -> object:
    if isinstance(value, float):
        return f"{value:.6f}".rstrip("0").rstrip(".")
    if not isinstance(value, str) or value.isalnum():
        return value
    # In much of Europe a spreadsheet splits at semicolons, whatever the quotes say.
    return ";".join(map(_as_text, printable(value).split(";")))


def _as_text(text: str) -> str:
    start = unicodedata.normalize("NFKC", text).lstrip(' "')
    return f"'{text}" if start.startswith(_FORMULA_STARTS) else text


def write_json(
    answer: Answer, names: Sequence[str], rows: Sequence[Row], total: Row, file: TextIO
) -> None:
    """A row to a line."""
    head = {
        "since_seconds": answer.since,
        "until_seconds": answer.until,
        "time_zone": clock_time(answer.until).split(" ", 2)[2],
        "history_start_seconds": answer.history_start,
        "is_complete": answer.shortfall is None,
        "total": _rounded(total),
    }
    file.write(f'{json.dumps(head)[:-1]}, "rows": [')
    for number, row in enumerate(rows):
        known = {name: row[name] for name in names if name in row}
        file.write(f"{',' if number else ''}\n{json.dumps(_rounded(known))}")
    file.write("\n]}\n")


def _rounded(row: Row) -> Row:
    return {name: _number(it) if isinstance(it, float) else it for name, it in row.items()}


def _number(value: float) -> float:
    value = round(value, 6)
    return int(value) if value.is_integer() else value
