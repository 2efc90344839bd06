"""Changes from one stretch of samples to the next, never across a restart or a gap.

Levels that all rise correlate whatever their causes, so everything is compared as changes.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from statistics import median

from rusage_exporter.leak_report.history import History
from rusage_exporter.leak_report.lives import Life
from rusage_exporter.leak_report.prometheus import Values

Curve = Callable[[Life], Sequence[float]]
GAP_SAMPLES = 4


class Intervals:
    """From the mean of each `width` samples of a life to the mean of the next."""

    def __init__(self, history: History, lives: Sequence[Life], width: int) -> None:
        self._history, self._lives, self._width = history, lives, width
        self._stretches = [_unbroken(life.indexes) for life in lives]
        times = list(self._pairs(self._times))
        self.starts, self.ends = [start for start, _ in times], [end for _, end in times]
        self.seconds = [end - start for start, end in times]
        self.memory = self.changes(lambda life: life.held)

    def __len__(self) -> int:
        return len(self.seconds)

    def _times(self, life: Life) -> list[float]:
        return [self._history.grid.time(index) for index in life.indexes]

    def _pairs(self, curve: Curve) -> Iterator[tuple[float, float]]:
        width = self._width
        for life, stretches in zip(self._lives, self._stretches):
            values = curve(life)
            for stretch in stretches:
                # A life's first sample may have caught it loading its state.
                ends = reversed(range(stretch.stop, max(stretch.start + width - 1, width), -width))
                means = [sum(values[end - width : end]) / width for end in ends]
                yield from zip(means, means[1:])

    def changes(self, curve: Curve) -> list[float]:
        return [after - before for before, after in self._pairs(curve)]

    def covered(self, known: Sequence[bool]) -> list[bool]:
        """Whether each interval has such samples for most of its length."""
        shares = self._pairs(lambda life: [known[index] for index in life.indexes])
        return [min(pair) > 0.5 for pair in shares]

    def jobs(self, release_seconds: float) -> list[float]:
        """The jobs that memory is held for, if freed memory goes back only this slowly."""
        counts = self._history.jobs
        keep = math.exp(-self._history.grid.step / release_seconds) if release_seconds else 0

        def curve(life: Life) -> list[float]:
            held, peak = [], 0.0
            known = _bridge([counts[index] if counts else None for index in life.indexes])
            for count, index, before in zip(known, life.indexes, [0, *life.indexes]):
                peak = max(count, count + (peak - count) * keep ** (index - before))
                held.append(peak)
            return held

        return self.changes(curve)

    def warming(self, seconds: float) -> list[float]:
        """The share of a warm-up with this time constant that falls in each interval."""

        def curve(life: Life) -> list[float]:
            born = -math.inf if life.born is None else life.born
            return [-math.exp(min(0, born - when) / seconds) for when in self._times(life)]

        return self.changes(curve)

    def calls(self, counter: Values) -> list[float]:
        total = _without_resets(counter)
        return self.changes(lambda life: _bridge([total[index] for index in life.indexes]))


def _unbroken(indexes: Sequence[int]) -> list[range]:
    """A gap may hide a reset, and one long interval would outweigh all the short ones."""
    pauses = [b - a for a, b in zip(indexes, indexes[1:])]
    longest = GAP_SAMPLES * median(pauses or [1])
    cuts = [position for position, pause in enumerate(pauses, 1) if pause > longest]
    return list(map(range, [0, *cuts], [*cuts, len(indexes)]))


def refresh_samples(lives: Sequence[Life], polled: Iterable[Values]) -> int:
    """How many samples of memory pass between two polls of the scheduler, at most."""
    moves: set[int] = set()
    for values in polled:
        # On a grid finer than the scrapes, no two samples are neighbours.
        known = [(index, value) for index, value in enumerate(values) if value is not None]
        moves.update(index for (_, a), (index, b) in zip(known, known[1:]) if a != b)
    samples = itertools.chain.from_iterable(life.indexes for life in lives)
    positions = [position for position, index in enumerate(samples) if index in moves]
    return round(median([b - a for a, b in zip(positions, positions[1:])] or [1]))


def _without_resets(counter: Values) -> Values:
    """The calls so far. A row joins the scheduler's table at its first call."""
    totals: Values = []
    total, last = 0.0, None
    for value in counter:
        if value is None:
            totals.append(0.0 if last is None else None)
            continue
        # A first value is no increase: the table may be older than the monitoring.
        if last is not None:
            total += value - last if value >= last else value
        last = value
        totals.append(total)
    return totals


def _bridge(values: Values) -> list[float]:
    """Straight lines across the gaps, and no change before the first value or after the last."""
    known = [(position, value) for position, value in enumerate(values) if value is not None]
    if not known:
        return [0.0] * len(values)
    bridged = [known[0][1]] * known[0][0]
    for (here, a), (there, b) in zip(known, known[1:]):
        bridged += [a + (b - a) * n / (there - here) for n in range(there - here)]
    return bridged + [known[-1][1]] * (len(values) - known[-1][0])
