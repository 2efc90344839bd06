"""Reads sacct's lines: each run of a job, and then that run's steps."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterable
from functools import lru_cache

from rusage_exporter.schedulers.books import Books
from rusage_exporter.schedulers.slurm import claims, records, rows, values

# No free text: sacct escapes neither the delimiter nor newlines. JobID would say `123_4`.
FIELDS = (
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


def parse(lines: Iterable[str], since: float) -> Books:
    runs: list[claims.Run] = []
    damaged: set[str] = set()

    def take(line: str) -> None:
        try:
            _add(runs, records.row(line, FIELDS))
        except ValueError:
            damaged.add(re.split(r"[.|]", line.strip(), maxsplit=1)[0])
            raise

    skipped = records.take_each("sacct line", records.filled(lines), take)
    # The rest of such a job's lines would add up to less than the books say.
    whole = (run for run in claims.drained(runs) if run.jobid not in damaged)
    books = claims.books(whole, since)
    books.skipped = skipped
    return books


@lru_cache(maxsize=256)
def _node_count(raw: str) -> int:
    """It can be printed as `1K`, like a size."""
    return int(values.used_size(raw) or 1)


def _add(runs: list[claims.Run], row: dict[str, str]) -> None:
    match, state = _ID.fullmatch(row["JobIDRaw"]), sys.intern(row["State"].partition(" ")[0])
    if match is None or state not in rows.JOB_STATES:
        raise ValueError("expected a job id and a known state")
    jobid, step = match.groups()
    cpu = values.duration(row["TotalCPU"])
    if step is None:
        start, end = values.epoch(row["Start"]), values.epoch(row["End"])
        exit_code = values.text(sys.intern(row["ExitCode"]))
        runs.append(claims.Run(jobid, state, exit_code, row["NodeList"], start, end, cpu, []))
    elif runs and runs[-1].jobid == jobid:
        ended = state in claims.ENDED_STATES
        runs[-1].steps.append(
            claims.Step(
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
