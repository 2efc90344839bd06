"""Reads the accounting within a budget, finds each job's record in it, and counts the verdicts."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from functools import partial
from typing import Any

from rusage_exporter import schedulers
from rusage_exporter.config.settings import Settings
from rusage_exporter.controller import metrics
from rusage_exporter.controller.audit import mismatches
from rusage_exporter.controller.audit.mismatches import LEFTOVER
from rusage_exporter.controller.audit.reader import AccountingReader
from rusage_exporter.controller.audit.verdicts import Review, observe
from rusage_exporter.controller.feed import Feed, refresh
from rusage_exporter.controller.polling.poll import Poll
from rusage_exporter.controller.restrictions import Withheld
from rusage_exporter.controller.totals.audit_record import (
    AGREES,
    AUDITED,
    MISSING,
    PENDING,
    UNDECIDED,
    VERDICTS,
    by_resource,
)
from rusage_exporter.controller.totals.ledger import RECENT_SECONDS, Ledger
from rusage_exporter.controller.totals.run import Run
from rusage_exporter.schedulers.client import JOBS, RECORDS, AccountedUsage, Accounting, Client
from rusage_exporter.schedulers.reports import ReportReader, Reports, add_up
from rusage_exporter.schedulers.scheduler import AccountingPolicy
from rusage_exporter.state import State
from rusage_exporter.web.exposition import Sample

_REPORTS = AccountingPolicy(grace=300, sampling=300, records_every_run=False)
# Killing a job takes Slurm up to 90 s by default.
_SLACK_SECONDS = 120.0
# The scheduler has answered, and lacks the run.
_ABSENT = AccountedUsage(final=True)


class Auditor:
    def __init__(self, settings: Settings, state: State, clients: Mapping[str, Client]) -> None:
        self._grace = settings.audit_grace
        self._policies = {name: schedulers.askable()[name].remote.policy for name in clients}
        self._readers = {
            n: state.keep(AccountingReader, p, per=n) for n, p in self._policies.items()
        }
        self._withheld = {name: state.keep(Withheld, per=name) for name in clients}
        self._feeds = {
            name: Feed(
                client.accounting_source,
                partial(self._readers[name].read, client),
                state,
                settings.audit_interval,
            )
            for name, client in clients.items()
        }
        # Those of the schedulers that keep an accounting, as of the last review.
        self._accounting = self._feeds
        self._reports: Feed[Reports] | None = None
        self.feeds: list[Feed[Any]] = list(self._feeds.values())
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
        """Reports audit only the schedulers that appear in them, or any while none does."""
        named = not self._reporting or scheduler.lower() in self._reporting
        return scheduler in self._accounting or (self._reports is not None and named)

    def read_accounting(self, ledger: Ledger, poll: Poll, patience: float | None) -> None:
        """Call once the poll has shown which runs have ended. The budget may put it off."""
        awaited = [run for run in ledger.runs if run.end_time and not run.audit.is_closed]
        for name, reader in self._readers.items():
            began = ledger.began_at or poll.time
            reader.wait_for(
                (run for run in awaited if run.key.scheduler == name),
                max(ledger.accounted_until.get(name, 0), began),
                has_worked=name in ledger.accounted_until,
            )
        # A slow answer that came since the last poll must be taken before the next replaces it.
        refresh([it for it in self._feeds.values() if not (it.latest and it.latest.runs)], patience)

    def answers(self) -> dict[str, Accounting | None]:
        return {name: feed.latest for name, feed in self._feeds.items()}

    def review(self, ledger: Ledger, poll: Poll) -> list[Sample]:
        """Hands the accounting to the ledger, and judges each open run by it."""
        answers = self.answers()
        self._accounting = {n: it for n, it in self._feeds.items() if not self._readers[n].is_off}
        for name, answer in answers.items():
            if answer is not None:
                ledger.take_accounting(name, answer, poll)
        names = {key.scheduler for key in ledger.jobs} | {key[1] for key in ledger.verdicts}
        audited = {*self._accounting, *filter(self._has_accounting, names)}
        excused = {name: it for name, it in self._withheld.items() if it.has_excuses}
        pairs: Counter[tuple[str, ...]] = Counter()
        for (minute, scheduler, *settled), count in ledger.verdicts.items():
            withheld = excused.get(scheduler)
            counted: Collection[str] = (
                withheld.excuse(settled, minute * 60) if withheld else settled
            )
            pairs[(scheduler, *counted)] += count
        for key, job in ledger.jobs.items():
            withheld = excused.get(key.scheduler)
            for run in job.runs:
                if key.scheduler not in audited:
                    run.audit.is_awaited = run.audit.is_unanswered = False
                    continue
                self._review(run, poll, answers.get(key.scheduler), is_latest=run is job.runs[-1])
                if (run.noticed_at or poll.time) > poll.time - RECENT_SECONDS:
                    counted = _excused(run, withheld) if withheld else run.audit.verdicts.values()
                    pairs[(key.scheduler, *counted)] += 1
        counts: Counter[tuple[str, str, str]] = Counter()
        for (scheduler, *verdicts), count in pairs.items():
            for resource, verdict in zip(AUDITED, verdicts):
                counts[scheduler, resource, verdict] += count
        samples: list[Sample] = [
            (metrics.VERDICTS, {"scheduler": s, "resource": r, "verdict": v}, counts[s, r, v])
            for s in sorted(audited)
            for r in AUDITED
            for v in VERDICTS
        ]
        slack = _SLACK_SECONDS if self._grace is None else min(self._grace, _SLACK_SECONDS)
        unlisted = [name for name, it in self._withheld.items() if it.hides(JOBS)]
        found = list(mismatches.count(ledger.jobs.values(), poll, slack, unlisted))
        self._note_symptoms(ledger, counts, found)
        return [*samples, *found, *self._unknown_names()]

    def _note_symptoms(
        self, ledger: Ledger, counts: Mapping[tuple[str, str, str], int], found: list[Sample]
    ) -> None:
        leftover = {
            labels["scheduler"] for _, labels, n in found if n and labels["kind"] == LEFTOVER
        }
        for name, withheld in self._withheld.items():
            verdicts = {key[2] for key, count in counts.items() if count and key[0] == name}
            withheld.is_suspected = name in leftover or bool(verdicts - {AGREES, PENDING})
            withheld.has_only_absences = (
                (withheld.has_only_absences or MISSING in verdicts)
                and name in self._accounting
                and not (self._readers[name].has_records or name in ledger.accounted_until)
            )

    def _unknown_names(self) -> Iterator[Sample]:
        for (scheduler, name), count in (self._reports_before_poll or Reports()).unknown.items():
            yield metrics.UNKNOWN_RESOURCES, {"scheduler": scheduler, "name": name}, count

    def _review(self, run: Run, poll: Poll, answer: Accounting | None, *, is_latest: bool) -> None:
        record, policy = run.audit, _REPORTS
        if run.key.scheduler in self._accounting:
            policy = self._policies[run.key.scheduler]
        grace = policy.grace if self._grace is None else self._grace
        has_history = observe(run, poll.time, grace)
        reported = self._reported(run) if self._reports and is_latest else None
        if run.end_time is None:
            record.is_awaited = record.is_unanswered = False
            accounted = reported
            if run.key.scheduler in self._accounting:
                is_listed = run.listed_at == poll.time
                accounted = run.listed.accounted if run.listed and is_listed else None
        else:
            accounted = self._last_word(run, poll, answer, reported, grace, is_latest=is_latest)
            if accounted is None:
                return  # what was known of it at its end still holds
        if accounted is not None and accounted.final and record.closed_at is None:
            record.closed_at = poll.time
        verdicts = UNDECIDED
        if accounted is not None:
            review = Review(run, poll.time, grace, policy.sampling, has_history=has_history)
            verdicts = review.verdicts(accounted)
        # A final record is not late, however young the run.
        if not record.is_closed and poll.time - run.began < grace:
            verdicts = UNDECIDED
        record.verdicts, record.accounted = verdicts, accounted
        record.has_recorded_memory |= bool(accounted and accounted.memory)

    def _reported(self, run: Run) -> AccountedUsage | None:
        reports, record = self._reports_before_poll, run.audit
        if reports is None or reports.failures:
            return None
        record.lines = reports.lines_of(run.key)
        own = {h: line for h, line in record.lines.items() if record.earlier_lines.get(h) != line}
        # A scheduler may well drop a job's line when the job ends.
        return add_up(own) if own or run.end_time is None else None

    def _last_word(
        self,
        run: Run,
        poll: Poll,
        answer: Accounting | None,
        reported: AccountedUsage | None,
        grace: float,
        *,
        is_latest: bool,
    ) -> AccountedUsage | None:
        """For an ended run. Also notes whether the ledger should keep it open for more."""
        record, noticed_at = run.audit, run.noticed_at or poll.time
        record.is_awaited = record.is_unanswered = False
        if record.closing is not None or record.will_stay_open:
            return record.closing
        if run.key.scheduler not in self._accounting:
            has_line = reported is not None or record.accounted not in (None, AccountedUsage())
            record.is_awaited = is_latest and (not has_line or poll.time - noticed_at < grace)
            return reported
        policy = self._policies[run.key.scheduler]
        wait = grace if policy.records_every_run else min(grace, _SLACK_SECONDS)
        is_absent = (
            answer is not None
            and not (answer.skipped or answer.failures)
            and run.key in answer.asked_for
            and run.known_until(poll.time) <= poll.time_of(answer) - wait
        )
        record.is_unanswered = not (is_absent or record.is_recorded)
        # A hook's line is judged once the run is a grace old.
        is_young = reported is not None and poll.time - run.began < grace
        is_due = policy.records_every_run and not self._withheld[run.key.scheduler].hides(RECORDS)
        record.is_awaited = is_due or not is_absent or is_young
        if reported is None and is_due and is_absent and not record.is_named:
            return _ABSENT
        return reported


def _excused(run: Run, withheld: Withheld) -> Collection[str]:
    verdicts = withheld.excuse(run.audit.verdicts.values(), run.began)
    # Once the setting has gone, a settled run's verdict would count as it stands.
    if not withheld.current:
        run.audit.verdicts = by_resource(*verdicts)
    return verdicts
