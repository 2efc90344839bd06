"""Reads sacct's lines, and adds a job's steps up, whether sacct or slurmrestd listed them."""

from __future__ import annotations

import re
import sys
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from rusage_exporter.resources import JobKey, sum_known
from rusage_exporter.schedulers.client import AccountedUsage, Accounting
from rusage_exporter.schedulers.slurm import records, values
from rusage_exporter.schedulers.slurm.layout import SlurmLayout

# The states in which the accounting leaves a run that is over.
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
_MAX_JOBIDS = 2000


class Step(NamedTuple):
    # "batch", "extern", "interactive" or a number.
    name: str
    cpu: float | None
    # MaxRSS, and the memory of TRESUsageInTot: the largest task, and the sum over tasks.
    largest_task: float | None
    all_tasks: float | None
    nodes: int = 1
    ended: bool = True


class JobRecord(NamedTuple):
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
    return listed if len(listed) <= _MAX_JOBIDS else []


def from_records(runs: Iterable[JobRecord], since: float) -> Accounting:
    """Each job's record, from the latest of its runs that both started and ended."""
    # Older releases give a job that was cancelled in the queue a start time, but no nodes.
    ended = (
        run
        for run in _join_resized(runs)
        if run.state in ENDED_STATES and run.start_time and run.nodes != "None assigned"
    )
    in_order = sorted(ended, key=lambda run: (run.start_time or 0, run.end_time or 0))
    by_job = {}
    for run in drained(in_order):
        steps = run.steps or [Step("", run.cpu, None, None)]
        accounted = add_up_steps(steps, run.start_time, run.state, run.exit_code)
        # slurmdbd leaves out the steps that ended before the window, even from the job's own
        # total, and gives no sign of it. What it says of an older job is only a lower bound.
        if (run.start_time or 0) < window_start(since):
            accounted = accounted._replace(final=False)
        by_job[JobKey(SlurmLayout.scheduler, run.jobid)] = accounted
    return Accounting(jobs=by_job)


def drained(runs: list[JobRecord]) -> Iterator[JobRecord]:
    """In order, emptying the list, so that the runs and their records are not all held at once."""
    runs.reverse()
    while runs:
        yield runs.pop()


def _join_resized(runs: Iterable[JobRecord]) -> Iterator[JobRecord]:
    """Alone, the record after a resize would say that the job had used nothing."""
    resized: dict[tuple[str, float | None], JobRecord] = {}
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


def add_up_steps(
    steps: Sequence[Step], start_time: float | None, state: str, exit_code: str | None
) -> AccountedUsage:
    """For a job that has ended. `exit_code` is sacct's `CODE:SIGNAL`."""
    largest = (step.largest_task for step in steps if step.largest_task is not None)
    # Steps may have run side by side, and 22.05 totals only one node's tasks.
    ceilings = (
        max(step.all_tasks or 0, step.largest_task * step.nodes)
        for step in steps
        if step.largest_task is not None
    )
    return AccountedUsage(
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


# No free text: sacct escapes neither the delimiter nor newlines. JobID would say `123_4`.
SACCT_FIELDS = (
    "JobIDRaw",
    "State",
    "ExitCode",
    "Start",
    "End",
    "NNodes",
    "NodeList",
    "TotalCPU",
    "MaxRSS",
    "TRESUsageInTot",
)
# A heterogeneous step ends in its component's number.
_ID = re.compile(r"([0-9]{1,10})(?:\.(\w+)(?:\+[0-9]+)?)?")


def parse_sacct(lines: Iterable[str], since: float) -> Accounting:
    runs: list[JobRecord] = []
    damaged: set[str] = set()

    def take(line: str) -> None:
        try:
            _add(runs, records.row(line, SACCT_FIELDS))
        except ValueError:
            damaged.add(re.split(r"[.|]", line.strip(), maxsplit=1)[0])
            raise

    skipped = records.take_each("sacct line", records.filled(lines), take)
    # The rest of such a job's lines would add up to less than Slurm recorded.
    whole = (run for run in drained(runs) if run.jobid not in damaged)
    accounting = from_records(whole, since)
    accounting.skipped = skipped
    return accounting


@lru_cache(maxsize=256)
def _node_count(raw: str) -> int:
    """It can be printed as `1K`, like a size."""
    return int(values.used_size(raw) or 1)


def _add(runs: list[JobRecord], row: dict[str, str]) -> None:
    match, state = _ID.fullmatch(row["JobIDRaw"]), sys.intern(row["State"].partition(" ")[0])
    if match is None or state not in records.JOB_STATES:
        raise ValueError("expected a job id and a known state")
    jobid, step = match.groups()
    cpu = values.duration(row["TotalCPU"])
    if step is None:
        start, end = values.epoch(row["Start"]), values.epoch(row["End"])
        exit_code = values.text(sys.intern(row["ExitCode"]))
        runs.append(JobRecord(jobid, state, exit_code, row["NodeList"], start, end, cpu, []))
    elif runs and runs[-1].jobid == jobid:
        ended = state in ENDED_STATES
        runs[-1].steps.append(
            Step(
                name=sys.intern(step),
                # Until a step ends, its 00:00:00 only stands in for a figure.
                cpu=cpu if ended else None,
                largest_task=values.used_size(row["MaxRSS"]),
                all_tasks=values.used_memory(row["TRESUsageInTot"]),
                nodes=_node_count(row["NNodes"]),
                ended=ended,
            )
        )
    else:
        raise ValueError("expected a step to follow its job")
