"""The names that both dialects share. All are gauges: a counter's name would end in _total."""

from __future__ import annotations

from collections.abc import Iterable

from rusage_exporter.metric import Column, Metric
from rusage_exporter.web.table import SeriesTable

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


def table(names: Iterable[str]) -> SeriesTable:
    """Each name is a metric's less `cgroup_`, and the key of its value."""
    return SeriesTable([Column(name, Metric(f"cgroup_{name}", _MEANINGS[name])) for name in names])
