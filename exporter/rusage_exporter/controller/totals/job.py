"""One job id across polls: which run it is in, and whether that run has ended."""

from __future__ import annotations

from collections.abc import Mapping
from functools import lru_cache

from rusage_exporter.controller import metrics
from rusage_exporter.controller.polling.poll import Poll, Sighting
from rusage_exporter.controller.totals.folds import plus
from rusage_exporter.controller.totals.part import START_SLACK, Gains, PartHistory, PartId
from rusage_exporter.controller.totals.run import Run
from rusage_exporter.resources import JobKey
from rusage_exporter.schedulers.client import ListedJob

# How long a silent node's parts are remembered. If it comes back after that, their CPU time
# is added to the totals by user once more.
SILENCE_SECONDS = 6 * 3600
# How far a node's clock may lag the scheduler's before a new run's part looks like an old one.
_CLOCK_SLACK = 30.0
# The attribute of a job that each counter of the groups is the sum of.
LIFETIME = {metrics.GROUP_CPU: "cpu", metrics.GROUP_ALLOCATED_CPU: "allocated_cpu"}
# What each place in `Job.credited` is for. A dict for each job would take three times the memory.
CREDITS = [(by, suffix) for by in metrics.DIMENSIONS for suffix in metrics.GROUP_COUNTERS]


class Job:
    __slots__ = (
        *("key", "parts", "cpu", "allocated_cpu", "credited", "mentioned_at", "allocated_until"),
        *("run", "info", "ended_at", "released", "settled", "unsaved"),
    )

    def __init__(self, key: JobKey) -> None:
        self.key = key
        self.parts: dict[PartId, PartHistory] = {}
        # Counters over all runs, and how much of them each dimension's totals have had.
        self.cpu: float | None = None
        self.allocated_cpu: float | None = None
        self.credited = [0.0] * len(CREDITS)
        self.mentioned_at = 0.0
        self.allocated_until = 0.0
        # Whether it is over, and a poll that does not mention it can change nothing.
        self.settled = False
        # Whether it may have changed since it was stored.
        self.unsaved = True
        self.run = Run()
        # The info series' labels, fixed for the run once they are known.
        self.info: Mapping[str, str | None] | None = None
        self.ended_at: float | None = None
        # Whether the scheduler's last answer was that this run is over.
        self.released = False

    def _begin_run(self) -> None:
        earlier_lines, self.run = self.run.audit.lines, Run()
        self.run.audit.earlier_lines = earlier_lines
        self.info = self.ended_at = None
        self.released = False
        for part in self.parts.values():
            part.totals = None

    @property
    def values(self) -> dict[str, float]:
        return self.run.values()

    def update(self, sightings: Mapping[PartId, Sighting], poll: Poll) -> bool:
        """Returns whether anything may have changed."""
        listing = poll.listings.get(self.key.scheduler)
        listed = listing.jobs.get(self.key) if listing else None
        if self.settled and listed is None and not sightings:
            return False
        sightings = self._believable(sightings, listed or self.run.listed)
        # A line that could not be read may have been this job's.
        answered = listing and self.key.schedd in listing.queues and not listing.skipped
        if listed is not None:
            self._follow_scheduler(listed, sightings)
            self.released = not listed.running
        elif answered and self.run.listed is not None:
            self.released = True
        # While a scheduler that knows the run is silent, a new cgroup may be just a new step.
        undecided = listed is not None or (self.run.listed is not None and not self.released)
        if not undecided and self._restarted_on_nodes(sightings, poll):
            self._begin_run()
            for part in self.parts.values():
                part.outdated = True
        self._absorb(sightings, poll)
        if listed is not None or sightings:
            self.mentioned_at = poll.uptime
        parts = self.current_parts()
        self._set_times(parts, listed, poll)
        self.run.measure(parts, poll, poll.with_nameless_jobs.get(self.key.scheduler, ()))
        self._accrue_allocation(poll)
        if self.info is None:
            self._settle_info(poll)
        self.settled = listed is None and not sightings and self._is_over()
        self.unsaved, self.run.audit.verdicts_final = True, False
        return True

    def _is_over(self) -> bool:
        """Whether neither a scheduler's silence nor a node's hides anything more about it."""
        run = self.run
        return (
            run.end_time is not None
            and (self.released or run.listed is None)
            and (run.is_complete or not self.parts)
            and all(part.ended for part in self.parts.values())
        )

    def follow_clock(self, step: float) -> None:
        """The clock has been set forward by so much, and no time has passed by that."""
        self.run.audit.follow_clock(step)
        if self.run.end_time is None and self.run.start_time is not None:
            self.run.clock_shift += step
            self.allocated_until += step
            for part in self.parts.values():
                part.heard_at += step
                part.start_time += step

    def current_parts(self) -> list[PartHistory]:
        return [part for part in self.parts.values() if not part.outdated]

    def is_recent(self, uptime: float, seconds: float) -> bool:
        """Whether it has not ended, or ended less than so long ago."""
        return self.ended_at is None or uptime - self.ended_at < seconds

    def label(self, dimension: str) -> str | None:
        listed: str | None = getattr(self.run.listed, dimension, None)
        if listed is None and dimension == "user":
            users = (part.seen.reading.user for part in self.current_parts())
            return next(filter(None, users), None)
        return listed

    def _believable(
        self, sightings: Mapping[PartId, Sighting], listed: ListedJob | None
    ) -> Mapping[PartId, Sighting]:
        """An id from a file that users can write must not add their usage to another's job."""
        if not any(sighting.reading.forgeable for sighting in sightings.values()):
            return sightings
        alone = len({*sightings, *self.parts}) == 1
        return {
            part_id: sighting
            for part_id, sighting in sightings.items()
            if not sighting.reading.forgeable
            or (sighting.reading.user == listed.user if listed else alone or part_id in self.parts)
        }

    def _follow_scheduler(self, listed: ListedJob, sightings: Mapping[PartId, Sighting]) -> None:
        start, run = listed.start_time, self.run
        earlier = run.listed.start_time if run.listed else None
        if start is not None:
            if earlier is not None and start != earlier:
                self._requeue(start - min(_CLOCK_SLACK, abs(start - earlier) / 2), sightings)
            elif run.listed is None and run.end_time is not None and run.end_time < start:
                self._requeue(start, sightings)
        self.run.listed = listed

    def _requeue(self, not_before: float, sightings: Mapping[PartId, Sighting]) -> None:
        """A node may have reported the new run before the scheduler did, or the old one after."""
        self._begin_run()
        for part_id, part in self.parts.items():
            sighting = sightings.get(part_id)
            goes_on = sighting is not None and not part.is_replaced_by(sighting)
            began = max(part.seen.reading.start_time, part.start_time)
            part.outdated = part.ended or not goes_on or began < not_before
            if not part.outdated:
                self.run.add(part, Gains(part.cpu, part.oom_kills, part.gpu_energy))

    def _is_new(self, part_id: PartId, sighting: Sighting) -> bool:
        return part_id not in self.parts or self.parts[part_id].is_replaced_by(sighting)

    def _restarted_on_nodes(self, sightings: Mapping[PartId, Sighting], poll: Poll) -> bool:
        """With no scheduler's word: new parts that began after every known one had stopped."""
        if not self.parts:
            return False
        new = {key: sighting for key, sighting in sightings.items() if self._is_new(key, sighting)}
        old = {key: part for key, part in self.parts.items() if not part.outdated}
        if not new or not old:
            return False
        for part_id, part in old.items():
            if part_id in sightings:
                if part_id not in new and sightings[part_id].reading.end_time is None:
                    return False
            elif not part.ended and part.seen.node not in poll.replies:
                return False  # its node is silent, and it may well run on
        stopped = max(part.alive_at - part.skew for part in old.values())
        started = min(it.reading.start_time - poll.skews.get(it.node, 0) for it in new.values())
        return not new.keys().isdisjoint(old) or started >= stopped - START_SLACK

    def _absorb(self, sightings: Mapping[PartId, Sighting], poll: Poll) -> None:
        for part_id, sighting in sightings.items():
            skew = poll.skews.get(sighting.node, 0.0)
            part = self.parts.get(part_id)
            if part is None or part.is_replaced_by(sighting):
                totals = part.totals if part else None
                part = self.parts[part_id] = PartHistory(sighting, skew)
                part.totals, part.outdated = totals, self._predates_run(sighting, poll)
            gains = part.advance(sighting, poll.time, skew)
            self.cpu = plus(self.cpu, gains.cpu)
            if not part.outdated:
                self.run.add(part, gains)
        for part_id, part in self.parts.items():
            if part_id not in sightings:
                part.miss(node_answered=part.seen.node in poll.replies)

    def _predates_run(self, sighting: Sighting, poll: Poll) -> bool:
        listed, reading = self.run.listed, sighting.reading
        if listed is None or listed.start_time is None:
            return False
        # Where clocks disagree, it must be old by each of them.
        start = listed.start_time + min(0, self.run.clock_shift)
        start += min(0, poll.skews.get(sighting.node, 0))
        began_before = reading.start_time < start - _CLOCK_SLACK
        if reading.end_time is not None:
            return began_before or reading.end_time < start
        # It still runs. A wrong clock could explain its age, but not its being on another machine.
        # This is asked for each node of a job, so the walk over all of them comes last.
        if not began_before or not listed.nodes:
            return False
        replies = map(poll.replies.get, listed.nodes)
        return all(reply and reply.machine != sighting.machine for reply in replies)

    def _set_times(self, parts: list[PartHistory], listed: ListedJob | None, poll: Poll) -> None:
        run = self.run
        if run.listed and run.listed.start_time:
            run.start_time = run.listed.start_time
        else:
            starts = [part.start_time - run.clock_shift for part in parts]
            run.start_time = min(filter(None, (run.start_time, *starts)), default=None)
        running = [part for part in parts if not part.ended]
        ended = self.released or (listed is None and bool(parts) and not running)
        fresh = any(part.seen.node in poll.fresh for part in running)
        run.alive = not ended and (listed is not None or fresh)
        if not ended:
            run.end_time = self.ended_at = None
        elif run.end_time is None:
            last = poll.time if running or not parts else max(s.end_time for s in parts)
            run.end_time, self.ended_at = (listed and listed.end_time) or last, poll.uptime
            # An end that fits the clock as it was, was read from a clock that had not been set.
            if abs(run.end_time + run.clock_shift - poll.time) < abs(run.end_time - poll.time):
                self.allocated_until -= run.clock_shift
                run.clock_shift = 0.0

    def _accrue_allocation(self, poll: Poll) -> None:
        run = self.run
        until = poll.time if run.alive else run.end_time
        if until is not None and run.began is not None and run.allocated_cpus:
            since = max(self.allocated_until, run.began)
            gain = max(0, until - since) * run.allocated_cpus
            self.allocated_cpu = plus(self.allocated_cpu, gain)
            self.allocated_until = max(since, until)

    def _settle_info(self, poll: Poll) -> None:
        """A scheduler that is asked will yet name the account, unless the job is over."""
        labels = {name: self.label(name) for name in metrics.INFO.metric.labels}
        is_asked = self.key.scheduler in poll.listings
        has_user = labels["user"] or not poll.waits_for_users
        if self.run.listed or (has_user and (not is_asked or self.ended_at is not None)):
            self.info = shared_labels(*labels.items())


@lru_cache(maxsize=4096)
def shared_labels(*labels: tuple[str, str | None]) -> Mapping[str, str | None]:
    """One copy for the many jobs of one user, account and partition."""
    return dict(labels)
