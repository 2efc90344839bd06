"""Overview: is what is allocated used, by whom not, and is anything wrong?"""

from __future__ import annotations

from grafana_foundation_sdk.builders import dashboard, table

from . import alerts, board, links, panels, promql, queue
from .efficiency import Means
from .panels import AMOUNT, BYTES, COUNT, EFFICIENCY, RATIO, SECONDS, Label, Line, Value
from .promql import JOB, of_jobs, once, select

_USER = 'user=~"$user"'
_JOB_LABELS = (
    Label("jobid", "Job", [links.TO_JOB]),
    Label("schedd", "Schedd"),
    Label("user", "User", [links.TO_USER]),
)


def _headlines(dash: dashboard.Dashboard) -> None:
    now = Means("user", _USER)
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
            Value("CPUs in use", RATIO, now.cpus.share(), EFFICIENCY),
            "CPU time used as a share of the allocated CPU time that was measured, in the last 10 "
            "minutes. Unknown while the scheduler does not answer, and for a while after.",
        ),
        panels.headline(
            Value("Idle CPUs", AMOUNT, now.cpus.unused()),
            "CPUs that were allocated, measured and not used, in the last 10 minutes.",
        ),
        panels.headline(
            Value("Memory in use", RATIO, now.memory.share(), EFFICIENCY),
            "Anonymous and shared memory as a share of allocated memory, in the last 10 minutes. "
            "Page cache does not count, nor does a job that is unmeasured or has no allocation.",
        ),
        panels.headline(
            Value("Unused memory", BYTES, now.memory.unused()),
            "Memory that was allocated, measured and not used, in the last 10 minutes.",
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
    )
    board.lay_out(dash, 3, *((4, stat) for stat in stats))


def _health(dash: dashboard.Dashboard) -> None:
    coverage = panels.headline(
        Value("Coverage", RATIO, promql.COVERAGE, panels.COVERAGE),
        "The share of a running job's nodes that report its usage, averaged over jobs. Below "
        "100%, the usage on this page is too low, and efficiencies leave that part out.",
        link=links.TO_DATA_QUALITY,
    )
    board.lay_out(dash, 7, (3, alerts.count()), (18, alerts.firing()), (3, coverage))


def _lines(allocated: str, measured: str) -> tuple[Line, Line]:
    return (
        Line("Allocated", f"sum({allocated})", "blue", dashed=True),
        Line("Measured", f"sum({measured})", "blue"),
    )


def _history(dash: dashboard.Dashboard) -> None:
    usage = Means("user", _USER, window="$__rate_interval", summed=True)
    cpus = panels.graph(
        "CPUs: allocated and used",
        "Measured is the part of the allocation whose usage is known. The gap from there to Used "
        "is idle CPUs, averaged over at least 20 minutes. Each start of the controller exporter "
        "leaves a gap of that length.",
        AMOUNT,
        *_lines(usage.mean("allocated_cpu_seconds_total"), usage.cpus.measured),
        Line("Used", f"sum({usage.cpus.used})", "green"),
        steps=panels.COARSE,
    )
    memory = panels.graph(
        "Memory: allocated and used",
        "Used is anonymous and shared memory, without page cache. Measured is the part of the "
        "allocation whose usage is known. It is averaged over at least 20 minutes, and so lags.",
        BYTES,
        *_lines(usage.now("allocated_memory_bytes"), usage.memory.measured),
        Line("Used", f"sum({usage.now('memory_used_bytes')})", "green"),
        steps=panels.COARSE,
    )
    board.lay_out(dash, 8, (12, cpus), (12, memory))


def _worst(amount: str) -> tuple[str, str]:
    """The 20 jobs with the most of it, and a join that limits another column to them."""
    # Without a job's user yet, it is left out for a poll.
    owners = (
        f"topk by ({JOB}) (1, max by ({JOB}, user) ({select('rusage_cluster_job_info', _USER)}))"
    )
    worst = f"topk(20, {amount} * on ({JOB}) group_left (user) {owners} > 0)"
    # The same labels in every column, so that Grafana can join them.
    return worst, f"on ({JOB}) group_right () group by ({JOB}, user) ({worst})"


def _idle_now(dash: dashboard.Dashboard) -> None:
    idle = of_jobs("idle_seconds")
    owned = f"on ({JOB}) {select('rusage_cluster_job_info', _USER)}"
    count = panels.headline(
        Value("Idle jobs", COUNT, f"sum({idle} > bool 0 and {owned})", panels.NONE_IS_USUAL),
        "Measured jobs within --jobs.limit that are idle now.",
    )
    longest, chosen = _worst(idle)
    jobs = panels.listing(
        "Jobs that are idle now",
        "Running jobs that use under 5% of one CPU on each node, and of one GPU. Time that was "
        "unmeasured or suspended does not count. The 20 longest idle within --jobs.limit.",
        _JOB_LABELS,
        [
            Value("Idle for", SECONDS, longest),
            Value("CPUs", AMOUNT, f"{of_jobs('allocated_cpus')} * {chosen}"),
            Value("Memory", BYTES, f"{of_jobs('allocated_memory_bytes')} * {chosen}"),
        ],
        hidden=("cluster", "scheduler"),
        or_else="no job is idle",
    )
    board.lay_out(dash, 6, (3, count), (21, jobs))


def _wasteful_jobs(
    title: str, description: str, waste: str, unit: str, allocation: str, efficiency: str
) -> table.Panel:
    allocated, ratio = of_jobs(allocation), of_jobs(efficiency)
    worst, chosen = _worst(f"{allocated} * (1 - {ratio})")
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
    usage, by = Means(group, *[_USER] * (group == "user")), f"by ({group}) "
    return panels.listing(
        title,
        f"{description} These are 10-minute means of every measured job, whatever --jobs.limit.",
        [Label(group, group.capitalize(), to)],
        [
            Value("Idle CPUs", AMOUNT, usage.cpus.unused(by)),
            Value("CPU use", RATIO, usage.cpus.share(by), EFFICIENCY),
            Value("Unused memory", BYTES, usage.memory.unused(by)),
            Value("Memory use", RATIO, usage.memory.share(by), EFFICIENCY),
        ],
        or_else=f"no measured job has a known {group}",
    )


def _gpus(dash: dashboard.Dashboard) -> None:
    in_use = panels.headline(
        Value("GPUs in use", RATIO, Means("user", _USER).gpus.share(), EFFICIENCY),
        "Busy GPU time as a share of the allocated GPU time that was measured, in the last 10 "
        "minutes.",
    )
    usage = Means("user", _USER, window="$__rate_interval", summed=True)
    history = panels.graph(
        "GPUs: allocated and busy",
        "Measured is the part of the allocation whose utilisation is known, which it may not be on "
        "a shared GPU. The gap from there to Busy is idle GPUs, averaged over at least 20 minutes.",
        AMOUNT,
        *_lines(usage.mean("allocated_gpu_seconds_total"), usage.gpus.measured),
        Line("Busy", f"sum({usage.gpus.used})", "green"),
        or_else="no job has had a GPU",
        steps=panels.COARSE,
    )
    idle = _wasteful_jobs(
        "Jobs with the most idle GPUs",
        "GPUs that the job holds and has left idle, on average since its start.",
        "Idle",
        AMOUNT,
        "gpus",
        "gpu_utilization_mean_ratio",
    )
    board.fold(dash, "GPUs", (4, 10, in_use), (8, 10, history), (12, 10, idle))


def _every_job() -> table.Panel:
    owners = f"topk by ({JOB}) (1, max by ({JOB}, user) ({select('rusage_job_info', _USER)}))"
    cpu = f"sum by ({JOB}) ({select('rusage_job_cpu_seconds_total')})"
    most = f"topk(200, {cpu} * on ({JOB}) group_left (user) {owners})"
    chosen = f"on ({JOB}) group_right () group by ({JOB}, user) ({most})"
    peak = f"max by ({JOB}) ({select('rusage_job_memory_peak_bytes')})"
    start = f"min by ({JOB}) ({select('rusage_job_start_time_seconds')})"
    return panels.listing(
        "Jobs on the nodes",
        "The 200 jobs with the most CPU time among all that nodes report at the end of the time "
        "range, whatever --jobs.limit. To list past jobs, use rusage-exporter jobs.",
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
        "What is allocated against what is used, who wastes most, why jobs wait, and what fires.",
        [board.choice("user", "User", select("rusage_user_cpu_seconds_total"))],
    )
    _headlines(dash)
    _health(dash)
    _history(dash)
    _idle_now(dash)
    waits = queue.waiting_times("How long they waited, all users")
    board.lay_out(dash, 8, (12, queue.reasons()), (12, waits))
    idle = _wasteful_jobs(
        "Jobs with the most idle CPUs",
        "Allocated CPUs that the job has left idle, on average since its start.",
        "Idle",
        AMOUNT,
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
    board.lay_out(dash, 10, (12, idle), (12, unused))
    board.lay_out(dash, 8, (24, users))
    board.lay_out(
        dash,
        8,
        (12, _groups("account", "Accounts, all users", "Slurm accounts and HTCondor groups.")),
        (12, _groups("partition", "Partitions, all users", "Only Slurm has partitions.")),
    )
    queue.add_history(dash)
    _gpus(dash)
    board.fold(dash, "Find a job", (24, 12, _every_job()))
    return dash
