"""Data quality: can the scheduler's books be trusted, and can these measurements?"""

from __future__ import annotations

from grafana_foundation_sdk.builders import dashboard, table, timeseries

from . import board, links, panels, promql
from .panels import BYTES, COUNT, NONE_IS_GOOD, NONE_IS_USUAL, RATIO, SECONDS, Label, Line, Value
from .promql import CLUSTER, INSTANCE, JOB, last, named, of_jobs, once, select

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
_UP = f'up{{{_EXPORTERS}, job=~".*rusage.*"}}'
_AGE = f"clamp_min(time() - rusage_source_last_success_timestamp_seconds{{{_REGULAR}}}, 0)"
_FAILING = f'1 - rusage_source_up{{{_EXPORTERS}, source!="condor_who"}}'
_AGE_STEPS = (("text", None), ("green", 0), ("orange", 180), ("red", 600))
_UP_OR_DOWN = {0: ("Up", "green"), 1: ("Down", "red")}
_EXPORTER_LABELS = (
    Label("host", "Node", width=130),
    Label("instance", "Exporter", [links.TO_EXPORTER], 140),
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
            "Of the running and lately ended jobs that could be judged, those whose entry in the "
            "scheduler's books agrees with the measurement. Unknown until one is judged.",
        )

    stats = (
        agreement("CPU books right", "cpu"),
        agreement("Memory books right", "memory"),
        (
            Value("Coverage", RATIO, promql.COVERAGE, panels.COVERAGE),
            "The share of a running job's nodes that report, averaged over jobs.",
        ),
        (
            Value("Oldest data", SECONDS, f"max({_AGE})", _AGE_STEPS),
            "Since the last good reading of the stalest source, among exporters that are up.",
        ),
        (
            Value("Exporters down", COUNT, f"sum(1 - {_UP})", NONE_IS_GOOD),
            "Targets that Prometheus cannot scrape, in scrape jobs with rusage in their name.",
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
            "Jobs without totals of their own. They still count for their user and on their nodes.",
        ),
    )
    board.lay_out(dash, 3, *((3, panels.headline(*stat)) for stat in stats))


def _audit(title: str, resource: str) -> timeseries.Panel:
    return panels.graph(
        f"Verdicts on {title}",
        "Running jobs and those that ended in the last hour. Zero and missing: the books have "
        "nothing for a job that used some. Frozen: the figure has stopped moving. Pending: too "
        "young or small to judge, or not yet booked.",
        COUNT,
        *(
            Line(verdict, _verdicts(resource, f'verdict="{verdict}"'), colour)
            for verdict, colour in _VERDICTS.items()
        ),
    )


def _comparison(title: str, unit: str, measure: str, claim: str, remark: str) -> table.Panel:
    # Slurm's claim can come after the job's other series have gone.
    measured, booked = (
        f"max by ({JOB}) ({last(select(f'rusage_cluster_job_{suffix}'), '1h')})"
        for suffix in (measure, claim)
    )
    furthest = f"topk(20, abs({measured} - {booked}))"
    return panels.listing(
        f"{title}: measured and booked",
        f"The 20 jobs of the last hour whose books are furthest from the measurement. {remark}",
        [Label("jobid", "Job", [links.TO_JOB]), Label("schedd", "Schedd")],
        [
            Value("Gap", unit, furthest),
            Value("Measured", unit, f"{measured} and {furthest}"),
            Value("Booked", unit, f"{booked} and {furthest}"),
        ],
        hidden=("cluster", "scheduler"),
        empty="No job has both figures yet",
    )


def _exporters() -> table.Panel:
    def each(how: str, expr: str) -> str:
        return named(f"{how} by (cluster, instance, node) ({expr})")

    return panels.listing(
        "Exporters",
        "Every scrape target, those that are down first. Misread jobs have a cgroup that reads "
        "zero while their processes work. Click an exporter to see it alone.",
        _EXPORTER_LABELS,
        [
            Value("State", "none", each("max", f"1 - {_UP}"), words=_UP_OR_DOWN),
            Value("Oldest data", SECONDS, each("max", _AGE), _AGE_STEPS, width=105),
            Value("Failing", COUNT, each("sum", _FAILING), NONE_IS_GOOD),
            Value("Jobs", COUNT, each("sum", select("rusage_node_jobs", INSTANCE))),
            Value(
                "Unmeasured",
                COUNT,
                each("sum", _jobs_on_nodes("unmeasured")),
                NONE_IS_GOOD,
                width=110,
            ),
            Value("Misread", COUNT, each("sum", _jobs_on_nodes("misread")), NONE_IS_GOOD),
        ],
        hidden=("cluster", "node"),
    )


def _faults(dash: dashboard.Dashboard) -> None:
    errors = f'rusage_source_errors_total{{{_EXPORTERS}, reason!="vanished"}}'
    # A series begins with its first error, which increase() would miss.
    recent = f"(({errors} - {errors} offset 1h) >= 0 or {errors})"
    failures = panels.listing(
        "Errors in the last hour",
        "Failed readings and lost values, but for jobs that ended while they were being read. "
        "Each cause is in the exporter's log once.",
        [*_EXPORTER_LABELS, Label("source", "Source"), Label("reason", "Reason")],
        [
            Value(
                "Errors",
                COUNT,
                named(f"topk(50, sum by (cluster, instance, node, source, reason) {recent} > 0)"),
            )
        ],
        hidden=("cluster", "node"),
        empty="No errors reported",
    )
    mismatched = panels.graph(
        "Jobs that only one side has",
        "Leftover: on a node, after the scheduler has let it go. Unseen: running by the scheduler, "
        "and on none of its nodes.",
        COUNT,
        Line("{{kind}}", f"sum by (kind) ({once('rusage_cluster_jobs_mismatched', 'kind')})"),
        empty="No scheduler's listing to compare with",
    )
    names = panels.listing(
        "Unknown resource names",
        "Names in accounting reports that nothing maps. The scheduler may be dropping them too.",
        [Label("name", "Name"), Label("scheduler", "Scheduler"), Label("cluster", "Cluster")],
        [Value("Reports", COUNT, once("rusage_audit_unknown_resources", "name"))],
        empty="None reported",
    )
    board.lay_out(dash, 7, (12, failures), (6, mismatched), (6, names))


def build() -> dashboard.Dashboard:
    dash = board.new(
        links.DATA_QUALITY,
        "The audit of the scheduler's books, and the age and coverage of the measurements.",
        [board.choice("instance", "Exporter", f'up{{{CLUSTER}, job=~".*rusage.*"}}')],
    )
    _headlines(dash)
    cpu = _comparison(
        "CPU time",
        SECONDS,
        "cpu_seconds_total",
        "accounted_cpu_seconds",
        "A running job's books may lag by the audit's grace.",
    )
    memory = _comparison(
        "Peak memory",
        BYTES,
        "memory_used_peak_bytes",
        "accounted_memory_bytes",
        "Schedulers may count page cache, so a gap alone is no fault.",
    )
    board.lay_out(
        dash,
        7,
        (6, _audit("CPU time", "cpu")),
        (6, cpu),
        (6, _audit("memory", "memory")),
        (6, memory),
    )
    age = panels.graph(
        "Age of data",
        "Since each source's last good reading, on the exporter where that is longest.",
        SECONDS,
        Line("{{source}}", f"max by (source) ({_AGE})"),
    )
    # Otherwise the healthy ripple between polls fills the graph.
    age.axis_soft_max(180)
    fresh, polled = (
        f"sum(max by (cluster, state) (rusage_cluster_nodes{{{CLUSTER}{state}}}))"
        for state in (', state="fresh"', "")
    )
    coverage = panels.graph(
        "Coverage over time",
        "Where it is below 100%, totals fall short and CPU efficiency is unknown.",
        RATIO,
        Line("Nodes that answer", f"{fresh} / ({polled} > 0)"),
        Line("Mean of jobs", promql.COVERAGE),
        Line("Worst job", f"min({of_jobs('coverage_ratio')})"),
    )
    board.lay_out(dash, 9, (6, age), (6, coverage), (12, _exporters()))
    _faults(dash)
    return dash
