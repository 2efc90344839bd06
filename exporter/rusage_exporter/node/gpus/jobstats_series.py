"""`--compat jobstats`: the series of Jobstats' GPU exporter, as far as `jobstats` queries them."""

from __future__ import annotations

from collections.abc import Sequence

from rusage_exporter.metric import Column, Metric
from rusage_exporter.node.gpus.gpu_series import job_gpus
from rusage_exporter.node.gpus.holdings import Holdings
from rusage_exporter.node.jobs import NodeJob
from rusage_exporter.resources import GPU_MEMORY, GPU_UTILIZATION, JobKey
from rusage_exporter.schedulers.slurm import SLURM
from rusage_exporter.web.exposition import Format, SeriesTable

_MEANINGS = {
    "memory_total_bytes": "The device's memory.",
    "memory_used_bytes": "The device's memory in use. On a shared one, the job's own.",
    "duty_cycle": "Percent of time in which a kernel ran on a whole GPU.",
    "graphics_util_percent": "The same for a MIG instance, from 0 to 1.",
    "jobId": "The id of the job that holds the device.",
}
_TABLE = SeriesTable(
    [Column(name, Metric(f"nvidia_gpu_{name}", meaning)) for name, meaning in _MEANINGS.items()]
)


def _text(number: int | None) -> str | None:
    return None if number is None else str(number)


class JobstatsGpuPublisher:
    def __init__(self, holdings: Holdings) -> None:
        self._holdings = holdings

    def write(self, jobs: Sequence[NodeJob], page_format: Format) -> list[bytes]:
        rows = []
        for job, device, share, figures in job_gpus(jobs, self._holdings):
            if job.key.scheduler != SLURM.name or share is None:
                continue
            jobid, busy = job.key.jobid, figures.get(GPU_UTILIZATION)
            is_whole = device.mig_index is None
            values = {
                "memory_total_bytes": device.memory_total,
                "memory_used_bytes": device.memory_used if share == 1 else figures.get(GPU_MEMORY),
                "duty_cycle": busy and round(100 * busy) if is_whole else None,
                "graphics_util_percent": None if is_whole else busy,
                "jobId": int(jobid) if jobid.isdecimal() else None,
            }
            row = _TABLE.row(
                JobKey("", jobid),
                ordinal=str(device.ordinal),
                minor_number=_text(device.minor),
                uuid=device.uuid,
                name=device.model,
                GPU_I_ID=_text(device.gpu_instance),
                userid=_text(job.uid),
            )
            rows.append(row.update({k: v for k, v in values.items() if v is not None}))
        return _TABLE.write(rows, page_format)
