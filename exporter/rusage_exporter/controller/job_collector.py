"""One poll from end to end: the schedulers, the nodes, the totals, the audit, the store."""

from __future__ import annotations

import threading
import time
from collections.abc import Iterator
from typing import Any

from rusage_exporter.controller import feed, metrics, summary
from rusage_exporter.controller.audit.auditor import Auditor
from rusage_exporter.controller.heap import Heap
from rusage_exporter.controller.ledger import Ledger
from rusage_exporter.controller.listings import Listings, busy_nodes
from rusage_exporter.controller.poll import Poll
from rusage_exporter.controller.poller import NodePoller
from rusage_exporter.controller.publisher import Snapshot
from rusage_exporter.controller.state.store import Store
from rusage_exporter.health import Source, SourceError
from rusage_exporter.schedulers import clients_for
from rusage_exporter.settings import Address, Settings
from rusage_exporter.web.client import Credentials


class JobCollector:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        clients = clients_for(settings)
        self.listings = Listings(clients, settings.node_port)
        self.snapshot = Snapshot()
        self._source = Source("nodes")
        credentials = Credentials.load(settings.node_http_config_file)
        self._poller = NodePoller(settings.nodes_timeout, credentials)
        self._ledger = Ledger(settings.linger)
        self._ledger_lock = threading.Lock()
        self._heap = Heap()
        self._auditor = Auditor(settings, clients) if "audit" in settings.collect else None
        self._feeds = [*self.listings.feeds, *(self._auditor.early_feeds if self._auditor else ())]
        every_feed = [*self.listings.feeds, *(self._auditor.feeds if self._auditor else ())]
        self._read_sources = [self._source, *(each.source for each in every_feed)]
        for source in self._read_sources:
            source.hide_users = settings.hide_users
        self._store = None
        if settings.state_dir is not None:
            self._store = Store(settings.state_dir, settings.state_retention)

    @property
    def sources(self) -> list[Source]:
        store = self._store
        return [*self._read_sources, *([store.source] if store else [])]

    def take_over(self, previous: JobCollector) -> None:
        """After a reload. `previous` has stopped polling, and this one has not begun."""
        new, old = self._store, previous._store
        if new is not None and old is not None and new.is_same_file(old):
            old.retention = new.retention
            self._store, previous._store = old, None
        previous.close()
        # Another directory's totals take the place of these. Adding the two might count twice.
        if self._store is old or new is None or not new.exists():
            self._ledger, self._ledger_lock = previous._ledger, previous._ledger_lock
            self._ledger.linger = self._settings.linger
        self._poller.take_over(previous._poller)
        self.listings.take_over(previous.listings)
        if previous._settings.hide_users == self._settings.hide_users:
            self.snapshot = previous.snapshot

    def collect(self, patience: float | None) -> None:
        """`patience` is how long to wait for the schedulers before polling without them."""
        self._heap.before_poll()
        self._collect(patience)
        self._heap.after_poll(len(self._ledger.jobs))

    def _collect(self, patience: float | None) -> None:
        if self._store is not None:
            stored = self._store.restore()
            with self._ledger_lock:
                self._ledger.restore(*stored)
        feed.refresh(self._feeds, patience)
        with self._source.attempt():
            try:
                failure = self._poll(patience)
            except Exception:
                self.snapshot = Snapshot()
                raise
            if failure is not None:
                raise failure

    def find(
        self, typed_id: str, scheduler: str | None, schedd: str | None
    ) -> list[dict[str, Any]]:
        """The jobs that a user may mean. Raises SourceError if only an unreadable store can say."""
        failure = None
        for text, is_prefix in summary.spellings(typed_id):
            stored = []
            try:
                stored = self._store.find(text, is_prefix=is_prefix) if self._store else []
            except SourceError as error:
                failure = error
            with self._ledger_lock:
                tracked = summary.matching(self._ledger.jobs, text, is_prefix=is_prefix)
                jobs = {
                    job.key: job
                    for job in (*stored, *tracked)
                    if scheduler in (None, job.key.scheduler) and schedd in (None, job.key.schedd)
                }
                if jobs:
                    keys = sorted(jobs)[: summary.MOST_MATCHES]
                    hide = self._settings.hide_users
                    return [summary.summarise(jobs[key], hide_users=hide) for key in keys]
        if failure is not None:
            raise failure
        return []

    def close(self) -> None:
        if self._store is not None:
            self._store.close()

    def _targets(self) -> dict[str, Address] | None:
        if self._settings.node_targets:
            return dict(self._settings.node_targets)
        listed = busy_nodes(filter(None, self.listings.jobs().values()))
        return self.listings.targets(listed | self._ledger.busy_nodes())

    def _poll(self, patience: float | None) -> SourceError | None:
        """The source is down only when no node answers. One dead node is an error and no more."""
        listings, targets = self.listings.jobs(), self._targets()
        if self._auditor is not None:
            self._auditor.note_claims()
        # Live nodes answer at the start. The end is when the dead ones have timed out.
        began, began_uptime = time.time(), time.monotonic()
        reports, errors = self._poller.poll(targets or {})
        poll = Poll(began, began_uptime, reports, self._poller.fresh(), listings)
        poll = poll._replace(skews=self._poller.skews, hide_users=self._settings.hide_users)
        with self._ledger_lock:
            poll = self._ledger.update(poll)
        if self._auditor is not None:
            self._auditor.read_books(self._ledger.jobs, poll, patience)
        self._publish(poll, targets)
        failure = errors.pop() if errors and not reports else None
        for error in (*errors, *_clock_errors(poll)):
            self._source.count(error)
        if targets is None:
            advice = "no scheduler has listed its nodes; check its commands, or give --node.target"
            return SourceError("no_targets", advice)
        return failure

    def _publish(self, poll: Poll, targets: dict[str, Address] | None) -> None:
        ledger = self._ledger
        with self._ledger_lock:
            samples = self._auditor.review(ledger.jobs, poll) if self._auditor else []
        # Before anything is shown, so that after a kill no counter is below what was scraped.
        if self._store is not None:
            self._store.save(ledger.jobs, ledger.groups.counters)
        # Until the stored counters can be read, this exporter's own would seem to have fallen.
        waiting = self._store is not None and self._store.is_taken
        hide_users = self._settings.hide_users
        groups = ledger.groups.samples(hide_users=hide_users)
        samples += (sample for sample in groups if not (waiting and sample[0].is_counter))
        if targets is not None:
            fresh = len(targets.keys() & poll.fresh)
            samples.append((metrics.NODES, {"state": "fresh"}, fresh))
            samples.append((metrics.NODES, {"state": "silent"}, len(targets) - fresh))
        answering = [name for name, found in poll.listings.items() if found and not found.failures]
        limit, late = self._settings.jobs_limit, ledger.lately_accounted(poll.time)
        self.snapshot = Snapshot(
            ledger.current, limit, answering, samples, late, hide_users=hide_users
        )


def _clock_errors(poll: Poll) -> Iterator[SourceError]:
    if poll.clock_step:
        yield SourceError("clock_step", f"this machine's clock was set by {poll.clock_step:+.0f} s")
    for node, skew in poll.skews.items():
        yield SourceError("clock_skew", f"{node}'s clock is {skew:+.0f} s from this machine's")
