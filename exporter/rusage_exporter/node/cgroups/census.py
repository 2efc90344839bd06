"""What only a walk through a job's cgroups and processes can tell, and when that is due.

A census costs many times what reading a job does. So a job has one each minute only while it is
young or its processes come and go, and otherwise one in ten minutes.
"""

from __future__ import annotations

from collections.abc import Sequence

from rusage_exporter import resources
from rusage_exporter.kernel.cgroup_files import PAGE_FAULTS, PAGE_TABLES
from rusage_exporter.node.cgroups.cgroup import JobCgroup
from rusage_exporter.node.jobs import REFRESH_SECONDS
from rusage_exporter.resources import Usage

CENSUS_SECONDS = 10 * REFRESH_SECONDS
_SAMPLED_PROCESSES = 16
# A fault maps up to 64 KiB of a file, or one huge page. So few cannot change the advice on memory.
_FEW_FAULTS = 32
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
    __slots__ = (
        *("due", "is_valid", "mapped", "pids", "tasks"),
        *("_faults", "_mappers", "_page_tables", "_supervisor"),
    )

    def __init__(self, supervisor: str | None) -> None:
        self._supervisor = supervisor
        self.due = 0.0
        self.pids: Sequence[int] = ()
        self.tasks: int | None = None
        # The most of files that one process was seen to have mapped. It is added to the peak,
        # which lacks the files that another job had read first.
        self.mapped: int | None = None
        # The processes to sample for that, and the job's page faults when they last were.
        self._mappers: Sequence[int] = ()
        self._faults: float | None = None
        # Their size when the processes were listed.
        self._page_tables: float | None = None
        # Whether nothing has suggested since the last census that the processes have changed.
        self.is_valid = False

    def hasten(self) -> None:
        self.due, self.is_valid = 0.0, False

    def take(self, cgroup: JobCgroup) -> bool:
        """Whether the processes were listed anew."""
        counts_tasks = resources.TASKS not in cgroup.reader.provides
        page_tables = cgroup.reading.get(PAGE_TABLES)
        # No process can come without page tables. A thread can.
        if self.is_valid and page_tables is not None and page_tables == self._page_tables:
            before, self.tasks = self.tasks, cgroup.count_tasks() if counts_tasks else None
            # With fewer, a process may have moved to a cgroup that is not counted in.
            if not counts_tasks or (self.tasks and self.tasks >= (before or 0)):
                self.follow_up(cgroup)
                return False
        self.pids, self._page_tables = sorted(cgroup.pids() or ()), page_tables
        self.tasks = cgroup.count_tasks() if counts_tasks and self.pids else None
        self.is_valid = bool(self.pids)
        # The newest will do, since they mostly map the same files.
        self._sample_mapped(cgroup, self.pids[-_SAMPLED_PROCESSES:])
        return True

    def follow_up(self, cgroup: JobCgroup) -> None:
        """Between two listings: the reads that may change the advice on memory."""
        if self.may_map_more(cgroup.reading):
            self._sample_mapped(cgroup, self._mappers)

    def may_map_more(self, reading: Usage) -> bool:
        """Page tables would not tell: a file that is read at random has all of them early on."""
        faults, before = reading.get(PAGE_FAULTS), self._faults
        return faults is None or before is None or not 0 <= faults - before < _FEW_FAULTS

    def _sample_mapped(self, cgroup: JobCgroup, pids: Sequence[int]) -> None:
        self._faults, self._mappers = cgroup.reading.get(PAGE_FAULTS), pids
        if resources.PEAK in cgroup.reading:
            self._mappers = []
            for pid in pids:
                name, size = cgroup.context.procfs.mapped_files(pid) or (None, 0)
                self.mapped = max(size, self.mapped or 0)
                if name is None or name != self._supervisor:
                    self._mappers.append(pid)
