"""The calls made between two scans, from counters that are read only once a minute."""

from __future__ import annotations

import bisect
from collections.abc import Mapping, Sequence
from statistics import median

from rusage_exporter.controller.rpcs import BUDGET_SECONDS
from rusage_exporter.leak_report.prometheus import Grid, Values
from rusage_exporter.leak_report.scans import Stretch

_READINGS_MISSED = 2.5


class Tally:
    """One table of the scheduler's: by type, or by user."""

    def __init__(self, grid: Grid, counters: Mapping[str, Values]) -> None:
        samples = {
            name: [(grid.time(n), value) for n, value in enumerate(values) if value is not None]
            for name, values in counters.items()
        }
        self._seen = sorted({when for each in samples.values() for when, _ in each})
        pause = median([b - a for a, b in zip(self._seen, self._seen[1:])] or [0])
        self._period = max(BUDGET_SECONDS, pause)
        self._reach = _READINGS_MISSED * self._period
        self._resets: set[float] = set()
        self._readings: set[float] = set()
        self.late_readings: set[float] = set()  # At which a row joined, and was held at 0.
        self._curves = {name: self._curve(each) for name, each in samples.items() if each}

    def _curve(self, samples: list[tuple[float, float]]) -> _Curve:
        """Each gain is spread over the time since the reading before."""
        first, last = samples[0]
        curve = _Curve(self._seen[0])
        # A row joins the table at its first call, but the table may be older than the monitoring.
        if first > self._seen[0]:
            last = 0
            self.late_readings.add(first)
            if first - self._period > self._seen[0]:
                curve.add(first - self._period, 0)
        for when, value in samples:
            if value < last:
                self._resets.add(when)
                last = 0
            if value > last:
                if when - curve.times[-1] > self._reach:
                    curve.add(when - self._period, 0)
                curve.add(when, value - last)
                self._readings.add(when)
            last = value
        if self._seen[-1] - curve.times[-1] > self._reach:
            curve.add(self._seen[-1], 0)
        return curve

    def covers(self, stretch: Stretch) -> bool:
        """Calls are missed while the exporter is away, or starts its counters again."""
        start, end = stretch.before.time, stretch.after.time
        if not self._seen or start < self._seen[0] - self._period:
            return False
        times = [start, *(when for when in self._seen if start < when < end), end]
        settled = start + self._reach * stretch.from_start
        return all(b - a <= self._reach for a, b in zip(times, times[1:])) and not any(
            settled < when <= end for when in self._resets
        )

    @property
    def names(self) -> list[str]:
        return list(self._curves)

    def calls(self, name: str, stretch: Stretch) -> float:
        curve, start = self._curves[name], stretch.before.time
        # All that the first reading after a start finds was asked of the new process.
        before = curve.last_read(start) if stretch.from_start else curve.at(start)
        return curve.at(stretch.after.time) - before

    def minutes(self, stretch: Stretch, skipped: set[float]) -> list[tuple[float, float]]:
        """The stretch, cut where the counters were read."""
        start, end = stretch.before.time, stretch.after.time
        cuts = [
            start,
            *sorted(when for when in self._readings - skipped if start < when < end),
            end,
        ]
        return list(zip(cuts, cuts[1:]))

    def gains(self, name: str, minutes: Sequence[tuple[float, float]]) -> list[float]:
        """As they were read, so that they add up exactly with those of the other table."""
        curve = self._curves[name]
        return [curve.last_read(end) - curve.last_read(start) for start, end in minutes]

    def doubt(self, name: str, stretch: Stretch) -> float:
        """The calls of a burst so near to the closing scan that they may be on its other side."""
        curve, end = self._curves[name], stretch.after.time
        near = curve.at(end + self._reach) - curve.at(end - self._reach)
        return max(0, near - 2 * self._reach * self.calls(name, stretch) / stretch.seconds)


class _Curve:
    """The calls so far."""

    def __init__(self, start: float) -> None:
        self.times, self._totals = [start], [0.0]

    def add(self, when: float, calls: float) -> None:
        self.times.append(when)
        self._totals.append(self._totals[-1] + calls)

    def last_read(self, when: float) -> float:
        return self._totals[max(0, bisect.bisect(self.times, when) - 1)]

    def at(self, when: float) -> float:
        """The pace goes on at both ends, since a scan may be just outside the readings."""
        if len(self.times) == 1:
            return 0
        after = min(max(1, bisect.bisect(self.times, when)), len(self.times) - 1)
        (start, end), (low, high) = (v[after - 1 : after + 1] for v in (self.times, self._totals))
        return low + (high - low) * (when - start) / (end - start)
