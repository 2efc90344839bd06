"""The metrics of what the scheduler's controller is asked."""

from rusage_exporter.metric import Metric


def _scheduler(suffix: str, meaning: str, *labels: str) -> Metric:
    return Metric(f"rusage_scheduler_{suffix}", meaning, ("scheduler", *labels))


RPCS = (
    CALLS := _scheduler(
        "rpcs_total", "Requests handled since this exporter began to count.", "schedd", "type"
    ),
    SECONDS := _scheduler(
        "rpc_seconds_total", "Time spent on requests of that type.", "schedd", "type"
    ),
    USER_CALLS := _scheduler("user_rpcs_total", "Slurm's requests by who sent them.", "user"),
    USER_SECONDS := _scheduler(
        "user_rpc_seconds_total", "Time spent on that user's requests.", "user"
    ),
    FILL := _scheduler(
        "rpc_table_fill_ratio",
        "How full slurmctld's table of types or users is. At 1, newcomers are not recorded.",
        "table",
    ),
    LOCAL_JOBS := _scheduler(
        "local_jobs", "Jobs in the memory of a schedd on this host.", "schedd"
    ),
)
