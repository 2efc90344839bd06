"""What a row of squeue or sinfo means. slurmrestd's records are put in the same form."""

from __future__ import annotations

import sys
import time
from array import array as packed
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Optional, TypeVar

from rusage_exporter.health import Reason, SourceError
from rusage_exporter.resources import JobKey
from rusage_exporter.schedulers.client import (
    FINISHED,
    PENDING,
    RUNNING,
    JobListing,
    ListedJob,
)
from rusage_exporter.schedulers.slurm import reasons, values
from rusage_exporter.schedulers.slurm.layout import SlurmLayout

_Record = TypeVar("_Record")
# Past this the answer is no listing with some bad lines, but a flood of something else.
MAX_SKIPPED = 100_000
_MAX_EXPLAINED = 100
SCHEDULER = SlurmLayout.scheduler
# Makes a named tuple of all its fields in order, in a third of its constructor's time.
made = tuple.__new__


class Skipped:
    """The errors of the records that could not be used."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._errors: list[SourceError] = []

    def add(self, number: int, record: object, error: ValueError) -> None:
        errors = self._errors
        if len(errors) < _MAX_EXPLAINED:
            message, excerpt = f"{self._name} {number}: {error}", f"{record!r:.200}"
            errors.append(SourceError(Reason.MALFORMED, message, excerpt=excerpt))
        elif len(errors) < MAX_SKIPPED:
            errors.append(errors[-1])
        else:
            message = f"over {MAX_SKIPPED} bad records, such as {errors[0]}"
            raise SourceError(Reason.MALFORMED, message, excerpt=errors[0].excerpt) from None

    def among(self, total: int) -> list[SourceError]:
        """Raises the first if no record was of use."""
        if self._errors and len(self._errors) == total:
            raise self._errors[0].stripped()
        return self._errors


def take_each(
    name: str, records: Iterable[_Record], take: Callable[[_Record], None]
) -> list[SourceError]:
    """Hand each record to `take`, and return the errors of those that it could not use."""
    skipped, number = Skipped(name), 0
    for number, record in enumerate(records, 1):
        try:
            take(record)
        except ValueError as error:
            skipped.add(number, record, error)
    return skipped.among(number)


def filled(lines: Iterable[str]) -> Iterator[str]:
    return filter(str.strip, lines)


def cells(line: str, count: int) -> list[str]:
    """Of a line in which a bar follows each field."""
    found = line.split("|")
    if found.pop().strip() or len(found) != count:
        raise ValueError(f"expected {count} fields")
    return [cell.strip() for cell in found] if " " in line else found


JOB_STATES = {
    state: kind
    for kind, states in {
        PENDING: "PENDING REQUEUED REQUEUE_FED REQUEUE_HOLD RESV_DEL_HOLD SPECIAL_EXIT EXPEDITING",
        RUNNING: "RUNNING CONFIGURING RESIZING SIGNALING STOPPED SUSPENDED",
        FINISHED: "BOOT_FAIL CANCELLED COMPLETED COMPLETING DEADLINE FAILED NODE_FAIL "
        "OUT_OF_MEMORY PREEMPTED REVOKED STAGE_OUT TIMEOUT",
    }.items()
    for state in states.split()
}
# While a job is cleaned up after, squeue shows one of these in place of how it ended.
_WINDING_UP = ("COMPLETING", "STAGE_OUT")
# Many jobs ask for the same.
allocation = lru_cache(maxsize=4096)(values.allocation)

# No job's name: it can hold the delimiter and newlines, and squeue escapes neither. Reason can
# too, where a site's plugin writes it, so it comes last.
# ResizeTime is of no use: squeue prints it as a duration, which comes out as INVALID.
JOB_FIELDS = (
    *("JobID", "ArrayJobID", "ArrayTaskID", "State", "UserName", "Account", "Partition"),
    *("tres-alloc", "NodeList", "StartTime", "EndTime", "TimeUsed", "QOS", "TimeLimit"),
    *("EligibleTime", "HetJobID", "HetJobOffset", "BatchFlag", "Reason"),
)
_Times = tuple[Optional[float], Optional[float], Optional[float]]


def add_job(
    listing: JobListing, row: Sequence[str], *, late: int = 0, resized_at: float | None = None
) -> None:
    """`row` has the JOB_FIELDS. A clock that still ran in it may be `late` seconds ahead."""
    (
        jobid,
        array,
        task,
        word,
        user,
        account,
        partition,
        tres,
        hosts,
        started,
        ended,
        used,
        qos,
        limit,
        eligible,
        leader,
        offset,
        batch,
        reason,
    ) = row
    state, word = _kind(word)
    if state is None or not jobid[:1].isdigit():
        raise ValueError("expected a job id and a known state")
    if word == "REVOKED":
        return  # a federation's placeholder for a job that runs on a sibling cluster
    is_task = task != "N/A" and values.text(task) is not None
    count = values.array_size(task) if is_task and values.whole(task) is None else 1
    if state == PENDING:
        number = values.whole(array if is_task else jobid)
        add_pending(listing, partition, reason, count, [number] if number else [])
    else:
        cpus, memory, gpus = allocation(tres)
        nodes, suspended = host_names(hosts), word == "SUSPENDED"
        start, end, elapsed = values.epoch(started), None, values.duration_if_any(used)
        if state == FINISHED:
            start, end, elapsed = _finished(word, nodes, start, values.epoch(ended), elapsed)
        elif word == "CONFIGURING" or start is None:
            # The start is set anew once the nodes have booted, and the wait is not charged.
            start = elapsed = None
        elif late and elapsed and not suspended:
            elapsed = max(elapsed - late, 0)
        listing.jobs[JobKey(SCHEDULER, jobid)] = ListedJob(
            state == RUNNING,
            name(user),
            name(account),
            partition_name(partition),
            f"{array}_{task}" if is_task else None,
            cpus,
            memory,
            nodes,
            start,
            end,
            None,  # accounted
            word if state == FINISHED and word not in _WINDING_UP else None,
            gpus,
            suspended,
            elapsed,
            # A requeue does not clear it.
            resized_at if resized_at and start and resized_at >= start else None,
            None,  # allocation
            name(qos),
            values.duration_if_any(limit) or None,
            wait(values.epoch(eligible), start),
            None if offset == "N/A" else het_id(leader, offset),
            state == RUNNING and not values.whole(batch),  # may_be_empty
        )
    listing.counts[state] += count


def add_pending(
    listing: JobListing, partitions: str, reason: str, count: int, ids: Iterable[int]
) -> None:
    """A job that waits in several partitions counts once, and under none of them."""
    code = reasons.code(reason)
    listing.pending[partition_name(partitions), code] += count
    listing.waiting.setdefault(code, packed("q")).extend(ids)


@lru_cache(maxsize=256)
def _kind(raw: str) -> tuple[str | None, str]:
    word = sys.intern(raw.partition(" ")[0])
    return JOB_STATES.get(word), word


def _finished(
    word: str, nodes: Sequence[str], start: float | None, end: float | None, used: float | None
) -> _Times:
    """The start, end and length of the run, as far as the row is about one."""
    if word in _WINDING_UP:
        # A requeued job is pending underneath: it has used no time, and its start and end are
        # a forecast for the next run.
        if start is None or end is None or (used == 0 and end != start):
            return None, None, None
        if used is None and end > time.time():
            return None, None, None
    elif not nodes or start is None:
        # It ended in the queue, and Slurm gives that moment as its start too.
        return None, end, None
    return start, end, used if used is None or end is None else max(min(used, end - start), 0)


def wait(eligible: float | None, start: float | None) -> float | None:
    return start - eligible if eligible and start and eligible <= start else None


def het_id(leader: str, offset: str) -> str | None:
    return f"{leader}+{offset}" if values.whole(leader) and offset.isdigit() else None


@lru_cache(maxsize=2**14)
def name(raw: str) -> str | None:
    """One copy for all the jobs that bear it."""
    return values.text(sys.intern(raw))


@lru_cache(maxsize=1024)
def partition_name(raw: str) -> str | None:
    """A job that never started still names every partition that it could have run in."""
    return None if "," in raw else name(raw)


def host_names(raw: str) -> tuple[str, ...]:
    # A range can stand for any number of names, which are too many to keep.
    return _several_hosts(raw) if "[" in raw or "," in raw else one_host(raw)


def _several_hosts(raw: str) -> tuple[str, ...]:
    return tuple(map(sys.intern, values.hosts(raw)))


@lru_cache(maxsize=2**15)
def one_host(raw: str) -> tuple[str, ...]:
    """One copy for all the jobs on a node."""
    return () if values.text(raw) is None else _several_hosts(raw)
