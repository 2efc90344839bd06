"""Makes runs of the accounting's records and steps, whether sacct or slurmrestd listed them."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from functools import lru_cache

from rusage_exporter.health import Reason, SourceError
from rusage_exporter.resources import JobKey, sum_known, sum_of_all
from rusage_exporter.schedulers.client import (
    OUT_OF_MEMORY,
    AccountedUsage,
    Accounting,
    ListedJob,
    NoAccountingError,
)
from rusage_exporter.schedulers.slurm import records, values
from rusage_exporter.schedulers.slurm.records import SCHEDULER, made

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
_ENDED = frozenset(ENDED_STATES)
# A resize closes the job's record and opens another, while the steps stay with the first.
RESIZING = "RESIZING"
WANTED_STATES = (*ENDED_STATES, RESIZING)
# Slurm takes no smaller number for an epoch time.
_EARLIEST = 1_000_000
# The steps that begin with the job, and so belong to its first record.
_OPENING_STEPS = ("batch", "extern", "interactive")
_JOBID = re.compile(r"[0-9]{1,10}(?:_[0-9]{1,10})?")
# Older releases give a job that was cancelled in the queue a start time, and this for its nodes.
NO_NODES = "None assigned"


class Steps:
    """What a record's steps add up to."""

    __slots__ = (
        *("ceiling", "count", "cpu", "ended", "largest", "opens"),
        *("has_first", "has_zero", "has_oom_kill", "has_failure"),
    )

    def __init__(self) -> None:
        self.count = 0
        self.cpu: float | None = None
        self.largest: float | None = None
        self.ceiling: float | None = None
        self.ended = True
        self.opens = self.has_first = self.has_zero = self.has_oom_kill = self.has_failure = False

    def add(
        self,
        name: str,
        cpu: float | None,
        largest_task: float | None,
        all_tasks: float | None,
        nodes: int,
        state: str,
    ) -> None:
        """`largest_task` is MaxRSS, and `all_tasks` the memory of TRESUsageInTot."""
        self.count += 1
        if name in _OPENING_STEPS:
            self.opens = True
        elif name == "0":
            self.has_first = True
        if state == OUT_OF_MEMORY:
            self.has_oom_kill = True
        elif state != "COMPLETED" and state in _ENDED and name.isdigit():
            self.has_failure = True
        if state not in _ENDED:
            # Until a step ends, its 00:00:00 only stands in for a figure.
            self.ended = False
        elif cpu is not None:
            self.cpu = (self.cpu or 0) + cpu
            self.has_zero = self.has_zero or (cpu == 0 and name.isdigit())
        if largest_task is not None:
            if self.largest is None or largest_task > self.largest:
                self.largest = largest_task
            # Steps may have run side by side, and 22.05 totals only one node's tasks.
            most = largest_task if nodes == 1 else largest_task * nodes
            if all_tasks and all_tasks > most:
                most = all_tasks
            if most or self.ceiling is None:
                self.ceiling = self.ceiling + most if self.ceiling else most

    def include(self, other: Steps) -> None:
        self.count += other.count
        self.cpu = sum_known((self.cpu, other.cpu))
        self.largest = max(
            (n for n in (self.largest, other.largest) if n is not None), default=None
        )
        self.ceiling = sum_known((self.ceiling, other.ceiling))
        self.ended = self.ended and other.ended
        self.has_zero = self.has_zero or other.has_zero
        self.has_oom_kill = self.has_oom_kill or other.has_oom_kill
        self.has_failure = self.has_failure or other.has_failure


class JobRecord:
    """One record of a job. It has one for each time that it ran, and for each size."""

    __slots__ = ("cpu", "exit_code", "facts", "jobid", "state", "steps", "submitted")

    def __init__(
        self,
        jobid: str,
        state: str,
        exit_code: str,
        submitted: float | None,
        cpu: float | None,
        facts: ListedJob,
    ) -> None:
        self.exit_code = exit_code
        self.jobid, self.state, self.submitted, self.facts = jobid, state, submitted, facts
        # The record's own total, which counts only where no step is listed.
        self.cpu = cpu
        self.steps = Steps()


def window_start(since: float) -> int:
    return max(int(since), _EARLIEST)


def window_end(until: float) -> int:
    """A window that selects by the time of the end includes both of its bounds."""
    return max(int(until), _EARLIEST) + 1


def job_filter(jobids: Collection[str]) -> list[str]:
    # A node names a job by its cgroup when it finds no id, and Slurm would refuse the lot.
    return sorted(filter(_JOBID.fullmatch, jobids))


def explained(error: SourceError) -> SourceError:
    """Tells a site's choice, and a question that was too large, from other failures."""
    if "accounting storage is disabled" in error.excerpt:
        message = "Slurm's accounting storage is disabled: AccountingStorageType is not set"
        return NoAccountingError(error.reason, message)
    # The second is slurmdbd's MaxQueryTimeRange.
    if "exceeds size limit" in error.excerpt or "Too wide of a date range" in error.excerpt:
        return SourceError(Reason.TOO_LARGE, str(error), excerpt=error.excerpt)
    return error


_ACCOUNTED, _REASON = map(ListedJob._fields.index, ("accounted", "reason"))


class Runs:
    """Makes runs of records, and holds back only those that may be part of a resized one."""

    def __init__(self, since: float, *, has_resizes: bool = True) -> None:
        """`has_resizes` is whether the question covered the records that a resize closed."""
        self._window, self._has_resizes = window_start(since), has_resizes
        self._runs: list[tuple[JobKey, ListedJob]] = []
        self._held: list[JobRecord] = []

    def add(self, record: JobRecord) -> None:
        """With all its steps."""
        if record.facts.start_time is None or record.state not in WANTED_STATES:
            return
        if record.state != RESIZING and (record.steps.opens or not _may_continue(record)):
            self._close(record)
        else:
            self._held.append(record)

    def finish(self, without: Collection[str] = ()) -> Accounting:
        """In the order of their starts, and without those of the given jobs."""
        resized: dict[tuple[str, float | None], list[JobRecord]] = {}
        held, cut_off = self._held, {}
        held.sort(key=_in_order, reverse=True)
        while held:
            record = held.pop()
            sizes = [*resized.pop((record.jobid, record.facts.start_time), ()), record]
            if record.state == RESIZING:
                resized[record.jobid, record.facts.end_time] = sizes
            elif not self._lacks_beginning(sizes[0]):
                self._close(_joined(sizes) if len(sizes) > 1 else record)
            else:
                cut_off[JobKey(SCHEDULER, record.jobid)] = record.facts.array_id
        runs = [run for run in self._runs if run[0].jobid not in without] if without else self._runs
        runs.sort(key=lambda run: run[0].jobid)
        runs.sort(key=lambda run: run[1].start_time or 0)
        return Accounting(runs=runs, cut_off=cut_off)

    def _lacks_beginning(self, first: JobRecord) -> bool:
        """Whether it may follow a resize whose other record the question left out.

        It would pass for a run of its own, with a later start and hardly any usage. A job of
        salloc's or srun's that started in the second of its submission can look the same.
        """
        start = first.facts.start_time or 0
        if first.steps.opens or first.submitted != start:
            return False
        return start < self._window or not (self._has_resizes or first.steps.has_first)

    def _close(self, record: JobRecord) -> None:
        facts, steps = record.facts, record.steps
        # slurmdbd leaves out the steps that ended before the window, even from the job's own
        # total, and gives no sign of it. What it says of an older job is only a lower bound.
        final = steps.ended and (facts.start_time or 0) >= self._window
        usage = (
            steps.cpu if steps.count else record.cpu,
            steps.largest,
            steps.ceiling,
            facts.start_time,
            final,
            _in_full(record.state, record.exit_code, has_oom_kill=steps.has_oom_kill),
            steps.has_zero,
            False,  # is_sample
            False,  # covers_more
        )
        # Several times as fast as `_replace`.
        fields: list[object] = [*facts]
        fields[_ACCOUNTED] = made(AccountedUsage, usage)
        if steps.has_failure and record.state == "COMPLETED":
            # A script goes on after such a step, as when OverMemoryKill has ended it.
            fields[_REASON] = "a step failed or was killed"
        self._runs.append((made(JobKey, (SCHEDULER, record.jobid, "")), made(ListedJob, fields)))


def _may_continue(record: JobRecord) -> bool:
    """Slurm gives the moment of a resize as the next record's submission and as its start."""
    return record.submitted in (None, record.facts.start_time)


def _in_order(record: JobRecord) -> tuple[float, bool, float]:
    return record.facts.start_time or 0, record.state != RESIZING, record.facts.end_time or 0


def _joined(sizes: Sequence[JobRecord]) -> JobRecord:
    """Alone, the record after a resize would say that the job had used nothing."""
    first, run = sizes[0].facts, sizes[-1]
    facts = [size.facts for size in sizes]
    elapsed = sum_of_all(each.elapsed for each in facts)
    allocation = (
        sum_of_all(_held(each.cpus, each) for each in facts),
        sum_of_all(_held(each.memory, each) for each in facts),
        # The nodes that are left may have no GPU.
        sum_known(_held(each.gpus, each) for each in facts),
    )
    run.cpu = sum_known(size.cpu for size in sizes)
    for size in sizes[:-1]:
        run.steps.include(size.steps)
    run.facts = run.facts._replace(
        start_time=first.start_time,
        wait=first.wait,
        elapsed=elapsed,
        resized_at=run.facts.start_time,
        allocation=None if elapsed is None else allocation,
    )
    return run


def _held(amount: float | None, size: ListedJob) -> float | None:
    return None if amount is None or size.elapsed is None else amount * size.elapsed


@lru_cache(maxsize=1024)
def _in_full(state: str, exit_code: str, *, has_oom_kill: bool) -> str:
    """`exit_code` is sacct's `CODE:SIGNAL`."""
    if has_oom_kill and state != OUT_OF_MEMORY:
        # A script goes on after its step is killed, and on cgroup v1 the count goes with the step.
        return f"{_in_full(state, exit_code, has_oom_kill=False)}, a step {OUT_OF_MEMORY}"
    code, _, signal = (values.text(exit_code) or "").partition(":")
    if state in ("COMPLETED", "FAILED") and signal not in ("", "0"):
        return f"{state}, signal {signal}"
    return f"{state}, exit code {code}" if state in ("COMPLETED", "FAILED") and code else state


def canceller(state: str, uid: str) -> str | None:
    """From a state such as `CANCELLED by 1500`, and the uid of the job's owner."""
    by = state.partition(" by ")[2]
    if by == uid:
        return "by its owner" if by else None
    return "by root or by Slurm itself" if by == "0" else "by another user" if by else None


def wait(submitted: float | None, eligible: float | None, start: float | None) -> float | None:
    # After a resize and a requeue, the next run's record has the resize as its eligible time.
    return None if (eligible or 0) < (submitted or 0) else records.wait(eligible, start)


def nodes_if_any(raw: str) -> tuple[str, ...]:
    try:
        return () if raw == "(unknown)" else records.host_names(raw)
    except ValueError:
        return ()


@lru_cache(maxsize=1024)
def time_limit(minutes: str) -> float | None:
    return (values.whole(minutes) or 0) * 60 or None
