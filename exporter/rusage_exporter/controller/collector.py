"""One poll from end to end: the schedulers, the nodes, the totals, the audit, the store."""

from __future__ import annotations

import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from itertools import chain
from typing import Any

from rusage_exporter import schedulers
from rusage_exporter.config.settings import Settings
from rusage_exporter.config.values import Address
from rusage_exporter.controller import feed, lookup, metrics
from rusage_exporter.controller.audit.auditor import Auditor
from rusage_exporter.controller.garbage import GarbageCollection
from rusage_exporter.controller.history.store import Store
from rusage_exporter.controller.listing.query import Query
from rusage_exporter.controller.listing.scan import Scan
from rusage_exporter.controller.polling.poll import Poll
from rusage_exporter.controller.polling.poller import NodePoller
from rusage_exporter.controller.restrictions import RestrictionWatch
from rusage_exporter.controller.snapshot import CounterDoubts, Snapshot
from rusage_exporter.controller.targets import Listings
from rusage_exporter.controller.totals.ledger import Ledger
from rusage_exporter.health import Reason, Source, SourceError
from rusage_exporter.state import State
from rusage_exporter.web.exposition import Sample

# A new ledger takes the jobs that ended this long before it began, which nodes still show.
_FIRST_POLL_REACH = 300


class _Totals:
    """The ledger, the store that it is saved to, and what the last poll published of it."""

    def __init__(self, source: Source) -> None:
        self.ledger = Ledger(source=source)
        # The server's threads read the ledger too.
        self.lock = threading.Lock()
        self.store: Store | None = None
        self.snapshot = Snapshot()
        self.doubts = CounterDoubts()

    def follow(self, settings: Settings) -> Store:
        if self.store is None or not self.store.is_in(settings.state_dir):
            self.close()
            self.store = Store(settings.state_dir)
        with self.lock:
            before, self.ledger = self.ledger, self.store.attach(self.ledger)
            if self.ledger is not before:
                self.doubts.note_replaced(before)
                for run in self.store.lately_ended(time.time() - settings.linger):
                    self.ledger.let_linger(run)
        self.ledger.linger, self.ledger.jobs_limit = settings.linger, settings.jobs_limit
        return self.store

    def close(self) -> None:
        if self.store is not None:
            self.store.close()


class JobCollector:
    def __init__(self, settings: Settings, state: State) -> None:
        self._settings = settings
        clients = {n: it.connect(settings, state) for n, it in schedulers.asked(settings).items()}
        self.listings = Listings(settings, state, clients)
        self._source = state.keep(Source, "nodes")
        self._poller = NodePoller(settings, state)
        self._totals = state.keep(_Totals, self._source)
        self._garbage = state.keep(GarbageCollection)
        self._restrictions = RestrictionWatch(settings, state, clients)
        self._auditor = Auditor(settings, state, clients) if "audit" in settings.collect else None

    @property
    def snapshot(self) -> Snapshot:
        return self._totals.snapshot

    @property
    def has_polled(self) -> bool:
        return self._totals.store is not None

    @property
    def sources(self) -> list[Source]:
        feeds = [*self.listings.feeds, *(self._auditor.feeds if self._auditor else ())]
        store = self._totals.store if self._settings.state_dir is not None else None
        return [self._source, *(each.source for each in feeds), *([store.source] if store else [])]

    def collect(self, patience: float | None) -> None:
        """`patience` is how long to wait for the schedulers before polling without them."""
        self._garbage.before_poll()
        self._collect(patience)
        self._garbage.after_poll(len(self._totals.ledger.jobs))

    def find(self, typed_id: str, scheduler: str | None, schedd: str | None) -> dict[str, Any]:
        """What a user may mean. Raises SourceError if only an unreadable store can say."""
        listings = self.listings.jobs()
        asked = {name: it for name, it in listings.items() if scheduler in (None, name)}
        pending = None if schedd else lookup.pending(typed_id, asked)
        failure = other = None
        # Under one lock, or a run that settles meanwhile would be in both or neither.
        with self._totals.lock:
            ledger, store = self._totals.ledger, self._totals.store
            held = [*ledger.runs, *(run for runs in ledger.unsaved.values() for run in runs)]
            spellings = lookup.spellings(typed_id)
            held = lookup.matching(
                held, min((it.text for it in spellings), key=len)[:-1], is_prefix=True
            )
            for spelling in spellings:
                text, is_prefix, only = spelling
                found = lookup.matching(held, text, is_prefix=is_prefix)
                stored, limit = [], lookup.MAX_TASKS + 1
                try:
                    stored = store.find(text, is_prefix=is_prefix, limit=limit) if store else []
                    found += (it for it in stored if (it.row, it.key.jobid) not in ledger.reopened)
                except SourceError as error:
                    failure = error
                jobs = defaultdict(list)
                for run in found:
                    is_meant = {scheduler, only} <= {None, run.key.scheduler}
                    if is_meant and schedd in (None, run.key.schedd):
                        jobs[run.key].append(run)
                present = chain(
                    listings, (key[0] for key in chain(ledger.jobs, ledger.groups.groups))
                )
                if (
                    jobs
                    and not (scheduler or schedd)
                    and lookup.is_guess(typed_id, spelling, present)
                ):
                    other = only
                elif jobs:
                    is_cut = len(stored) == limit
                    return lookup.reply(jobs, spelling, pending, listings, ledger, is_cut=is_cut)
        if failure is not None and pending is None:
            raise failure
        return {"jobs": [], "pending": pending, "other_scheduler": other}

    def scan(self, query: Query) -> Scan:
        totals = self._totals
        if totals.store is None or totals.ledger.polled_at is None:
            raise SourceError(Reason.UNREADABLE, "its first poll is not over; try again")
        return Scan(query, totals.ledger, totals.store, totals.lock)

    def _collect(self, patience: float | None) -> None:
        store = self._totals.follow(self._settings)
        early = self._auditor.early_feeds if self._auditor else ()
        feed.refresh([*self.listings.feeds, *early], patience)
        with self._source.attempt():
            try:
                failure = self._poll(store, patience)
            except Exception:
                self._totals.snapshot = Snapshot()
                raise
            if failure is not None:
                raise failure

    def _poll(self, store: Store, patience: float | None) -> SourceError | None:
        """The source is down only when no node answers. One dead node is an error and no more."""
        settings, ledger, listings = self._settings, self._totals.ledger, self.listings.jobs()
        targets = self.listings.targets(ledger.busy_nodes)
        if self._auditor is not None:
            self._auditor.note_reports()
        # Live nodes answer at the start. The end is when the dead ones have timed out.
        began, began_uptime = time.time(), time.monotonic()
        within = max(0.0, began - (ledger.began_at or began)) + _FIRST_POLL_REACH
        replies, errors = self._poller.poll(targets or {}, ledger.cursors, within)
        poll = Poll(
            began,
            began_uptime,
            replies,
            self._poller.fresh(),
            listings,
            targets or (),
            self._poller.skews,
            waits_for_users=not settings.hide_users,
        )
        with self._totals.lock, store.reading():
            poll = ledger.update(poll)
        self._restrictions.refresh(self.listings.nodes(), wait=patience is None)
        if self._auditor is not None:
            self._auditor.read_accounting(ledger, poll, patience)
        accounting = self._auditor.answers() if self._auditor else {}
        self._restrictions.update([listings, self.listings.nodes(), accounting], poll.time)
        with self._totals.lock:
            samples = self._conclude(store, poll)
            with store.reading():
                has_more = ledger.take_held_back(poll)
            if has_more:
                samples = self._conclude(store, poll)
        self._publish(poll, samples, targets, with_counters=not store.hides_counters)
        failure = errors.pop() if errors and not replies else None
        for error in (*errors, *_clock_errors(poll)):
            self._source.count(error)
        if targets is None:
            advice = "no scheduler has listed its nodes; check its commands, or give --node.target"
            return SourceError(Reason.NO_TARGETS, advice)
        return failure

    def _conclude(self, store: Store, poll: Poll) -> list[Sample]:
        settings, ledger = self._settings, self._totals.ledger
        with store.reading():
            samples = self._auditor.review(ledger, poll) if self._auditor else []
        ledger.finish_poll(poll)
        # Before anything is shown, so that after a kill no counter is below what was scraped.
        store.save(ledger, settings.state_retention, settings.state_max_size)
        return samples

    def _publish(
        self,
        poll: Poll,
        samples: list[Sample],
        targets: dict[str, Address] | None,
        *,
        with_counters: bool,
    ) -> None:
        """Until stored counters can be read, this exporter's own would seem to have fallen."""
        ledger, hide_users = self._totals.ledger, self._settings.hide_users
        samples += ledger.groups.samples(with_unnamed=hide_users, with_counters=with_counters)
        samples += self._restrictions.samples()
        for name in sorted({*poll.listings, *ledger.missed}) if with_counters else ():
            samples.append((metrics.MISSED, {"scheduler": name}, ledger.missed[name]))
        waits = []
        if with_counters:
            partitions = self.listings.partitions()
            samples += ledger.tallies.ended(partitions)
            waits = ledger.tallies.waits(partitions)
        samples += self.listings.note_poll(targets, poll.fresh, poll.uptime)
        answering = [name for name, found in poll.listings.items() if found and not found.failures]
        (current, late), limit = ledger.shown(poll.time), self._settings.jobs_limit
        doubted = self._totals.doubts.among(current, None if with_counters else ledger.began_at)
        self._totals.snapshot = Snapshot(
            current,
            limit,
            answering,
            samples,
            late,
            hide_users=hide_users,
            doubted=doubted,
            histograms=waits,
        )


def _clock_errors(poll: Poll) -> Iterator[SourceError]:
    if poll.clock_step:
        message = f"this machine's clock was set by {poll.clock_step:+.0f} s"
        yield SourceError(Reason.CLOCK_STEP, message)
    for node, skew in poll.skews.items():
        yield SourceError(Reason.CLOCK_SKEW, f"{node}'s clock is {skew:+.0f} s from this machine's")
