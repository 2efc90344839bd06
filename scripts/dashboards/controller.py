"""Controller: does a daemon's memory grow, how long can that go on, and what goes with it?"""

from __future__ import annotations

from grafana_foundation_sdk.builders import dashboard, timeseries

from . import board, links, panels
from .panels import BYTES, COUNT, CPUS, PER_SECOND, RATIO, SECONDS, Label, Line, Value
from .promql import INSTANCE, last, rate, select

_DAEMON = "cluster, scheduler, instance, daemon"
_WHICH = "{{daemon}} {{instance}}"
_MOST_LINES = 6
_TIME_LEFT = (("text", None), ("red", 0), ("orange", 86400), ("green", 7 * 86400))
_NOT_GROWING = {-1: ("Not growing", "green")}


def _of_daemons(metric: str) -> str:
    return select(metric, INSTANCE, 'daemon=~"$daemon"')


def _daemon(suffix: str) -> str:
    return _of_daemons(f"rusage_daemon_{suffix}")


def _each(expr: str) -> str:
    return f"max by ({_DAEMON}) ({expr})"


# From the exporter's own series, so that it shows without the rules.
_HELD = _each(f"{_daemon('anon_bytes')} + {_daemon('swap_bytes')} or {_daemon('anon_bytes')}")
_RATE = _of_daemons("daemon:rusage_growth_bytes_per_second:rate")
_GROWTH = f"3600 * {_each(_RATE)}"
# As in the leak alert. A daemon on a timer spends much of its life warming up, with no estimate.
_LATEST_GROWTH = f"3600 * {_each(last(_RATE, '8h'))}"
_LEFT = _each(_of_daemons("daemon:rusage_memory_left_seconds:estimate"))
_RESTARTS = _each(f"changes({_daemon('start_time_seconds')}[$__range])")


def _headlines(dash: dashboard.Dashboard) -> None:
    limit = _each(_daemon("memory_limit_bytes"))
    stats = (
        (
            Value("Daemons down", COUNT, f"sum(1 - {_daemon('up')})", panels.NONE_IS_GOOD),
            "Watched daemons that have no process.",
        ),
        (
            Value("Most memory", BYTES, f"max({_HELD})"),
            "Anonymous memory and swap of the largest chosen daemon.",
        ),
        (
            Value(
                "Nearest its limit",
                RATIO,
                f"max({_HELD} / {limit})",
                (("text", None), ("orange", 0.75), ("red", 0.9)),
            ),
            "A daemon's memory over its cgroup's limit, or else the machine's memory.",
        ),
        (
            Value("Fastest growth an hour", BYTES, f"max({_LATEST_GROWTH})"),
            "Growth that the number of jobs does not explain. Needs the bundled rules. While a "
            "daemon warms up, it is the last estimate from the 8 hours before.",
        ),
        (
            Value(
                "Least time left",
                SECONDS,
                f"min({_LEFT}) or -group(max({_LATEST_GROWTH}) == 0)",
                _TIME_LEFT,
                _NOT_GROWING,
            ),
            "Until the first daemon runs out of memory, if it keeps growing as it does.",
        ),
        (
            Value("Restarts", COUNT, f"sum({_RESTARTS})", panels.NONE_IS_USUAL),
            "In the time range. Regular restarts can hide a leak.",
        ),
    )
    board.lay_out(dash, 3, *((4, panels.headline(*stat)) for stat in stats))


def _busiest(title: str, description: str, unit: str, metric: str, label: str) -> timeseries.Panel:
    """The same few over the whole range. topk() at each step would break the lines up."""
    counter, by = select(metric, INSTANCE), f"cluster, scheduler, schedd, {label}"
    most = f"topk({_MOST_LINES}, max by ({by}) (increase({counter}[$__range] @ end())))"
    return panels.graph(
        title,
        f"{description} The {_MOST_LINES} highest over the time range.",
        unit,
        Line(f"{{{{{label}}}}} {{{{schedd}}}}", f"max by ({by}) {rate(counter)} and {most}"),
        aligned=True,
        empty="No statistics of RPCs from this scheduler",
    )


def _stack(dash: dashboard.Dashboard) -> None:
    memory = panels.graph(
        "Memory",
        "Anonymous memory and swap, so a leak shows even as it is swapped out. Marks are restarts.",
        BYTES,
        Line(_WHICH, _HELD),
        aligned=True,
    )
    growth = panels.graph(
        "Growth an hour",
        "Growth that the number of jobs does not explain, as the leak alerts see it. A daemon "
        "has no estimate in its first two hours.",
        BYTES,
        Line(_WHICH, _GROWTH),
        aligned=True,
        empty="No estimate: the rules are not loaded, or the daemons are still warming up",
    )
    left = panels.graph(
        "Time left",
        "Until the daemon runs out of memory. There is a line only while it grows.",
        SECONDS,
        Line(_WHICH, _LEFT),
        aligned=True,
        empty="No growth measured",
    )
    counts = select("rusage_scheduler_jobs", INSTANCE)
    local = select("rusage_scheduler_local_jobs", INSTANCE)
    on_nodes = (
        f"sum by (cluster, scheduler) ({select('rusage_node_jobs')}) "
        f"unless on (cluster, scheduler) {select('rusage_scheduler_jobs')}"
    )
    jobs = panels.graph(
        "Jobs that the scheduler holds",
        "Each costs it memory, finished ones too. Memory that follows these lines is load. "
        "HTCondor's states are those of the whole pool. Where the scheduler gives no count, the "
        "nodes do, and a job counts once for each of its nodes.",
        COUNT,
        Line(
            "{{state}} {{scheduler}} {{cluster}}", f"max by (cluster, scheduler, state) ({counts})"
        ),
        Line("all in {{schedd}}", f"max by (cluster, scheduler, schedd) ({local})"),
        Line("on nodes {{scheduler}} {{cluster}}", on_nodes),
        aligned=True,
    )
    rpcs = _busiest(
        "RPCs by type",
        "A type whose rate rises when memory starts to grow is a suspect.",
        PER_SECOND,
        "rusage_scheduler_rpcs_total",
        "type",
    )
    users = _busiest(
        "RPCs by user",
        "Who sends them. Only Slurm tells.",
        PER_SECOND,
        "rusage_scheduler_user_rpcs_total",
        "user",
    )
    handling = _busiest(
        "Time in RPCs by type",
        "Seconds spent handling them, each second. Above 1, several threads were at it.",
        SECONDS,
        "rusage_scheduler_rpc_seconds_total",
        "type",
    )
    stack = ((5, memory), (4, growth), (4, left), (4, jobs), (5, rpcs), (5, users), (5, handling))
    for height, panel in stack:
        board.lay_out(dash, height, (24, panel))


def _details(dash: dashboard.Dashboard) -> None:
    daemons = panels.listing(
        "Daemons",
        "Every watched daemon. Click one to see it alone.",
        [
            Label("daemon", "Daemon", [links.TO_DAEMON]),
            Label("instance", "Exporter", [links.TO_EXPORTER]),
            Label("cluster", "Cluster"),
        ],
        [
            Value("Memory", BYTES, _HELD),
            Value(
                "State",
                "none",
                _each(_daemon("up")),
                words={0: ("Down", "red"), 1: ("Up", "green")},
            ),
            Value("Limit", BYTES, _each(_daemon("memory_limit_bytes"))),
            Value("Growth an hour", BYTES, _LATEST_GROWTH),
            Value("Time left", SECONDS, _LEFT, _TIME_LEFT),
            Value("Running for", SECONDS, f"time() - {_each(_daemon('start_time_seconds'))}"),
            Value("Restarts", COUNT, _RESTARTS),
        ],
        hidden=("scheduler",),
    )
    board.lay_out(dash, 7, (24, daemons))
    cpu = panels.graph(
        "CPUs in use",
        "The daemon's own, without its children.",
        CPUS,
        Line(_WHICH, rate(_daemon("cpu_seconds_total"))),
    )
    threads = panels.graph(
        "Threads",
        "A count that only rises is a leak of its own.",
        COUNT,
        Line(_WHICH, _daemon("threads")),
    )
    descriptors = panels.graph(
        "Open files",
        "File descriptors, sockets among them. Counting them takes the daemon's user or root.",
        COUNT,
        Line(_WHICH, _daemon("open_fds")),
    )
    board.lay_out(dash, 7, (8, cpu), (8, threads), (8, descriptors))


def build() -> dashboard.Dashboard:
    dash = board.new(
        links.CONTROLLER,
        "The scheduler's daemons: memory, growth and time left, above job counts and RPCs.",
        [
            board.choice("instance", "Exporter", select("rusage_daemon_up")),
            board.choice("daemon", "Daemon", select("rusage_daemon_up", INSTANCE)),
        ],
        since="2d",
    )
    starts = f"1000 * {_daemon('start_time_seconds')}"
    dash.annotation(
        board.marks(
            "Restarts", starts, "{{daemon}} started on {{instance}}", "orange", at_value=True
        )
    )
    _headlines(dash)
    _stack(dash)
    _details(dash)
    return dash
