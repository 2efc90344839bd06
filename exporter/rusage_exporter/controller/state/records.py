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

from rusage_exporter.controller.audit.verdicts import by_resource
from rusage_exporter.controller.gpu_totals import GpuTotals
from rusage_exporter.controller.job import CREDITS, LIFETIME, Job, shared_labels
from rusage_exporter.controller.part_totals import PartTotals
from rusage_exporter.controller.poll import Sighting
from rusage_exporter.controller.share import Share
from rusage_exporter.report import PartReport
from rusage_exporter.schedulers.books import Claim
from rusage_exporter.schedulers.listing import ListedJob
from rusage_exporter.usage import JobKey

_JOB = ("info", "allocated_until", "let_go")
_RUN = (
    *("start_time", "end_time", "allocated_cpus", "allocated_memory", "cpu", "oom_kills"),
    *("peak_memory", "saw_all_memory", "saw_all_rates", "cpu_efficiency", "clock_shift"),
)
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
_SHARE = (
    *("ended", "heard_at", "alive_at", "outdated", "cpu", "oom_kills", "skew", "start_time"),
    "gpu_energy",
)
_PART = (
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
    return {name: getattr(source, name) for name in names}


def _put(target: object, names: Sequence[str], stored: dict[str, Any]) -> None:
    for name in names:
        if name in stored:
            setattr(target, name, stored[name])


def dump(job: Job) -> str:
    run, listed, claim = job.run, job.run.listed, job.run.audit.claim
    lifetime = {suffix: getattr(job, name) for suffix, name in LIFETIME.items()}
    document: dict[str, Any] = {
        **_take(job, _JOB),
        "lifetime": {suffix: amount for suffix, amount in lifetime.items() if amount is not None},
        "credited": [[*series, amount] for series, amount in zip(CREDITS, job.credited) if amount],
        "run": _take(run, _RUN),
        "listed": listed and {**listed._asdict(), "claim": None},
        "peak_cpus": _take(run.peak_cpus, _PEAK),
        "mean_memory": _take(run.mean_memory, _MEAN),
        "audit": {**_take(run.audit, _AUDIT), "claim": claim and claim._asdict()},
        "shares": [
            {
                **_take(share, _SHARE),
                "seen": {**share.seen._asdict(), "part": share.seen.part._asdict()},
                "totals": share.totals and _take(share.totals, _PART),
            }
            for share in job.shares.values()
        ],
    }
    if listed:
        # An earlier release would refuse a name that it does not know here.
        del document["listed"]["gpus"]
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
        run.listed = ListedJob(**{**listed, "nodes": tuple(listed["nodes"])})
    _put(run.peak_cpus, _PEAK, stored["peak_cpus"])
    _put(run.mean_memory, _MEAN, stored["mean_memory"])
    if gpus := stored.get("gpus"):
        run.gpus = GpuTotals()
        _put(run.gpus, _GPUS, gpus)
        _put(run.gpus.mean_utilization, _MEAN, gpus["mean_utilization"])
    _put(run.audit, _AUDIT, stored["audit"])
    run.audit.verdicts = by_resource(**run.audit.verdicts)
    if claim := stored["audit"]["claim"]:
        run.audit.claim = Claim(**claim)
    for entry in stored["shares"]:
        seen = Sighting(**{**entry["seen"], "part": PartReport(**entry["seen"]["part"])})
        share = job.shares[seen.machine, seen.part.place] = Share(seen)
        _put(share, _SHARE, entry)
        if entry["totals"]:
            share.totals = PartTotals(seen.node)
            _put(share.totals, _PART, entry["totals"])
    # The monotonic clock does not survive a reboot, so ages are worked out afresh.
    job.mentioned_at = time.monotonic()
    if run.end_time is not None:
        job.ended_at = time.monotonic() - max(0.0, time.time() - run.end_time)
    return job
