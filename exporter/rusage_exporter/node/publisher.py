"""Turns the node's jobs into series."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Protocol

from rusage_exporter.node import metrics
from rusage_exporter.node.jobs import Job
from rusage_exporter.usage import ESSENTIAL, RESOURCES
from rusage_exporter.web.exposition import Format, Sample
from rusage_exporter.web.table import Row, SeriesTable

_USAGE = SeriesTable(RESOURCES)
_FACTS = SeriesTable(metrics.FACTS)
_INFO = SeriesTable([metrics.INFO])


class _Rows:
    __slots__ = ("_facts_shown", "facts", "info", "revision", "usage")

    def __init__(self, job: Job) -> None:
        self.usage = _USAGE.row(job.key)
        self.facts = _FACTS.row(job.key)
        self.info: Row | None = None
        self.revision = -1
        self._facts_shown: object = None

    def update(self, job: Job, *, hide_users: bool) -> None:
        self.revision = job.revision
        self.usage.update(job.usage)
        if self.info is None and (hide_users or job.user is not None):
            user = None if hide_users else job.user
            self.info = _INFO.row(job.key, user=user).update({metrics.INFO.key: 1})
        facts = (job.start_time, job.end_time, job.final, job.fallback)
        if facts != self._facts_shown:
            self._facts_shown = facts
            values = {metrics.START.key: job.start_time, **dict.fromkeys(job.fallback, 1)}
            if job.end_time is not None:
                values.update({metrics.END.key: job.end_time, metrics.FINAL.key: int(job.final)})
            self.facts.update(values)


class Publisher(Protocol):
    def write(self, jobs: Sequence[Job], page_format: Format) -> list[bytes]:
        """Whole families of series, for these jobs and no others."""


class JobPublisher:
    def __init__(self, *, hide_users: bool) -> None:
        self._hide_users = hide_users
        self._rows: dict[Job, _Rows] = {}

    def write(self, jobs: Iterable[Job], page_format: Format) -> list[bytes]:
        known = self._rows
        self._rows = {job: known.get(job) or _Rows(job) for job in jobs}
        for job, rows in self._rows.items():
            if rows.revision != job.revision:
                rows.update(job, hide_users=self._hide_users)
        every = self._rows.values()
        return [
            *_INFO.write([rows.info for rows in every if rows.info], page_format),
            *_FACTS.write([rows.facts for rows in every], page_format),
            *_USAGE.write([rows.usage for rows in every], page_format),
        ]


def count_jobs(jobs: Collection[Job], schedulers: Iterable[str]) -> Iterator[Sample]:
    running = [job for job in jobs if job.running]
    counts = Counter([job.key.scheduler for job in running])
    unmeasured = {
        resource: Counter([job.key.scheduler for job in running if key not in job.usage])
        for resource, key in ESSENTIAL.items()
    }
    suspects = {job for job in running for part in job.running if part.misread}
    misread = Counter(
        (job.key.scheduler, resource)
        for job in suspects
        for resource in {name for part in job.running for name in part.misread}
    )
    for scheduler in sorted(schedulers):
        yield metrics.JOBS, {"scheduler": scheduler}, counts[scheduler]
        for resource, lacking in unmeasured.items():
            labels = {"scheduler": scheduler, "resource": resource}
            yield metrics.UNMEASURED, labels, lacking[scheduler]
            yield metrics.MISREAD, labels, misread[scheduler, resource]
