"""What to request next time, from a job's summary."""

from __future__ import annotations

import math
import time
from collections.abc import Mapping
from typing import Any

from rusage_exporter.resources import highest
from rusage_exporter.schedulers.client import OUT_OF_MEMORY

_MARGIN = 1.2
# What a killed job needed is unknown, except that it was more.
_AFTER_OOM_KILL = 1.5
# A job whose last stretch went unseen for longer than both of these is not well enough known.
_UNSEEN_SECONDS, _UNSEEN_SHARE = 90, 0.1
_MIB = 2**20


def advise(job: dict[str, Any]) -> dict[str, Any]:
    """Keys are left out where the figures do not support advice."""
    advice = {"memory_per_node_bytes": _memory(job), "cpus": _cpus(job)}
    return {key: value for key, value in advice.items() if value is not None}


def was_oom_killed(job: dict[str, Any]) -> bool:
    return bool(job["totals"].get("oom_kills_total")) or OUT_OF_MEMORY in job.get("outcome", "")


def elapsed_seconds(job: Mapping[str, Any]) -> float | None:
    """Without time suspended, unless the controller exporter gives only a start and an end."""
    totals = job["totals"]
    if "elapsed_seconds" in job:
        return float(job["elapsed_seconds"])
    if "start_time_seconds" not in totals:
        return None
    return max(
        0.0, float(totals.get("end_time_seconds", time.time()) - totals["start_time_seconds"])
    )


def _has_blind_spot(job: dict[str, Any]) -> bool:
    """Whether the job may have used far more than the nodes saw, so that less is bad advice."""
    if job.get("incomplete"):
        return True
    nodes, elapsed = job["nodes"], elapsed_seconds(job) or 0
    unseen = max((node.get("unseen_seconds", 0) for node in nodes), default=0)
    peaks = [highest(node.get("memory_peak_bytes"), _needed(node)) or 0 for node in nodes]
    recorded = job.get("accounted", {}).get("memory_bytes", 0)
    # Final figures are whole, whatever the scheduler recorded.
    contradicted = recorded > 2 * sum(peaks) and not all(node.get("usage_final") for node in nodes)
    return contradicted or unseen > max(_UNSEEN_SECONDS, _UNSEEN_SHARE * elapsed)


def _needed(node: dict[str, float]) -> float | None:
    """The kernel's peak misses no spike, but includes cache, which would have been dropped."""
    peak = node.get("memory_peak_bytes")
    without_cache = None if peak is None else peak - node.get("memory_cache_peak_bytes", 0)
    resident = highest(without_cache, node.get("memory_used_peak_bytes"))
    return None if resident is None else resident + node.get("memory_swap_peak_bytes", 0)


def _memory(job: dict[str, Any]) -> int | None:
    nodes = job["nodes"]
    count = job.get("allocated_nodes") or len(nodes) or 1
    allocated = job["totals"].get("allocated_memory_bytes")
    limits = (node.get("memory_limit_bytes") for node in nodes)
    given = highest(allocated and allocated / count, *limits)
    needs = [_needed(node) for node in nodes]
    most = highest(*needs)
    wanted = most and most * _MARGIN
    if was_oom_killed(job):
        return _round_up(highest(wanted, given and given * _AFTER_OOM_KILL))
    unsure = None in needs or len(nodes) < count or _has_blind_spot(job)
    return None if unsure and (wanted or 0) < (given or math.inf) else _round_up(wanted)


def _round_up(amount: float | None) -> int | None:
    if not amount:
        return None
    step = (16 if amount < 1024 * _MIB else 256) * _MIB
    return math.ceil(amount / step) * step


def _cpus(job: dict[str, Any]) -> int | None:
    totals = job["totals"]
    allocated = totals.get("allocated_cpus")
    # The ratios are there only if all nodes were measured. A killed job never showed its pace.
    share = highest(totals.get("cpu_peak_efficiency_ratio"), totals.get("cpu_efficiency_ratio"))
    if allocated is None or share is None or was_oom_killed(job) or _has_blind_spot(job):
        return None
    # A hair over a whole number is the timing of polls, not one more CPU.
    return int(max(1, math.ceil(share * allocated * 0.95)))
