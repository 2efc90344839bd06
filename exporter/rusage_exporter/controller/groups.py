"""Totals by partition, account and user."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from typing import NamedTuple

from rusage_exporter.controller import metrics
from rusage_exporter.controller.job import Job
from rusage_exporter.web.exposition import Sample


class Series(NamedTuple):
    scheduler: str
    dimension: str
    label: str
    suffix: str


class Groups:
    def __init__(self) -> None:
        self.counters: dict[Series, float] = {}
        self._gauges: dict[Series, float] = {}

    def update(self, jobs: Iterable[Job], unlisted: Collection[str]) -> None:
        """`unlisted` names the schedulers whose listing failed."""
        self._gauges = {}
        for job in jobs:
            for dimension in metrics.DIMENSIONS:
                # Until a job's label is known, what it has used waits to be credited.
                if label := job.label(dimension):
                    self._credit(job, dimension, label)
                    self._add_gauges(
                        job, dimension, label, listed=job.key.scheduler not in unlisted
                    )

    def take_back(self, job: Job) -> None:
        for (dimension, suffix), amount in job.credited.items():
            series = Series(job.key.scheduler, dimension, job.label(dimension) or "", suffix)
            if series in self.counters:
                self.counters[series] = max(0, self.counters[series] - amount)

    def _credit(self, job: Job, dimension: str, label: str) -> None:
        for suffix, amount in job.lifetime.items():
            series = Series(job.key.scheduler, dimension, label, suffix)
            gain = amount - job.credited.get((dimension, suffix), 0)
            self.counters[series] = self.counters.get(series, 0) + gain
            job.credited[dimension, suffix] = amount

    def _add_gauges(self, job: Job, dimension: str, label: str, *, listed: bool) -> None:
        for suffix in (metrics.USED.key, metrics.ALLOCATED_MEMORY.key):
            # Without a listing, new jobs have only a user, so the other sums would fall short.
            whole = listed or (dimension == "user" and suffix == metrics.USED.key)
            if whole and suffix in job.values:
                series = Series(job.key.scheduler, dimension, label, suffix)
                self._gauges[series] = self._gauges.get(series, 0) + job.values[suffix]

    def samples(self) -> list[Sample]:
        totals = sorted({**self.counters, **self._gauges}.items())
        return [
            (metrics.GROUPS[dimension, suffix], {"scheduler": scheduler, dimension: label}, value)
            for (scheduler, dimension, label, suffix), value in totals
        ]
