"""The series of each job and device."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rusage_exporter.metric import Column, Metric
from rusage_exporter.node.gpus.devices import Device
from rusage_exporter.node.gpus.holdings import Holding, Holdings
from rusage_exporter.node.jobs import NodeJob
from rusage_exporter.resources import GPU_ENERGY, GPU_MEMORY, GPU_UTILIZATION, sum_known, sum_of_all
from rusage_exporter.web.exposition import Format, SeriesTable


def _column(key: str, suffix: str, meaning: str, *labels: str) -> Column:
    return Column(key, Metric(f"rusage_job_gpu_{suffix}", meaning, ("gpu", "uuid", *labels)))


_INFO = _column("info", "info", "1 while the job holds the GPU or MIG instance.", "model")
_FIGURES = (
    _column(
        GPU_UTILIZATION,
        "utilization_ratio",
        "The share of time in which a kernel ran. Absent while several jobs run on the device.",
    ),
    _column(GPU_MEMORY, "memory_used_bytes", "GPU memory of the job's own processes."),
    _column(
        GPU_ENERGY,
        "energy_joules_total",
        "The device's energy while the job held it, divided among the jobs that shared it.",
    ),
)
PER_GPU = tuple(column.metric for column in (_INFO, *_FIGURES))
_INFO_TABLE, _FIGURES_TABLE = SeriesTable([_INFO]), SeriesTable(_FIGURES)


class JobGpu(NamedTuple):
    job: NodeJob
    device: Device
    # Of the device. None if the job no longer holds it, or the driver has not answered.
    share: float | None
    figures: dict[str, float]


def job_gpus(jobs: Sequence[NodeJob], holdings: Holdings) -> Iterator[JobGpu]:
    """With several slurmd on a machine, several parts of a job can hold one device."""
    for job in jobs:
        by_device: dict[str, list[Holding]] = defaultdict(list)
        for part in job.parts.values():
            for holding in holdings.of(part):
                by_device[holding.device.uuid].append(holding)
        for same in by_device.values():
            portions = [h.portion for h in same if h.portion is not None and h.is_fresh]
            energy = sum_known(holding.energy for holding in same)
            is_held = any(holding.portion for holding in same)
            figures = {
                GPU_UTILIZATION: sum_of_all(portion.utilization for portion in portions),
                GPU_MEMORY: sum_of_all(portion.memory for portion in portions),
                # A job that was seen only once has not used 0 J.
                GPU_ENERGY: energy if portions else None if is_held else energy or None,
            }
            known = {key: value for key, value in figures.items() if value is not None}
            yield JobGpu(job, same[0].device, sum_known(p.share for p in portions), known)


class GpuPublisher:
    def __init__(self, holdings: Holdings) -> None:
        self._holdings = holdings

    def write(self, jobs: Sequence[NodeJob], page_format: Format) -> list[bytes]:
        info, figures = [], []
        for job, device, share, values in job_gpus(jobs, self._holdings):
            labels = {"gpu": device.label, "uuid": device.uuid}
            figures.append(_FIGURES_TABLE.row(job.key, **labels).update(values))
            if share is not None:
                row = _INFO_TABLE.row(job.key, **labels, model=device.model)
                info.append(row.update({_INFO.key: 1}))
        return [*_INFO_TABLE.write(info, page_format), *_FIGURES_TABLE.write(figures, page_format)]
