"""One part of a run, which is its cgroups at one place on one node, followed from poll to poll."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from functools import lru_cache
from operator import itemgetter

from rusage_exporter import resources
from rusage_exporter.controller.totals.folds import higher
from rusage_exporter.packed_reply import PackedReply
from rusage_exporter.resources import COUNTED, FIGURES, PART_PEAKS, Figures

# Start times are rounded to a second or so.
START_SLACK = 2.0
NO_COUNTS: Figures = (None,) * len(COUNTED)
NO_PEAKS: Figures = (None,) * len(PART_PEAKS)
_NO_FIGURES: Figures = (None,) * len(FIGURES)
_COUNTS, _FIGURES = len(COUNTED), len(FIGURES)
_CPUS, _LIMIT = map(FIGURES.index, (resources.CPUS, resources.LIMIT))
_peaks_of = itemgetter(*map(FIGURES.index, PART_PEAKS.values()))
_KERNEL_PEAK, _SWAP_PEAK = map(
    list(PART_PEAKS).index, ("memory_peak_bytes", "memory_swap_peak_bytes")
)


@lru_cache(maxsize=1024)
def _shared(size: float | None) -> float | None:
    """One object for the many jobs of one size."""
    return size


class Sighting:
    """One reading of a part. Times are by the controller's clock, but for `node_*` and uptimes."""

    __slots__ = (
        *("node", "boot", "skew", "place", "incarnation", "user", "figures", "is_final"),
        *("is_forgeable", "node_start", "node_end", "node_time", "reply_uptime", "uptime"),
        *("is_exact", "start_time", "end_time", "read_at"),
    )

    def __init__(self, node: str, reply: PackedReply, index: int, skew: float) -> None:
        row = reply.row(index)
        start, end, end_uptime, read_uptime, final, forgeable = row[_FIGURES:]
        self.node, self.boot, self.skew, self.user = node, reply.boot, skew, reply.users[index]
        self.place, self.incarnation = reply.places[index], reply.incarnations[index]
        row[_CPUS], row[_LIMIT] = _shared(row[_CPUS]), _shared(row[_LIMIT])
        self.figures: Figures = tuple(row[:_FIGURES])
        self.is_final, self.is_forgeable = final == 1, forgeable != 0
        self.node_start: float = start
        self.node_end: float | None = end
        self.node_time = now = reply.time
        # `uptime` orders the readings of one place: it is when this one was true.
        self.uptime = self.reply_uptime = reply.uptime
        self.is_exact = end is None or end_uptime is not None
        if skew:
            now, start = now - skew, start - skew
        self.start_time: float = start
        self.end_time: float | None = None
        self.read_at: float | None = now
        if end is not None:
            ago = reply.time - end if end_uptime is None else reply.uptime - end_uptime
            self.uptime = end_uptime or reply.uptime - ago
            self.end_time = now - ago
            # Its node's clock may have been set since it ended.
            self.start_time = now - ago - (end - self.node_start)
            # The nodes of earlier releases do not say how old a sample is.
            self.read_at = self.end_time if final == 1 else None
            if read_uptime is not None and final != 1:
                self.read_at = now - ago - max(0.0, self.uptime - read_uptime)


class PartHistory:
    __slots__ = (
        *("node", "place", "incarnation", "node_start", "node_alive_at", "uptime", "skew"),
        *("start_time", "heard_at", "read_at", "end_time", "is_final", "has_vanished", "lost"),
        *("figures", "counts", "carried", "peaks", "cpus", "memory_limit", "rate", "polled_at"),
    )

    def __init__(self, node: str, place: int) -> None:
        self.node, self.place = node, place
        # Of the last cgroup at this place, by its node's clocks: what tells it from the next.
        self.incarnation = 0
        self.node_start = self.node_alive_at = self.uptime = self.skew = 0.0
        # By the controller's clock: its start, when it was last known to run, and when its CPU
        # time was last read.
        self.start_time = self.heard_at = self.read_at = 0.0
        # For one that its node just stopped naming, this is only the latest that it can have ended.
        self.end_time: float | None = None
        self.is_final = self.has_vanished = False
        # The seconds that earlier cgroups here ran for after they were last read.
        self.lost = 0.0
        # The last reading, while it runs.
        self.figures = _NO_FIGURES
        # The last cgroup's counters, and what was counted here before they began from zero.
        self.counts = self.carried = NO_COUNTS
        self.peaks = NO_PEAKS
        self.cpus: float | None = None
        self.memory_limit: float | None = None
        # CPU seconds per second, if it was in two polls in a row.
        self.rate: float | None = None
        self.polled_at: float | None = None

    @property
    def totals(self) -> Figures:
        return self.counts if self.carried is NO_COUNTS else add_up((self.counts, self.carried))

    @property
    def most_charged(self) -> float | None:
        """What no way of counting memory exceeds. Polls alone cannot say."""
        peak = self.peaks[_KERNEL_PEAK]
        return None if peak is None else peak + (self.peaks[_SWAP_PEAK] or 0)

    def unseen(self, until: float) -> float:
        """For how long it may have run, up to then, without that being in its figures."""
        end = self.end_time
        if end is not None and end < until:
            until = end
        return self.lost + (until - self.read_at) if until > self.read_at else self.lost

    def is_replaced_by(self, sighting: Sighting) -> bool:
        """Whether this is a new cgroup at the same place, whose counters began at zero.

        An exporter that restarts may give the same cgroup another start time, so that alone
        proves nothing.
        """
        start = sighting.node_start
        is_same = sighting.incarnation == self.incarnation
        if is_same and start == self.node_start:
            return False
        began_later = start > max(self.node_start + START_SLACK, self.node_alive_at - START_SLACK)
        if not sighting.incarnation:
            return began_later
        cpu = sighting.figures[0]
        fell = cpu is not None and cpu < (self.counts[0] or 0)
        # Older kernels give a removed cgroup's inode number to the next.
        return (fell and began_later) if is_same else (fell or start != self.node_start)

    def has_outlived(self, sighting: Sighting) -> bool:
        """Whether the reading is from before the last one, and so has been counted."""
        if sighting.uptime > self.uptime:
            return False
        if sighting.uptime < self.uptime - (0 if sighting.is_exact else START_SLACK):
            return True
        if sighting.end_time is None:
            return True
        if self.is_replaced_by(sighting):
            return sighting.node_start <= self.node_start
        cpu = sighting.figures[0]
        has_ended = self.end_time is not None and not self.has_vanished
        return has_ended and (cpu is None or cpu <= (self.counts[0] or 0))

    def begin(self, sighting: Sighting) -> None:
        """A new cgroup at this place. Its reading follows."""
        if self.polled_at is not None or self.counts is not NO_COUNTS:
            self.lost = self.unseen(sighting.start_time)
            self.carried, self.counts = self.totals, NO_COUNTS
        self.node_start = self.node_alive_at = sighting.node_start
        self.start_time = self.read_at = sighting.start_time
        self.polled_at = None

    def advance(self, sighting: Sighting, now: float, previous_poll: float | None) -> None:
        figures, before, end = sighting.figures, self.counts, sighting.end_time
        counts, cpu = figures[:_COUNTS], figures[0]
        self.rate = None
        # After a gap, the rate is an average that must not be added to other nodes' present ones.
        if self.polled_at == previous_poll is not None and self.figures[0] is not None:
            seconds = sighting.reply_uptime - self.uptime
            if cpu is not None and seconds > 0:
                gain = cpu - (before[0] or 0)
                self.rate = gain / seconds if gain > 0 else 0.0
        for old, new in zip(before, counts):
            if old is not None and (new is None or new < old):
                counts = self._after_fall(counts, has_ended=end is not None)
                break
        self.counts, peaks = counts, _peaks_of(figures)
        if self.peaks is not NO_PEAKS:
            peaks = tuple(map(higher, self.peaks, peaks))
        self.peaks = peaks
        if figures[_CPUS] is not None:
            self.cpus = figures[_CPUS]
        if figures[_LIMIT] is not None:
            self.memory_limit = figures[_LIMIT]
        # A start that was noted before the node's clock was set needs no new correction.
        if sighting.node_start != self.node_start:
            self.node_start, self.start_time = sighting.node_start, sighting.start_time
        self.node, self.skew, self.incarnation = sighting.node, sighting.skew, sighting.incarnation
        self.uptime, self.polled_at, self.has_vanished = sighting.uptime, now, False
        self.end_time, self.is_final, read_at = end, sighting.is_final, sighting.read_at
        if end is None:
            self.figures, self.node_alive_at = figures, sighting.node_time
            self.heard_at = read_at or 0.0
        else:
            self.figures, self.heard_at = _NO_FIGURES, end
        # A sample of unknown age that equals the last one may be that very one.
        if cpu is not None and (read_at is not None or counts[0] != before[0]):
            self.read_at = self.heard_at if read_at is None else read_at

    def _after_fall(self, counts: Figures, *, has_ended: bool) -> Figures:
        """A counter falls when a restarted exporter has lost what it knew of ended processes."""
        kept = list(counts)
        for index, (old, new) in enumerate(zip(self.counts, counts)):
            if old is None or (new is not None and new >= old):
                continue
            if new is None or has_ended:
                kept[index] = old
            else:
                self.carried = carried = list(self.carried)
                carried[index] = (carried[index] or 0) + old - new
        return kept

    def vanish(self, now: float) -> None:
        self.end_time, self.has_vanished, self.figures = now, True, _NO_FIGURES

    def split_off(self) -> PartHistory:
        """The last cgroup turns out to be another run's. This keeps what came before it."""
        last = copy.copy(self)
        last.carried, last.peaks, last.lost = NO_COUNTS, NO_PEAKS, 0.0
        self.counts, self.figures, self.rate, self.uptime = NO_COUNTS, _NO_FIGURES, None, 0.0
        self.end_time = self.heard_at = self.read_at = self.start_time
        self.start_time, self.is_final, self.has_vanished = 0.0, not self.lost, False
        return last

    def joined(self, other: PartHistory) -> PartHistory:
        """Two histories of one place in one run."""
        earlier, later = sorted((self, other), key=lambda part: part.uptime)
        later.carried = add_up((later.carried, earlier.totals))
        later.peaks = list(map(resources.highest, later.peaks, earlier.peaks))
        later.lost += earlier.unseen(later.start_time)
        return later

    def follow_clock(self, step: float) -> None:
        self.skew -= step
        self.start_time += step
        self.heard_at += step
        self.read_at += step
        if self.end_time is not None:
            self.end_time += step
        if self.polled_at is not None:
            self.polled_at += step


def tell_twins_apart(sightings: Sequence[Sighting], parts: Sequence[PartHistory]) -> None:
    """Nodes that are containers on one kernel can each have a cgroup at the same path.

    Two cgroups that exist at the same time are two parts, so the second gets a place of its own.
    """
    held = {
        it.place: (it.incarnation, it.node, it.node_start, it.heard_at + it.skew) for it in parts
    }
    known = {(part.place, part.incarnation) for part in parts}
    for it in sorted(sightings, key=lambda it: ((it.place, it.incarnation) not in known, it.node)):
        start, end = it.node_start, it.node_end or it.node_time
        incarnation, node, since, until = held.get(it.place, (0, "", 0, 0))
        is_other = incarnation and it.incarnation not in (0, incarnation) and it.node != node
        own_place = it.place ^ it.incarnation << 16
        if own_place in held or (is_other and max(start, since) <= min(end, until)):
            it.place = own_place
        elif not incarnation or it.incarnation == incarnation or it.node == node:
            held[it.place] = it.incarnation, it.node, start, end


def add_up(records: Sequence[Figures]) -> Figures:
    return [resources.sum_known(column) for column in zip(*records)]
