"""The series of treydock's cgroup_exporter, which are named by the cgroup's path."""

from __future__ import annotations

from collections.abc import Sequence

from rusage_exporter.health import Source
from rusage_exporter.kernel.cgroup_v2 import UNIFIED
from rusage_exporter.kernel.files import read_optional
from rusage_exporter.kernel.parsers import cpu_list_size, field
from rusage_exporter.node import privacy
from rusage_exporter.node.compat import files, series
from rusage_exporter.node.jobs import Job
from rusage_exporter.node.part import Part
from rusage_exporter.usage import JobKey, Usage
from rusage_exporter.web.exposition import Format
from rusage_exporter.web.table import Row

_UNLIMITED = 2**64 - 1
_MOST_CPUS = 65536
_NO_JOB = JobKey("", "")


def _parse_v2_memory(raw: bytes) -> Usage:
    """On v2 its "rss" takes in the page cache."""
    cache = field(raw, b"file ")
    return {"memory_rss_bytes": files.anonymous_memory(raw) + cache, "memory_cache_bytes": cache}


_FILES = (
    *files.V1_FILES,
    files.memory_stat("memory", files.parse_v1_memory),
    *files.V2_FILES,
    files.memory_stat(UNIFIED, _parse_v2_memory),
    files.limit("memory.max", "memory_total_bytes", _UNLIMITED),
    files.single(UNIFIED, "memory.swap.current", "memsw_used_bytes"),
    files.limit("memory.swap.max", "memsw_total_bytes", _UNLIMITED),
)
_USAGE = series.table([*series.USAGE, files.FAILED])
_CPU_INFO = series.table(["cpu_info"])
_INFO = series.table(["info"])


class CgroupExporterPublisher:
    def __init__(self, source: Source, *, hide_users: bool) -> None:
        self._source = source
        self._hide_users = hide_users

    def write(self, jobs: Sequence[Job], page_format: Format) -> list[bytes]:
        usage, cpu_info, info = [], [], []
        parts = {self._path(p): (j, p) for j in jobs for p in j.running if p.directories}
        for path, (job, part) in parts.items():
            values = dict(files.read(part, _FILES, self._source))
            if cpus := _cpus(part):
                values["cpus"] = len(cpus)
                row = _CPU_INFO.row(_NO_JOB, cgroup=path, cpus=",".join(map(str, cpus)))
                cpu_info.append(row.update({"cpu_info": 1}))
            usage.append(_USAGE.row(_NO_JOB, cgroup=path).update(values))
            if part.identity.jobid and job.key == part.key and (self._hide_users or job.user):
                info.append(self._info(job, path).update({"info": 1}))
        return [
            *_USAGE.write(usage, page_format),
            *_CPU_INFO.write(cpu_info, page_format),
            *_INFO.write(info, page_format),
        ]

    def _path(self, part: Part) -> str:
        return privacy.without_uids(part.place) if self._hide_users else part.place

    def _info(self, job: Job, path: str) -> Row:
        key = JobKey("", job.key.jobid)
        if self._hide_users:
            return _INFO.row(key, cgroup=path)
        uid = None if job.uid is None else str(job.uid)
        return _INFO.row(key, cgroup=path, uid=uid, username=job.user)


def _cpus(part: Part) -> list[int]:
    directory = part.directories.get("cpuset") or part.directories.get(UNIFIED)
    raw = (directory and read_optional(f"{directory}/cpuset.cpus")) or b""
    try:
        if not 0 < (cpu_list_size(raw) or 0) <= _MOST_CPUS:
            return []
    except ValueError:
        return []
    spans = (span.split(b"-") for span in raw.split(b","))
    return [cpu for span in spans for cpu in range(int(span[0]), int(span[-1]) + 1)]
