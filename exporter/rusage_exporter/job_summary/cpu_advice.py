"""How many CPUs a job can safely ask for.

A poll shows only a mean, and the job may have used all its CPUs in bursts. So the advice is for
that worst case: W seconds of CPU time, spent on all `a` CPUs at once, take W/n - W/a seconds
longer on `n`.
"""

from __future__ import annotations

import math

from rusage_exporter.job_summary import evidence
from rusage_exporter.job_summary.evidence import Advice, Job
from rusage_exporter.resources import highest

_MOST_SLOWDOWN = 0.25
_MOST_OF_TIME_LIMIT = 0.9
# A job that keeps this share of its CPUs busy has none to spare.
_BUSY = 0.8
# A hair over a whole number is the timing of polls, not one more CPU.
_HAIR = 0.05


def advise(job: Job) -> Advice:
    """The amount is for the whole job, and the same on each node."""
    totals, elapsed = job["totals"], evidence.elapsed_seconds(job)
    allocated, used = totals.get("allocated_cpus"), totals.get("cpu_seconds_total")
    if not allocated or not elapsed or used is None:
        return _keep("its CPU time or its allocation is unknown")
    mean = used / elapsed
    most = highest(mean, totals.get("peak_used_cpus")) or 0
    # Schedulers count whole seconds.
    if used / (elapsed + 2) > allocated / _BUSY:
        return Advice(math.ceil(most - _HAIR), "It used more CPUs than it had asked for.")
    if most >= _BUSY * allocated:
        return Advice(math.ceil(allocated), "It kept them busy, at least at times.")
    if allocated <= 1:
        return Advice(1, "It had only one.")
    if doubt := evidence.doubt(job) or _gap(job):
        return _keep(doubt)
    spare = min(
        _MOST_SLOWDOWN * elapsed,
        _MOST_OF_TIME_LIMIT * job.get("time_limit_seconds", math.inf) - elapsed,
    )
    if spare <= 0:
        return _keep("it came close to its time limit, and fewer could make it slower")
    count = evidence.node_count(job)
    each = allocated / count
    # Its nodes may have been busy one after another, and flat out while nobody looked.
    work = used + each * sum(node.get("unseen_seconds", 0) for node in job["nodes"])
    enough = work * each / (spare * each + work)
    wanted = max(1, math.ceil(enough), math.ceil(min(most, each) - _HAIR))
    if wanted >= _BUSY * each:
        return Advice(math.ceil(allocated), "With fewer, short bursts of work could take too long.")
    why = f"It used {mean:.1f} on average. Even in bursts, that takes at most a quarter longer."
    if most <= 1 + _HAIR and wanted > 1 == count:
        why += " If it runs one thread at a time, 1 is enough."
    why += " Ask for memory per node, not per CPU."
    return Advice(wanted * count, why + evidence.proviso(job))


def _keep(reason: str) -> Advice:
    return Advice(None, f"Ask for no fewer than this time: {reason}.")


def _gap(job: Job) -> str | None:
    if not all("cpu_seconds" in node for node in job["nodes"]):
        return "not every node measured its CPU time"
    counts_kills = all(node.get("usage_final") and "oom_kills" in node for node in job["nodes"])
    if job.get("scheduler_is_asked") and not counts_kills and "verdicts" not in job:
        return "a step may have been killed, and the accounting has no record yet"
    shares = {node.get("cpus") for node in job["nodes"]}
    if evidence.node_count(job) > 1 and (None in shares or len(shares) > 1):
        return "its nodes may not all have had the same number"
    return None
