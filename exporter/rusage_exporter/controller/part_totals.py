"""A run's figures on one node, which the `job` command shows and the audit bounds claims with."""

from __future__ import annotations

from typing import NamedTuple

from rusage_exporter import usage
from rusage_exporter.controller.poll import Sighting
from rusage_exporter.controller.statistics import higher, plus


class Growth(NamedTuple):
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

    def add(self, seen: Sighting, growth: Growth) -> None:
        record = seen.part.usage
        self.node = seen.node
        self.cpu = plus(self.cpu, growth.cpu)
        self.oom_kills = plus(self.oom_kills, growth.oom_kills)
        self.cpus = record.get(usage.CPUS, self.cpus)
        self.memory_limit = record.get(usage.LIMIT, self.memory_limit)
        self.used_peak = higher(self.used_peak, usage.memory_used(record))
        self.cache_peak = higher(self.cache_peak, record.get(usage.CACHE))
        self.swap_peak = higher(self.swap_peak, record.get(usage.SWAP))
        self.kernel_peak = higher(self.kernel_peak, record.get(usage.PEAK))

    @property
    def most_charged(self) -> float | None:
        """What no way of counting memory exceeds. Polls alone cannot say."""
        return None if self.kernel_peak is None else self.kernel_peak + (self.swap_peak or 0)
