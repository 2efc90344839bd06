"""What only a walk through a job's cgroups and processes can tell, and when that is due.

A census costs several times what reading a job does. So a job has one each minute only while it
is young or its processes come and go, and otherwise one in ten minutes.
"""

from __future__ import annotations

from collections.abc import Sequence

from rusage_exporter import resources
from rusage_exporter.node.cgroups.cgroup import JobCgroup
from rusage_exporter.node.jobs import REFRESH_SECONDS

CENSUS_SECONDS = 10 * REFRESH_SECONDS
_SAMPLED_PROCESSES = 16
# Any run of its multiples lies evenly between two whole numbers.
_GOLDEN_RATIO = 0.6180339887


class Timetable:
    """Each job has times of its own, so that jobs which were found together fall due apart."""

    __slots__ = ("_origin",)

    def __init__(self, serial: int, now: float) -> None:
        self._origin = now - serial * _GOLDEN_RATIO % 1 * CENSUS_SECONDS

    def next(self, period: float, now: float) -> float:
        return self._origin + ((now - self._origin) // period + 1) * period


class Census:
    __slots__ = ("_mapper", "mapped", "pids", "tasks")

    def __init__(self) -> None:
        self.pids: Sequence[int] = ()
        self.tasks: int | None = None
        # The most of files that one process was seen to have mapped. It is added to the peak,
        # which lacks the files that another job had read first.
        self.mapped: int | None = None
        # The process that had most at the last census.
        self._mapper: int | None = None

    def take(self, cgroup: JobCgroup) -> bool:
        """Whether the processes could all be listed."""
        pids = cgroup.pids()
        self.pids, self.tasks, self._mapper = sorted(pids or ()), None, None
        if pids and resources.TASKS not in cgroup.reader.provides:
            self.tasks = cgroup.count_tasks()
        if resources.PEAK in cgroup.reading:
            # The newest will do, since they mostly map the same files.
            self._sample_mapped(cgroup, self.pids[-_SAMPLED_PROCESSES:])
        return bool(pids)

    def follow_up(self, cgroup: JobCgroup) -> None:
        """Between two censuses: the one read that may change the advice on memory."""
        if self._mapper is not None:
            self._sample_mapped(cgroup, [self._mapper])

    def _sample_mapped(self, cgroup: JobCgroup, pids: Sequence[int]) -> None:
        read = cgroup.context.procfs.mapped_files
        if sizes := [(size, pid) for pid in pids if (size := read(pid)) is not None]:
            size, self._mapper = max(sizes)
            self.mapped = max(size, self.mapped or 0)
