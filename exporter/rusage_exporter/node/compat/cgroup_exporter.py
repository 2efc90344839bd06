"""The series of treydock's cgroup_exporter, which are named by the cgroup's path."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from rusage_exporter import privacy
from rusage_exporter.health import Source
from rusage_exporter.kernel.cgroup_files import UNIFIED, cpu_list_size, field
from rusage_exporter.kernel.files import read_optional
from rusage_exporter.node.compat import common
from rusage_exporter.node.jobs import NodeJob, Part
from rusage_exporter.resources import JobKey, Usage
from rusage_exporter.web.exposition import Format, Row

_UNLIMITED = 2**64 - 1
_MAX_CPUS = 65536
_NO_JOB = JobKey("", "")


def _parse_v2_memory(raw: bytes) -> Usage:
    """On v2 its "rss" takes in the page cache."""
    cache = field(raw, b"file ")
    return {"memory_rss_bytes": common.anonymous_memory(raw) + cache, "memory_cache_bytes": cache}


_FILES = (
    *common.V1_FILES,
    common.memory_stat("memory", common.parse_v1_memory),
    *common.V2_FILES,
    common.memory_stat(UNIFIED, _parse_v2_memory),
    common.limit("memory.max", "memory_total_bytes", _UNLIMITED),
    common.single(UNIFIED, "memory.swap.current", "memsw_used_bytes"),
    common.limit("memory.swap.max", "memsw_total_bytes", _UNLIMITED),
)
_USAGE = common.table([*common.USAGE, common.FAILED])
_CPU_INFO = common.table(["cpu_info"])
_INFO = common.table(["info"])


class CgroupExporterPublisher:
    def __init__(self, source: Source) -> None:
        self._source = source

    def write(self, jobs: Sequence[NodeJob], page_format: Format) -> list[bytes]:
        usage, cpu_info, info = [], [], []
        # By the path as it will be shown, so that two which look alike are not two equal series.
        shown = partial(privacy.shown, hide_users=page_format.hide_users)
        parts = {shown(p.place): (j, p) for j in jobs for p in j.running if p.directories}
        for path, (job, part) in parts.items():
            values = dict(common.read(part, _FILES, self._source))
            if cpus := _cpus(part):
                values["cpus"] = len(cpus)
                row = _CPU_INFO.row(_NO_JOB, cgroup=path, cpus=",".join(map(str, cpus)))
                cpu_info.append(row.update({"cpu_info": 1}))
            usage.append(_USAGE.row(_NO_JOB, cgroup=path).update(values))
            if part.identity.jobid and job.key == part.key and (page_format.hide_users or job.user):
                info.append(self._info(job, path).update({"info": 1}))
        return [
            *_USAGE.write(usage, page_format),
            *_CPU_INFO.write(cpu_info, page_format),
            *_INFO.write(info, page_format),
        ]

    def _info(self, job: NodeJob, path: str) -> Row:
        key = JobKey("", job.key.jobid)
        uid = None if job.uid is None else str(job.uid)
        return _INFO.row(key, cgroup=path, uid=uid, username=job.user)


def _cpus(part: Part) -> list[int]:
    directory = part.directories.get("cpuset") or part.directories.get(UNIFIED)
    raw = (directory and read_optional(f"{directory}/cpuset.cpus")) or b""
    try:
        if not 0 < (cpu_list_size(raw) or 0) <= _MAX_CPUS:
            return []
    except ValueError:
        return []
    spans = (span.split(b"-") for span in raw.split(b","))
    return [cpu for span in spans for cpu in range(int(span[0]), int(span[-1]) + 1)]
