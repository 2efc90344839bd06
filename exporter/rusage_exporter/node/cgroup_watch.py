"""Follows one job cgroup from scrape to scrape, and from event to event."""

from __future__ import annotations

import errno
import os
import time
from collections.abc import Callable
from typing import NamedTuple, TypeVar

from rusage_exporter import usage as resources
from rusage_exporter.health import Source, SourceError
from rusage_exporter.kernel.cgroup_reader import CgroupGoneError, CgroupReader
from rusage_exporter.kernel.cgroup_v2 import POPULATED, UNIFIED
from rusage_exporter.kernel.files import DescriptorBudget
from rusage_exporter.kernel.procfs import Procfs
from rusage_exporter.kernel.subtree import LegacyOomKills, Subtree
from rusage_exporter.node import self_check
from rusage_exporter.node.cgroup_finder import SEARCHED, CgroupFinder, Stamp
from rusage_exporter.node.fallback import Fallback
from rusage_exporter.node.part import NO_RESOURCES, REFRESH_SECONDS, Part
from rusage_exporter.schedulers.layout import JobLayout, Place
from rusage_exporter.usage import Usage

_T = TypeVar("_T")
# A job's first process is its launcher's copy for a moment, with the launcher's user.
_LAUNCH_SECONDS = 0.1


class Tools(NamedTuple):
    finder: CgroupFinder
    budget: DescriptorBudget
    procfs: Procfs
    source: Source


class CgroupWatch:
    def __init__(self, path: str, layout: JobLayout, stamp: Stamp, tools: Tools) -> None:
        self.stamp = stamp
        self._path = path
        self._layout = layout
        self._tools = tools
        self.part: Part | None = None
        # Whether only supervisors were left at the last reading, which is then the job's final one.
        self.tasks_ended = False
        self._fallback = Fallback(tools.procfs)
        self._reading: Usage = {}
        # A part of the final reading, for the case that the whole one comes too late.
        self._rescued: Usage | None = None
        # I/O from /proc as it was when `tasks_ended` became true, if it could be read then.
        self._final_io: Usage | None = None
        # In a slot's cgroup that was not made anew: what the jobs before this one used.
        self._inherited: Usage = {}
        self._leader: int | None = None
        self._supervisor: int | None = None
        self._tasks: int | None = None
        self._cpu_at_count: float | None = None
        self._first_seen = self._refresh_due = 0.0
        # When a look last named the job. None once a scrape has.
        self._named_at: float | None = None
        self._oom_kills: LegacyOomKills | None = None
        self._lacks = frozenset(resources.ESSENTIAL)
        self._open()

    def _open(self) -> None:
        candidates = {n: root + self._path for n, root in self._tools.finder.hierarchies.items()}
        self._directories = {n: path for n, path in candidates.items() if os.path.isdir(path)}
        if self.part is not None:
            self.part.directories = self._directories
        self._reader = CgroupReader(self._directories, self._tools.budget, self._tools.source)
        holder = next((name for name in SEARCHED if name in self._directories), UNIFIED)
        self._subtree = Subtree(self._directories.get(holder) or next(iter(candidates.values())))
        self._is_v2 = candidates.keys() == {UNIFIED}
        self._threads_file = "cgroup.threads" if holder == UNIFIED else "tasks"
        if "memory" in self._directories and self._oom_kills is None:
            self._oom_kills = LegacyOomKills(self._directories["memory"])
        lacks = {n for n, key in resources.ESSENTIAL.items() if key not in self._reader.provides}
        # v1 hierarchies go one by one at a job's end. CPU time must not start again from /proc.
        self._lacks = frozenset(lacks if "cpu" in self._lacks else lacks - {"cpu"}) or NO_RESOURCES

    def is_same_cgroup(self, stamp: Stamp) -> bool:
        return not {mark[:2] for mark in stamp}.isdisjoint(mark[:2] for mark in self.stamp)

    def reopen(self, stamp: Stamp) -> None:
        """The directory has changed, so the files that are held open may not be its own."""
        self._reader.close()
        self._open()
        self.stamp, self._refresh_due, self._cpu_at_count = stamp, 0.0, None

    def release_descriptors(self) -> None:
        """From now on each read opens its file anew, until the budget has room again."""
        self._reader.close()

    def close(self) -> None:
        self._reader.close()
        if self.part is not None and self._rescued is not None:
            self._reading = self._rescued
            self.part.end(self._own_usage())
        elif self.part is not None:
            self.part.end(self._own_usage() if self.tasks_ended else None)

    def sample(self, now: float) -> Part | None:
        """The job in this cgroup, freshly measured. None if no process is in it."""
        due = now >= self._refresh_due and self.part is not None
        if self._reader.has_lost_files or (due and self._reader.could_improve()):
            self.reopen(self.stamp)
        previous = self._reading
        if not self._read():
            return None
        reading = self._reading
        part = self._running_part(now, previous)
        if part is None:
            return None
        if now >= self._refresh_due or self._is_being_identified(part, now):
            self._refresh(part, now)
        if reading is not previous or part.changed or self._lacks or self._oom_kills:
            self._record(part)
        if part.misread or reading.get(resources.RSS) == 0 or reading.get(resources.CPU_USER) == 0:
            self._check_zeros(part, now)
        return part

    def rescue(self) -> None:
        self._rescued = self._reader.read_if_empty() or self._rescued

    def look(self, now: float, *, tasks_ended: bool | None) -> None:
        """Between scrapes: only what is lost if the job ends. `tasks_ended` was found first."""
        if tasks_ended is False:
            self.tasks_ended = False
        # Controllers are turned on after the directory is made, and no event says so.
        in_flux = self._lacks or self.needs_naming
        if self._reader.has_lost_files or (in_flux and self._reader.could_improve()):
            self.reopen(self.stamp)
        previous = self._reading
        if not self._read():
            return
        part = self._running_part(now, previous)
        if part is not None:
            if self.needs_naming:
                self._identify(part)
                self._named_at = now
            if self._layout.tasks_cgroup:
                self._catch_io(now, tasks_ended=bool(tasks_ended))
            self._record(part)
            self.tasks_ended |= bool(tasks_ended)

    @property
    def needs_naming(self) -> bool:
        if self.part is None:
            return True
        early = self._named_at is not None and self._named_at - self._first_seen < _LAUNCH_SECONDS
        return self.part.end_time is None and (early or not self.part.identity.settled)

    def missed_part(self, now: float) -> Part | None:
        """The job that used this cgroup and left before the first look, if the path names it."""
        used = self._reading.get(POPULATED) == 0 and resources.cpu_seconds(self._reading)
        if self.part is not None or not used or self._layout.reuses_cgroups:
            return None
        part = self._start_part(now, {})
        self._identify(part)
        part.end(self._own_usage())
        return part

    def _read(self) -> bool:
        """False if the cgroup has gone."""
        try:
            reading = self._reader.read()
        except CgroupGoneError:
            reading = None
        # A reader that was opened while the cgroup was being removed has no files to fail on.
        if reading is None or (
            self._is_v2 and POPULATED not in reading and not os.path.isdir(self._subtree.root)
        ):
            self.close()
            self.stamp = ()
            return False
        self._reading, self._rescued = reading, None
        return True

    @property
    def _has_io(self) -> bool:
        return resources.IO_READ in self._reader.provides

    def _catch_io(self, now: float, *, tasks_ended: bool) -> None:
        if not self.tasks_ended:
            self._final_io = None
        caught = self._fallback.catch_io(self._pids, now, in_cgroup=self._has_io)
        if caught and tasks_ended:
            self._final_io = caught

    def _check_zeros(self, part: Part, now: float) -> None:
        zeros = self_check.zeros(self._reading)
        part.misread = NO_RESOURCES
        # By both clocks, since the wall clock may have been set back.
        age = max(time.time() - part.start_time, now - self._first_seen)
        if zeros and age >= self_check.LEAST_AGE:
            pids = self._pids() or ()
            used = self_check.in_use(self._tools.procfs, pids, self._layout.supervisor)
            part.misread = zeros & used

    def _running_part(self, now: float, previous: Usage) -> Part | None:
        populated = self._reading.get(POPULATED)
        pids = None
        if populated is None or (populated and self._layout.reuses_cgroups):
            pids = self._try("cgroup.procs", self._subtree.some_processes)
        if populated == 0 or (populated is None and pids == []):
            if self.part is not None and self.part.end_time is None:
                self.part.end(self._own_usage())
            return None
        if self.part is not None and self._slot_changed_hands(self.part, pids):
            self.part.end()
            self.part = None
        if self.part is None:
            return self._start_part(now, previous)
        if self.part.end_time is not None:
            self.part.changed = True
        return self.part

    def _slot_changed_hands(self, part: Part, pids: list[int] | None) -> bool:
        """Each job has a supervisor of its own. Look again only when a known process has gone."""
        if not self._layout.reuses_cgroups:
            return False
        if part.end_time is None and (not pids or self._leader in pids):
            return False
        self._leader = pids[0] if pids else None
        supervisor = self._layout.supervisor_of(self._place())
        if supervisor is None or self._supervisor is None:
            return part.end_time is not None
        return supervisor != self._supervisor

    def _start_part(self, now: float, previous: Usage) -> Part:
        device, inode, _ = self.stamp[0]
        name = self._path.rpartition("/")[2]
        self.part = Part(self._layout, name, self._path, f"{device}:{inode}")
        self.part.directories = self._directories
        self._fallback = Fallback(self._tools.procfs)
        self._first_seen, self._refresh_due = now, 0.0
        self._leader = self._supervisor = self._named_at = None
        before, current = resources.cpu_seconds(previous), resources.cpu_seconds(self._reading)
        carried_on = before and current and current >= before and self._layout.reuses_cgroups
        self._inherited = previous if carried_on else {}
        if carried_on and self._oom_kills is not None:
            self._inherited = {**previous, resources.OOM_KILLS: self._oom_kills.total}
        return self.part

    def _is_being_identified(self, part: Part, now: float) -> bool:
        """A young job is asked at every scrape. One that stays nameless, once a minute."""
        return not part.identity.settled and now - self._first_seen < REFRESH_SECONDS

    def _identify(self, part: Part) -> None:
        place = self._place()
        part.identify(place, self._tools.procfs, self.stamp[0][2] / 1e9)
        self._supervisor = self._supervisor or self._layout.supervisor_of(place)

    def _refresh(self, part: Part, now: float) -> None:
        # A look may have come before the job's command was run, and with it its environment.
        if not part.identity.settled or self._named_at is not None:
            self._identify(part)
            self._named_at = None
        else:
            part.resize(self._layout.cpus(self._directories, part.identity.cpus))
        # No thread starts, ends or does I/O without CPU time, which v2 counts in microseconds.
        cpu = resources.cpu_seconds(self._reading) if POPULATED in self._reading else None
        idle, self._cpu_at_count = cpu is not None and cpu == self._cpu_at_count, cpu
        if resources.TASKS not in self._reader.provides and not (idle and self._tasks):
            self._tasks = self._try(self._threads_file, self._count_tasks) or None
            part.changed = True
        part.changed |= self._fallback.refresh_io(self._pids, in_cgroup=self._has_io, idle=idle)
        self._refresh_due = now + REFRESH_SECONDS

    def _count_tasks(self) -> int:
        try:
            return self._subtree.count_lines(self._threads_file)
        except FileNotFoundError:  # cgroup.threads dates from Linux 4.14
            return self._subtree.count_lines("cgroup.procs")

    def _pids(self) -> list[int] | None:
        members = self._try("cgroup.procs", self._subtree.processes)
        return None if members is None else [pid for pids in members.values() for pid in pids]

    def _place(self) -> Place:
        # Some of the processes will do, or a job could hide who it is behind its own cgroups.
        members = self._try("cgroup.procs", lambda: self._subtree.processes(whole=False)) or {}
        processes = self._tools.procfs.oldest_first(p for pids in members.values() for p in pids)
        return Place(self._path, self._directories, members, processes)

    def _own_usage(self) -> dict[str, float]:
        usage = dict(self._reading)
        usage.pop(POPULATED, None)
        if self._oom_kills is not None:
            kills = self._try("memory.oom_control", self._oom_kills.read)
            if kills is not None:
                usage[resources.OOM_KILLS] = kills
        self._fallback.correct(usage)
        if self._final_io and self.tasks_ended:
            usage.update(self._final_io)
        for key, before in self._inherited.items():
            if key in usage and key in resources.COUNTERS:
                usage[key] = max(0, round(usage[key] - before, 6))
            elif key == resources.PEAK and usage.get(key, 0) <= before:
                usage.pop(key, None)
        return usage

    def _record(self, part: Part) -> None:
        usage = self._own_usage()
        if self._tasks is not None:
            usage.setdefault(resources.TASKS, self._tasks)
        part.record(usage, self._fallback.fill(usage, self._lacks, self._pids))

    def _try(self, file: str, read: Callable[[], _T]) -> _T | None:
        path = f"{self._subtree.root}/{file}"
        try:
            return read()
        except OSError as error:
            if error.errno == errno.E2BIG:
                self._tools.source.count(SourceError("limit", f"{path}: {error.strerror}"))
            elif os.path.isdir(self._subtree.root):
                self._tools.source.count(SourceError.from_os_error(error, path, file))
        except ValueError as error:
            self._tools.source.count(SourceError("malformed", f"{path}: {error}", file))
        return None
