"""How much memory a job can safely ask for.

Only the kernel's own peak, read after the end, bounds a job's need. It has every kind of memory
and misses no spike. Nothing is taken off it: no figure tells the cache that a job works from
from the cache that it could do without.
"""

from __future__ import annotations

import math

from rusage_exporter.job_summary import evidence
from rusage_exporter.job_summary.evidence import Advice, Job
from rusage_exporter.resources import highest
from rusage_exporter.text import size

_MIB = 2**20
_MARGIN = 1.2
# The kernel drops cache and swaps at the limit, and under HTCondor somewhat below it.
_NEAR_LIMIT = 0.85
# Less frees nothing worth having, and leaves no room for programs that others had in the cache.
_LEAST = 256 * _MIB
# Of the run's time. Any job that reads files waits for memory a little.
_MOST_STALL = 0.01


def advise(job: Job) -> Advice:
    given = _given(job)
    if evidence.ran_out_of_memory(job):
        return Advice(None, f"It ran out. {_more_than(job, given)}")
    if is_short(job):
        return Advice(None, f"It took more than it had asked for. {_more_than(job, given)}")
    if doubt := _squeeze(job, given) or evidence.doubt(job) or _gap(job):
        return Advice(None, f"Ask for no less than this time: {doubt}.")
    need = max(*map(_need, job["nodes"]), _recorded(job)) / _share_granted(job)
    wanted = max(need * _MARGIN, min(_LEAST, given or _LEAST))
    step = (16 if wanted < 1024 * _MIB else 256) * _MIB
    amount = math.ceil(wanted / step) * step
    if given and wanted <= given:
        amount = min(amount, math.ceil(given / _MIB) * _MIB)
    return Advice(amount, _basis(job, is_least=need * _MARGIN < wanted) + evidence.proviso(job))


def is_short(job: Job) -> bool:
    """Without a peak, the memory is a sum over processes, which counts shared pages again."""
    given = _given(job) or math.inf
    measured = (node for node in job["nodes"] if "memory_peak_bytes" in node)
    is_over = any(node.get("memory_used_peak_bytes", 0) > given for node in measured)
    return is_over or evidence.ran_out_of_memory(job) or evidence.is_recorded_over_memory(job)


def _given(job: Job) -> float | None:
    """On its largest node. The shares of several can differ, as under --mem-per-cpu."""
    limits = [node.get("memory_limit_bytes") for node in job["nodes"]]
    if evidence.node_count(job) == 1:
        return job["totals"].get("allocated_memory_bytes") or highest(*limits)
    return None if None in limits or len(limits) < evidence.node_count(job) else highest(*limits)


def _more_than(job: Job, given: float | None) -> str:
    """A guess could get it killed again."""
    peaks = (node.get("memory_used_peak_bytes") for node in job["nodes"])
    known = given and highest(given, job.get("accounted", {}).get("memory_bytes"), *peaks)
    floor = f"{size(known)} per node" if known else "this time"
    return f"Ask for more than {floor}, for each step too. No figure shows how much more."


def _need(node: Job) -> float:
    """Files that were in the cache already are charged to whoever read them first."""
    charged = highest(node.get("memory_peak_bytes"), node.get("memory_used_peak_bytes")) or 0
    return float(charged + node.get("memory_mapped_peak_bytes", 0))


def _has_kernel_limit(job: Job) -> bool:
    return all("memory_limit_bytes" in node for node in job["nodes"])


def _recorded(job: Job) -> float:
    """A scheduler that enforces the limit itself adds up tasks, and shared pages with each."""
    accounted = job.get("accounted", {})
    of_all_tasks = None if _has_kernel_limit(job) else accounted.get("memory_ceiling_bytes")
    return highest(accounted.get("memory_bytes"), of_all_tasks) or 0


def _share_granted(job: Job) -> float:
    """A site can set the limit below the request, as with Slurm's AllowedRAMSpace."""
    allocated = job["totals"].get("allocated_memory_bytes")
    limits = sum(node.get("memory_limit_bytes", math.inf) for node in job["nodes"])
    return float(min(1, limits / allocated)) if allocated and limits else 1


def _squeeze(job: Job, given: float | None) -> str | None:
    """A job that is held down has a peak that says how much it got, and not how much it needs."""
    most_stall = max(1, _MOST_STALL * (evidence.elapsed_seconds(job) or 0))
    for node in job["nodes"]:
        limit = node.get("memory_limit_bytes")
        if swap := node.get("memory_swap_peak_bytes"):
            return f"{size(swap)} or more went to swap, so more may make it faster"
        if node.get("memory_used_peak_bytes", 0) >= _NEAR_LIMIT * (limit or given or math.inf):
            return "it came close to its limit, so more would be safer"
        if limit and _need(node) >= _NEAR_LIMIT * limit:
            return "it came close to its limit, if only with cached files, which it may work from"
        if node.get("memory_stall_seconds", 0) > most_stall:
            return "it spent time waiting for memory"
    if given and not _has_kernel_limit(job) and _recorded(job) >= _NEAR_LIMIT * given:
        return "the scheduler's figures for its tasks add up to nearly all that it had, or more"
    return None


def _gap(job: Job) -> str | None:
    if not all(node.get("memory_peak_bytes") for node in job["nodes"]):
        return "no cgroup kept its peak, and polls miss spikes, tmpfs and cached files"
    if not all(node.get("usage_final") for node in job["nodes"]):
        return "it was last measured before its end, and its peak may have come after that"
    is_enforced_otherwise = "allocated_memory_bytes" in job["totals"] and not _has_kernel_limit(job)
    if is_enforced_otherwise and not _recorded(job):
        return "no cgroup limits it, so the scheduler may go by a figure that is not recorded yet"
    return None


def _basis(job: Job, *, is_least: bool) -> str:
    if is_least:
        return "It used too little for a smaller request to matter."
    peak = max(node["memory_peak_bytes"] for node in job["nodes"])
    if _recorded(job) > max(map(_need, job["nodes"])):
        return "That is what the scheduler recorded, and a fifth more."
    basis = "That is its peak and a fifth more"
    if mapped := max(node.get("memory_mapped_peak_bytes", 0) for node in job["nodes"]):
        basis += f", with {size(mapped)} for files that it had mapped"
    if any(node.get("memory_cache_peak_bytes", 0) > peak / 4 for node in job["nodes"]):
        return f"{basis}. Cached files count, since it may work from them."
    return f"{basis}."
