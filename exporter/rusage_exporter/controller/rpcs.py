"""A scheduler's statistics of RPCs: read at most once a minute, and made into counters."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from rusage_exporter.config.settings import Settings
from rusage_exporter.controller import load
from rusage_exporter.health import Source
from rusage_exporter.metric import Metric
from rusage_exporter.schedulers.client import (
    BY_TYPE,
    BY_USER,
    Calls,
    RpcTable,
    Statistics,
    StatisticsReader,
)
from rusage_exporter.state import State
from rusage_exporter.web.exposition import Sample


def _scheduler(suffix: str, meaning: str, *labels: str) -> Metric:
    return Metric(
        f"rusage_scheduler_{suffix}", meaning, ("scheduler", *labels), is_private=BY_USER in labels
    )


RPCS = (
    CALLS := _scheduler(
        "rpcs_total", "Requests handled since this exporter began to count.", "schedd", "type"
    ),
    SECONDS := _scheduler(
        "rpc_seconds_total", "Time spent on requests of that type.", "schedd", "type"
    ),
    USER_CALLS := _scheduler("user_rpcs_total", "Slurm's requests by who sent them.", "user"),
    USER_SECONDS := _scheduler(
        "user_rpc_seconds_total", "Time spent on that user's requests.", "user"
    ),
    FILL := _scheduler(
        "rpc_table_fill_ratio",
        "How full slurmctld's table of types or users is. At 1, newcomers are not recorded.",
        "table",
    ),
    LOCAL_JOBS := _scheduler(
        "local_jobs", "Jobs in the memory of a schedd on this host.", "schedd"
    ),
)


_WRAP = 2**32
# Far beyond any controller. A larger step is another process's total, and not a minute's work.
_MAX_CALLS_PER_SECOND = 50_000
_MIN_INTERVAL = 60
# How long a name's series outlast its row.
_ROW_KEPT_SECONDS = 3600
# Calls that waited longer for a scrape would make a spike when it came.
_MAX_HOLD_SECONDS = 300


@dataclass
class _RpcSeries:
    created: float
    seen: float
    calls: float = 0
    seconds: float | None = None
    # increase() cannot see a series' first value, so a new one stays at 0 until it is scraped.
    held: bool = True
    scraped: bool = False


class RpcCounters:
    """Counters that only rise, made of a daemon's table that is cleared, wraps and gains rows."""

    def __init__(self, *, from_zero: bool = True) -> None:
        """Starting from the daemon's totals would make each start of the exporter a spike."""
        self._from_zero = from_zero
        self._series: dict[str, _RpcSeries] = {}
        self._rows: dict[str, Calls] = {}
        self._since: float | None = None
        self._read_at: float | None = None

    def may_be_anothers(self, table: RpcTable) -> bool:
        """Whether another process may have sent it than sent the last."""
        return self._read_at is not None and table.since != self._since

    def update(self, table: RpcTable, now: float) -> None:
        """`now` is on the monotonic clock."""
        for series in self._series.values():
            if series.scraped or now - series.created >= _MAX_HOLD_SECONDS:
                series.held = False
        gains = self._gains(table, now)
        for key, row in table.rows.items():
            series = self._series.setdefault(row.name, _RpcSeries(now, now, held=self._from_zero))
            gain = gains.get(key, Calls(row.name, 0, 0))
            series.seen = now
            series.calls += gain.calls
            if row.seconds is not None:
                series.seconds = (series.seconds or 0) + (gain.seconds or 0)
        self._series = {n: s for n, s in self._series.items() if now - s.seen <= _ROW_KEPT_SECONDS}
        # Unless the table may have been cleared, a missing row was only unreadable.
        kept = self._rows if table.since is not None and table.since == self._since else {}
        self._rows = {
            **{k: row for k, row in kept.items() if row.name in self._series},
            **table.rows,
        }
        self._since, self._read_at = table.since, now

    def scrape(self) -> list[tuple[str, float, float | None]]:
        """Each name, its calls and its seconds."""
        shown: list[tuple[str, float, float | None]] = []
        for name, series in sorted(self._series.items()):
            series.scraped = True
            seconds = series.seconds and (0 if series.held else round(series.seconds, 6))
            shown.append((name, 0 if series.held else series.calls, seconds))
        return shown

    def _gains(self, table: RpcTable, now: float) -> Mapping[str, Calls]:
        """What each row has gained. One whose gain cannot be known is left out."""
        if self._read_at is None:
            return {} if self._from_zero else table.rows
        if table.since is not None and self._since is not None and table.since < self._since:
            return {}  # another controller's tables, which it has had for longer
        most = _MAX_CALLS_PER_SECOND * max(now - self._read_at, _MIN_INTERVAL)
        # Slurm's time also moves at midnight, when these tables are left alone.
        may_be_cleared = table.since is None or table.since != self._since
        fallen = sum(_has_fallen(old, table.rows.get(key)) for key, old in self._rows.items())
        before = {} if may_be_cleared and 2 * fallen > len(self._rows) else self._rows
        gains = {}
        for key, row in table.rows.items():
            old = before.get(key)
            if old is None or (may_be_cleared and _has_fallen(old, row)):
                gains[key] = row
            elif not _has_fallen(old, row):
                seconds = None if None in (row.seconds, old.seconds) else _longer(old, row)
                gains[key] = Calls(row.name, (row.calls - old.calls) % _WRAP, seconds)
        return {key: gain for key, gain in gains.items() if gain.calls <= most}


def _longer(old: Calls, new: Calls) -> float:
    return (new.seconds or 0) - (old.seconds or 0)


def _has_fallen(old: Calls, new: Calls | None) -> bool:
    """A count that wraps has not fallen: it was near its top, and its time has gone on rising."""
    if new is None or (new.seconds is not None and _longer(old, new) < 0):
        return True
    return new.calls < old.calls and not _WRAP / 2 < old.calls - new.calls < _WRAP


# The least time between two askings, failed ones included.
BUDGET_SECONDS = 60.0
# How long the counters of a schedd that no longer answers wait for it.
_KEPT_SECONDS = 6 * 3600
_METRICS = {
    BY_TYPE: (CALLS, SECONDS),
    BY_USER: (USER_CALLS, USER_SECONDS),
}


class _Counts:
    """It outlives a reload, which neither clears the counters nor buys an earlier asking."""

    def __init__(self) -> None:
        self.due = -math.inf
        self.latest = Statistics()
        # By schedd, and by BY_TYPE or BY_USER.
        self.counters: dict[tuple[str, str], RpcCounters] = {}
        self.answered_at: dict[tuple[str, str], float] = {}
        self.lock = threading.Lock()


class RpcCollector:
    def __init__(
        self,
        scheduler: str,
        reader: StatisticsReader,
        settings: Settings,
        state: State,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.source = state.keep(Source, reader.source)
        self._counts = state.keep(_Counts, per=reader.source)
        self._scheduler = scheduler
        self._read = reader.read
        # A single printout has no rate to spoil, and zeros would say nothing.
        self._from_zero = not settings.once
        self._clock = clock

    def collect(self, is_still_in_charge: Callable[[], bool] = lambda: True) -> None:
        """After a failover the same command answers from another host, before any poll shows it."""
        if self._clock() < self._counts.due:
            return
        self._counts.due = self._clock() + BUDGET_SECONDS
        with self.source.attempt():
            statistics = Statistics()
            try:
                answer = self._read()
                if self._may_be_anothers(answer) and not is_still_in_charge():
                    return
                statistics = answer
            finally:
                self._take(statistics)
            statistics.count_errors(self.source)

    def stand_by(self) -> None:
        """What is asked meanwhile is for the exporter that is in charge to count."""
        with self._counts.lock:
            self._counts.latest = Statistics()
            self._counts.counters, self._counts.answered_at = {}, {}

    def samples(self) -> list[Sample]:
        """Of the tables that answered last time. The others' values are unknown."""
        samples: list[Sample] = []
        own = {"scheduler": self._scheduler}
        with self._counts.lock:
            for (schedd, kind), table in self._counts.latest.tables.items():
                samples.append((FILL, {**own, "table": kind}, table.fill))
                counters = self._counts.counters.get((schedd, kind))
                for name, *values in counters.scrape() if counters else ():
                    labels = {**own, "schedd": schedd, kind: name}
                    samples += ((m, labels, value) for m, value in zip(_METRICS[kind], values))
            for schedd, jobs in self._counts.latest.local_jobs.items():
                samples.append((LOCAL_JOBS, {**own, "schedd": schedd}, jobs))
            samples += load.samples(self._scheduler, self._counts.latest.load)
        return samples

    def _may_be_anothers(self, statistics: Statistics) -> bool:
        return any(
            key in self._counts.counters and self._counts.counters[key].may_be_anothers(table)
            for key, table in statistics.tables.items()
        )

    def _take(self, statistics: Statistics) -> None:
        now = self._clock()
        with self._counts.lock:
            self._counts.latest = statistics
            for key, table in statistics.tables.items():
                new = RpcCounters(from_zero=self._from_zero)
                self._counts.counters.setdefault(key, new).update(table, now)
                self._counts.answered_at[key] = now
            for key, when in list(self._counts.answered_at.items()):
                if now - when > _KEPT_SECONDS:
                    del self._counts.counters[key], self._counts.answered_at[key]
