"""The schedulers' listings, and from them the nodes: those to poll, and those to scrape."""

from __future__ import annotations

import time
import weakref
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from http import HTTPStatus
from typing import Any

from rusage_exporter.config.settings import Settings
from rusage_exporter.config.values import Address
from rusage_exporter.controller import load, metrics
from rusage_exporter.controller.absences import MISSED_FOR_SECONDS, Absences, aliases
from rusage_exporter.controller.feed import Feed, refresh
from rusage_exporter.schedulers.client import STATES, Client, Cpus, JobListing, NodeListing
from rusage_exporter.state import State
from rusage_exporter.web.exposition import Family, Format, Sample, write_samples
from rusage_exporter.web.routes import json_reply
from rusage_exporter.web.server import Reply, Request


def busy_nodes(listings: Iterable[JobListing | None]) -> set[str]:
    jobs = (job for listing in listings if listing for job in listing.jobs.values())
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


def _unless_withheld(listing: NodeListing | None) -> NodeListing | None:
    """A pool that does not show its machines is not an empty one."""
    return None if listing and listing.restrictions and not listing.nodes else listing


class _Polled:
    def __init__(self) -> None:
        # Nodes go on running jobs while their scheduler is down, so they are still polled.
        self.listings: dict[str, NodeListing] = {}
        self.targets: dict[str, Address] = {}


class Listings:
    """What the schedulers last said of their jobs and nodes."""

    def __init__(self, settings: Settings, state: State, clients: Mapping[str, Client]) -> None:
        self._given = dict(settings.node_targets)
        self._port = settings.node_port
        self._jobs = {n: Feed(c.jobs_source, c.list_jobs, state) for n, c in clients.items()}
        self._nodes = {n: Feed(c.nodes_source, c.list_nodes, state) for n, c in clients.items()}
        self.feeds: list[Feed[Any]] = [*self._jobs.values(), *self._nodes.values()]
        self._polled = state.keep(_Polled)
        self._absences = state.keep(Absences)
        self._written: tuple[list[Callable[[], object]], list[Family]] = ([], [])

    def jobs(self) -> dict[str, JobListing | None]:
        return {name: feed.latest for name, feed in self._jobs.items()}

    def nodes(self) -> dict[str, NodeListing | None]:
        """Empty until each has had its say, or Prometheus would drop the slower one's nodes."""
        if any(feed.source.up is None for feed in self._nodes.values()):
            return {}
        return {name: feed.latest for name, feed in self._nodes.items()}

    def partitions(self) -> list[tuple[str, str]]:
        """With their schedulers. Not before the jobs are listed, or old waits would look new."""
        return [
            (scheduler, partition)
            for scheduler, feed in self._nodes.items()
            if (listing := feed.latest) and self._jobs[scheduler].latest
            for partition in listing.cpus
        ]

    def refresh_nodes(self, patience: float | None) -> None:
        refresh(self._nodes.values(), patience)

    def targets(self, still_reporting: Callable[[], set[str]]) -> dict[str, Address] | None:
        """The nodes to poll, or None if there are some and their addresses are unknown."""
        if self._given:
            return self._given
        with_jobs = busy_nodes(self.jobs().values())
        polled, busy = self._polled, still_reporting() | with_jobs
        polled.listings = {
            name: listing
            for name, feed in self._nodes.items()
            if (listing := feed.latest or polled.listings.get(name))
        }
        if not polled.listings:
            return None
        # A collector that has just restarted lists no machine, while the jobs on them run on.
        polled.targets = {
            name: Address(polled.targets[name].host, self._port)
            for name in busy & polled.targets.keys()
        }
        polled.targets.update(worth_polling(polled.listings.values(), busy, self._port))
        return polled.targets if polled.targets or not with_jobs else None

    def note_poll(
        self, targets: Collection[str] | None, fresh: Collection[str], now: float
    ) -> list[Sample]:
        """Gives the samples of who answered, in which a machine in two schedulers counts once."""
        silent = {name for name in targets or () if name not in fresh}
        self._absences.note(self._shown(), self._busy(), silent, fresh, now)
        self._written = ([], [])
        if targets is None:
            return []
        doubles = {
            name for name, short in aliases(self._absences.known).items() if short in targets
        }
        polled, silent = {*targets} - doubles, silent - doubles
        return [
            (metrics.NODES, {"state": "fresh"}, len(polled) - len(silent)),
            (metrics.NODES, {"state": "silent"}, len(silent)),
            *((metrics.NODE_SILENT, {"node": name}, 1) for name in sorted(silent)),
        ]

    def _shown(self) -> dict[str, NodeListing | None]:
        return {name: _unless_withheld(feed.latest) for name, feed in self._nodes.items()}

    def _busy(self) -> dict[str, set[str]]:
        return {name: busy_nodes([listing]) for name, listing in self.jobs().items()}

    def write(self, page_format: Format) -> list[bytes]:
        """A series for each node is encoded once for each listing, and not at each scrape."""
        answers, (shown, families) = [feed.latest for feed in self.feeds], self._written
        if len(answers) != len(shown) or any(a is not b() for a, b in zip(answers, shown)):
            families = write_samples(self._samples(), hide_users=False)
            self._written = [weakref.ref(it) if it else type(None) for it in answers], families
        return page_format.headed(families)

    def _samples(self) -> Iterator[Sample]:
        for scheduler, jobs in self.jobs().items():
            if jobs is not None and jobs.queues and not jobs.failures:
                for state in STATES:
                    labels = {"scheduler": scheduler, "state": state}
                    yield metrics.SCHEDULER_JOBS, labels, jobs.counts[state]
                for (partition, reason), count in jobs.pending.items():
                    labels = {"scheduler": scheduler, "partition": partition or ""}
                    yield metrics.PENDING, {**labels, "reason": reason or ""}, count
        # All from the same listings, or a scrape could take a lost node for one that is off.
        listings = {name: it for name, it in self._shown().items() if it}
        for scheduler, listing in listings.items():
            yield metrics.SCHEDULER_NODES, {"scheduler": scheduler}, len(listing.nodes)
            yield from _cpu_samples(scheduler, listing.cpus)
            if listing.negotiators is not None:
                yield metrics.NEGOTIATORS, {"scheduler": scheduler}, listing.negotiators
            cycle = {"scheduler": scheduler, "cycle": "negotiation"}
            yield load.CYCLE, cycle, listing.negotiation_seconds
            for name, node in listing.nodes.items():
                yield metrics.NODE_UP, {"scheduler": scheduler, "node": name}, node.up
        for name, is_lost in self._absences.verdicts(listings, self._busy()).items():
            yield metrics.NODE_LOST, {"node": name}, is_lost


def _cpu_samples(scheduler: str, partitions: Mapping[str, Mapping[str, Cpus]]) -> Iterator[Sample]:
    own, every = {"scheduler": scheduler}, dict[str, Cpus]()
    for partition, nodes in partitions.items():
        every.update(nodes)
        for state, counts in zip(Cpus._fields, zip(*nodes.values())):
            yield metrics.CPUS, {**own, "partition": partition, "state": state}, sum(counts)
    for state, counts in zip(Cpus._fields, zip(*every.values())):
        yield metrics.CLUSTER_CPUS, {**own, "state": state}, sum(counts)


DISCOVERY_ROUTE = "/sd"
_UNKNOWN = Reply(
    b"No scheduler has listed its nodes. Check rusage_source_up, or give --node.target.\n",
    status=HTTPStatus.SERVICE_UNAVAILABLE,
)


class _Discovered:
    def __init__(self) -> None:
        # By node: its host, and since when the listings have lacked it.
        self.nodes: dict[str, tuple[str, float | None]] = {}
        # Since when every listing has come, and has been empty.
        self.empty_since: float | None = None


class Discovery:
    """The nodes for Prometheus, which keeps its targets at an error, but not at an empty list."""

    def __init__(
        self,
        settings: Settings,
        state: State,
        schedulers: Iterable[str],
        clock: Callable[[], float] | None = None,
    ) -> None:
        self._given = dict(settings.node_targets)
        self._port = settings.node_port
        self._clock = clock or time.monotonic
        self.needs_listings = not self._given
        wanted = schedulers if self.needs_listings else ()
        self._known = {name: state.keep(_Discovered, per=name) for name in wanted}
        self._reply = self._answer()

    def serve(self, request: Request) -> Reply:
        return self._reply

    def update(
        self, listings: Mapping[str, NodeListing | None], busy: Collection[str] = ()
    ) -> None:
        """A listing that failed is None, and its nodes stay: they run on without a scheduler."""
        now = self._clock()
        for scheduler, known in self._known.items():
            if (listing := _unless_withheld(listings.get(scheduler))) is not None:
                nodes: dict[str, tuple[str, float | None]] = {
                    name: (host, now if missed is None or name in busy else missed)
                    for name, (host, missed) in known.nodes.items()
                    if missed is None or now - missed < MISSED_FOR_SECONDS
                }
                nodes.update({name: (n.host or name, None) for name, n in listing.nodes.items()})
                known.nodes = nodes
            if listing is None or listing.nodes:
                known.empty_since = None
            elif known.empty_since is None:
                known.empty_since = now
        self._reply = self._answer()

    def _answer(self) -> Reply:
        """A pool that stays empty has no nodes. One that has only just turned empty may have."""
        groups, now = _groups(self._given or self._targets()), self._clock()
        times = [known.empty_since for known in self._known.values()]
        is_empty = times and all(t is not None and now - t >= MISSED_FOR_SECONDS for t in times)
        return json_reply(groups, hide_users=False) if groups or is_empty else _UNKNOWN

    def _targets(self) -> dict[str, Address]:
        targets: dict[str, Address] = {}
        doubles = aliases({scheduler: known.nodes for scheduler, known in self._known.items()})
        for known in self._known.values():
            for name, (host, _) in known.nodes.items():
                if name not in doubles:
                    targets.setdefault(name, Address(host, self._port))
        return targets


def _groups(targets: Mapping[str, Address]) -> list[dict[str, object]]:
    """Names that share an address share an exporter, whose series must be scraped only once."""
    names: dict[Address, str] = {}
    for name in sorted(targets):
        names.setdefault(targets[name], name)
    return [{"targets": [str(each)], "labels": {"node": name}} for each, name in names.items()]
