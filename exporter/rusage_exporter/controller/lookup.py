"""Finds jobs by a typed id, and describes them for /api/v1/job, which leaves out each None."""

from __future__ import annotations

import re
import time
from collections.abc import Container, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Optional

from rusage_exporter.controller import metrics
from rusage_exporter.controller.totals.ledger import Ledger
from rusage_exporter.controller.totals.part import PartHistory
from rusage_exporter.controller.totals.run import Run
from rusage_exporter.resources import COUNTED, PART_PEAKS, JobKey
from rusage_exporter.schedulers.client import AccountedUsage, JobListing, ListedJob

JOB_ROUTE = "/api/v1/job"
# Slurm's arrays have up to 1,001 tasks by default.
MAX_MATCHES, MAX_TASKS = 100, 1100
# Under a limit such as %1, a task becomes eligible only some time after the last one has ended.
_NEXT_TASK_SECONDS = 300
_STEP = re.compile(r"batch|extern|interactive|[0-9]+(?:\+[0-9]+)?")
_WAITING_ID = re.compile(r"([0-9]{1,10})(?:[_+][^.]*)?")
Pending = dict[str, Optional[str]]
_FRACTIONAL = re.compile("seconds|ratio|mean|used_cpus")


class Spelling(NamedTuple):
    text: str
    # Whether it is the beginning of the ids of an array's tasks.
    is_prefix: bool = False
    # The only scheduler whose jobs it can mean.
    scheduler: str | None = None


def spellings(typed: str) -> list[Spelling]:
    """What a typed id may mean, best first."""
    whole = typed.strip()
    job, dot, rest = whole.partition(".")
    # squeue writes a waiting array as 1_[0-3], and qstat writes any as 1[].
    array = job.partition("_[")[0].removesuffix("[]")
    if not dot:
        return [
            # One task of Slurm's has the id of its whole array.
            Spelling(f"{array}_", is_prefix=True, scheduler="slurm"),
            Spelling(whole),
            Spelling(f"{array}[", is_prefix=True),
            Spelling(f"{whole}.", is_prefix=True, scheduler="htcondor"),
        ]
    if _STEP.fullmatch(rest):
        return [Spelling(whole), Spelling(job, scheduler="slurm")]
    # What follows the dot is PBS's server.
    tasks = Spelling(f"{array}[", is_prefix=True, scheduler="pbs")
    return [Spelling(whole), Spelling(job, scheduler="pbs"), tasks]


def is_guess(typed: str, spelling: Spelling, present: Iterable[str]) -> bool:
    """Whether the id, as it was typed, has the form of another scheduler that is present."""
    if spelling.scheduler == "htcondor":
        return any(name != "htcondor" for name in present)
    is_htcondors = typed.strip().replace(".", "", 1).isdigit() and "." in typed
    return spelling.scheduler == "slurm" and is_htcondors and "htcondor" in present


def pending(typed: str, listings: Mapping[str, JobListing | None]) -> Pending | None:
    """Why the job waits, or some task of its array does."""
    match = _WAITING_ID.fullmatch(typed.strip())
    if match is None:
        return None
    for scheduler, listing in listings.items():
        for reason, ids in listing.waiting.items() if listing else ():
            if int(match[1]) in ids:
                return {"scheduler": scheduler, "jobid": match[1], "reason": reason}
    return None


def reply(
    jobs: Mapping[JobKey, Sequence[Run]],
    spelling: Spelling,
    waits: Pending | None,
    asked: Container[str],
    ledger: Ledger,
    *,
    is_cut: bool,
) -> dict[str, Any]:
    """Several tasks with one scheduler and schedd are an array. `is_cut` is the store's word."""
    keys = sorted(jobs)
    queues = {(key.scheduler, key.schedd) for key in keys}
    # That a task's array waits says nothing of the task.
    is_task = not spelling.is_prefix and any(
        it.listed and it.listed.array_id for it in jobs[keys[0]]
    )
    if waits and (is_task or queues != {(waits["scheduler"], "")}):
        waits = None
    is_array = spelling.is_prefix and len(queues) == 1 and (len(keys) > 1 or waits is not None)
    runs = [run for each in jobs.values() for run in each]
    return {
        "jobs": [
            {**summarise(jobs[key]), "scheduler_is_asked": key.scheduler in asked or None}
            for key in keys[: MAX_TASKS if is_array else MAX_MATCHES]
        ],
        "array": spelling.text[:-1] if is_array else None,
        "pending": waits,
        "is_truncated": is_cut or len(runs) > MAX_TASKS or None,
        "predates_history": (is_array and _predates_history(runs, ledger)) or None,
    }


def _predates_history(runs: Iterable[Run], ledger: Ledger) -> bool:
    """Whether other tasks may have ended before history begins."""
    first = min((run.start_time or 0) - ((run.listed and run.listed.wait) or 0) for run in runs)
    return ledger.is_before_history(first) or first - _NEXT_TASK_SECONDS <= ledger.forgotten_until


def matching(runs: Iterable[Run], text: str, *, is_prefix: bool) -> list[Run]:
    def matches(name: str | None) -> bool:
        return name is not None and (name.startswith(text) if is_prefix else name == text)

    return [
        run
        for run in runs
        if matches(run.key.jobid)
        or (run.listed and (matches(run.listed.array_id) or matches(run.listed.het_id)))
    ]


def summarise(runs: Sequence[Run]) -> dict[str, Any]:
    """The latest of one job's runs, with the others inside it."""
    *earlier, latest = sorted(runs, key=lambda run: run.start_time or 0)
    return {**_describe(latest), "earlier_runs": [_describe(run) for run in earlier] or None}


def _describe(run: Run) -> dict[str, Any]:
    listed, accounted = run.listed or ListedJob(False), run.audit.accounted or AccountedUsage()
    # For an ended run the sizes are no longer series, but they are what it was given.
    totals = {
        **run.values(),
        **run.sizes(),
        **dict(zip(list(metrics.GROUP_COUNTERS)[1:], run.counters[1:])),
    }
    if run.gpus is not None:
        totals.setdefault(metrics.GPUS.key, run.gpus.most_held)
    state = "suspended" if run.allocation.is_suspended else "running"
    return {
        **{name: text or None for name, text in run.key._asdict().items()},
        "user": run.user,
        **{name: getattr(listed, name) for name in ("account", "partition", "array_id", "het_id")},
        "qos": listed.qos,
        "state": "ended" if run.end_time is not None else state if run.alive else "unknown",
        "outcome": run.outcome,
        "reason": listed.reason,
        "time_limit_seconds": listed.time_limit,
        "wait_seconds": listed.wait,
        "elapsed_seconds": round(run.allocation.elapsed, 3) or None,
        "incomplete": run.is_incomplete or None,
        "allocated_nodes": len(listed.nodes) or None,
        "totals": _with_integers(totals),
        "nodes": [_on_node(part, run) for part in sorted(run.parts, key=lambda it: it.node)],
        "accounted": {
            "cpu_seconds": accounted.cpu,
            "memory_bytes": accounted.memory,
            "memory_ceiling_bytes": accounted.memory_ceiling,
            "covers_more": bool(accounted.covers_more) or None,
        },
        "verdicts": dict(run.audit.verdicts) if run.audit.accounted is not None else None,
    }


def _on_node(part: PartHistory, run: Run) -> dict[str, Any]:
    counts = zip(COUNTED, part.totals)
    figures = {
        **{it.name.removesuffix("_total"): count and round(count, 6) for it, count in counts},
        "cpus": part.cpus,
        **dict(zip(PART_PEAKS, part.peaks)),
        "memory_limit_bytes": part.memory_limit,
        "usage_final": part.is_final if part.end_time or run.end_time else None,
        "unseen_seconds": round(part.unseen(run.may_have_run_until(time.time())), 3),
    }
    return {"node": part.node, **_with_integers(figures)}


def _with_integers(figures: dict[str, Any]) -> dict[str, Any]:
    """Nodes send doubles, but a typed client reads bytes and counts as integers."""
    return {
        name: int(it) if _is_whole(it) and not _FRACTIONAL.search(name) else it
        for name, it in figures.items()
    }


def _is_whole(value: object) -> bool:
    return isinstance(value, float) and value.is_integer()
