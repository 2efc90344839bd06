"""One job as /api/v1/job shows it. An unknown value has no key."""

from __future__ import annotations

import time
from collections.abc import Iterable, Mapping
from typing import Any

from rusage_exporter.controller import metrics
from rusage_exporter.controller.job import Job
from rusage_exporter.controller.share import Share
from rusage_exporter.schedulers.books import Claim

ROUTE = "/api/v1/job"
MOST_MATCHES = 100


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


def summarise(job: Job, *, hide_users: bool = False) -> dict[str, Any]:
    run, claim = job.run, job.run.audit.claim or Claim()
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
    for share in job.shares.values():
        if (part := share.totals) is None:
            continue
        figures = {
            "node": part.node,
            "cpu_seconds": part.cpu,
            "cpus": part.cpus,
            "memory_used_peak_bytes": part.used_peak,
            "memory_peak_bytes": part.kernel_peak,
            "memory_cache_peak_bytes": part.cache_peak,
            "memory_swap_peak_bytes": part.swap_peak,
            "memory_limit_bytes": part.memory_limit,
            "oom_kills": part.oom_kills,
            "usage_final": share.seen.part.final if share.ended or run.end_time else None,
            "unseen_seconds": _unseen(share, run.end_time),
        }
        nodes.append(_known(figures))
    state = "ended" if run.end_time is not None else "running" if run.alive else "unknown"
    accounted = {"cpu_seconds": claim.cpu, "memory_bytes": claim.memory}
    return _known(
        {
            **{name: text or None for name, text in job.key._asdict().items()},
            **{name: job.label(name) for name in metrics.INFO.metric.labels},
            **({"user": None} if hide_users else {}),
            "state": state,
            "outcome": claim.outcome or (run.listed.outcome if run.listed else None),
            "allocated_nodes": (len(run.listed.nodes) or None) if run.listed else None,
            "totals": _known(totals),
            "nodes": sorted(nodes, key=lambda figures: figures["node"]),
            "accounted": _known(accounted),
            "verdicts": dict(run.audit.verdicts) if run.audit.claim is not None else None,
        }
    )


def _unseen(share: Share, run_end: float | None) -> float:
    """For how long the job may have run there since its figures were read."""
    if share.seen.part.final:
        return 0.0
    if share.ended:
        return max(0.0, share.end_time + share.skew - share.alive_at)
    return max(0.0, (run_end or time.time()) - share.heard_at)


def _known(values: Mapping[str, object]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value is not None}
