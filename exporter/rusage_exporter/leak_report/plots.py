"""Draws a plot against time. The page's style sheet gives the colours."""

from __future__ import annotations

import itertools
import math
import time
from collections.abc import Iterator, Sequence
from html import escape
from statistics import median

from rusage_exporter.leak_report.document import Line, Name, Plot, Point
from rusage_exporter.leak_report.evidence import Evidence
from rusage_exporter.leak_report.growth import Growth
from rusage_exporter.leak_report.intervals import GAP_SAMPLES
from rusage_exporter.leak_report.prometheus import Grid, Values
from rusage_exporter.leak_report.regression import Vector
from rusage_exporter.text import byte_unit, rough_size

_WIDTH, _HEIGHT = 920, 200
_LEFT, _RIGHT, _TOP, _BOTTOM = 72, 895, 10, 172
_MAX_TIME_TICKS = 9
_TIME_STEPS = [60 * n for n in (1, 2, 5, 10, 15, 30, 60, 120, 180, 360, 720, 1440, 2880, 10080)]


class _Axes:
    def __init__(self, plot: Plot) -> None:
        self._start, self._span = plot.start, max(plot.end - plot.start, 1)
        values = [value for line in plot.lines for _, value in line.points if value is not None]
        low, high = min([0, *values]), max([1, *values])
        scale, unit = byte_unit(max(high, -low)) if plot.in_bytes else (1, "")
        step = _round_up(max((high - low) / 5 / scale, 0 if plot.in_bytes else 1))
        ticks = range(math.floor(low / scale / step), math.ceil(high / scale / step) + 1)
        self.levels = {n * step * scale: f"{n * step:,.10g} {unit}".strip() for n in ticks}
        self._low, self._high = min(self.levels), max(self.levels)

    def x(self, when: float) -> float:
        share = min(1, max(0, (when - self._start) / self._span))
        return round(_LEFT + (_RIGHT - _LEFT) * share, 1)

    def y(self, value: float) -> float:
        return round(_BOTTOM - (_BOTTOM - _TOP) * (value - self._low) / (self._high - self._low), 1)

    def times(self) -> Iterator[tuple[float, str]]:
        least = self._span / _MAX_TIME_TICKS
        step = next((s for s in _TIME_STEPS if s >= least), math.ceil(least / 86400) * 86400)
        for when in range(math.ceil(self._start / step) * step, int(self._end) + 1, step):
            yield when, time.strftime("%H:%M" if when % 86400 else "%b %d", time.gmtime(when))

    @property
    def _end(self) -> float:
        return self._start + self._span


def _round_up(value: float) -> float:
    power = 10.0 ** math.floor(math.log10(value))
    return next(factor * power for factor in (1, 2, 5, 10, 20) if factor * power >= value)


def draw(plot: Plot) -> str:
    axes = _Axes(plot)
    label = escape(plot.caption)
    parts = [f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="{label}">']
    if plot.leak:
        left, right = map(axes.x, plot.leak)
        size = f'width="{right - left:.1f}" height="{_BOTTOM - _TOP}"'
        parts.append(f'<rect class="leak" x="{left}" y="{_TOP}" {size}/>')
    for value, text in axes.levels.items():
        y = axes.y(value)
        parts.append(_path("grid", f"M{_LEFT} {y}H{_RIGHT}"))
        parts.append(f'<text x="{_LEFT - 8}" y="{y + 4:.1f}" text-anchor="end">{text}</text>')
    for when, text in axes.times():
        x = axes.x(when)
        parts.append(_path("grid", f"M{x} {_TOP}V{_BOTTOM + 5}"))
        parts.append(f'<text x="{x}" y="{_BOTTOM + 20}" text-anchor="middle">{text}</text>')
    parts.append(_path("restart", "".join(f"M{axes.x(t)} {_BOTTOM}v-10" for t in plot.restarts)))
    parts.append(_path("upgrade", "".join(f"M{axes.x(t)} {_TOP}V{_BOTTOM}" for t in plot.upgrades)))
    parts += (_path(f"line{n}", _trace(axes, line.points)) for n, line in enumerate(plot.lines))
    return "".join([*parts, "</svg>"])


def _path(kind: str, commands: str) -> str:
    return f'<path class="{kind}" d="{commands}"/>' if commands else ""


def _trace(axes: _Axes, points: Sequence[Point]) -> str:
    """Only the extremes of each pixel's column, which keeps a month small and its spikes in."""
    runs = []
    for _, run in itertools.groupby(points, key=lambda point: point[1] is None):
        placed = [(axes.x(when), axes.y(value)) for when, value in run if value is not None]
        kept = []
        for _, group in itertools.groupby(placed, key=lambda point: int(point[0])):
            column = list(group)
            kept += sorted({pick(column, key=lambda point: point[1]) for pick in (min, max)})
        if kept:
            # A line of no length shows a lone point as a dot.
            runs.append("M" + " ".join(f"{x:g} {y:g}" for x, y in kept) + "h0")
    return "".join(runs)


_RATE_POINTS = 90
_FEWEST_INTERVALS_PER_POINT = 3


def overview(evidence: Evidence) -> Iterator[Plot]:
    history, growth = evidence.history, evidence.growth
    memory = [Line([], _samples(history.grid, history.held))]
    limit = _samples(history.grid, history.limit)
    # A distant limit would flatten the curve.
    if limit and _highest(limit) < 3 * _highest(memory[0].points):
        memory.append(Line(["limit"], limit))
    restarts = [history.grid.time(life.indexes[0]) for life in evidence.lives[1:]]
    yield _plot(evidence, "Memory held", memory)._replace(
        restarts=restarts,
        upgrades=[version.first_seen for version in evidence.versions[1:]],
    )
    if evidence.heap:
        scans = evidence.heap.scans
        live = Line(["live"], _broken([(scan.time, scan.live) for scan in scans]))
        lost = Line(["lost"], _broken([(scan.time, scan.lost) for scan in scans]))
        yield _plot(evidence, "Heap at each scan", [live, lost])._replace(restarts=restarts)
    if any(history.backlog):
        backlog = [Line([], _samples(history.grid, history.backlog))]
        yield _plot(evidence, "Messages waiting for slurmdbd", backlog)._replace(in_bytes=False)
    if jobs := _samples(history.grid, history.jobs or []):
        yield _plot(evidence, "Jobs", [Line([], jobs)])._replace(in_bytes=False)
    if growth:
        totals = list(zip(growth.intervals.ends, itertools.accumulate(growth.unexplained)))
        yield _plot(evidence, "Unexplained growth, added up across restarts", [Line([], totals)])


def suspect(evidence: Evidence, growth: Growth, name: Name, counter: Values, price: float) -> Plot:
    priced = [price * calls for calls in growth.intervals.calls(counter)]
    lines = [
        Line(["unexplained"], _hourly(growth, growth.unexplained)),
        Line([name, f" at {rough_size(price)} a call"], _hourly(growth, priced)),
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
