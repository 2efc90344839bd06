"""How a run ended, and whether its figures show all that the job needs."""

from __future__ import annotations

import re
import time
from collections.abc import Mapping
from typing import Any, NamedTuple

from rusage_exporter.schedulers.client import OUT_OF_MEMORY, OVER_MEMORY

# One job of a reply from /api/v1/job.
Job = Mapping[str, Any]
# Slurm's word means exit code 0. HTCondor's does not.
_SUCCESS = re.compile(r"COMPLETED(, exit code 0)?|completed, exit code 0")


class Advice(NamedTuple):
    """An amount that is safe to ask for, if one is known, and the reason either way."""

    amount: int | None
    why: str


def elapsed_seconds(job: Job) -> float | None:
    """Without time suspended, unless the controller exporter gives only a start and an end."""
    totals = job["totals"]
    if "elapsed_seconds" in job:
        return float(job["elapsed_seconds"])
    if "start_time_seconds" not in totals:
        return None
    return max(
        0.0, float(totals.get("end_time_seconds", time.time()) - totals["start_time_seconds"])
    )


def node_count(job: Job) -> int:
    return int(job.get("allocated_nodes") or len(job["nodes"]) or 1)


def has_succeeded(job: Job) -> bool:
    return bool(_SUCCESS.fullmatch(job.get("outcome", ""))) and "reason" not in job


def was_oom_killed(job: Job) -> bool:
    return bool(job["totals"].get("oom_kills_total")) or OUT_OF_MEMORY in job.get("outcome", "")


def is_recorded_over_memory(job: Job) -> bool:
    """Slurm's OverMemoryKill leaves no other trace: it looks like any other kill."""
    allocated, accounted = job["totals"].get("allocated_memory_bytes"), job.get("accounted", {})
    # That of a job which did well may be only cache.
    counts = not (accounted.get("covers_more") or has_succeeded(job))
    return bool(allocated and counts and accounted.get("memory_bytes", 0) > allocated)


def ran_out_of_memory(job: Job) -> bool:
    return was_oom_killed(job) or job.get("reason") == OVER_MEMORY


def doubt(job: Job) -> str | None:
    """Why the job may need more of anything than this run showed."""
    if job["state"] != "ended":
        return "it has not ended, and may yet need more"
    if ran_out_of_memory(job) or ("outcome" in job and not has_succeeded(job)):
        return "it may have stopped before its heaviest part"
    if "outcome" not in job and ("allocated_nodes" in job or job.get("scheduler_is_asked")):
        return "the scheduler has not said that it completed"
    if len({node["node"] for node in job["nodes"]}) < node_count(job):
        return "not every node measured it" if job["nodes"] else "no node measured it"
    if job.get("incomplete"):
        return "part of the run was not measured"
    if _may_have_resumed(job):
        return "it ran before, and this run may have done only the rest of the work"
    return None


def proviso(job: Job) -> str:
    """For a job that only its nodes know of."""
    return "" if "outcome" in job else " This holds only if it ran to its end, which is not known."


def _may_have_resumed(job: Job) -> bool:
    """An earlier run that completed, or is another user's, only had the same id."""
    return bool(job.get("accounted", {}).get("covers_more")) or any(
        run.get("user") == job.get("user") and not has_succeeded(run)
        for run in job.get("earlier_runs", ())
    )
