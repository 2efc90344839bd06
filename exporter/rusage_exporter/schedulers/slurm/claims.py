"""Adds a Slurm job's steps up to its claim, whether sacct or slurmrestd listed them."""

from __future__ import annotations

import sys
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from rusage_exporter.schedulers.books import Books, Claim
from rusage_exporter.schedulers.slurm.layout import SlurmLayout
from rusage_exporter.usage import JobKey, sum_known

# The states in which the books leave a run that is over.
ENDED_STATES = (
    "BOOT_FAIL",
    "CANCELLED",
    "COMPLETED",
    "DEADLINE",
    "FAILED",
    "NODE_FAIL",
    "OUT_OF_MEMORY",
    "PREEMPTED",
    "REQUEUED",
    "TIMEOUT",
)
# A resize closes the job's record and opens another, while the steps stay with the first.
RESIZING = "RESIZING"
WANTED_STATES = (*ENDED_STATES, RESIZING)
# Slurm takes no smaller number for an epoch time.
_EARLIEST = 1_000_000
# As many as fit in a URL.
_MOST_JOBIDS = 2000


class Step(NamedTuple):
    # "batch", "extern", "interactive" or a number.
    name: str
    cpu: float | None
    # MaxRSS, and the memory of TRESUsageInTot: the largest task, and the sum over tasks.
    largest_task: float | None
    all_tasks: float | None
    nodes: int = 1
    ended: bool = True


class Run(NamedTuple):
    """One record of a job. A requeued job has one for each time that it ran."""

    jobid: str
    state: str
    exit_code: str | None
    nodes: str
    start_time: float | None
    end_time: float | None
    # The record's own total, which counts only where no step is listed.
    cpu: float | None
    steps: list[Step]


def window_start(since: float) -> int:
    return max(int(since), _EARLIEST)


def job_filter(jobids: Collection[str]) -> list[str]:
    """The ids to ask for, or none where the window alone has to do."""
    # A node names a job by its cgroup when it finds no id, and Slurm would refuse the lot.
    listed = sorted(jobid for jobid in jobids if jobid.isascii() and jobid.isdigit())
    return listed if len(listed) <= _MOST_JOBIDS else []


def books(runs: Iterable[Run], since: float) -> Books:
    """Each job's claim, from the latest of its runs that both started and ended."""
    # Older releases give a job that was cancelled in the queue a start time, but no nodes.
    ended = (
        run
        for run in _join_resized(runs)
        if run.state in ENDED_STATES and run.start_time and run.nodes != "None assigned"
    )
    in_order = sorted(ended, key=lambda run: (run.start_time or 0, run.end_time or 0))
    claims = {}
    for run in drained(in_order):
        steps = run.steps or [Step("", run.cpu, None, None)]
        claim = job_claim(steps, run.start_time, run.state, run.exit_code)
        # slurmdbd leaves out the steps that ended before the window, even from the job's own
        # total, and gives no sign of it. What it says of an older job is only a lower bound.
        if (run.start_time or 0) < window_start(since):
            claim = claim._replace(final=False)
        claims[JobKey(SlurmLayout.scheduler, run.jobid)] = claim
    return Books(claims=claims)


def drained(runs: list[Run]) -> Iterator[Run]:
    """In order, emptying the list, so that the runs and their claims are not all held at once."""
    runs.reverse()
    while runs:
        yield runs.pop()


def _join_resized(runs: Iterable[Run]) -> Iterator[Run]:
    """Alone, the record after a resize would claim that the job had used nothing."""
    resized: dict[tuple[str, float | None], Run] = {}
    for record in sorted(runs, key=lambda run: (run.start_time or 0, run.state != RESIZING)):
        run, before = record, resized.pop((record.jobid, record.start_time), None)
        if before is not None:
            run = record._replace(
                start_time=before.start_time,
                cpu=sum_known((before.cpu, record.cpu)),
                steps=before.steps + record.steps,
            )
        if run.state == RESIZING:
            resized[run.jobid, run.end_time] = run
        else:
            yield run


def job_claim(
    steps: Sequence[Step], start_time: float | None, state: str, exit_code: str | None
) -> Claim:
    """For a job that has ended. `exit_code` is sacct's `CODE:SIGNAL`."""
    largest = (step.largest_task for step in steps if step.largest_task is not None)
    # Steps may have run side by side, and 22.05 totals only one node's tasks.
    ceilings = (
        max(step.all_tasks or 0, step.largest_task * step.nodes)
        for step in steps
        if step.largest_task is not None
    )
    return Claim(
        cpu=sum_known(step.cpu for step in steps),
        memory=max(largest, default=None),
        memory_ceiling=sum_known(ceilings),
        start_time=start_time,
        final=all(step.ended for step in steps),
        outcome=sys.intern(_outcome(state, exit_code)),
        has_zero_step=any(step.name.isdigit() and step.cpu == 0 for step in steps),
    )


def _outcome(state: str, exit_code: str | None) -> str:
    code, _, signal = (exit_code or "").partition(":")
    if state in ("COMPLETED", "FAILED") and signal not in ("", "0"):
        return f"{state}, signal {signal}"
    return f"{state}, exit code {code}" if state in ("COMPLETED", "FAILED") and code else state
