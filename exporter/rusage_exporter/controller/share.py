"""One cgroup's share in a job's totals, followed from poll to poll."""

from __future__ import annotations

from rusage_exporter import usage
from rusage_exporter.controller.part_totals import Growth, PartTotals
from rusage_exporter.controller.poll import Sighting

# Start times are rounded to a second or so.
START_SLACK = 2.0

# A machine and a place on it.
ShareId = tuple[str, str]


class Share:
    __slots__ = (
        *("seen", "skew", "start_time", "ended", "heard_at", "alive_at", "totals"),
        *("rate", "in_last_poll", "outdated", "cpu", "oom_kills", "gpu_energy"),
    )

    def __init__(self, sighting: Sighting, skew: float = 0.0) -> None:
        self.seen = sighting
        # By how much its node's clock was last ahead of this one's, and its start by this one.
        self.skew = skew
        self.start_time = sighting.part.start_time - skew
        self.ended = False
        # When this poll's clock last heard of it, and when its node's last saw it run.
        self.heard_at = 0.0
        self.alive_at = sighting.part.start_time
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
        old, new = self.seen.part, sighting.part
        began_later = (
            new.start_time > old.start_time + START_SLACK
            and new.start_time >= self.alive_at - START_SLACK
        )
        if not new.incarnation:
            return began_later
        cpu = usage.cpu_seconds(new.usage)
        fell = cpu is not None and cpu < (self.cpu or 0)
        if new.incarnation == old.incarnation:
            # Older kernels give a removed cgroup's inode number to the next.
            return fell and began_later
        return new.start_time != old.start_time or fell

    def advance(self, sighting: Sighting, now: float, skew: float) -> Growth:
        part = sighting.part
        # A start that was noted before the node's clock was set needs no new correction.
        if part.start_time != self.seen.part.start_time:
            self.start_time = part.start_time - skew
        self.skew = skew
        cpu, kills = usage.cpu_seconds(part.usage), part.usage.get(usage.OOM_KILLS)
        energy = part.usage.get(usage.GPU_ENERGY)
        growth = Growth(
            _gain(self.cpu, cpu), _gain(self.oom_kills, kills), _gain(self.gpu_energy, energy)
        )
        seconds = sighting.uptime - self.seen.uptime
        # After a gap, the rate is an average that must not be added to other nodes' present ones.
        consecutive = self.in_last_poll and usage.cpu_seconds(self.seen.part.usage) is not None
        known = consecutive and seconds > 0 and not self.ended
        self.rate = growth.cpu / seconds if known and growth.cpu is not None else None
        self.cpu = self.cpu if cpu is None else cpu
        self.oom_kills = self.oom_kills if kills is None else kills
        self.gpu_energy = self.gpu_energy if energy is None else energy
        self.seen, self.heard_at, self.in_last_poll = sighting, now, True
        self.ended = part.end_time is not None
        self.alive_at = self.alive_at if self.ended else sighting.time
        return growth

    def miss(self, *, node_answered: bool) -> None:
        self.rate, self.in_last_poll = None, False
        self.ended = self.ended or node_answered

    @property
    def end_time(self) -> float:
        return (self.seen.part.end_time or self.seen.time) - self.skew


def _gain(before: float | None, now: float | None) -> float | None:
    """A counter falls when a restarted exporter has lost what it knew of ended processes."""
    return None if now is None else max(0.0, now - (before or 0))
