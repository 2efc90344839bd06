"""What a cgroup's settings say about the CPUs and memory that it was given."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import NamedTuple, TypeVar

from rusage_exporter.kernel import cgroup_files
from rusage_exporter.kernel.cgroup_files import UNIFIED, parse_cpu_max
from rusage_exporter.kernel.files import read_optional

_T = TypeVar("_T")
# A controller's name to the cgroup's directory in that hierarchy.
Directories = Mapping[str, str]


def _setting(
    directories: Directories, controller: str, name: str, parse: Callable[[bytes], _T]
) -> _T | None:
    if controller not in directories:
        return None
    raw = read_optional(f"{directories[controller]}/{name}")
    try:
        return None if raw is None else parse(raw)
    except ValueError:
        return None


def cpuset_size(directories: Directories) -> int | None:
    controller = "cpuset" if "cpuset" in directories else UNIFIED
    return _setting(directories, controller, "cpuset.cpus", cgroup_files.cpu_list_size)


def cpu_quota(directories: Directories) -> float | None:
    quota = _setting(directories, "cpu", "cpu.cfs_quota_us", cgroup_files.limit)
    period = _setting(directories, "cpu", "cpu.cfs_period_us", cgroup_files.number)
    if quota and period:
        return quota / period
    return _setting(directories, UNIFIED, "cpu.max", parse_cpu_max)


def cpu_weight(directories: Directories) -> int | None:
    shares = _setting(directories, "cpu", "cpu.shares", cgroup_files.number)
    return shares or _setting(directories, UNIFIED, "cpu.weight", cgroup_files.number)


def soft_memory_limit(directories: Directories) -> int | None:
    return _setting(directories, "memory", "memory.soft_limit_in_bytes", cgroup_files.limit)


def memory_limit(directories: Directories) -> int | None:
    return _setting(directories, *_memory_limit_file(directories), cgroup_files.limit)


def parents(directories: Directories) -> Directories:
    return {name: path.rpartition("/")[0] for name, path in directories.items()}


def _memory_limit_file(directories: Directories) -> tuple[str, str]:
    is_v1 = "memory" in directories
    return ("memory", "memory.limit_in_bytes") if is_v1 else (UNIFIED, "memory.max")


class MemoryBounds(NamedTuple):
    """Each is None if it is unknown."""

    limit: int | None
    # What could still be taken, once the kernel has dropped its caches.
    available: int | None


def memory_bounds(
    machine: MemoryBounds, hierarchies: Directories, paths: Mapping[str, str]
) -> MemoryBounds:
    """The tightest of the machine and a process's cgroups. `paths` is its /proc/PID/cgroup."""
    limits, rooms = [machine.limit], [machine.available]
    for cgroup in _memory_cgroups(hierarchies, paths):
        if (limit := memory_limit(cgroup)) is not None:
            used = _unreclaimable(cgroup)
            limits.append(limit)
            rooms.append(None if used is None else max(0, limit - used))
    known = [room for room in rooms if room is not None]
    # The room that is unknown may be the least.
    available = min(known) if len(known) == len(rooms) else None
    return MemoryBounds(min(filter(None, limits), default=None), available)


def _memory_cgroups(hierarchies: Directories, paths: Mapping[str, str]) -> list[Directories]:
    """A process's own, and all above it."""
    controller, _ = _memory_limit_file(hierarchies)
    if controller not in hierarchies or controller not in paths:
        return []
    steps = paths[controller].rstrip("/").split("/")
    if ".." in steps:  # outside this process's cgroup namespace
        return []
    return [
        {controller: hierarchies[controller] + "/".join(steps[:depth])}
        for depth in range(1, len(steps) + 1)
    ]


def _unreclaimable(cgroup: Directories) -> int | None:
    if "memory" in cgroup:
        charge = _setting(cgroup, "memory", "memory.usage_in_bytes", cgroup_files.number)
        caches = _setting(cgroup, "memory", "memory.stat", cgroup_files.v1_reclaimable)
        # v1 does not split this up. What grows large in it is the cache of names and inodes.
        kernel = _setting(cgroup, "memory", "memory.kmem.usage_in_bytes", cgroup_files.number)
    else:
        charge = _setting(cgroup, UNIFIED, "memory.current", cgroup_files.number)
        caches = _setting(cgroup, UNIFIED, "memory.stat", cgroup_files.v2_reclaimable)
        kernel = 0
    if charge is None or caches is None:
        return None
    # The files are not read at one instant.
    return max(0, charge - caches - (kernel or 0))
