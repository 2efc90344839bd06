"""Adds up the rows of a report that belong to one group."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from rusage_exporter.controller.listing.figures import AMOUNTS
from rusage_exporter.controller.listing.states import STATES

COUNTS = ("jobs", *(f"{state}_jobs" for state in STATES), "unmeasured_jobs")


class Sums:
    """An amount that no row has stays absent."""

    def __init__(self, by: Sequence[str]) -> None:
        self._by = by
        self._groups: dict[tuple[object, ...], dict[str, Any]] = {}

    def add(self, rows: Iterable[Mapping[str, Any]]) -> Sums:
        """A row with a `state` has all its jobs in that state."""
        for row in rows:
            key = tuple(map(row.get, self._by))
            if (group := self._groups.get(key)) is None:
                names = {name: row[name] for name in self._by if name in row}
                group = self._groups[key] = {**names, **dict.fromkeys(COUNTS, 0)}
            if "state" in row:
                group[f"{row['state']}_jobs"] += row["jobs"]
            for name, value in row.items():
                if name in _SUMMED:
                    group[name] = group.get(name, 0) + value
        return self

    @property
    def rows(self) -> list[dict[str, Any]]:
        return list(self._groups.values())


_SUMMED = frozenset((*COUNTS, *AMOUNTS))
