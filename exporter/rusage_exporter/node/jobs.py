"""The node's jobs: their parts, how those add up, and how long ended ones are kept."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Collection, Iterable

from rusage_exporter.kernel.limits import Directories
from rusage_exporter.kernel.procfs import Process, Procfs
from rusage_exporter.protocol import PartReading
from rusage_exporter.resources import (
    COUNTERS,
    CPU_USER,
    CPUS,
    FROM_PROCESSES,
    IO_READ,
    LASTING,
    LIMIT,
    PRESSURE,
    JobKey,
    Usage,
)
from rusage_exporter.schedulers.layout import Identity, JobLayout, JobLocation
from rusage_exporter.text import valid_text

# How long slowly changing facts are remembered: CPUs, I/O from /proc, and a missing name.
REFRESH_SECONDS = 60
# Shared, since each empty set takes 216 bytes.
NO_RESOURCES: frozenset[str] = frozenset()
ONLY_IO = frozenset({"io"})
# A last reading in a hurry goes without the pressure files.
_VITAL = LASTING - set(PRESSURE.values())


class Part:
    """One cgroup of a job, or its one set of processes."""

    __slots__ = (
        *("layout", "place", "directories", "pids", "incarnation", "identity", "unnamed_key"),
        *("key", "start_time", "end_time", "usage", "fallback", "final", "misread", "changed"),
        *("is_measurable", "is_impostor", "read_at", "_last_known", "_io_fell_back"),
        *("_process_start", "_directory_time"),
    )

    def __init__(self, layout: JobLayout, name: str, place: str, incarnation: str) -> None:
        self.layout = layout
        self.place = valid_text(place)
        # Empty without a cgroup. Replaced, never changed, when the cgroup's directories change.
        self.directories: Directories = {}
        # Its processes, where it has no cgroup to list them.
        self.pids: Collection[int] = ()
        self.incarnation = incarnation
        self.identity = Identity()
        # Its name in series until its id is known, or if it claims another job's id.
        self.unnamed_key = JobKey(layout.scheduler, valid_text(name))
        self.key = self.unnamed_key
        self.start_time = time.time()
        self.end_time: float | None = None
        self.usage: Usage = {}
        # The resources that come from /proc.
        self.fallback = NO_RESOURCES
        # Whether its last reading was taken after its processes had gone.
        self.final = False
        # The resources that its cgroup reads as zero while its processes use them.
        self.misread = NO_RESOURCES
        # False where another program runs the job, as dockerd does.
        self.is_measurable = True
        # Whether it has claimed the id of a job that ran at the same time.
        self.is_impostor = False
        # Set whenever anything above changes, and cleared by its job.
        self.changed = True
        # When its CPU figure was last read, by the monotonic clock. Infinite for "at its end",
        # since only the job table tells the time of that.
        self.read_at: float | None = None
        self._last_known: Usage = {}
        self._io_fell_back = False
        self._process_start: float | None = None
        self._directory_time: float | None = None

    def identify(
        self, location: JobLocation, procfs: Procfs, directory_time: float | None = None
    ) -> None:
        found = self.layout.identify(location)
        # Processes go before their cgroup does, and what they showed stays true.
        if (self.identity.jobid and not found.jobid) or (
            self.identity.is_complete and not found.is_complete
        ):
            found = self.identity
        if found.user is None and found.jobid == self.identity.jobid:
            found = found._replace(user=self.identity.user, uid=self.identity.uid)
        self._take(found)
        if self._process_start is None and location.processes:
            self._process_start = procfs.start_time(location.processes[0])
        self._directory_time = self._directory_time or directory_time
        observed = self._process_start or self._directory_time or self.start_time
        self.start_time = found.start_time or observed
        self.changed = True

    def recall(self, supervisor: Process) -> None:
        """At its end, when a look-up may have come back since it was last seen."""
        if not self.identity.is_complete and (found := self.layout.recall(supervisor)):
            self._take(found)
            self.start_time = found.start_time or self.start_time

    def _take(self, identity: Identity) -> None:
        self.identity = identity
        if identity.jobid:
            self.key = JobKey(self.layout.scheduler, valid_text(identity.jobid), identity.schedd)

    def resize(self, cpus: float | None) -> None:
        """A running job can be given other CPUs."""
        if cpus != self.identity.cpus:
            self.identity, self.changed = self.identity._replace(cpus=cpus), True

    def record(self, usage: dict[str, float], fallback: frozenset[str] = NO_RESOURCES) -> None:
        if self.identity.cpus is not None:
            usage[CPUS] = self.identity.cpus
        known = self._last_known
        self._last_known = usage if known.keys() <= usage.keys() else {**known, **usage}
        self.usage, self.fallback, self.end_time, self.changed = usage, fallback, None, True
        self.final = False
        self._io_fell_back |= "io" in fallback

    def advance(self, usage: Usage, now: float) -> None:
        """The same figures as at the last `record`, with new values."""
        is_all = self._last_known is self.usage
        self._last_known = usage if is_all else {**self._last_known, **usage}
        self.usage, self.read_at, self.changed = usage, now, True

    def end(self, final_usage: Usage | None = None, left_out: Collection[str] = ()) -> None:
        """The reading is final even without the figures that are `left_out`."""
        if self.end_time is None:
            read = final_usage or {}
            # An earlier sample of one figure must not pass as final along with the others.
            # I/O from /proc is gone with the processes, so final figures may have to go without it.
            vital = _VITAL.difference(left_out, FROM_PROCESSES["io"] if self._io_fell_back else ())
            self.final = CPU_USER in read and self._last_known.keys() & vital <= read.keys()
            if CPU_USER in read:
                self.read_at = math.inf
            if LIMIT in read:
                self._last_known = {**self._last_known, LIMIT: read[LIMIT]}
            known = read if self.final else {**self._last_known, **read}
            self.usage = {key: value for key, value in known.items() if key in LASTING}
            if self._io_fell_back:
                others = self.fallback - ONLY_IO
                self.fallback = others | ONLY_IO if IO_READ in self.usage else others
            # The clock may have been set back.
            self.end_time, self.changed = max(time.time(), self.start_time), True

    @property
    def counted(self) -> Usage:
        """Its share in a sum, which must not fall when a final reading lacks a counter."""
        return {**{k: v for k, v in self._last_known.items() if k in COUNTERS}, **self.usage}

    @property
    def allocation(self) -> Usage:
        """As last known, which `usage` no longer says once it has ended."""
        known = {
            CPUS: self.identity.cpus or self._last_known.get(CPUS),
            LIMIT: self._last_known.get(LIMIT),
        }
        return {key: value for key, value in known.items() if value is not None}

    def reading(self, key: JobKey) -> PartReading:
        identity = self.identity
        is_identified = identity.jobid is not None and key == self.key
        return PartReading(
            *(*key, is_identified, identity.forgeable, identity.user, self.place, self.incarnation),
            *(self.start_time, self.end_time, self.usage, self.final),
        )


class NodeJob:
    """One run of a job on this machine."""

    __slots__ = (
        *("key", "running", "parts", "usage", "user", "uid", "start_time", "end_time", "final"),
        *("fallback", "retired_at", "_carried"),
    )

    def __init__(self, key: JobKey) -> None:
        self.key = key
        self.running: list[Part] = []
        # The latest part at each place, running or not.
        self.parts: dict[str, Part] = {}
        self.usage: Usage = {}
        self.user: str | None = None
        self.uid: int | None = None
        self.start_time = 0.0
        self.end_time: float | None = None
        self.final = False
        self.fallback = NO_RESOURCES
        # By the monotonic clock.
        self.retired_at = float("inf")
        # The counters of parts whose place a later part has taken.
        self._carried: dict[str, float] = {}

    def update(self, running: list[Part]) -> None:
        if running != self.running:
            self.running = running
            # One that runs on and is not here has been given to another job.
            self.parts = {at: p for at, p in self.parts.items() if p.end_time or p in running}
            for part in running:
                self._adopt(part)
        parts = list(self.parts.values())
        if len(parts) == 1 and not self._carried:
            (part,) = parts
            self.usage, self.start_time, self.fallback = part.usage, part.start_time, part.fallback
        else:
            self.usage = self._sum(parts)
            self.start_time = min(
                self.start_time or parts[0].start_time, *(p.start_time for p in parts)
            )
            self.fallback = NO_RESOURCES.union(*(part.fallback for part in parts))
        # The latest word counts: a job that is seen as it starts may not have its user yet.
        for part in reversed(parts):
            if part.identity.user:
                self.user, self.uid = part.identity.user, part.identity.uid
            part.changed = False
        self.end_time = None if running else max(part.end_time or 0 for part in parts)
        self.final = not running and all(part.final for part in parts)

    def renew(self, part: Part) -> bool:
        """The same, quickly, for the usual job: one part that runs on. False for any other."""
        if len(self.parts) != 1 or self.running != [part] or self._carried:
            return False
        if part.changed:
            self.usage, self.start_time, self.fallback = part.usage, part.start_time, part.fallback
            if part.identity.user:
                self.user, self.uid = part.identity.user, part.identity.uid
            part.changed = False
        return True

    def _adopt(self, part: Part) -> None:
        replaced = self.parts.get(part.place, part)
        if replaced is not part:
            counted = replaced.counted
            for key in COUNTERS.intersection(counted):
                self._carried[key] = self._carried.get(key, 0) + counted[key]
        self.parts[part.place] = part

    def _sum(self, parts: list[Part]) -> Usage:
        """A sum that lacks one running part's share is unknown, not smaller."""
        keys = set(LASTING) & set().union(*(part.usage for part in parts))
        if self.running:
            keys = set(self.running[0].usage).intersection(*(part.usage for part in self.running))
        records = [self._carried, *(part.counted for part in parts)]
        return {key: round(sum(record.get(key, 0) for record in records), 6) for key in keys}


class JobTable:
    def __init__(self) -> None:
        self.linger = 0.0
        self.jobs: dict[JobKey, NodeJob] = {}
        # Told of each part as it stops being one of a job's `running` for having ended.
        self.on_end: Callable[[JobKey, Part, float], None] = lambda key, part, now: None
        # What ran before a reload, until it is known whether it still does.
        self._forgotten: list[tuple[JobKey, Part]] = []

    def update(self, running: Iterable[Part], now: float) -> None:
        groups = self._group(running)
        self._rename_ended(groups, now)
        jobs = self.jobs
        for key, parts in groups.items():
            job = jobs.get(key)
            if job is None:
                job = jobs[key] = NodeJob(key)
            elif len(parts) == 1 and job.renew(parts[0]):
                continue
            elif parts != job.running:
                self._report_ends(job, parts, now)
                if not self._continues(job, parts):
                    job = jobs[key] = NodeJob(key)
            if len(parts) > 1 or parts[0].changed or parts != job.running:
                job.update(parts)
        for key in jobs.keys() - groups.keys():
            self._retire(jobs[key], now)

    def forget_running(self) -> None:
        self._forgotten += ((key, p) for key, job in self.jobs.items() for p in job.running)
        self.jobs = {key: job for key, job in self.jobs.items() if not job.running}

    def end_forgotten(self, now: float) -> None:
        """After an update with every part there is: those that were not found again have ended."""
        if self._forgotten:
            forgotten, self._forgotten = self._forgotten, []
            found = {
                (key, part.place, part.incarnation)
                for key, job in self.jobs.items()
                for part in job.parts.values()
            }
            for key, part in forgotten:
                if (key, part.place, part.incarnation) not in found:
                    part.end()
                    self._report_end(key, part, now)

    def had_cgroup(self, processes: Part) -> bool:
        """Whether these are only what outlived the cgroup of a job that has ended."""
        job = self.jobs.get(processes.key)
        return job is not None and any(
            part.incarnation and part.end_time and part.end_time >= processes.start_time
            for part in job.parts.values()
        )

    def _group(self, running: Iterable[Part]) -> dict[JobKey, list[Part]]:
        groups: dict[JobKey, list[Part]] = {}
        doubtful = []
        for part in running:
            if part.identity.forgeable:
                doubtful.append(part)
            else:
                groups.setdefault(part.key, []).append(part)
        # An id that the owner could have written never displaces another job, running or ended.
        for part in doubtful:
            holder = self.jobs.get(part.key)
            taken = part.key in groups
            if holder and holder.parts.get(part.place) is not part:
                part.is_impostor |= any(it.end_time is None for it in holder.running)
                # An evicted job may come back while its last run is still shown.
                is_rerun = holder.user is not None and holder.user == part.identity.user
                taken |= part.is_impostor or not is_rerun
            part.is_impostor |= part.key in groups
            groups.setdefault(part.unnamed_key if taken else part.key, []).append(part)
        return groups

    def _rename_ended(self, running: Collection[JobKey], now: float) -> None:
        """Those whose ids became known only as they ended."""
        ended = [job for job in self.jobs.values() if job.running and job.running[0].end_time]
        for job in ended:
            part = job.running[0]
            if len(job.running) == 1 and part.key != job.key and part.identity.is_complete:
                del self.jobs[job.key]
                holder = self.jobs.get(part.key)
                if part.key in running or (holder and holder.running):
                    self._report_end(part.key, part, now)
                else:
                    self.jobs[part.key] = NodeJob(part.key)
                    self.jobs[part.key].update([part])

    @staticmethod
    def _continues(job: NodeJob, parts: list[Part]) -> bool:
        """With none of its parts left, the same id is a new run."""
        return any(job.parts.get(part.place) is part for part in parts)

    def _report_ends(self, job: NodeJob, staying: Collection[Part], now: float) -> None:
        for part in job.running:
            # One that leaves without having ended goes on under another name, or in a cgroup.
            if part.end_time is not None and part not in staying:
                self._report_end(job.key, part, now)

    def _report_end(self, key: JobKey, part: Part, now: float) -> None:
        if part.read_at is not None:
            part.read_at = min(part.read_at, now)
        self.on_end(key, part, now)

    def _retire(self, job: NodeJob, now: float) -> None:
        if job.running:
            self._report_ends(job, (), now)
            if any(part.end_time is None for part in job.running):
                # It goes on under another name, now that its id is known.
                del self.jobs[job.key]
                return
            job.update([])
            job.retired_at = now
        if now >= job.retired_at + self.linger:
            del self.jobs[job.key]
