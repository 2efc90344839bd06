"""What is known of one cgroup of a job, or of its one set of processes."""

from __future__ import annotations

import time
from collections.abc import Collection

from rusage_exporter.kernel.limits import Directories
from rusage_exporter.kernel.procfs import Procfs
from rusage_exporter.report import PartReport
from rusage_exporter.schedulers.layout import Identity, JobLayout, Place
from rusage_exporter.usage import (
    COUNTERS,
    CPU_USER,
    CPUS,
    FROM_PROCESSES,
    IO_READ,
    LASTING,
    PRESSURE,
    JobKey,
    Usage,
)
from rusage_exporter.web.exposition import valid_text

# How long slowly changing facts are remembered: tasks, CPUs, and which files exist.
REFRESH_SECONDS = 60
# Shared, since each empty set takes 216 bytes.
NO_RESOURCES: frozenset[str] = frozenset()
ONLY_IO = frozenset({"io"})
# Pressure files are not held open, so a last reading in a hurry goes without them.
_VITAL = LASTING - set(PRESSURE.values())


class Part:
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
        # Set whenever anything above changes, and cleared by its job.
        self.changed = True
        self._last_known: dict[str, float] = {}
        self._io_fell_back = False
        self._process_start: float | None = None
        self._directory_time: float | None = None

    def identify(self, place: Place, procfs: Procfs, directory_time: float | None = None) -> None:
        found = self.layout.identify(place)
        # Processes go before their cgroup does, and what they showed stays true.
        if (self.identity.jobid and not found.jobid) or (
            self.identity.settled and not found.settled
        ):
            found = self.identity
        if found.user is None and found.jobid == self.identity.jobid:
            found = found._replace(user=self.identity.user, uid=self.identity.uid)
        self.identity = found
        if found.jobid:
            self.key = JobKey(self.layout.scheduler, valid_text(found.jobid), found.schedd)
        if self._process_start is None and place.processes:
            self._process_start = procfs.start_time(place.processes[0])
        self._directory_time = self._directory_time or directory_time
        observed = self._process_start or self._directory_time or self.start_time
        self.start_time = found.start_time or observed
        self.changed = True

    def resize(self, cpus: float | None) -> None:
        """A running job can be given other CPUs."""
        if cpus != self.identity.cpus:
            self.identity, self.changed = self.identity._replace(cpus=cpus), True

    def record(self, usage: dict[str, float], fallback: frozenset[str] = NO_RESOURCES) -> None:
        if self.identity.cpus is not None:
            usage[CPUS] = self.identity.cpus
        self._last_known.update(usage)
        self.usage, self.fallback, self.end_time, self.changed = usage, fallback, None, True
        self.final = False
        self._io_fell_back |= "io" in fallback

    def end(self, final_usage: Usage | None = None) -> None:
        if self.end_time is None:
            read = final_usage or {}
            # An earlier sample of one figure must not pass as final along with the others.
            # I/O from /proc is gone with the processes, so final figures may have to go without it.
            vital = _VITAL.difference(FROM_PROCESSES["io"]) if self._io_fell_back else _VITAL
            self.final = CPU_USER in read and self._last_known.keys() & vital <= read.keys()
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

    def report(self, key: JobKey) -> PartReport:
        return PartReport(
            *key,
            identified=self.identity.jobid is not None and key == self.key,
            forgeable=self.identity.forgeable,
            user=self.identity.user,
            place=self.place,
            incarnation=self.incarnation,
            start_time=self.start_time,
            end_time=self.end_time,
            usage=self.usage,
            final=self.final,
        )
