"""Goes through the records of an answer, so that a bad one costs only itself."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

from rusage_exporter.health import SourceError

_Record = TypeVar("_Record")
# Past this the answer is no listing with some bad lines, but a flood of something else.
MOST_SKIPPED = 100_000
_MOST_EXPLAINED = 100


def take_each(
    name: str, records: Iterable[_Record], take: Callable[[_Record], None]
) -> list[SourceError]:
    """Hand each record to `take`, and return the errors of those that it could not use."""
    skipped: list[SourceError] = []
    number = 0
    for number, record in enumerate(records, 1):
        try:
            take(record)
        except ValueError as error:
            if len(skipped) < _MOST_EXPLAINED:
                message, excerpt = f"{name} {number}: {error}", f"{record!r:.200}"
                skipped.append(SourceError("malformed", message, excerpt=excerpt))
            elif len(skipped) < MOST_SKIPPED:
                skipped.append(skipped[-1])
            else:
                message = f"over {MOST_SKIPPED} bad records, such as {skipped[0].without_excerpt}"
                raise SourceError("malformed", message, excerpt=skipped[0].excerpt) from None
    if skipped and len(skipped) == number:
        raise skipped[0].stripped()
    return skipped


def filled(lines: Iterable[str]) -> Iterator[str]:
    return filter(str.strip, lines)


def row(line: str, fields: Sequence[str]) -> dict[str, str]:
    """The cells of a line in which a bar follows each field."""
    cells = line.split("|")
    if cells.pop().strip() or len(cells) != len(fields):
        raise ValueError(f"expected {len(fields)} fields")
    return dict(zip(fields, map(str.strip, cells)))
