"""Finds jobs by a typed id, and describes them for /api/v1/job, which leaves out each None."""

from __future__ import annotations

import re
import time
from collections.abc import Iterable, Sequence
from typing import Any

from rusage_exporter.controller import metrics
from rusage_exporter.controller.totals.part import PartHistory
from rusage_exporter.controller.totals.run import Run
from rusage_exporter.resources import COUNTED, PART_PEAKS
from rusage_exporter.schedulers.client import AccountedUsage, ListedJob

JOB_ROUTE = "/api/v1/job"
_FRACTIONAL = re.compile("seconds|ratio|mean|used_cpus")


def spellings(typed: str) -> list[tuple[str, bool]]:
    """What a typed id may mean, best first. True marks the beginning of several ids."""
    whole = typed.strip()
    # Less Slurm's step, or PBS's server.
    job = whole.partition(".")[0]
    return [
        (whole, False),
        (f"{whole}.", True),
        (f"{whole}_", True),
        (job, False),
        # An array of PBS or LSF. qstat writes it with empty brackets.
        (f"{job.removesuffix('[]')}[", True),
    ]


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
        "accounted": {"cpu_seconds": accounted.cpu, "memory_bytes": accounted.memory},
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
