"""Puts parts together into jobs, and keeps ended jobs for a while."""

from __future__ import annotations

from collections.abc import Iterable

from rusage_exporter.node.part import NO_RESOURCES, Part
from rusage_exporter.usage import COUNTERS, LASTING, JobKey, Usage


class Job:
    """One run of a job on this machine."""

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
        # Goes up whenever the above may have changed.
        self.revision = 0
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
        self.revision += 1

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
    def __init__(self, linger: float) -> None:
        self.linger = linger
        self.jobs: dict[JobKey, Job] = {}

    def update(self, running: Iterable[Part], now: float) -> None:
        groups = self._group(running)
        jobs = self.jobs
        for key, parts in groups.items():
            job = jobs.get(key)
            if job is None or (parts != job.running and not self._continues(job, parts)):
                job = jobs[key] = Job(key)
            if len(parts) > 1 or parts[0].changed or parts != job.running:
                job.update(parts)
        for key in jobs.keys() - groups.keys():
            self._retire(jobs[key], now)

    def forget_running(self) -> None:
        self.jobs = {key: job for key, job in self.jobs.items() if not job.running}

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
            taken = part.key in groups or (holder and holder.parts.get(part.place) is not part)
            groups.setdefault(part.unnamed_key if taken else part.key, []).append(part)
        return groups

    @staticmethod
    def _continues(job: Job, parts: list[Part]) -> bool:
        """With none of its parts left, the same id is a new run."""
        return any(job.parts.get(part.place) is part for part in parts)

    def _retire(self, job: Job, now: float) -> None:
        if job.running:
            if any(part.end_time is None for part in job.running):
                # It goes on under another name, now that its id is known.
                del self.jobs[job.key]
                return
            job.update([])
            job.retired_at = now
        if now >= job.retired_at + self.linger:
            del self.jobs[job.key]
