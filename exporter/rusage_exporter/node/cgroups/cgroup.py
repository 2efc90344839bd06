"""One job's cgroup as the kernel has it: its files, its processes and its threads."""

from __future__ import annotations

import contextlib
import errno
import os
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeVar

from rusage_exporter import resources
from rusage_exporter.health import Reason, Source, SourceError
from rusage_exporter.kernel.cgroup_files import PAGE_FAULTS, PAGE_TABLES, POPULATED, UNIFIED
from rusage_exporter.kernel.cgroup_reader import CgroupGoneError, CgroupReader
from rusage_exporter.kernel.cgroup_tree import LegacyOomKills, Subtree, children
from rusage_exporter.kernel.files import DescriptorBudget
from rusage_exporter.kernel.procfs import Procfs
from rusage_exporter.node.cgroups.finder import SEARCHED, CgroupFinder, Stamp
from rusage_exporter.node.jobs import NO_RESOURCES
from rusage_exporter.resources import Usage
from rusage_exporter.schedulers.layout import JobLocation

_T = TypeVar("_T")
_SAMPLED_CHILDREN = 4


class NodeContext(NamedTuple):
    """What all the cgroups of a node share."""

    finder: CgroupFinder
    budget: DescriptorBudget
    procfs: Procfs
    source: Source
    # Numbers the jobs as they are found.
    serials: Iterator[int]


class JobCgroup:
    __slots__ = (
        *("path", "stamp", "context", "directories", "reader", "reading", "lacks", "oom_kills"),
        *("_subtree", "_members", "_is_v2", "_threads_file"),
    )

    def __init__(self, path: str, stamp: Stamp, context: NodeContext) -> None:
        self.path = path
        self.context = context
        self.reading: Usage = {}
        # Only on v1, where no one file has them all.
        self.oom_kills: LegacyOomKills | None = None
        # Those of cpu and memory that it has no file for.
        self.lacks = frozenset(resources.ESSENTIAL)
        self.open(stamp)

    def open(self, stamp: Stamp) -> None:
        context, self.stamp = self.context, stamp
        candidates = {n: root + self.path for n, root in context.finder.hierarchies.items()}
        self.directories = {n: path for n, path in candidates.items() if os.path.isdir(path)}
        self.reader = CgroupReader(self.directories, context.budget, context.source)
        holder = next((name for name in SEARCHED if name in self.directories), UNIFIED)
        self._subtree = Subtree(self.directories.get(holder) or next(iter(candidates.values())))
        # The processes, if they have been listed since the last reading.
        self._members: dict[str, list[int]] | None = None
        self._is_v2 = candidates.keys() == {UNIFIED}
        self._threads_file = "cgroup.threads" if holder == UNIFIED else "tasks"
        if "memory" in self.directories and self.oom_kills is None:
            self.oom_kills = LegacyOomKills(self.directories["memory"])
        lacks = {n for n, key in resources.ESSENTIAL.items() if key not in self.reader.provides}
        # v1 hierarchies go one by one at a job's end. CPU time must not start again from /proc.
        self.lacks = frozenset(lacks if "cpu" in self.lacks else lacks - {"cpu"}) or NO_RESOURCES

    def is_same(self, stamp: Stamp) -> bool:
        return not {mark[:2] for mark in stamp}.isdisjoint(mark[:2] for mark in self.stamp)

    @property
    def incarnation(self) -> str:
        device, inode, _ = self.stamp[0]
        return f"{device}:{inode}"

    @property
    def modified_at(self) -> float:
        return self.stamp[0][2] / 1e9

    @property
    def has_io(self) -> bool:
        return resources.IO_READ in self.reader.provides

    def read(self, *, is_populated: bool = False) -> bool:
        """Renews `reading`. False if the cgroup has gone."""
        self._members = None
        try:
            reading = self.reader.read(is_populated=is_populated)
        except CgroupGoneError:
            return False
        # A reader that was opened while the cgroup was being removed has no files to fail on.
        if self._is_v2 and POPULATED not in reading and not os.path.isdir(self._subtree.root):
            return False
        self.reading = reading
        return True

    def usage(self) -> dict[str, float]:
        """The resources of the last reading, for the caller to add to."""
        usage = dict(self.reading)
        usage.pop(POPULATED, None)
        usage.pop(PAGE_TABLES, None)
        usage.pop(PAGE_FAULTS, None)
        if self.oom_kills is not None and "memory" in self.directories:
            kills = self._try("memory.oom_control", self.oom_kills.read)
            if kills is not None:
                usage[resources.OOM_KILLS] = kills
        return usage

    def some_pids(self) -> list[int] | None:
        return self._try("cgroup.procs", self._subtree.some_processes)

    def pids(self) -> list[int] | None:
        """None unless they can all be listed."""
        members = self._try("cgroup.procs", self._all_members)
        return None if members is None else [pid for pids in members.values() for pid in pids]

    def location(self) -> JobLocation:
        members = self._try("cgroup.procs", self._some_members) or {}
        processes = self.context.procfs.oldest_first(p for pids in members.values() for p in pids)
        return JobLocation(self.path, self.directories, members, processes)

    def _all_members(self) -> dict[str, list[int]]:
        if self._members is None:
            self._members = self._subtree.processes()
        return self._members

    def _some_members(self) -> dict[str, list[int]]:
        """Some of the processes will do, or a job could hide who it is behind its own cgroups."""
        try:
            return self._all_members()
        except OSError as error:
            members = self._subtree.processes(whole=False)
            if error.errno != errno.E2BIG:
                return members
        # With thousands of steps, the walk from the top stops above the tasks.
        for name in children(self._subtree.root, _SAMPLED_CHILDREN):
            with contextlib.suppress(OSError):
                below = Subtree(f"{self._subtree.root}/{name}").processes(whole=False)
                members.update({f"/{name}{path}": pids for path, pids in below.items()})
        return members

    def count_tasks(self) -> int | None:
        """In the directories where `pids` last found any."""
        return self._try(self._threads_file, self._count_threads) or None

    def _count_threads(self) -> int:
        try:
            return self._subtree.count_threads(self._threads_file)
        except FileNotFoundError:  # cgroup.threads dates from Linux 4.14
            return sum(map(len, self._all_members().values()))

    def _try(self, file: str, read: Callable[[], _T]) -> _T | None:
        path, source = f"{self._subtree.root}/{file}", self.context.source
        try:
            return read()
        except OSError as error:
            if error.errno == errno.E2BIG:
                source.count(SourceError(Reason.LIMIT, f"{path}: {error.strerror}"))
            elif os.path.isdir(self._subtree.root):
                source.count(SourceError.from_os_error(error, path, file))
        except ValueError as error:
            source.count(SourceError(Reason.MALFORMED, f"{path}: {error}", file))
        return None
