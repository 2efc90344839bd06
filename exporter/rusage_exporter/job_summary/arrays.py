"""The tasks of an array, or the jobs of an HTCondor cluster, summed up."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from typing import Any

from rusage_exporter.job_summary import advice, evidence
from rusage_exporter.job_summary.evidence import Job
from rusage_exporter.resources import highest, sum_known

_SHARED = ("scheduler", "schedd", "user", "account", "partition", "time_limit_seconds")
# Each says that the array may have other tasks.
_GAPS = ("is_truncated", "pending", "predates_history")


def sum_up(reply: Mapping[str, Any]) -> dict[str, Any]:
    """Of each task's latest run. An unknown value has no key."""
    tasks = reply["jobs"]
    nodes = [node for task in tasks for node in task["nodes"]]
    rated = [task["totals"] for task in tasks if _is_rated(task)]
    gaps = {key: reply[key] for key in _GAPS if key in reply}
    figures = {
        "array": reply["array"],
        **{key: tasks[0].get(key) for key in _SHARED if len({it.get(key) for it in tasks}) == 1},
        "tasks": len(tasks),
        **gaps,
        "states": dict(Counter(map(_state, tasks)).most_common()),
        "unmeasured_tasks": sum("cpu_seconds_total" not in task["totals"] for task in tasks),
        "longest_elapsed_seconds": highest(*map(evidence.elapsed_seconds, tasks)),
        "cpu_seconds_total": sum_known(task["totals"].get("cpu_seconds_total") for task in tasks),
        "cpu_efficiency_ratio": sum(it["cpu_seconds_total"] for it in rated)
        / sum(it["measured_allocated_cpu_seconds_total"] for it in rated)
        if rated
        else None,
        **{
            key: highest(*(task["totals"].get(key) for task in tasks))
            for key in ("allocated_cpus", "allocated_memory_bytes", "memory_used_peak_bytes")
        },
        "memory_peak_bytes": highest(*(node.get("memory_peak_bytes") for node in nodes)),
        "advice": advice.advise_all(tasks, is_whole=not gaps),
    }
    return {key: value for key, value in figures.items() if value is not None}


def _is_rated(task: Job) -> bool:
    totals = task["totals"]
    return "cpu_seconds_total" in totals and bool(
        totals.get("measured_allocated_cpu_seconds_total")
    )


def _state(task: Job) -> str:
    if evidence.ran_out_of_memory(task):
        return "out of memory"
    return str(task.get("outcome", task["state"])).partition(",")[0]
