"""The node's metrics, and how its jobs become their series."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from operator import attrgetter
from typing import Protocol

from rusage_exporter.metric import Column, Metric
from rusage_exporter.node.ended import EndedParts
from rusage_exporter.node.jobs import NodeJob
from rusage_exporter.resources import ESSENTIAL, RESOURCES
from rusage_exporter.web.exposition import Family, Format, Row, Sample, SeriesTable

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
_ALWAYS_1 = {INFO.key: 1}
_STEADY = attrgetter("user", "start_time", "end_time", "final", "fallback")


def _facts(job: NodeJob) -> dict[str, float]:
    values = {START.key: job.start_time, **dict.fromkeys(job.fallback, 1)}
    if job.end_time is not None:
        values.update({END.key: job.end_time, FINAL.key: int(job.final)})
    return values


class Publisher(Protocol):
    def write(self, jobs: Sequence[NodeJob], page_format: Format) -> list[bytes]:
        """Whole families of series, for these jobs and no others."""


class JobPublisher:
    def __init__(self) -> None:
        self._rows: dict[NodeJob, Row] = {}
        # By job, with the first user that it was seen to have.
        self._info: dict[NodeJob, Row] = {}
        # The series that change only as jobs start and end, and what they were written from.
        self._steady: list[Family] = []
        self._steady_source: object = None

    def write(self, jobs: Sequence[NodeJob], page_format: Format) -> list[bytes]:
        hide_users = page_format.hide_users
        source = (hide_users, list(jobs), list(map(_STEADY, jobs)))
        if source != self._steady_source:
            self._rows = {job: self._rows.get(job) or _USAGE.row(job.key) for job in jobs}
            self._steady = [
                *_INFO.families(self._info_rows(jobs, hide_users), hide_users=hide_users),
                *_FACTS.families(
                    [row.update(_facts(job)) for job, row in self._rows.items()],
                    hide_users=hide_users,
                ),
            ]
            self._steady_source = source
        usage = [row.update(job.usage) for job, row in self._rows.items()]
        return [*page_format.headed(self._steady), *_USAGE.write(usage, page_format)]

    def _info_rows(self, jobs: Sequence[NodeJob], hide_users: bool) -> list[Row]:
        def row(job: NodeJob) -> Row:
            return self._info.get(job) or _INFO.row(job.key, user=job.user).update(_ALWAYS_1)

        self._info = {job: row(job) for job in jobs if job.user is not None}
        # The series waits for its label, since one that gains a label is another series.
        return list(map(row, jobs) if hide_users else self._info.values())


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
