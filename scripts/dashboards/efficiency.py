"""Use against allocation, by user, account or partition. It covers every job."""

from __future__ import annotations

from typing import NamedTuple

from .promql import CLUSTER, select, throughout

# Long enough to hold several polls.
NOW = "10m"
_LISTING_IS_UP = f'rusage_source_up{{{CLUSTER}, source=~"squeue|slurmrestd_jobs|condor_q"}}'
# Each resource's counter of use, and that of the allocation of the same jobs over the same time.
CPU = "cpu_seconds_total", "measured_allocated_cpu_seconds_total"
MEMORY = "memory_used_byte_seconds_total", "allocated_memory_byte_seconds_total"
GPU = "busy_gpu_seconds_total", "measured_allocated_gpu_seconds_total"


class Efficiency(NamedTuple):
    """What was not measured is in neither figure."""

    used: str
    measured: str

    def share(self, by: str = "") -> str:
        """Only groups that have both figures count, on both sides."""
        used, measured = self.used, self._active
        return f"sum {by}({used} and {measured}) / sum {by}({measured} and {used})"

    def unused(self, by: str = "") -> str:
        return f"sum {by}(clamp_min({self._active} - {self.used}, 0))"

    @property
    def _active(self) -> str:
        """The counters of a group with no measured job stay, at rest."""
        return f"({self.measured} > 0)"


class Means:
    """Over a window, for each group. A graph's are `summed` first, which costs far less."""

    def __init__(self, group: str, *matchers: str, window: str = NOW, summed: bool = False) -> None:
        self._group, self._matchers, self._window, self._summed = group, matchers, window, summed
        # While the scheduler is down only used CPU grows, and the allocation catches up later. So
        # the two are alike only over a window that neither begins nor ends in an outage.
        outage = f"{_LISTING_IS_UP} == 0 or {_LISTING_IS_UP} offset {window} == 0"
        self.cpus = Efficiency(self.mean(CPU[0]), self.mean(CPU[1], unless=outage))
        self.memory = Efficiency(*map(self.mean, MEMORY))
        self.gpus = Efficiency(*map(self.mean, GPU))

    def mean(self, suffix: str, unless: str = "") -> str:
        steady = f" {throughout(self._window)}"
        if unless:
            steady += f" unless on (cluster, instance) ({unless})"
        return self._once(f"rate({self._select(suffix)}[{self._window}])", steady)

    def now(self, suffix: str) -> str:
        return self._once(self._select(suffix))

    def unmeasured_share(self) -> str:
        """Of the allocated CPU time. A node that comes back makes up for its gap."""
        allocated, measured = self.mean("allocated_cpu_seconds_total"), self.mean(CPU[1])
        unmeasured = f"clamp_min({allocated} - {measured}, 0) or {allocated}"
        return f"sum({unmeasured}) / (sum({allocated}) > 0)"

    def _select(self, suffix: str) -> str:
        return select(f"rusage_{self._group}_{suffix}", *self._matchers)

    def _once(self, expr: str, condition: str = "") -> str:
        if self._summed:
            expr = f"sum by (cluster, scheduler, instance) ({expr})"
            return f"max by (cluster, scheduler) ({expr}{condition})"
        return f"max by (cluster, scheduler, {self._group}) ({expr}{condition})"
