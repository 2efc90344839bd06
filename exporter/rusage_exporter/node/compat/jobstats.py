"""The series of plazonic's fork of cgroup_exporter, which Princeton's Jobstats queries."""

from __future__ import annotations

from collections.abc import Sequence

from rusage_exporter.health import Source
from rusage_exporter.kernel.cgroup_v2 import UNIFIED
from rusage_exporter.kernel.parsers import CgroupFile, cpu_list_size, field
from rusage_exporter.node.compat import files, series
from rusage_exporter.node.jobs import Job
from rusage_exporter.node.part import Part
from rusage_exporter.usage import JobKey, Usage
from rusage_exporter.web.exposition import Format

# Its series name no scheduler, and Jobstats knows only this one's ids.
_SCHEDULER = "slurm"
_LIMIT, _UNLIMITED = "memory_total_bytes", -1
_COUNTS = ("_seconds", "_count")


def _parse_v1_memory(raw: bytes) -> Usage:
    """Its shared memory is the cache that is on no list of file pages."""
    values = files.parse_v1_memory(raw)
    in_files = field(raw, b"total_inactive_file ") + field(raw, b"total_active_file ")
    return {**values, "memory_shmem_bytes": max(0, values["memory_cache_bytes"] - in_files)}


def _parse_v2_memory(raw: bytes) -> Usage:
    return {
        "memory_rss_bytes": files.anonymous_memory(raw),
        "memory_cache_bytes": field(raw, b"file "),
        "memory_shmem_bytes": field(raw, b"shmem "),
    }


def _parse_cpus(raw: bytes) -> Usage:
    count = cpu_list_size(raw)
    return {} if count is None else {"cpus": count}


_FILES = (
    *files.V1_FILES,
    files.memory_stat("memory", _parse_v1_memory),
    CgroupFile("cpuset", "cpuset.cpus", "cpus", _parse_cpus),
    *files.V2_FILES,
    files.memory_stat(UNIFIED, _parse_v2_memory),
    files.limit("memory.max", _LIMIT, _UNLIMITED),
    CgroupFile(UNIFIED, "cpuset.cpus.effective", "cpus", _parse_cpus),
)
_USAGE = series.table([*series.USAGE, "uid"])
_INFO = series.table(["info"])


class JobstatsPublisher:
    def __init__(self, source: Source, *, hide_users: bool) -> None:
        self._source = source
        self._hide_users = hide_users
        # Each cgroup's last counts. With several slurmd here, one may end before the others.
        self._counts: dict[Job, dict[Part, Usage]] = {}

    def write(self, jobs: Sequence[Job], page_format: Format) -> list[bytes]:
        wanted = (job for job in jobs if job.key.scheduler == _SCHEDULER and job.running)
        self._counts = {job: self._counts.get(job, {}) for job in wanted}
        usage, info = [], []
        for job, counts in self._counts.items():
            # An empty label is an absent one, which is what step="" and task="" select.
            key, values = JobKey("", job.key.jobid), self._read(job, counts)
            if job.uid is not None and not self._hide_users:
                values["uid"] = job.uid
                row = _INFO.row(key, uid=str(job.uid), username=job.user)
                info.append(row.update({"info": 1}))
            usage.append(_USAGE.row(key).update(values))
        return [*_USAGE.write(usage, page_format), *_INFO.write(info, page_format)]

    def _read(self, job: Job, counts: dict[Part, Usage]) -> dict[str, float]:
        readings = {part: files.read(part, _FILES, self._source) for part in job.running}
        for part, reading in readings.items():
            counts[part] = {**counts.get(part, {}), **reading}
        values = {}
        for name in set(series.USAGE).intersection(*readings.values()):
            records = counts if name.endswith(_COUNTS) else readings
            shares = [record.get(name, 0) for record in records.values()]
            total = sum(shares)
            values[name] = _UNLIMITED if name == _LIMIT and _UNLIMITED in shares else total
        return values
