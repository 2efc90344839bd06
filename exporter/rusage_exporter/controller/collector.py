"""One poll from end to end: the schedulers, the nodes, the totals, the audit, the store."""

from __future__ import annotations

import threading
import time
from collections.abc import Iterator
from typing import Any

from rusage_exporter import schedulers
from rusage_exporter.config.settings import Settings
from rusage_exporter.config.values import Address
from rusage_exporter.controller import feed, lookup, metrics
from rusage_exporter.controller.audit.auditor import Auditor
from rusage_exporter.controller.garbage import GarbageCollection
from rusage_exporter.controller.history.store import MAX_MATCHES, Store
from rusage_exporter.controller.polling.poll import Poll
from rusage_exporter.controller.polling.poller import NodePoller
from rusage_exporter.controller.snapshot import Snapshot
from rusage_exporter.controller.targets import Listings
from rusage_exporter.controller.totals.ledger import Ledger
from rusage_exporter.health import Reason, Source, SourceError
from rusage_exporter.state import State


class _Totals:
    """The ledger, the file that it is saved to, and what the last poll published of it."""

    def __init__(self) -> None:
        self.ledger = Ledger()
        # The server's threads read the ledger too.
        self.lock = threading.Lock()
        self.store: Store | None = None
        self.snapshot = Snapshot()
        self.has_polled = False

    def follow(self, settings: Settings) -> None:
        old, directory = self.store, settings.state_dir
        if old is not None and directory is not None and old.is_in(directory):
            old.retention = settings.state_retention
        else:
            self.close()
            self.store = None if directory is None else Store(directory, settings.state_retention)
            # Another directory's totals take the place of these. Adding the two might count twice.
            if self.store is not None and self.store.exists():
                self.ledger = Ledger()
        self.ledger.linger, self.has_polled = settings.linger, True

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
        self._totals = state.keep(_Totals)
        self._garbage = state.keep(GarbageCollection)
        self._auditor = Auditor(settings, state, clients) if "audit" in settings.collect else None

    @property
    def snapshot(self) -> Snapshot:
        return self._totals.snapshot

    @property
    def has_polled(self) -> bool:
        return self._totals.has_polled

    @property
    def sources(self) -> list[Source]:
        feeds = [*self.listings.feeds, *(self._auditor.feeds if self._auditor else ())]
        store = self._totals.store
        return [self._source, *(each.source for each in feeds), *([store.source] if store else [])]

    def collect(self, patience: float | None) -> None:
        """`patience` is how long to wait for the schedulers before polling without them."""
        self._totals.follow(self._settings)
        self._garbage.before_poll()
        self._collect(patience)
        self._garbage.after_poll(len(self._totals.ledger.jobs))

    def find(
        self, typed_id: str, scheduler: str | None, schedd: str | None
    ) -> list[dict[str, Any]]:
        """The jobs that a user may mean. Raises SourceError if only an unreadable store can say."""
        failure, store = None, self._totals.store
        for text, is_prefix in lookup.spellings(typed_id):
            stored = []
            try:
                stored = store.find(text, is_prefix=is_prefix) if store else []
            except SourceError as error:
                failure = error
            with self._totals.lock:
                tracked = lookup.matching(self._totals.ledger.jobs, text, is_prefix=is_prefix)
                jobs = {
                    job.key: job
                    for job in (*stored, *tracked)
                    if scheduler in (None, job.key.scheduler) and schedd in (None, job.key.schedd)
                }
                if jobs:
                    return [lookup.summarise(jobs[key]) for key in sorted(jobs)[:MAX_MATCHES]]
        if failure is not None:
            raise failure
        return []

    def _collect(self, patience: float | None) -> None:
        totals = self._totals
        if totals.store is not None:
            stored = totals.store.restore()
            with totals.lock:
                totals.ledger.restore(*stored)
        early = self._auditor.early_feeds if self._auditor else ()
        feed.refresh([*self.listings.feeds, *early], patience)
        with self._source.attempt():
            try:
                failure = self._poll(patience)
            except Exception:
                totals.snapshot = Snapshot()
                raise
            if failure is not None:
                raise failure

    def _poll(self, patience: float | None) -> SourceError | None:
        """The source is down only when no node answers. One dead node is an error and no more."""
        ledger, listings = self._totals.ledger, self.listings.jobs()
        targets = self.listings.targets(ledger.busy_nodes)
        if self._auditor is not None:
            self._auditor.note_reports()
        # Live nodes answer at the start. The end is when the dead ones have timed out.
        began, began_uptime = time.time(), time.monotonic()
        replies, errors = self._poller.poll(targets or {})
        poll = Poll(
            began,
            began_uptime,
            replies,
            self._poller.fresh(),
            listings,
            skews=self._poller.skews,
            waits_for_users=not self._settings.hide_users,
        )
        with self._totals.lock:
            poll = ledger.update(poll)
        if self._auditor is not None:
            self._auditor.read_accounting(ledger.jobs, poll, patience)
        self._publish(poll, targets)
        failure = errors.pop() if errors and not replies else None
        for error in (*errors, *_clock_errors(poll)):
            self._source.count(error)
        if targets is None:
            advice = "no scheduler has listed its nodes; check its commands, or give --node.target"
            return SourceError(Reason.NO_TARGETS, advice)
        return failure

    def _publish(self, poll: Poll, targets: dict[str, Address] | None) -> None:
        ledger, store = self._totals.ledger, self._totals.store
        with self._totals.lock:
            samples = self._auditor.review(ledger.jobs, poll) if self._auditor else []
        # Before anything is shown, so that after a kill no counter is below what was scraped.
        if store is not None:
            store.save(ledger.jobs, ledger.groups.counters)
        # Until the stored counters can be read, this exporter's own would seem to have fallen.
        waiting = store is not None and store.is_taken
        groups = ledger.groups.samples(with_unnamed=not poll.waits_for_users)
        samples += (sample for sample in groups if not (waiting and sample[0].is_counter))
        if targets is not None:
            fresh = len(targets.keys() & poll.fresh)
            samples.append((metrics.NODES, {"state": "fresh"}, fresh))
            samples.append((metrics.NODES, {"state": "silent"}, len(targets) - fresh))
        answering = [name for name, found in poll.listings.items() if found and not found.failures]
        limit, late = self._settings.jobs_limit, ledger.lately_accounted(poll.time)
        self._totals.snapshot = Snapshot(ledger.current, limit, answering, samples, late)


def _clock_errors(poll: Poll) -> Iterator[SourceError]:
    if poll.clock_step:
        message = f"this machine's clock was set by {poll.clock_step:+.0f} s"
        yield SourceError(Reason.CLOCK_STEP, message)
    for node, skew in poll.skews.items():
        yield SourceError(Reason.CLOCK_SKEW, f"{node}'s clock is {skew:+.0f} s from this machine's")
