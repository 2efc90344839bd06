"""The usage record and the table of resources: the one vocabulary of node and controller."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from rusage_exporter.metric import Column, Metric

# Resource key to value, in base units. An unknown value has no entry, so `get` gives None.
# A record is never changed once it is handed on: an unchanged one can be told by identity.
Usage = Mapping[str, float]

CPU_USER = "cpu_user"
CPU_SYSTEM = "cpu_system"
CPU_THROTTLED = "cpu_throttled"
CPUS = "cpus"
RSS = "memory_rss"
SHMEM = "memory_shmem"
CACHE = "memory_cache"
CURRENT = "memory_current"
PEAK = "memory_peak"
SWAP = "memory_swap"
LIMIT = "memory_limit"
OOM_KILLS = "oom_kills"
TASKS = "tasks"
IO_READ = "io_read"
IO_WRITTEN = "io_written"
PRESSURE = {resource: f"pressure_{resource}" for resource in ("cpu", "memory", "io")}
# Sums over a job's GPUs, which only a node's report has. Utilisation is their mean.
GPUS = "gpus"
GPU_UTILIZATION = "gpu_utilization"
GPU_MEMORY = "gpu_memory"
GPU_ENERGY = "gpu_energy"

# What a job must have for the `resource` label's value to count as measured.
ESSENTIAL = {"cpu": CPU_USER, "memory": RSS}
# What comes from /proc for each value of that label, where the job's cgroup does not have it.
FROM_PROCESSES = {
    "cpu": (CPU_USER, CPU_SYSTEM),
    "memory": (RSS, SHMEM, SWAP),
    "io": (IO_READ, IO_WRITTEN),
}


class JobKey(NamedTuple):
    """What names a job in every series. Only HTCondor's jobs have a schedd."""

    scheduler: str
    jobid: str
    schedd: str = ""


def _metric(suffix: str, meaning: str, *labels: str) -> Metric:
    return Metric(f"rusage_job_{suffix}", meaning, labels)


_CPU = _metric("cpu_seconds_total", "CPU time used, ended processes included.", "mode")
_PRESSURE = _metric(
    "pressure_waiting_seconds_total", "Time in which some task waited for the resource.", "resource"
)

RESOURCES = (
    Column(CPU_USER, _CPU, (("mode", "user"),)),
    Column(CPU_SYSTEM, _CPU, (("mode", "system"),)),
    Column(CPU_THROTTLED, _metric("cpu_throttled_seconds_total", "Time held back by a CPU quota.")),
    Column(CPUS, _metric("cpus", "CPUs that the job was given on this node.")),
    Column(RSS, _metric("memory_rss_bytes", "Anonymous memory, without page cache.")),
    Column(SHMEM, _metric("memory_shmem_bytes", "Shared memory and tmpfs.")),
    Column(CACHE, _metric("memory_cache_bytes", "Page cache, less shared memory and tmpfs.")),
    Column(CURRENT, _metric("memory_current_bytes", "The kernel's whole charge, cache included.")),
    Column(PEAK, _metric("memory_peak_bytes", "The highest whole charge, cache included.")),
    Column(SWAP, _metric("memory_swap_bytes", "Swap in use.")),
    Column(LIMIT, _metric("memory_limit_bytes", "The job's memory limit. Absent if unlimited.")),
    Column(OOM_KILLS, _metric("oom_kills_total", "Processes killed for want of memory.")),
    Column(TASKS, _metric("tasks", "Threads, step daemons included. May be a minute old.")),
    Column(IO_READ, _metric("io_read_bytes_total", "Bytes read from storage.")),
    Column(IO_WRITTEN, _metric("io_written_bytes_total", "Bytes written to storage.")),
    *(Column(key, _PRESSURE, (("resource", name),)) for name, key in PRESSURE.items()),
)

COUNTERS = frozenset(column.key for column in RESOURCES if column.metric.is_counter)
# These stay true of a job after it ends. The rest are in the present tense.
LASTING = COUNTERS | {PEAK}


class Reported(NamedTuple):
    """A resource in another scheduler's own accounting."""

    aliases: tuple[str, ...]
    # Each unit's size in seconds or bytes.
    units: Mapping[str, float]


_SECONDS = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1, "min": 60, "h": 3600}
_BYTES = {"B": 1, "kB": 1e3, "MB": 1e6, "GB": 1e9, "KiB": 2**10, "MiB": 2**20, "GiB": 2**30}
# The aliases are the two vocabularies of `xce`: its workers' and its controller's.
REPORTED = {
    "cpu": Reported(("cpu_time_sec", "cputime"), _SECONDS),
    "memory": Reported((RSS, "mem"), _BYTES),
    "swap": Reported((SWAP,), _BYTES),
    "tasks": Reported(("tasks_current",), {}),
    # For names that are known and of no interest.
    "ignored": Reported((), {}),
}


def cpu_seconds(usage: Usage) -> float | None:
    if CPU_USER in usage and CPU_SYSTEM in usage:
        return usage[CPU_USER] + usage[CPU_SYSTEM]
    return None


def memory_used(usage: Usage) -> float | None:
    """Memory that the kernel cannot drop. Old kernels do not tell shared memory from cache."""
    return usage[RSS] + usage.get(SHMEM, 0) if RSS in usage else None


def sum_known(values: Iterable[float | None]) -> float | None:
    """The sum of the values that are known, or None when none is."""
    known = [value for value in values if value is not None]
    return sum(known) if known else None


def sum_of_all(values: Iterable[float | None]) -> float | None:
    """None if any is unknown, or there are none."""
    listed = list(values)
    return None if None in listed else sum_known(listed)


def highest(*values: float | None) -> float | None:
    return max((value for value in values if value is not None), default=None)
