"""One job id across polls: which run it is in, and whether that run has ended."""

from __future__ import annotations

from collections.abc import Mapping

from rusage_exporter.controller import metrics
from rusage_exporter.controller.poll import Poll, Sighting
from rusage_exporter.controller.run import Run
from rusage_exporter.controller.share import START_SLACK, Growth, Share, ShareId
from rusage_exporter.schedulers.listing import ListedJob
from rusage_exporter.usage import JobKey

# How long a silent node's parts are remembered. If it comes back after that, their CPU time
# is added to the totals by user once more.
SILENCE_SECONDS = 6 * 3600
# How far a node's clock may lag the scheduler's before a new run's part looks like an old one.
_CLOCK_SLACK = 30.0


class Job:
    def __init__(self, key: JobKey) -> None:
        self.key = key
        self.shares: dict[ShareId, Share] = {}
        # Counters over all runs, and how much of them each dimension's totals have had.
        self.lifetime: dict[str, float] = {}
        self.credited: dict[tuple[str, str], float] = {}
        self.mentioned_at = 0.0
        self.allocated_until = 0.0
        self.run = Run()
        self._begin_run()

    def _begin_run(self) -> None:
        earlier_lines, self.run = self.run.audit.lines, Run()
        self.run.audit.earlier_lines = earlier_lines
        # The info series' labels, fixed for the run once they are known.
        self.info: dict[str, str | None] | None = None
        self.ended_at: float | None = None
        self.values: dict[str, float] = {}
        # Whether the scheduler's last answer was that this run is over.
        self.let_go = False

    def update(self, sightings: Mapping[ShareId, Sighting], poll: Poll) -> None:
        listing = poll.listings.get(self.key.scheduler)
        listed = listing.jobs.get(self.key) if listing else None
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
        self.values = self.run.values()
        if self.info is None:
            self._settle_info(is_asked=self.key.scheduler in poll.listings)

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
            share.outdated = share.ended or not goes_on or share.seen.part.start_time < not_before
            if not share.outdated:
                self.run.add(share_id, share, Growth(share.cpu, share.oom_kills))

    def _is_new(self, share_id: ShareId, sighting: Sighting) -> bool:
        return share_id not in self.shares or self.shares[share_id].is_replaced_by(sighting)

    def _restarted_on_nodes(self, sightings: Mapping[ShareId, Sighting], poll: Poll) -> bool:
        """With no scheduler's word: new parts that began after every known one had stopped."""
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
        stopped = max(share.alive_at for share in old.values())
        started = min(sighting.part.start_time for sighting in new.values())
        return not new.keys().isdisjoint(old) or started >= stopped - START_SLACK

    def _absorb(self, sightings: Mapping[ShareId, Sighting], poll: Poll) -> None:
        for share_id, sighting in sightings.items():
            if self._is_new(share_id, sighting):
                self.shares[share_id] = Share(sighting)
                self.shares[share_id].outdated = self._predates_run(sighting, poll)
            share = self.shares[share_id]
            growth = share.advance(sighting, poll.time)
            self._count(metrics.GROUP_CPU, growth.cpu)
            if not share.outdated:
                self.run.add(share_id, share, growth)
        for share_id in self.shares.keys() - sightings.keys():
            share = self.shares[share_id]
            share.miss(node_answered=share.seen.node in poll.reports)

    def _predates_run(self, sighting: Sighting, poll: Poll) -> bool:
        listed, part = self.run.listed, sighting.part
        if listed is None or listed.start_time is None:
            return False
        began_before = part.start_time < listed.start_time - _CLOCK_SLACK
        if part.end_time is not None:
            return began_before or part.end_time < listed.start_time
        # It still runs. A wrong clock could explain its age, but not its being on another machine.
        reports = [poll.reports.get(node) for node in listed.nodes]
        elsewhere = all(report and report.machine != sighting.machine for report in reports)
        return began_before and bool(reports) and elsewhere

    def _set_times(self, shares: list[Share], listed: ListedJob | None, poll: Poll) -> None:
        run = self.run
        starts = [share.seen.part.start_time for share in shares]
        by_nodes = min(filter(None, (run.start_time, *starts)), default=None)
        run.start_time = (run.listed and run.listed.start_time) or by_nodes
        running = [share for share in shares if not share.ended]
        ended = self.let_go or (listed is None and bool(shares) and not running)
        fresh = any(share.seen.node in poll.fresh for share in running)
        run.alive = not ended and (listed is not None or fresh)
        if not ended:
            run.end_time = self.ended_at = None
        elif run.end_time is None:
            last = poll.time if running or not shares else max(s.end_time for s in shares)
            run.end_time, self.ended_at = (listed and listed.end_time) or last, poll.uptime

    def _accrue_allocation(self, poll: Poll) -> None:
        run = self.run
        until = poll.time if run.alive else run.end_time
        if until is not None and run.start_time is not None and run.allocated_cpus:
            since = max(self.allocated_until, run.start_time)
            self._count(metrics.GROUP_ALLOCATED_CPU, max(0, until - since) * run.allocated_cpus)
            self.allocated_until = max(since, until)

    def _count(self, counter: str, gain: float | None) -> None:
        if gain is not None:
            self.lifetime[counter] = self.lifetime.get(counter, 0) + gain

    def _settle_info(self, *, is_asked: bool) -> None:
        """A scheduler that is asked will yet name the account, unless the job is over."""
        labels = {name: self.label(name) for name in metrics.INFO.metric.labels}
        if self.run.listed or (labels["user"] and (not is_asked or self.ended_at is not None)):
            self.info = labels
