"""Follows the job in one cgroup through its life, from scrape to scrape and event to event."""

from __future__ import annotations

import time
from collections.abc import Collection, Set
from enum import Enum, auto

from rusage_exporter import resources
from rusage_exporter.kernel.cgroup_files import PAGE_FAULTS, PAGE_TABLES, POPULATED
from rusage_exporter.node.cgroups import fallback
from rusage_exporter.node.cgroups.census import CENSUS_SECONDS, Census, Timetable
from rusage_exporter.node.cgroups.cgroup import JobCgroup
from rusage_exporter.node.cgroups.fallback import Fallback
from rusage_exporter.node.cgroups.finder import Stamp
from rusage_exporter.node.cgroups.naming import Naming, SlotUse, Tenant
from rusage_exporter.node.jobs import NO_RESOURCES, REFRESH_SECONDS, Part
from rusage_exporter.resources import Usage
from rusage_exporter.schedulers.layout import JobLayout

# A job starts its threads and maps its files early on.
_YOUNG_SECONDS = 300


class Phase(Enum):
    RUNNING = auto()
    # Only supervisors were left at the last reading, which is final unless more work comes.
    TASKS_ENDED = auto()
    # No process is left. Slurm can start another step in the same cgroup.
    ENDED = auto()


class FinalReading:
    """What is put by in a hurry, since a cgroup is removed within moments of its job's end."""

    __slots__ = ("io", "left_out", "rescued")

    def __init__(self) -> None:
        # The lasting figures of the empty cgroup, for the case that a whole reading is too late.
        self.rescued: Usage | None = None
        # The figures that a rescue does not try for.
        self.left_out: Collection[str] = ()
        # I/O from /proc as it was when the tasks ended, if it could be read then.
        self.io: Usage | None = None


class Occupant:
    """The job that is in a cgroup, and how its figures are made from the cgroup's."""

    __slots__ = (
        *("part", "phase", "naming", "slot", "final", "census", "refresh_due", "steady_until"),
        *("_cgroup", "_fallback", "_timetable", "_cpu_at_refresh"),
    )

    def __init__(self, cgroup: JobCgroup, layout: JobLayout, now: float, previous: Usage) -> None:
        self._cgroup = cgroup
        self.part = Part(layout, cgroup.path.rpartition("/")[2], cgroup.path, cgroup.incarnation)
        self.part.directories = cgroup.directories
        self.phase = Phase.RUNNING
        self.naming = Naming(self.part, now)
        self.slot = SlotUse(self.part, cgroup, previous) if layout.reuses_cgroups else None
        self.final = FinalReading()
        self._fallback = Fallback(cgroup.context.procfs, layout.supervisor)
        self.census = Census(layout.supervisor)
        self._timetable: Timetable | None = None
        self.start_over()

    def start_over(self) -> None:
        """Have all the slow work done at the next scrape."""
        self.refresh_due = 0.0
        self.census.hasten()
        # Until then `advance` will do, as long as nothing but the figures changes.
        self.steady_until = 0.0
        self._cpu_at_refresh: float | None = None

    @property
    def is_young(self) -> bool:
        return time.time() - self.part.start_time < _YOUNG_SECONDS

    def name(self, *, event_time: float | None = None) -> None:
        location = self.naming.ask(self._cgroup, event_time=event_time)
        self.census.pids = self.census.pids or list(location.pids)
        if self.slot is not None:
            self.slot.note_supervisor(location)

    def refresh(self, now: float) -> None:
        """The slow work, which is done at most once a minute."""
        cgroup, part, census = self._cgroup, self.part, self.census
        if self.naming.is_due_at_refresh:
            self.name()
            census.hasten()
        elif part.layout.resizes_jobs or now >= census.due:
            part.resize(part.layout.cpus(cgroup.directories, part.identity.cpus))
        timetable = self._timetable or Timetable(next(cgroup.context.serials), now)
        self._timetable, self.refresh_due = timetable, timetable.next(REFRESH_SECONDS, now)
        # No thread starts, ends or does I/O without CPU time, which v2 counts in microseconds.
        cpu = resources.cpu_seconds(cgroup.reading) if POPULATED in cgroup.reading else None
        is_idle, self._cpu_at_refresh = cpu is not None and cpu == self._cpu_at_refresh, cpu
        io = self._fallback
        if now >= census.due:
            is_listed = census.take(cgroup)
            if census.is_valid and not self.is_young:
                census.due = timetable.next(CENSUS_SECONDS, now)
            if is_listed or io.uses_io:
                io.refresh_io(lambda: census.pids, in_cgroup=cgroup.has_io, is_thorough=True)
            return
        if not is_idle:
            census.follow_up(cgroup)
        if not (is_idle and io.has_io):
            io.refresh_io(cgroup.pids, in_cgroup=cgroup.has_io, is_thorough=False)

    def catch_io(self, now: float, *, tasks_ended: bool) -> None:
        if self.phase is not Phase.TASKS_ENDED:
            self.final.io = None
        caught = self._fallback.catch_io(self._cgroup.pids, now, in_cgroup=self._cgroup.has_io)
        if caught and tasks_ended:
            self.final.io = caught

    def record(self) -> None:
        usage, self.steady_until = self._own_usage(), 0.0
        if self.census.tasks is not None:
            usage.setdefault(resources.TASKS, self.census.tasks)
        self.part.record(usage, self._fallback.fill(usage, self._cgroup.lacks, self._cgroup.pids))

    def note_steadiness(self) -> None:
        """After a `record` at a scrape."""
        cgroup, part = self._cgroup, self.part
        is_plain = not (self.slot or cgroup.lacks or cgroup.oom_kills or self._fallback.corrects)
        is_plain &= not (cgroup.has_io and self._fallback.uses_io)
        is_known = part.identity.is_complete and not part.misread
        is_running = self.phase is Phase.RUNNING and resources.CPU_USER in part.usage
        if is_plain and is_known and is_running:
            has_routine = part.layout.resizes_jobs or self._fallback.uses_io
            self.steady_until = max(self.refresh_due, 0 if has_routine else self.census.due)

    def hasten_census(self) -> None:
        """It comes with the next refresh."""
        self.census.hasten()
        self.steady_until = min(self.steady_until, self.refresh_due)

    def advance(self, now: float) -> bool:
        """What `record` would do, in a fraction of the time. False if more than figures changed."""
        part, reading = self.part, self._cgroup.reading
        get, usage = reading.get, {**part.usage, **reading}
        if not (
            self._cgroup.reader.is_as_before
            and usage.pop(POPULATED, 0) == 1
            and (now < self.refresh_due or not self.census.may_map_more(reading))
            and get(resources.RSS)
            and get(resources.CPU_USER)
            and get(resources.LIMIT) == part.usage.get(resources.LIMIT)
        ):
            return False
        usage.pop(PAGE_TABLES, None)
        usage.pop(PAGE_FAULTS, None)
        part.advance(usage, now)
        return True

    def check_zeros(self, now: float) -> None:
        cgroup, part = self._cgroup, self.part
        zeros = fallback.zeros(cgroup.reading)
        part.misread = NO_RESOURCES
        # By both clocks, since the wall clock may have been set back.
        age = max(time.time() - part.start_time, now - self.naming.first_seen)
        if zeros and age >= fallback.MIN_CHECKED_AGE:
            pids, supervisor = cgroup.pids() or (), part.layout.supervisor
            part.misread = zeros & fallback.in_use(cgroup.context.procfs, pids, supervisor)

    def end(self, *, reading_is_final: bool) -> None:
        if self.phase is not Phase.ENDED:
            if self.slot is not None and self.slot.supervisor is not None:
                self.part.recall(self.slot.supervisor)
            self.part.end(self._own_usage() if reading_is_final else None, self.final.left_out)
            self.phase, self.steady_until = Phase.ENDED, 0.0

    def _own_usage(self) -> dict[str, float]:
        usage = self._cgroup.usage()
        self._fallback.correct(usage)
        if self.census.mapped:
            usage[resources.MAPPED] = self.census.mapped
        hard_limit = usage.pop(resources.LIMIT, None)
        if hard_limit is not None:
            limit = self.part.layout.memory_limit(self._cgroup.directories, hard_limit)
            if limit is not None:
                usage[resources.LIMIT] = min(limit, self.part.identity.memory or limit)
        if self.final.io and self.phase is Phase.TASKS_ENDED:
            usage.update(self.final.io)
        if self.slot is not None:
            self.slot.subtract_inherited(usage)
        return usage


class CgroupWatch:
    __slots__ = ("_layout", "_occupant", "cgroup", "is_followed")

    def __init__(self, cgroup: JobCgroup, layout: JobLayout) -> None:
        self.cgroup = cgroup
        self._layout = layout
        # None until a process has been seen in the cgroup.
        self._occupant: Occupant | None = None
        # Whether its files are held, and events tell when it empties or its directory changes.
        self.is_followed = False

    @property
    def running_part(self) -> Part | None:
        job = self._occupant
        return None if job is None or job.phase is Phase.ENDED else job.part

    @property
    def pids(self) -> Collection[int]:
        return () if self._occupant is None else self._occupant.census.pids

    @property
    def needs_naming(self) -> bool:
        job = self._occupant
        return job is None or (job.phase is not Phase.ENDED and job.naming.is_due_at_event)

    def sample(self, now: float, *, is_waiting: bool) -> Part | None:
        """At a scrape: the job, freshly measured. None if no process is in the cgroup."""
        cgroup, job = self.cgroup, self._occupant
        previous = cgroup.reading
        if job is not None and now < job.steady_until and not cgroup.reader.has_lost_files:
            is_there = cgroup.read(is_populated=self.is_followed)
            if is_there and job.advance(now):
                return job.part
        else:
            is_due = (
                job
                and not is_waiting
                and now >= job.refresh_due
                and (now >= job.census.due or cgroup.lacks)
            )
            is_there = self._read(look_for_files=bool(is_due))
        job = self._follow(previous, now, is_there=is_there)
        if job is None:
            return None
        part, reading = job.part, cgroup.reading
        if is_waiting:
            if job.naming.is_due_at_refresh:
                job.name()
        elif now >= job.refresh_due or job.naming.is_urgent(now):
            job.refresh(now)
        job.record()
        if resources.CPU_USER in part.usage:
            part.read_at = now
        if part.misread or reading.get(resources.RSS) == 0 or reading.get(resources.CPU_USER) == 0:
            job.check_zeros(now)
        job.note_steadiness()
        return part

    def look(self, now: float, *, is_new: bool, tasks_ended: bool | None) -> None:
        """At an event: only what is lost if the job ends. `tasks_ended` was found first."""
        if tasks_ended is False:
            self.expect_more_work()
        # Controllers are turned on after the directory is made, and no event says so.
        previous = self.cgroup.reading
        is_there = self._read(look_for_files=bool(self.cgroup.lacks) or self.needs_naming)
        job = self._follow(previous, now, is_there=is_there)
        if job is None:
            return
        if job.naming.is_due_at_event:
            job.name(event_time=now)
        if job.refresh_due or is_new or tasks_ended or job.is_young:
            job.hasten_census()
            if self._layout.tasks_cgroup:
                job.catch_io(now, tasks_ended=bool(tasks_ended))
        else:
            # It ran before the exporter did. The first scrape need not list its processes again.
            job.naming.trust()
            job.refresh(now)
        job.record()
        if resources.CPU_USER in job.part.usage:
            job.part.read_at = now
        if tasks_ended:
            job.phase = Phase.TASKS_ENDED

    def note_stirred(self, pids: Set[int], names: Set[str]) -> None:
        job, name = self._occupant, self.cgroup.path.rpartition("/")[2]
        if job is not None and (name in names or not pids.isdisjoint(job.census.pids)):
            job.hasten_census()

    def expect_more_work(self) -> None:
        if self._occupant is not None and self._occupant.phase is Phase.TASKS_ENDED:
            self._occupant.phase = Phase.RUNNING

    def rescue(self) -> None:
        job, reader = self._occupant, self.cgroup.reader
        if job is not None and (rescued := reader.read_if_empty()):
            job.final.rescued, job.final.left_out = rescued, reader.keys_not_vital()
            job.steady_until = 0.0

    def give_up(self) -> Part | None:
        """After a fault: the job runs on, without figures."""
        if self._occupant is not None:
            self._occupant.steady_until = 0.0
        if (part := self.running_part) is not None:
            part.record({})
        return part

    def missed_part(self, now: float) -> Part | None:
        """The job that used this cgroup and left before the first look, if the path names it."""
        reading = self.cgroup.reading
        was_used = reading.get(POPULATED) == 0 and resources.cpu_seconds(reading)
        if self._occupant is not None or not was_used or self._layout.reuses_cgroups:
            return None
        job = self._occupant = Occupant(self.cgroup, self._layout, now, {})
        job.name()
        job.end(reading_is_final=True)
        return job.part

    def held_part(self, now: float) -> Part | None:
        """The share of a job that has no process here, or else what an old job left."""
        if not self._layout.holds_empty_cgroups or self.running_part is not None:
            return None
        job = Occupant(self.cgroup, self._layout, now, {})
        job.name()
        if self._occupant is not None:
            job.part.start_time = self._occupant.part.start_time
        job.record()
        return job.part

    def reopen(self, stamp: Stamp) -> None:
        """The directory has changed, so the files that are held open may not be its own."""
        self.let_go()
        self.cgroup.open(stamp)
        if (job := self._occupant) is not None:
            job.part.directories = self.cgroup.directories
            job.start_over()

    def let_go(self) -> None:
        """Of the files that are held open."""
        self.cgroup.reader.close()
        self.is_followed = False

    def close(self) -> None:
        self.let_go()
        if (job := self._occupant) is not None:
            rescued = job.final.rescued
            self.cgroup.reading = rescued or self.cgroup.reading
            job.end(reading_is_final=rescued is not None or job.phase is Phase.TASKS_ENDED)

    def _read(self, *, look_for_files: bool) -> bool:
        """False if the cgroup has gone."""
        cgroup = self.cgroup
        if cgroup.reader.has_lost_files or (look_for_files and cgroup.reader.could_improve()):
            self.reopen(cgroup.stamp)
        return cgroup.read()

    def _follow(self, previous: Usage, now: float, *, is_there: bool) -> Occupant | None:
        """After a reading: moves the job to its next phase, and gives it if it runs."""
        cgroup = self.cgroup
        if not is_there:
            self.close()
            cgroup.stamp = ()
            return None
        job, populated, pids = self._occupant, cgroup.reading.get(POPULATED), None
        if job is not None:
            job.final.rescued = None
        if populated is None or (populated and self._layout.reuses_cgroups):
            pids = cgroup.some_pids()
        if populated == 0 or (populated is None and pids == []):
            if job is not None:
                job.end(reading_is_final=True)
            return None
        tenant = job.slot.tenant(cgroup, pids) if job and job.slot else Tenant.SAME
        if job is not None and tenant is not Tenant.SAME:
            job.end(reading_is_final=tenant is Tenant.NONE)
            if tenant is Tenant.NONE:
                return None
            job = None
        if job is None:
            job = self._occupant = Occupant(cgroup, self._layout, now, previous)
        elif job.phase is Phase.ENDED:
            job.phase, job.part.changed = Phase.RUNNING, True
        return job
