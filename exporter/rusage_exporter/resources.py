"""The usage record and the table of resources: the one vocabulary of node and controller."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from enum import Enum
from itertools import repeat
from typing import NamedTuple, Optional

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
# The most of files that one process was seen to have mapped. Only a node's reply has it.
MAPPED = "memory_mapped"
OOM_KILLS = "oom_kills"
TASKS = "tasks"
IO_READ = "io_read"
IO_WRITTEN = "io_written"
PRESSURE = {resource: f"pressure_{resource}" for resource in ("cpu", "memory", "io")}
# Sums over a job's GPUs, which only a node's reply has. Utilisation is their mean.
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


class Resource(NamedTuple):
    """A figure that a node reads. Its key is the one that its parser gives."""

    key: str
    # Its series is rusage_job_NAME on the node, and rusage_cluster_job_NAME on the controller.
    name: str
    help: str
    labels: tuple[tuple[str, str], ...] = ()
    has_total: bool = True


_CPU = ("cpu_seconds_total", "CPU time used, ended processes included.")
_PRESSURE = ("pressure_waiting_seconds_total", "Time in which some task waited for the resource.")
_IO_AGE = "From /proc, it may be two minutes old, and a step daemon's share ten."

# fmt: off
TABLE = (
    Resource(CPU_USER, *_CPU, (("mode", "user"),), has_total=False),
    Resource(CPU_SYSTEM, *_CPU, (("mode", "system"),), has_total=False),
    Resource(CPU_THROTTLED, "cpu_throttled_seconds_total",
             "Time held back by a CPU quota.", has_total=False),
    Resource(CPUS, "cpus",
             "CPUs that the job was given on this node. May be ten minutes old.", has_total=False),
    Resource(RSS, "memory_rss_bytes",
             "Anonymous memory and charged huge pages, without page cache.", has_total=False),
    Resource(SHMEM, "memory_shmem_bytes", "Shared memory and tmpfs.", has_total=False),
    Resource(CACHE, "memory_cache_bytes",
             "Page cache, less shared memory and tmpfs.", has_total=False),
    Resource(CURRENT, "memory_current_bytes",
             "The kernel's whole charge, cache included.", has_total=False),
    Resource(PEAK, "memory_peak_bytes",
             "The highest whole charge, cache included.", has_total=False),
    Resource(SWAP, "memory_swap_bytes", "Swap in use."),
    Resource(LIMIT, "memory_limit_bytes",
             "The job's memory limit. Absent if unlimited.", has_total=False),
    Resource(OOM_KILLS, "oom_kills_total", "Processes killed for want of memory."),
    Resource(TASKS, "tasks", "Threads, step daemons included. May be ten minutes old."),
    Resource(IO_READ, "io_read_bytes_total", f"Bytes read from storage. {_IO_AGE}"),
    Resource(IO_WRITTEN, "io_written_bytes_total", f"Bytes written to storage. {_IO_AGE}"),
    *(Resource(key, *_PRESSURE, (("resource", name),), has_total=False)
      for name, key in PRESSURE.items()),
)
# fmt: on

RESOURCES = tuple(
    Column(it.key, Metric(f"rusage_job_{it.name}", it.help, tuple(dict(it.labels))), it.labels)
    for it in TABLE
)
COUNTERS = frozenset(column.key for column in RESOURCES if column.metric.is_counter)
# These stay true of a job after it ends. The rest are in the present tense.
LASTING = COUNTERS | {PEAK, MAPPED}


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


class Fold(Enum):
    """How a figure on each of a run's nodes, at each poll, becomes one total."""

    INCREMENTS = "It is summed over all nodes, and never falls within a run."
    SUM_NOW = "It is summed over fresh nodes."
    HIGHEST_SUM = "It is the highest sum over the nodes at any poll."
    MEAN_SUM = "It is the sum over the nodes, averaged over time."


class Total(NamedTuple):
    name: str
    # Its key in FIGURES.
    figure: str
    fold: Fold
    help: str


CPU, USED = "cpu", "memory_used"
_USED = "Anonymous and shared memory."
# The ledger, the store, the series and /api/v1/job all follow this. CPU time comes first.
TOTALS = (
    Total("cpu_seconds_total", CPU, Fold.INCREMENTS, "CPU time."),
    Total("memory_used_bytes", USED, Fold.SUM_NOW, _USED),
    Total("memory_used_peak_bytes", USED, Fold.HIGHEST_SUM, _USED),
    Total("memory_used_mean_bytes", USED, Fold.MEAN_SUM, _USED),
    *(
        Total(it.name, it.key, Fold.INCREMENTS if it.key in COUNTERS else Fold.SUM_NOW, it.help)
        for it in TABLE
        if it.has_total
    ),
    Total("gpu_energy_joules_total", GPU_ENERGY, Fold.INCREMENTS, "The GPUs' energy."),
)
COUNTED = [total for total in TOTALS if total.fold is Fold.INCREMENTS]
# What is kept for each node of a run: the highest that each of these was at any poll.
PART_PEAKS = {
    "memory_used_peak_bytes": USED,
    "memory_peak_bytes": PEAK,
    "memory_cache_peak_bytes": CACHE,
    "memory_swap_peak_bytes": SWAP,
    "memory_mapped_peak_bytes": MAPPED,
    "memory_stall_seconds": PRESSURE["memory"],
}
# What the controller keeps of a node's usage, in this order. The counters come first.
FIGURES = list(
    dict.fromkeys(
        (
            *(total.figure for total in (*COUNTED, *TOTALS)),
            *PART_PEAKS.values(),
            *(CPUS, LIMIT, RSS, GPUS, GPU_UTILIZATION, GPU_MEMORY),
        )
    )
)
# Several figures in a fixed order. None is unknown.
Figures = Sequence[Optional[float]]
_DERIVED = ((FIGURES.index(CPU), cpu_seconds), (FIGURES.index(USED), memory_used))


def figures_of(usage: Usage, unknown: float | None = None) -> Figures:
    figures = list(map(usage.get, FIGURES, repeat(unknown)))
    for index, derive in _DERIVED:
        value = derive(usage)
        figures[index] = unknown if value is None else value
    return figures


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
