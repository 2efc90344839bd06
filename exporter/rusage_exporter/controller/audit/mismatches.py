"""Jobs that a node and its scheduler disagree about the very existence of."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Iterator

from rusage_exporter.controller import metrics
from rusage_exporter.controller.polling.poll import Poll
from rusage_exporter.controller.totals.job import Job
from rusage_exporter.controller.totals.run import Run
from rusage_exporter.schedulers.client import JobListing
from rusage_exporter.web.exposition import Sample

LEFTOVER, UNSEEN = "leftover", "unseen"


def count(
    jobs: Iterable[Job], poll: Poll, slack: float, partial: Collection[str] = ()
) -> Iterator[Sample]:
    """`slack` is how long starting or stopping a job may take. `partial` schedulers hide jobs."""
    # A line that could not be read may have been any job's.
    listings = {
        name: it
        for name, it in poll.listings.items()
        if it and it.queues and not it.skipped and name not in partial
    }
    found = Counter(
        (job.key.scheduler, _kind(job, listings[job.key.scheduler], poll, poll.time - slack))
        for job in jobs
        if job.key.scheduler in listings and job.runs
    )
    for scheduler in listings:
        for kind in (LEFTOVER, UNSEEN):
            yield metrics.MISMATCHED, {"scheduler": scheduler, "kind": kind}, found[scheduler, kind]


def _kind(job: Job, listing: JobListing, poll: Poll, before: float) -> str | None:
    if job.key.schedd not in listing.queues:
        return None
    current = None
    for run in job.runs:
        if run.listed_at == poll.time and run.released_at is None:
            current = run
        elif (run.end_time or run.began) <= before and _is_on_a_node(run, poll):
            return LEFTOVER
    if current is None or current.began > before or _is_on_a_node(current, poll):
        return None
    # A silent node, or one that cannot name its jobs, may well have it.
    unsure = poll.with_nameless_jobs.get(job.key.scheduler, ())
    known = all(node in poll.fresh and node not in unsure for node in current.nodes)
    just_ended = any(part.heard_at > before for part in current.parts)
    return UNSEEN if current.nodes and known and not just_ended else None


def _is_on_a_node(run: Run, poll: Poll) -> bool:
    return any(part.end_time is None and part.node in poll.fresh for part in run.parts)
