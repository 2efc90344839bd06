"""Cuts a period into the hours, days, weeks or months of a plot, by the local calendar."""

from __future__ import annotations

import time
from collections.abc import Iterator
from datetime import date, timedelta
from typing import NamedTuple

from rusage_exporter.usage_report.typed import midnight

# The longest period, in days, that each unit serves.
_UNITS = {"hour": 1.5, "day": 45, "week": 200, "month": 1500, "year": float("inf")}
_LABELS = {"hour": "%H:00", "day": "%b %d", "week": "%b %d", "month": "%b %Y", "year": "%Y"}


class Step(NamedTuple):
    since: float
    until: float
    label: str


def cut(since: float, until: float) -> tuple[str, list[Step]]:
    unit = next(name for name, days in _UNITS.items() if until - since <= days * 86400)
    edges = [since, *(it for it in _starts(unit, since, until) if since < it < until), until]
    return unit, [
        Step(start, end, time.strftime(_LABELS[unit], time.localtime(start)))
        for start, end in zip(edges, edges[1:])
        if start < end
    ]


def _starts(unit: str, since: float, until: float) -> Iterator[float]:
    day = date.fromtimestamp(since)
    if unit == "hour":
        yield from range(int(midnight(day)), int(until) + 1, 3600)
        return
    while day <= date.fromtimestamp(until):
        is_first = {"week": day.weekday() == 0, "month": day.day == 1}
        if {**is_first, "day": True, "year": day.day == day.month == 1}[unit]:
            yield midnight(day)
        day += timedelta(days=1)
