"""A run's figures on one node, which the `job` command shows and the audit bounds claims with."""

from __future__ import annotations

from dataclasses import dataclass

from rusage_exporter import usage
from rusage_exporter.controller.share import Growth, Share
from rusage_exporter.usage import highest, sum_known


@dataclass
class PartTotals:
    """It outlasts the cgroups that come and go at one place."""

    node: str
    cpu: float | None = None
    oom_kills: float | None = None
    cpus: float | None = None
    memory_limit: float | None = None
    # The highest at any poll.
    used_peak: float | None = None
    cache_peak: float | None = None
    swap_peak: float | None = None
    # The kernel's own high-water mark, cache included.
    kernel_peak: float | None = None

    def add(self, share: Share, growth: Growth) -> None:
        record = share.seen.part.usage
        self.node = share.seen.node
        self.cpu = sum_known((self.cpu, growth.cpu))
        self.oom_kills = sum_known((self.oom_kills, growth.oom_kills))
        self.cpus = record.get(usage.CPUS, self.cpus)
        self.memory_limit = record.get(usage.LIMIT, self.memory_limit)
        self.used_peak = highest(self.used_peak, usage.memory_used(record))
        self.cache_peak = highest(self.cache_peak, record.get(usage.CACHE))
        self.swap_peak = highest(self.swap_peak, record.get(usage.SWAP))
        self.kernel_peak = highest(self.kernel_peak, record.get(usage.PEAK))

    @property
    def most_charged(self) -> float | None:
        """What no way of counting memory exceeds. Polls alone cannot say."""
        return None if self.kernel_peak is None else self.kernel_peak + (self.swap_peak or 0)
