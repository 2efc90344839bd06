"""Totals by partition, account and user."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from functools import partial
from typing import NamedTuple

from rusage_exporter.controller import metrics
from rusage_exporter.controller.totals.job import CREDITS, LIFETIME, Job
from rusage_exporter.resources import sum_known
from rusage_exporter.web.exposition import Sample


class Series(NamedTuple):
    scheduler: str
    dimension: str
    label: str
    suffix: str


_USED, _ALLOCATED = metrics.USED.key, metrics.ALLOCATED_MEMORY.key


class Groups:
    def __init__(self) -> None:
        self.counters: dict[Series, float] = {}
        self._gauges: dict[Series, float] = {}

    def update(self, jobs: Sequence[Job], unlisted: Collection[str], *, with_unnamed: bool) -> None:
        """Jobs settled may be left out. `unlisted` names the schedulers whose listing failed."""
        self._gauges = {}
        for dimension in metrics.DIMENSIONS:
            members: dict[tuple[str, str], list[Job]] = defaultdict(list)
            for job in jobs:
                # Until a job's label is known, what it has used waits to be credited.
                if (label := job.label(dimension)) or (with_unnamed and dimension == "user"):
                    members[job.key.scheduler, label or ""].append(job)
            for (scheduler, label), group in members.items():
                series = partial(Series, scheduler, dimension, label)
                for suffix in metrics.GROUP_COUNTERS:
                    self._credit(series(suffix), group)
                # Without a listing, new jobs have only a user, so the other sums would fall short.
                if scheduler not in unlisted or dimension == "user":
                    self._set_gauge(series(_USED), [job.run.used_memory for job in group])
                if scheduler not in unlisted:
                    given = [job.run.allocated_memory for job in group if job.run.alive]
                    self._set_gauge(series(_ALLOCATED), given)

    def take_back(self, job: Job) -> None:
        for (dimension, suffix), amount in zip(CREDITS, job.credited):
            series = Series(job.key.scheduler, dimension, job.label(dimension) or "", suffix)
            if series in self.counters:
                self.counters[series] = max(0, self.counters[series] - amount)

    def _credit(self, series: Series, jobs: Iterable[Job]) -> None:
        place, gains = CREDITS.index((series.dimension, series.suffix)), []
        counter = LIFETIME[series.suffix]
        for job in jobs:
            if (amount := getattr(job, counter)) is not None:
                gains.append(amount - job.credited[place])
                job.credited[place] = amount
        if gains:
            self.counters[series] = self.counters.get(series, 0) + math.fsum(gains)

    def _set_gauge(self, series: Series, values: Iterable[float | None]) -> None:
        if (total := sum_known(values)) is not None:
            self._gauges[series] = total

    def samples(self, *, with_unnamed: bool = False) -> list[Sample]:
        """`with_unnamed` adds what jobs of no known user have used, for a sum over all users."""
        totals = sorted({**self.counters, **self._gauges}.items())
        return [
            (metrics.GROUPS[dimension, suffix], {"scheduler": scheduler, dimension: label}, value)
            for (scheduler, dimension, label, suffix), value in totals
            if label or (with_unnamed and dimension == "user")
        ]
