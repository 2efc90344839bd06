"""The panels on the queue: why do jobs wait, for how long, and how do they end?"""

from __future__ import annotations

from grafana_foundation_sdk.builders import dashboard, table

from rusage_exporter.outcomes import OUTCOMES

from . import board, panels
from .panels import COUNT, SECONDS, Label, Line, Value
from .promql import gain, once

_PLACE = "scheduler, partition"
_PLACE_LABELS = (Label("scheduler", "Scheduler"), Label("partition", "Partition"))
_PENDING = once("rusage_scheduler_pending_jobs", "partition, reason")
_WAIT, _ENDED = "rusage_scheduler_wait_seconds", "rusage_cluster_jobs_ended_total"
_HEADINGS = {"out_of_memory": "OOM", "node_failure": "Node fail"}
# In a shorter window, few jobs start or end.
_HOUR = "1h"


def _wait(share: float, window: str, by: str = "") -> str:
    """Where no job has started there is no sample, and not NaN."""
    buckets = f"sum by ({by}le) ({gain(f'{_WAIT}_bucket', 'partition, le', window)})"
    return f"histogram_quantile({share}, {buckets}) >= 0"


def reasons() -> table.Panel:
    return panels.listing(
        "Why jobs wait, all users",
        "The jobs and array tasks that are pending now, by the scheduler's reason. One that waits "
        "in several partitions is shown with none. HTCondor says only Idle or Held.",
        [*_PLACE_LABELS, Label("reason", "Reason")],
        [Value("Pending", COUNT, f"sum by ({_PLACE}, reason) ({_PENDING}) > 0")],
        or_else="no job is pending",
    )


def waiting_times(title: str) -> table.Panel:
    runs, seconds = (
        f"sum by ({_PLACE}) ({gain(f'{_WAIT}_{part}', 'partition')})" for part in ("count", "sum")
    )
    return panels.listing(
        title,
        "From eligible to started, of the runs that started in the time range. Jobs that still "
        "wait are not in it. The median and the 90th percentile are estimates from a histogram.",
        _PLACE_LABELS,
        [
            Value("Started", COUNT, f"{runs} > 0"),
            Value("Mean", SECONDS, f"{seconds} / ({runs} > 0)"),
            Value("Median", SECONDS, _wait(0.5, "$__range", f"{_PLACE}, ")),
            Value("90% within", SECONDS, _wait(0.9, "$__range", f"{_PLACE}, ")),
        ],
        or_else="no job has started",
    )


def outcomes() -> table.Panel:
    def ended(*matchers: str) -> str:
        return f"sum by ({_PLACE}) ({gain(_ENDED, 'partition, outcome', matchers=matchers)})"

    def column(outcome: str) -> Value:
        runs = ended(f'outcome="{outcome}"')
        return Value(_HEADINGS.get(outcome, outcome.capitalize()), COUNT, f"{runs} and {some}")

    some = f"{ended()} > 0"
    return panels.listing(
        "Outcomes",
        "The runs that ended in the time range. A job that never started is not one. OOM is out "
        "of memory, and Unknown means that the scheduler gave no outcome.",
        _PLACE_LABELS,
        [Value("Ended", COUNT, some), *map(column, OUTCOMES)],
        or_else="no job has ended",
    )


def add_history(dash: dashboard.Dashboard) -> None:
    pending = panels.graph(
        "Pending jobs by reason",
        "Resources and Priority mean that the cluster is full. Most others are a limit, a hold or "
        "a dependency.",
        COUNT,
        Line("{{reason}}", f"sum by (reason) ({_PENDING})"),
        or_else="no job is pending",
    )
    waits = panels.graph(
        "Waiting time",
        "From eligible to started, of the runs that started in the hour before.",
        SECONDS,
        Line("Median", _wait(0.5, _HOUR), "blue"),
        Line("90% within", _wait(0.9, _HOUR), "orange"),
        or_else="no job has started",
    )
    cpus = panels.graph(
        "CPUs by state",
        "As the scheduler counts them, with each node once. Idle ones are allocated to no job, and "
        "unavailable ones are on a node that is down or drained.",
        COUNT,
        Line("{{state}}", f"sum by (state) ({once('rusage_scheduler_cluster_cpus', 'state')})"),
    )
    gained = gain(_ENDED, "partition, outcome", _HOUR)
    ended = panels.graph(
        "Ended jobs by outcome",
        "The runs that ended in the hour before. A job that never started is not one.",
        COUNT,
        Line("{{outcome}}", f"sum by (outcome) ({gained}) > 0"),
        or_else="no job has ended",
    )
    graphs = ((12, 8, graph) for graph in (pending, waits, cpus, ended))
    board.fold(dash, "The queue over time, all users", *graphs)
