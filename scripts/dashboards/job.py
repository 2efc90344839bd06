"""Job: what one job asked for and what it used, on each node. It may have ended."""

from __future__ import annotations

from grafana_foundation_sdk.builders import dashboard, table, timeseries
from grafana_foundation_sdk.models import dashboard as model

from . import board, links, panels
from .panels import (
    AMOUNT,
    BYTES,
    COUNT,
    DATE,
    DIGITS,
    EFFICIENCY,
    RATIO,
    SECONDS,
    Label,
    Line,
    Value,
)
from .promql import CLUSTER, INSTANCE, JOB, last, named, select

_ID, _SCHEDD = 'jobid="$jobid"', 'schedd=~"$schedd"'
_PART = f"{JOB}, instance, node"
# How far before the end of the time range an id is looked for.
_SEARCHED = "30d"
_MARGIN_SECONDS = 120
_NO_ID = "none"
_SEVERAL = {-1: ("Pick a job", "text")}
_BRIEF = "the run is too brief for this range: click the job above"
_WHERE = "{{host}} {{schedd}}"
_STATES = {1: ("Running", "green"), 2: ("Ended", "blue"), 3: ("Not reported", "orange")}


def _total(suffix: str) -> str:
    return select(f"rusage_cluster_job_{suffix}", _SCHEDD, _ID)


def _on_node(suffix: str, *matchers: str) -> str:
    return select(f"rusage_job_{suffix}", _SCHEDD, _ID, *matchers)


def _part(suffix: str) -> str:
    return _on_node(suffix, INSTANCE)


def _ended(start: str, end: str, window: str = "$__range") -> str:
    """After a requeue, the last end is before the last start."""
    return f"({last(end, window)} >= {last(start, window)})"


def _used(rss: str, shmem: str) -> str:
    return f"{rss} + {shmem} or {rss}"


_ENDED = _ended(_total("start_time_seconds"), _total("end_time_seconds"))
_HAS_TOTALS = f"({_total('start_time_seconds')} or {_ENDED})"


def _from_nodes() -> dict[str, str]:
    """What stands in for each total of a job that has none, as one beyond --jobs.limit."""

    def each(expr: str) -> str:
        return f"sum by ({_PART}) ({expr})"

    def whole(expr: str) -> str:
        return f"sum by ({JOB}) ({expr})"

    start, end = _on_node("start_time_seconds"), _on_node("end_time_seconds")
    # A node that has gone silent has none, and so is left out of the efficiency.
    elapsed = each(f"{_ended(start, end)} - {last(start)} or time() - {start}")
    cpu, cpus, limit, kills = (
        each(last(_on_node(suffix)))
        for suffix in ("cpu_seconds_total", "cpus", "memory_limit_bytes", "oom_kills_total")
    )
    allocated = f"({cpus} * {elapsed} > 0)"
    memory = _on_node("memory_rss_bytes"), _on_node("memory_shmem_bytes")
    peak = each(_used(*(f"max_over_time({it}[$__range])" for it in memory)))

    def share(part: str, of: str) -> str:
        return f"{whole(f'{part} and {of}')} / {whole(f'{of} and {part}')}"

    return {
        "elapsed": f"max by ({JOB}) ({elapsed})",
        "cpu_seconds_total": whole(cpu),
        "allocated_cpus": whole(cpus),
        "cpu_efficiency_ratio": share(cpu, allocated),
        "allocated_memory_bytes": whole(limit),
        "memory_used_bytes": whole(_used(*memory)),
        "memory_used_peak_bytes": whole(peak),
        "memory_efficiency_ratio": share(peak, limit),
        "oom_kills_total": whole(kills),
    }


def _filled(expr: str, name: str) -> str:
    """A total that the controller withholds stays unknown."""
    stand_in = _from_nodes().get(name)
    return f"{expr} or ({stand_in} unless on ({JOB}) {_HAS_TOTALS})" if stand_in else expr


def _now(suffix: str) -> str:
    return _filled(f"max by ({JOB}) ({_total(suffix)})", suffix)


def _final(suffix: str) -> str:
    """The present value, or an ended job's last. A running job's old value would mislead."""
    total = _total(suffix)
    return _filled(f"max by ({JOB}) ({total} or {last(total)} and {_ENDED})", suffix)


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


def _of_one_job(value: Value) -> Value:
    """Where the id fits several jobs, they are neither added up nor printed over each other."""
    starts = " or ".join(last(each("start_time_seconds")) for each in (_total, _on_node))
    several = f"-group(count(group by ({JOB}) ({starts})) > 1)"
    return value._replace(expr=f"{several} or max({value.expr})", words={**value.words, **_SEVERAL})


def _headlines(dash: dashboard.Dashboard) -> None:
    running = f"time() - {_now('start_time_seconds')} unless {_now('end_time_seconds')}"
    elapsed = f"({running}) or max by ({JOB}) ({_ENDED} - {last(_total('start_time_seconds'))})"
    stats = (
        (
            Value("State", DIGITS, _state(), words=_STATES),
            "The job's state at the end of the time range. Not reported means that it was still "
            "running when its data stopped.",
        ),
        (
            Value("Elapsed", SECONDS, _filled(elapsed, "elapsed")),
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
            "The highest sum of anonymous and shared memory that a poll saw. For a job without "
            "totals, the sum of each node's peak in the time range.",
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
    shown = [(6, panels.headline(_of_one_job(value), meaning)) for value, meaning in stats]
    for line in (shown[:4], shown[4:]):
        board.lay_out(dash, 3, *line)


def _identity() -> table.Panel:
    def found(metric: str, *matchers: str) -> str:
        return last(select(metric, *matchers), _SEARCHED)

    # A job that is in no array has no array_id, and must not match an empty search.
    of_array = found("rusage_cluster_job_info", 'array_id="$jobid"', 'array_id!=""')
    listed = f"{found('rusage_cluster_job_info', _ID)} or {of_array}"
    labels = f"{JOB}, user, account, partition, array_id"
    on_nodes = f"group by ({JOB}, user) ({found('rusage_job_info', _ID)})"
    jobs = f"(group by ({labels}) ({listed}) or on ({JOB}) {on_nodes})"
    total, part = (
        [select(f"rusage_{kind}_{edge}_time_seconds", _ID) for edge in ("start", "end")]
        for kind in ("cluster_job", "job")
    )
    started = " or ".join(f"min by ({JOB}) ({last(it[0], _SEARCHED)})" for it in (total, part))
    ends = " or ".join(f"max by ({JOB}) {_ended(it[0], it[1], _SEARCHED)}" for it in (total, part))
    running = " or ".join(f"({start} unless {end})" for start, end in (total, part))
    ended = f"({ends}) unless on ({JOB}) ({running})"

    def moment(expr: str, margin: int = 0) -> str:
        return f"1000 * floor({jobs} * on ({JOB}) group_left () ({expr}) + {margin})"

    return panels.listing(
        "Jobs with this id",
        "Every job of the last 30 days with this id, or an array id such as 4_1. Click yours to "
        "zoom to its run.",
        [
            Label("jobid", "Job", [links.TO_RUN]),
            Label("array_id", "Array id"),
            Label("schedd", "Schedd"),
            Label("user", "User", [links.TO_USER]),
            Label("account", "Account"),
            Label("partition", "Partition"),
            Label("cluster", "Cluster"),
        ],
        [
            # The times of a job that is found by its array id come with the next click.
            Value(
                "From",
                DIGITS,
                f"{moment(started, -_MARGIN_SECONDS)} or -{jobs}",
                words={-1: (f"now-{_SEARCHED}", "text")},
                hidden=True,
            ),
            Value(
                "To",
                DIGITS,
                f"{moment(ended, _MARGIN_SECONDS)} or -{jobs}",
                words={-1: ("now", "text")},
                hidden=True,
            ),
            Value("Started", DATE, moment(started)),
            Value("Ended", DATE, moment(ended)),
        ],
        hidden=("scheduler",),
        or_else="no job has this id. Type one above, or find one on the Overview.",
    )


def _by_node(expr: str) -> str:
    return named(f"sum by ({_PART}) ({expr})")


def _speed(counter: str) -> str:
    """irate(), because rate() would show a job's first minutes as a slow start."""
    return f"irate({counter}[$__rate_interval]) and {counter}"


def _running(expr: str) -> str:
    return f"{expr} unless on ({_PART}) {_part('end_time_seconds')}"


def _graphs(dash: dashboard.Dashboard) -> None:
    cpu = panels.graph(
        "CPUs on each node",
        "CPUs in use, and the CPUs allocated to the job on that node.",
        AMOUNT,
        Line(_WHERE, _running(_by_node(_speed(_part("cpu_seconds_total"))))),
        Line(f"{_WHERE} given", _by_node(_part("cpus")), "text", dashed=True),
        or_else=_BRIEF,
    )
    memory = panels.graph(
        "Memory on each node",
        "Anonymous and shared memory, against the job's limit on the node. Marks are OOM kills.",
        BYTES,
        Line(_WHERE, _by_node(_used(_part("memory_rss_bytes"), _part("memory_shmem_bytes")))),
        Line(f"{_WHERE} limit", _by_node(_part("memory_limit_bytes")), "text", dashed=True),
        or_else=_BRIEF,
    )
    board.lay_out(dash, 8, (12, cpu), (12, memory))


def _totals(title: str, description: str, *columns: tuple[str, str, str]) -> table.Panel:
    return panels.listing(
        title,
        f"{description} For a job beyond --jobs.limit, the nodes fill in what they can.",
        [Label("schedd", "Schedd")],
        [Value(*column) for column in columns],
        hidden=("cluster", "scheduler", "jobid"),
    )


def _all_totals(dash: dashboard.Dashboard) -> None:
    cpu = _totals(
        "CPU totals",
        "Peak is the most CPUs used between two polls. Recorded is the value in the scheduler's "
        "accounting.",
        ("Allocated", AMOUNT, _final("allocated_cpus")),
        ("Peak", AMOUNT, _final("peak_used_cpus")),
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
    board.lay_out(dash, 5, (24, cpu))
    board.lay_out(dash, 5, (24, memory))


def _nodes(dash: dashboard.Dashboard) -> None:
    def latest(suffix: str) -> str:
        return _by_node(last(_part(suffix)))

    nodes = panels.listing(
        "Nodes",
        "The last figures from each node in the time range. The peak is the kernel's own, with "
        "page cache. Click a node to see the job there alone, beside the node's other jobs.",
        [
            Label("host", "Node", [links.TO_JOB_ON_NODE]),
            Label("instance", "Exporter", [links.TO_EXPORTER]),
            Label("schedd", "Schedd"),
        ],
        [
            Value("CPU time", SECONDS, latest("cpu_seconds_total")),
            Value("CPUs", AMOUNT, latest("cpus")),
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
            Value("CPUs used", AMOUNT, of_running(f"irate({cpu}[5m]) and {cpu}")),
            Value("CPUs given", AMOUNT, of_running(there("cpus"))),
            Value("Memory", BYTES, of_running(_used(rss, there("memory_shmem_bytes")))),
            Value("Limit", BYTES, of_running(there("memory_limit_bytes"))),
        ],
        hidden=("cluster", "scheduler", "instance", "node"),
    )
    board.lay_out(dash, 6, (24, nodes))
    board.lay_out(dash, 7, (24, neighbours))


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
    )
    disks = panels.graph(
        "Block I/O",
        "Reads and writes that reach a local disk.",
        "binBps",
        Line("Read {{schedd}}", speed("io_read_bytes_total")),
        Line("Written {{schedd}}", speed("io_written_bytes_total")),
    )
    board.lay_out(dash, 9, (10, memory), (7, waiting), (7, disks))


def _gpus(dash: dashboard.Dashboard) -> None:
    def each(title: str, description: str, unit: str, expr: str) -> timeseries.Panel:
        line = Line("{{host}} GPU {{gpu}} {{schedd}}", named(expr))
        return panels.graph(title, description, unit, line, or_else="no GPU")

    totals = _totals(
        "GPU totals",
        "Held is the GPUs that the nodes see in the job. One that two jobs share counts half for "
        "each.",
        ("Allocated", AMOUNT, _final("allocated_gpus")),
        ("Held", AMOUNT, _final("gpus")),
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
    # Not empty at first, since Prometheus goes through every id to find the series with none.
    none = model.VariableOption(text=_NO_ID, value=_NO_ID)
    jobid = dashboard.TextBoxVariable("jobid").label("Job id").default_value(_NO_ID).current(none)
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
    new_kills = f"{kills} > 0 unless {before} >= {kills}"
    dash.annotation(board.marks("OOM kills", named(new_kills), "OOM kill on {{host}}", "red"))
    board.lay_out(dash, 5, (24, _identity()))
    _headlines(dash)
    _graphs(dash)
    _all_totals(dash)
    _nodes(dash)
    _details(dash)
    _gpus(dash)
    return dash
