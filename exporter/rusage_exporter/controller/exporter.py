"""The controller exporter. Threads collect, and a scrape serves what they left."""

from __future__ import annotations

import json
from functools import partial
from http import HTTPStatus

from rusage_exporter.controller import discovery, summary
from rusage_exporter.controller.cluster import ClusterCollector
from rusage_exporter.controller.daemons import DaemonCollector
from rusage_exporter.controller.loops import Loops
from rusage_exporter.health import SourceError
from rusage_exporter.settings import Settings
from rusage_exporter.web.exposition import Format, own_samples
from rusage_exporter.web.server import Reply, Request, Route

# Reading /proc costs the scheduler nothing, and a runaway daemon should not wait for a poll.
_LONGEST_DAEMON_INTERVAL = 15.0
# How often to see whether the statistics are due. Their collector keeps its own budget.
_RPC_TICK = 1.0


class ControllerExporter:
    def __init__(self, settings: Settings) -> None:
        self._interval = settings.poll_interval
        self._daemons, self._cluster = _collectors(settings)
        self._daemon_loops, self._cluster_loops = Loops(), Loops()

    def start(self) -> None:
        if self._daemons is not None:
            interval = min(self._interval, _LONGEST_DAEMON_INTERVAL)
            self._daemon_loops.repeat(self._daemons.collect, interval)
        if (cluster := self._cluster) is not None:
            repeat = self._cluster_loops.repeat
            role_checked = repeat(cluster.check_roles, self._interval)
            repeat(partial(cluster.poll, self._interval / 3), self._interval, role_checked)
            for rpcs in cluster.rpcs:
                repeat(partial(cluster.count_rpcs, rpcs), _RPC_TICK, role_checked)

    def reconfigure(self, settings: Settings) -> None:
        """Waits for the poll that is under way. Scrapes are served all the while."""
        daemons, cluster = _collectors(settings)
        # In this order, so that daemons are still sampled while a hung command times out.
        self._cluster_loops.stop()
        self._daemon_loops.stop()
        try:
            if daemons is not None and self._daemons is not None:
                daemons.take_over(self._daemons)
            if cluster is not None and self._cluster is not None:
                cluster.take_over(self._cluster)
            else:
                self.close()
            self._interval, self._daemons, self._cluster = settings.poll_interval, daemons, cluster
        finally:
            self.start()

    def collect_once(self) -> None:
        if (cluster := self._cluster) is not None:
            cluster.check_roles()
            cluster.poll(patience=None)
            for rpcs in cluster.rpcs:
                cluster.count_rpcs(rpcs)
        if self._daemons is not None:
            self._daemons.collect(wait_for_versions=True)

    def close(self) -> None:
        if self._cluster is not None:
            self._cluster.jobs.close()

    def routes(self) -> dict[str, Route]:
        if self._cluster is None or not self._cluster.wants_jobs:
            return {}
        return {
            summary.ROUTE: partial(_find_job, self._cluster),
            discovery.ROUTE: self._cluster.discovery.serve,
        }

    def metrics(self, page_format: Format) -> bytes:
        cluster, daemons = self._cluster, self._daemons
        written, samples, sources = cluster.publish(page_format) if cluster else ([], [], [])
        if daemons is not None:
            samples += daemons.samples
            sources.append(daemons.source)
        return page_format.page(written, [*samples, *own_samples("controller", sources)])


def _collectors(settings: Settings) -> tuple[DaemonCollector | None, ClusterCollector | None]:
    return (
        DaemonCollector(settings) if "daemons" in settings.collect else None,
        ClusterCollector(settings) if settings.collect & {"jobs", "rpcs"} else None,
    )


def _find_job(cluster: ClusterCollector, request: Request) -> Reply:
    if not request.query.get("id"):
        return Reply(b"Name a job: ?id=123\n", status=HTTPStatus.BAD_REQUEST)
    if not cluster.is_publishing:
        message = b"This exporter is standing by: ask the one beside the controller in charge\n"
        return Reply(message, status=HTTPStatus.SERVICE_UNAVAILABLE)
    try:
        narrowed = map(request.query.get, ("scheduler", "schedd"))
        found = cluster.jobs.find(request.query["id"], *narrowed)
    except SourceError as error:
        return Reply(f"{error}\n".encode(), status=HTTPStatus.SERVICE_UNAVAILABLE)
    return Reply(json.dumps({"jobs": found}).encode(), "application/json")
