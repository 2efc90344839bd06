"""The closing claims in a schedd's history."""

from __future__ import annotations

from collections.abc import Sequence

from rusage_exporter.health import SourceError
from rusage_exporter.schedulers.books import Books
from rusage_exporter.schedulers.htcondor.ads import CLAIM_ATTRIBUTES, Ad
from rusage_exporter.schedulers.htcondor.layout import HTCondorLayout
from rusage_exporter.usage import JobKey

ATTRIBUTES = (
    *("GlobalJobId", "JobStatus", "JobCurrentStartDate", "ExitCode", "ExitBySignal", "ExitSignal"),
    *CLAIM_ATTRIBUTES,
)
_COMPLETED = 4


def add_claims(books: Books, schedd: str, history: Sequence[Ad]) -> None:
    for ad in history:
        job = ad.job()
        if job is None:
            books.skipped.append(SourceError("malformed", f"an ad of {schedd} lacks GlobalJobId"))
            continue
        claim = ad.claim()._replace(final=True, outcome=_outcome(ad))
        # A removed job leaves the queue without waiting for its starter's last figures.
        if ad.number("JobStatus") != _COMPLETED:
            claim = claim._replace(is_sample=True)
        books.claims.setdefault(JobKey(HTCondorLayout.scheduler, job[1], job[0]), claim)


def _outcome(ad: Ad) -> str:
    if ad.number("JobStatus") != _COMPLETED:
        return "removed"
    name, code = (
        ("signal", "ExitSignal") if ad.is_true("ExitBySignal") else ("exit code", "ExitCode")
    )
    number = ad.number(code)
    return "completed" if number is None else f"completed, {name} {number:g}"
