"""Chooses the jobs that get series of their own, and writes all that a poll publishes."""

from __future__ import annotations

import heapq
from collections import Counter
from collections.abc import Container, Iterable, Sequence
from operator import attrgetter

from rusage_exporter.controller import metrics
from rusage_exporter.controller.totals.ledger import Ledger, Lingering, shown_values
from rusage_exporter.controller.totals.run import Run
from rusage_exporter.resources import COUNTED, JobKey
from rusage_exporter.web.exposition import Family, Format, Sample, SeriesTable, write_samples

_TOTALS = SeriesTable(metrics.TOTALS)
_INFO = SeriesTable([metrics.INFO])
_ACCOUNTED = (metrics.ACCOUNTED_CPU.key, metrics.ACCOUNTED_MEMORY.key, metrics.ACCOUNTED_OOM.key)
# Between a node's start of a run and the scheduler's. A later run begins from zero.
_SAME_START_SECONDS = 30
_BY_RANK = attrgetter("rank")


class Snapshot:
    """What one poll leaves for the scrapes that follow. It is encoded once, and never changes."""

    def __init__(
        self,
        jobs: Sequence[Run | Lingering] = (),
        limit: int = 0,
        schedulers: Iterable[str] = (),
        samples: Iterable[Sample] = (),
        only_accounted: Sequence[Run | Lingering] = (),
        *,
        hide_users: bool = False,
        doubted: Container[JobKey] = (),
        histograms: Iterable[Family] = (),
    ) -> None:
        """The counters of `doubted` jobs are left out."""
        self.hide_users = hide_users
        chosen = heapq.nsmallest(limit, filter(_has_figures, jobs), key=_BY_RANK)
        totals = [_TOTALS.row(_key(job)).update(_values(job, doubted)) for job in chosen]
        late = filter(_has_figures, only_accounted)
        for job in heapq.nsmallest(limit - len(chosen), late, key=_BY_RANK):
            values = shown_values(job)
            totals.append(
                _TOTALS.row(_key(job)).update({k: values[k] for k in values.keys() & _ACCOUNTED})
            )
        info = [
            _INFO.row(_key(job), **job.info).update({metrics.INFO.key: 1})
            for job in chosen
            if job.info is not None
        ]
        omitted = Counter(dict.fromkeys(schedulers, 0))
        omitted.update([_key(job).scheduler for job in jobs])
        omitted.subtract([_key(job).scheduler for job in chosen])
        samples = [*samples, *((metrics.OMITTED, {"scheduler": s}, n) for s, n in omitted.items())]
        self._families = [
            *_INFO.families(info, hide_users=hide_users),
            *_TOTALS.families(totals, hide_users=hide_users),
            *write_samples(samples, hide_users=hide_users),
            *histograms,
        ]

    def write(self, page_format: Format) -> list[bytes]:
        """Nothing, between a reload that changed --hide-users and the poll that follows it."""
        return page_format.headed(
            self._families if page_format.hide_users == self.hide_users else []
        )


class CounterDoubts:
    """Finds the jobs whose counters may be below what a scrape has shown, by another ledger."""

    def __init__(self) -> None:
        # By job, in the ledger that the stored one has replaced: its start and CPU time.
        self._shown: dict[JobKey, tuple[float, float]] = {}

    def note_replaced(self, ledger: Ledger) -> None:
        current, _ = ledger.shown(ledger.polled_at or 0)
        self._shown = {_key(job): (job.rank[2], _cpu(job)) for job in current}

    def among(self, jobs: Sequence[Run | Lingering], known_since: float | None) -> set[JobKey]:
        """`known_since` is when this ledger began, if the stored one is out of reach."""
        if known_since is not None:
            return {_key(job) for job in jobs if job.rank[2] < known_since}
        shown, self._shown = self._shown, {}
        for job in jobs if shown else ():
            start, cpu = shown.get(_key(job), (0, 0))
            if job.rank[2] < start + _SAME_START_SECONDS and _cpu(job) < cpu:
                self._shown[_key(job)] = start, cpu
        return set(self._shown)


def _cpu(job: Run | Lingering) -> float:
    return shown_values(job).get(COUNTED[0].name, 0)


def _values(job: Run | Lingering, doubted: Container[JobKey]) -> dict[str, float]:
    values = shown_values(job)
    if _key(job) in doubted:
        for total in COUNTED:
            values.pop(total.name, None)
    return values


def _has_figures(job: Run | Lingering) -> bool:
    return isinstance(job, Run) or bool(job.figures)


def _key(job: Run | Lingering) -> JobKey:
    return job.key if isinstance(job, Run) else job.rank[3]
