"""The GPU totals of one run. Only a run that has GPUs has these."""

from __future__ import annotations

from collections.abc import Sequence

from rusage_exporter import usage
from rusage_exporter.controller import metrics
from rusage_exporter.controller.statistics import TimeWeightedMean, higher
from rusage_exporter.metric import Column
from rusage_exporter.usage import Usage, sum_known, sum_of_all


class GpuTotals:
    __slots__ = (
        *("allocated", "most_held", "energy", "peak_memory", "mean_utilization"),
        *("polls", "blind_polls", "_held", "_memory", "_utilization"),
    )

    def __init__(self) -> None:
        self.allocated: float | None = None
        self.most_held: float | None = None
        self.energy: float | None = None
        self.peak_memory: float | None = None
        self.mean_utilization = TimeWeightedMean()
        # Polls at which it held GPUs, and those of them at which one had no utilisation.
        self.polls = self.blind_polls = 0
        # As of the last poll.
        self._held: float | None = None
        self._memory: float | None = None
        self._utilization: float | None = None

    def measure(self, records: Sequence[Usage], uptime: float, *, complete: bool) -> None:
        """`records` are those of the running parts on fresh nodes. Some may have no GPU."""
        records = [record for record in records if record.get(usage.GPUS)]
        self._held = sum_known(record[usage.GPUS] for record in records)
        self._memory = sum_of_all(record.get(usage.GPU_MEMORY) for record in records)
        ratios = [(record.get(usage.GPU_UTILIZATION), record[usage.GPUS]) for record in records]
        busy = sum_of_all(ratio and ratio * count for ratio, count in ratios)
        self._utilization = busy / self._held if busy is not None and self._held else None
        self.most_held = higher(self.most_held, self._held)
        self.peak_memory = higher(self.peak_memory, self._memory)
        self.mean_utilization.add(uptime, self._utilization if complete else None)
        if records:
            self.polls += 1
            self.blind_polls += self._utilization is None

    def values(self, *, has_ended: bool, alive: bool) -> dict[Column, float | None]:
        values = {
            metrics.GPU_ENERGY: self.energy and round(self.energy, 6),
            metrics.GPU_MEMORY_PEAK: self.peak_memory,
        }
        # On a shared GPU a job has a figure mostly while it is idle, which would look like waste.
        if 2 * self.blind_polls <= self.polls:
            values[metrics.GPU_UTILIZATION_MEAN] = self.mean_utilization.value
        if not has_ended:
            values[metrics.GPUS], values[metrics.GPU_MEMORY] = self._held, self._memory
            values[metrics.GPU_UTILIZATION] = self._utilization
        if alive:
            values[metrics.ALLOCATED_GPUS] = self.allocated
        return values
