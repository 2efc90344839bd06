"""One part of a run, which is its cgroups at one place on one node, followed from poll to poll."""

from __future__ import annotations

import copy
import hashlib
import zlib
from collections.abc import Sequence
from typing import Optional

from rusage_exporter import privacy, resources
from rusage_exporter.protocol import NodeReply, PartReading
from rusage_exporter.resources import COUNTED, PART_PEAKS, Usage

Figures = Sequence[Optional[float]]

# Start times are rounded to a second or so.
START_SLACK = 2.0
_READ_COUNTS = [total.read for total in COUNTED]
_READ_PEAKS = list(PART_PEAKS.values())
NO_COUNTS: Figures = (None,) * len(COUNTED)
NO_PEAKS: Figures = (None,) * len(PART_PEAKS)
_NO_USAGE: Usage = {}
_KERNEL_PEAK, _SWAP_PEAK = map(
    list(PART_PEAKS).index, ("memory_peak_bytes", "memory_swap_peak_bytes")
)


def place_id(machine: str, place: str) -> int:
    """The same under any host name, cgroup mount or --hide-users. It is stored, so it is fixed."""
    boot = machine.partition("/")[2].partition(":")[0] or machine
    text = f"{boot}\0{privacy.shown(place, hide_users=True)}"
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=6).digest(), "big") >> 1


def incarnation_id(incarnation: str) -> int:
    """0 for a part that has no cgroup."""
    return zlib.crc32(incarnation.encode()) >> 1 or bool(incarnation)


class Sighting:
    """One reading of a part. Times are by the controller's clock, and `uptime` by its node's."""

    __slots__ = (
        *("node", "reading", "skew", "place", "incarnation", "node_time", "reply_uptime"),
        *("uptime", "is_exact", "end_time", "read_at"),
    )

    def __init__(self, node: str, reply: NodeReply, reading: PartReading, skew: float) -> None:
        self.node, self.reading, self.skew = node, reading, skew
        self.place = place_id(reply.machine, reading.place)
        self.incarnation = incarnation_id(reading.incarnation)
        self.node_time = reply.time
        # `uptime` orders the readings of one place: it is when this one was true.
        self.uptime = self.reply_uptime = reply.uptime
        self.is_exact = True
        self.end_time: float | None = None
        self.read_at: float | None = reply.time - skew
        if reading.end_time is not None:
            self.is_exact = reading.end_uptime is not None
            ago = reply.time - reading.end_time
            if reading.end_uptime is not None:
                ago = reply.uptime - reading.end_uptime
            self.uptime = reading.end_uptime or reply.uptime - ago
            self.end_time = reply.time - skew - ago
            # The nodes of earlier releases do not say how old a sample is.
            self.read_at = self.end_time if reading.final else None
            if reading.read_uptime is not None and not reading.final:
                self.read_at = self.end_time - max(0.0, self.uptime - reading.read_uptime)

    @property
    def start_time(self) -> float:
        reading = self.reading
        if self.end_time is None or reading.end_time is None:
            return reading.start_time - self.skew
        # Its node's clock may have been set since it ended.
        return self.end_time - (reading.end_time - reading.start_time)


class PartHistory:
    __slots__ = (
        *("node", "place", "incarnation", "node_start", "node_alive_at", "uptime", "skew"),
        *("start_time", "heard_at", "read_at", "end_time", "is_final", "has_vanished", "lost"),
        *("usage", "counts", "carried", "peaks", "cpus", "memory_limit", "rate", "polled_at"),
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
        self.usage = _NO_USAGE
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
        return self.lost + max(0.0, (until if end is None else min(end, until)) - self.read_at)

    def is_replaced_by(self, sighting: Sighting) -> bool:
        """Whether this is a new cgroup at the same place, whose counters began at zero.

        An exporter that restarts may give the same cgroup another start time, so that alone
        proves nothing.
        """
        start = sighting.reading.start_time
        is_same = sighting.incarnation == self.incarnation
        if is_same and start == self.node_start:
            return False
        began_later = start > max(self.node_start + START_SLACK, self.node_alive_at - START_SLACK)
        if not sighting.incarnation:
            return began_later
        cpu = resources.cpu_seconds(sighting.reading.usage)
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
            return sighting.reading.start_time <= self.node_start
        cpu = resources.cpu_seconds(sighting.reading.usage)
        has_ended = self.end_time is not None and not self.has_vanished
        return has_ended and (cpu is None or cpu <= (self.counts[0] or 0))

    def begin(self, sighting: Sighting) -> None:
        """A new cgroup at this place. Its reading follows."""
        if self.polled_at is not None or self.counts is not NO_COUNTS:
            self.lost = self.unseen(sighting.start_time)
            self.carried, self.counts = self.totals, NO_COUNTS
        self.node_start = self.node_alive_at = sighting.reading.start_time
        self.start_time = self.read_at = sighting.start_time
        self.polled_at = None

    def advance(self, sighting: Sighting, now: float, previous_poll: float | None) -> None:
        reading, usage, before = sighting.reading, sighting.reading.usage, self.counts
        counts = [read(usage) for read in _READ_COUNTS]
        has_cpu, seconds = counts[0] is not None, sighting.reply_uptime - self.uptime
        # After a gap, the rate is an average that must not be added to other nodes' present ones.
        is_consecutive = self.polled_at == previous_poll is not None and self.end_time is None
        self.rate = None
        if is_consecutive and seconds > 0 and resources.CPU_USER in self.usage:
            self.rate = (
                None if counts[0] is None else max(0, counts[0] - (before[0] or 0)) / seconds
            )
        for index, old in enumerate(before):
            if old is not None and ((new := counts[index]) is None or new < old):
                counts[index] = self._after_fall(index, new, has_ended=reading.end_time is not None)
        peaks = [
            new if (new := read(usage)) is not None and (old is None or new > old) else old
            for read, old in zip(_READ_PEAKS, self.peaks)
        ]
        # Tuples, which take half the room.
        self.counts, self.peaks = tuple(counts), tuple(peaks)
        self.cpus = usage.get(resources.CPUS, self.cpus)
        self.memory_limit = usage.get(resources.LIMIT, self.memory_limit)
        # A start that was noted before the node's clock was set needs no new correction.
        if reading.start_time != self.node_start:
            self.node_start, self.start_time = reading.start_time, sighting.start_time
        self.node, self.skew, self.incarnation = sighting.node, sighting.skew, sighting.incarnation
        self.uptime, self.polled_at, self.has_vanished = sighting.uptime, now, False
        self.end_time, self.is_final = sighting.end_time, reading.final
        if self.end_time is None:
            self.usage, self.node_alive_at = usage, sighting.node_time
            self.heard_at = sighting.node_time - sighting.skew
        else:
            self.usage, self.heard_at = _NO_USAGE, self.end_time
        # A sample of unknown age that equals the last one may be that very one.
        if has_cpu and (sighting.read_at is not None or counts[0] != before[0]):
            self.read_at = self.heard_at if sighting.read_at is None else sighting.read_at

    def _after_fall(self, index: int, new: float | None, *, has_ended: bool) -> float | None:
        """A counter falls when a restarted exporter has lost what it knew of ended processes."""
        old = self.counts[index]
        if new is None or old is None or has_ended:
            return old
        carried = list(self.carried)
        carried[index] = (carried[index] or 0) + old - new
        self.carried = carried
        return new

    def vanish(self, now: float) -> None:
        self.end_time, self.has_vanished, self.usage = now, True, _NO_USAGE

    def split_off(self) -> PartHistory:
        """The last cgroup turns out to be another run's. This keeps what came before it."""
        last = copy.copy(self)
        last.carried, last.peaks, last.lost = NO_COUNTS, NO_PEAKS, 0.0
        self.counts, self.usage, self.rate, self.uptime = NO_COUNTS, _NO_USAGE, None, 0.0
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
        start, end = it.reading.start_time, it.reading.end_time or it.node_time
        incarnation, node, since, until = held.get(it.place, (0, "", 0, 0))
        is_other = incarnation and it.incarnation not in (0, incarnation) and it.node != node
        own_place = it.place ^ it.incarnation << 16
        if own_place in held or (is_other and max(start, since) <= min(end, until)):
            it.place = own_place
        elif not incarnation or it.incarnation == incarnation or it.node == node:
            held[it.place] = it.incarnation, it.node, start, end


def add_up(records: Sequence[Figures]) -> Figures:
    return [resources.sum_known(column) for column in zip(*records)]
