"""One daemon's series, with only those counts that describe the same process."""

from __future__ import annotations

import ipaddress
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from rusage_exporter.controller import failover, metrics, rpcs
from rusage_exporter.controller.load import QUEUED
from rusage_exporter.daemons import sampler
from rusage_exporter.leak_report.prometheus import Grid, Key, Prometheus, Values
from rusage_exporter.schedulers import SCHEDULERS
from rusage_exporter.text import short_host

_SURVEY_POINTS = 500
_USUAL_POINTS, _MAX_POINTS = 2000, 20_000
_USUAL_STEP = 300


class Daemon(NamedTuple):
    """The fields are label names. An absent label is empty."""

    cluster: str
    instance: str
    scheduler: str
    daemon: str

    @property
    def kind(self) -> str:
        """Several of one kind on a host are told apart after a colon."""
        return self.daemon.partition(":")[0]


@dataclass
class History:
    """Every list has one entry for each time of the grid."""

    daemon: Daemon
    grid: Grid
    held: Values
    started: Values
    limit: Values
    standby: list[bool]
    versions: dict[str, Values] = field(default_factory=dict)
    jobs: Values | None = None
    calls_by_type: dict[str, Values] = field(default_factory=dict)
    calls_by_user: dict[str, Values] = field(default_factory=dict)
    available: Values = field(default_factory=list)  # What the daemon could still take.
    table_fill: Values = field(default_factory=list)
    backlog: Values = field(default_factory=list)  # Messages that wait for slurmdbd.
    scanned: Values = field(default_factory=list)  # When the heap was, with what was found:
    live: Values = field(default_factory=list)
    lost: Values = field(default_factory=list)
    lost_blocks: dict[Key, Values] = field(default_factory=dict)  # By size and type.
    notes: list[str] = field(default_factory=list)


def survey(
    prometheus: Prometheus, labels: Mapping[str, str], end: float, span: float
) -> list[History]:
    """A coarse look at the memory, starts and lost bytes of every daemon with these labels."""
    grid = Grid.ending(end, span, span / _SURVEY_POINTS)
    starts = prometheus.series(sampler.DAEMON_START.name, labels, Daemon._fields, grid)
    # A step may hold a restart, and a scan that found nothing after it.
    lost = prometheus.series(sampler.HEAP_LOST.name, labels, Daemon._fields, grid, "max")
    nothing: Values = [None] * grid.size
    return [
        History(
            daemon,
            grid,
            held,
            started=starts.get(daemon, nothing),
            limit=nothing,
            standby=[False] * grid.size,
            lost=lost.get(daemon, nothing),
        )
        for daemon, held in sorted(_held(prometheus, labels, grid).items())
        if any(value is not None for value in held)
    ]


def _detailed_grid(prometheus: Prometheus, surveyed: History) -> Grid:
    """Only where there are samples, so that an hour of history in a week is seen in detail."""
    coarse = surveyed.grid
    seen = [index for index, value in enumerate(surveyed.held) if value is not None]
    start, end = coarse.time(max(0, seen[0] - 1)), coarse.time(seen[-1])
    span = end - start
    if 0 < span < (coarse.end - coarse.start) / 10 and coarse.step > 1:
        for closer in survey(prometheus, surveyed.daemon._asdict(), end, span):
            return _detailed_grid(prometheus, closer)
    # A long range keeps a short step, or a life of six hours would be a handful of points.
    return Grid.ending(end, span, max(min(span / _USUAL_POINTS, _USUAL_STEP), span / _MAX_POINTS))


def load(prometheus: Prometheus, surveyed: History) -> History:
    return load_on(prometheus, surveyed.daemon, _detailed_grid(prometheus, surveyed))


def load_on(prometheus: Prometheus, daemon: Daemon, grid: Grid) -> History:
    own = daemon._asdict()
    host = {name: value for name, value in own.items() if name != "daemon"}
    nothing: Values = [None] * grid.size

    def single(metric: str, labels: Mapping[str, str]) -> Values:
        return prometheus.series(metric, labels, (), grid).get((), nothing)

    versions = prometheus.series(sampler.DAEMON_INFO.name, own, ("version",), grid)
    history = History(
        daemon,
        grid,
        held=_held(prometheus, own, grid).get(daemon, nothing),
        started=single(sampler.DAEMON_START.name, own),
        limit=single(sampler.DAEMON_LIMIT.name, own),
        standby=[False] * grid.size,
        versions={version: values for (version,), values in versions.items()},
        available=single(sampler.DAEMON_AVAILABLE.name, own),
        scanned=single(sampler.HEAP_SCAN_TIME.name, own),
    )
    if any(value is not None for value in history.scanned):
        history.live = single(sampler.HEAP_LIVE.name, own)
        history.lost = single(sampler.HEAP_LOST.name, own)
        history.lost_blocks = prometheus.series(
            sampler.HEAP_LOST_BLOCKS.name, own, ("size", "type"), grid
        )
    if daemon.kind in [each.daemons.holds_jobs for each in SCHEDULERS]:
        history.standby = _standby(single(failover.ACTIVE.name, host))
        history.table_fill = single(rpcs.FILL.name, {**host, "table": "type"})
        backlog = single(QUEUED.name, {**host, "queue": "dbd_agent"})
        history.backlog = _while_active(history, backlog)
        _add_counts(prometheus, history, host)
    else:
        history.notes.append("Job and RPC counts describe another daemon, and are not used.")
    return history


def _held(prometheus: Prometheus, labels: Mapping[str, str], grid: Grid) -> dict[Daemon, Values]:
    """Anonymous memory and swap: resident memory would fall as a leak is swapped out."""
    anon = prometheus.series(sampler.DAEMON_ANON.name, labels, Daemon._fields, grid)
    swap = prometheus.series(sampler.DAEMON_SWAP.name, labels, Daemon._fields, grid)
    return {
        Daemon(*key): _total([values, swap[key]]) if key in swap else values
        for key, values in anon.items()
    }


def _total(parts: Iterable[Values]) -> Values:
    """Unknown where any part is."""
    sums = (sum(math.nan if value is None else value for value in row) for row in zip(*parts))
    return [None if math.isnan(value) else value for value in sums]


def _standby(active: Values) -> list[bool]:
    """While the role is unknown, the last known one stands, or else the first."""
    role = next((value for value in active if value is not None), 1.0)
    standby = []
    for value in active:
        role = role if value is None else value
        standby.append(role == 0)
    return standby


def _while_active(history: History, values: Values) -> Values:
    return [None if idle else value for value, idle in zip(values, history.standby)]


def _add_counts(prometheus: Prometheus, history: History, host: Mapping[str, str]) -> None:
    grid, daemon = history.grid, history.daemon
    if any(history.standby):
        history.notes.append(
            "While this daemon was a backup, job and RPC counts described the active "
            "controller. They are not used for that time."
        )
    tables = [
        prometheus.series(metric, host, ("schedd", label), grid)
        for metric, label in (
            (metrics.SCHEDULER_JOBS.name, "state"),
            (rpcs.LOCAL_JOBS.name, "scheduler"),
            (rpcs.CALLS.name, "type"),
            (rpcs.USER_CALLS.name, "user"),
        )
    ]
    schedds = {schedd for table in tables for schedd, _ in table if schedd}
    shared = _has_twin(prometheus, history, host)
    schedd = _own_schedd(daemon, schedds, shared=shared)
    # Counts without a schedd's name are those of the host's one daemon, or of the whole pool.
    owners = {schedd} if shared or len(schedds) > 1 else {schedd, ""}

    def own(table: dict[Key, Values]) -> dict[str, Values]:
        return {
            name: _while_active(history, values)
            for (owner, name), values in table.items()
            if owner in owners
        }

    all_jobs, local_jobs, history.calls_by_type, history.calls_by_user = map(own, tables)
    jobs = local_jobs or all_jobs
    history.jobs = _total(jobs.values()) if jobs else None
    if any(tables) and not (jobs or history.calls_by_type):
        history.notes.append(
            "The host's job and RPC counts may describe another daemon, and are not used."
        )


def _has_twin(prometheus: Prometheus, history: History, host: Mapping[str, str]) -> bool:
    """Whether another of its kind ran beside it for longer than a restart's overlap."""
    name = history.daemon.daemon
    daemons = prometheus.series(sampler.DAEMON_ANON.name, host, ("daemon",), history.grid)
    seen = [index for index, value in enumerate(history.held) if value is not None]
    return any(
        sum(values[index] is not None for index in seen) > len(seen) / 10
        for (other,), values in daemons.items()
        if other != name and other.partition(":")[0] == history.daemon.kind
    )


def _own_schedd(daemon: Daemon, schedds: set[str], *, shared: bool) -> str | None:
    """A schedd is named HOST or NAME@HOST."""
    if len(schedds) == 1 and not shared:
        return min(schedds)
    host = _machine(daemon.instance.rpartition(":")[0] or daemon.instance)
    local = [name for name in schedds if _machine(name.rpartition("@")[2]) == host]
    if shared:
        wanted = daemon.daemon.partition(":")[2].lower()
        local = [name for name in local if name.rpartition("@")[0].lower() == wanted]
    return local[0] if len(local) == 1 else None


def _machine(host: str) -> str:
    try:
        return str(ipaddress.ip_address(host.strip("[]")))
    except ValueError:
        return short_host(host)
