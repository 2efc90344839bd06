"""Asks a job's processes whether a cgroup that reads zero can be right."""

from __future__ import annotations

from collections.abc import Iterable

from rusage_exporter import usage as resources
from rusage_exporter.kernel.process_meter import ProcessMeter
from rusage_exporter.kernel.procfs import Procfs
from rusage_exporter.usage import Usage

# The kernel brings memory.stat up to date every two seconds, so a young job may well read zero.
LEAST_AGE = 5
# What a process used before it was moved into the cgroup is not charged to the cgroup.
_LEAST_BYTES = 2**20
_LEAST_SECONDS = 1


def zeros(reading: Usage) -> frozenset[str]:
    figures = {"cpu": resources.cpu_seconds(reading), "memory": resources.memory_used(reading)}
    return frozenset(name for name, figure in figures.items() if figure == 0)


def in_use(procfs: Procfs, pids: Iterable[int], supervisor: str | None) -> frozenset[str]:
    """The resources that these processes clearly use."""
    # A supervisor starts outside the cgroup and brings its memory along.
    tasks = [process.pid for process in procfs.oldest_first(pids) if process.name != supervisor]
    measured = ProcessMeter(procfs).measure(tasks)
    clear = {
        "cpu": (resources.cpu_seconds(measured) or 0) >= _LEAST_SECONDS,
        "memory": measured.get(resources.RSS, 0) >= _LEAST_BYTES,
    }
    return frozenset(name for name, is_clear in clear.items() if is_clear)
