"""Divides a daemon's growth among its jobs, its warm-ups and a leak."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from statistics import median

from rusage_exporter.leak_report.history import History
from rusage_exporter.leak_report.intervals import Intervals, refresh_samples
from rusage_exporter.leak_report.lives import Life
from rusage_exporter.leak_report.regression import Controls, Vector, dot, fit, minus, slope

FEWEST_INTERVALS = 30
_MAX_INTERVALS = 1000
_INTERVALS_PER_LIFE = 16
_FEWEST_LEAKING_INTERVALS = 8
MIN_BYTES = 8 * 2**20
_MIN_SHARE = 0.06
_RISE_OVER_FALL = 3
_JOB_COST_DOUBT = 1.25
_STEP_INTERVALS, _STEP_SHARE, _MAX_STEPS = 3, 0.55, 4
_MAX_WARM_UP = 3 * 3600


@dataclass(frozen=True)
class Healthy:
    """The best account of memory that needs no leak."""

    bytes_per_job: float
    release_seconds: float
    warm_up_bytes: float
    warm_up_seconds: float


@dataclass(frozen=True)
class Rise:
    """Growth that neither jobs nor warm-up explain."""

    start: float
    end: float
    size: float
    seconds: float  # Of intervals, so without the time lost at each restart.
    from_outset: bool
    ongoing: bool

    @property
    def rate(self) -> float:
        return self.size / self.seconds


@dataclass(frozen=True)
class Growth:
    intervals: Intervals
    healthy: Healthy
    from_jobs: list[float]
    unexplained: list[float]
    has_jobs: list[bool]
    leak: Rise | None
    steps: list[Rise]

    def during(self, rise: Rise | None) -> list[int]:
        """The intervals' numbers; all of them for None."""
        starts = enumerate(self.intervals.starts)
        return [row for row, start in starts if rise is None or rise.start <= start < rise.end]


def measure(history: History, lives: Sequence[Life]) -> Growth | None:
    """None if there is too little data."""
    samples = sum(len(life.held) for life in lives)
    if not samples:
        return None
    width = min(math.ceil(samples / _MAX_INTERVALS), _typical_life(lives) // _INTERVALS_PER_LIFE)
    polled = [history.jobs or [], *history.calls_by_type.values()]
    # Counts lag memory by up to a poll, which must be small beside an interval.
    width = max(1, width, min(2 * refresh_samples(lives, polled), samples // 100))
    intervals = Intervals(history, lives, width)
    if len(intervals) < FEWEST_INTERVALS:
        return None
    fitter = _Fitter(history, lives, intervals)
    growth = fitter.growth([intervals.seconds])
    # A leak or step that covers only part of the history bends the first fit.
    rises = [growth.leak] if growth.leak else growth.steps
    trends = [
        [
            seconds * (r.start <= at < r.end)
            for at, seconds in zip(intervals.starts, intervals.seconds)
        ]
        for r in rises
    ]
    growth = fitter.growth([intervals.seconds, *trends]) if trends else growth
    return replace(growth, leak=None) if _follows_jobs(growth) else growth


def _follows_jobs(growth: Growth) -> bool:
    """Whether the leak is only a cost per job that was fitted too low, as noisy counts make it.

    Then it is of the size of the jobs' part, and their curve fits it about as well as a line does.
    """
    rows = set(growth.during(growth.leak))
    from_jobs = sum(growth.from_jobs[row] for row in rows)
    if growth.leak is None or growth.leak.size > _JOB_COST_DOUBT * from_jobs:
        return False
    level = list(itertools.accumulate(growth.unexplained))

    def misfit(changes: Iterable[float]) -> float:
        rest = Controls([[1.0] * len(level), list(itertools.accumulate(changes))]).remove(level)
        return dot(rest, rest)

    line = (seconds * (row in rows) for row, seconds in enumerate(growth.intervals.seconds))
    return misfit(growth.from_jobs) < 3 * misfit(line)


def _typical_life(lives: Sequence[Life]) -> int:
    """In samples: the length of the life that the median sample is in."""
    return int(median(len(life.held) for life in lives for _ in life.held))


class _Fitter:
    def __init__(self, history: History, lives: Sequence[Life], intervals: Intervals) -> None:
        self._intervals = intervals
        self._level = median(life.held[len(life.held) // 10] for life in lives)
        interval = median(intervals.seconds)
        self._life_seconds = max(
            (life.indexes[-1] - life.indexes[0] + 1) * history.grid.step for life in lives
        )
        counts = history.jobs or [None] * history.grid.size
        self._has_jobs = intervals.covered([count is not None for count in counts])
        # Jobs cannot account for more memory than there is.
        per_job = [
            held / count
            for life in lives
            for index, held in zip(life.indexes, life.held)
            if (count := counts[index])
        ]
        self._most_per_job = sorted(per_job)[len(per_job) // 50] if per_job else 0.0
        releases = (0, interval, 4 * interval, 16 * interval, 64 * interval, math.inf)
        self._jobs = {seconds: intervals.jobs(seconds) for seconds in releases}
        # A slower warm-up than this would be a straight line, and could absorb a leak.
        typical = _typical_life(lives) * history.grid.step
        slowest = min(_MAX_WARM_UP, max(typical / 5, 1))
        self._warming = {slowest / 1.6**n: intervals.warming(slowest / 1.6**n) for n in range(8)}

    def growth(self, trends: Sequence[Vector]) -> Growth:
        healthy = self._healthy(trends)
        from_jobs = [healthy.bytes_per_job * n for n in self._jobs[healthy.release_seconds]]
        unexplained = minus(
            minus(self._intervals.memory, 1, from_jobs),
            healthy.warm_up_bytes,
            self._warming[healthy.warm_up_seconds],
        )
        leak, steps = self._search(unexplained)
        return Growth(self._intervals, healthy, from_jobs, unexplained, self._has_jobs, leak, steps)

    def _healthy(self, trends: Sequence[Vector]) -> Healthy:
        use_all = sum(self._has_jobs) < len(self._has_jobs) / 2

        def rows(column: Vector) -> list[float]:
            return list(column if use_all else itertools.compress(column, self._has_jobs))

        controls = Controls(map(rows, trends))
        memory = controls.remove(rows(self._intervals.memory))
        jobs = {key: controls.remove(rows(column)) for key, column in self._jobs.items()}
        warming = {key: controls.remove(rows(column)) for key, column in self._warming.items()}
        fits = []
        for release, warm_up in itertools.product(jobs, warming):
            per_job = fit(memory, [jobs[release], warming[warm_up]])[0]
            if not any(jobs[release]):
                # A queue that grew as evenly as a leak gets the benefit of the doubt.
                per_job = slope(rows(self._intervals.memory), rows(self._jobs[release]))
            per_job = min(max(per_job, 0), self._most_per_job)
            rest = minus(memory, per_job, jobs[release])
            cold = min(max(slope(rest, warming[warm_up]), 0), 2 * self._level)
            rest = minus(rest, cold, warming[warm_up])
            fits.append((dot(rest, rest), Healthy(per_job, release, cold, warm_up)))
        return min(fits, key=lambda pair: pair[0])[1]

    def _search(self, unexplained: Vector) -> tuple[Rise | None, list[Rise]]:
        """The leak, and the one-off steps that had to be set aside to see it."""
        changes = list(unexplained)
        steps: list[Rise] = []
        least = max(MIN_BYTES, _MIN_SHARE * self._level)
        for _ in range(_MAX_STEPS):
            rows = _rising_rows(changes, self._intervals.seconds)
            size = _sum(changes, rows)
            if size < least:
                break
            runs = (rows[n : n + _STEP_INTERVALS] for n in range(len(rows)))
            steepest = max(runs, key=lambda run: _sum(changes, run))
            if len(rows) < _FEWEST_LEAKING_INTERVALS:
                steepest = rows
            elif _sum(changes, steepest) < _STEP_SHARE * size:
                rise = self._rise(changes, rows)
                # Small errors in each life add up over many, so one life must show it too.
                is_large = rise.rate * min(rise.seconds, self._life_seconds) >= least
                is_kept = size > _RISE_OVER_FALL * _deepest_fall(changes, len(rows) // 16)
                return rise if is_large and is_kept else None, steps
            if _sum(changes, steepest) > _RISE_OVER_FALL * _deepest_fall(changes, 1):
                steps.append(self._rise(changes, steepest))
            changes[steepest.start : steepest.stop] = [0.0] * len(steepest)
        return None, steps

    def _rise(self, changes: Vector, rows: range) -> Rise:
        """A quiet start or end counts only if it is longer than the pauses in between."""
        intervals, seconds = self._intervals, self._intervals.seconds
        rate = _sum(changes, rows) / _sum(seconds, rows)
        shortfall = [rate / 3 * seconds[row] - changes[row] for row in rows]
        pause = _best_run(shortfall)
        quiet = max(_STEP_INTERVALS, 2 * len(pause), len(rows) // 20)
        first = rows.start if rows.start > quiet else 0
        # To call a leak cured that is not would be the worse mistake.
        has_stopped = len(changes) - rows.stop > max(quiet, len(rows) // 8)
        stop = rows.stop if has_stopped else len(changes)
        rows = range(first, stop)
        return Rise(
            intervals.starts[first],
            intervals.ends[stop - 1],
            _sum(changes, rows),
            _sum(seconds, rows),
            from_outset=first == 0,
            ongoing=stop == len(changes),
        )


def _sum(values: Vector, rows: range) -> float:
    return sum(values[rows.start : rows.stop])


def _best_run(values: Vector) -> range:
    """The run with the highest sum."""
    best, best_sum = range(0), 0.0
    first, total = 0, 0.0
    for row, value in enumerate(values):
        if total <= 0:
            first, total = row, 0.0
        total += value
        if total > best_sum:
            best, best_sum = range(first, row + 1), total
    return best


def _rising_rows(changes: Vector, seconds: Vector) -> range:
    """The run that grows at over a third of its own mean rate, while the rest does not."""
    rows = _best_run(changes)
    for _ in range(10):
        if not rows:
            break
        rate = _sum(changes, rows) / _sum(seconds, rows)
        rows = _best_run(minus(changes, rate / 3, seconds))
    return rows


def _deepest_fall(changes: Vector, smoothing: int) -> float:
    """The most memory that was given back. Drift falls as far as it rises; a leak does not."""
    levels = list(itertools.accumulate(changes))
    reach = min(smoothing, 12)
    smooth = [median(levels[max(0, n - reach) : n + reach + 1]) for n in range(len(levels))]
    return max(peak - level for peak, level in zip(itertools.accumulate(smooth, max), smooth))
