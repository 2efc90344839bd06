"""Controller: does a daemon's memory grow, how long can that go on, and what goes with it?"""

from __future__ import annotations

from grafana_foundation_sdk.builders import dashboard, timeseries
from grafana_foundation_sdk.models.dashboard import FieldColorModeId

from . import board, links, panels
from .panels import AMOUNT, BYTES, COUNT, PER_SECOND, RATIO, SECONDS, Label, Line, Value
from .promql import INSTANCE, last, once, rate, select

_DAEMON = "cluster, scheduler, instance, daemon"
_WHICH = "{{daemon}} {{instance}}"
_MAX_LINES = 6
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
# One that is no longer measured has none either, or silence would read as "Not growing".
_LATEST_GROWTH = f"3600 * {_each(last(_RATE, '8h'))} and {_HELD}"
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
            Value("Largest daemon", BYTES, f"max({_HELD})"),
            "Anonymous memory and swap of the largest selected daemon.",
        ),
        (
            Value(
                "Memory limit used",
                RATIO,
                f"max({_HELD} / {limit})",
                (("text", None), ("orange", 0.75), ("red", 0.9)),
            ),
            "The highest share of its memory limit that any daemon uses. The limit is its "
            "cgroup's, or else the machine's memory.",
        ),
        (
            Value("Growth in an hour", BYTES, f"max({_LATEST_GROWTH})"),
            "The fastest growth of memory that the job count does not explain. Needs the bundled "
            "rules. While a daemon warms up, this is the last estimate from the previous 8 hours.",
        ),
        (
            Value(
                "Out of memory in",
                SECONDS,
                f"min({_LEFT}) or -group(max({_LATEST_GROWTH}) == 0)",
                _TIME_LEFT,
                _NOT_GROWING,
            ),
            "Time until the first daemon runs out of memory, at its current rate of growth.",
        ),
        (
            Value("Restarts", COUNT, f"sum({_RESTARTS})", panels.NONE_IS_USUAL),
            "Daemon restarts in the time range. Regular restarts can hide a leak.",
        ),
    )
    board.lay_out(dash, 3, *((4, panels.headline(*stat)) for stat in stats))


def _busiest(title: str, description: str, unit: str, metric: str, label: str) -> timeseries.Panel:
    """The same few over the whole range. topk() at each step would break the lines up."""
    counter, by = select(metric, INSTANCE), f"cluster, scheduler, schedd, {label}"
    most = f"topk({_MAX_LINES}, max by ({by}) (increase({counter}[$__range] @ end())))"
    rates = rate(counter, is_born_at_0=True)
    return panels.graph(
        title,
        f"{description} The {_MAX_LINES} highest over the time range.",
        unit,
        Line(f"{{{{{label}}}}} {{{{schedd}}}}", f"max by ({by}) {rates} and {most}"),
        aligned=True,
        or_else="this scheduler has no such statistics",
    )


def _heap() -> tuple[timeseries.Panel, timeseries.Panel]:
    sizes = panels.graph(
        "Heap: live and lost",
        "Bytes in allocated blocks at the last heap scan, and those of them that nothing points "
        "to. Lost bytes that keep rising are a leak, whatever the load. After a restart there is "
        "no figure until the next scan.",
        BYTES,
        Line(f"live {_WHICH}", _each(_daemon("heap_live_bytes"))),
        Line(f"lost {_WHICH}", _each(_daemon("heap_lost_bytes")), "red"),
        aligned=True,
        or_else="no scan: see rusage-exporter heap-scan",
    )
    blocks = panels.graph(
        "Lost blocks",
        "How many blocks are lost, for the five sizes with most lost bytes, with their type where "
        "it is known. rusage-exporter leak-report matches them to RPCs.",
        COUNT,
        Line(
            f"{{{{size}}}} B {{{{type}}}} {_WHICH}",
            f"max by ({_DAEMON}, size, type) ({_daemon('heap_lost_blocks')})",
        ),
        aligned=True,
        or_else="nothing is lost",
    )
    return sizes, blocks


def _stack(dash: dashboard.Dashboard) -> None:
    memory = panels.graph(
        "Memory",
        "Anonymous memory plus swap, so a leak shows even when it is swapped out. Vertical marks "
        "are restarts.",
        BYTES,
        Line(_WHICH, _HELD),
        aligned=True,
    )
    growth = panels.graph(
        "Growth per hour",
        "Memory growth that the job count does not explain, as the leak alerts compute it. There "
        "is no estimate in a daemon's first two hours.",
        BYTES,
        Line(_WHICH, _GROWTH),
        aligned=True,
        or_else="the daemons are still warming up",
    )
    left = panels.graph(
        "Time left",
        "Time until the daemon runs out of memory. Shown only below 30 days, since a healthy "
        "daemon's years would flatten every other line.",
        SECONDS,
        # Not 86400, which the demo would shorten although its daemon's memory is real.
        Line(_WHICH, f"{_LEFT} < 30 * 24 * 60 * 60"),
        aligned=True,
        or_else="more than a month is left",
    )
    counts = select("rusage_scheduler_jobs", INSTANCE)
    local = select("rusage_scheduler_local_jobs", INSTANCE)
    on_nodes = (
        f"sum by (cluster, scheduler) ({select('rusage_node_jobs')}) "
        f"unless on (cluster, scheduler) {select('rusage_scheduler_jobs')}"
    )
    jobs = panels.graph(
        "Jobs in the scheduler",
        "Every job takes memory in the scheduler, including finished ones. Memory that follows "
        "these lines is load, not a leak. HTCondor's states cover the whole pool. If the "
        "scheduler gives no count, the nodes' is shown, in which a job counts once for each of "
        "its nodes.",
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
        "The users who send the RPCs. Only Slurm reports this.",
        PER_SECOND,
        "rusage_scheduler_user_rpcs_total",
        "user",
    )
    handling = _busiest(
        "Time in RPCs by type",
        "Seconds spent handling RPCs, per second. Above 1, several threads were busy at once.",
        SECONDS,
        "rusage_scheduler_rpc_seconds_total",
        "type",
    )
    heap, blocks = _heap()
    for panel in (memory, growth, left):
        # A daemon keeps its colour in a graph that lacks the others.
        panel.color_scheme(dashboard.FieldColor().mode(FieldColorModeId.PALETTE_CLASSIC_BY_NAME))
    effects = ((6, memory), (5, growth), (5, left), (5, heap), (5, blocks))
    causes = ((6, jobs), (6, rpcs), (6, users), (6, handling))
    for height, panel in (*effects, *causes):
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
                panels.DIGITS,
                _each(_daemon("up")),
                words={0: ("Down", "red"), 1: ("Up", "green")},
            ),
            Value("Limit", BYTES, _each(_daemon("memory_limit_bytes"))),
            Value("Growth per hour", BYTES, _LATEST_GROWTH),
            Value("Time left", SECONDS, _LEFT, _TIME_LEFT),
            Value("Running for", SECONDS, f"time() - {_each(_daemon('start_time_seconds'))}"),
            Value("Restarts", COUNT, _RESTARTS),
        ],
        hidden=("scheduler",),
    )
    board.lay_out(dash, 7, (24, daemons))
    cpu = panels.graph(
        "CPUs in use",
        "CPUs used by the daemon itself, without its child processes.",
        AMOUNT,
        Line(_WHICH, rate(_daemon("cpu_seconds_total"))),
    )
    threads = panels.graph(
        "Threads",
        "The daemon's threads. A count that only ever rises is a thread leak.",
        COUNT,
        Line(_WHICH, _daemon("threads")),
    )
    descriptors = panels.graph(
        "Open files",
        "Open file descriptors, including sockets. The exporter must run as the daemon's user or "
        "as root to count them.",
        COUNT,
        Line(_WHICH, _daemon("open_fds")),
    )
    board.lay_out(dash, 7, (8, cpu), (8, threads), (8, descriptors))


def _load(dash: dashboard.Dashboard) -> None:
    def figure(suffix: str, labels: str = "", *matchers: str) -> str:
        return once(f"rusage_scheduler_{suffix}", labels, INSTANCE, *matchers)

    only_slurm = "no Slurm"
    backlog = panels.graph(
        "Backlog for slurmdbd",
        "Accounting messages that wait in slurmctld's memory. At the limit, Slurm discards "
        "records. The limit is shown only while sdiag reports 1,000 messages or more.",
        COUNT,
        Line("waiting {{cluster}}", figure("queue_messages", "", 'queue="dbd_agent"')),
        Line("limit {{cluster}}", figure("queue_limit_messages"), "red", dashed=True),
        or_else=only_slurm,
    )
    agent = panels.graph(
        "Messages for nodes",
        "Messages that slurmctld has yet to send. They pile up when nodes answer slowly.",
        COUNT,
        Line("waiting {{cluster}}", figure("queue_messages", "", 'queue="agent"')),
        or_else=only_slurm,
    )
    threads = panels.graph(
        "Requests being served",
        "slurmctld's server threads. From Slurm 24.11, the size of its pool of threads caps this.",
        COUNT,
        Line("threads {{cluster}}", figure("server_threads")),
        or_else=only_slurm,
    )
    cycles = panels.graph(
        "Scheduling cycles",
        "How long the last cycle of each kind took. HTCondor counts in whole seconds.",
        SECONDS,
        Line("{{cycle}} {{cluster}}", figure("cycle_seconds", "cycle")),
    )
    duty = panels.graph(
        "Duty cycle",
        "The share of its time in which each schedd was busy. Near 100%, it cannot keep up.",
        RATIO,
        Line("{{schedd}} {{cluster}}", figure("duty_cycle_ratio", "schedd")),
        or_else="no HTCondor",
    )
    upper, lower = (backlog, agent), (threads, cycles, duty)
    board.fold(
        dash, "The scheduler's load", *((12, 7, it) for it in upper), *((8, 7, it) for it in lower)
    )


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
    _load(dash)
    return dash
