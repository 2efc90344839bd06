"""What is known of one cgroup of a job, or of its one set of processes."""

from __future__ import annotations

import time

from rusage_exporter.kernel.procfs import Procfs
from rusage_exporter.report import PartReport
from rusage_exporter.schedulers.layout import Identity, JobLayout, Place
from rusage_exporter.usage import CPU_USER, CPUS, LASTING, JobKey, Usage

# How long slowly changing facts are remembered: tasks, CPUs, and which files exist.
REFRESH_SECONDS = 60
NO_FALLBACK: frozenset[str] = frozenset()


class Part:
    def __init__(self, layout: JobLayout, name: str, place: str, incarnation: str) -> None:
        self.layout = layout
        self.place = place
        self.incarnation = incarnation
        self.identity = Identity()
        # Its name in series until its id is known, or if it claims another job's id.
        self.unnamed_key = JobKey(layout.scheduler, name)
        self.key = self.unnamed_key
        self.start_time = time.time()
        self.end_time: float | None = None
        self.usage: Usage = {}
        # The resources that come from /proc.
        self.fallback = NO_FALLBACK
        # Whether its last reading was taken after its processes had gone.
        self.final = False
        # Set whenever anything above changes, and cleared by its job.
        self.changed = True
        self._last_known: dict[str, float] = {}
        self._observed_start: float | None = None

    def identify(self, place: Place, procfs: Procfs, directory_time: float | None = None) -> None:
        found = self.layout.identify(place)
        # Processes go before their cgroup does, and what they showed stays true.
        if self.identity.jobid and not found.jobid:
            found = self.identity
        self.identity = found._replace(user=found.user or self._user_if_same_job(found))
        if found.jobid:
            self.key = JobKey(self.layout.scheduler, found.jobid, found.schedd)
        if self._observed_start is None:
            oldest = procfs.start_time(place.processes[0]) if place.processes else None
            self._observed_start = oldest or directory_time or self.start_time
        self.start_time = found.start_time or self._observed_start
        self.changed = True

    def _user_if_same_job(self, found: Identity) -> str | None:
        return self.identity.user if self.identity.jobid == found.jobid else None

    def resize(self, cpus: float | None) -> None:
        """A running job can be given other CPUs."""
        if cpus != self.identity.cpus:
            self.identity, self.changed = self.identity._replace(cpus=cpus), True

    def record(self, usage: dict[str, float], fallback: frozenset[str] = NO_FALLBACK) -> None:
        if self.identity.cpus is not None:
            usage[CPUS] = self.identity.cpus
        self._last_known.update(usage)
        self.usage, self.fallback, self.end_time, self.changed = usage, fallback, None, True
        self.final = False

    def end(self, final_usage: Usage | None = None) -> None:
        if self.end_time is None:
            self._last_known.update(final_usage or {})
            self.usage = {key: value for key, value in self._last_known.items() if key in LASTING}
            self.final = CPU_USER in (final_usage or {})
            self.end_time, self.changed = time.time(), True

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
        )
