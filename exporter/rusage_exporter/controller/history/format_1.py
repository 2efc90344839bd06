"""Reads format 1, in which each job was one JSON document with all its runs' counters."""

from __future__ import annotations

import json
import sqlite3
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from rusage_exporter.controller import metrics
from rusage_exporter.controller.history import facts, rows, tables
from rusage_exporter.controller.totals.audit_record import by_resource
from rusage_exporter.controller.totals.gpus import GpuTotals
from rusage_exporter.controller.totals.groups import Group, GroupKey
from rusage_exporter.controller.totals.job import Job
from rusage_exporter.controller.totals.ledger import Ledger
from rusage_exporter.controller.totals.part import (
    NO_COUNTS,
    PartHistory,
    add_up,
)
from rusage_exporter.controller.totals.run import HIGHEST, MEANS, Run
from rusage_exporter.health import Reason, SourceError
from rusage_exporter.packed_reply import boot_of, incarnation_ids, place_ids
from rusage_exporter.resources import COUNTED, PART_PEAKS, JobKey
from rusage_exporter.schedulers.client import AccountedUsage, ListedJob
from rusage_exporter.text import valid_text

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
_Query = Callable[[str], Iterable[sqlite3.Row]]
_BAD_ROW = (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError)


def copy(old: _Query, db: sqlite3.Connection, note: facts.Note) -> int:
    """Gives the number of rows that could not be read. Each costs only itself."""
    ledger, now = Ledger(), time.time()
    bad_rows = _copy_counters(old, ledger, note)
    settled: list[Run] = []
    last_poll = 0.0
    # By the index, since sorting the records would take as much room again.
    query = "SELECT key, tracked, updated, record FROM jobs ORDER BY tracked, updated"
    for name, tracked, updated, record in old(query):
        key = None
        try:
            key = JobKey(*(valid_text(rows.text(it)) for it in json.loads(name)))
            *earlier, run = _runs(key, json.loads(record), tracked=bool(tracked))
            # It is the time of the save for a job that ran, and else its end. A job that was
            # being requeued has an end in the future.
            heard_at = max([run.mentioned_at, updated if rows.number(updated) <= now else 0])
            run.mentioned_at = run.measured_at = heard_at or now
            run.noticed_at = run.end_time and min(run.end_time, now)
            for each in (*earlier, run):
                rows.check(each, is_open=each is run and bool(tracked))
        except _BAD_ROW as error:
            bad_rows += 1
            note(SourceError(Reason.MALFORMED, f"{name} of format 1 is unreadable: {error!r}"))
            if key is not None and tracked:
                ledger.unreadable.add(key)
            continue
        last_poll = max(last_poll, heard_at)
        settled += earlier
        (ledger.jobs.setdefault(key, Job(key)).runs if tracked else settled).append(run)
        if len(settled) >= _BATCH:
            tables.add_runs(db, settled)
            settled = []
    tables.add_runs(db, settled)
    # That release counted nothing from the accounting, and kept no ended parts on the nodes.
    ledger.began_at = ledger.polled_at = last_poll or None
    tables.save_open(db, ledger)
    return bad_rows


def _copy_counters(old: _Query, ledger: Ledger, note: facts.Note) -> int:
    bad_rows = 0
    for series, value in old("SELECT series, value FROM counters"):
        try:
            *names, suffix = (valid_text(rows.text(it)) for it in json.loads(series))
            key, amount = GroupKey(*names), float(rows.number(value))
        except _BAD_ROW as error:
            bad_rows += 1
            note(SourceError(Reason.MALFORMED, f"a counter of format 1 is unreadable: {error!r}"))
            continue
        group = ledger.groups.groups.setdefault(key, Group(active_at=time.time()))
        amounts = [amount if name == suffix else None for name in metrics.GROUP_COUNTERS]
        group.counters = add_up((group.counters, amounts))
    return bad_rows


def _runs(key: JobKey, stored: _Document, *, tracked: bool) -> Iterator[Run]:
    shares = stored["shares"]
    if outdated := [share for share in shares if _is_outdated(share)]:
        yield _earlier_run(key, outdated)
    run = _run(key, stored, [share for share in shares if not _is_outdated(share)])
    run.mentioned_at = max([share["heard_at"] for share in shares], default=0.0)
    if run.end_time is None and not tracked:
        run.end_time = max([run.start_time or 0, run.mentioned_at, stored["allocated_until"]])
        run.is_incomplete = True
    run.was_settled = run.end_time is not None
    if stored["let_go"]:
        run.released_at = run.end_time
    # To measure it again would replace the figures that its user has been shown.
    run.has_news = not (run.end_time and run.user and all(part.end_time for part in run.parts))
    _credit(run, stored)
    yield run


def _is_outdated(share: _Document) -> bool:
    return bool(share["outdated"]) and not share["totals"]


def _earlier_run(key: JobKey, shares: list[_Document]) -> Run:
    """What is left of earlier runs is their cgroups, which nodes may still show."""
    run = Run(key)
    run.parts = [_part(share, _counts(share)) for share in shares]
    run.start_time = min(part.start_time for part in run.parts)
    run.end_time = run.noticed_at = max(part.heard_at for part in run.parts)
    run.counts = add_up([part.totals for part in run.parts])
    run.node_user, run.is_incomplete = shares[0]["seen"]["part"]["user"], True
    # Its allocation has been counted, and how much that was is lost. Neither its nodes nor the
    # accounting may add it again.
    run.allocation.extend(run.end_time - run.start_time, run.end_time)
    run.allocation.is_closed, run.audit.closing = True, AccountedUsage(final=True)
    run.credited, run.credited_to = run.counters, 2 ** len(metrics.DIMENSIONS) - 1
    return run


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
            if rest := round(gpus["energy"] - known_energy, 6):
                amounts = [rest if index == at else None for index in range(len(COUNTED))]
                run.parts[0].carried = add_up((run.parts[0].carried, amounts))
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
    """That format credited each of a job's labels, once it was known, with all of its runs."""
    credited = {(dimension, name): amount for dimension, name, amount in stored["credited"]}
    for bit, dimension in enumerate(metrics.DIMENSIONS):
        if all(credited.get((dimension, n), 0) >= it for n, it in stored["lifetime"].items()):
            run.credited_to |= 1 << bit
    # The counters that it lacked begin here too. They must not jump by a run's whole past.
    run.credited = run.counters


def _names() -> Iterator[str]:
    return (_COUNTS.get(total.name, "") for total in COUNTED)


def _counts(stored: _Document) -> list[float | None]:
    return [stored.get(name) for name in _names()]


def _part(share: _Document, totals: list[float | None]) -> PartHistory:
    seen, peaks = share["seen"], share["totals"] or {}
    reading = seen["part"]
    machine, place = valid_text(seen["machine"]), valid_text(reading["place"])
    part = PartHistory(seen["node"], place_ids(boot_of(machine), [place])[0])
    (part.incarnation,) = incarnation_ids([reading["incarnation"]])
    part.skew = share.get("skew", 0)
    part.node_start, part.node_alive_at = reading["start_time"], share["alive_at"]
    part.start_time = share.get("start_time", reading["start_time"])
    part.uptime, part.heard_at, part.read_at = seen["uptime"], share["heard_at"], share["heard_at"]
    if share["ended"]:
        ended = reading["end_time"] or seen["time"]
        part.uptime -= seen["time"] - ended
        part.end_time = part.heard_at = ended - part.skew
        part.is_final, part.has_vanished = bool(reading.get("final")), not reading["end_time"]
        part.read_at = part.end_time if part.is_final else share["alive_at"] - part.skew
    part.counts = _counts(share)
    carried = [
        None if total is None else round(total - (last or 0), 6) or None
        for total, last in zip(totals, part.counts)
    ]
    part.carried = carried if any(carried) else NO_COUNTS
    part.peaks = [peaks.get(_PEAKS.get(name, "")) for name in PART_PEAKS]
    part.cpus, part.memory_limit = peaks.get("cpus"), peaks.get("memory_limit")
    return part
