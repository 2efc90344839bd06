"""A run as one row, and each of its parts as another: the stored format.

The column names are in users' files. An unknown column is ignored and a missing one keeps its
default, so one can be added freely. To change a meaning, raise the store's VERSION and migrate.
"""

from __future__ import annotations

import json
import math
import sys
from collections.abc import Iterable, Mapping, Sequence
from operator import attrgetter
from typing import Any

from rusage_exporter.controller import metrics
from rusage_exporter.controller.totals.audit_record import AGREES, VERDICTS, by_resource
from rusage_exporter.controller.totals.gpus import GpuTotals
from rusage_exporter.controller.totals.part import NO_COUNTS, PartHistory
from rusage_exporter.controller.totals.run import HIGHEST, MEANS, Run, info_labels
from rusage_exporter.resources import COUNTED, PART_PEAKS, JobKey
from rusage_exporter.schedulers.client import AccountedUsage, ListedJob
from rusage_exporter.schedulers.reports import Lines

Row = Mapping[str, Any]

# Columns that are one attribute each, by the attribute's path.
_RUN = {
    "start_time": "start_time",
    "end_time": "end_time",
    "elapsed": "allocation.elapsed",
    "allocated_cpus": "allocation.cpus",
    "allocated_memory_bytes": "allocation.memory",
    "allocated_gpus": "allocation.gpus",
    "allocated_cpu_seconds_total": "allocation.cpu_seconds",
    "allocated_gpu_seconds_total": "allocation.gpu_seconds",
    "measured_allocated_cpu_seconds_total": "measured_cpu_seconds",
    "allocated_memory_byte_seconds_total": "allocated_byte_seconds",
    "memory_used_byte_seconds_total": "used_byte_seconds",
    "cpu_efficiency_ratio": "cpu_efficiency",
    "peak_used_cpus": "peak_cpus.value",
    "cpu_peak_duration_seconds": "peak_cpus.duration",
    "is_incomplete": "is_incomplete",
    "saw_all_memory": "saw_all_memory",
    "saw_all_rates": "saw_all_rates",
    "has_final_allocation": "allocation.is_closed",
    "has_record": "audit.is_recorded",
    "has_recorded_memory": "audit.has_recorded_memory",
    "memory_held_bytes": "audit.best_held",
    "credited_to": "credited_to",
    "is_wait_counted": "is_wait_counted",
    "is_end_counted": "is_end_counted",
}
# What only a run that is still open needs.
_OPEN_RUN = {
    "mentioned_at": "mentioned_at",
    "measured_at": "measured_at",
    "closed_at": "audit.closed_at",
    "audited_cpu_seconds": "audit.audited_cpu",
    "was_settled": "was_settled",
    "has_news": "has_news",
    "idle_seconds": "idleness.seconds",
    "idle_cpu_seconds": "idleness.cpu",
    "idle_read_at": "idleness.read_at",
}
# A settled run has these only if its scheduler has not said when it ended.
_UNTIL = {"released_at": "released_at", "confirmed_at": "allocation.confirmed_at"}
# Those that are seldom anything but 0. They are in the JSON of the column `more`.
_SELDOM = ("is_suspended", "paused", "steps", "shift")
_GPUS = {
    "gpus": "most_held",
    "gpu_memory_used_peak_bytes": "peak_memory",
    "gpu_utilization_mean_ratio": "mean_utilization.value",
    "gpu_utilization_seconds": "mean_utilization.seconds",
    "gpu_polls": "polls",
    "gpu_blind_polls": "blind_polls",
    "measured_allocated_gpu_seconds_total": "measured_seconds",
    "busy_gpu_seconds_total": "busy_seconds",
}
_LISTED_TEXT = ("account", "partition", "array_id", "het_id", "qos", "reason")
_LISTED_NUMBERS = ("time_limit", "wait")
_ACCOUNTED = {
    "accounted_cpu_seconds": "cpu",
    "accounted_memory_bytes": "memory",
    "accounted_memory_ceiling_bytes": "memory_ceiling",
    "accounted_is_final": "final",
    "accounted_has_zero_step": "has_zero_step",
    "accounted_is_sample": "is_sample",
    "accounted_covers_more": "covers_more",
}
# Nearly all runs agree, and empty text takes no room.
_STORED_VERDICTS = {verdict: "" if verdict == AGREES else verdict for verdict in VERDICTS}
_PART = (
    *("incarnation", "node_start", "uptime", "end_time", "is_final", "has_vanished", "lost"),
    *("skew", "cpus", "memory_limit", "node_alive_at"),
)
# Each is stored as its distance from a time that it mostly equals, since 0 takes no room.
_PART_TIMES = ("started_after", "heard_before", "read_before")
_COUNTS = [total.name for total in COUNTED]

_TEXT = {
    *("scheduler", "jobid", "schedd", "user", *_LISTED_TEXT, "outcome", "node"),
    *("cpu_verdict", "memory_verdict", "more", "carried", "dimension", "label"),
}
SETTLED_COLUMNS = (
    *("id", "scheduler", "jobid", "schedd", "user", *_LISTED_TEXT, *_LISTED_NUMBERS, "outcome"),
    *("allocated_nodes", "has_listed_end", "noticed_at", "cpu_verdict", "memory_verdict", "more"),
    *_RUN,
    *_UNTIL,
    *(total.name for total in (*COUNTED, *HIGHEST)),
    *(name for total in MEANS for name in (total.name, f"{total.name}_seconds")),
    *_ACCOUNTED,
    *_GPUS,
)
OPEN_COLUMNS = (*SETTLED_COLUMNS, *_OPEN_RUN)
PART_COLUMNS = (
    *("run", "position", "place", "node", "carried", *_PART, *_PART_TIMES, *PART_PEAKS),
    *_COUNTS,
)
GROUP_COLUMNS = ("scheduler", "dimension", "label", "active_at", *metrics.GROUP_COUNTERS)

_of_run, _of_open_run, _of_gpus, _of_accounted = (
    attrgetter(*table.values()) for table in (_RUN, _OPEN_RUN, _GPUS, _ACCOUNTED)
)
_of_listed, _of_part = attrgetter(*_LISTED_TEXT, *_LISTED_NUMBERS), attrgetter(*_PART)
_seldom_of = attrgetter(*_SELDOM)
_NOT_LISTED = ListedJob(running=False)
_NO_TIMES = (None,) * len(_UNTIL)
_NO_GPUS, _NOT_ACCOUNTED = (None,) * len(_GPUS), (None,) * len(_ACCOUNTED)


def type_of(column: str) -> str:
    return "TEXT" if column in _TEXT else "NUMERIC"


def of_run(row_id: int, run: Run, *, is_open: bool) -> tuple[object, ...]:
    listed, audit = run.listed or _NOT_LISTED, run.audit
    accounted, has_end = audit.accounted, listed.end_time is not None
    means: list[float | None] = []
    for mean in run.means:
        means += (mean.value, mean.seconds if is_open else round(mean.seconds))
    return (
        row_id,
        *run.key,
        listed.user or run.node_user,
        *_of_listed(listed),
        run.outcome,
        len(listed.nodes) if run.listed else None,
        has_end,
        run.noticed_at if is_open or run.noticed_at is None else int(run.noticed_at),
        *(map(_STORED_VERDICTS.get, audit.verdicts.values()) if accounted else (None, None)),
        _more(run),
        *_of_run(run),
        *((run.released_at, run.allocation.confirmed_at) if is_open or not has_end else _NO_TIMES),
        *run.counts,
        *run.highs,
        *means,
        *(_of_accounted(accounted) if accounted else _NOT_ACCOUNTED),
        *(_of_gpus(run.gpus) if run.gpus else _NO_GPUS),
        *(_of_open_run(run) if is_open else ()),
    )


def _more(run: Run) -> str | None:
    more: dict[str, object] = {}
    audit, nodes, parts = run.audit, run.nodes, run.parts
    if any(seldom := _seldom_of(run.allocation)):
        more.update({name: value for name, value in zip(_SELDOM, seldom) if value})
    if run.listed:
        is_plain = len(nodes) == len(parts) == 1 and nodes[0] == parts[0].node
        if not is_plain and sorted(nodes) != sorted({part.node for part in parts}):
            more["nodes"] = nodes
        if run.listed.start_time is None:
            more["lacks_listed_start"] = True
    if run.credited != run.counters:
        more["credited"] = run.credited and dict(zip(metrics.GROUP_COUNTERS, run.credited))
    if run.unheard:
        more["unheard"] = run.unheard
    if audit.lines or audit.earlier_lines:
        more["lines"], more["earlier_lines"] = audit.lines, audit.earlier_lines
    if audit.closing is not None and audit.accounted is None:
        more["takes_no_record"] = True
    return json.dumps(more, separators=(",", ":")) if more else None


def of_parts(row_id: int, run: Run) -> list[tuple[object, ...]]:
    """A run's only part has the run's counters, which are not stored twice."""
    found = []
    for position, part in enumerate(run.parts):
        end, totals = part.end_time or part.node_alive_at, part.totals
        found.append(
            (
                row_id,
                position,
                part.place,
                part.node,
                None if part.carried is NO_COUNTS else _by_name(part.carried),
                *_of_part(part),
                part.start_time - part.node_start,
                end - part.heard_at,
                end - part.read_at,
                *part.peaks,
                *(NO_COUNTS if len(run.parts) == 1 and totals == run.counts else totals),
            )
        )
    return found


def _by_name(counts: Sequence[float | None]) -> str:
    return json.dumps({total.name: it for total, it in zip(COUNTED, counts) if it is not None})


def to_run(row: Row, parts: Iterable[Row]) -> Run:
    """Raises ValueError if a row is damaged."""
    try:
        own, found = checked(row), list(map(checked, parts))
        if len(found) == 1 and found[0].keys().isdisjoint(_COUNTS):
            found[0].update({name: own[name] for name in _COUNTS if name in own})
        return _to_run(own, list(map(_to_part, found)))
    except (KeyError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        raise ValueError(f"it lacks or garbles {error}") from error


def check(run: Run, *, is_open: bool) -> None:
    """Raises ValueError if its rows could not be read back."""
    own = dict(zip(OPEN_COLUMNS, of_run(0, run, is_open=is_open)))
    to_run(own, [dict(zip(PART_COLUMNS, part)) for part in of_parts(0, run)])


def checked(row: Row) -> dict[str, Any]:
    """The columns that have a value. SQLite lets any column hold anything."""
    values = {}
    for name in row.keys():  # noqa: SIM118 (iterating an sqlite3.Row gives its values)
        if (value := row[name]) is not None and name in _KNOWN:
            try:
                values[name] = text(value) if name in _TEXT else number(value)
            except TypeError:
                raise ValueError(f"its {name} is not of the column's type") from None
    return values


def number(value: object) -> float:
    if not isinstance(value, (int, float)) or not -math.inf < value < math.inf:
        raise TypeError("a number")
    return value


def text(value: object) -> str:
    """One copy for all the runs that have this name."""
    if not isinstance(value, str):
        raise TypeError("a name")
    return sys.intern(value)


def numbers_by_name(found: Row) -> dict[str, float]:
    return {name: number(value) for name, value in found.items() if value is not None}


def _lines(found: Row) -> Lines:
    return {
        host: [None if it is None else number(it) for it in (cpu, memory)]
        for host, (cpu, memory) in found.items()
    }


_KNOWN = {*OPEN_COLUMNS, *PART_COLUMNS, *GROUP_COLUMNS}


def _set(target: object, paths: Mapping[str, str], row: Row) -> None:
    for column, path in paths.items():
        if column in row:
            owner, _, name = path.rpartition(".")
            holder = getattr(target, owner) if owner else target
            is_flag = isinstance(getattr(holder, name), bool)
            setattr(holder, name, bool(row[column]) if is_flag else row[column])


def _to_run(row: Row, parts: Sequence[PartHistory]) -> Run:
    run = Run(JobKey(row["scheduler"], row["jobid"], row["schedd"]))
    more = json.loads(row.get("more", "{}"))
    run.parts, run.node_user, run.noticed_at = tuple(parts), row.get("user"), row.get("noticed_at")
    _set(run, _RUN, row)
    _set(run, _UNTIL, row)
    seldom = {name: number(more[name]) for name in _SELDOM if name in more}
    _set(run.allocation, {name: name for name in _SELDOM}, seldom)
    if "allocated_nodes" in row:
        nodes = more.get("nodes", dict.fromkeys(part.node for part in parts))
        names = ("user", "outcome", *_LISTED_TEXT, *_LISTED_NUMBERS)
        facts: dict[str, Any] = {name: row.get(name) for name in names}
        run.listed = ListedJob(
            running=run.end_time is None,
            nodes=tuple(map(text, nodes)),
            start_time=None if more.get("lacks_listed_start") else run.start_time,
            end_time=run.end_time if row.get("has_listed_end") else None,
            **facts,
        )
    run.counts = [row.get(total.name) for total in COUNTED]
    run.highs = [row.get(total.name) for total in HIGHEST]
    for total, mean in zip(MEANS, run.means):
        mean.value, mean.seconds = row.get(total.name), row.get(f"{total.name}_seconds", 0)
    if "gpu_polls" in row:
        run.gpus = GpuTotals()
        _set(run.gpus, _GPUS, row)
    _restore_audit(run, row, more)
    if "mentioned_at" in row:
        _set(run, _OPEN_RUN, row)
    else:
        _restore_settled(run, row)
    # Without news it is not measured again, which is when its labels are fixed.
    if run.listed or (run.user and not run.has_news):
        run.info = info_labels(run.labels, run.listed.array_id if run.listed else None)
    if "unheard" in more:
        run.unheard = numbers_by_name(more["unheard"])
    run.credited = run.counters
    if "credited" in more:
        credited = more["credited"]
        run.credited = None
        if credited is not None:
            run.credited = tuple(map(numbers_by_name(credited).get, metrics.GROUP_COUNTERS))
    return run


def _restore_audit(run: Run, row: Row, more: Row) -> None:
    audit = run.audit
    if "lines" in more:
        audit.lines, audit.earlier_lines = _lines(more["lines"]), _lines(more["earlier_lines"])
    if more.get("takes_no_record"):
        audit.closing = AccountedUsage(final=True)
    if "cpu_verdict" in row:
        verdicts = row["cpu_verdict"] or AGREES, row["memory_verdict"] or AGREES
        if not set(verdicts) <= set(VERDICTS):
            raise ValueError("its verdicts are unknown")
        audit.verdicts = by_resource(*verdicts)
        figures = {name: row[column] for column, name in _ACCOUNTED.items() if column in row}
        audit.accounted = AccountedUsage(**figures, outcome=row.get("outcome"))
        if audit.is_recorded and audit.accounted.final:
            audit.closing = audit.accounted


def _restore_settled(run: Run, row: Row) -> None:
    if run.end_time is None:
        raise KeyError("end_time")
    run.row, run.was_settled, run.has_news = row["id"], True, False
    run.mentioned_at = run.measured_at = row["noticed_at"]
    if run.listed and run.listed.end_time is not None:
        run.released_at = run.allocation.confirmed_at = run.known_until(0)
    run.audit.closed_at = run.noticed_at if run.audit.closing else None


def _to_part(row: Row) -> PartHistory:
    part = PartHistory(row["node"], row["place"])
    _set(part, {name: name for name in _PART}, row)
    end = part.end_time or part.node_alive_at
    part.start_time = part.node_start + row["started_after"]
    part.heard_at, part.read_at = end - row["heard_before"], end - row["read_before"]
    part.peaks = [row.get(name) for name in PART_PEAKS]
    part.counts = [row.get(total.name) for total in COUNTED]
    if "carried" in row:
        carried = numbers_by_name(json.loads(row["carried"]))
        part.carried = [carried.get(total.name) for total in COUNTED]
        part.counts = [
            total if total is None or not before else round(total - before, 6)
            for total, before in zip(part.counts, part.carried)
        ]
    return part
