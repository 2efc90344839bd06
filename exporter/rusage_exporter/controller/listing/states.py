"""One word for how each run stands."""

from __future__ import annotations

from rusage_exporter.controller.totals.run import Run
from rusage_exporter.outcomes import OUTCOMES, UNKNOWN, classify

RUNNING, SUSPENDED = GOING = ("running", "suspended")
STATES = (*GOING, *OUTCOMES)


def of_outcome(outcome: object) -> str:
    return classify(outcome if isinstance(outcome, str) else None)


def of_run(run: Run) -> str:
    if run.end_time is not None:
        return of_outcome(run.outcome)
    return SUSPENDED if run.allocation.is_suspended else RUNNING if run.alive else UNKNOWN
