"""The final records in a schedd's history."""

from __future__ import annotations

from collections.abc import Sequence

from rusage_exporter.health import Reason, SourceError
from rusage_exporter.resources import JobKey
from rusage_exporter.schedulers.client import Accounting
from rusage_exporter.schedulers.htcondor.ads import USAGE_ATTRIBUTES, Ad
from rusage_exporter.schedulers.htcondor.layout import HTCondorLayout

ATTRIBUTES = (
    *("GlobalJobId", "JobStatus", "JobCurrentStartDate", "ExitCode", "ExitBySignal", "ExitSignal"),
    *USAGE_ATTRIBUTES,
)
_COMPLETED = 4


def add_history(accounting: Accounting, schedd: str, history: Sequence[Ad]) -> None:
    for ad in history:
        job = ad.job()
        if job is None:
            accounting.skipped.append(
                SourceError(Reason.MALFORMED, f"an ad of {schedd} lacks GlobalJobId")
            )
            continue
        accounted = ad.accounted()._replace(final=True, outcome=_outcome(ad))
        # A removed job leaves the queue without waiting for its starter's last figures.
        if ad.number("JobStatus") != _COMPLETED:
            accounted = accounted._replace(is_sample=True)
        accounting.jobs.setdefault(JobKey(HTCondorLayout.scheduler, job[1], job[0]), accounted)


def _outcome(ad: Ad) -> str:
    if ad.number("JobStatus") != _COMPLETED:
        return "removed"
    name, code = (
        ("signal", "ExitSignal") if ad.is_true("ExitBySignal") else ("exit code", "ExitCode")
    )
    number = ad.number(code)
    return "completed" if number is None else f"completed, {name} {number:g}"
