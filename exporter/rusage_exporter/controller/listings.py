"""What the schedulers last said of their jobs and nodes."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

from rusage_exporter.controller import metrics
from rusage_exporter.controller.feed import Feed
from rusage_exporter.schedulers.listing import STATES, Client, JobListing, NodeListing
from rusage_exporter.settings import Address
from rusage_exporter.web.exposition import Sample


def busy_nodes(listings: Iterable[JobListing]) -> set[str]:
    jobs = (job for listing in listings for job in listing.jobs.values())
    return {node for job in jobs if job.running for node in job.nodes}


def worth_polling(
    listings: Iterable[NodeListing], busy: Collection[str], port: int
) -> dict[str, Address]:
    """A node that is drained or down may still run jobs."""
    return {
        name: Address(node.host, port)
        for listing in listings
        for name, node in listing.nodes.items()
        if node.host and (node.up or name in busy)
    }


class Listings:
    def __init__(self, clients: Mapping[str, Client], node_port: int) -> None:
        self._port = node_port
        self._jobs = {name: Feed(c.jobs_source, c.list_jobs) for name, c in clients.items()}
        self.node_feeds = {name: Feed(c.nodes_source, c.list_nodes) for name, c in clients.items()}
        self.feeds: list[Feed[Any]] = [*self._jobs.values(), *self.node_feeds.values()]
        # Nodes go on running jobs while their scheduler is down, so they are still polled.
        self._last_nodes: dict[str, NodeListing] = {}
        self._targets: dict[str, Address] = {}

    def take_over(self, previous: Listings) -> None:
        """So that a reload while a scheduler is down does not lose its nodes."""
        known = previous._last_nodes
        self._last_nodes = {name: known[name] for name in self.node_feeds if name in known}

    def jobs(self) -> dict[str, JobListing | None]:
        return {name: feed.latest for name, feed in self._jobs.items()}

    def targets(self, busy: set[str]) -> dict[str, Address] | None:
        """The nodes to poll, or None if there are some and their addresses are unknown."""
        for name, feed in self.node_feeds.items():
            if (listing := feed.latest) is not None:
                self._last_nodes[name] = listing
        if not self._last_nodes:
            return None
        # A collector that has just restarted lists no machine, while the jobs on them run on.
        self._targets = {name: self._targets[name] for name in busy & self._targets.keys()}
        self._targets.update(worth_polling(self._last_nodes.values(), busy, self._port))
        return self._targets if self._targets or not busy else None

    def samples(self) -> Iterator[Sample]:
        for scheduler, jobs in self.jobs().items():
            if jobs is not None and not jobs.failures:
                for state in STATES:
                    labels = {"scheduler": scheduler, "state": state}
                    yield metrics.SCHEDULER_JOBS, labels, jobs.counts[state]
        for scheduler, feed in self.node_feeds.items():
            for name, node in (feed.latest or NodeListing()).nodes.items():
                yield metrics.NODE_UP, {"scheduler": scheduler, "node": name}, node.up
