"""The node's metrics, and how its jobs become their series."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Protocol

from rusage_exporter.metric import Column, Metric
from rusage_exporter.node.ended import EndedParts
from rusage_exporter.node.jobs import NodeJob
from rusage_exporter.resources import ESSENTIAL, RESOURCES
from rusage_exporter.web.exposition import Format, Row, Sample, SeriesTable

INFO = Column(
    "info", Metric("rusage_job_info", "Always 1. The user is a uid if it has no name.", ("user",))
)
_FALLBACK = Metric(
    "rusage_job_fallback_info",
    "1 where cpu or memory comes from /proc for want of a cgroup.",
    ("resource",),
)
# Not a third resource of the above, which sites alert on: this one is usual, and is no fault.
_IO_FROM_PROC = Metric(
    "rusage_job_io_from_proc_info", "1 where I/O comes from /proc for want of an io controller."
)
START = Column("start", Metric("rusage_job_start_time_seconds", "When the job started here."))
END = Column("end", Metric("rusage_job_end_time_seconds", "When the job was found to have ended."))
FINAL = Column(
    "final",
    Metric(
        "rusage_job_usage_final",
        "For an ended job: 1 if its figures were read at its end, 0 if they are an earlier sample.",
    ),
)
FACTS = (
    START,
    END,
    FINAL,
    *(Column(name, _FALLBACK, (("resource", name),)) for name in ESSENTIAL),
    Column("io", _IO_FROM_PROC),
)

JOBS = Metric("rusage_node_jobs", "Running jobs.", ("scheduler",))
UNMEASURED = Metric(
    "rusage_node_jobs_unmeasured",
    "Running jobs whose cpu or memory cannot be read.",
    ("scheduler", "resource"),
)
UNMEASURABLE = Metric(
    "rusage_node_jobs_unmeasurable",
    "Running jobs that are unmeasured because dockerd or a hypervisor runs them.",
    ("scheduler",),
)
MISREAD = Metric(
    "rusage_node_jobs_misread",
    "Running jobs whose cgroup reads zero cpu or memory while their processes use it.",
    ("scheduler", "resource"),
)
ENDED = Metric(
    "rusage_node_ended_jobs",
    "Final figures held for controller exporters, fetched or not: one for each ended cgroup.",
)
DROPPED = Metric(
    "rusage_node_ended_jobs_dropped_total",
    "Final figures dropped before any controller exporter fetched them. The cause is age or size.",
    ("cause",),
)

PER_JOB = tuple(dict.fromkeys(column.metric for column in (INFO, *FACTS, *RESOURCES)))
PER_NODE = (JOBS, UNMEASURED, UNMEASURABLE, MISREAD, ENDED, DROPPED)


_USAGE = SeriesTable(RESOURCES)
_FACTS = SeriesTable(FACTS)
_INFO = SeriesTable([INFO])


class _Rows:
    __slots__ = ("_facts_shown", "facts", "has_user", "info", "revision", "usage")

    def __init__(self, job: NodeJob) -> None:
        self.usage = _USAGE.row(job.key)
        self.facts = _FACTS.row(job.key)
        self.info: Row | None = None
        self.has_user = False
        self.revision = -1
        self._facts_shown: object = None

    def update(self, job: NodeJob) -> None:
        self.revision = job.revision
        self.usage.update(job.usage)
        if not self.has_user and (self.info is None or job.user is not None):
            self.has_user = job.user is not None
            self.info = _INFO.row(job.key, user=job.user).update({INFO.key: 1})
        facts = (job.start_time, job.end_time, job.final, job.fallback)
        if facts != self._facts_shown:
            self._facts_shown = facts
            values = {START.key: job.start_time, **dict.fromkeys(job.fallback, 1)}
            if job.end_time is not None:
                values.update({END.key: job.end_time, FINAL.key: int(job.final)})
            self.facts.update(values)


class Publisher(Protocol):
    def write(self, jobs: Sequence[NodeJob], page_format: Format) -> list[bytes]:
        """Whole families of series, for these jobs and no others."""


class JobPublisher:
    def __init__(self) -> None:
        self._rows: dict[NodeJob, _Rows] = {}

    def write(self, jobs: Iterable[NodeJob], page_format: Format) -> list[bytes]:
        known = self._rows
        self._rows = {job: known.get(job) or _Rows(job) for job in jobs}
        for job, rows in self._rows.items():
            if rows.revision != job.revision:
                rows.update(job)
        every = self._rows.values()
        # The series waits for its label, since one that gains a label is another series.
        named = [rows.info for rows in every if rows.has_user or page_format.hide_users]
        return [
            *_INFO.write(filter(None, named), page_format),
            *_FACTS.write([rows.facts for rows in every], page_format),
            *_USAGE.write([rows.usage for rows in every], page_format),
        ]


def count_ended(ended: EndedParts) -> Iterator[Sample]:
    yield ENDED, {}, len(ended)
    for cause, count in ended.dropped.items():
        yield DROPPED, {"cause": cause}, count


def count_jobs(jobs: Collection[NodeJob], schedulers: Iterable[str]) -> Iterator[Sample]:
    running = [job for job in jobs if job.running]
    counts = Counter([job.key.scheduler for job in running])
    unmeasured = {
        resource: Counter([job.key.scheduler for job in running if key not in job.usage])
        for resource, key in ESSENTIAL.items()
    }
    elsewhere = Counter([job.key.scheduler for job in running if not job.running[0].is_measurable])
    suspects = {job for job in running for part in job.running if part.misread}
    misread = Counter(
        (job.key.scheduler, resource)
        for job in suspects
        for resource in {name for part in job.running for name in part.misread}
    )
    for scheduler in sorted(schedulers):
        yield JOBS, {"scheduler": scheduler}, counts[scheduler]
        yield UNMEASURABLE, {"scheduler": scheduler}, elsewhere[scheduler]
        for resource, lacking in unmeasured.items():
            labels = {"scheduler": scheduler, "resource": resource}
            yield UNMEASURED, labels, lacking[scheduler]
            yield MISREAD, labels, misread[scheduler, resource]
