"""One poll from end to end: the schedulers, then the nodes, then the totals."""

from __future__ import annotations

import time

from rusage_exporter.controller import metrics
from rusage_exporter.controller.ledger import Ledger
from rusage_exporter.controller.listings import Listings
from rusage_exporter.controller.poll import Poll
from rusage_exporter.controller.poller import NodePoller
from rusage_exporter.controller.publisher import Snapshot
from rusage_exporter.health import Source, SourceError
from rusage_exporter.settings import Address, Settings


class JobCollector:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.source = Source("nodes")
        self.listings = Listings(settings)
        self.snapshot = Snapshot()
        timeout = settings.poll_timeout or min(30.0, max(2.0, settings.poll_interval / 2))
        self._poller = NodePoller(timeout)
        self._ledger = Ledger(settings.linger)

    def collect(self, patience: float | None) -> None:
        """`patience` is how long to wait for the schedulers before polling without them."""
        self.listings.refresh(patience)
        with self.source.attempt():
            try:
                failure = self._poll()
            except Exception:
                self.snapshot = Snapshot()
                raise
            if failure is not None:
                raise failure

    def _targets(self) -> dict[str, Address] | None:
        if self._settings.node_targets:
            return dict(self._settings.node_targets)
        busy = self._ledger.busy_nodes()
        for listing in filter(None, self.listings.jobs().values()):
            busy.update(node for job in listing.jobs.values() if job.running for node in job.nodes)
        return self.listings.targets(busy)

    def _poll(self) -> SourceError | None:
        """The source is down only when no node answers. One dead node is an error and no more."""
        listings, targets = self.listings.jobs(), self._targets()
        began, began_uptime = time.time(), time.monotonic()
        reports, errors = self._poller.poll(targets or {})
        fresh = self._poller.fresh()
        # Live nodes answer at the start. The end is when the dead ones have timed out.
        self._ledger.update(Poll(began, began_uptime, reports, fresh, listings))
        samples = self._ledger.groups.samples()
        if targets is not None:
            samples.append((metrics.NODES, {"state": "fresh"}, len(targets.keys() & fresh)))
            samples.append((metrics.NODES, {"state": "silent"}, len(targets.keys() - fresh)))
        answering = [name for name, listing in listings.items() if listing and not listing.failures]
        self.snapshot = Snapshot(
            self._ledger.current, self._settings.jobs_limit, answering, samples
        )
        failure = errors.pop() if errors and not reports else None
        for error in errors:
            self.source.count(error)
        if targets is None:
            advice = "no scheduler has listed its nodes; check its commands, or give --node.target"
            return SourceError("no_targets", advice)
        return failure
