"""The final records in a schedd's history, and of the jobs that are left in its queue."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from rusage_exporter.health import Reason, SourceError
from rusage_exporter.resources import JobKey
from rusage_exporter.schedulers.client import Accounting
from rusage_exporter.schedulers.htcondor import runs
from rusage_exporter.schedulers.htcondor.ads import Ad
from rusage_exporter.schedulers.htcondor.layout import HTCondorLayout

ATTRIBUTES = (*runs.ATTRIBUTES, "ExitCode", "ExitBySignal", "ExitSignal")


class Records:
    """Adds one schedd's ads to an answer. An ad tells only of its job's last run."""

    def __init__(self, accounting: Accounting, schedd: str, is_here: Callable[[Ad], bool]) -> None:
        self._accounting, self._schedd, self._is_here = accounting, schedd, is_here
        # The pages of a backlog overlap.
        self._seen: set[tuple[JobKey, float | None]] = set()

    def add(self, ended: Sequence[Ad]) -> None:
        for ad in ended:
            job = ad.job()
            if job is None:
                message = f"an ad of {self._schedd} lacks GlobalJobId"
                self._accounting.skipped.append(SourceError(Reason.MALFORMED, message))
                continue
            key = JobKey(HTCondorLayout.scheduler, job[1], job[0])
            start = ad.positive("JobCurrentStartDate")
            is_news = start is not None and (key, start) not in self._seen
            if not (is_news and runs.takes_a_slot(ad) and self._is_here(ad)):
                continue
            self._seen.add((key, start))
            # A removed job leaves the queue without waiting for its starter's last figures.
            accounted = runs.accounted(ad)._replace(
                final=True, outcome=_outcome(ad), is_sample=not runs.has_completed(ad)
            )
            run = runs.listed_job(ad, running=False)._replace(accounted=accounted)
            self._accounting.runs.append((key, run))


def _outcome(ad: Ad) -> str:
    if not runs.has_completed(ad):
        return "removed"
    name, code = (
        ("signal", "ExitSignal") if ad.is_true("ExitBySignal") else ("exit code", "ExitCode")
    )
    number = ad.number(code)
    return "completed" if number is None else f"completed, {name} {number:g}"
