"""Totals by partition, account and user. Each counter is the sum of its runs' shares."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple, Optional

from rusage_exporter.controller import metrics
from rusage_exporter.controller.totals.folds import plus
from rusage_exporter.controller.totals.part import add_up
from rusage_exporter.controller.totals.run import NO_CREDIT, Labels, Run
from rusage_exporter.resources import Figures
from rusage_exporter.web.exposition import Sample

# A group's series go when it has had no job for this long.
IDLE_SECONDS = 30 * 86400

_USED, _ALLOCATED = len(NO_CREDIT), len(NO_CREDIT) + 1
_SUFFIXES = (*metrics.GROUP_COUNTERS, *metrics.GROUP_GAUGES)
_Sums = list[Optional[float]]


class GroupKey(NamedTuple):
    scheduler: str
    dimension: str
    # Empty for the users whose names are unknown or forgotten. Only a sum over all users has it.
    label: str


class Group:
    __slots__ = ("active_at", "counters", "gauges")

    def __init__(self, counters: Figures = NO_CREDIT, active_at: float = 0.0) -> None:
        self.counters, self.active_at = counters, active_at
        self.gauges: Figures = (None, None)


class Groups:
    def __init__(self) -> None:
        self.groups: dict[GroupKey, Group] = {}
        self._gains: dict[tuple[str, Labels], _Sums] = {}

    def credit(self, run: Run, *, with_unnamed: bool) -> None:
        """Adds what the run has gained since the last call. Doing it twice changes nothing."""
        labels = self._labels(run, with_unnamed=with_unnamed)
        sums, counters, before = self._sums(run, labels), run.counters, run.credited
        # Where its stored row was unreadable, all that it has used so far was probably counted.
        credited = list(counters if before is None else before)
        for index, amount in enumerate(counters):
            if amount is not None:
                gain = amount - (credited[index] or 0)
                if gain >= 0:
                    sums[index], credited[index] = (sums[index] or 0) + gain, amount
        run.credited = tuple(credited)

    def gauge(self, run: Run, *, with_unnamed: bool) -> None:
        sums = self._sums(run, _named(run.labels, with_unnamed=with_unnamed))
        sums[_USED] = plus(sums[_USED], run.used_memory)
        if run.alive:
            sums[_ALLOCATED] = plus(sums[_ALLOCATED], run.allocation.memory)

    def move(
        self, source: Run, targets: Sequence[Run], *, is_whole: bool, with_unnamed: bool
    ) -> None:
        """What `source` was credited with, beyond what it now has, counts as the targets'.

        Each gets what it has not been credited with, and the last all that is left.
        """
        kept = NO_CREDIT if is_whole else source.counters
        for target in targets:
            credited = source.credited or NO_CREDIT
            surplus = _excess(credited, kept)
            if target is not targets[-1]:
                owed = _excess(target.counters, target.credited or NO_CREDIT)
                surplus = [more and min(more, due or 0) for more, due in zip(surplus, owed)]
            self._hand_over(source, target, surplus, with_unnamed=with_unnamed)

    def _hand_over(self, source: Run, target: Run, surplus: Figures, *, with_unnamed: bool) -> None:
        credited = source.credited or NO_CREDIT
        source.credited = [had and had - (more or 0) for had, more in zip(credited, surplus)]
        labels = self._labels(target, with_unnamed=with_unnamed)
        self._back_pay(target, labels, ~source.credited_to, surplus)
        target.credited = add_up((target.credited or NO_CREDIT, surplus))

    def finish_poll(self, now: float, unlisted: Collection[str]) -> None:
        """`unlisted` names the schedulers whose listing failed."""
        for group in self.groups.values():
            group.gauges = (None, None)
        gains: dict[GroupKey, list[_Sums]] = {}
        for (scheduler, labels), sums in self._gains.items():
            for dimension, label in zip(metrics.DIMENSIONS, labels):
                if label is not None:
                    gains.setdefault(GroupKey(scheduler, dimension, label), []).append(sums)
        self._gains = {}
        for key, records in gains.items():
            group = self.groups.setdefault(key, Group())
            *counters, used, allocated = add_up(records)
            group.counters, group.active_at = add_up((group.counters, counters)), now
            # Without a listing, new jobs have only a user, so the other sums would fall short.
            if key.scheduler not in unlisted:
                group.gauges = (used, allocated)
            elif key.dimension == "user":
                group.gauges = (used, None)
        self._forget_idle(now)

    def follow_clock(self, step: float) -> None:
        for group in self.groups.values():
            group.active_at += step

    def samples(
        self, *, with_unnamed: bool = False, with_counters: bool = True
    ) -> Iterator[Sample]:
        for (scheduler, dimension, label), group in sorted(self.groups.items()):
            if label or with_unnamed:
                labels = {"scheduler": scheduler, dimension: label}
                values = (*(group.counters if with_counters else NO_CREDIT), *group.gauges)
                for suffix, value in zip(_SUFFIXES, values):
                    yield metrics.GROUPS[dimension, suffix], labels, value

    def _labels(self, run: Run, *, with_unnamed: bool) -> Labels:
        """Until one of a run's labels is known, what the run has used waits to be credited."""
        labels = _named(run.labels, with_unnamed=with_unnamed)
        known = (
            (labels[0] is not None) | (labels[1] is not None) << 1 | (labels[2] is not None) << 2
        )
        if known & ~run.credited_to:
            if run.credited is not None and run.credited is not NO_CREDIT:
                self._back_pay(run, labels, ~run.credited_to, run.credited)
            run.credited_to |= known
        return labels

    def _back_pay(self, run: Run, labels: Labels, wanted: int, amounts: Figures) -> None:
        partition, account, user = (it if wanted >> n & 1 else None for n, it in enumerate(labels))
        sums = self._sums(run, (partition, account, user))
        sums[:_USED] = add_up((sums, amounts))

    def _sums(self, run: Run, labels: Labels) -> _Sums:
        """Runs are summed by all their labels first, of which there are few combinations."""
        key = (run.key.scheduler, labels)
        if key not in self._gains:
            self._gains[key] = [None] * len(_SUFFIXES)
        return self._gains[key]

    def _forget_idle(self, now: float) -> None:
        for key in _idle(self.groups.items(), now - IDLE_SECONDS):
            group = self.groups.pop(key)
            # Or the sum that --hide-users publishes would fall.
            if key.dimension == "user":
                rest = self.groups.setdefault(key._replace(label=""), Group())
                rest.counters = add_up((rest.counters, group.counters))


def _excess(amounts: Figures, over: Figures) -> Figures:
    return [amount and max(0, amount - (other or 0)) for amount, other in zip(amounts, over)]


def _named(labels: Labels, *, with_unnamed: bool) -> Labels:
    return (labels[0], labels[1], "") if with_unnamed and labels[2] is None else labels


def _idle(groups: Iterable[tuple[GroupKey, Group]], since: float) -> list[GroupKey]:
    return [key for key, group in groups if key.label and group.active_at < since]
