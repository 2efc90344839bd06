"""Jobs that have no cgroup: the descendants of a scheduler's supervising processes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cache

from rusage_exporter.kernel.process_meter import IoMeter, ProcessMeter
from rusage_exporter.kernel.procfs import Process, Procfs
from rusage_exporter.node.part import Part
from rusage_exporter.node.process_table import ProcessTable
from rusage_exporter.schedulers.layout import JobLayout, Place
from rusage_exporter.usage import FROM_PROCESSES

_Name = tuple[JobLayout, str]


class _Family:
    def __init__(self, part: Part, procfs: Procfs) -> None:
        self.part = part
        self.meter = ProcessMeter(procfs)
        self.io_meter = IoMeter(procfs)
        # By pid and start.
        self.supervisors: set[tuple[int, int]] = set()


class ProcessJobs:
    def __init__(
        self, procfs: Procfs, layouts: Sequence[JobLayout], cgroup_names: Callable[[], set[str]]
    ) -> None:
        self._procfs = procfs
        self._layouts = {layout.supervisor: layout for layout in layouts if layout.supervisor}
        launchers = {layout.launcher for layout in layouts if layout.launcher}
        self._table = ProcessTable(procfs, self._layouts, launchers)
        self._cgroup_names = cgroup_names
        # Supervisors whose jobs have or had a cgroup, by pid and start. They outlive it briefly.
        self._with_cgroup: set[tuple[int, int]] = set()
        self._candidates: list[Process] = []
        self._families: dict[_Name, _Family] = {}

    @property
    def has_any(self) -> bool:
        return bool(self._families)

    def sample(self, now: float) -> list[Part]:
        if self._table.update(now):
            current = {(p.pid, p.start_ticks): p for p in self._table.wanted.values()}
            self._with_cgroup.intersection_update(current)
            self._candidates = [p for key, p in current.items() if key not in self._with_cgroup]
        earlier, self._families = self._families, {}
        for name, supervisors in self._supervisors_without_cgroup().items():
            family = earlier.get(name)
            present = {(process.pid, process.start_ticks) for process in supervisors}
            if family is None or family.supervisors.isdisjoint(present):
                if not self._has_started(supervisors):
                    continue  # it may still make a cgroup
                layout, job = name
                family = _Family(Part(layout, job, f"processes/{job}", ""), self._procfs)
            else:
                del earlier[name]
            family.supervisors = present
            self._measure(family)
            self._families[name] = family
        for family in earlier.values():
            # If it has moved into a cgroup, it has not ended, and the job table drops this part.
            if family.supervisors.isdisjoint(self._with_cgroup):
                family.part.end()
        return [family.part for family in self._families.values()]

    def _has_started(self, supervisors: list[Process]) -> bool:
        """A supervisor's copies of itself, such as those that transfer files, are not the job."""
        pids = {process.pid for process in supervisors}
        below = self._procfs.oldest_first(self._table.family(pids) - pids)
        return any(p.parent in pids and p.name != supervisors[0].name for p in below)

    def _supervisors_without_cgroup(self) -> dict[_Name, list[Process]]:
        found = defaultdict(list)
        cgroup_names = cache(self._cgroup_names)
        for process in self._candidates:
            layout = self._layouts[process.name]
            name = layout.supervised_job(process)
            if name is None:
                continue
            if self._in_job_cgroup([process.pid], cgroup_names()) or self._in_job_cgroup(
                self._table.family([process.pid]), cgroup_names()
            ):
                self._with_cgroup.add((process.pid, process.start_ticks))
            else:
                found[layout, name].append(process)
        self._candidates = [
            p for p in self._candidates if (p.pid, p.start_ticks) not in self._with_cgroup
        ]
        return found

    def _in_job_cgroup(self, pids: Iterable[int], names: set[str]) -> bool:
        # By name, because a cgroup namespace changes how the path begins.
        paths = (path for pid in pids for path in self._procfs.cgroups(pid).values())
        return bool(names) and any(not names.isdisjoint(path.split("/")) for path in paths)

    def _measure(self, family: _Family) -> None:
        part = family.part
        # With the known ones, so that an orphan's later children are found too.
        known = self._table.still_held({**family.meter.known, **dict(family.supervisors)})
        pids = part.pids = self._table.family(known)
        processes = self._procfs.oldest_first(pids)
        if not part.identity.settled:
            part.identify(Place("", {}, {"": sorted(pids)}, processes), self._procfs)
        usage: dict[str, float] = {}
        if part.layout.is_measurable(processes):
            usage = {**family.meter.measure(pids), **family.io_meter.measure(lambda: pids)}
        part.record(usage, frozenset(n for n, keys in FROM_PROCESSES.items() if keys[0] in usage))
