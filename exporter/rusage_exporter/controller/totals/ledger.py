"""Every job that the controller knows, brought up to date by each poll."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping

from rusage_exporter.controller.polling.poll import Poll, Sighting
from rusage_exporter.controller.totals.groups import Groups, Series
from rusage_exporter.controller.totals.job import SILENCE_SECONDS, Job
from rusage_exporter.controller.totals.part import PartId
from rusage_exporter.kernel.clock import StepDetector
from rusage_exporter.resources import JobKey

# How long an ended job is kept for the audit, which counts it for this long.
RECENT_SECONDS = 3600
# The two clocks are not read at one instant.
_MIN_CLOCK_STEP = 5.0


class Ledger:
    def __init__(self, linger: float = 0) -> None:
        self.linger = linger
        self._jobs: dict[JobKey, Job] = {}
        self._nameless: dict[str, set[str]] = defaultdict(set)
        self._clock = StepDetector(_MIN_CLOCK_STEP)
        self.groups = Groups()
        # Those that run or linger. Others are kept for the audit, and so as not to count twice.
        self.current: list[Job] = []

    @property
    def jobs(self) -> list[Job]:
        return list(self._jobs.values())

    def restore(self, jobs: Iterable[Job], counters: Mapping[Series, float]) -> None:
        """If the store opens late, its jobs catch up from the nodes' counters."""
        for job in jobs:
            if job.key in self._jobs:
                self.groups.take_back(self._jobs[job.key])
            self._jobs[job.key] = job
        for series, value in counters.items():
            self.groups.counters[series] = value + self.groups.counters.get(series, 0)

    def update(self, poll: Poll) -> Poll:
        """Returns the poll with what the ledger adds to it."""
        sightings = _sightings(poll)
        for scheduler, nodes in list(self._nameless.items()):
            nodes.difference_update(poll.replies)
            if not nodes:
                del self._nameless[scheduler]
        for node, reply in poll.replies.items():
            for part in reply.parts:
                if not part.identified and part.end_time is None:
                    self._nameless[part.scheduler].add(node)
        poll = poll._replace(with_nameless_jobs=self._nameless, clock_step=self._follow_clock(poll))
        listings = [listing for listing in poll.listings.values() if listing is not None]
        running = (key for listing in listings for key, job in listing.jobs.items() if job.running)
        for key in (*sightings, *running):
            if key not in self._jobs:
                self._jobs[key] = Job(key)
        changed = [
            job
            for key, job in self._jobs.items()
            if job.update(_by_part(sightings.pop(key, ())), poll)
        ]
        unlisted = {name for name, found in poll.listings.items() if not found or found.failures}
        self.groups.update(changed, unlisted, with_unnamed=not poll.waits_for_users)
        for key in [key for key, job in self._jobs.items() if not self._is_needed(job, poll)]:
            del self._jobs[key]
        self.current = [
            job for job in self._jobs.values() if job.is_recent(poll.uptime, self.linger)
        ]
        return poll

    def _follow_clock(self, poll: Poll) -> float:
        if step := self._clock.step_at(poll.time, poll.uptime):
            for job in self._jobs.values():
                job.follow_clock(step)
        return step

    def lately_accounted(self, now: float) -> list[Job]:
        """Jobs that no longer linger, and whose final record has not yet had its time."""
        current = set(self.current)
        closed = ((job, job.run.audit.closed_at) for job in self.jobs if job not in current)
        return [job for job, when in closed if when is not None and now - when < self.linger]

    def busy_nodes(self) -> set[str]:
        """Nodes that may still have something to report, even if they are drained or down."""
        parts = (part for job in self._jobs.values() for part in job.parts.values())
        return {part.seen.node for part in parts if not part.ended}

    def _is_needed(self, job: Job, poll: Poll) -> bool:
        silence = poll.uptime - job.mentioned_at
        kept = max(self.linger, RECENT_SECONDS)
        if silence == 0 or (job.ended_at is not None and job.is_recent(poll.uptime, kept)):
            return True
        unconfirmed = any(part.seen.node not in poll.replies for part in job.parts.values())
        return (job.ended_at is None or unconfirmed) and silence < SILENCE_SECONDS


def _sightings(poll: Poll) -> dict[JobKey, list[Sighting]]:
    found: dict[JobKey, list[Sighting]] = defaultdict(list)
    for node, reply in sorted(poll.replies.items()):
        for part in reply.parts:
            if part.identified:
                sighting = Sighting(node, reply.machine, reply.time, reply.uptime, part)
                found[part.key].append(sighting)
    return found


def _by_part(sightings: Iterable[Sighting]) -> dict[PartId, Sighting]:
    """A cgroup counts once, however many names or exporters it is reached through."""
    found: dict[PartId, Sighting] = {}
    for sighting in sightings:
        found.setdefault((sighting.machine, sighting.reading.place), sighting)
    return found
