"""The controller's metrics."""

from rusage_exporter import outcomes, resources
from rusage_exporter.metric import Column, Metric


def _job(suffix: str, meaning: str, *labels: str) -> Column:
    return Column(suffix, Metric(f"rusage_cluster_job_{suffix}", meaning, labels))


INFO = _job("info", "Always 1.", "user", "account", "partition", "array_id")
TOTALS = (
    *(_job(total.name, f"{total.help} {total.fold.value}") for total in resources.TOTALS),
    MEMORY_EFFICIENCY := _job("memory_efficiency_ratio", "Peak used memory over allocated."),
    PEAK_CPUS := _job("peak_used_cpus", "The most CPU seconds per second over one poll."),
    PEAK_DURATION := _job("cpu_peak_duration_seconds", "Unbroken time within 5% of that peak."),
    CPU_EFFICIENCY := _job(
        "cpu_efficiency_ratio", "CPU time over the measured part of the allocation."
    ),
    PEAK_EFFICIENCY := _job("cpu_peak_efficiency_ratio", "Peak used CPUs over allocated CPUs."),
    IDLE := _job(
        "idle_seconds",
        "Measured time since a running job last used 5% of one CPU on a node, or of one GPU.",
    ),
    ALLOCATED_CPUS := _job("allocated_cpus", "CPUs by the scheduler, or else the nodes' limits."),
    ALLOCATED_MEMORY := _job(
        "allocated_memory_bytes", "Memory by the scheduler, or else the nodes' limits."
    ),
    START := _job("start_time_seconds", "When this run started."),
    END := _job("end_time_seconds", "When this run ended."),
    COVERAGE := _job("coverage_ratio", "Nodes with a fresh report over the job's nodes."),
    ACCOUNTED_CPU := _job("accounted_cpu_seconds", "CPU time that the scheduler has recorded."),
    ACCOUNTED_MEMORY := _job("accounted_memory_bytes", "Memory that the scheduler has recorded."),
    ACCOUNTED_OOM := _job(
        "accounted_out_of_memory", "1 if the scheduler says that it or a step ran out of memory."
    ),
    ALLOCATED_GPUS := _job(
        "allocated_gpus", "GPUs by the scheduler, or by the nodes if it counts none."
    ),
    GPUS := _job("gpus", "GPUs and MIG instances held on fresh nodes. A shared one is divided."),
    GPU_UTILIZATION := _job("gpu_utilization_ratio", "The mean over those, if each has a figure."),
    GPU_UTILIZATION_MEAN := _job("gpu_utilization_mean_ratio", "The same, averaged over time."),
    GPU_MEMORY := _job("gpu_memory_used_bytes", "The job's GPU memory, summed over fresh nodes."),
    GPU_MEMORY_PEAK := _job("gpu_memory_used_peak_bytes", "The highest sum of GPU memory seen."),
)

CPU, USED, USED_PEAK = (
    next(column for column in TOTALS if column.key == name)
    for name in ("cpu_seconds_total", "memory_used_bytes", "memory_used_peak_bytes")
)

DIMENSIONS = ("partition", "account", "user")
# In the order of `Run.counters`.
GROUP_COUNTERS = {
    "cpu_seconds_total": "CPU time used by the {}'s jobs.",
    "allocated_cpu_seconds_total": "CPU time allocated to the {}'s jobs.",
    "measured_allocated_cpu_seconds_total": "The part of the {}'s allocated CPU time whose usage "
    "is known. Efficiency is used CPU time over this.",
    "allocated_memory_byte_seconds_total": "Memory allocated to the {}'s jobs, over the time in "
    "which their usage was known too.",
    "memory_used_byte_seconds_total": "Memory used by the {}'s jobs, over that same time.",
    "allocated_gpu_seconds_total": "GPU time allocated to the {}'s jobs.",
    "measured_allocated_gpu_seconds_total": "The part of the {}'s allocated GPU time whose "
    "utilisation is known.",
    "busy_gpu_seconds_total": "The part of that in which a kernel of the {}'s jobs ran.",
}
GROUP_GAUGES = {
    "memory_used_bytes": "Memory used by the {}'s running jobs.",
    "allocated_memory_bytes": "Memory allocated to the {}'s running jobs.",
}
GROUPS = {
    (dimension, suffix): Metric(
        f"rusage_{dimension}_{suffix}", meaning.format(dimension), ("scheduler", dimension)
    )
    for dimension in DIMENSIONS
    for suffix, meaning in {**GROUP_COUNTERS, **GROUP_GAUGES}.items()
}

CLUSTER = (
    OMITTED := Metric("rusage_cluster_jobs_omitted", "Jobs beyond --jobs.limit.", ("scheduler",)),
    MISSED := Metric(
        "rusage_cluster_jobs_missed_total",
        "Runs that the scheduler knows of and no node measured.",
        ("scheduler",),
    ),
    NODES := Metric(
        "rusage_cluster_nodes",
        "Nodes that are polled: fresh, or silent for three polls or from the start.",
        ("state",),
    ),
    NODE_SILENT := Metric("rusage_cluster_node_silent", "1 for each silent node.", ("node",)),
    NODE_LOST := Metric(
        "rusage_cluster_node_lost",
        "For a node that is out of service or has just left its scheduler: 0 if that was a "
        "choice, and 1 if it was lost.",
        ("node",),
    ),
    SCHEDULER_NODES := Metric(
        "rusage_scheduler_nodes", "Nodes that the scheduler lists, in any state.", ("scheduler",)
    ),
    SCHEDULER_JOBS := Metric(
        "rusage_scheduler_jobs",
        "Jobs that are pending, running, or finished but still in the scheduler's memory.",
        ("scheduler", "state"),
    ),
    RESTRICTED := Metric(
        "rusage_scheduler_restricted",
        "1 for each setting that has been found to withhold jobs, nodes, records, cpu or memory.",
        ("scheduler", "setting", "hides"),
    ),
    NEGOTIATORS := Metric(
        "rusage_scheduler_negotiators",
        "The negotiators that HTCondor's collector knows.",
        ("scheduler",),
    ),
    NODE_UP := Metric(
        "rusage_scheduler_node_up",
        "0 where the scheduler has the node down, drained or powered off.",
        ("scheduler", "node"),
    ),
)

_MINUTE, _HOUR, _DAY = 60, 3600, 86400
QUEUE = (
    PENDING := Metric(
        "rusage_scheduler_pending_jobs",
        "Pending jobs and array tasks, by the scheduler's reason.",
        ("scheduler", "partition", "reason"),
    ),
    WAIT := Metric(
        "rusage_scheduler_wait_seconds",
        "A histogram of how long runs waited, from eligible to started.",
        ("scheduler", "partition"),
        buckets=(
            *(1, 10, 30),
            *(n * _MINUTE for n in (1, 2, 5, 15, 30)),
            *(n * _HOUR for n in (1, 2, 4, 8, 12)),
            *(n * _DAY for n in (1, 2, 4, 7, 14)),
        ),
    ),
    CPUS := Metric(
        "rusage_scheduler_cpus",
        "CPUs that are allocated, idle or unavailable. A node counts in each of its partitions.",
        ("scheduler", "partition", "state"),
    ),
    CLUSTER_CPUS := Metric(
        "rusage_scheduler_cluster_cpus",
        "The same over all partitions, with each node once.",
        ("scheduler", "state"),
    ),
    ENDED := Metric(
        "rusage_cluster_jobs_ended_total",
        f"Runs that have ended, by outcome: {', '.join(outcomes.OUTCOMES)}.",
        ("scheduler", "partition", "outcome"),
    ),
)

AUDIT = (
    VERDICTS := Metric(
        "rusage_audit_jobs",
        "Running jobs, and those that ended in the last hour, by the verdict on their accounting.",
        ("scheduler", "resource", "verdict"),
    ),
    UNKNOWN_RESOURCES := Metric(
        "rusage_audit_unknown_resources",
        "Current reports that carry a name which nothing maps.",
        ("scheduler", "name"),
    ),
    MISMATCHED := Metric(
        "rusage_cluster_jobs_mismatched",
        "leftover: on a node, and not running by a scheduler that answered. unseen: the reverse.",
        ("scheduler", "kind"),
    ),
)
