"""Asks the schedulers in the background, so that a hung command delays nothing else."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterator
from typing import Generic, TypeVar

from rusage_exporter.controller import metrics
from rusage_exporter.health import Source
from rusage_exporter.schedulers import SCHEDULERS
from rusage_exporter.schedulers.books import Answer
from rusage_exporter.schedulers.listing import STATES, JobListing, NodeListing
from rusage_exporter.settings import Address, Settings
from rusage_exporter.web.exposition import Sample

_Listing = TypeVar("_Listing", bound=Answer)


class _Feed(Generic[_Listing]):
    """The last answer to one question. None once the question has failed."""

    def __init__(self, name: str, ask: Callable[[], _Listing]) -> None:
        self.source = Source(name)
        self.latest: _Listing | None = None
        self.thread: threading.Thread | None = None
        self._ask: Callable[[], _Listing] = ask

    def start(self) -> None:
        if self.thread is None or not self.thread.is_alive():
            self.thread = threading.Thread(target=self._refresh, name=self.source.name, daemon=True)
            self.thread.start()

    def _refresh(self) -> None:
        with self.source.attempt():
            listing: _Listing | None = None
            try:
                listing = self._ask()
            finally:
                self.latest = listing
            for error in (*listing.skipped, *listing.failures[1:]):
                self.source.count(error)
            if listing.failures:
                raise listing.failures[0]


class Listings:
    def __init__(self, settings: Settings) -> None:
        self._port = settings.node_port
        timeout = settings.scheduler_timeout or min(30.0, max(10.0, settings.poll_interval))
        self._jobs: dict[str, _Feed[JobListing]] = {}
        self._nodes: dict[str, _Feed[NodeListing]] = {}
        for name, scheduler in SCHEDULERS.items():
            installed = "auto" in settings.schedulers and scheduler.is_present(settings)
            if installed or name in settings.schedulers:
                client = scheduler.client(settings, timeout)
                self._jobs[name] = _Feed(client.jobs_source, client.list_jobs)
                self._nodes[name] = _Feed(client.nodes_source, client.list_nodes)
        self._feeds: list[_Feed[JobListing] | _Feed[NodeListing]] = []
        self._feeds += [*self._jobs.values(), *self._nodes.values()]
        # Nodes go on running jobs while their scheduler is down, so they are still polled.
        self._last_nodes: dict[str, NodeListing] = {}
        self._targets: dict[str, Address] = {}

    @property
    def sources(self) -> list[Source]:
        return [feed.source for feed in self._feeds]

    def refresh(self, patience: float | None) -> None:
        """An answer that takes longer than `patience` is used by a later poll."""
        for feed in self._feeds:
            feed.start()
        deadline = time.monotonic() + (patience or 0)
        for feed in self._feeds:
            if feed.thread is not None:
                feed.thread.join(None if patience is None else max(0, deadline - time.monotonic()))

    def jobs(self) -> dict[str, JobListing | None]:
        return {name: feed.latest for name, feed in self._jobs.items()}

    def targets(self, busy: set[str]) -> dict[str, Address] | None:
        """The nodes to poll, or None if there are some and their addresses are unknown."""
        for name, feed in self._nodes.items():
            if (listing := feed.latest) is not None:
                self._last_nodes[name] = listing
        if not self._last_nodes:
            return None
        # A collector that has just restarted lists no machine, while the jobs on them run on.
        self._targets = {name: self._targets[name] for name in busy & self._targets.keys()}
        for listing in self._last_nodes.values():
            for name, node in listing.nodes.items():
                if node.host and (node.up or name in busy):
                    self._targets[name] = Address(node.host, self._port)
        return self._targets if self._targets or not busy else None

    def samples(self) -> Iterator[Sample]:
        for scheduler, jobs in self.jobs().items():
            if jobs is not None and not jobs.failures:
                for state in STATES:
                    labels = {"scheduler": scheduler, "state": state}
                    yield metrics.SCHEDULER_JOBS, labels, jobs.counts[state]
        for scheduler, feed in self._nodes.items():
            for name, node in (feed.latest or NodeListing()).nodes.items():
                yield metrics.NODE_UP, {"scheduler": scheduler, "node": name}, node.up
