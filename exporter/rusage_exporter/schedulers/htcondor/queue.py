"""A schedd's queue: its totals, and the ads of the jobs that run or have just ended."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable, Sequence

from rusage_exporter.health import Reason, SourceError
from rusage_exporter.resources import JobKey
from rusage_exporter.schedulers.client import FINISHED, PENDING, RUNNING, JobListing
from rusage_exporter.schedulers.htcondor import runs
from rusage_exporter.schedulers.htcondor.ads import Ad
from rusage_exporter.schedulers.htcondor.layout import HTCondorLayout

# Idle, running, removed, completed, held, transferring output, suspended.
_STATES: dict[float | None, str] = dict(
    enumerate((PENDING, RUNNING, FINISHED, FINISHED, PENDING, RUNNING, RUNNING), 1)
)
# In the reply to -totals. Each has a twin for the scheduler universe, but for the last.
_TOTALS = {
    "Idle": PENDING,
    "Held": PENDING,
    "Removed": FINISHED,
    "Completed": FINISHED,
    "Running": RUNNING,
    "Suspended": RUNNING,
}
# A spooled job stays in the queue for days after its end.
_JUST_ENDED_SECONDS = 900


def active() -> str:
    """The constraint for the listing."""
    ended = f"EnteredCurrentStatus >= {int(time.time()) - _JUST_ENDED_SECONDS}"
    return (
        "JobStatus == 2 || JobStatus == 6 || JobStatus == 7 || "
        f"(JobStatus >= 3 && JobStatus <= 5 && JobCurrentStartDate > 0 && {ended})"
    )


def completed(since: float) -> str:
    """The constraint for final records that are in no history yet."""
    return f"JobStatus == {runs.COMPLETED} && EnteredCurrentStatus >= {int(since)}"


def parse_totals(answer: Sequence[Ad]) -> Counter[str]:
    """By HTCondor's name for the status. `-global` prints no summary of an empty queue."""
    counts: Counter[str] = Counter()
    for ad in answer:
        if ad.number("Idle") is None:
            raise SourceError(Reason.MALFORMED, "condor_q -totals printed no summary")
        for name in _TOTALS:
            counts[name] += int((ad.number(name) or 0) + (ad.number(f"Scheduler{name}") or 0))
    return counts


def add_totals(listing: JobListing, totals: Counter[str]) -> Counter[str]:
    """Gives this queue's jobs by state. The status is the only reason that totals have."""
    counts: Counter[str] = Counter()
    for name, state in _TOTALS.items():
        counts[state] += totals[name]
        if state == PENDING:
            listing.pending[None, name] += totals[name]
    listing.counts += counts
    return counts


def add_jobs(
    listing: JobListing, schedd: str, job_ads: Sequence[Ad], is_here: Callable[[Ad], bool]
) -> None:
    usable = [(name, ad) for ad in job_ads if (name := ad.job()) and _state(ad)]
    unusable = SourceError(Reason.MALFORMED, f"an ad of {schedd} lacks GlobalJobId or JobStatus")
    if job_ads and not usable:
        listing.failures.append(unusable)
        return
    listing.skipped += [unusable] * (len(job_ads) - len(usable))
    listing.queues.add(schedd)
    for (origin, jobid), ad in usable:
        # A held job waits again, but its run is over.
        state = FINISHED if runs.is_held_after_run(ad) else _state(ad)
        if state == PENDING or not is_here(ad):
            continue
        job = runs.listed_job(ad, running=state == RUNNING)
        # Grid, local and scheduler universe jobs run in no slot, so no node can measure them.
        if runs.takes_a_slot(ad) and (job.nodes or state == FINISHED):
            listing.jobs[JobKey(HTCondorLayout.scheduler, jobid, origin)] = job


def _state(ad: Ad) -> str | None:
    return _STATES.get(ad.positive("JobStatus"))
