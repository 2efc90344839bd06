"""Goes through the records of an answer, so that a bad one costs only itself."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeVar

from rusage_exporter.health import SourceError

_Record = TypeVar("_Record")


def take_each(
    name: str, records: Sequence[_Record], take: Callable[[_Record], None]
) -> list[SourceError]:
    """Hand each record to `take`, and return the errors of those that it could not use."""
    skipped = []
    for number, record in enumerate(records, 1):
        try:
            take(record)
        except ValueError as error:
            skipped.append(SourceError("malformed", f"{name} {number}: {error}: {record!r:.200}"))
    if records and len(skipped) == len(records):
        raise skipped[0]
    return skipped


def lines(output: str) -> list[str]:
    return [line for line in output.split("\n") if line.strip()]


def row(line: str, fields: Sequence[str]) -> dict[str, str]:
    """The cells of a line in which a bar follows each field."""
    *cells, rest = (cell.strip() for cell in line.split("|"))
    if rest or len(cells) != len(fields):
        raise ValueError(f"expected {len(fields)} fields")
    return dict(zip(fields, cells))
