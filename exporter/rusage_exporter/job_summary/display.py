"""A job's summary, for people."""

from __future__ import annotations

import textwrap
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from rusage_exporter import schedulers
from rusage_exporter.job_summary import evidence, memory_advice
from rusage_exporter.job_summary.evidence import elapsed_seconds, was_oom_killed
from rusage_exporter.schedulers.client import OVER_MEMORY
from rusage_exporter.text import counted, duration, local_time, size

_UNKNOWN = "unknown"
_NAME_WIDTH, _TEXT_WIDTH = 19, 58
_MAX_EARLIER_RUNS = 5
_MIB = 2**20
# What each verdict of the audit means for the recorded figure.
_VERDICTS = {
    "agrees": "which agrees with the measurement",
    "differs": "which differs from the measurement",
    "frozen": "and has stopped updating it",
    "zero": "although the job used some",
    "missing": "although the job used some",
    "pending": "too little or too recent to compare",
}

_CAUSES = {
    "TIMEOUT": "it reached its time limit",
    "DEADLINE": "it reached its deadline",
    "NODE_FAIL": "one of its nodes failed",
    "BOOT_FAIL": "one of its nodes did not boot",
    "PREEMPTED": "it had to make room for another job",
}

_percent: Callable[[float], str] = "{:.0%}".format
_count: Callable[[float], str] = lambda amount: f"{round(amount, 2):g}"  # noqa: E731


def _show(figures: Mapping[str, Any], key: str, form: Callable[[float], str]) -> str:
    return form(figures[key]) if key in figures else _UNKNOWN


def title(job: Mapping[str, Any]) -> str:
    alias = job.get("array_id") or job.get("het_id")
    array = f" ({alias})" if alias else ""
    schedd = f" of {job['schedd']}" if "schedd" in job else ""
    return f"{job['scheduler']} job {job['jobid']}{array}{schedd}"


def describe(job: dict[str, Any]) -> Iterator[str]:
    yield title(job)
    advice = _advice(job, evidence.node_count(job), is_short=memory_advice.is_short(job))
    yield from _lines([*_facts(job), *_totals(job), *_gpus(job), *_accounting(job), *advice])
    if job["nodes"]:
        yield ""
        yield from _nodes(job["nodes"])


def describe_array(array: dict[str, Any]) -> Iterator[str]:
    def show(key: str, form: Callable[[float], str], ending: str = "") -> str:
        return form(array[key]) + ending if key in array else _UNKNOWN

    yield f"{title({**array, 'jobid': array['array']})}, summed up"
    states = ", ".join(f"{count} {state}" for state, count in array["states"].items())
    facts = [(key.title(), array[key]) for key in ("user", "account", "partition") if key in array]
    facts.append(("Tasks", f"{array['tasks']}: {states}"))
    if "pending" in array:
        facts.append(("More tasks", waiting(array["pending"])))
    if "is_truncated" in array:
        facts.append(("Left out", "the rest of its tasks, which are too many"))
    if "predates_history" in array:
        facts.append(("Left out", "any tasks that ended before history begins"))
    if array["unmeasured_tasks"]:
        facts.append(("Not measured", f"{array['unmeasured_tasks']} of them"))
    facts += [
        ("Elapsed", show("longest_elapsed_seconds", duration, " at most")),
        *_time_limit(array, array.get("longest_elapsed_seconds"), "the longest"),
        ("CPUs allocated", show("allocated_cpus", _count, " for a task")),
        ("CPU time", show("cpu_seconds_total", duration, " in all")),
        ("CPU efficiency", show("cpu_efficiency_ratio", _percent)),
        ("Memory allocated", show("allocated_memory_bytes", size, " for a task")),
        ("Memory peak", show("memory_peak_bytes", size, " at most, cache included")),
        ("Memory at polls", show("memory_used_peak_bytes", size, " at most")),
        *_advice(array, 1, is_short="out of memory" in array["states"]),
    ]
    yield from _lines(facts)


def waiting(pending: Mapping[str, str]) -> str:
    reason = pending.get("reason", "")
    return ("held" if "held" in reason.lower() else "pending") + f" ({reason})" * bool(reason)


def _lines(facts: list[tuple[str, str]]) -> Iterator[str]:
    return (f"  {name:<{_NAME_WIDTH}}{text}" for name, text in facts)


def _cause(job: Mapping[str, Any]) -> str | None:
    word = job.get("outcome", "").partition(",")[0]
    causes = [_CAUSES[word]] if word in _CAUSES else []
    if reason := job.get("reason"):
        lead = {"held": "held: ", "removed": "held: ", "CANCELLED": "cancelled "}.get(word, "")
        causes.append(lead + reason)
    if was_oom_killed(job) and reason != OVER_MEMORY:
        causes.append("a process was killed for want of memory")
    elif word and evidence.is_recorded_over_memory(job) and reason != OVER_MEMORY:
        causes.append("more memory is recorded than it had asked for")
    return "; ".join(causes) or None


def _time_limit(
    job: Mapping[str, Any], elapsed: float | None, who: str
) -> Iterator[tuple[str, str]]:
    if limit := job.get("time_limit_seconds"):
        used = "" if elapsed is None else f", of which {who} used {_percent(elapsed / limit)}"
        yield "Time limit", duration(limit) + used


def _earlier_run(run: Mapping[str, Any]) -> Iterator[str]:
    totals, elapsed = run["totals"], elapsed_seconds(run)
    lasted = "" if elapsed is None else f", for {duration(elapsed)}"
    ending = run.get("outcome", run["state"])
    yield f"{_show(totals, 'start_time_seconds', local_time)}{lasted}: {ending}"
    if cause := _cause(run):
        yield f"  {cause}"
    if "cpu_seconds_total" in totals:
        memory = _show(totals, "memory_used_peak_bytes", size)
        yield f"  CPU time {duration(totals['cpu_seconds_total'])}, memory at polls {memory}"


def _facts(job: dict[str, Any]) -> Iterator[tuple[str, str]]:
    totals = job["totals"]
    yield from ((key.title(), job[key]) for key in ("user", "account", "partition") if key in job)
    state = "unknown: its nodes do not answer" if job["state"] == _UNKNOWN else job["state"]
    state += f": {job['outcome']}" if "outcome" in job else ""
    yield "State", state
    if cause := _cause(job):
        yield "Cause", cause
    if "pending" in job and job["state"] == "ended":
        yield "Now", waiting(job["pending"])
    yield "Started", _show(totals, "start_time_seconds", local_time)
    if (elapsed := elapsed_seconds(job)) is not None:
        is_net = job["state"] == "suspended" and "elapsed_seconds" in job
        yield "Elapsed", duration(elapsed) + (", without the time suspended" if is_net else "")
    yield from _time_limit(job, elapsed, "it")
    if earlier := job.get("earlier_runs"):
        left_out = len(earlier) > _MAX_EARLIER_RUNS
        yield "Earlier runs", f"{len(earlier)}, not counted here" + "; --json has all" * left_out
        for run in earlier[-_MAX_EARLIER_RUNS:]:
            yield from (("", line) for line in _earlier_run(run))
    if job.get("incomplete"):
        if "cpu_seconds_total" in totals:
            yield "Incomplete", "part of this run was not measured, so it may have used more"
        else:
            yield "Incomplete", "no node measured this run's CPU time"
    if totals.get("coverage_ratio", 1) < 1:
        yield "Coverage", f"{_percent(totals['coverage_ratio'])} of its nodes report"


def _totals(job: dict[str, Any]) -> Iterator[tuple[str, str]]:
    def show(key: str, form: Callable[[float], str]) -> str:
        return _show(job["totals"], key, form)

    yield "CPUs allocated", show("allocated_cpus", _count)
    yield "CPU time", show("cpu_seconds_total", duration)
    yield "CPU efficiency", show("cpu_efficiency_ratio", _percent)
    peak = show("peak_used_cpus", _count)
    if peak != _UNKNOWN:
        lasted, share = show("cpu_peak_duration_seconds", duration), "cpu_peak_efficiency_ratio"
        peak += f" for {lasted}; efficiency {show(share, _percent)}"
    yield "Peak CPUs", peak
    yield "Memory allocated", show("allocated_memory_bytes", size)
    if job["state"] != "ended":
        yield (
            "Memory now",
            f"{show('memory_used_bytes', size)}; swap {show('memory_swap_bytes', size)}",
        )
        yield "Tasks", show("tasks", _count)
    peaks = [node["memory_peak_bytes"] for node in job["nodes"] if "memory_peak_bytes" in node]
    yield "Memory peak", f"{size(max(peaks))} on one node, cache included" if peaks else _UNKNOWN
    most, mean = show("memory_used_peak_bytes", size), show("memory_used_mean_bytes", size)
    yield "Memory at polls", most if most == _UNKNOWN else f"{most} at most, {mean} on average"
    yield "Memory efficiency", show("memory_efficiency_ratio", "{:.0%} at polls".format)
    is_uncounted = was_oom_killed(job) and not job["totals"].get("oom_kills_total")
    yield (
        "OOM kills",
        "some, says the scheduler" if is_uncounted else show("oom_kills_total", _count),
    )
    # Under Slurm most sites have neither figure.
    read, written = show("io_read_bytes_total", size), show("io_written_bytes_total", size)
    if (read, written) != (_UNKNOWN, _UNKNOWN):
        yield "I/O", f"{read} read, {written} written"


def _energy(joules: float) -> str:
    watt_hours = joules / 3600
    return f"{watt_hours:.1f} Wh" if watt_hours < 1000 else f"{watt_hours / 1000:.2f} kWh"


def _gpus(job: dict[str, Any]) -> Iterator[tuple[str, str]]:
    totals = job["totals"]
    if "gpus" not in totals and "allocated_gpus" not in totals:
        return

    def figures(form: Callable[[float], str], **keys: str) -> str:
        known = [f"{form(totals[key])} {words}" for key, words in keys.items() if key in totals]
        return ", ".join(known) or _UNKNOWN

    counts = figures(_count, allocated_gpus="allocated", gpus="measured")
    busy = figures(_percent, gpu_utilization_ratio="now", gpu_utilization_mean_ratio="on average")
    memory = figures(size, gpu_memory_used_bytes="now", gpu_memory_used_peak_bytes="at most")
    yield "GPUs", counts if "gpus" in totals else f"{counts}, none measured"
    yield "GPU utilisation", busy
    yield "GPU memory", memory
    yield "GPU energy", _show(totals, "gpu_energy_joules_total", _energy)


def _accounting(job: dict[str, Any]) -> Iterator[tuple[str, str]]:
    if "verdicts" not in job:
        yield "Accounting", "no record has been read yet"
        return
    scheduler = schedulers.named(job["scheduler"])
    who = scheduler.title if scheduler else job["scheduler"]
    for name, key, form in (("CPU", "cpu_seconds", duration), ("memory", "memory_bytes", size)):
        figure = form(job["accounted"][key]) if key in job["accounted"] else "nothing"
        verdict = job["verdicts"][name.lower()]
        meaning = _VERDICTS.get(verdict, verdict)
        if job.get("incomplete") and verdict == "pending":
            meaning = "with no whole measurement to compare"
        yield f"Recorded {name}", f"{who} recorded {figure}, {meaning}"


def _advice(job: dict[str, Any], nodes: int, *, is_short: bool) -> Iterator[tuple[str, str]]:
    advice, requests = job["advice"], ["more memory"] if is_short else []
    if "memory_per_node_bytes" in advice:
        amount, scheduler = advice["memory_per_node_bytes"], schedulers.named(job["scheduler"])
        form = scheduler and scheduler.memory_request
        spelt = f" ({form.format(amount // _MIB)})" if form else ""
        requests.append(f"{size(amount)} per node{spelt}")
    if cpus := advice.get("cpus"):
        is_cut = nodes > 1 and cpus < job["totals"]["allocated_cpus"]
        spread = f", {cpus // nodes} on each node" if is_cut else ""
        requests.append(f"{counted(cpus, 'CPU')} in all{spread}")
    yield "Request next time", " and ".join(requests) or "no less than this time"
    for name, key in (("  Memory", "memory_reason"), ("  CPUs", "cpus_reason")):
        for number, line in enumerate(textwrap.wrap(advice[key], _TEXT_WIDTH)):
            yield "" if number else name, line


def _nodes(nodes: list[dict[str, Any]]) -> Iterator[str]:
    width = max(len("NODE"), *(len(node["node"]) for node in nodes))
    columns = {
        "CPU TIME": ("cpu_seconds", duration),
        "PEAK": ("memory_peak_bytes", size),
        "AT POLLS": ("memory_used_peak_bytes", size),
        "LIMIT": ("memory_limit_bytes", size),
        "OOM KILLS": ("oom_kills", _count),
    }
    yield f"  {'NODE':<{width}}" + "".join(f"{heading:>12}" for heading in columns)
    for node in nodes:
        cells = (form(node[key]) if key in node else "-" for key, form in columns.values())
        note = "  (last seen before its end)" if node.get("usage_final") is False else ""
        yield f"  {node['node']:<{width}}" + "".join(f"{cell:>12}" for cell in cells) + note
