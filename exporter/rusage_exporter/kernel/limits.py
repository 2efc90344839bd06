"""What a cgroup's settings say about the CPUs and memory that it was given."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TypeVar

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


def tightest_memory_limit(hierarchies: Directories, paths: Mapping[str, str]) -> int | None:
    """The lowest limit on a process's cgroup or above it. `paths` is its /proc/PID/cgroup."""
    controller, name = _memory_limit_file(hierarchies)
    if controller not in hierarchies or controller not in paths:
        return None
    steps = paths[controller].rstrip("/").split("/")
    if ".." in steps:  # outside this process's cgroup namespace
        return None
    limits = (
        _setting(
            {controller: hierarchies[controller] + "/".join(steps[:depth])},
            controller,
            name,
            cgroup_files.limit,
        )
        for depth in range(1, len(steps) + 1)
    )
    return min((value for value in limits if value is not None), default=None)
