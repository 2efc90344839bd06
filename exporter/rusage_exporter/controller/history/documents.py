"""A job as one JSON document: the stored format.

The names below are in users' files. To rename an attribute, map it here; to change a meaning,
raise the store's VERSION and migrate. A missing name keeps its default, so fields can be added.
"""

from __future__ import annotations

import json
import sys
import time
from collections.abc import Sequence
from typing import Any

from rusage_exporter.controller.polling.poll import Sighting
from rusage_exporter.controller.totals.audit_record import by_resource
from rusage_exporter.controller.totals.job import CREDITS, LIFETIME, Job, shared_labels
from rusage_exporter.controller.totals.part import PartHistory, PartTotals
from rusage_exporter.controller.totals.run import GpuTotals
from rusage_exporter.protocol import PartReading
from rusage_exporter.resources import JobKey
from rusage_exporter.schedulers.client import AccountedUsage, ListedJob

# The attribute behind each stored name that is not its own.
_ATTRIBUTES = {"let_go": "released", "has_claimed_memory": "has_recorded_memory"}
_JOB = ("info", "allocated_until", "let_go")
_RUN = (
    *("start_time", "end_time", "allocated_cpus", "allocated_memory", "cpu", "oom_kills"),
    *("peak_memory", "saw_all_memory", "saw_all_rates", "cpu_efficiency", "clock_shift"),
)
# Earlier releases refuse a name that they do not know in these two.
_LISTED = (
    *("running", "user", "account", "partition", "array_id", "cpus", "memory", "nodes"),
    *("start_time", "end_time", "outcome"),
)
_SIGHTING = ("node", "machine", "time", "uptime")
_PEAK = ("value", "duration")
_MEAN = ("value", "area", "seconds")
_AUDIT = (
    "verdicts",
    "closed_at",
    "best_held",
    "settled_cpu",
    "lines",
    "earlier_lines",
    "has_claimed_memory",
)
_GPUS = ("allocated", "most_held", "energy", "peak_memory", "polls", "blind_polls")
_PART = (
    *("ended", "heard_at", "alive_at", "outdated", "cpu", "oom_kills", "skew", "start_time"),
    "gpu_energy",
)
_PART_TOTALS = (
    *("node", "cpu", "oom_kills", "cpus", "memory_limit"),
    *("used_peak", "cache_peak", "swap_peak", "kernel_peak"),
)
_ENCODER = json.JSONEncoder(separators=(",", ":"), check_circular=False)


def _sharing(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Restored jobs share their names, as those that came from polls do."""
    return {
        sys.intern(key): sys.intern(value) if key in _SHARED and isinstance(value, str) else value
        for key, value in pairs
    }


_SHARED = {"scheduler", "schedd", "user", "account", "partition", "outcome", "node", "machine"}
_DECODER = json.JSONDecoder(object_pairs_hook=_sharing)


def _take(source: object, names: Sequence[str]) -> dict[str, Any]:
    return {name: getattr(source, _ATTRIBUTES.get(name, name)) for name in names}


def _put(target: object, names: Sequence[str], stored: dict[str, Any]) -> None:
    for name in names:
        if name in stored:
            setattr(target, _ATTRIBUTES.get(name, name), stored[name])


def dump(job: Job) -> str:
    run, listed, accounted = job.run, job.run.listed, job.run.audit.accounted
    lifetime = {suffix: getattr(job, name) for suffix, name in LIFETIME.items()}
    document: dict[str, Any] = {
        **_take(job, _JOB),
        "lifetime": {suffix: amount for suffix, amount in lifetime.items() if amount is not None},
        "credited": [[*series, amount] for series, amount in zip(CREDITS, job.credited) if amount],
        "run": _take(run, _RUN),
        "listed": listed and {**_take(listed, _LISTED), "claim": None},
        "peak_cpus": _take(run.peak_cpus, _PEAK),
        "mean_memory": _take(run.mean_memory, _MEAN),
        "audit": {**_take(run.audit, _AUDIT), "claim": accounted and accounted._asdict()},
        "shares": [
            {
                **_take(part, _PART),
                "seen": {**_take(part.seen, _SIGHTING), "part": part.seen.reading._asdict()},
                "totals": part.totals and _take(part.totals, _PART_TOTALS),
            }
            for part in job.parts.values()
        ],
    }
    if run.gpus is not None:
        mean = _take(run.gpus.mean_utilization, _MEAN)
        document["gpus"] = {**_take(run.gpus, _GPUS), "mean_utilization": mean}
    return _ENCODER.encode(document)


def load(key: JobKey, text: str) -> Job:
    """Raises ValueError if the document is damaged."""
    try:
        return _load(key, _DECODER.decode(text))
    except (KeyError, TypeError, AttributeError) as error:
        raise ValueError(f"the record of job {key.jobid} is damaged ({error!r})") from error


def _load(key: JobKey, stored: dict[str, Any]) -> Job:
    job = Job(key)
    run = job.run
    _put(job, _JOB, stored)
    for suffix, name in LIFETIME.items():
        setattr(job, name, stored["lifetime"].get(suffix))
    job.info = job.info and shared_labels(*job.info.items())
    credited = {(by, suffix): amount for by, suffix, amount in stored["credited"]}
    job.credited = [credited.get(series, 0.0) for series in CREDITS]
    _put(run, _RUN, stored["run"])
    if listed := stored["listed"]:
        listed["accounted"] = listed.pop("claim", None)
        run.listed = ListedJob(**{**listed, "nodes": tuple(listed["nodes"])})
    _put(run.peak_cpus, _PEAK, stored["peak_cpus"])
    _put(run.mean_memory, _MEAN, stored["mean_memory"])
    if gpus := stored.get("gpus"):
        run.gpus = GpuTotals()
        _put(run.gpus, _GPUS, gpus)
        _put(run.gpus.mean_utilization, _MEAN, gpus["mean_utilization"])
    _put(run.audit, _AUDIT, stored["audit"])
    run.audit.verdicts = by_resource(**run.audit.verdicts)
    if accounted := stored["audit"]["claim"]:
        run.audit.accounted = AccountedUsage(**accounted)
    for entry in stored["shares"]:
        reading = PartReading(**entry["seen"].pop("part"))
        seen = Sighting(**entry["seen"], reading=reading)
        part = job.parts[seen.machine, seen.reading.place] = PartHistory(seen)
        _put(part, _PART, entry)
        if entry["totals"]:
            part.totals = PartTotals(seen.node)
            _put(part.totals, _PART_TOTALS, entry["totals"])
    # The monotonic clock does not survive a reboot, so ages are worked out afresh.
    job.mentioned_at = time.monotonic()
    if run.end_time is not None:
        job.ended_at = time.monotonic() - max(0.0, time.time() - run.end_time)
    return job
