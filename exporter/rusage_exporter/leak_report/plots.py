"""What the report plots."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from statistics import median

from rusage_exporter.leak_report import figures
from rusage_exporter.leak_report.document import Line, Name, Plot, Point
from rusage_exporter.leak_report.evidence import Evidence
from rusage_exporter.leak_report.growth import Growth
from rusage_exporter.leak_report.intervals import GAP_SAMPLES
from rusage_exporter.leak_report.prometheus import Grid, Values
from rusage_exporter.leak_report.regression import Vector

_RATE_POINTS = 90
_FEWEST_INTERVALS_PER_POINT = 3


def overview(evidence: Evidence) -> Iterator[Plot]:
    history, growth = evidence.history, evidence.growth
    memory = [Line([], _samples(history.grid, history.held))]
    limit = _samples(history.grid, history.limit)
    # A distant limit would flatten the curve.
    if limit and _highest(limit) < 3 * _highest(memory[0].points):
        memory.append(Line(["limit"], limit))
    yield _plot(evidence, "Memory held", memory)._replace(
        restarts=[history.grid.time(life.indexes[0]) for life in evidence.lives[1:]],
        upgrades=[version.first_seen for version in evidence.versions[1:]],
    )
    if jobs := _samples(history.grid, history.jobs or []):
        yield _plot(evidence, "Jobs", [Line([], jobs)])._replace(in_bytes=False)
    if growth:
        totals = list(zip(growth.intervals.ends, itertools.accumulate(growth.unexplained)))
        yield _plot(evidence, "Unexplained growth, added up across restarts", [Line([], totals)])


def suspect(evidence: Evidence, growth: Growth, name: Name, counter: Values, price: float) -> Plot:
    priced = [price * calls for calls in growth.intervals.calls(counter)]
    lines = [
        Line(["unexplained"], _hourly(growth, growth.unexplained)),
        Line([name, f" at {figures.size(price)} a call"], _hourly(growth, priced)),
    ]
    return _plot(evidence, "Growth per hour", lines)


def _plot(evidence: Evidence, caption: str, lines: Sequence[Line]) -> Plot:
    leak = (evidence.leak.start, evidence.leak.end) if evidence.leak else None
    return Plot(caption, evidence.first_seen, evidence.last_seen, lines, leak=leak)


def _highest(points: Sequence[Point]) -> float:
    return max(value or 0 for _, value in points)


def _samples(grid: Grid, values: Values) -> list[Point]:
    return _broken([(grid.time(n), value) for n, value in enumerate(values) if value is not None])


def _broken(known: Sequence[Point]) -> list[Point]:
    """No line is drawn across a gap, where nothing is known."""
    pauses = [b[0] - a[0] for a, b in zip(known, known[1:])]
    longest = GAP_SAMPLES * median(pauses or [0])
    points = list(known[:1])
    for pause, point in zip(pauses, known[1:]):
        points += [(point[0], None), point] if pause > longest else [point]
    return points


def _hourly(growth: Growth, changes: Vector) -> list[Point]:
    intervals = growth.intervals
    width = max(_FEWEST_INTERVALS_PER_POINT, len(intervals) // _RATE_POINTS)
    points: list[Point] = []
    for stop in reversed(range(len(intervals), width - 1, -width)):
        rows = slice(stop - width, stop)
        middle = (intervals.starts[rows.start] + intervals.ends[stop - 1]) / 2
        points.append((middle, 3600 * sum(changes[rows]) / sum(intervals.seconds[rows])))
    return _broken(points)
