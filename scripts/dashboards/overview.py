"""Overview: is what is allocated used, by whom not, and is anything wrong?"""

from __future__ import annotations

from grafana_foundation_sdk.builders import dashboard, table

from . import board, links, panels, promql
from .panels import BYTES, COUNT, CPUS, EFFICIENCY, RATIO, SECONDS, Label, Line, Value
from .promql import CLUSTER, JOB, last, of_jobs, once, rate, select

_USER = 'user=~"$user"'
# Long enough to hold several polls.
_NOW = "10m"
_JOB_LABELS = (
    Label("jobid", "Job", [links.TO_JOB]),
    Label("schedd", "Schedd"),
    Label("user", "User", [links.TO_USER]),
)


class Usage:
    """By user, account or partition. These series cover every job, whatever --jobs.limit."""

    def __init__(self, group: str, window: str = _NOW) -> None:
        self._group, self._window = group, window
        self._matchers = [_USER] if group == "user" else []
        self.cpus_used = self._cpus("cpu_seconds_total")
        self.cpus_allocated = self._cpus("allocated_cpu_seconds_total")
        self.memory_used = self._memory("memory_used_bytes")
        self.memory_allocated = self._memory("allocated_memory_bytes")

    def _cpus(self, suffix: str) -> str:
        # Without a state directory, a restart makes these counters jump.
        started = f"rusage_exporter_start_time_seconds{{{CLUSTER}}}"
        counter = select(f"rusage_{self._group}_{suffix}", *self._matchers)
        return (
            f"max by (cluster, scheduler, {self._group}) ({rate(counter, self._window)} "
            f"unless on (cluster, instance) changes({started}[{self._window}]) > 0)"
        )

    def _memory(self, suffix: str) -> str:
        return once(f"rusage_{self._group}_{suffix}", self._group, *self._matchers)


def _share(used: str, allocated: str, by: str = "") -> str:
    """Only groups that have both figures count, on both sides."""
    return f"sum {by}({used} and {allocated}) / (sum {by}({allocated} and {used}) > 0)"


def _unused(used: str, allocated: str, by: str = "") -> str:
    return f"sum {by}(clamp_min({allocated} - {used}, 0))"


def _headlines(dash: dashboard.Dashboard) -> None:
    now = Usage("user")
    cpus, memory = (now.cpus_used, now.cpus_allocated), (now.memory_used, now.memory_allocated)
    running, pending = (
        once("rusage_scheduler_jobs", "", f'state="{state}"') for state in ("running", "pending")
    )
    totalled = (
        f"(count by (cluster, scheduler) ({of_jobs('coverage_ratio')}) "
        f"unless {once('rusage_cluster_jobs_omitted', '')} > 0)"
    )
    on_nodes = f"sum by (cluster, scheduler) ({select('rusage_node_jobs')})"
    stats = (
        panels.headline(
            Value("CPUs in use", RATIO, _share(*cpus), EFFICIENCY),
            "CPU time used as a share of CPU time allocated, in the last 10 minutes.",
        ),
        panels.headline(
            Value("Idle CPUs", CPUS, _unused(*cpus)),
            "CPUs that were allocated and not used, in the last 10 minutes.",
        ),
        panels.headline(
            Value("Memory in use", RATIO, _share(*memory), EFFICIENCY),
            "Anonymous and shared memory as a share of allocated memory. Page cache does not "
            "count. A job with no memory allocation counts as use only.",
        ),
        panels.headline(
            Value("Unused memory", BYTES, _unused(*memory)),
            "Memory that is allocated and not in use.",
        ),
        panels.headline(
            Value("Running, all users", COUNT, f"sum({running} or {totalled} or {on_nodes})"),
            "Jobs that the scheduler lists as running. If it does not answer, the jobs that nodes "
            "report are counted. Above --jobs.limit, a job then counts once for each of its "
            "nodes.",
        ),
        panels.headline(
            Value("Pending, all users", COUNT, f"sum({pending})"),
            "Jobs that are waiting or held. Each task of an array counts as one.",
        ),
        panels.headline(
            Value("Coverage", RATIO, promql.COVERAGE, panels.COVERAGE),
            "The share of a running job's nodes that report its usage, averaged over jobs. Below "
            "100%, the usage on this page is too low.",
            link=links.TO_DATA_QUALITY,
        ),
    )
    board.lay_out(dash, 3, *zip((3, 3, 3, 3, 4, 4, 4), stats))


def _history(dash: dashboard.Dashboard) -> None:
    usage = Usage("user", "$__rate_interval")
    cpus = panels.graph(
        "CPUs: allocated and used",
        "The gap between the lines is CPUs that are allocated but idle, averaged over at least 20 "
        "minutes. A restart of the controller exporter leaves a break of that length.",
        CPUS,
        Line("Allocated", f"sum({usage.cpus_allocated})", "blue", dashed=True),
        Line("Used", f"sum({usage.cpus_used})", "green"),
        # The counters move with each poll. In a short window, one poll more or less is a spike.
        least_step="5m",
    )
    memory = panels.graph(
        "Memory: allocated and used",
        "Used is anonymous and shared memory, without page cache.",
        BYTES,
        Line("Allocated", f"sum({usage.memory_allocated})", "blue", dashed=True),
        Line("Used", f"sum({usage.memory_used})", "green"),
    )
    firing = f'ALERTS{{{CLUSTER}, alertname=~"Rusage.+", alertstate="firing"}}'
    alerts = panels.listing(
        "Firing alerts",
        "The rusage alerts that are firing in Prometheus, including silenced ones.",
        [
            Label("alertname", "Alert", [links.TO_DATA_QUALITY, links.TO_CONTROLLER], 270),
            Label("cluster", "Cluster"),
            Label("severity", "Severity", colours={"critical": "red", "warning": "orange"}),
        ],
        [Value("Count", COUNT, f"count by (cluster, alertname, severity) ({firing})")],
        empty="No alert is firing",
    )
    board.lay_out(dash, 8, (8, cpus), (8, memory), (8, alerts))


def _wasteful_jobs(
    title: str, description: str, waste: str, unit: str, allocation: str, efficiency: str
) -> table.Panel:
    allocated, ratio = of_jobs(allocation), of_jobs(efficiency)
    # Without a job's user yet, it is left out for a poll.
    owners = (
        f"topk by ({JOB}) (1, max by ({JOB}, user) ({select('rusage_cluster_job_info', _USER)}))"
    )
    worst = f"topk(20, {allocated} * (1 - {ratio}) * on ({JOB}) group_left (user) {owners} > 0)"
    # The same labels in every column, so that Grafana can join them.
    chosen = f"on ({JOB}) group_right () group by ({JOB}, user) ({worst})"
    return panels.listing(
        title,
        f"{description} The 20 worst among the running jobs within --jobs.limit.",
        _JOB_LABELS,
        [
            Value(waste, unit, worst),
            Value("Allocated", unit, f"{allocated} * {chosen}"),
            Value("Efficiency", RATIO, f"{ratio} * {chosen}", EFFICIENCY),
        ],
        hidden=("cluster", "scheduler"),
    )


def _groups(group: str, title: str, description: str, *to: links.Link) -> table.Panel:
    usage, by = Usage(group), f"by ({group}) "
    cpus = (usage.cpus_used, usage.cpus_allocated)
    memory = (usage.memory_used, usage.memory_allocated)
    # The counters of a group with no jobs stay, at rest.
    active = f"and on ({group}) {usage.cpus_allocated} > 0"
    return panels.listing(
        title,
        f"{description} CPUs are a 10-minute mean. Every job counts, whatever --jobs.limit.",
        [Label(group, group.capitalize(), to)],
        [
            Value("Idle CPUs", CPUS, f"{_unused(*cpus, by)} {active}"),
            Value("CPU use", RATIO, _share(*cpus, by), EFFICIENCY),
            Value("Unused memory", BYTES, _unused(*memory, by), width=135),
            Value("Memory use", RATIO, _share(*memory, by), EFFICIENCY),
        ],
        empty=f"No running job has a known {group}",
    )


def _gpus(dash: dashboard.Dashboard) -> None:
    def total(expr: str) -> str:
        return f"sum({expr} and on ({JOB}) {select('rusage_cluster_job_info', _USER)})"

    held = of_jobs("gpus")
    history = panels.graph(
        "GPUs: allocated and busy",
        "Only jobs within --jobs.limit count. Allocated comes from the scheduler, and Held from "
        "the nodes. Busy is Held times utilisation, and leaves out jobs whose utilisation is "
        "unknown, as on shared GPUs.",
        CPUS,
        Line("Allocated", total(of_jobs("allocated_gpus")), "blue", dashed=True),
        Line("Held", total(held), "blue"),
        Line("Busy", total(f"{held} * {of_jobs('gpu_utilization_ratio')}"), "green"),
        empty="No job has GPUs",
    )
    idle = _wasteful_jobs(
        "Jobs with the most idle GPUs",
        "GPUs that the job holds and has left idle, on average since its start.",
        "Idle",
        CPUS,
        "gpus",
        "gpu_utilization_mean_ratio",
    )
    board.fold(dash, "GPUs", (12, 10, history), (12, 10, idle))


def _every_job() -> table.Panel:
    owners = f"topk by ({JOB}) (1, max by ({JOB}, user) ({last(select('rusage_job_info', _USER))}))"
    cpu = f"sum by ({JOB}) ({last(select('rusage_job_cpu_seconds_total'))})"
    most = f"topk(200, {cpu} * on ({JOB}) group_left (user) {owners})"
    chosen = f"on ({JOB}) group_right () group by ({JOB}, user) ({most})"
    peak = f"max by ({JOB}) ({last(select('rusage_job_memory_peak_bytes'))})"
    start = f"min by ({JOB}) ({last(select('rusage_job_start_time_seconds'))})"
    return panels.listing(
        "Running and ended jobs",
        "The 200 jobs with the most CPU time among all that nodes reported in the time range, "
        "whatever --jobs.limit. It reads every job's series, so keep the range short on a large "
        "cluster.",
        [*_JOB_LABELS, Label("cluster", "Cluster"), Label("scheduler", "Scheduler")],
        [
            Value("CPU time", SECONDS, most),
            Value("Highest node peak, with cache", BYTES, f"{peak} * {chosen}"),
            Value("Started", panels.DATE, f"1000 * {start} * {chosen}"),
        ],
    )


def build() -> dashboard.Dashboard:
    dash = board.new(
        links.OVERVIEW,
        "What is allocated against what is used, who wastes the most, and which alerts fire.",
        [board.choice("user", "User", select("rusage_user_cpu_seconds_total"))],
    )
    _headlines(dash)
    _history(dash)
    idle = _wasteful_jobs(
        "Jobs with the most idle CPUs",
        "Allocated CPUs that the job has left idle, on average since its start.",
        "Idle",
        CPUS,
        "allocated_cpus",
        "cpu_efficiency_ratio",
    )
    unused = _wasteful_jobs(
        "Jobs with the most unused memory",
        "Allocated memory above the job's peak so far.",
        "Unused",
        BYTES,
        "allocated_memory_bytes",
        "memory_efficiency_ratio",
    )
    users = _groups("user", "Users", "Click a user to narrow this page.", links.TO_USER)
    board.lay_out(dash, 10, (8, users), (8, idle), (8, unused))
    board.lay_out(
        dash,
        8,
        (12, _groups("account", "Accounts, all users", "Slurm accounts and HTCondor groups.")),
        (12, _groups("partition", "Partitions, all users", "Only Slurm has partitions.")),
    )
    _gpus(dash)
    board.fold(dash, "Find a job", (24, 12, _every_job()))
    return dash
