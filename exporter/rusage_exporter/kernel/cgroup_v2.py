"""The files of the unified hierarchy."""

from __future__ import annotations

from functools import partial

from rusage_exporter import usage
from rusage_exporter.kernel import parsers
from rusage_exporter.kernel.files import read_chunk
from rusage_exporter.kernel.parsers import CgroupFile, field, number, optional_field
from rusage_exporter.usage import Usage

UNIFIED = "unified"
# Not a resource: whether any process is in or below the cgroup. It is read with the resources.
POPULATED = "populated"


def parse_cpu_stat(raw: bytes) -> Usage:
    values = {
        usage.CPU_USER: field(raw, b"user_usec ") / 1e6,
        usage.CPU_SYSTEM: field(raw, b"system_usec ") / 1e6,
    }
    throttled = optional_field(raw, b"throttled_usec ")
    if throttled is not None:
        values[usage.CPU_THROTTLED] = throttled / 1e6
    return values


def parse_memory_stat(raw: bytes) -> Usage:
    values = {usage.RSS: field(raw, b"anon ")}
    shmem, cache = optional_field(raw, b"shmem "), optional_field(raw, b"file ")
    if shmem is not None:
        values[usage.SHMEM] = shmem
        if cache is not None:
            # The kernel does not sum the two at one instant.
            values[usage.CACHE] = max(0, cache - shmem)
    return values


def parse_memory_events(raw: bytes) -> Usage:
    return {usage.OOM_KILLS: field(raw, b"oom_kill ")}


def parse_cgroup_events(raw: bytes) -> Usage:
    return {POPULATED: field(raw, b"populated ")}


def is_populated(directory: str) -> bool | None:
    """None for a cgroup that is gone or does not say."""
    try:
        return bool(parse_cgroup_events(read_chunk(f"{directory}/cgroup.events"))[POPULATED])
    except (OSError, ValueError):
        return None


def parse_io_stat(raw: bytes) -> Usage:
    """A device gets its line with its first I/O, so an empty file is a true zero."""
    read = written = 0
    for line in raw.splitlines():
        words = line.split()
        if not words or not words[0].replace(b":", b"", 1).isdigit():
            raise ValueError(f"expected a device's line, found {line[:40]!r}")
        for word in words[1:]:
            if word.startswith(b"rbytes="):
                read += number(word[7:])
            elif word.startswith(b"wbytes="):
                written += number(word[7:])
    return {usage.IO_READ: read, usage.IO_WRITTEN: written}


def parse_pressure(key: str, raw: bytes) -> Usage:
    some = raw.partition(b"\n")[0]
    if not some.startswith(b"some "):
        raise ValueError(f"expected the 'some' line, found {some[:40]!r}")
    return {key: number(some.rpartition(b" total=")[2]) / 1e6}


def parse_cpu_max(raw: bytes) -> float | None:
    """The quota, in CPUs."""
    quota_text, _, period_text = raw.partition(b" ")
    quota, period = parsers.limit(quota_text), number(period_text)
    return quota / period if quota and period else None


def _single(name: str, key: str) -> CgroupFile:
    return CgroupFile(UNIFIED, name, key, parsers.single(key))


FILES = (
    CgroupFile(UNIFIED, "cpu.stat", usage.CPU_USER, parse_cpu_stat),
    CgroupFile(UNIFIED, "memory.stat", usage.RSS, parse_memory_stat),
    _single("memory.current", usage.CURRENT),
    _single("memory.peak", usage.PEAK),
    _single("memory.swap.current", usage.SWAP),
    CgroupFile(UNIFIED, "memory.max", usage.LIMIT, parsers.single_limit(usage.LIMIT)),
    CgroupFile(UNIFIED, "memory.events", usage.OOM_KILLS, parse_memory_events),
    _single("pids.current", usage.TASKS),
    CgroupFile(UNIFIED, "io.stat", usage.IO_READ, parse_io_stat),
    # Not held, which keeps a Slurm job to eight descriptors: a limit then reaches a third further.
    *(
        CgroupFile(UNIFIED, f"{name}.pressure", key, partial(parse_pressure, key), held=False)
        for name, key in usage.PRESSURE.items()
    ),
    CgroupFile(UNIFIED, "cgroup.events", POPULATED, parse_cgroup_events),
)
