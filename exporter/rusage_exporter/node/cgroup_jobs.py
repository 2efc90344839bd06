"""Keeps one watch for each job cgroup that exists."""

from __future__ import annotations

from collections.abc import KeysView

from rusage_exporter.health import SourceError
from rusage_exporter.kernel.cgroup_v2 import UNIFIED, is_populated
from rusage_exporter.node.cgroup_finder import Stamp
from rusage_exporter.node.cgroup_watch import CgroupWatch, Tools
from rusage_exporter.node.part import Part

# How long no file is held open after descriptors have run out.
_THRIFT_SECONDS = 600


class CgroupJobs:
    def __init__(self, tools: Tools) -> None:
        self._tools = tools
        self._watches: dict[str, CgroupWatch] = {}
        # Parts that had ended when they were first seen.
        self._missed: list[Part] = []
        self._withheld, self._withheld_until = 0, 0.0

    @property
    def paths(self) -> KeysView[str]:
        return self._watches.keys()

    def sample(self, now: float) -> list[Part]:
        """The parts that run now. Raises SourceError if the tree cannot be searched."""
        stamps = self._scan(now)
        watches = self._watches
        # First, so that new cgroups can have these descriptors.
        for path in watches.keys() - stamps.keys():
            watches.pop(path).close()
        parts = []
        for path, stamp in stamps.items():
            watch = watches.get(path)
            if watch is None or watch.stamp != stamp:
                watch = self._renew(path, stamp)
            part = watch.sample(now)
            if part is not None:
                parts.append(part)
        return parts

    def rescue(self, path: str) -> None:
        """At once, take what is lost if this job has just ended."""
        if path in self._watches:
            self._watches[path].rescue()

    def look(self, path: str, now: float, *, is_new: bool, tasks_ended: bool | None) -> bool:
        """Read one job between scrapes. Whether another look may tell more of who it is."""
        finder = self._tools.finder
        stamp = finder.stamp(path)
        if stamp is None:
            self.end_if_gone(path)
            return False
        if is_populated(finder.hierarchies[UNIFIED] + path) is None:
            return True  # half made or half removed
        watch = self._watches.get(path)
        if watch is None or watch.stamp != stamp:
            watch = self._renew(path, stamp)
        watch.look(now, tasks_ended=tasks_ended)
        if is_new and (missed := watch.missed_part(now)):
            self._missed.append(missed)
        return watch.needs_naming

    def end_if_gone(self, path: str) -> bool:
        """News of a removal can be late, and the path another job's by now."""
        watch = self._watches.get(path)
        if watch is None or watch.is_same_cgroup(self._tools.finder.stamp(path) or ()):
            return False
        self._watches.pop(path).close()
        return True

    def expect_more_work(self, path: str) -> None:
        if path in self._watches:
            self._watches[path].tasks_ended = False

    def running(self) -> list[Part]:
        """As last seen. Nothing is read."""
        parts = (watch.part for watch in self._watches.values())
        return [part for part in parts if part is not None and part.end_time is None]

    def take_missed(self) -> list[Part]:
        missed, self._missed = self._missed, []
        return missed

    def close(self) -> None:
        while self._watches:
            self._watches.popitem()[1].close()
        self._end_thrift()

    def shed_descriptors(self, now: float) -> None:
        for watch in self._watches.values():
            watch.release_descriptors()
        budget = self._tools.budget
        self._withheld += budget.available
        self._withheld_until = now + _THRIFT_SECONDS
        budget.take(budget.available)

    def _end_thrift(self) -> None:
        self._tools.budget.give_back(self._withheld)
        self._withheld = 0

    def _scan(self, now: float) -> dict[str, Stamp]:
        """Files that are held open only save time, and must not be why nothing else opens."""
        if now >= self._withheld_until:
            self._end_thrift()
        try:
            return self._tools.finder.scan()
        except SourceError as error:
            if error.reason != "descriptors":
                raise
            self._tools.source.count(error)
        self.shed_descriptors(now)
        return self._tools.finder.scan()

    def _renew(self, path: str, stamp: Stamp) -> CgroupWatch:
        watch = self._watches.get(path)
        if watch is not None and watch.is_same_cgroup(stamp):
            watch.reopen(stamp)
            return watch
        if watch is not None:
            watch.close()
        layout = self._tools.finder.layout_of(path)
        assert layout is not None
        watch = self._watches[path] = CgroupWatch(path, layout, stamp, self._tools)
        return watch
