"""What one check found."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

OK, WARN, FAIL, SKIP = "ok", "warn", "fail", "skip"
_MOST_NAMED = 5


class Finding(NamedTuple):
    # Scripts depend on the names, which docs/doctor.md lists.
    name: str
    status: str
    message: str
    fix: str | None = None


def some(items: Iterable[str], separator: str = ", ") -> str:
    """A list that still fits a line when a thousand nodes are down."""
    distinct = list(dict.fromkeys(items))
    rest = len(distinct) - _MOST_NAMED
    return separator.join(distinct[:_MOST_NAMED]) + (f" and {rest} more" if rest > 0 else "")


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
