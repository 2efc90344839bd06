"""What only a walk through a job's cgroups and processes can tell, and when that is due.

A census costs many times what reading a job does. So a job has one each minute only while it is
young or its processes come and go, and otherwise one in ten minutes.
"""

from __future__ import annotations

from collections.abc import Sequence

from rusage_exporter import resources
from rusage_exporter.kernel.cgroup_files import PAGE_TABLES
from rusage_exporter.node.cgroups.cgroup import JobCgroup
from rusage_exporter.node.jobs import REFRESH_SECONDS

CENSUS_SECONDS = 10 * REFRESH_SECONDS
_SAMPLED_PROCESSES = 16
# The fractions of any run of its multiples lie evenly between 0 and 1.
_GOLDEN_RATIO = 0.6180339887


class Timetable:
    """Each job has times of its own, so that jobs which were found together fall due apart."""

    __slots__ = ("_origin",)

    def __init__(self, serial: int, now: float) -> None:
        self._origin = now - serial * _GOLDEN_RATIO % 1 * CENSUS_SECONDS

    def next(self, period: float, now: float) -> float:
        return self._origin + ((now - self._origin) // period + 1) * period


class Census:
    __slots__ = ("_mapper", "due", "is_valid", "mapped", "page_tables", "pids", "tasks")

    def __init__(self) -> None:
        self.due = 0.0
        self.pids: Sequence[int] = ()
        self.tasks: int | None = None
        # The most of files that one process was seen to have mapped. It is added to the peak,
        # which lacks the files that another job had read first.
        self.mapped: int | None = None
        # The process that had most at the last census.
        self._mapper: int | None = None
        # Their size when `mapped` was last sampled.
        self.page_tables: float | None = None
        # Whether nothing has suggested since the last census that the processes have changed.
        self.is_valid = False

    def hasten(self) -> None:
        self.due, self.is_valid = 0.0, False

    def take(self, cgroup: JobCgroup) -> bool:
        """Whether the processes were listed anew."""
        counts_tasks = resources.TASKS not in cgroup.reader.provides
        # Neither a process nor a mapping can come without page tables. A thread can.
        if self.is_valid and self._has_same_page_tables(cgroup):
            self.tasks = cgroup.count_tasks() if counts_tasks else None
            if self.tasks or not counts_tasks:
                return False
        self.pids, self._mapper = sorted(cgroup.pids() or ()), None
        self.tasks = cgroup.count_tasks() if counts_tasks and self.pids else None
        self.is_valid = bool(self.pids)
        # The newest will do, since they mostly map the same files.
        self._sample_mapped(cgroup, self.pids[-_SAMPLED_PROCESSES:])
        return True

    def follow_up(self, cgroup: JobCgroup) -> None:
        """Between two censuses: the one read that may change the advice on memory."""
        if not self._has_same_page_tables(cgroup):
            self.is_valid = False
            self._sample_mapped(cgroup, () if self._mapper is None else (self._mapper,))

    def _has_same_page_tables(self, cgroup: JobCgroup) -> bool:
        return self.page_tables is not None and self.page_tables == cgroup.reading.get(PAGE_TABLES)

    def _sample_mapped(self, cgroup: JobCgroup, pids: Sequence[int]) -> None:
        self.page_tables = cgroup.reading.get(PAGE_TABLES)
        if resources.PEAK in cgroup.reading:
            read = cgroup.context.procfs.mapped_files
            if sizes := [(size, pid) for pid in pids if (size := read(pid)) is not None]:
                size, self._mapper = max(sizes)
                self.mapped = max(size, self.mapped or 0)
