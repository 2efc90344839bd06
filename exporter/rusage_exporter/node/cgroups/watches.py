"""Keeps one watch for each job cgroup that exists."""

from __future__ import annotations

from collections.abc import Container, KeysView, Set

from rusage_exporter.health import Reason, SourceError
from rusage_exporter.kernel.cgroup_files import POPULATED, UNIFIED, is_populated
from rusage_exporter.node.cgroups.cgroup import JobCgroup, NodeContext
from rusage_exporter.node.cgroups.finder import Stamp
from rusage_exporter.node.cgroups.watch import CgroupWatch
from rusage_exporter.node.jobs import Part

# How long no file is held open after descriptors have run out.
_THRIFT_SECONDS = 600


class CgroupWatches:
    def __init__(self, context: NodeContext) -> None:
        self._context = context
        self._watches: dict[str, CgroupWatch] = {}
        # Parts that had ended when they were first seen.
        self._missed: list[Part] = []
        self._withheld, self._withheld_until = 0, 0.0

    @property
    def paths(self) -> KeysView[str]:
        return self._watches.keys()

    def sample(self, now: float, waiting: Container[str]) -> list[Part]:
        """The parts that run now. Raises SourceError if the tree cannot be searched.

        Those that are `waiting` for their first look are read and named, and no more.
        """
        stamps = self._scan(now)
        watches = self._watches
        # First, so that new cgroups can have these descriptors.
        for path in watches.keys() - stamps.keys():
            self._close(path)
        parts = []
        for path, stamp in stamps.items():
            try:
                part = self._watch(path, stamp).sample(now, is_waiting=path in waiting)
            except Exception as error:
                part = self._give_up(path, error)
            if part is not None:
                parts.append(part)
        return parts

    def rescue(self, path: str) -> None:
        """At once, take what is lost if this job has just ended."""
        if path in self._watches:
            self._watches[path].rescue()

    def look(self, path: str, now: float, *, is_new: bool, tasks_ended: bool | None) -> bool:
        """Read one job between scrapes. Whether another look may tell more of who it is."""
        # Here too, or a node that nobody scrapes would never again hold a file for a job's end.
        if now >= self._withheld_until:
            self._end_thrift()
        finder = self._context.finder
        stamp = finder.stamp(path)
        if stamp is None:
            self.end_if_gone(path)
            return False
        if is_populated(finder.hierarchies[UNIFIED] + path) is None:
            return True  # half made or half removed
        try:
            watch = self._watch(path, stamp)
            watch.look(now, is_new=is_new, tasks_ended=tasks_ended)
            if is_new and (missed := watch.missed_part(now)):
                self._missed.append(missed)
        except Exception as error:
            self._give_up(path, error)
            return False
        return watch.needs_naming

    def set_followed(self, path: str, *, is_followed: bool) -> None:
        """After a look: whether events would tell that it has emptied, or its directory changed."""
        if watch := self._watches.get(path):
            reader = watch.cgroup.reader
            watch.is_followed = is_followed and reader.holds_files and POPULATED in reader.provides

    def end_if_gone(self, path: str) -> bool:
        """News of a removal can be late, and the path another job's by now."""
        watch = self._watches.get(path)
        if watch is None or watch.cgroup.is_same(self._context.finder.stamp(path) or ()):
            return False
        self._close(path)
        return True

    def expect_more_work(self, path: str) -> None:
        if path in self._watches:
            self._watches[path].expect_more_work()

    def note_stirred(self, pids: Set[int], names: Set[str]) -> None:
        """Processes have come or gone in the jobs with these, which are so due a census."""
        for watch in self._watches.values() if pids or names else ():
            watch.note_stirred(pids, names)

    def pids(self) -> set[int]:
        """The jobs' processes, as of each one's last census."""
        return set().union(*(watch.pids for watch in self._watches.values()))

    def running(self) -> list[Part]:
        """As last seen. Nothing is read."""
        return list(filter(None, (watch.running_part for watch in self._watches.values())))

    def held(self, now: float) -> list[Part]:
        """After `sample`: those that a job may hold without a process."""
        parts = []
        for watch in self._watches.values():
            with self._context.source.contained():
                if (part := watch.held_part(now)) is not None:
                    parts.append(part)
        return parts

    def take_missed(self) -> list[Part]:
        missed, self._missed = self._missed, []
        return missed

    def close(self) -> None:
        for path in list(self._watches):
            self._close(path)
        self._end_thrift()

    def shed_descriptors(self, now: float) -> None:
        for watch in self._watches.values():
            watch.let_go()
        budget = self._context.budget
        self._withheld += budget.available
        self._withheld_until = now + _THRIFT_SECONDS
        budget.take(budget.available)

    def _end_thrift(self) -> None:
        self._context.budget.give_back(self._withheld)
        self._withheld = 0

    def _scan(self, now: float) -> dict[str, Stamp]:
        """Files that are held open only save time, and must not be why nothing else opens."""
        if now >= self._withheld_until:
            self._end_thrift()
        known = {path: it.cgroup.stamp for path, it in self._watches.items() if it.is_followed}
        try:
            return self._context.finder.scan(known)
        except SourceError as error:
            if error.reason != Reason.DESCRIPTORS:
                raise
            self._context.source.count(error)
        self.shed_descriptors(now)
        return self._context.finder.scan({})

    def _watch(self, path: str, stamp: Stamp) -> CgroupWatch:
        watch = self._watches.get(path)
        if watch is not None:
            if watch.cgroup.stamp == stamp:
                return watch
            if watch.cgroup.is_same(stamp):
                watch.reopen(stamp)
                return watch
            self._close(path)
        layout = self._context.finder.layout_of(path)
        assert layout is not None
        watch = self._watches[path] = CgroupWatch(JobCgroup(path, stamp, self._context), layout)
        return watch

    def _close(self, path: str) -> None:
        with self._context.source.contained():
            self._watches.pop(path).close()

    def _give_up(self, path: str, error: Exception) -> Part | None:
        """A fault costs this job its figures. It still counts as running, and as unmeasured."""
        self._context.source.count_fault(error)
        return self._watches[path].give_up() if path in self._watches else None
