"""What to request next time. It must never get a job killed, or make it crawl."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from rusage_exporter.job_summary import cpu_advice, memory_advice
from rusage_exporter.job_summary.evidence import Advice, Job

_KINDS = (
    ("memory_per_node_bytes", "memory_reason", memory_advice.advise),
    ("cpus", "cpus_reason", cpu_advice.advise),
)


def advise(job: Job) -> dict[str, Any]:
    """An amount is left out where the figures do not support one. Its reason never is."""
    return _as_keys([of(job) for *_, of in _KINDS])


def advise_all(tasks: Sequence[Job], *, is_whole: bool) -> dict[str, Any]:
    """The tasks of an array share one request, which must do for each of them."""
    if not is_whole:
        unknown = Advice(None, "Ask for no less than this time: it may have other tasks.")
        return _as_keys([unknown] * len(_KINDS))
    # Those that ran out of memory have the most to say.
    tasks = sorted(tasks, key=memory_advice.is_short, reverse=True)
    found = []
    for *_, of in _KINDS:
        pairs = [(of(task), task.get("array_id", task["jobid"])) for task in tasks]
        advice, name = max(pairs, key=lambda it: (it[0].amount is None, it[0].amount))
        # No listing has HTCondor's idle jobs, or tasks that were cancelled while they waited.
        lead = f"Of the {len(tasks):,} that have started, going by {name}."
        found.append(advice._replace(why=f"{lead} {advice.why}"))
    return _as_keys(found)


def _as_keys(found: Sequence[Advice]) -> dict[str, Any]:
    return {
        key: value
        for (*keys, _), advice in zip(_KINDS, found)
        for key, value in zip(keys, advice)
        if value is not None
    }
