"""The GPU totals of one run. Only a run that has GPUs has these."""

from __future__ import annotations

from collections.abc import Sequence

from rusage_exporter import resources
from rusage_exporter.controller import metrics
from rusage_exporter.controller.totals.folds import TimeWeightedMean, higher, plus
from rusage_exporter.resources import FIGURES, Figures, sum_known, sum_of_all

GPUS, _MEMORY, _UTILIZATION = map(
    FIGURES.index, (resources.GPUS, resources.GPU_MEMORY, resources.GPU_UTILIZATION)
)


class GpuTotals:
    __slots__ = (
        *("most_held", "peak_memory", "mean_utilization", "polls", "blind_polls"),
        *("busy_seconds", "measured_seconds", "_held", "_memory", "_utilization"),
    )

    def __init__(self) -> None:
        self.most_held: float | None = None
        self.peak_memory: float | None = None
        self.mean_utilization = TimeWeightedMean()
        # Polls at which it held GPUs, and those of them at which one had no utilisation.
        self.polls = self.blind_polls = 0
        # Over the time in which both its utilisation and its allocation were known.
        self.busy_seconds: float | None = None
        self.measured_seconds: float | None = None
        # As of the last poll.
        self._held: float | None = None
        self._memory: float | None = None
        self._utilization: float | None = None

    @property
    def are_busy(self) -> bool:
        """Whether they do at least a twentieth of one GPU's work."""
        return (self._utilization or 0) * (self._held or 0) >= 0.05

    def measure(
        self, records: Sequence[Figures], uptime: float, allocated: float | None, *, is_whole: bool
    ) -> None:
        """`records` are those of the running parts on fresh nodes. Some may have no GPU."""
        records = [record for record in records if record[GPUS]]
        self._held = sum_known(record[GPUS] for record in records)
        self._memory = sum_of_all([record[_MEMORY] for record in records])
        ratios = [(it[_UTILIZATION], it[GPUS] or 0) for it in records]
        busy = sum_of_all([ratio and ratio * count for ratio, count in ratios])
        self._utilization = busy / self._held if busy is not None and self._held else None
        self.most_held = higher(self.most_held, self._held)
        self.peak_memory = higher(self.peak_memory, self._memory)
        area, seconds = self.mean_utilization.add(uptime, self._utilization if is_whole else None)
        if seconds and allocated and self._held:
            # A GPU that the node cannot tell to this job is unmeasured, and not idle.
            measured = min(allocated, self._held)
            self.busy_seconds = plus(self.busy_seconds, area * measured)
            self.measured_seconds = plus(self.measured_seconds, seconds * measured)
        if records:
            self.polls += 1
            self.blind_polls += self._utilization is None

    def values(self, *, has_ended: bool) -> dict[str, float | None]:
        values = {metrics.GPU_MEMORY_PEAK.key: self.peak_memory}
        # On a shared GPU a job has a figure mostly while it is idle, which would look like waste.
        if 2 * self.blind_polls <= self.polls:
            values[metrics.GPU_UTILIZATION_MEAN.key] = self.mean_utilization.value
        if not has_ended:
            values[metrics.GPUS.key], values[metrics.GPU_MEMORY.key] = self._held, self._memory
            values[metrics.GPU_UTILIZATION.key] = self._utilization
        return values
