"""Every job that the controller knows, brought up to date by each poll."""

from __future__ import annotations

from collections import defaultdict

from rusage_exporter.controller.groups import Groups
from rusage_exporter.controller.job import SILENCE_SECONDS, Job, ShareId
from rusage_exporter.controller.poll import Poll, Sighting
from rusage_exporter.usage import JobKey


class Ledger:
    def __init__(self, linger: float) -> None:
        self._linger = linger
        self._jobs: dict[JobKey, Job] = {}
        self._nameless: dict[str, set[str]] = defaultdict(set)
        self.groups = Groups()
        # Those that run or linger. Others are kept only so that they are not counted twice.
        self.current: list[Job] = []

    def update(self, poll: Poll) -> None:
        sightings = _sightings(poll)
        for nodes in self._nameless.values():
            nodes.difference_update(poll.reports)
        for node, report in poll.reports.items():
            for part in report.parts:
                if not part.identified and part.end_time is None:
                    self._nameless[part.scheduler].add(node)
        poll = poll._replace(with_nameless_jobs=self._nameless)
        listings = [listing for listing in poll.listings.values() if listing is not None]
        running = (key for listing in listings for key, job in listing.jobs.items() if job.running)
        for key in (*sightings, *running):
            if key not in self._jobs:
                self._jobs[key] = Job(key)
        for key, job in self._jobs.items():
            job.update(sightings.get(key, {}), poll)
        unlisted = {name for name, found in poll.listings.items() if not found or found.failures}
        self.groups.update(self._jobs.values(), unlisted)
        self._jobs = {key: job for key, job in self._jobs.items() if self._is_needed(job, poll)}
        self.current = [job for job in self._jobs.values() if self._is_current(job, poll)]

    def busy_nodes(self) -> set[str]:
        """Nodes that may still have something to report, even if they are drained or down."""
        shares = (share for job in self.current for share in job.shares.values())
        return {share.seen.node for share in shares if not share.ended}

    def _is_current(self, job: Job, poll: Poll) -> bool:
        return job.ended_at is None or poll.uptime - job.ended_at < self._linger

    def _is_needed(self, job: Job, poll: Poll) -> bool:
        silence = poll.uptime - job.mentioned_at
        if silence == 0 or (job.ended_at is not None and self._is_current(job, poll)):
            return True
        unconfirmed = any(share.seen.node not in poll.reports for share in job.shares.values())
        return (job.ended_at is None or unconfirmed) and silence < SILENCE_SECONDS


def _sightings(poll: Poll) -> dict[JobKey, dict[ShareId, Sighting]]:
    """A cgroup counts once, however many names or exporters it is reached through."""
    found: dict[JobKey, dict[ShareId, Sighting]] = defaultdict(dict)
    for node, report in poll.reports.items():
        for part in report.parts:
            if part.identified:
                sighting = Sighting(node, report.machine, report.time, report.uptime, part)
                found[part.key].setdefault((report.machine, part.place), sighting)
    return found
