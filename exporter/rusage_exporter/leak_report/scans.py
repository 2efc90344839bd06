"""What the heap scans found, and how much was lost from each to the next."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from rusage_exporter.leak_report.history import History
from rusage_exporter.leak_report.lives import Cause, Life, tables_were_cleared

# As in the alerts. A healthy daemon shows a few hundred bytes, which come and go.
MIN_LOST_BYTES = 2**20
# A sampled scan of a level heap wavers by less than these.
_MIN_RISE, _MAX_FALL = 0.05, 0.25
_FEWEST_RISES = 3
_QUIET_SHARE = 0.1
_QUIET_SCANS = 2
_NEXT_TO_NO_BLOCKS = 10


class Kind(NamedTuple):
    """Of block. An unknown type is empty."""

    size: int
    type: str


@dataclass(frozen=True)
class Scan:
    time: float
    live: float | None
    lost: float
    blocks: Mapping[Kind, float]

    def count(self, kind: Kind) -> float | None:
        """Only the largest kinds are published, so another is known only if it has no room."""
        if kind in self.blocks:
            return self.blocks[kind]
        unlisted = self.lost - sum(each.size * count for each, count in self.blocks.items())
        return 0 if unlisted < _NEXT_TO_NO_BLOCKS * kind.size else None


@dataclass(frozen=True)
class Stretch:
    """To a scan from the one before it, or from the daemon's start, when nothing was lost."""

    before: Scan
    after: Scan
    from_start: bool = False

    @property
    def seconds(self) -> float:
        return self.after.time - self.before.time

    @property
    def lost(self) -> float:
        return self.after.lost - self.before.lost


@dataclass(frozen=True)
class Loss:
    """From the first stretch in which lost bytes rose to the last."""

    start: float
    end: float
    size: float
    seconds: float
    ongoing: bool

    @property
    def rate(self) -> float:
        return self.size / self.seconds


@dataclass(frozen=True)
class Heap:
    scans: list[Scan]
    stretches: list[Stretch]
    loss: Loss | None


def read(history: History, lives: Sequence[Life]) -> Heap | None:
    """None if the daemon was never scanned."""
    scans = _scans(history)
    if not scans:
        return None
    stretches = list(_stretches(history, lives, scans))
    return Heap(scans, stretches, _loss(stretches))


def _scans(history: History) -> list[Scan]:
    # A scan's first step may still hold kinds that only the scan before it had.
    last_shown = {when: index for index, when in enumerate(history.scanned) if when is not None}
    kinds = {
        Kind(int(size), name): counts
        for (size, name), counts in history.lost_blocks.items()
        if size.isdecimal()
    }
    return [
        Scan(
            when,
            history.live[index],
            lost,
            {kind: count for kind, counts in kinds.items() if (count := counts[index]) is not None},
        )
        for when, index in sorted(last_shown.items())
        if (lost := history.lost[index]) is not None
    ]


def _stretches(history: History, lives: Sequence[Life], scans: Sequence[Scan]) -> Iterator[Stretch]:
    def born(*causes: Cause | None) -> list[float]:
        return [life.born for life in lives if life.cause in causes and life.born is not None]

    starts, resets = born(None, Cause.RESTART), born(Cause.RESET)
    for before, scan in zip([None, *scans], scans):
        since = before.time if before else history.grid.start
        start = max((when for when in starts if when < scan.time), default=-math.inf)
        if any(max(since, start) < when < scan.time for when in resets):
            continue
        if start > since:
            yield Stretch(Scan(start, None, 0, {}), scan, from_start=True)
        elif before and not _began_afresh(history, before, scan):
            yield Stretch(before, scan)


def _began_afresh(history: History, before: Scan, after: Scan) -> bool:
    """slurmctld may execute itself anew and keep its start time. Nobody knows just when it did."""
    grid = history.grid
    between = slice(max(0, grid.index(before.time)), max(0, grid.index(after.time) + 1))
    has_fallen = before.lost - after.lost > max(_MAX_FALL * before.lost, MIN_LOST_BYTES / 10)
    return has_fallen or tables_were_cleared(history, between)


def _loss(stretches: Sequence[Stretch]) -> Loss | None:
    total = sum(each.lost for each in stretches)
    highest = max((each.after.lost for each in stretches), default=0)
    # An hour adds only a small share to a leak that is days old, but it adds to every scan.
    rises = sum(each.lost > 0 for each in stretches)
    only_rises = rises >= _FEWEST_RISES and all(each.lost >= 0 for each in stretches)
    if total < MIN_LOST_BYTES or (total < _MIN_RISE * highest and not only_rises):
        return None
    quiet = _QUIET_SHARE * total / sum(each.seconds for each in stretches)
    rising = [n for n, each in enumerate(stretches) if each.lost > quiet * each.seconds]
    during = stretches[rising[0] : rising[-1] + 1]
    # Calls that come in bursts have stopped only after a longer pause than any so far.
    pause = max((b - a - 1 for a, b in zip(rising, rising[1:])), default=0)
    return Loss(
        during[0].before.time,
        during[-1].after.time,
        sum(each.lost for each in during),
        sum(each.seconds for each in during),
        ongoing=len(stretches) - 1 - rising[-1] < pause + _QUIET_SCANS,
    )
