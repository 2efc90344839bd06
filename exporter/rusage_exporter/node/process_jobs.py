"""Jobs that have no cgroup: the descendants of a scheduler's supervising processes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence, Set
from functools import cache
from typing import NamedTuple

from rusage_exporter.health import Reason
from rusage_exporter.kernel.processes import IoMeter, ProcessMeter
from rusage_exporter.kernel.procfs import Listing, Process, Procfs
from rusage_exporter.node.jobs import Part
from rusage_exporter.resources import CPU_USER, FROM_PROCESSES
from rusage_exporter.schedulers.layout import JobLayout, JobLocation

# A process can take another name or parent and keep its entry. This bounds how long that misleads.
_REREAD_ALL_SECONDS = 600
# They are read again in turns, so that no one scrape has them all.
_TURNS = 20
# The parent of the kernel's own threads.
_KTHREADD = 2


class Stirred(NamedTuple):
    """Where the last update found that processes had come or gone."""

    # Those that have ended, or have had a child.
    pids: set[int]
    # The names in the cgroups' paths of those that came from no known job's process.
    cgroups: set[str]


class ProcessTable:
    """The machine's processes, kept up to date by reading only those that are new."""

    def __init__(self, procfs: Procfs, wanted: Collection[str], launchers: Collection[str]) -> None:
        """A launcher's fork may be about to take a wanted name, so it is read each time."""
        self._procfs = procfs
        self._wanted = wanted
        self._launchers = launchers
        self._listing = Listing()
        self._processes: dict[int, Process] = {}
        self._forks: set[int] = set()
        self._children: dict[int, list[Process]] | None = None
        self._turn: int | None = None
        # Those to read again in this round of turns.
        self._round: set[int] = set()
        self._is_incomplete = False
        self.stirred = Stirred(set(), set())
        self.wanted: dict[int, Process] = {}

    @property
    def is_new(self) -> bool:
        return self._turn is None

    def update(self, now: float, in_cgroups: Callable[[], Set[int]]) -> bool:
        """Whether anything changed. What is in a job's cgroup cannot mislead, and is read once."""
        listing, gone, new = self._procfs.listing(), [], []
        if listing != self._listing:
            before, entries = self._listing.entries(), listing.entries()
            gone, new = _pids(before - entries), _pids(entries - before)
        self._forget(gone)
        self._round.difference_update(gone)
        known, shortages, is_first = self._processes, self._shortages(), self.is_new
        again = self._due_again(now, in_cgroups)
        if self._is_incomplete:
            again = _pids(listing.entries())
        found = filter(None, map(self._procfs.process, {*self._forks, *again, *new}))
        changed = [it for it in found if it != known.get(it.pid) or it.pid in self._forks]
        born = [it for it in changed if it.pid not in known]
        inside = in_cgroups() if born else frozenset()
        if is_first:  # the jobs may have been listed long before
            gone = list(inside - set(new))
        self.stirred, self._forks = self._stirred_by(born, gone, inside), set()
        self._forget(process.pid for process in changed)
        self._take_in(changed)
        self._round.update(set(new) - inside if is_first else new)
        # If some could not be read, they will not look new again.
        self._listing, self._is_incomplete = listing, self._shortages() > shortages
        return bool(gone or changed)

    def _stirred_by(self, born: list[Process], gone: list[int], inside: Set[int]) -> Stirred:
        stirred = Stirred(set(gone), set())
        for process in born if inside else ():
            if process.pid in inside or process.parent == _KTHREADD:
                continue
            if process.parent in inside:
                stirred.pids.add(process.parent)
            else:  # an orphan, a new step or an adopted login, if it is a job's at all
                for path in set(self._procfs.cgroups(process.pid).values()):
                    stirred.cgroups.update(path.split("/"))
        return stirred

    def _due_again(self, now: float, in_cgroups: Callable[[], Set[int]]) -> list[int]:
        turn = int(now * _TURNS // _REREAD_ALL_SECONDS)
        last, self._turn = turn if self._turn is None else self._turn, turn
        if turn // _TURNS != last // _TURNS:
            self._round = self._processes.keys() - in_cgroups()
        turns = {it % _TURNS for it in range(max(last, turn - _TURNS) + 1, turn + 1)}
        # Not by the pid itself, since pids may come in strides.
        return [it for it in self._round if it % 1009 % _TURNS in turns]

    def still_held(self, starts: Mapping[int, int]) -> set[int]:
        """Those of these pids whose process is the one that started then."""
        known = self._processes
        return {pid for pid in starts.keys() & known if known[pid].start_ticks == starts[pid]}

    def named(self, names: Collection[str]) -> list[int]:
        return [pid for pid, process in self._processes.items() if process.name in names]

    def _shortages(self) -> int:
        return self._procfs.source.state().errors.get(Reason.DESCRIPTORS, 0)

    def _forget(self, pids: Iterable[int]) -> None:
        for pid in pids:
            self._children = None
            self._processes.pop(pid, None)
            self.wanted.pop(pid, None)

    def _take_in(self, processes: Iterable[Process]) -> None:
        for process in processes:
            self._processes[process.pid] = process
            if process.name in self._wanted:
                self.wanted[process.pid] = process
            elif process.name in self._launchers and process.is_bare_fork:
                self._forks.add(process.pid)

    def family(self, pids: Iterable[int]) -> set[int]:
        """These processes and their descendants, as far as they still exist."""
        if self._children is None:
            self._children = defaultdict(list)
            for process in self._processes.values():
                self._children[process.parent].append(process)
        pending = [self._processes[pid] for pid in pids if pid in self._processes]
        found = set()
        while pending:
            process = pending.pop()
            if process.pid not in found:
                found.add(process.pid)
                # A child that is older had an earlier holder of this pid for its parent.
                children = self._children.get(process.pid, ())
                pending += (c for c in children if c.start_ticks >= process.start_ticks)
        return found


def _pids(entries: Iterable[tuple[str, int]]) -> list[int]:
    return [int(name) for name, _ in entries if name.isdigit()]


_Name = tuple[JobLayout, str]


class _Family:
    def __init__(self, part: Part, supervisor: Process, procfs: Procfs) -> None:
        self.part = part
        self.meter = ProcessMeter(procfs)
        self.io_meter = IoMeter(procfs)
        # By pid and start.
        self.supervisors: set[tuple[int, int]] = set()
        self.first_supervisor = supervisor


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

    @property
    def stirred(self) -> Stirred:
        return self._table.stirred

    def pids_named(self, names: Collection[str]) -> list[int]:
        """Among all the machine's processes, as of the last sample."""
        return self._table.named(names)

    def sample(self, now: float, in_cgroups: Callable[[], Set[int]]) -> list[Part]:
        is_first = self._table.is_new
        if self._table.update(now, in_cgroups):
            current = {(p.pid, p.start_ticks): p for p in self._table.wanted.values()}
            if is_first:
                inside = in_cgroups()
                self._with_cgroup = {key for key in current if key[0] in inside}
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
                part = Part(layout, job, f"processes/{job}", "")
                family = _Family(part, supervisors[0], self._procfs)
            else:
                del earlier[name]
            family.supervisors = present
            try:
                self._measure(family)
            except Exception as error:
                self._procfs.source.count_fault(error)
                family.part.record({})
            if CPU_USER in family.part.usage:
                family.part.read_at = now
            self._families[name] = family
        for family in earlier.values():
            # If it has moved into a cgroup, it has not ended, and the job table drops this part.
            if family.supervisors.isdisjoint(self._with_cgroup):
                family.part.recall(family.first_supervisor)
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
            # First, since this is how it nearly always is, and takes one read.
            if self._in_job_cgroup([process.pid], cgroup_names()):
                self._with_cgroup.add((process.pid, process.start_ticks))
                continue
            layout = self._layouts[process.name]
            name = None
            with self._procfs.source.contained():
                name = layout.supervised_job(process)
            if name is None:
                continue
            if self._in_job_cgroup(self._table.family([process.pid]), cgroup_names()):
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
        if not part.identity.is_complete:
            part.identify(JobLocation("", {}, {"": sorted(pids)}, processes), self._procfs)
        usage: dict[str, float] = {}
        # Once the client has left, its supervisor is still not the job.
        part.is_measurable = part.is_measurable and part.layout.is_measurable(processes)
        if part.is_measurable:
            usage = {**family.meter.measure(pids), **family.io_meter.measure(lambda: pids)}
        part.record(usage, frozenset(n for n, keys in FROM_PROCESSES.items() if keys[0] in usage))
