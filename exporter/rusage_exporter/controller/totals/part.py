"""One part of a job, which is a cgroup on one node, followed from poll to poll."""

from __future__ import annotations

from typing import NamedTuple

from rusage_exporter import resources
from rusage_exporter.controller.polling.poll import Sighting
from rusage_exporter.controller.totals.folds import higher, plus


class Gains(NamedTuple):
    """What the counters gained. None where one cannot be read."""

    cpu: float | None
    oom_kills: float | None
    gpu_energy: float | None


class PartTotals:
    """It outlasts the cgroups that come and go at one place."""

    __slots__ = (
        *("node", "cpu", "oom_kills", "cpus", "memory_limit"),
        *("used_peak", "cache_peak", "swap_peak", "kernel_peak"),
    )

    def __init__(self, node: str) -> None:
        self.node = node
        self.cpu: float | None = None
        self.oom_kills: float | None = None
        self.cpus: float | None = None
        self.memory_limit: float | None = None
        # The highest at any poll.
        self.used_peak: float | None = None
        self.cache_peak: float | None = None
        self.swap_peak: float | None = None
        # The kernel's own high-water mark, cache included.
        self.kernel_peak: float | None = None

    def add(self, seen: Sighting, gains: Gains) -> None:
        record = seen.reading.usage
        self.node = seen.node
        self.cpu = plus(self.cpu, gains.cpu)
        self.oom_kills = plus(self.oom_kills, gains.oom_kills)
        self.cpus = record.get(resources.CPUS, self.cpus)
        self.memory_limit = record.get(resources.LIMIT, self.memory_limit)
        self.used_peak = higher(self.used_peak, resources.memory_used(record))
        self.cache_peak = higher(self.cache_peak, record.get(resources.CACHE))
        self.swap_peak = higher(self.swap_peak, record.get(resources.SWAP))
        self.kernel_peak = higher(self.kernel_peak, record.get(resources.PEAK))

    @property
    def most_charged(self) -> float | None:
        """What no way of counting memory exceeds. Polls alone cannot say."""
        return None if self.kernel_peak is None else self.kernel_peak + (self.swap_peak or 0)


# Start times are rounded to a second or so.
START_SLACK = 2.0

# A machine and a place on it.
PartId = tuple[str, str]


class PartHistory:
    __slots__ = (
        *("seen", "skew", "start_time", "ended", "heard_at", "alive_at", "totals"),
        *("rate", "in_last_poll", "outdated", "cpu", "oom_kills", "gpu_energy"),
    )

    def __init__(self, sighting: Sighting, skew: float = 0.0) -> None:
        self.seen = sighting
        # By how much its node's clock was last ahead of this one's, and its start by this one.
        self.skew = skew
        self.start_time = sighting.reading.start_time - skew
        self.ended = False
        # When this poll's clock last heard of it, and when its node's last saw it run.
        self.heard_at = 0.0
        self.alive_at = sighting.reading.start_time
        # CPU seconds per second, if it was in both of the last two polls.
        self.rate: float | None = None
        self.in_last_poll = False
        # Of a run before the job's current one. Nodes report such parts while they linger.
        self.outdated = False
        self.cpu: float | None = None
        self.oom_kills: float | None = None
        self.gpu_energy: float | None = None
        # What the job's current run has used at this place.
        self.totals: PartTotals | None = None

    def is_replaced_by(self, sighting: Sighting) -> bool:
        """Whether this is a new cgroup at the same place, whose counters began at zero.

        An exporter that restarts may give the same cgroup another start time, so that alone
        proves nothing.
        """
        old, new = self.seen.reading, sighting.reading
        began_later = (
            new.start_time > old.start_time + START_SLACK
            and new.start_time >= self.alive_at - START_SLACK
        )
        if not new.incarnation:
            return began_later
        cpu = resources.cpu_seconds(new.usage)
        fell = cpu is not None and cpu < (self.cpu or 0)
        if new.incarnation == old.incarnation:
            # Older kernels give a removed cgroup's inode number to the next.
            return fell and began_later
        return new.start_time != old.start_time or fell

    def advance(self, sighting: Sighting, now: float, skew: float) -> Gains:
        reading = sighting.reading
        # A start that was noted before the node's clock was set needs no new correction.
        if reading.start_time != self.seen.reading.start_time:
            self.start_time = reading.start_time - skew
        self.skew = skew
        cpu, kills = resources.cpu_seconds(reading.usage), reading.usage.get(resources.OOM_KILLS)
        energy = reading.usage.get(resources.GPU_ENERGY)
        gains = Gains(
            _gain(self.cpu, cpu), _gain(self.oom_kills, kills), _gain(self.gpu_energy, energy)
        )
        seconds = sighting.uptime - self.seen.uptime
        # After a gap, the rate is an average that must not be added to other nodes' present ones.
        consecutive = (
            self.in_last_poll and resources.cpu_seconds(self.seen.reading.usage) is not None
        )
        known = consecutive and seconds > 0 and not self.ended
        self.rate = gains.cpu / seconds if known and gains.cpu is not None else None
        self.cpu = self.cpu if cpu is None else cpu
        self.oom_kills = self.oom_kills if kills is None else kills
        self.gpu_energy = self.gpu_energy if energy is None else energy
        self.seen, self.heard_at, self.in_last_poll = sighting, now, True
        self.ended = reading.end_time is not None
        self.alive_at = self.alive_at if self.ended else sighting.time
        return gains

    def miss(self, *, node_answered: bool) -> None:
        self.rate, self.in_last_poll = None, False
        self.ended = self.ended or node_answered

    @property
    def end_time(self) -> float:
        return (self.seen.reading.end_time or self.seen.time) - self.skew


def _gain(before: float | None, now: float | None) -> float | None:
    """A counter falls when a restarted exporter has lost what it knew of ended processes."""
    return None if now is None else max(0.0, now - (before or 0))
