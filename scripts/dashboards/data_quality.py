"""Data quality: can the scheduler's accounting be trusted, and can these measurements?"""

from __future__ import annotations

from grafana_foundation_sdk.builders import dashboard, table, timeseries

from . import board, links, panels, promql
from .efficiency import Means
from .panels import BYTES, COUNT, NONE_IS_GOOD, NONE_IS_USUAL, RATIO, SECONDS, Label, Line, Value
from .promql import CLUSTER, INSTANCE, JOB, last, named, once, select

_VERDICTS = {
    "agrees": "green",
    "zero": "red",
    "missing": "orange",
    "frozen": "purple",
    "differs": "yellow",
    "pending": "#8e8e8e",
}
_EXPORTERS = f"{CLUSTER}, {INSTANCE}"
# These are read only when a job needs them, so their age means nothing.
_REGULAR = f'{_EXPORTERS}, source!~"condor_who|condor_history|sacct|slurmrestd_accounting"'
# The rules remember a lost node that discovery has dropped.
_UP = (
    f'(up{{{_EXPORTERS}, job=~".*rusage.*"}} or instance:rusage_node_in_service:up{{{_EXPORTERS}}})'
)
_OFF = f"({_UP} == 0 and on (cluster, node) node:rusage_scheduler_node:off{{{CLUSTER}}})"
# 1 for an exporter that is down, and -1 for one whose node is off on purpose.
_STATE = f"({_OFF} - 1 or 1 - {_UP})"
_SUCCESS = f"rusage_source_last_success_timestamp_seconds{{{_REGULAR}}}"
_AGE = f"clamp_min(time() - {_SUCCESS}, 0)"
_FAILING = f'1 - rusage_source_up{{{_EXPORTERS}, source!="condor_who"}}'
_AGE_STEPS = (("text", None), ("green", 0), ("orange", 180), ("red", 600))
_SHARE_STEPS = (("text", None), ("green", 0), ("orange", 0.01), ("red", 0.1))
_STATES = {-1: ("Off", "text"), 0: ("Up", "green"), 1: ("Down", "red")}
_EXPORTER_LABELS = (
    Label("host", "Node"),
    Label("instance", "Exporter", [links.TO_EXPORTER]),
)


def _verdicts(resource: str, matcher: str) -> str:
    jobs = once("rusage_audit_jobs", "verdict", f'resource="{resource}"', matcher)
    return f"sum({jobs})"


def _jobs_on_nodes(kind: str) -> str:
    """A job may lack both resources, and is one job."""
    return f"max without (resource) ({select(f'rusage_node_jobs_{kind}', INSTANCE)})"


def _headlines(dash: dashboard.Dashboard) -> None:
    def agreement(title: str, resource: str) -> tuple[Value, str]:
        agreed = _verdicts(resource, 'verdict="agrees"')
        judged = _verdicts(resource, 'verdict!="pending"')
        return (
            Value(title, RATIO, f"{agreed} / ({judged} > 0)", panels.COVERAGE),
            "The share of audited jobs, running or recently ended, for which the scheduler's "
            "accounting agrees with the measurement. Unknown until a job has been audited.",
        )

    stats = (
        agreement("CPU audit OK", "cpu"),
        agreement("Memory audit OK", "memory"),
        (
            Value("Coverage", RATIO, promql.COVERAGE, panels.COVERAGE),
            "The share of a running job's nodes that report its usage, averaged over jobs.",
        ),
        (
            Value("Oldest data", SECONDS, f"max({_AGE})", _AGE_STEPS),
            "The longest time since any source was last read successfully, on exporters that are "
            "up.",
        ),
        (
            Value("Exporters down", COUNT, f"sum({_STATE} > bool 0)", NONE_IS_GOOD),
            "Targets that Prometheus cannot scrape, in scrape jobs with rusage in their name. With "
            "the bundled rules, a node that is powered off or drained on purpose does not count.",
        ),
        (
            Value("Failing sources", COUNT, f"sum({_FAILING})", NONE_IS_GOOD),
            "Commands and file systems whose last reading failed.",
        ),
        (
            Value("Unmeasured jobs", COUNT, f"sum({_jobs_on_nodes('unmeasured')})", NONE_IS_GOOD),
            "Running jobs whose CPU or memory a node cannot read. The doctor command says why.",
        ),
        (
            Value(
                "Beyond --jobs.limit",
                COUNT,
                f"sum({once('rusage_cluster_jobs_omitted', '')})",
                NONE_IS_USUAL,
            ),
            "Jobs that have no totals of their own because of --jobs.limit. They still count in "
            "their user's totals, and still have series on their nodes.",
        ),
    )
    for line in (stats[:4], stats[4:]):
        board.lay_out(dash, 3, *((6, panels.headline(*stat)) for stat in line))


def _audit(title: str, resource: str) -> timeseries.Panel:
    return panels.graph(
        f"Audit results for {title}",
        "Running jobs, and jobs that ended in the last hour. Zero or missing: the scheduler "
        "recorded nothing for a job that had usage. Frozen: the recorded value has stopped "
        "changing. Differs: it is too low or too high. Pending: the job is too young or too small "
        "to compare, is not recorded yet, or was not measured in full.",
        COUNT,
        *(
            Line(verdict, _verdicts(resource, f'verdict="{verdict}"'), colour)
            for verdict, colour in _VERDICTS.items()
        ),
    )


def _comparison(title: str, unit: str, measure: str, accounting: str, remark: str) -> table.Panel:
    # Slurm's record can arrive after the job's other series have gone.
    measured, recorded = (
        f"max by ({JOB}) ({last(select(f'rusage_cluster_job_{suffix}'), '1h')})"
        for suffix in (measure, accounting)
    )
    furthest = f"topk(20, abs({measured} - {recorded}))"
    return panels.listing(
        f"{title}: measured and recorded",
        "The 20 jobs of the last hour whose accounting differs most from the measurement. "
        f"{remark}",
        [Label("jobid", "Job", [links.TO_JOB]), Label("schedd", "Schedd")],
        [
            Value("Difference", unit, furthest),
            Value("Measured", unit, f"{measured} and {furthest}"),
            Value("Recorded", unit, f"{recorded} and {furthest}"),
        ],
        hidden=("cluster", "scheduler"),
        or_else="no job has both figures yet",
    )


def _exporters() -> table.Panel:
    def each(how: str, expr: str) -> str:
        return named(f"{how} by (cluster, instance, node) ({expr})")

    return panels.listing(
        "Exporters",
        "Every scrape target, with those that are down first. Off is a node that is out of "
        "service on purpose. Failing counts sources. Misread counts jobs whose cgroup reads zero "
        "although their processes are active. Click an exporter to see only that one.",
        _EXPORTER_LABELS,
        [
            Value("State", panels.DIGITS, each("max", _STATE), words=_STATES),
            Value("Oldest data", SECONDS, each("max", _AGE), _AGE_STEPS),
            Value("Failing", COUNT, each("sum", _FAILING), NONE_IS_GOOD),
            Value("Jobs", COUNT, each("sum", select("rusage_node_jobs", INSTANCE))),
            Value(
                "Unmeasured",
                COUNT,
                each("sum", _jobs_on_nodes("unmeasured")),
                NONE_IS_GOOD,
            ),
            Value("Misread", COUNT, each("sum", _jobs_on_nodes("misread")), NONE_IS_GOOD),
        ],
        hidden=("cluster", "node"),
    )


def _coverage() -> timeseries.Panel:
    nodes = f"rusage_cluster_nodes{{{CLUSTER}}}"
    fresh = f'sum(max by (cluster) (rusage_cluster_nodes{{{CLUSTER}, state="fresh"}}))'
    polled = f"sum without (state) ({nodes})"
    off = f"instance:rusage_polled_nodes:off_by_name{{{CLUSTER}}}"
    expected = f"sum(max by (cluster) ({polled} - {off} or {polled}))"
    mean, least = (select(f"scheduler:rusage_job_coverage_ratio:{how}") for how in ("avg", "min"))
    return panels.graph(
        "Coverage over time",
        "Below 100%, job totals are too low and CPU efficiency is unknown. Nodes that are off on "
        "purpose are left out, as are a job's first five minutes. The jobs' lines need the bundled "
        "rules.",
        RATIO,
        Line("Nodes that answer", f"clamp_max({fresh} / ({expected} > 0), 1)"),
        Line("Mean of jobs {{scheduler}} {{cluster}}", mean),
        Line("Worst job", f"min({least})"),
    )


def _unmeasured(dash: dashboard.Dashboard) -> None:
    share = panels.headline(
        Value("Unmeasured CPUs", RATIO, Means("user").unmeasured_share(), _SHARE_STEPS),
        "The share of the CPU time allocated in the last 10 minutes whose usage is not known. "
        "Efficiencies leave it out.",
    )
    rise = f"increase({select('rusage_cluster_jobs_missed_total')}[$__range])"
    missed = panels.headline(
        Value(
            "Missed jobs", COUNT, f"round(sum(max by (cluster, scheduler) ({rise})))", NONE_IS_USUAL
        ),
        "Runs in the time range that the scheduler knows of and no node measured, such as short "
        "jobs on cgroup v1. A run waits up to an hour for silent nodes before it counts.",
    )
    history = panels.graph(
        "Unmeasured allocation over time",
        "The share of allocated time whose usage was not known then, averaged over 20 minutes. "
        "Needs the bundled rules.",
        RATIO,
        Line(
            "{{resource}} {{scheduler}} {{cluster}}",
            select("resource:rusage_unmeasured_ratio:rate20m"),
        ),
    )
    board.lay_out(dash, 6, (4, share), (4, missed), (16, history))


def _faults(dash: dashboard.Dashboard) -> None:
    errors = f'rusage_source_errors_total{{{_EXPORTERS}, reason!="vanished"}}'
    # A series begins with its first error, which increase() would miss.
    recent = f"(({errors} - {errors} offset 1h) >= 0 or {errors})"
    failures = panels.listing(
        "Errors in the last hour",
        "Failed reads and lost values, except those of jobs that ended while they were being "
        "read. The exporter logs each cause once.",
        [*_EXPORTER_LABELS, Label("source", "Source"), Label("reason", "Reason")],
        [
            Value(
                "Errors",
                COUNT,
                named(f"topk(50, sum by (cluster, instance, node, source, reason) {recent} > 0)"),
            )
        ],
        hidden=("cluster", "node"),
        or_else="no errors",
    )
    mismatched = panels.graph(
        "Leftover and unseen jobs",
        "Leftover: the job has processes on a node, but the scheduler does not list it as "
        "running. Unseen: the scheduler lists it as running, but none of its nodes has it.",
        COUNT,
        Line("{{kind}}", f"sum by (kind) ({once('rusage_cluster_jobs_mismatched', 'kind')})"),
        or_else="no list of jobs to compare with",
    )
    names = panels.listing(
        "Unknown resource names",
        "Resource names in accounting reports that the exporter does not know. The scheduler may "
        "be dropping them too.",
        [Label("name", "Name"), Label("scheduler", "Scheduler"), Label("cluster", "Cluster")],
        [Value("Reports", COUNT, once("rusage_audit_unknown_resources", "name"))],
        or_else="every name is known",
    )
    board.lay_out(dash, 7, (24, failures))
    board.lay_out(dash, 7, (12, mismatched), (12, names))


def _node_daemons(dash: dashboard.Dashboard) -> None:
    def each(expr: str) -> str:
        return f"max by (cluster, instance, node, daemon) ({expr})"

    both = select("", '__name__=~"rusage_node_daemon_(anon|swap)_bytes"', INSTANCE)
    held = f"sum by (cluster, instance, node, daemon) ({both})"
    lost = each(select("rusage_node_daemon_heap_lost_bytes", INSTANCE))
    memory = panels.graph(
        "Memory of the nodes' daemons",
        "Anonymous memory plus swap of slurmd or condor_startd. A leak on most nodes lifts the "
        "median, and one on a few lifts only the largest.",
        BYTES,
        Line("largest {{daemon}}", f"max by (daemon) ({held})"),
        Line("median {{daemon}}", f"quantile by (daemon) (0.5, {held})"),
        or_else="no daemon runs on the nodes",
        steps=panels.COARSE,
    )
    worst = f"(topk(20, {held}) or topk(20, {lost} > 0))"
    growth = each(select("node_daemon:rusage_held_bytes:rise1d", INSTANCE))
    largest = panels.listing(
        "Largest daemons on nodes",
        "The 20 with most memory, and the 20 with most lost bytes. Growth counts new highs in the "
        "last day, and needs the bundled rules. Lost needs heap scans.",
        [*_EXPORTER_LABELS, Label("daemon", "Daemon")],
        [
            Value(title, BYTES, named(f"{expr} and {worst}"))
            for title, expr in (("Memory", held), ("Growth", growth), ("Lost", lost))
        ],
        hidden=("cluster", "node"),
        or_else="no daemon runs on the nodes",
    )
    board.fold(dash, "Daemons on compute nodes", (9, 9, memory), (15, 9, largest))


def build() -> dashboard.Dashboard:
    dash = board.new(
        links.DATA_QUALITY,
        "Whether the scheduler's accounting agrees with the measurements, and how fresh and "
        "complete those are.",
        [board.choice("instance", "Exporter", f'up{{{CLUSTER}, job=~".*rusage.*"}}')],
    )
    _headlines(dash)
    cpu = _comparison(
        "CPU time",
        SECONDS,
        "cpu_seconds_total",
        "accounted_cpu_seconds",
        "The recorded value of a running job may lag by up to --audit.grace.",
    )
    memory = _comparison(
        "Peak memory",
        BYTES,
        "memory_used_peak_bytes",
        "accounted_memory_bytes",
        "Schedulers may count page cache, so a difference alone is not a fault.",
    )
    board.lay_out(dash, 7, (12, _audit("CPU time", "cpu")), (12, cpu))
    board.lay_out(dash, 7, (12, _audit("memory", "memory")), (12, memory))
    age = panels.graph(
        "Age of data",
        "Time since each source was last read successfully, on the exporter where it is longest.",
        SECONDS,
        Line("{{source}}", f"clamp_min(time() - min by (source) ({_SUCCESS}), 0)"),
    )
    # Otherwise the healthy ripple between polls fills the graph.
    age.axis_soft_max(180)
    board.lay_out(dash, 7, (12, age), (12, _coverage()))
    board.lay_out(dash, 9, (24, _exporters()))
    _unmeasured(dash)
    _faults(dash)
    _node_daemons(dash)
    return dash
