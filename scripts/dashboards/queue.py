"""The Overview's panels on the queue: why are jobs waiting, and for how long?"""

from __future__ import annotations

from grafana_foundation_sdk.builders import dashboard

from . import board, panels
from .panels import COUNT, SECONDS, Label, Line, Value
from .promql import once, select

_PLACE = "scheduler, partition"
_PLACE_LABELS = (Label("scheduler", "Scheduler"), Label("partition", "Partition"))
_PENDING = once("rusage_scheduler_pending_jobs", "partition, reason")
_WAIT = "rusage_scheduler_wait_seconds"
# In a shorter window, few jobs start or end.
_HOUR = "1h"


def _gain(metric: str, window: str, label: str = "") -> str:
    kept = ", ".join(filter(None, ("cluster", _PLACE, label)))
    return f"max by ({kept}) (increase({select(metric)}[{window}]))"


def _wait(share: float, window: str, by: str = "") -> str:
    """Where no job has started there is no sample, and not NaN."""
    buckets = f"sum by ({by}le) ({_gain(f'{_WAIT}_bucket', window, 'le')})"
    return f"histogram_quantile({share}, {buckets}) >= 0"


def add_tables(dash: dashboard.Dashboard) -> None:
    why = panels.listing(
        "Why jobs wait, all users",
        "The jobs and array tasks that are pending now, by the scheduler's reason. One that waits "
        "in several partitions is shown with none. HTCondor says only Idle or Held.",
        [*_PLACE_LABELS, Label("reason", "Reason", width=240)],
        [Value("Pending", COUNT, f"sum by ({_PLACE}, reason) ({_PENDING}) > 0")],
        empty="No job is known to be pending",
    )
    runs, seconds = (
        f"sum by ({_PLACE}) ({_gain(f'{_WAIT}_{part}', '$__range')})" for part in ("count", "sum")
    )
    how_long = panels.listing(
        "How long they waited, all users",
        "From eligible to started, of the runs that started in the time range. Jobs that still "
        "wait are not in it. The median and the 90th percentile are estimates from a histogram.",
        _PLACE_LABELS,
        [
            Value("Started", COUNT, f"{runs} > 0"),
            Value("Mean", SECONDS, f"{seconds} / ({runs} > 0)"),
            Value("Median", SECONDS, _wait(0.5, "$__range", f"{_PLACE}, ")),
            Value("90% within", SECONDS, _wait(0.9, "$__range", f"{_PLACE}, ")),
        ],
        empty="No job is known to have started",
    )
    board.lay_out(dash, 8, (12, why), (12, how_long))


def add_history(dash: dashboard.Dashboard) -> None:
    pending = panels.graph(
        "Pending jobs by reason",
        "Resources and Priority mean that the cluster is full. Most others are a limit, a hold or "
        "a dependency.",
        COUNT,
        Line("{{reason}}", f"sum by (reason) ({_PENDING})"),
        empty="No job is known to be pending",
    )
    waits = panels.graph(
        "Waiting time",
        "From eligible to started, of the runs that started in the hour before.",
        SECONDS,
        Line("Median", _wait(0.5, _HOUR), "blue"),
        Line("90% within", _wait(0.9, _HOUR), "orange"),
        empty="No job is known to have started",
    )
    cpus = panels.graph(
        "CPUs by state",
        "As the scheduler counts them, with each node once. Idle ones are allocated to no job, and "
        "unavailable ones are on a node that is down or drained.",
        COUNT,
        Line("{{state}}", f"sum by (state) ({once('rusage_scheduler_cluster_cpus', 'state')})"),
    )
    gained = _gain("rusage_cluster_jobs_ended_total", _HOUR, "outcome")
    ended = panels.graph(
        "Ended jobs by outcome",
        "The runs that ended in the hour before. A job that never started is not one.",
        COUNT,
        Line("{{outcome}}", f"sum by (outcome) ({gained}) > 0"),
        empty="No job is known to have ended",
    )
    graphs = ((12, 8, graph) for graph in (pending, waits, cpus, ended))
    board.fold(dash, "The queue over time, all users", *graphs)
