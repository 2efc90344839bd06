"""All that is asked of the schedulers and the nodes, and withheld beside a backup controller."""

from __future__ import annotations

from rusage_exporter.controller import feed
from rusage_exporter.controller.discovery import Discovery
from rusage_exporter.controller.job_collector import JobCollector
from rusage_exporter.controller.role import ACTIVE, Role
from rusage_exporter.controller.rpcs import RpcCollector
from rusage_exporter.health import Source
from rusage_exporter.schedulers import SCHEDULERS, clients_for
from rusage_exporter.settings import Settings
from rusage_exporter.web.exposition import Format, Sample


class ClusterCollector:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.jobs = JobCollector(settings)
        # A schedd's own host wants its requests and its job count, and no second set of totals.
        self.wants_jobs = "jobs" in settings.collect
        self._has_totals = False
        self.discovery = Discovery(settings)
        self.rpcs: list[RpcCollector] = []
        self._roles: dict[str, Role] = {}
        clients = clients_for(settings)
        self._schedulers = list(clients)
        self._without_backups = [name for name in clients if SCHEDULERS[name].pinger is None]
        for name, client in clients.items():
            scheduler = SCHEDULERS[name]
            if scheduler.statistics and (reader := scheduler.statistics(settings)):
                self.rpcs.append(RpcCollector(name, reader, settings))
            if scheduler.pinger and (pinger := scheduler.pinger(settings)):
                self._roles[name] = Role(name, pinger, client.list_nodes, settings)

    @property
    def is_publishing(self) -> bool:
        return all(role.may_publish for role in self._roles.values())

    def take_over(self, previous: ClusterCollector) -> None:
        """After a reload. `previous` has stopped, and this one has not begun."""
        self.jobs.take_over(previous.jobs)
        self._has_totals = previous._has_totals
        self.discovery.take_over(previous.discovery, self._schedulers)
        for name in self._roles.keys() & previous._roles.keys():
            self._roles[name].take_over(previous._roles[name])
        before = {rpcs.source.name: rpcs for rpcs in previous.rpcs}
        for rpcs in self.rpcs:
            if rpcs.source.name in before:
                rpcs.take_over(before[rpcs.source.name])

    def check_roles(self) -> None:
        for role in self._roles.values():
            role.check()

    def poll(self, patience: float | None) -> None:
        """`patience` is how long to wait for the schedulers before going on without them."""
        if not self.wants_jobs:
            return
        publishing = self.is_publishing
        if self._has_totals and not publishing:
            # The totals would be stale at a failback, and a shared state directory must be freed.
            self.jobs.close()
            self.jobs = JobCollector(self._settings)
        self._has_totals = publishing
        feeds = self.jobs.listings.node_feeds
        if publishing:
            self.jobs.collect(patience)
        elif self.discovery.needs_listings:
            feed.refresh(feeds.values(), patience)
        # Until each has had its say, a list would make Prometheus drop the slower one's nodes.
        if all(each.source.up is not None for each in feeds.values()):
            self.discovery.update({name: each.latest for name, each in feeds.items()})

    def count_rpcs(self, rpcs: RpcCollector) -> None:
        if self.is_publishing:
            rpcs.collect(self._is_still_in_charge)
        if not self.is_publishing:
            rpcs.stand_by()

    def _is_still_in_charge(self) -> bool:
        self.check_roles()
        return self.is_publishing

    def publish(self, page_format: Format) -> tuple[list[bytes], list[Sample], list[Source]]:
        """Series that are written already, other samples, and the sources in use."""
        publishing, jobs, roles = self.is_publishing, self.jobs, self._roles
        active = {name: role.active for name, role in roles.items()}
        active.update(dict.fromkeys(self._without_backups, publishing))
        samples: list[Sample] = [(ACTIVE, {"scheduler": s}, value) for s, value in active.items()]
        sources = [role.source for role in roles.values()]
        if not publishing:
            return [], samples, sources
        samples += (sample for rpcs in self.rpcs for sample in rpcs.samples())
        sources += (rpcs.source for rpcs in self.rpcs)
        if not self.wants_jobs:
            return [], samples, sources
        snapshot = jobs.snapshot
        samples += [*snapshot.samples, *jobs.listings.samples()]
        return snapshot.write(page_format), samples, [*sources, *jobs.sources]
