"""The files of a cgroup, on v1 and v2, and their parsers. Each raises ValueError on bad input."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

from rusage_exporter import resources
from rusage_exporter.kernel.files import read_small
from rusage_exporter.resources import Usage

# v1 spells "unlimited" as 2^63 less a page, and the page size varies.
_UNLIMITED = 2**62
_MAX_DIGITS = 20
# For the parser of a file that seldom changes, and reads the same in most jobs.
_remembered = lru_cache(maxsize=64)


class CgroupFile(NamedTuple):
    """A file of a job's cgroup, and how to read it."""

    controller: str
    name: str
    # The resource that makes this file the choice over a later one in the table.
    provides: str
    parse: Callable[[bytes], Usage]
    # Whether a job's last reading needs it. Others stay open only while descriptors are plenty.
    is_vital: bool = True


def number(raw: bytes) -> int:
    text = raw.strip()
    # int() alone would take signs and underscores, which no kernel prints.
    if not text.isdigit() or len(text) > _MAX_DIGITS:
        raise ValueError(f"expected a number, found {text[:40]!r}")
    return int(text)


def limit(raw: bytes) -> int | None:
    if raw.strip() in (b"max", b"-1"):
        return None
    value = number(raw)
    return None if value >= _UNLIMITED else value


def optional_field(raw: bytes, key: bytes) -> int | None:
    """The value on the line that starts with `key`, which ends in its space.

    Searching is far cheaper than splitting memory.stat's 60 lines for three of them.
    """
    start = raw.rfind(b"\n" + key) + 1
    if not start and not raw.startswith(key):
        return None
    return number(raw[start + len(key) :].partition(b"\n")[0])


def field(raw: bytes, key: bytes) -> int:
    value = optional_field(raw, key)
    if value is None:
        raise ValueError(f"no {key.decode().strip()} line in {raw[:40]!r}")
    return value


def cpu_list_size(raw: bytes) -> int | None:
    """How many CPUs `0-3,8` names. An empty list means "inherit", which is no allocation."""
    if not raw.strip():
        return None
    count = 0
    for span in raw.split(b","):
        first, dash, last = span.partition(b"-")
        low = number(first)
        high = number(last) if dash else low
        if high < low:
            raise ValueError(f"CPU range {span!r} runs backwards")
        count += high - low + 1
    return count


def single(key: str) -> Callable[[bytes], Usage]:
    def parse(raw: bytes) -> Usage:
        text = raw.strip()
        return {key: int(text) if text.isdigit() and len(text) <= _MAX_DIGITS else number(text)}

    return parse


def single_limit(key: str) -> Callable[[bytes], Usage]:
    @_remembered
    def parse(raw: bytes) -> Usage:
        value = limit(raw)
        return {} if value is None else {key: value}

    return parse


_TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK")


def parse_cpuacct_stat(raw: bytes) -> Usage:
    return {
        resources.CPU_USER: field(raw, b"user ") / _TICKS_PER_SECOND,
        resources.CPU_SYSTEM: field(raw, b"system ") / _TICKS_PER_SECOND,
    }


def parse_v1_cpu_stat(raw: bytes) -> Usage:
    return {resources.CPU_THROTTLED: field(raw, b"throttled_time ") / 1e9}


def parse_v1_memory_stat(raw: bytes) -> Usage:
    """Only the `total_` keys include children, and a job's processes are all in children."""
    values = {resources.RSS: field(raw, b"total_rss ")}
    swap = optional_field(raw, b"total_swap ")
    if swap is not None:
        values[resources.SWAP] = swap
    shmem, cache = optional_field(raw, b"total_shmem "), optional_field(raw, b"total_cache ")
    return _with_cache(values, shmem, cache)


def _with_cache(values: dict[str, int], shmem: int | None, cache: int | None) -> Usage:
    """The kernel counts shared memory as cache too, and does not sum the two at one instant."""
    if shmem is not None:
        values[resources.SHMEM] = shmem
        if cache is not None:
            values[resources.CACHE] = cache - shmem if cache > shmem else 0
    return values


def v1_reclaimable(raw: bytes) -> int:
    """From memory.stat. Not `total_cache`, which holds tmpfs and locked pages too."""
    return field(raw, b"total_active_file ") + field(raw, b"total_inactive_file ")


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
    return {resources.IO_READ: totals[b"Read"], resources.IO_WRITTEN: totals[b"Write"]}


def _v1_single(controller: str, name: str, key: str) -> CgroupFile:
    return CgroupFile(controller, name, key, single(key))


V1_FILES = (
    CgroupFile("cpuacct", "cpuacct.stat", resources.CPU_USER, parse_cpuacct_stat),
    CgroupFile("cpu", "cpu.stat", resources.CPU_THROTTLED, parse_v1_cpu_stat),
    CgroupFile("memory", "memory.stat", resources.RSS, parse_v1_memory_stat),
    _v1_single("memory", "memory.usage_in_bytes", resources.CURRENT),
    _v1_single("memory", "memory.max_usage_in_bytes", resources.PEAK),
    CgroupFile("memory", "memory.limit_in_bytes", resources.LIMIT, single_limit(resources.LIMIT)),
    _v1_single("pids", "pids.current", resources.TASKS),
    CgroupFile(
        "blkio",
        "blkio.throttle.io_service_bytes_recursive",
        resources.IO_READ,
        parse_io_service_bytes,
    ),
)


UNIFIED = "unified"
# Not a resource: whether any process is in or below the cgroup. It is read with the resources.
POPULATED = "populated"
# Nor are these: the bytes of its page tables, which every process has, and its page faults. No
# page of a file is mapped without a fault, whichever cgroup the page is charged to.
PAGE_TABLES, PAGE_FAULTS = "page_tables", "page_faults"


# The lines as a recent kernel orders them, which one search then finds in half the time.
_USUAL_CPU = re.compile(
    rb"\nuser_usec (\d{1,20})\nsystem_usec (\d{1,20})\n.*\nthrottled_usec (\d{1,20})\n", re.DOTALL
)
_USUAL_MEMORY = re.compile(
    rb"anon (\d{1,20})\nfile (\d{1,20})\n(?:k.*\n)*pagetables (\d{1,20})\n"
    rb"(?:.*\n)*?shmem (\d{1,20})\n"
)


def parse_v2_cpu_stat(raw: bytes) -> Usage:
    throttled: int | None
    if found := _USUAL_CPU.search(raw):
        user, system, throttled = int(found[1]), int(found[2]), int(found[3])
    else:
        user, system = field(raw, b"user_usec "), field(raw, b"system_usec ")
        throttled = optional_field(raw, b"throttled_usec ")
    values = {resources.CPU_USER: user / 1e6, resources.CPU_SYSTEM: system / 1e6}
    if throttled is not None:
        values[resources.CPU_THROTTLED] = throttled / 1e6
    return values


def parse_v2_memory_stat(raw: bytes) -> Usage:
    """`hugetlb` is there only if such pages count against the limit. `anon` leaves them out."""
    cache: int | None
    shmem: int | None
    if found := _USUAL_MEMORY.match(raw):
        anon, cache, shmem = int(found[1]), int(found[2]), int(found[4])
        values = {PAGE_TABLES: int(found[3])}
    else:
        anon, values = field(raw, b"anon "), {}
        cache, shmem = optional_field(raw, b"file "), optional_field(raw, b"shmem ")
    if (faults := optional_field(raw, b"pgfault ")) is not None:
        values[PAGE_FAULTS] = faults
    values[resources.RSS] = anon + (optional_field(raw, b"hugetlb ") or 0)
    return _with_cache(values, shmem, cache)


def v2_reclaimable(raw: bytes) -> int:
    """From memory.stat. Not `file`, which holds tmpfs and locked pages too."""
    slab = optional_field(raw, b"slab_reclaimable ") or 0
    return field(raw, b"active_file ") + field(raw, b"inactive_file ") + slab


@_remembered
def parse_memory_events(raw: bytes) -> Usage:
    return {resources.OOM_KILLS: field(raw, b"oom_kill ")}


@_remembered
def parse_cgroup_events(raw: bytes) -> Usage:
    return {POPULATED: field(raw, b"populated ")}


def is_populated(directory: str) -> bool | None:
    """None for a cgroup that is gone or does not say."""
    try:
        return bool(parse_cgroup_events(read_small(f"{directory}/cgroup.events"))[POPULATED])
    except (OSError, ValueError):
        return None


def parse_io_stat(raw: bytes) -> Usage:
    """A device gets its line with its first I/O, so an empty file is a true zero."""
    read = written = 0
    for line in raw.splitlines():
        # The kernel's name for a device that is not registered, such as one path to an NVMe
        # namespace. The device that the job opened has the same bytes on a line of its own.
        if line.startswith(b"(unknown)"):
            continue
        words = line.split()
        if not words or not words[0].replace(b":", b"", 1).isdigit():
            raise ValueError(f"expected a device's line, found {line[:40]!r}")
        for word in words[1:]:
            if word.startswith(b"rbytes="):
                read += number(word[7:])
            elif word.startswith(b"wbytes="):
                written += number(word[7:])
    return {resources.IO_READ: read, resources.IO_WRITTEN: written}


_SOME_TOTAL = re.compile(rb"some .* total=(\d{1,20})$", re.MULTILINE)


def pressure(key: str) -> Callable[[bytes], Usage]:
    def parse(raw: bytes) -> Usage:
        if found := _SOME_TOTAL.match(raw):
            return {key: int(found[1]) / 1e6}
        raise ValueError(f"expected the 'some' line and its total, found {raw[:60]!r}")

    return parse


def parse_cpu_max(raw: bytes) -> float | None:
    """The quota, in CPUs."""
    quota_text, _, period_text = raw.partition(b" ")
    quota, period = limit(quota_text), number(period_text)
    return quota / period if quota and period else None


def _v2_single(name: str, key: str) -> CgroupFile:
    return CgroupFile(UNIFIED, name, key, single(key))


V2_FILES = (
    CgroupFile(UNIFIED, "cpu.stat", resources.CPU_USER, parse_v2_cpu_stat),
    CgroupFile(UNIFIED, "memory.stat", resources.RSS, parse_v2_memory_stat),
    _v2_single("memory.current", resources.CURRENT),
    _v2_single("memory.peak", resources.PEAK),
    CgroupFile(UNIFIED, "memory.swap.current", resources.SWAP, _remembered(single(resources.SWAP))),
    CgroupFile(UNIFIED, "memory.max", resources.LIMIT, single_limit(resources.LIMIT)),
    CgroupFile(UNIFIED, "memory.events", resources.OOM_KILLS, parse_memory_events),
    _v2_single("pids.current", resources.TASKS),
    CgroupFile(UNIFIED, "io.stat", resources.IO_READ, parse_io_stat),
    *(
        CgroupFile(UNIFIED, f"{name}.pressure", key, pressure(key), is_vital=False)
        for name, key in resources.PRESSURE.items()
    ),
    CgroupFile(UNIFIED, "cgroup.events", POPULATED, parse_cgroup_events),
)
