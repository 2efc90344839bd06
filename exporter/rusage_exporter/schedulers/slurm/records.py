"""What a row of squeue or sinfo means. slurmrestd's records are put in the same form."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import TypeVar

from rusage_exporter.health import Reason, SourceError
from rusage_exporter.resources import JobKey
from rusage_exporter.schedulers.client import (
    FINISHED,
    PENDING,
    RUNNING,
    JobListing,
    ListedJob,
    ListedNode,
    NodeListing,
)
from rusage_exporter.schedulers.slurm import values
from rusage_exporter.schedulers.slurm.layout import SlurmLayout

_Record = TypeVar("_Record")
# Past this the answer is no listing with some bad lines, but a flood of something else.
MAX_SKIPPED = 100_000
_MAX_EXPLAINED = 100


def take_each(
    name: str, records: Iterable[_Record], take: Callable[[_Record], None]
) -> list[SourceError]:
    """Hand each record to `take`, and return the errors of those that it could not use."""
    skipped: list[SourceError] = []
    number = 0
    for number, record in enumerate(records, 1):
        try:
            take(record)
        except ValueError as error:
            if len(skipped) < _MAX_EXPLAINED:
                message, excerpt = f"{name} {number}: {error}", f"{record!r:.200}"
                skipped.append(SourceError(Reason.MALFORMED, message, excerpt=excerpt))
            elif len(skipped) < MAX_SKIPPED:
                skipped.append(skipped[-1])
            else:
                message = f"over {MAX_SKIPPED} bad records, such as {skipped[0]}"
                raise SourceError(Reason.MALFORMED, message, excerpt=skipped[0].excerpt) from None
    if skipped and len(skipped) == number:
        raise skipped[0].stripped()
    return skipped


def filled(lines: Iterable[str]) -> Iterator[str]:
    return filter(str.strip, lines)


def row(line: str, fields: Sequence[str]) -> dict[str, str]:
    """The cells of a line in which a bar follows each field."""
    cells = line.split("|")
    if cells.pop().strip() or len(cells) != len(fields):
        raise ValueError(f"expected {len(fields)} fields")
    return dict(zip(fields, map(str.strip, cells)))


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
# "draining" and "failing" nodes still run jobs, so they are up.
_NODE_STATES_NOT_UP = {"down", "drained", "drain", "fail", "future", "inval", "unknown"}
# Suffixes for powered off, powering up, powering down, and told to reboot.
_NODE_MARKS_NOT_UP = set("~#%^")
_NODE_STATE = re.compile(r"([a-z_+]+)([*~#!%$@^-]*)")
# While a job is cleaned up after, squeue shows one of these in place of how it ended.
_WINDING_UP = ("COMPLETING", "STAGE_OUT")
# Many jobs ask for the same.
_allocation = lru_cache(maxsize=4096)(values.allocation)
_PLAIN_HOST = re.compile(r"[\w.-]{1,255}", re.ASCII)


def add_job(listing: JobListing, row: Mapping[str, str]) -> None:
    word = row["State"].partition(" ")[0]
    state = JOB_STATES.get(word)
    if state is None or not row["JobID"][:1].isdigit():
        raise ValueError("expected a job id and a known state")
    task = values.text(row["ArrayTaskID"])
    count = values.array_size(task) if task else 1
    if state != PENDING:
        cpus, memory, gpus = _allocation(row["tres-alloc"])
        partition = _name(row["Partition"])
        listing.jobs[JobKey(SlurmLayout.scheduler, row["JobID"])] = ListedJob(
            running=state == RUNNING,
            user=_name(row["UserName"]),
            account=_name(row["Account"]),
            # A job that never started still names every partition that it could have run in.
            partition=None if partition is None or "," in partition else partition,
            array_id=f"{row['ArrayJobID']}_{task}" if task else None,
            cpus=cpus,
            memory=memory,
            gpus=gpus,
            nodes=_hosts(row["NodeList"]),
            start_time=values.epoch(row["StartTime"]),
            # While a job runs, this field is its time limit.
            end_time=values.epoch(row["EndTime"]) if state == FINISHED else None,
            outcome=sys.intern(word) if state == FINISHED and word not in _WINDING_UP else None,
        )
    listing.counts[state] += count


def _name(raw: str) -> str | None:
    """One copy for all the jobs that bear it."""
    return values.text(sys.intern(raw))


def _hosts(raw: str) -> tuple[str, ...]:
    if values.text(raw) is None:
        return ()
    if _PLAIN_HOST.fullmatch(raw):
        return _one_host(raw)
    return tuple(map(sys.intern, values.hosts(raw)))


@lru_cache(maxsize=2**15)
def _one_host(name: str) -> tuple[str]:
    """One copy for all the jobs on a node."""
    return (name,)


def add_node(listing: NodeListing, row: Mapping[str, str]) -> None:
    state = _NODE_STATE.fullmatch(row["StateLong"].lower())
    if state is None or not row["NodeList"]:
        raise ValueError("expected a node's name and state")
    words, marks = set(state[1].split("+")), set(state[2])
    up = not (words & _NODE_STATES_NOT_UP or marks & _NODE_MARKS_NOT_UP)
    listing.nodes[row["NodeList"]] = ListedNode(values.text(row["NodeAddr"]) or row["NodeList"], up)
