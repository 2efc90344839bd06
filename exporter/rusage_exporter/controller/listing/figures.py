"""The columns of a run and of a sum of runs, as SQL over the table `runs`."""

from __future__ import annotations

_COMPARABLE = "CASE WHEN measured_allocated_cpu_seconds_total > 0 THEN {} END"

# What is shared out by time, and added up.
AMOUNTS = {
    "cpu_seconds": "cpu_seconds_total",
    "allocated_cpu_seconds": "allocated_cpu_seconds_total",
    "measured_allocated_cpu_seconds": "measured_allocated_cpu_seconds_total",
    # Usage beside no known allocation must not lift a group's efficiency.
    "compared_cpu_seconds": _COMPARABLE.format("cpu_seconds_total"),
    # For each run, so that one which overran its CPUs does not excuse another.
    "unused_cpu_seconds": _COMPARABLE.format(
        "max(0, measured_allocated_cpu_seconds_total - cpu_seconds_total)"
    ),
    "allocated_memory_byte_seconds": "allocated_memory_byte_seconds_total",
    "memory_used_byte_seconds": "memory_used_byte_seconds_total",
    "allocated_gpu_seconds": "allocated_gpu_seconds_total",
    "measured_allocated_gpu_seconds": "measured_allocated_gpu_seconds_total",
    "busy_gpu_seconds": "busy_gpu_seconds_total",
}

TEXTS = (
    *("jobid", "array_id", "scheduler", "schedd"),
    *("user", "account", "partition", "qos", "reason"),
)

# The efficiencies are those that `job` shows.
NUMBERS = {
    "start_time_seconds": "start_time",
    "end_time_seconds": "CASE WHEN has_ended THEN end_time END",
    "elapsed_seconds": "nullif(elapsed, 0)",
    "time_limit_seconds": "time_limit",
    "wait_seconds": "wait",
    "idle_seconds": "idle_for",
    "allocated_nodes": "nullif(allocated_nodes, 0)",
    "allocated_cpus": "allocated_cpus",
    "allocated_memory_bytes": "allocated_memory_bytes",
    "allocated_gpus": "allocated_gpus",
    "memory_used_peak_bytes": "memory_used_peak_bytes",
    "cpu_efficiency_ratio": "cpu_efficiency_ratio",
    "memory_efficiency_ratio": (
        "CASE WHEN saw_all_memory THEN 1.0 * memory_used_peak_bytes / allocated_memory_bytes END"
    ),
    "gpu_efficiency_ratio": (
        "CASE WHEN 2 * gpu_blind_polls <= gpu_polls THEN gpu_utilization_mean_ratio END"
    ),
    "time_efficiency_ratio": "1.0 * nullif(elapsed, 0) / time_limit",
    **AMOUNTS,
    "incomplete": "is_incomplete",
    "period_share_ratio": (
        "CASE WHEN start_time < end_time AND (start_time < :since OR end_time > :until) THEN 1.0"
        " * (min(end_time, :until) - max(start_time, :since)) / (end_time - start_time) ELSE 1 END"
    ),
}

# A period holds its last instant and not its first, so that every run ends in exactly one.
IN_PERIOD = "end_time > :since AND (end_time <= :until OR start_time < :until)"
