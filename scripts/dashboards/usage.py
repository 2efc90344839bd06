"""Use against allocation, by user, account or partition. It covers every job."""

from __future__ import annotations

from typing import NamedTuple

from .promql import CLUSTER, once, rate, select

# Long enough to hold several polls.
NOW = "10m"
_LISTING_IS_UP = f'rusage_source_up{{{CLUSTER}, source=~"squeue|slurmrestd_jobs|condor_q"}}'


class Efficiency(NamedTuple):
    """Use, and the allocation of the same jobs over the same time. Unmeasured is in neither."""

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


class Usage:
    def __init__(self, group: str, *matchers: str, window: str = NOW) -> None:
        self._group, self._matchers, self._window = group, matchers, window
        # While the scheduler is down only used CPU grows, and the allocation catches up later. So
        # the two are alike only over a window that neither begins nor ends in an outage.
        outage = f"{_LISTING_IS_UP} == 0 or {_LISTING_IS_UP} offset {window} == 0"
        self.cpus = Efficiency(
            self.mean("cpu_seconds_total"),
            self.mean("measured_allocated_cpu_seconds_total", unless=outage),
        )
        self.memory = Efficiency(
            self.mean("memory_used_byte_seconds_total"),
            self.mean("allocated_memory_byte_seconds_total"),
        )
        self.gpus = Efficiency(
            self.mean("busy_gpu_seconds_total"), self.mean("measured_allocated_gpu_seconds_total")
        )

    def mean(self, suffix: str, unless: str = "") -> str:
        # Without a state directory, a restart makes these counters jump.
        restart = f"changes(rusage_exporter_start_time_seconds{{{CLUSTER}}}[{self._window}]) > 0"
        counter = select(f"rusage_{self._group}_{suffix}", *self._matchers)
        return (
            f"max by (cluster, scheduler, {self._group}) ({rate(counter, self._window)} "
            f"unless on (cluster, instance) ({' or '.join(filter(None, (restart, unless)))}))"
        )

    def now(self, suffix: str) -> str:
        return once(f"rusage_{self._group}_{suffix}", self._group, *self._matchers)

    def unmeasured_share(self, resource: str) -> str:
        """Of the allocated time of `cpu` or `gpu`. A node that comes back makes up for its gap."""
        allocated = self.mean(f"allocated_{resource}_seconds_total")
        measured = self.mean(f"measured_allocated_{resource}_seconds_total")
        # A group has no measured GPU time at all until one of its jobs has a utilisation.
        unmeasured = f"clamp_min({allocated} - {measured}, 0) or {allocated}"
        return f"sum({unmeasured}) / (sum({allocated}) > 0)"
