"""One word for how each run stands."""

from __future__ import annotations

from rusage_exporter.controller.totals.run import Run

RUNNING, SUSPENDED = GOING = ("running", "suspended")
UNKNOWN = "unknown"
ENDINGS = ("completed", "failed", "timeout", "out_of_memory", "cancelled", "other", UNKNOWN)
STATES = (*GOING, *ENDINGS)


def of_outcome(outcome: object) -> str:
    if not isinstance(outcome, str):
        return UNKNOWN
    word = outcome.replace(",", " ").partition(" ")[0].lower()
    if word == "completed" and (
        "signal" in outcome or outcome.rstrip("0").endswith(tuple("123456789"))
    ):
        return "failed"
    return "cancelled" if word == "removed" else word if word in ENDINGS else "other"


def of_run(run: Run) -> str:
    if run.end_time is not None:
        return of_outcome(run.outcome)
    return SUSPENDED if run.allocation.is_suspended else RUNNING if run.alive else UNKNOWN
