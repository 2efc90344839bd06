"""Reads a job's cgroup as the other exporters do. Values are keyed by their series' names."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Container, Iterable, Sequence

from rusage_exporter import resources
from rusage_exporter.health import Source
from rusage_exporter.kernel import cgroup_files
from rusage_exporter.kernel.cgroup_files import UNIFIED, CgroupFile, field, number, optional_field
from rusage_exporter.kernel.cgroup_reader import CgroupGoneError, CgroupReader
from rusage_exporter.kernel.files import DescriptorBudget
from rusage_exporter.metric import Column, Metric
from rusage_exporter.node.jobs import Part
from rusage_exporter.resources import Usage
from rusage_exporter.web.exposition import SeriesTable

# The names that both dialects share. All are gauges: a counter's name would end in _total.
USAGE = {
    "cpu_user_seconds": "CPU time in user mode.",
    "cpu_system_seconds": "CPU time in the kernel.",
    "cpu_total_seconds": "All CPU time.",
    "cpus": "CPUs in the cpuset.",
    "memory_rss_bytes": "Resident memory, as this dialect defines it.",
    "memory_cache_bytes": "Page cache, shared memory included.",
    "memory_shmem_bytes": "Shared memory and tmpfs.",
    "memory_used_bytes": "The kernel's whole charge, cache included.",
    "memory_total_bytes": "The memory limit.",
    "memory_fail_count": "Hits on the limit on cgroup v1, and OOM events on v2.",
    "memsw_used_bytes": "Memory and swap on cgroup v1, and swap alone on v2.",
    "memsw_total_bytes": "The limit on cgroup_memsw_used_bytes.",
    "memsw_fail_count": "Hits on the limit of memory and swap.",
}
_MEANINGS = {
    **USAGE,
    "cpu_info": "Always 1. The cpuset's CPUs.",
    "info": "Always 1. The job's id and owner.",
    "uid": "The uid of the job's owner.",
    "exporter_collect_error": "1 if a file of the cgroup could not be read.",
}


def table(names: Iterable[str], private: Container[str] = ()) -> SeriesTable:
    """Each name is a metric's less `cgroup_`, and the key of its value."""
    return SeriesTable(
        [
            Column(name, Metric(f"cgroup_{name}", _MEANINGS[name], is_private=name in private))
            for name in names
        ]
    )


Parser = Callable[[bytes], Usage]
FAILED = "exporter_collect_error"


def single(controller: str, name: str, key: str) -> CgroupFile:
    return CgroupFile(controller, name, key, cgroup_files.single(key))


def limit(name: str, key: str, unlimited: int) -> CgroupFile:
    def parse(raw: bytes) -> Usage:
        return {key: unlimited if raw.strip() == b"max" else number(raw)}

    return CgroupFile(UNIFIED, name, key, parse)


def memory_stat(controller: str, parse: Parser) -> CgroupFile:
    return CgroupFile(controller, "memory.stat", "memory_rss_bytes", parse)


def parse_v1_memory(raw: bytes) -> Usage:
    return {
        "memory_rss_bytes": field(raw, b"total_rss "),
        "memory_cache_bytes": field(raw, b"total_cache "),
    }


def anonymous_memory(raw: bytes) -> int:
    """A kernel without swap has no swapcached line."""
    return field(raw, b"anon ") + (optional_field(raw, b"swapcached ") or 0)


def _parse_v1_cpu(raw: bytes) -> Usage:
    times = cgroup_files.parse_cpuacct_stat(raw)
    return {
        "cpu_user_seconds": times[resources.CPU_USER],
        "cpu_system_seconds": times[resources.CPU_SYSTEM],
    }


def _parse_v2_cpu(raw: bytes) -> Usage:
    return {
        "cpu_user_seconds": field(raw, b"user_usec ") / 1e6,
        "cpu_system_seconds": field(raw, b"system_usec ") / 1e6,
        "cpu_total_seconds": field(raw, b"usage_usec ") / 1e6,
    }


def _parse_v1_total(raw: bytes) -> Usage:
    return {"cpu_total_seconds": number(raw) / 1e9}


def _parse_v2_events(raw: bytes) -> Usage:
    return {"memory_fail_count": field(raw, b"oom ")}


# On a hybrid mount the first file that provides a value is read, so v1's come first.
V1_FILES = (
    CgroupFile("cpuacct", "cpuacct.stat", "cpu_user_seconds", _parse_v1_cpu),
    CgroupFile("cpuacct", "cpuacct.usage", "cpu_total_seconds", _parse_v1_total),
    single("memory", "memory.usage_in_bytes", "memory_used_bytes"),
    single("memory", "memory.limit_in_bytes", "memory_total_bytes"),
    single("memory", "memory.failcnt", "memory_fail_count"),
    single("memory", "memory.memsw.usage_in_bytes", "memsw_used_bytes"),
    single("memory", "memory.memsw.limit_in_bytes", "memsw_total_bytes"),
    single("memory", "memory.memsw.failcnt", "memsw_fail_count"),
)
V2_FILES = (
    CgroupFile(UNIFIED, "cpu.stat", "cpu_user_seconds", _parse_v2_cpu),
    single(UNIFIED, "memory.current", "memory_used_bytes"),
    CgroupFile(UNIFIED, "memory.events", "memory_fail_count", _parse_v2_events),
)


def read(part: Part, files: Sequence[CgroupFile], source: Source) -> Usage:
    """Nothing is held open: the descriptors are for the exporter's own series."""
    with source.contained(), contextlib.suppress(CgroupGoneError):
        reader = CgroupReader(part.directories, DescriptorBudget(0), source, files)
        values = reader.read()
        return {**values, FAILED: 1} if reader.has_errors else values
    return {}
