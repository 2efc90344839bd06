"""The series of plazonic's fork of cgroup_exporter, which Princeton's Jobstats queries."""

from __future__ import annotations

from collections.abc import Sequence

from rusage_exporter.health import Source
from rusage_exporter.kernel.cgroup_files import UNIFIED, CgroupFile, cpu_list_size, field
from rusage_exporter.node.compat import common
from rusage_exporter.node.jobs import NodeJob, Part
from rusage_exporter.resources import JobKey, Usage
from rusage_exporter.schedulers.slurm import SLURM
from rusage_exporter.web.exposition import Format

# Its series name no scheduler, and Jobstats knows only this one's ids.
_SCHEDULER = SLURM.name
_LIMIT, _UNLIMITED = "memory_total_bytes", -1
_COUNTS = ("_seconds", "_count")


def _parse_v1_memory(raw: bytes) -> Usage:
    """Its shared memory is the cache that is on no list of file pages."""
    values = common.parse_v1_memory(raw)
    in_files = field(raw, b"total_inactive_file ") + field(raw, b"total_active_file ")
    return {**values, "memory_shmem_bytes": max(0, values["memory_cache_bytes"] - in_files)}


def _parse_v2_memory(raw: bytes) -> Usage:
    return {
        "memory_rss_bytes": common.anonymous_memory(raw),
        "memory_cache_bytes": field(raw, b"file "),
        "memory_shmem_bytes": field(raw, b"shmem "),
    }


def _parse_cpus(raw: bytes) -> Usage:
    count = cpu_list_size(raw)
    return {} if count is None else {"cpus": count}


_FILES = (
    *common.V1_FILES,
    common.memory_stat("memory", _parse_v1_memory),
    CgroupFile("cpuset", "cpuset.cpus", "cpus", _parse_cpus),
    *common.V2_FILES,
    common.memory_stat(UNIFIED, _parse_v2_memory),
    common.limit("memory.max", _LIMIT, _UNLIMITED),
    CgroupFile(UNIFIED, "cpuset.cpus.effective", "cpus", _parse_cpus),
)
_USAGE = common.table([*common.USAGE, "uid"], private=["uid"])
_INFO = common.table(["info"], private=["info"])


class JobstatsPublisher:
    def __init__(self, source: Source) -> None:
        self._source = source
        # Each cgroup's last counts. With several slurmd here, one may end before the others.
        self._counts: dict[NodeJob, dict[Part, Usage]] = {}

    def write(self, jobs: Sequence[NodeJob], page_format: Format) -> list[bytes]:
        wanted = (job for job in jobs if job.key.scheduler == _SCHEDULER and job.running)
        self._counts = {job: self._counts.get(job, {}) for job in wanted}
        usage, info = [], []
        for job, counts in self._counts.items():
            # An empty label is an absent one, which is what step="" and task="" select.
            key, values = JobKey("", job.key.jobid), self._read(job, counts)
            if job.uid is not None:
                values["uid"] = job.uid
                row = _INFO.row(key, uid=str(job.uid), username=job.user)
                info.append(row.update({"info": 1}))
            usage.append(_USAGE.row(key).update(values))
        return [*_USAGE.write(usage, page_format), *_INFO.write(info, page_format)]

    def _read(self, job: NodeJob, counts: dict[Part, Usage]) -> dict[str, float]:
        readings = {part: common.read(part, _FILES, self._source) for part in job.running}
        for part, reading in readings.items():
            counts[part] = {**counts.get(part, {}), **reading}
        values = {}
        for name in set(common.USAGE).intersection(*readings.values()):
            records = counts if name.endswith(_COUNTS) else readings
            shares = [record.get(name, 0) for record in records.values()]
            total = sum(shares)
            values[name] = _UNLIMITED if name == _LIMIT and _UNLIMITED in shares else total
        return values
