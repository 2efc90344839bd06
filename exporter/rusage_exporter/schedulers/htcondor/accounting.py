"""The final records in a schedd's history."""

from __future__ import annotations

from collections.abc import Sequence

from rusage_exporter.health import Reason, SourceError
from rusage_exporter.resources import JobKey
from rusage_exporter.schedulers.client import Accounting
from rusage_exporter.schedulers.htcondor import runs
from rusage_exporter.schedulers.htcondor.ads import Ad
from rusage_exporter.schedulers.htcondor.layout import HTCondorLayout

ATTRIBUTES = (*runs.ATTRIBUTES, "ExitCode", "ExitBySignal", "ExitSignal")


def add_history(accounting: Accounting, schedd: str, history: Sequence[Ad]) -> None:
    """An ad tells only of its job's last run."""
    # This machine's history may have been read in place of several schedds'.
    seen = {(key, run.start_time) for key, run in accounting.runs}
    for ad in history:
        job = ad.job()
        if job is None:
            accounting.skipped.append(
                SourceError(Reason.MALFORMED, f"an ad of {schedd} lacks GlobalJobId")
            )
            continue
        key, run = (
            JobKey(HTCondorLayout.scheduler, job[1], job[0]),
            runs.listed_job(ad, running=False),
        )
        if run.start_time is None or not runs.takes_a_slot(ad) or (key, run.start_time) in seen:
            continue
        seen.add((key, run.start_time))
        # A removed job leaves the queue without waiting for its starter's last figures.
        is_sample = ad.number("JobStatus") != runs.COMPLETED
        accounted = ad.accounted()._replace(final=True, outcome=_outcome(ad), is_sample=is_sample)
        accounting.runs.append((key, run._replace(accounted=accounted)))


def _outcome(ad: Ad) -> str:
    if ad.number("JobStatus") != runs.COMPLETED:
        return "removed"
    name, code = (
        ("signal", "ExitSignal") if ad.is_true("ExitBySignal") else ("exit code", "ExitCode")
    )
    number = ad.number(code)
    return "completed" if number is None else f"completed, {name} {number:g}"
