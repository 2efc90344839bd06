"""Reads a scheduler's statistics of RPCs, at most once a minute."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Callable

from rusage_exporter.controller import rpc_metrics
from rusage_exporter.controller.rpc_counters import RpcCounters
from rusage_exporter.health import Source
from rusage_exporter.schedulers.controllers import BY_TYPE, BY_USER, Statistics, StatisticsReader
from rusage_exporter.settings import Settings
from rusage_exporter.web.exposition import Sample

# The least time between two askings, failed ones included.
BUDGET_SECONDS = 60.0
# How long the counters of a schedd that no longer answers wait for it.
_KEPT_SECONDS = 6 * 3600
_METRICS = {
    BY_TYPE: (rpc_metrics.CALLS, rpc_metrics.SECONDS),
    BY_USER: (rpc_metrics.USER_CALLS, rpc_metrics.USER_SECONDS),
}


class RpcCollector:
    def __init__(
        self,
        scheduler: str,
        reader: StatisticsReader,
        settings: Settings,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.source = Source(reader.source)
        self.source.hide_users = settings.hide_users
        self._scheduler = scheduler
        self._read = reader.read
        self._settings = settings
        self._clock = clock
        self._due = -math.inf
        self._latest = Statistics()
        self._counters: dict[tuple[str, str], RpcCounters] = {}
        self._answered_at: dict[tuple[str, str], float] = {}
        self._lock = threading.Lock()

    def collect(self, is_still_in_charge: Callable[[], bool] = lambda: True) -> None:
        """After a failover the same command answers from another host, before any poll shows it."""
        if self._clock() < self._due:
            return
        self._due = self._clock() + BUDGET_SECONDS
        with self.source.attempt():
            statistics = Statistics()
            try:
                answer = self._read()
                if self._may_be_anothers(answer) and not is_still_in_charge():
                    return
                statistics = answer
            finally:
                self._take(statistics)
            for error in (*statistics.skipped, *statistics.failures[1:]):
                self.source.count(error)
            if statistics.failures:
                raise statistics.failures[0]

    def take_over(self, previous: RpcCollector) -> None:
        """A reload neither clears the counters nor buys an earlier asking."""
        hide_users = self._settings.hide_users
        self.source, self._due, self._latest = previous.source, previous._due, previous._latest
        self.source.hide_users = hide_users
        for key, counters in previous._counters.items():
            if not (hide_users and key[1] == BY_USER):
                self._counters[key], self._answered_at[key] = counters, previous._answered_at[key]

    def stand_by(self) -> None:
        """What is asked meanwhile is for the exporter that is in charge to count."""
        with self._lock:
            self._latest, self._counters, self._answered_at = Statistics(), {}, {}

    def samples(self) -> list[Sample]:
        """Of the tables that answered last time. The others' values are unknown."""
        samples: list[Sample] = []
        own = {"scheduler": self._scheduler}
        with self._lock:
            for (schedd, kind), table in self._latest.tables.items():
                samples.append((rpc_metrics.FILL, {**own, "table": kind}, table.fill))
                counters = self._counters.get((schedd, kind))
                for name, *values in counters.scrape() if counters else ():
                    labels = {**own, "schedd": schedd, kind: name}
                    samples += ((m, labels, value) for m, value in zip(_METRICS[kind], values))
            for schedd, jobs in self._latest.local_jobs.items():
                samples.append((rpc_metrics.LOCAL_JOBS, {**own, "schedd": schedd}, jobs))
        return samples

    def _may_be_anothers(self, statistics: Statistics) -> bool:
        return any(
            key in self._counters and self._counters[key].may_be_anothers(table)
            for key, table in statistics.tables.items()
        )

    def _take(self, statistics: Statistics) -> None:
        now = self._clock()
        with self._lock:
            self._latest = statistics
            for key, table in statistics.tables.items():
                if not (self._settings.hide_users and key[1] == BY_USER):
                    # A single printout has no rate to spoil, and zeros would say nothing.
                    new = RpcCounters(from_zero=not self._settings.once)
                    self._counters.setdefault(key, new).update(table, now)
                    self._answered_at[key] = now
            for key, when in list(self._answered_at.items()):
                if now - when > _KEPT_SECONDS:
                    del self._counters[key], self._answered_at[key]
