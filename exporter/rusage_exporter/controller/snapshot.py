"""Chooses the jobs that get series of their own, and writes those series."""

from __future__ import annotations

import heapq
from collections import Counter
from collections.abc import Iterable, Sequence

from rusage_exporter.controller import metrics
from rusage_exporter.controller.totals.job import Job
from rusage_exporter.schedulers.client import AccountedUsage
from rusage_exporter.web.exposition import Format, Row, Sample, SeriesTable

_TOTALS = SeriesTable(metrics.TOTALS)
_INFO = SeriesTable([metrics.INFO])


def _rank(job: Job) -> tuple[object, ...]:
    """Nothing here moves with usage, so the chosen set changes only as jobs come and go."""
    run = job.run
    return (-(run.allocated_cpus or 0), -(run.allocated_memory or 0), run.start_time or 0, job.key)


def _accounted(job: Job) -> dict[str, float]:
    accounted = job.run.audit.accounted or AccountedUsage()
    values = {
        metrics.ACCOUNTED_CPU.key: accounted.cpu,
        metrics.ACCOUNTED_MEMORY.key: accounted.memory,
    }
    return {key: value for key, value in values.items() if value is not None}


class Snapshot:
    """What one poll leaves for the scrapes that follow. It never changes."""

    def __init__(
        self,
        jobs: Sequence[Job] = (),
        limit: int = 0,
        schedulers: Iterable[str] = (),
        samples: Iterable[Sample] = (),
        only_accounted: Sequence[Job] = (),
    ) -> None:
        chosen = heapq.nsmallest(limit, jobs, key=_rank)
        self._totals = [_TOTALS.row(j.key).update({**j.values, **_accounted(j)}) for j in chosen]
        late = heapq.nsmallest(limit - len(chosen), only_accounted, key=_rank)
        self._totals += (_TOTALS.row(job.key).update(_accounted(job)) for job in late)
        self._info: list[Row] = [
            _INFO.row(job.key, **job.info).update({metrics.INFO.key: 1})
            for job in chosen
            if job.info is not None
        ]
        omitted = Counter(dict.fromkeys(schedulers, 0))
        omitted.update(job.key.scheduler for job in jobs)
        omitted.subtract(job.key.scheduler for job in chosen)
        self.samples = list(samples)
        self.samples += ((metrics.OMITTED, {"scheduler": s}, n) for s, n in omitted.items())

    def write(self, page_format: Format) -> list[bytes]:
        return [*_INFO.write(self._info, page_format), *_TOTALS.write(self._totals, page_format)]
