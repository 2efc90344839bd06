"""Keeps one watch for each job cgroup that exists."""

from __future__ import annotations

from rusage_exporter.node.cgroup_watch import CgroupWatch, Tools
from rusage_exporter.node.part import Part


class CgroupJobs:
    def __init__(self, tools: Tools) -> None:
        self._tools = tools
        self._watches: dict[str, CgroupWatch] = {}

    def sample(self, now: float) -> list[Part]:
        """The parts that run now. Raises SourceError if the tree cannot be searched."""
        stamps = self._tools.finder.scan()
        watches = self._watches
        # First, so that new cgroups can have these descriptors.
        for path in watches.keys() - stamps.keys():
            watches.pop(path).close()
        parts = []
        for path, stamp in stamps.items():
            watch = watches.get(path)
            if watch is None or watch.stamp != stamp:
                if watch is not None and watch.is_same_cgroup(stamp):
                    watch.reopen(stamp)
                else:
                    if watch is not None:
                        watch.close()
                    layout = self._tools.finder.layout_of(path)
                    assert layout is not None
                    watch = watches[path] = CgroupWatch(path, layout, stamp, self._tools)
            part = watch.sample(now)
            if part is not None:
                parts.append(part)
        return parts

    def close(self) -> None:
        while self._watches:
            self._watches.popitem()[1].close()
