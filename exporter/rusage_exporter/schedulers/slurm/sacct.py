"""Reads sacct's lines, of which a busy cluster has some 300,000 at each audit."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import Optional

from rusage_exporter.schedulers.client import Accounting, ListedJob
from rusage_exporter.schedulers.slurm import accounting, records, values
from rusage_exporter.schedulers.slurm.accounting import JobRecord
from rusage_exporter.schedulers.slurm.records import made

# No free text: sacct escapes neither the delimiter nor newlines. JobID says `123_4` or `123+1`.
FIELDS = (
    *("JobIDRaw", "State", "ExitCode", "Start", "End", "NNodes", "NodeList", "TotalCPU"),
    *("MaxRSS", "TRESUsageInTot", "JobID", "User", "UID", "Account", "Partition", "QOS"),
    *("TimelimitRaw", "Submit", "Eligible", "ElapsedRaw", "AllocTRES"),
)
_OF_A_STEP = FIELDS.index("JobID")
# A heterogeneous step ends in its component's number.
_STEP = re.compile(r"(\w+)(?:\+[0-9]+)?")
_PART_OF = re.compile(r"[0-9]{1,10}([_+])[0-9]{1,10}")
_UserName = Callable[[int], "str | None"]
_Name = Optional[str]


def parse(
    lines: Iterable[str], since: float, user_name: _UserName = lambda uid: None
) -> Accounting:
    runs, skipped, damaged = accounting.Runs(since), records.Skipped("sacct line"), set()
    read_record, width = _Records(user_name).read, len(FIELDS)
    record: JobRecord | None = None
    number = 0
    for number, line in enumerate(records.filled(lines), 1):
        try:
            if " " in line or line[-1] != "|" or line.count("|") != width:
                line = "|".join([*records.cells(line, width), ""])
            row = line.split("|", _OF_A_STEP)
            jobid, dot, step = row[0].partition(".")
            if not dot:
                following = read_record(row)
                if record is not None:
                    runs.add(record)
                record = following
            elif record is not None and record.jobid == jobid:
                name, nodes, state = _step(step, row[5], row[1])
                cpu, largest, total = _usage(row[7], row[8], row[9])
                record.steps.add(name, cpu, largest, total, nodes, state)
            else:
                raise ValueError("expected a step to follow its job")
        except ValueError as error:
            damaged.add(re.split(r"[.|]", line.strip(), maxsplit=1)[0])
            skipped.add(number, line, error)
    if record is not None:
        runs.add(record)
    # The rest of a damaged job's lines would add up to less than Slurm recorded.
    found = runs.finish(without=damaged)
    found.skipped = skipped.among(number)
    return found


class _Records:
    def __init__(self, user_name: _UserName) -> None:
        self._user_name = user_name
        self._terms = lru_cache(maxsize=2**13)(self._read_terms)
        # Jobs start and end in bursts, and those of one burst share their numbers.
        self._numbers: dict[float | None, float | None] = {}

    def read(self, row: Sequence[str]) -> JobRecord:
        """The last of `row` is the rest of the line, from JobID on."""
        jobid, word, exit_code, started, ended, _, hosts, cpu, _, _, rest = row
        shown, _, rest = rest.partition("|")
        terms, submitted, eligible, seconds, tres, _ = rest.rsplit("|", 5)
        if not (jobid.isdigit() and jobid.isascii() and len(jobid) < 12):
            raise ValueError("expected a job id")
        epoch, shared = values.epoch, self._numbers.setdefault
        state, start = _state(word), None if hosts == accounting.NO_NODES else epoch(started)
        user, account, partition, qos, time_limit = self._terms(terms)
        cpus, memory, gpus = records.allocation(tres)
        part_of = None if shown == jobid else _PART_OF.fullmatch(shown)
        submit_time, end, elapsed = epoch(submitted), epoch(ended), values.whole(seconds)
        if eligible == submitted:
            wait = records.wait(submit_time, start)
        else:
            wait = accounting.wait(submit_time, epoch(eligible), start)
        facts = (
            False,  # running
            user,
            account,
            partition,
            shown if part_of and part_of[1] == "_" else None,
            cpus,
            memory,
            accounting.nodes_if_any(hosts),
            shared(start, start),
            shared(end, end),
            None,  # accounted
            state,
            gpus,
            False,  # suspended
            shared(elapsed, elapsed),
            None,  # resized_at
            None,  # allocation
            qos,
            time_limit,
            shared(wait, wait),
            shown if part_of and part_of[1] == "+" else None,
            False,  # may_be_empty
            None if word == state else accounting.canceller(word, terms.split("|")[1]),
        )
        total = values.duration(cpu)
        return JobRecord(jobid, state, exit_code, submit_time, total, made(ListedJob, facts))

    def _read_terms(self, raw: str) -> tuple[_Name, _Name, _Name, _Name, float | None]:
        user, uid, account, partition, qos, minutes = raw.split("|")
        # slurmdbd keeps names in lower case, while squeue has them from the name service.
        number = values.whole(uid)
        known = None if number is None else self._user_name(number)
        return (
            records.name(known if known and known.lower() == user.lower() else user),
            records.name(account),
            records.partition_name(partition),
            records.name(qos),
            accounting.time_limit(minutes),
        )


@lru_cache(maxsize=256)
def _state(raw: str) -> str:
    state = sys.intern(raw.partition(" ")[0])
    if state not in records.JOB_STATES:
        raise ValueError("expected a known state")
    return state


@lru_cache(maxsize=256)
def _step(raw: str, nodes: str, state: str) -> tuple[str, int, str]:
    """Its name, its count of nodes, and its state."""
    match = _STEP.fullmatch(raw)
    if match is None:
        raise ValueError("expected a step's id")
    # The count can be printed as `1K`, like a size.
    return match[1], int(values.used_size(nodes) or 1), _state(state)


# Every extern step says much the same.
@lru_cache(maxsize=64)
def _usage(cpu: str, largest: str, total: str) -> tuple[float | None, float | None, float | None]:
    return values.duration(cpu), values.used_size(largest), values.used_memory(total)
