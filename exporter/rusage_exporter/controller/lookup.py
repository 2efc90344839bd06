"""Finds jobs by a typed id, and describes them for /api/v1/job, which leaves out each None."""

from __future__ import annotations

import time
from collections.abc import Iterable
from typing import Any

from rusage_exporter.controller import metrics
from rusage_exporter.controller.totals.job import Job
from rusage_exporter.controller.totals.part import PartHistory
from rusage_exporter.schedulers.client import AccountedUsage

JOB_ROUTE = "/api/v1/job"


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


def matching(jobs: Iterable[Job], text: str, *, is_prefix: bool) -> list[Job]:
    def matches(name: str | None) -> bool:
        return name is not None and (name.startswith(text) if is_prefix else name == text)

    return [job for job in jobs if matches(job.key.jobid) or matches(job.label("array_id"))]


def summarise(job: Job) -> dict[str, Any]:
    run, accounted = job.run, job.run.audit.accounted or AccountedUsage()
    totals = {
        **job.values,
        # For an ended job these are no longer series, but they are what it was given.
        metrics.ALLOCATED_CPUS.key: run.allocated_cpus,
        metrics.ALLOCATED_MEMORY.key: run.allocated_memory,
    }
    if run.gpus is not None:
        totals[metrics.ALLOCATED_GPUS.key] = run.gpus.allocated
        totals.setdefault(metrics.GPUS.key, run.gpus.most_held)
    nodes = []
    for part in job.parts.values():
        if (on_node := part.totals) is None:
            continue
        figures = {
            "node": on_node.node,
            "cpu_seconds": on_node.cpu,
            "cpus": on_node.cpus,
            "memory_used_peak_bytes": on_node.used_peak,
            "memory_peak_bytes": on_node.kernel_peak,
            "memory_cache_peak_bytes": on_node.cache_peak,
            "memory_swap_peak_bytes": on_node.swap_peak,
            "memory_limit_bytes": on_node.memory_limit,
            "oom_kills": on_node.oom_kills,
            "usage_final": part.seen.reading.final if part.ended or run.end_time else None,
            "unseen_seconds": _unseen(part, run.end_time),
        }
        nodes.append(figures)
    state = "ended" if run.end_time is not None else "running" if run.alive else "unknown"
    recorded = {"cpu_seconds": accounted.cpu, "memory_bytes": accounted.memory}
    return {
        **{name: text or None for name, text in job.key._asdict().items()},
        **{name: job.label(name) for name in metrics.INFO.metric.labels},
        "state": state,
        "outcome": accounted.outcome or (run.listed.outcome if run.listed else None),
        "allocated_nodes": (len(run.listed.nodes) or None) if run.listed else None,
        "totals": totals,
        "nodes": sorted(nodes, key=lambda figures: figures["node"]),
        "accounted": recorded,
        "verdicts": dict(run.audit.verdicts) if run.audit.accounted is not None else None,
    }


def _unseen(part: PartHistory, run_end: float | None) -> float:
    """For how long the job may have run there since its figures were read."""
    if part.seen.reading.final:
        return 0.0
    if part.ended:
        return max(0.0, part.end_time + part.skew - part.alive_at)
    return max(0.0, (run_end or time.time()) - part.heard_at)
