"""Reads squeue's lines, of which there may be a million at each poll.

Most have one of two plain forms, which are read by short cuts. `records.add_job` says what any
line means.
"""

from __future__ import annotations

import re
import sys
import time
from array import array
from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache
from typing import Optional

from rusage_exporter.resources import JobKey
from rusage_exporter.schedulers.client import FINISHED, PENDING, RUNNING, JobListing, ListedJob
from rusage_exporter.schedulers.slurm import records, values
from rusage_exporter.schedulers.slurm.records import JOB_FIELDS, SCHEDULER, made

_ONE_PENDING_JOB = re.compile(
    r"[0-9]+\|([0-9]{1,10})\|(?:N/A|[0-9]{1,10})\|PENDING\|[^|]*\|[^|]*\|([^| ]*)\|"
)
_TIME = "([1-9][0-9]{0,10})"
# It runs or is over, has all its times, and is no part of a heterogeneous job.
_PLAIN_JOB = re.compile(
    r"([0-9]+)\|([0-9]+)\|(?:N/A|([0-9]{1,10}))\|([^|]*\|[^|]*\|[^|]*\|[^|]*\|[^|]*)\|([^|]+)"
    rf"\|{_TIME}\|([^|]*)\|([0-9:-]{{1,9}}):([0-5][0-9])\|([^|]*\|[^|]*)\|{_TIME}\|N/A\|N/A\|"
    r"(?:([1-9][0-9]{0,4})|0|N/A)\|[^|]*\|"
)
_BATCH_FLAG = _PLAIN_JOB.groups
_PLAIN_ENDS = ("COMPLETED", "CANCELLED", "FAILED", "TIMEOUT")
_Name = Optional[str]
_Amount = Optional[float]


def parse_jobs(lines: Iterable[str]) -> JobListing:
    listing, skipped = JobListing(queues={""}), records.Skipped("squeue line")
    is_pending, is_plain, width = _ONE_PENDING_JOB.match, _PLAIN_JOB.fullmatch, len(JOB_FIELDS)
    plain = _PlainJobs(listing)
    pending: dict[tuple[str, str], array[int]] = defaultdict(lambda: array("q"))
    number, began, is_in_reason = 0, 0.0, False
    for number, line in enumerate(records.filled(lines), 1):
        if number == 1:
            began = time.monotonic()
        if "|PENDING|" in line and (match := is_pending(line)):  # noqa: SIM102
            if line[-1] == "|" and line.count("|") == width:
                pending[match[2], line[line.rindex("|", 0, -1) + 1 : -1]].append(int(match[1]))
                is_in_reason = False
                continue
        if is_in_reason and line.count("|") < width - 1:
            is_in_reason = not line.rstrip().endswith("|")
            continue
        is_in_reason = False
        # squeue reads the clock for each line's TimeUsed, and a long queue takes seconds to
        # print, in which the job may have ended.
        late = int(time.monotonic() - began)
        try:
            match = None if " " in line else is_plain(line)
            if match is None or not plain.add(match, late):
                row, is_in_reason = _cells(line)
                records.add_job(listing, row, late=late)
        except ValueError as error:
            skipped.add(number, line, error)
    for (partitions, reason), ids in pending.items():
        records.add_pending(listing, partitions, reason.strip(), len(ids), ids)
    counts = {**plain.counts, PENDING: sum(map(len, pending.values()))}
    listing.counts.update({state: n for state, n in counts.items() if n})
    # Only with AccountingStorageTRES=gres/gpu does any line name one.
    listing.counts_gpus = any(job.gpus for job in listing.jobs.values())
    listing.skipped = skipped.among(number)
    return listing


def _cells(line: str) -> tuple[list[str], bool]:
    """With whether its reason goes on in the next line."""
    *row, rest = (cell.strip() for cell in line.split("|", len(JOB_FIELDS) - 1))
    if len(row) < len(JOB_FIELDS) - 1 or not rest:
        raise ValueError(f"expected {len(JOB_FIELDS)} fields")
    reason = rest.removesuffix("|")
    # A bar in an earlier field shifts BatchFlag into the reason.
    if "|" in reason and values.whole(reason.split("|")[-2]) is not None:
        raise ValueError(f"expected {len(JOB_FIELDS)} fields")
    return [*row, reason.strip()], reason == rest


class _PlainJobs:
    def __init__(self, listing: JobListing) -> None:
        self._jobs = listing.jobs
        self.counts = {RUNNING: 0, FINISHED: 0}
        # Jobs start in bursts, and those of one burst share their numbers.
        self._numbers: dict[float, float] = {}

    def add(self, match: re.Match[str], late: int) -> bool:
        """False if the line needs a closer look after all."""
        jobid, array, task, request, hosts, started, ended, minutes, seconds, terms, eligible = (
            match.groups()[:-1]
        )
        word, user, account, partition, cpus, memory, gpus = _request(request)
        try:
            elapsed: float = values.whole_minutes(minutes) + values.WHOLE_SECONDS[seconds]
        except ValueError:
            return False
        shared, nodes = self._numbers.setdefault, records.host_names(hosts)
        start, end, outcome = int(started), None, None
        if word == "RUNNING":
            if late:
                elapsed = max(elapsed - late, 0)
        elif word in _PLAIN_ENDS and nodes and (end := values.epoch(ended)):
            elapsed, end, outcome = max(min(elapsed, end - start), 0), shared(end, end), word
        else:
            return False
        qos, time_limit = _terms(terms)
        wait = start - int(eligible)
        facts = (
            outcome is None,
            user,
            account,
            partition,
            task and f"{array}_{task}",
            cpus,
            memory,
            nodes,
            shared(start, start),
            end,
            None,  # accounted
            outcome,
            gpus,
            False,  # suspended
            shared(elapsed, elapsed),
            None,  # resized_at
            None,  # allocation
            qos,
            time_limit,
            shared(wait, wait) if wait >= 0 else None,
            None,  # het_id
            outcome is None and match.lastindex != _BATCH_FLAG,  # may_be_empty
            None,  # reason
        )
        self._jobs[made(JobKey, (SCHEDULER, jobid, ""))] = made(ListedJob, facts)
        self.counts[FINISHED if outcome else RUNNING] += 1
        return True


@lru_cache(maxsize=2**13)
def _request(raw: str) -> tuple[str, _Name, _Name, _Name, _Amount, _Amount, _Amount]:
    word, user, account, partition, tres = raw.split("|")
    names = records.name(user), records.name(account), records.partition_name(partition)
    return (sys.intern(word), *names, *records.allocation(tres))


@lru_cache(maxsize=1024)
def _terms(raw: str) -> tuple[_Name, _Amount]:
    qos, limit = raw.split("|")
    return records.name(qos), values.duration_if_any(limit) or None
