"""Migrates format 1, in which each job was one JSON document with all its runs' counters."""

from __future__ import annotations

import contextlib
import json
import os
import sqlite3
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from rusage_exporter.controller import metrics
from rusage_exporter.controller.history import tables
from rusage_exporter.controller.totals.audit_record import by_resource
from rusage_exporter.controller.totals.gpus import GpuTotals
from rusage_exporter.controller.totals.groups import Group, GroupKey
from rusage_exporter.controller.totals.job import Job
from rusage_exporter.controller.totals.ledger import Ledger
from rusage_exporter.controller.totals.part import (
    NO_COUNTS,
    PartHistory,
    add_up,
    incarnation_id,
    place_id,
)
from rusage_exporter.controller.totals.run import HIGHEST, MEANS, NO_CREDIT, Run
from rusage_exporter.health import Reason, SourceError
from rusage_exporter.resources import COUNTED, PART_PEAKS, JobKey
from rusage_exporter.schedulers.client import AccountedUsage, ListedJob

# This format's names for the totals, by today's.
_COUNTS = {
    "cpu_seconds_total": "cpu",
    "oom_kills_total": "oom_kills",
    "gpu_energy_joules_total": "gpu_energy",
}
_PEAKS = {
    "memory_used_peak_bytes": "used_peak",
    "memory_peak_bytes": "kernel_peak",
    "memory_cache_peak_bytes": "cache_peak",
    "memory_swap_peak_bytes": "swap_peak",
}
_BATCH = 1000

_Document = dict[str, Any]


def migrate(path: Path, connect: Callable[[Path], sqlite3.Connection], note: tables.Note) -> None:
    """The old file is only read, and one rename puts the finished new one in its place."""
    new = path.with_name(f"{path.name}.migrating")
    leftovers = (new, Path(f"{new}-journal"))
    try:
        for leftover in leftovers:
            leftover.unlink(missing_ok=True)
        with contextlib.closing(connect(path)) as old, contextlib.closing(connect(new)) as db:
            db.execute("BEGIN")
            tables.create(db)
            bad_rows = _copy(old, db, note)
            db.commit()
        os.chmod(new, path.stat().st_mode)
        kept = path.with_name(f"{path.name}.format-1")
        if bad_rows and not kept.exists():
            os.link(path, kept)
        os.replace(new, path)
    finally:
        for leftover in leftovers:
            leftover.unlink(missing_ok=True)


def _copy(old: sqlite3.Connection, db: sqlite3.Connection, note: tables.Note) -> int:
    ledger, bad_rows = Ledger(), 0
    settled: list[Run] = []
    (ledger.polled_at,) = old.execute("SELECT max(updated) FROM jobs").fetchone()
    # That release counted nothing from the accounting, and kept no ended parts on the nodes.
    ledger.began_at = ledger.polled_at
    for series, value in old.execute("SELECT series, value FROM counters"):
        *key, suffix = json.loads(series)
        group = ledger.groups.groups.setdefault(GroupKey(*key), Group(active_at=time.time()))
        amounts = [float(value) if name == suffix else None for name in metrics.GROUP_COUNTERS]
        group.counters = add_up((group.counters, amounts))
    for key, tracked, text in old.execute("SELECT key, tracked, record FROM jobs ORDER BY updated"):
        try:
            runs = list(_runs(JobKey(*json.loads(key)), json.loads(text), ledger, tracked=tracked))
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            bad_rows += 1
            message = f"{key} of format 1 is unreadable ({error!r}), so the old file is kept"
            note(SourceError(Reason.MALFORMED, message))
            continue
        if tracked:
            ledger.jobs.setdefault(runs[0].key, Job(runs[0].key)).runs.extend(runs)
        else:
            settled += runs
        if len(settled) >= _BATCH:
            tables.add_runs(db, settled)
            settled = []
    tables.add_runs(db, settled)
    tables.save_open(db, ledger)
    return bad_rows


def _runs(key: JobKey, stored: _Document, ledger: Ledger, *, tracked: bool) -> Iterator[Run]:
    """What is left of earlier runs is their cgroups, which nodes may still show."""
    shares = stored["shares"]
    if outdated := [share for share in shares if share["outdated"]]:
        earlier = Run(key)
        earlier.parts = [_part(share, _counts(share)) for share in outdated]
        earlier.start_time = min(part.start_time for part in earlier.parts)
        earlier.end_time = max(part.heard_at for part in earlier.parts)
        earlier.counts = add_up([part.totals for part in earlier.parts])
        earlier.node_user, earlier.is_incomplete = outdated[0]["seen"]["part"]["user"], True
        earlier.allocation.is_closed = earlier.was_settled = True
        earlier.noticed_at = earlier.mentioned_at = earlier.end_time
        earlier.credited, earlier.credited_to = earlier.counters, 0b111
        yield earlier
    run = _run(key, stored, [share for share in shares if not share["outdated"]])
    run.mentioned_at = run.measured_at = ledger.polled_at or 0
    if run.end_time is None and not tracked:
        run.end_time = max([run.start_time or 0, *(part.heard_at for part in run.parts)])
        run.is_incomplete = True
    run.noticed_at, run.was_settled = run.end_time, run.end_time is not None
    if stored["let_go"]:
        run.released_at = run.end_time
    _credit(run, stored)
    yield run


def _run(key: JobKey, stored: _Document, shares: list[_Document]) -> Run:
    run, totals = Run(key), stored["run"]
    run.parts = [_part(share, _counts(share["totals"] or {})) for share in shares]
    run.node_user = next(filter(None, (share["seen"]["part"]["user"] for share in shares)), None)
    if listed := stored["listed"]:
        known = {name: value for name, value in listed.items() if name in ListedJob._fields}
        run.listed = ListedJob(**{**known, "nodes": tuple(listed["nodes"])})
    for name in ("start_time", "end_time", "saw_all_memory", "saw_all_rates", "cpu_efficiency"):
        setattr(run, name, totals[name])
    gpus = stored.get("gpus") or {}
    run.counts = _counts({**totals, "gpu_energy": gpus.get("energy")})
    run.highs = [{"memory_used_peak_bytes": totals["peak_memory"]}.get(it.name) for it in HIGHEST]
    memory = run.means[[total.name for total in MEANS].index("memory_used_mean_bytes")]
    memory.value, memory.seconds = stored["mean_memory"]["value"], stored["mean_memory"]["seconds"]
    run.peak_cpus.value, run.peak_cpus.duration = map(
        stored["peak_cpus"].get, ("value", "duration")
    )
    if gpus:
        run.gpus = GpuTotals()
        for name in ("most_held", "peak_memory", "polls", "blind_polls"):
            setattr(run.gpus, name, gpus[name])
        mean, found = run.gpus.mean_utilization, gpus["mean_utilization"]
        mean.value, mean.seconds = found["value"], found["seconds"]
        # The energy was the run's alone.
        if run.parts and gpus["energy"] is not None:
            at = list(_names()).index("gpu_energy")
            known_energy = sum(part.totals[at] or 0 for part in run.parts)
            rest = [gpus["energy"] - known_energy if n == at else None for n in range(len(COUNTED))]
            run.parts[0].carried = add_up((run.parts[0].carried, rest))
    allocation = run.allocation
    allocation.memory, allocation.gpus = totals["allocated_memory"], gpus.get("allocated")
    allocation.cpus = totals["allocated_cpus"]
    allocation.steps = allocation.shift = totals.get("clock_shift", 0)
    if stored["allocated_until"]:
        allocation.extend(stored["allocated_until"] - run.began, stored["allocated_until"])
        run.measured_cpu_seconds = allocation.cpu_seconds if run.cpu is not None else 0
    allocation.is_closed = bool(run.listed and run.listed.end_time)
    _restore_audit(run, stored["audit"])
    return run


def _restore_audit(run: Run, stored: _Document) -> None:
    audit = run.audit
    for name, old in (
        *((name, name) for name in ("closed_at", "best_held", "lines", "earlier_lines")),
        ("audited_cpu", "settled_cpu"),
        ("has_recorded_memory", "has_claimed_memory"),
    ):
        setattr(audit, name, stored.get(old, getattr(audit, name)))
    audit.verdicts = by_resource(stored["verdicts"]["cpu"], stored["verdicts"]["memory"])
    if claim := stored["claim"]:
        known = {name: value for name, value in claim.items() if name in AccountedUsage._fields}
        audit.accounted = AccountedUsage(**known)
        if audit.accounted.final and audit.accounted != AccountedUsage(final=True):
            audit.closing, audit.is_recorded = audit.accounted, True


def _credit(run: Run, stored: _Document) -> None:
    """That format credited each of a job's labels with all that the job had, or with nothing."""
    credited = {dimension for dimension, _, _ in stored["credited"]}
    run.credited_to = sum(1 << n for n, name in enumerate(metrics.DIMENSIONS) if name in credited)
    run.credited = run.counters if credited else NO_CREDIT


def _names() -> Iterator[str]:
    return (_COUNTS.get(total.name, "") for total in COUNTED)


def _counts(stored: _Document) -> list[float | None]:
    return [stored.get(name) for name in _names()]


def _part(share: _Document, totals: list[float | None]) -> PartHistory:
    seen, peaks = share["seen"], share["totals"] or {}
    reading = seen["part"]
    part = PartHistory(seen["node"], place_id(seen["machine"], reading["place"]))
    part.incarnation, part.skew = incarnation_id(reading["incarnation"]), share.get("skew", 0)
    part.node_start, part.node_alive_at = reading["start_time"], share["alive_at"]
    part.start_time = share.get("start_time", reading["start_time"])
    part.uptime, part.heard_at, part.read_at = seen["uptime"], share["heard_at"], share["heard_at"]
    if share["ended"]:
        ended = reading["end_time"] or seen["time"]
        part.uptime -= seen["time"] - ended
        part.end_time = part.heard_at = ended - part.skew
        part.is_final = bool(reading.get("final"))
        part.read_at = part.end_time if part.is_final else share["alive_at"] - part.skew
    part.counts = _counts(share)
    carried = [total and total - (last or 0) for total, last in zip(totals, part.counts)]
    part.carried = carried if any(carried) else NO_COUNTS
    part.peaks = [peaks.get(_PEAKS.get(name, "")) for name in PART_PEAKS]
    part.cpus, part.memory_limit = peaks.get("cpus"), peaks.get("memory_limit")
    return part
