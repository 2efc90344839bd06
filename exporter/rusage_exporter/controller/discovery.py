"""The node exporters, as Prometheus's HTTP service discovery lists them."""

from __future__ import annotations

import json
import time
from collections.abc import Callable, Iterable, Mapping
from http import HTTPStatus

from rusage_exporter.schedulers.listing import NodeListing
from rusage_exporter.settings import Address, Settings
from rusage_exporter.web.server import Reply, Request

ROUTE = "/sd"
# A collector that has restarted needs five minutes to hear from every machine again.
_MISSED_FOR_SECONDS = 600
_UNKNOWN = Reply(
    b"No scheduler has listed its nodes. Check rusage_source_up, or give --node.target.\n",
    status=HTTPStatus.SERVICE_UNAVAILABLE,
)


class Discovery:
    """Prometheus keeps its targets through an error, and drops them all for an empty list."""

    def __init__(self, settings: Settings, clock: Callable[[], float] = time.monotonic) -> None:
        self._given = dict(settings.node_targets)
        self._port = settings.node_port
        self._clock = clock
        # By scheduler and node: the host, and since when the listings have lacked it.
        self._nodes: dict[str, dict[str, tuple[str, float | None]]] = {}
        self._reply = _reply(self._given)

    @property
    def needs_listings(self) -> bool:
        return not self._given

    def take_over(self, previous: Discovery, schedulers: Iterable[str]) -> None:
        """So that a reload while a scheduler is down does not lose its nodes."""
        if self.needs_listings:
            self._nodes = {name: previous._nodes.get(name, {}) for name in schedulers}
            self._reply = _reply(self._targets())

    def serve(self, request: Request) -> Reply:
        return self._reply

    def update(self, listings: Mapping[str, NodeListing | None]) -> None:
        """A listing that failed is None, and its nodes stay: they run on without a scheduler."""
        if not self.needs_listings:
            return
        now = self._clock()
        for scheduler, listing in listings.items():
            known = self._nodes.setdefault(scheduler, {})
            if listing is not None:
                nodes: dict[str, tuple[str, float | None]] = {
                    name: (host, now if missed is None else missed)
                    for name, (host, missed) in known.items()
                    if missed is None or now - missed < _MISSED_FOR_SECONDS
                }
                nodes.update({name: (n.host or name, None) for name, n in listing.nodes.items()})
                self._nodes[scheduler] = nodes
        self._reply = _reply(self._targets())

    def _targets(self) -> dict[str, Address]:
        targets: dict[str, Address] = {}
        for nodes in self._nodes.values():
            # One machine in two schedulers: Slurm has its short name, and HTCondor its full one.
            taken = set(targets)
            for name, (host, _) in nodes.items():
                if taken.isdisjoint((name, name.partition(".")[0])):
                    targets[name] = Address(host, self._port)
        return targets


def _reply(targets: Mapping[str, Address]) -> Reply:
    """Names that share an address share an exporter, whose series must be scraped only once."""
    names: dict[Address, str] = {}
    for name in sorted(targets):
        names.setdefault(targets[name], name)
    groups = [{"targets": [str(each)], "labels": {"node": name}} for each, name in names.items()]
    return Reply(json.dumps(groups).encode(), "application/json") if groups else _UNKNOWN
