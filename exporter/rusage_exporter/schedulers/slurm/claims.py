"""Adds a Slurm job's steps up to its claim, whether sacct or slurmrestd listed them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from rusage_exporter.schedulers.books import Claim
from rusage_exporter.usage import sum_known


class Step(NamedTuple):
    # "batch", "extern", "interactive" or a number.
    name: str
    cpu: float | None
    # MaxRSS, and the memory of TRESUsageInTot: the largest task, and the sum over tasks.
    largest_task: float | None
    all_tasks: float | None
    nodes: int = 1
    ended: bool = True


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
        outcome=_outcome(state, exit_code),
        has_zero_step=any(step.name.isdigit() and step.cpu == 0 for step in steps),
    )


def _outcome(state: str, exit_code: str | None) -> str:
    code, _, signal = (exit_code or "").partition(":")
    if state in ("COMPLETED", "FAILED") and signal not in ("", "0"):
        return f"{state}, signal {signal}"
    return f"{state}, exit code {code}" if state in ("COMPLETED", "FAILED") and code else state
