"""Counts each run once by its wait, when it starts, and once by its outcome."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Container, Iterable, Iterator

from rusage_exporter import outcomes
from rusage_exporter.controller import metrics
from rusage_exporter.controller.totals.groups import GroupKey
from rusage_exporter.controller.totals.run import Run
from rusage_exporter.web.exposition import Family, Sample, write_histogram

# A scheduler and a partition, which is "" where there is none.
Place = tuple[str, str]


class Tally:
    __slots__ = ("ended", "waited", "waits")

    def __init__(self) -> None:
        self.ended: dict[str, float] = dict.fromkeys(outcomes.OUTCOMES, 0)
        # The runs in each bucket alone, with one more for longer waits, and all their seconds.
        self.waits: list[float] = [0] * (len(metrics.WAIT.buckets) + 1)
        self.waited = 0.0

    def add_waits(self, seconds: float, runs: float) -> None:
        self.waits[bisect_left(metrics.WAIT.buckets, seconds)] += runs


class Tallies:
    def __init__(self) -> None:
        self.by_place: dict[Place, Tally] = {}

    def count(self, run: Run, *, is_settling: bool) -> None:
        """Doing it twice changes nothing."""
        listed = run.listed
        if not run.is_wait_counted and listed and listed.wait is not None and run.has_run:
            tally, run.is_wait_counted = self._of(run), True
            tally.add_waits(listed.wait, 1)
            tally.waited += listed.wait
        if run.end_time is None or run.is_end_counted or not run.has_run:
            return
        if is_settling or outcomes.is_final(run.outcome):
            self._of(run).ended[outcomes.classify(run.outcome)] += 1
            run.is_end_counted = True

    def forget_all_but(self, groups: Container[GroupKey]) -> None:
        """A partition's counts go with its other totals."""
        self.by_place = {
            (scheduler, partition): tally
            for (scheduler, partition), tally in self.by_place.items()
            if not partition or GroupKey(scheduler, "partition", partition) in groups
        }

    def ended(self, expected: Iterable[Place]) -> Iterator[Sample]:
        for labels, tally in self._shown(expected):
            for outcome, count in tally.ended.items():
                yield metrics.ENDED, {**labels, "outcome": outcome}, count

    def waits(self, expected: Iterable[Place]) -> list[Family]:
        rows = ((labels, it.waits, it.waited) for labels, it in self._shown(expected))
        return write_histogram(metrics.WAIT, rows)

    def _shown(self, expected: Iterable[Place]) -> Iterator[tuple[dict[str, str], Tally]]:
        """The `expected` ones begin at 0, since increase() would miss a series' first run."""
        tallies = {**dict.fromkeys(expected, Tally()), **self.by_place}
        for scheduler, partition in sorted(tallies):
            yield {"scheduler": scheduler, "partition": partition}, tallies[scheduler, partition]

    def _of(self, run: Run) -> Tally:
        place = run.key.scheduler, run.labels[0] or ""
        return self.by_place.get(place) or self.by_place.setdefault(place, Tally())
