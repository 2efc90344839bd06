"""One job id across polls: which run it is in, and whether that run has ended."""

from __future__ import annotations

from collections.abc import Mapping
from functools import lru_cache

from rusage_exporter.controller import metrics
from rusage_exporter.controller.part_totals import Growth
from rusage_exporter.controller.poll import Poll, Sighting
from rusage_exporter.controller.run import Run
from rusage_exporter.controller.share import START_SLACK, Share, ShareId
from rusage_exporter.controller.statistics import plus
from rusage_exporter.schedulers.listing import ListedJob
from rusage_exporter.usage import JobKey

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
        *("key", "shares", "cpu", "allocated_cpu", "credited", "mentioned_at", "allocated_until"),
        *("run", "info", "ended_at", "let_go", "at_rest", "unsaved"),
    )

    def __init__(self, key: JobKey) -> None:
        self.key = key
        self.shares: dict[ShareId, Share] = {}
        # Counters over all runs, and how much of them each dimension's totals have had.
        self.cpu: float | None = None
        self.allocated_cpu: float | None = None
        self.credited = [0.0] * len(CREDITS)
        self.mentioned_at = 0.0
        self.allocated_until = 0.0
        # Whether it is over, and a poll that does not mention it can change nothing.
        self.at_rest = False
        # Whether it may have changed since it was stored.
        self.unsaved = True
        self.run = Run()
        # The info series' labels, fixed for the run once they are known.
        self.info: Mapping[str, str | None] | None = None
        self.ended_at: float | None = None
        # Whether the scheduler's last answer was that this run is over.
        self.let_go = False

    def _begin_run(self) -> None:
        earlier_lines, self.run = self.run.audit.lines, Run()
        self.run.audit.earlier_lines = earlier_lines
        self.info = self.ended_at = None
        self.let_go = False
        for share in self.shares.values():
            share.totals = None

    @property
    def values(self) -> dict[str, float]:
        return self.run.values()

    def update(self, sightings: Mapping[ShareId, Sighting], poll: Poll) -> bool:
        """Returns whether anything may have changed."""
        listing = poll.listings.get(self.key.scheduler)
        listed = listing.jobs.get(self.key) if listing else None
        if self.at_rest and listed is None and not sightings:
            return False
        sightings = self._believable(sightings, listed or self.run.listed)
        # A line that could not be read may have been this job's.
        answered = listing and self.key.schedd in listing.queues and not listing.skipped
        if listed is not None:
            self._follow_scheduler(listed, sightings)
            self.let_go = not listed.running
        elif answered and self.run.listed is not None:
            self.let_go = True
        # While a scheduler that knows the run is silent, a new cgroup may be just a new step.
        undecided = listed is not None or (self.run.listed is not None and not self.let_go)
        if not undecided and self._restarted_on_nodes(sightings, poll):
            self._begin_run()
            for share in self.shares.values():
                share.outdated = True
        self._absorb(sightings, poll)
        if listed is not None or sightings:
            self.mentioned_at = poll.uptime
        shares = self.current_shares()
        self._set_times(shares, listed, poll)
        self.run.measure(shares, poll, poll.with_nameless_jobs.get(self.key.scheduler, ()))
        self._accrue_allocation(poll)
        if self.info is None:
            self._settle_info(poll)
        self.at_rest = listed is None and not sightings and self._is_over()
        self.unsaved, self.run.audit.is_settled = True, False
        return True

    def _is_over(self) -> bool:
        """Whether neither a scheduler's silence nor a node's hides anything more about it."""
        run = self.run
        return (
            run.end_time is not None
            and (self.let_go or run.listed is None)
            and (run.is_complete or not self.shares)
            and all(share.ended for share in self.shares.values())
        )

    def follow_clock(self, step: float) -> None:
        """The clock has been set forward by so much, and no time has passed by that."""
        self.run.audit.follow_clock(step)
        if self.run.end_time is None and self.run.start_time is not None:
            self.run.clock_shift += step
            self.allocated_until += step
            for share in self.shares.values():
                share.heard_at += step
                share.start_time += step

    def current_shares(self) -> list[Share]:
        return [share for share in self.shares.values() if not share.outdated]

    def is_recent(self, uptime: float, seconds: float) -> bool:
        """Whether it has not ended, or ended less than so long ago."""
        return self.ended_at is None or uptime - self.ended_at < seconds

    def label(self, dimension: str) -> str | None:
        listed: str | None = getattr(self.run.listed, dimension, None)
        if listed is None and dimension == "user":
            users = (share.seen.part.user for share in self.current_shares())
            return next(filter(None, users), None)
        return listed

    def _believable(
        self, sightings: Mapping[ShareId, Sighting], listed: ListedJob | None
    ) -> Mapping[ShareId, Sighting]:
        """An id from a file that users can write must not add their usage to another's job."""
        if not any(sighting.part.forgeable for sighting in sightings.values()):
            return sightings
        alone = len({*sightings, *self.shares}) == 1
        return {
            share_id: sighting
            for share_id, sighting in sightings.items()
            if not sighting.part.forgeable
            or (sighting.part.user == listed.user if listed else alone or share_id in self.shares)
        }

    def _follow_scheduler(self, listed: ListedJob, sightings: Mapping[ShareId, Sighting]) -> None:
        start, run = listed.start_time, self.run
        earlier = run.listed.start_time if run.listed else None
        if start is not None:
            if earlier is not None and start != earlier:
                self._requeue(start - min(_CLOCK_SLACK, abs(start - earlier) / 2), sightings)
            elif run.listed is None and run.end_time is not None and run.end_time < start:
                self._requeue(start, sightings)
        self.run.listed = listed

    def _requeue(self, not_before: float, sightings: Mapping[ShareId, Sighting]) -> None:
        """A node may have reported the new run before the scheduler did, or the old one after."""
        self._begin_run()
        for share_id, share in self.shares.items():
            sighting = sightings.get(share_id)
            goes_on = sighting is not None and not share.is_replaced_by(sighting)
            began = max(share.seen.part.start_time, share.start_time)
            share.outdated = share.ended or not goes_on or began < not_before
            if not share.outdated:
                self.run.add(share, Growth(share.cpu, share.oom_kills, share.gpu_energy))

    def _is_new(self, share_id: ShareId, sighting: Sighting) -> bool:
        return share_id not in self.shares or self.shares[share_id].is_replaced_by(sighting)

    def _restarted_on_nodes(self, sightings: Mapping[ShareId, Sighting], poll: Poll) -> bool:
        """With no scheduler's word: new parts that began after every known one had stopped."""
        if not self.shares:
            return False
        new = {key: sighting for key, sighting in sightings.items() if self._is_new(key, sighting)}
        old = {key: share for key, share in self.shares.items() if not share.outdated}
        if not new or not old:
            return False
        for share_id, share in old.items():
            if share_id in sightings:
                if share_id not in new and sightings[share_id].part.end_time is None:
                    return False
            elif not share.ended and share.seen.node not in poll.reports:
                return False  # its node is silent, and it may well run on
        stopped = max(share.alive_at - share.skew for share in old.values())
        started = min(it.part.start_time - poll.skews.get(it.node, 0) for it in new.values())
        return not new.keys().isdisjoint(old) or started >= stopped - START_SLACK

    def _absorb(self, sightings: Mapping[ShareId, Sighting], poll: Poll) -> None:
        for share_id, sighting in sightings.items():
            skew = poll.skews.get(sighting.node, 0.0)
            share = self.shares.get(share_id)
            if share is None or share.is_replaced_by(sighting):
                totals = share.totals if share else None
                share = self.shares[share_id] = Share(sighting, skew)
                share.totals, share.outdated = totals, self._predates_run(sighting, poll)
            growth = share.advance(sighting, poll.time, skew)
            self.cpu = plus(self.cpu, growth.cpu)
            if not share.outdated:
                self.run.add(share, growth)
        for share_id, share in self.shares.items():
            if share_id not in sightings:
                share.miss(node_answered=share.seen.node in poll.reports)

    def _predates_run(self, sighting: Sighting, poll: Poll) -> bool:
        listed, part = self.run.listed, sighting.part
        if listed is None or listed.start_time is None:
            return False
        # Where clocks disagree, it must be old by each of them.
        start = listed.start_time + min(0, self.run.clock_shift)
        start += min(0, poll.skews.get(sighting.node, 0))
        began_before = part.start_time < start - _CLOCK_SLACK
        if part.end_time is not None:
            return began_before or part.end_time < start
        # It still runs. A wrong clock could explain its age, but not its being on another machine.
        # This is asked for each node of a job, so the walk over all of them comes last.
        if not began_before or not listed.nodes:
            return False
        reports = map(poll.reports.get, listed.nodes)
        return all(report and report.machine != sighting.machine for report in reports)

    def _set_times(self, shares: list[Share], listed: ListedJob | None, poll: Poll) -> None:
        run = self.run
        if run.listed and run.listed.start_time:
            run.start_time = run.listed.start_time
        else:
            starts = [share.start_time - run.clock_shift for share in shares]
            run.start_time = min(filter(None, (run.start_time, *starts)), default=None)
        running = [share for share in shares if not share.ended]
        ended = self.let_go or (listed is None and bool(shares) and not running)
        fresh = any(share.seen.node in poll.fresh for share in running)
        run.alive = not ended and (listed is not None or fresh)
        if not ended:
            run.end_time = self.ended_at = None
        elif run.end_time is None:
            last = poll.time if running or not shares else max(s.end_time for s in shares)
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
        has_user = labels["user"] or poll.hide_users
        if self.run.listed or (has_user and (not is_asked or self.ended_at is not None)):
            self.info = shared_labels(*labels.items())


@lru_cache(maxsize=4096)
def shared_labels(*labels: tuple[str, str | None]) -> Mapping[str, str | None]:
    """One copy for the many jobs of one user, account and partition."""
    return dict(labels)
