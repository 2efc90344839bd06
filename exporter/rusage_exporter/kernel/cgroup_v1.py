"""The files of the legacy hierarchies, one for each controller."""

from __future__ import annotations

import os

from rusage_exporter import usage
from rusage_exporter.kernel import parsers
from rusage_exporter.kernel.parsers import CgroupFile, field, number, optional_field
from rusage_exporter.usage import Usage

_TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK")


def parse_cpuacct_stat(raw: bytes) -> Usage:
    return {
        usage.CPU_USER: field(raw, b"user ") / _TICKS_PER_SECOND,
        usage.CPU_SYSTEM: field(raw, b"system ") / _TICKS_PER_SECOND,
    }


def parse_cpu_stat(raw: bytes) -> Usage:
    return {usage.CPU_THROTTLED: field(raw, b"throttled_time ") / 1e9}


def parse_memory_stat(raw: bytes) -> Usage:
    """Only the `total_` keys include children, and a job's processes are all in children."""
    values = {usage.RSS: field(raw, b"total_rss ")}
    swap = optional_field(raw, b"total_swap ")
    if swap is not None:
        values[usage.SWAP] = swap
    shmem, cache = optional_field(raw, b"total_shmem "), optional_field(raw, b"total_cache ")
    if shmem is not None:
        values[usage.SHMEM] = shmem
        if cache is not None:
            values[usage.CACHE] = max(0, cache - shmem)
    return values


def parse_oom_control(raw: bytes) -> int | None:
    """Kills in this directory alone. The line dates from Linux 4.13."""
    field(raw, b"under_oom ")
    return optional_field(raw, b"oom_kill ")


def parse_io_service_bytes(raw: bytes) -> Usage:
    field(raw, b"Total ")
    totals = {b"Read": 0, b"Write": 0}
    for line in raw.splitlines():
        words = line.split()
        if len(words) == 3 and words[1] in totals:
            totals[words[1]] += number(words[2])
    return {usage.IO_READ: totals[b"Read"], usage.IO_WRITTEN: totals[b"Write"]}


def _single(controller: str, name: str, key: str) -> CgroupFile:
    return CgroupFile(controller, name, key, parsers.single(key))


FILES = (
    CgroupFile("cpuacct", "cpuacct.stat", usage.CPU_USER, parse_cpuacct_stat),
    CgroupFile("cpu", "cpu.stat", usage.CPU_THROTTLED, parse_cpu_stat),
    CgroupFile("memory", "memory.stat", usage.RSS, parse_memory_stat),
    _single("memory", "memory.usage_in_bytes", usage.CURRENT),
    _single("memory", "memory.max_usage_in_bytes", usage.PEAK),
    CgroupFile("memory", "memory.limit_in_bytes", usage.LIMIT, parsers.single_limit(usage.LIMIT)),
    _single("pids", "pids.current", usage.TASKS),
    CgroupFile(
        "blkio", "blkio.throttle.io_service_bytes_recursive", usage.IO_READ, parse_io_service_bytes
    ),
)
