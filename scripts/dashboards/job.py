"""Job: what one job asked for and what it used, on each node. It may have ended."""

from __future__ import annotations

from grafana_foundation_sdk.builders import dashboard, table, timeseries

from . import board, links, panels
from .panels import BYTES, COUNT, CPUS, DATE, EFFICIENCY, RATIO, SECONDS, Label, Line, Value
from .promql import CLUSTER, INSTANCE, JOB, last, named, select

_ID, _SCHEDD = 'jobid="$jobid"', 'schedd=~"$schedd"'
_PART = f"{JOB}, instance, node"
# Shown only when the id fits several jobs, which are never added up.
_WHICH = "{{cluster}} {{scheduler}} {{schedd}}"
_WHERE = "{{host}} {{schedd}}"
_STATES = {1: ("Running", "green"), 2: ("Ended", "blue"), 3: ("Not reported", "orange")}


def _total(suffix: str) -> str:
    return select(f"rusage_cluster_job_{suffix}", _SCHEDD, _ID)


def _on_node(suffix: str, *matchers: str) -> str:
    return select(f"rusage_job_{suffix}", _SCHEDD, _ID, *matchers)


def _part(suffix: str) -> str:
    return _on_node(suffix, INSTANCE)


def _ended(start: str, end: str) -> str:
    """After a requeue, the last end is before the last start."""
    return f"({last(end)} >= {last(start)})"


_ENDED = _ended(_total("start_time_seconds"), _total("end_time_seconds"))


def _now(suffix: str) -> str:
    return f"max by ({JOB}) ({_total(suffix)})"


def _final(suffix: str) -> str:
    """The present value, or an ended job's last. A running job's old value would mislead."""
    return f"max by ({JOB}) ({_total(suffix)} or {last(_total(suffix))} and {_ENDED})"


def _state() -> str:
    """By the controller or, for a job beyond --jobs.limit, by its nodes."""
    start, end = _on_node("start_time_seconds"), _on_node("end_time_seconds")
    total_start = _total("start_time_seconds")
    cases = (
        (1, f"{total_start} unless {_total('end_time_seconds')}"),
        (2, _ENDED),
        (1, f"{start} unless {end}"),
        (3, f"{last(start)} unless {_ended(start, end)}"),
        (2, _ended(start, end)),
        (3, last(total_start)),
    )
    return " or ".join(f"{state} * group by ({JOB}) ({series})" for state, series in cases)


def _headlines(dash: dashboard.Dashboard) -> None:
    running = f"time() - {_now('start_time_seconds')} unless {_now('end_time_seconds')}"
    elapsed = f"({running}) or max by ({JOB}) ({_ENDED} - {last(_total('start_time_seconds'))})"
    stats = (
        (
            Value("State", "none", _state(), words=_STATES),
            "The job's state at the end of the time range. Not reported means that it was still "
            "running when its data stopped.",
        ),
        (
            Value("Elapsed", SECONDS, elapsed),
            "From the start of this run until now or its end, with any time suspended.",
        ),
        (
            Value("CPU efficiency", RATIO, _final("cpu_efficiency_ratio"), EFFICIENCY),
            "CPU time used as a share of the allocated CPU time that was measured. Time suspended "
            "is not allocated. Unknown while one of the job's nodes does not answer.",
        ),
        (
            Value("Memory efficiency", RATIO, _final("memory_efficiency_ratio"), EFFICIENCY),
            "Peak memory use as a share of allocated memory.",
        ),
        (Value("CPU time", SECONDS, _final("cpu_seconds_total")), "Summed over the job's nodes."),
        (
            Value("Peak memory", BYTES, _final("memory_used_peak_bytes")),
            "The highest sum of anonymous and shared memory that a poll saw.",
        ),
        (
            Value("OOM kills", COUNT, _final("oom_kills_total"), panels.NONE_IS_GOOD),
            "Processes that the kernel's out-of-memory killer killed, on all of the job's nodes.",
        ),
        (
            Value("Coverage", RATIO, _now("coverage_ratio"), panels.COVERAGE),
            "The share of the job's nodes that report its usage. Shown only while it runs.",
        ),
    )
    board.lay_out(dash, 3, *((3, panels.headline(*stat, legend=_WHICH)) for stat in stats))


def _identity() -> table.Panel:
    # A job that is in no array has no array_id, and must not match an empty search.
    of_array = select("rusage_cluster_job_info", 'array_id="$jobid"', 'array_id!=""')
    listed = f"{last(select('rusage_cluster_job_info', _ID))} or {last(of_array)}"
    labels = f"{JOB}, user, account, partition, array_id"
    on_nodes = f"group by ({JOB}, user) ({last(select('rusage_job_info', _ID))})"
    jobs = f"(group by ({labels}) ({listed}) or on ({JOB}) {on_nodes})"
    started = " or ".join(
        f"min by ({JOB}) ({last(select(f'rusage_{kind}_start_time_seconds', _ID))})"
        for kind in ("cluster_job", "job")
    )
    return panels.listing(
        "Jobs with this id",
        "Every job in the time range with this id, or an array id such as 4_1. Click yours.",
        [
            Label("jobid", "Job", [links.TO_JOB]),
            Label("array_id", "Array id"),
            Label("schedd", "Schedd"),
            Label("user", "User", [links.TO_USER]),
            Label("account", "Account"),
            Label("partition", "Partition"),
            Label("cluster", "Cluster"),
            Label("scheduler", "Scheduler"),
        ],
        [
            Value("Found", COUNT, jobs, hidden=True),
            Value("Started", DATE, f"1000 * {jobs} * on ({JOB}) group_left () ({started})"),
        ],
        empty="Type the id of a job that ran in the time range, or find one on the Overview",
    )


def _by_node(expr: str) -> str:
    return named(f"sum by ({_PART}) ({expr})")


def _speed(counter: str) -> str:
    """irate(), because rate() would show a job's first minutes as a slow start."""
    return f"irate({counter}[$__rate_interval]) and {counter}"


def _running(expr: str) -> str:
    return f"{expr} unless on ({_PART}) {_part('end_time_seconds')}"


def _used(rss: str, shmem: str) -> str:
    return f"{rss} + {shmem} or {rss}"


def _graphs(dash: dashboard.Dashboard) -> None:
    cpu = panels.graph(
        "CPUs on each node",
        "CPUs in use, and the CPUs allocated to the job on that node.",
        CPUS,
        Line(_WHERE, _running(_by_node(_speed(_part("cpu_seconds_total"))))),
        Line(f"{_WHERE} given", _by_node(_part("cpus")), "text", dashed=True),
    )
    memory = panels.graph(
        "Memory on each node",
        "Anonymous and shared memory, against the job's limit on the node. Marks are OOM kills.",
        BYTES,
        Line(_WHERE, _by_node(_used(_part("memory_rss_bytes"), _part("memory_shmem_bytes")))),
        Line(f"{_WHERE} limit", _by_node(_part("memory_limit_bytes")), "text", dashed=True),
    )
    board.lay_out(dash, 8, (12, cpu), (12, memory))


def _totals(title: str, description: str, *columns: tuple[str, str, str]) -> table.Panel:
    return panels.listing(
        title,
        f"{description} A job beyond --jobs.limit has no totals; see its nodes below.",
        [Label("schedd", "Schedd")],
        [Value(*column) for column in columns],
        hidden=("cluster", "scheduler", "jobid"),
    )


def _all_totals(dash: dashboard.Dashboard) -> None:
    cpu = _totals(
        "CPU totals",
        "Peak is the most CPUs used between two polls. Recorded is the value in the scheduler's "
        "accounting.",
        ("Allocated", CPUS, _final("allocated_cpus")),
        ("Peak", CPUS, _final("peak_used_cpus")),
        ("Peak efficiency", RATIO, _final("cpu_peak_efficiency_ratio")),
        ("Time at peak", SECONDS, _final("cpu_peak_duration_seconds")),
        ("CPU time", SECONDS, _final("cpu_seconds_total")),
        ("Recorded", SECONDS, _final("accounted_cpu_seconds")),
        ("Threads now", COUNT, _now("tasks")),
    )
    memory = _totals(
        "Memory totals",
        "Anonymous and shared memory, summed over nodes. Recorded is the value in the scheduler's "
        "accounting.",
        ("Allocated", BYTES, _final("allocated_memory_bytes")),
        ("Now", BYTES, _now("memory_used_bytes")),
        ("Mean", BYTES, _final("memory_used_mean_bytes")),
        ("Peak", BYTES, _final("memory_used_peak_bytes")),
        ("Recorded", BYTES, _final("accounted_memory_bytes")),
        ("Swap now", BYTES, _now("memory_swap_bytes")),
    )
    board.lay_out(dash, 4, (12, cpu), (12, memory))


def _nodes(dash: dashboard.Dashboard) -> None:
    def latest(suffix: str) -> str:
        return _by_node(last(_part(suffix)))

    nodes = panels.listing(
        "Nodes",
        "The last figures from each node in the time range. The peak is the kernel's own, with "
        "page cache. Click a node to see the job there alone, beside the node's other jobs.",
        [
            Label("host", "Node", [links.TO_JOB_ON_NODE], 150),
            Label("instance", "Exporter", [links.TO_EXPORTER], 150),
            Label("schedd", "Schedd"),
        ],
        [
            Value("CPU time", SECONDS, latest("cpu_seconds_total")),
            Value("CPUs", CPUS, latest("cpus")),
            Value("Kernel peak", BYTES, latest("memory_peak_bytes")),
            Value("Limit", BYTES, latest("memory_limit_bytes")),
            Value("OOM kills", COUNT, latest("oom_kills_total"), panels.NONE_IS_GOOD),
        ],
        hidden=("cluster", "scheduler", "jobid", "node"),
    )

    def there(suffix: str) -> str:
        return f"rusage_job_{suffix}{{{CLUSTER}, {INSTANCE}}}"

    def of_running(expr: str) -> str:
        return f"{_by_node(expr)} unless on ({_PART}) {there('end_time_seconds')}"

    cpu, rss = there("cpu_seconds_total"), there("memory_rss_bytes")
    neighbours = panels.listing(
        "All jobs on these nodes",
        "What runs on the chosen nodes at the end of the time range, under any scheduler.",
        [
            Label("host", "Node"),
            Label("jobid", "Job", [links.TO_JOB_ON_NODE]),
            Label("schedd", "Schedd"),
        ],
        [
            Value("CPUs used", CPUS, of_running(f"irate({cpu}[5m]) and {cpu}")),
            Value("CPUs given", CPUS, of_running(there("cpus"))),
            Value("Memory", BYTES, of_running(_used(rss, there("memory_shmem_bytes")))),
            Value("Limit", BYTES, of_running(there("memory_limit_bytes"))),
        ],
        hidden=("cluster", "scheduler", "instance", "node"),
    )
    board.lay_out(dash, 8, (12, nodes), (12, neighbours))


def _details(dash: dashboard.Dashboard) -> None:
    def whole(expr: str, *labels: str) -> str:
        return f"sum by ({', '.join((JOB, *labels))}) ({expr})"

    def speed(suffix: str, *labels: str) -> str:
        return whole(_running(f"({_speed(_part(suffix))})"), *labels)

    kinds = {"Anonymous": "rss", "Shared": "shmem", "Page cache": "cache", "Swap": "swap"}
    memory = panels.graph(
        "Memory by kind",
        "Summed over the chosen nodes. The kernel frees page cache before it kills anything.",
        BYTES,
        *(
            Line(f"{title} {{{{schedd}}}}", whole(_part(f"memory_{kind}_bytes")))
            for title, kind in kinds.items()
        ),
    )
    pressure = _running(f"({_speed(_part('pressure_waiting_seconds_total'))})")
    waiting = panels.graph(
        "Time spent waiting",
        "The share of time in which some task waited for the resource, on the worst node. Needs "
        "cgroup v2 with pressure stall information.",
        RATIO,
        Line("{{resource}} {{schedd}}", f"max by ({JOB}, resource) ({pressure})"),
        empty="Not measured for this job",
    )
    disks = panels.graph(
        "Block I/O",
        "Reads and writes that reach a local disk.",
        "binBps",
        Line("Read {{schedd}}", speed("io_read_bytes_total")),
        Line("Written {{schedd}}", speed("io_written_bytes_total")),
        empty="Not measured for this job",
    )
    board.lay_out(dash, 7, (8, memory), (8, waiting), (8, disks))


def _gpus(dash: dashboard.Dashboard) -> None:
    def each(title: str, description: str, unit: str, expr: str) -> timeseries.Panel:
        line = Line("{{host}} GPU {{gpu}} {{schedd}}", named(expr))
        return panels.graph(title, description, unit, line, empty="No GPU has this figure")

    totals = _totals(
        "GPU totals",
        "Held is the GPUs that the nodes see in the job. One that two jobs share counts half for "
        "each.",
        ("Allocated", CPUS, _final("allocated_gpus")),
        ("Held", CPUS, _final("gpus")),
        ("Utilisation now", RATIO, _now("gpu_utilization_ratio")),
        ("Mean utilisation", RATIO, _final("gpu_utilization_mean_ratio")),
        ("Memory now", BYTES, _now("gpu_memory_used_bytes")),
        ("Peak memory", BYTES, _final("gpu_memory_used_peak_bytes")),
        # Not 3600, which the demo would take for a span of time.
        ("Energy", "watth", f"{_final('gpu_energy_joules_total')} / (60 * 60)"),
    )
    busy = each(
        "Utilisation of each GPU",
        "The share of time in which a GPU kernel was running. Unknown while several jobs share "
        "the GPU, and for MIG on GPUs older than Hopper.",
        RATIO,
        _part("gpu_utilization_ratio"),
    )
    memory = each(
        "Memory on each GPU",
        "GPU memory used by the job's own processes.",
        BYTES,
        _part("gpu_memory_used_bytes"),
    )
    power = each(
        "Power of each GPU",
        "On a shared GPU, only this job's share of the power. Unknown for a MIG instance.",
        "watt",
        f"({_speed(_part('gpu_energy_joules_total'))}) and ignoring (model) {_part('gpu_info')}",
    )
    board.fold(dash, "GPUs", (24, 4, totals), (8, 8, busy), (8, 8, memory), (8, 8, power))


def build() -> dashboard.Dashboard:
    # Typed, because a list of every job's id would be too long to load.
    jobid = dashboard.TextBoxVariable("jobid").label("Job id").default_value("")
    dash = board.new(
        links.JOB,
        "One job, running or ended: its use on each node against its request, and its totals.",
        [
            jobid,
            board.choice("schedd", "Schedd", select("rusage_job_start_time_seconds", _ID)),
            board.choice("instance", "Node", _on_node("start_time_seconds"), any_value=False),
        ],
    )
    kills = _part("oom_kills_total")
    # On cgroup v1 the series may begin with the first kill.
    before = f"{kills} offset $__interval"
    new_kills = f"{kills} > {before} or ({kills} > 0 unless {before})"
    dash.annotation(board.marks("OOM kills", named(new_kills), "OOM kill on {{host}}", "red"))
    _headlines(dash)
    board.lay_out(dash, 4, (24, _identity()))
    _graphs(dash)
    _all_totals(dash)
    _nodes(dash)
    _details(dash)
    _gpus(dash)
    return dash
