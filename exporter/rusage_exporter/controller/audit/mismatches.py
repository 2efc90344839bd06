"""Jobs that a node and its scheduler disagree about the very existence of."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator

from rusage_exporter.controller import metrics
from rusage_exporter.controller.polling.poll import Poll
from rusage_exporter.controller.totals.job import Job
from rusage_exporter.schedulers.client import JobListing
from rusage_exporter.web.exposition import Sample

LEFTOVER, UNSEEN = "leftover", "unseen"


def count(jobs: Iterable[Job], poll: Poll, settle: float) -> Iterator[Sample]:
    """`settle` is how long starting or stopping a job may take."""
    # A line that could not be read may have been any job's.
    listings = {
        name: it for name, it in poll.listings.items() if it and it.queues and not it.skipped
    }
    found = Counter(
        (job.key.scheduler, _kind(job, listings[job.key.scheduler], poll, poll.time - settle))
        for job in jobs
        if job.key.scheduler in listings and not job.settled
    )
    for scheduler in listings:
        for kind in (LEFTOVER, UNSEEN):
            yield metrics.MISMATCHED, {"scheduler": scheduler, "kind": kind}, found[scheduler, kind]


def _kind(job: Job, listing: JobListing, poll: Poll, settled: float) -> str | None:
    if job.key.schedd not in listing.queues:
        return None
    listed, run = listing.jobs.get(job.key), job.run
    running = [s for s in job.parts.values() if not s.ended and s.seen.node in poll.fresh]
    if listed is None or not listed.running:
        return LEFTOVER if running and (run.end_time or run.began or 0) <= settled else None
    if (run.began or 0) > settled:
        return None
    if any(part.outdated for part in running):
        return LEFTOVER
    # A silent node, or one that cannot name its jobs, may well have it.
    unsure = poll.with_nameless_jobs.get(job.key.scheduler, ())
    known = all(node in poll.fresh and node not in unsure for node in listed.nodes)
    just_ended = any(part.end_time > settled for part in job.current_parts())
    return UNSEEN if listed.nodes and known and not running and not just_ended else None
