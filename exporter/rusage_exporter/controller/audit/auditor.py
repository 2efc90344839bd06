"""Reads the accounting within a budget, finds each job's record in it, and counts the verdicts."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from rusage_exporter import schedulers
from rusage_exporter.config.settings import Settings
from rusage_exporter.controller import metrics
from rusage_exporter.controller.audit import mismatches
from rusage_exporter.controller.audit.verdicts import Review, observe
from rusage_exporter.controller.feed import Feed, refresh
from rusage_exporter.controller.polling.poll import Poll
from rusage_exporter.controller.totals.audit_record import AUDITED, UNDECIDED, VERDICTS
from rusage_exporter.controller.totals.job import Job
from rusage_exporter.controller.totals.ledger import RECENT_SECONDS
from rusage_exporter.controller.totals.part import START_SLACK
from rusage_exporter.resources import JobKey
from rusage_exporter.schedulers.client import AccountedUsage, Accounting, Client
from rusage_exporter.schedulers.reports import ReportReader, Reports, add_up
from rusage_exporter.schedulers.scheduler import AccountingPolicy
from rusage_exporter.state import State
from rusage_exporter.web.exposition import Sample

_REPORTS = AccountingPolicy(grace=300, sampling=300, records_every_run=False)
# Killing a job takes Slurm up to 90 s by default.
_SETTLE_SECONDS = 120.0


class Auditor:
    def __init__(self, settings: Settings, state: State, clients: Mapping[str, Client]) -> None:
        self._grace = settings.audit_grace
        self._policies = {name: schedulers.askable()[name].remote.policy for name in clients}
        self._readers = {
            n: state.keep(AccountingReader, p, per=n) for n, p in self._policies.items()
        }
        self._accounting = {
            name: Feed(
                client.accounting_source,
                partial(self._readers[name].read, client),
                state,
                settings.audit_interval,
            )
            for name, client in clients.items()
        }
        self._reports: Feed[Reports] | None = None
        self.feeds: list[Feed[Any]] = list(self._accounting.values())
        # Those to refresh before the nodes are polled.
        self.early_feeds: list[Feed[Any]] = []
        origin = (settings.reports_file, settings.reports_command)
        if any(origin):
            reader = ReportReader(settings, settings.command_timeout)
            self._reports = Feed("reports", reader.read, state, per=origin)
            self.feeds.append(self._reports)
            self.early_feeds.append(self._reports)
        self._reports_before_poll: Reports | None = None
        # The schedulers that these reports have named.
        self._reporting: set[str] = state.keep(set, per=(Auditor, origin))

    def note_reports(self) -> None:
        """Call before polling the nodes, so that no record is newer than what it is set against."""
        self._reports_before_poll = self._reports.latest if self._reports else None
        if self._reports_before_poll is not None:
            self._reporting.update(key.scheduler for key in self._reports_before_poll.lines)

    def _has_accounting(self, scheduler: str) -> bool:
        """Reports speak for the schedulers that they name. While they name none, for any."""
        named = not self._reporting or scheduler.lower() in self._reporting
        return scheduler in self._accounting or (self._reports is not None and named)

    def read_accounting(self, jobs: Sequence[Job], poll: Poll, patience: float | None) -> None:
        """Call once the poll has shown which jobs have ended. The budget may put it off."""
        ended = (
            job for job in jobs if job.run.end_time and job.is_recent(poll.uptime, RECENT_SECONDS)
        )
        awaited = [job for job in ended if not _is_closed(job)]
        for name, reader in self._readers.items():
            reader.wait_for(job for job in awaited if job.key.scheduler == name)
        refresh(self._accounting.values(), patience)

    def review(self, jobs: Sequence[Job], poll: Poll) -> list[Sample]:
        counts: Counter[tuple[str, str, str]] = Counter()
        audited = set(self._accounting)
        for job in jobs:
            scheduler = job.key.scheduler
            if self._has_accounting(scheduler) and job.is_recent(poll.uptime, RECENT_SECONDS):
                audited.add(scheduler)
                self._review(job, poll)
                for resource, verdict in job.run.audit.verdicts.items():
                    counts[scheduler, resource, verdict] += 1
        samples: list[Sample] = [
            (metrics.VERDICTS, {"scheduler": s, "resource": r, "verdict": v}, counts[s, r, v])
            for s in sorted(audited)
            for r in AUDITED
            for v in VERDICTS
        ]
        settle = _SETTLE_SECONDS if self._grace is None else min(self._grace, _SETTLE_SECONDS)
        return [*samples, *mismatches.count(jobs, poll, settle), *self._unknown_names()]

    def _unknown_names(self) -> Iterator[Sample]:
        for (scheduler, name), count in (self._reports_before_poll or Reports()).unknown.items():
            yield metrics.UNKNOWN_RESOURCES, {"scheduler": scheduler, "name": name}, count

    def _review(self, job: Job, poll: Poll) -> None:
        run, record = job.run, job.run.audit
        policy = self._policies.get(job.key.scheduler, _REPORTS)
        grace = policy.grace if self._grace is None else self._grace
        has_history = observe(job, poll.time, grace)
        accounted = self._find_accounted(job, poll, policy, grace)
        if run.end_time is not None and (
            accounted is None or (record.verdicts_final and accounted == record.accounted)
        ):
            return  # what was known of it at its end still holds
        if accounted is not None and accounted.final and record.closed_at is None:
            record.closed_at = poll.time
        old_enough = run.began is not None and poll.time - run.began >= grace
        verdicts = UNDECIDED
        if accounted is not None:
            review = Review(job, poll.time, grace, policy.sampling, has_history=has_history)
            verdicts = review.verdicts(accounted)
        record.verdicts = verdicts if old_enough else UNDECIDED
        record.verdicts_final, job.unsaved = job.settled and old_enough, True
        record.accounted = accounted
        record.has_recorded_memory |= bool(accounted and accounted.memory)

    def _reported(self, job: Job) -> AccountedUsage | None:
        reports, record = self._reports_before_poll, job.run.audit
        if reports is None or reports.failures:
            return None
        if (lines := reports.lines_of(job.key)) != record.lines:
            record.lines, job.unsaved = lines, True
        own = {h: line for h, line in record.lines.items() if record.earlier_lines.get(h) != line}
        # A scheduler may well drop a job's line when the job ends.
        return add_up(own) if own or job.run.end_time is None else None

    def _find_accounted(
        self, job: Job, poll: Poll, policy: AccountingPolicy, grace: float
    ) -> AccountedUsage | None:
        """None if the scheduler has not spoken. An empty record if it has, and lacks the job."""
        key, run = job.key, job.run
        accounting = (
            self._accounting[key.scheduler].latest if key.scheduler in self._accounting else None
        )
        closed = accounting.jobs.get(key) if accounting and run.end_time is not None else None
        if closed is not None and closed.final and _is_about(closed, job):
            return closed
        if _is_closed(job):
            return run.audit.accounted
        reported = self._reported(job)
        if key.scheduler not in self._accounting or (reported and run.end_time is not None):
            return reported
        if run.end_time is None:
            listing = poll.listings.get(key.scheduler)
            listed = listing.jobs.get(key) if listing else None
            return listed.accounted if listed else None
        if (
            not accounting
            or not policy.records_every_run
            or closed
            or accounting.skipped
            or accounting.failures
        ):
            return None
        is_overdue = key in accounting.asked_for and run.end_time <= accounting.asked_at - grace
        return _ABSENT if is_overdue else None


_ABSENT = AccountedUsage(final=True)


def _is_closed(job: Job) -> bool:
    accounted = job.run.audit.accounted
    return accounted is not None and accounted.final and accounted != _ABSENT


def _is_about(accounted: AccountedUsage, job: Job) -> bool:
    """A requeued job's earlier run is in the accounting under the same id."""
    run = job.run
    if accounted.start_time is None or run.end_time is None:
        return True
    if run.listed is not None and run.listed.start_time is not None:
        return abs(accounted.start_time - run.listed.start_time) <= START_SLACK
    return accounted.start_time <= run.end_time + START_SLACK


# Each reading goes back this far before the last, for records that came late. A start that only
# a node knows can be late by as much, after a long prolog.
_OVERLAP_SECONDS = 600


class AccountingReader:
    """Asks a scheduler's accounting for no more than the audit is waiting for."""

    def __init__(self, policy: AccountingPolicy) -> None:
        self._policy = policy
        self._since = 0.0
        self._starts: dict[JobKey, float] = {}

    def wait_for(self, jobs: Iterable[Job]) -> None:
        self._starts = {job.key: job.run.start_time or time.time() for job in jobs}

    def read(self, client: Client) -> Accounting:
        starts, now = self._starts, time.time()
        if self._policy.needs_start:
            since = min(starts.values(), default=now) - _OVERLAP_SECONDS
        else:
            # The clock may have been set back since the last reading.
            since = min(max(self._since, now - RECENT_SECONDS), now - _OVERLAP_SECONDS)
        accounting = client.read_accounting(since, [key.jobid for key in starts])
        accounting.asked_for, accounting.asked_at = frozenset(starts), now
        if not accounting.failures:
            self._since = now - _OVERLAP_SECONDS
        return accounting
