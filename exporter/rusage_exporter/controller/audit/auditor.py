"""Fetches the books within a budget, finds each job's claim in them, and counts the verdicts."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from rusage_exporter.controller import metrics
from rusage_exporter.controller.audit import mismatches
from rusage_exporter.controller.audit.books_reader import BooksReader
from rusage_exporter.controller.audit.review import Review, observe
from rusage_exporter.controller.audit.verdicts import RESOURCES, UNDECIDED, VERDICTS
from rusage_exporter.controller.feed import Feed, refresh
from rusage_exporter.controller.job import Job
from rusage_exporter.controller.ledger import RECENT_SECONDS
from rusage_exporter.controller.poll import Poll
from rusage_exporter.controller.share import START_SLACK
from rusage_exporter.schedulers import SCHEDULERS
from rusage_exporter.schedulers.books import Claim, Habits
from rusage_exporter.schedulers.listing import Client
from rusage_exporter.schedulers.reports import ReportReader, Reports, add_up
from rusage_exporter.settings import Settings
from rusage_exporter.web.exposition import Sample

_REPORTS = Habits(grace=300, sampling=300, books_every_run=False)
# Killing a job takes Slurm up to 90 s by default.
_SETTLE_SECONDS = 120.0


class Auditor:
    def __init__(self, settings: Settings, clients: Mapping[str, Client]) -> None:
        self._grace = settings.audit_grace
        self._readers = {n: BooksReader(c, SCHEDULERS[n].habits) for n, c in clients.items()}
        self._books = {
            name: Feed(client.books_source, self._readers[name].read, settings.audit_interval)
            for name, client in clients.items()
        }
        self._reports: Feed[Reports] | None = None
        self.feeds: list[Feed[Any]] = list(self._books.values())
        # Those to refresh before the nodes are polled.
        self.early_feeds: list[Feed[Any]] = []
        if settings.reports_file or settings.reports_command:
            self._reports = Feed("reports", ReportReader(settings, settings.command_timeout).read)
            self.feeds.append(self._reports)
            self.early_feeds.append(self._reports)
        self._reports_before_poll: Reports | None = None
        self._reporting: set[str] = set()

    def note_claims(self) -> None:
        """Call before polling the nodes, so that no claim is newer than what it is set against."""
        self._reports_before_poll = self._reports.latest if self._reports else None
        if self._reports_before_poll is not None:
            self._reporting.update(key.scheduler for key in self._reports_before_poll.lines)

    def _has_books(self, scheduler: str) -> bool:
        """Reports speak for the schedulers that they name. While they name none, for any."""
        named = not self._reporting or scheduler.lower() in self._reporting
        return scheduler in self._books or (self._reports is not None and named)

    def read_books(self, jobs: Sequence[Job], poll: Poll, patience: float | None) -> None:
        """Call once the poll has shown which jobs have ended. The budget may put it off."""
        ended = (
            job for job in jobs if job.run.end_time and job.is_recent(poll.uptime, RECENT_SECONDS)
        )
        awaited = [job for job in ended if not _is_closed(job)]
        for name, reader in self._readers.items():
            reader.wait_for(job for job in awaited if job.key.scheduler == name)
        refresh(self._books.values(), patience)

    def review(self, jobs: Sequence[Job], poll: Poll) -> list[Sample]:
        counts: Counter[tuple[str, str, str]] = Counter()
        audited = set(self._books)
        for job in jobs:
            scheduler = job.key.scheduler
            if self._has_books(scheduler) and job.is_recent(poll.uptime, RECENT_SECONDS):
                audited.add(scheduler)
                self._review(job, poll)
                for resource, verdict in job.run.audit.verdicts.items():
                    counts[scheduler, resource, verdict] += 1
        samples: list[Sample] = [
            (metrics.VERDICTS, {"scheduler": s, "resource": r, "verdict": v}, counts[s, r, v])
            for s in sorted(audited)
            for r in RESOURCES
            for v in VERDICTS
        ]
        settle = _SETTLE_SECONDS if self._grace is None else min(self._grace, _SETTLE_SECONDS)
        return [*samples, *mismatches.count(jobs, poll, settle), *self._unknown_names()]

    def _unknown_names(self) -> Iterator[Sample]:
        for (scheduler, name), count in (self._reports_before_poll or Reports()).unknown.items():
            yield metrics.UNKNOWN_RESOURCES, {"scheduler": scheduler, "name": name}, count

    def _review(self, job: Job, poll: Poll) -> None:
        run, record = job.run, job.run.audit
        asked = job.key.scheduler in self._books
        habits = SCHEDULERS[job.key.scheduler].habits if asked else _REPORTS
        grace = habits.grace if self._grace is None else self._grace
        has_history = observe(job, poll.time, grace)
        claim = self._find_claim(job, poll, habits, grace)
        if run.end_time is not None and (
            claim is None or (record.is_settled and claim == record.claim)
        ):
            return  # what was known of it at its end still holds
        if claim is not None and claim.final and record.closed_at is None:
            record.closed_at = poll.time
        old_enough = run.began is not None and poll.time - run.began >= grace
        verdicts = UNDECIDED
        if claim is not None:
            review = Review(job, poll.time, grace, habits.sampling, has_history=has_history)
            verdicts = review.verdicts(claim)
        record.verdicts = verdicts if old_enough else UNDECIDED
        record.is_settled, job.unsaved = job.at_rest and old_enough, True
        record.claim = claim
        record.has_claimed_memory |= bool(claim and claim.memory)

    def _reported(self, job: Job) -> Claim | None:
        reports, record = self._reports_before_poll, job.run.audit
        if reports is None or reports.failures:
            return None
        if (lines := reports.lines_of(job.key)) != record.lines:
            record.lines, job.unsaved = lines, True
        own = {h: line for h, line in record.lines.items() if record.earlier_lines.get(h) != line}
        # A scheduler may well drop a job's line when the job ends.
        return add_up(own) if own or job.run.end_time is None else None

    def _find_claim(self, job: Job, poll: Poll, habits: Habits, grace: float) -> Claim | None:
        """None if the scheduler has not spoken. An empty claim if it has, and lacks the job."""
        key, run = job.key, job.run
        books = self._books[key.scheduler].latest if key.scheduler in self._books else None
        closed = books.claims.get(key) if books and run.end_time is not None else None
        if closed is not None and closed.final and _is_about(closed, job):
            return closed
        if _is_closed(job):
            return run.audit.claim
        reported = self._reported(job)
        if key.scheduler not in self._books or (reported and run.end_time is not None):
            return reported
        if run.end_time is None:
            listing = poll.listings.get(key.scheduler)
            listed = listing.jobs.get(key) if listing else None
            return listed.claim if listed else None
        if not books or not habits.books_every_run or closed or books.skipped or books.failures:
            return None
        is_overdue = key in books.asked_for and run.end_time <= books.asked_at - grace
        return _ABSENT if is_overdue else None


_ABSENT = Claim(final=True)


def _is_closed(job: Job) -> bool:
    claim = job.run.audit.claim
    return claim is not None and claim.final and claim != _ABSENT


def _is_about(claim: Claim, job: Job) -> bool:
    """A requeued job's earlier run is in the books under the same id."""
    run = job.run
    if claim.start_time is None or run.end_time is None:
        return True
    if run.listed is not None and run.listed.start_time is not None:
        return abs(claim.start_time - run.listed.start_time) <= START_SLACK
    return claim.start_time <= run.end_time + START_SLACK
