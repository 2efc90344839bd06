"""Pieces of queries that several dashboards use.

Two controller exporters may publish the same figures, as during a takeover. So a controller's
series are never summed before `max by` has taken `instance` away.
"""

from __future__ import annotations

from collections.abc import Sequence

CLUSTER = 'cluster=~"$cluster"'
SCOPE = f'{CLUSTER}, scheduler=~"$scheduler"'
INSTANCE = 'instance=~"$instance"'
# What tells one job from another. HTCondor's ids repeat across schedds.
JOB = "cluster, scheduler, schedd, jobid"


def select(metric: str, *matchers: str) -> str:
    """A metric within the chosen clusters and schedulers."""
    return f"{metric}{{{', '.join((SCOPE, *matchers))}}}"


def of_jobs(suffix: str, *matchers: str) -> str:
    """One of the controller's totals, once for each job."""
    return f"max by ({JOB}) ({select(f'rusage_cluster_job_{suffix}', *matchers)})"


def once(metric: str, labels: str, *matchers: str) -> str:
    """One of the controller's other series, once for each cluster, scheduler and `labels`."""
    kept = ", ".join(filter(None, ("cluster", "scheduler", labels)))
    return f"max by ({kept}) ({select(metric, *matchers)})"


def gain(metric: str, labels: str, window: str = "$__range", matchers: Sequence[str] = ()) -> str:
    """What one of the controller's counters has gained, once for each of `labels`."""
    counter = select(metric, *matchers)
    return f"max by (cluster, scheduler, {labels}) (increase({counter}[{window}]))"


def throughout(window: str) -> str:
    """Keeps the rates of an exporter that has run, and been in charge, for the whole window.

    rate() alone would ramp up after a start and tail off after a stop. And without a state
    directory, a restart makes the counters jump.
    """
    # Leaving out the nodes' usual scrape job only saves reading them.
    start = f'rusage_exporter_start_time_seconds{{{CLUSTER}, job!="rusage-node"}}'
    standby = f"min_over_time({select('rusage_controller_active')}[{window}]) == 0"
    return (
        f"and on (cluster, instance) ({start} == {start} offset {window}) "
        f"unless on (cluster, scheduler, instance) {standby}"
    )


def rate(series: str, *, is_born_at_0: bool = False) -> str:
    """It ends with the series, and waits for a full window unless a new series was 0 until then."""
    window = "$__rate_interval"
    full = throughout(window) if is_born_at_0 else f"and {series} offset {window}"
    return f"(rate({series}[{window}]) and {series} {full})"


def last(series: str, window: str = "$__range") -> str:
    return f"last_over_time({series}[{window}])"


def named(expr: str) -> str:
    """Adds the label `host`: the node's name, or else its exporter's address."""
    by_address = f'label_replace({expr}, "host", "$1", "instance", "(.+)")'
    return f'label_replace({by_address}, "host", "$1", "node", "(.+)")'


COVERAGE = f"avg({of_jobs('coverage_ratio')})"
