"""The controller exporter. Threads collect, and a scrape serves what they left."""

from __future__ import annotations

from functools import partial
from http import HTTPStatus

from rusage_exporter import schedulers
from rusage_exporter.background import Loops
from rusage_exporter.config.settings import Settings
from rusage_exporter.controller.collector import JobCollector
from rusage_exporter.controller.failover import Leadership
from rusage_exporter.controller.listing.pages import Pages
from rusage_exporter.controller.listing.query import REPORT_ROUTE, RUNS_ROUTE
from rusage_exporter.controller.lookup import JOB_ROUTE
from rusage_exporter.controller.rpcs import RpcCollector
from rusage_exporter.controller.targets import DISCOVERY_ROUTE, Discovery, busy_nodes
from rusage_exporter.daemons.sampler import DaemonSampler
from rusage_exporter.health import SourceError
from rusage_exporter.state import State
from rusage_exporter.web.exposition import Format, own_samples
from rusage_exporter.web.routes import json_reply
from rusage_exporter.web.server import Reply, Request, Route

# Reading /proc costs the scheduler nothing, and a runaway daemon should not wait for a poll.
_MAX_DAEMON_INTERVAL = 15.0
# How often to see whether the statistics are due. Their collector keeps its own budget.
_RPC_TICK = 1.0
_STANDING_BY = Reply(
    b"This exporter is standing by: ask the one beside the controller in charge\n",
    status=HTTPStatus.SERVICE_UNAVAILABLE,
)


class _Collectors:
    """Those that one set of settings asks for."""

    def __init__(self, settings: Settings, earlier: _Collectors | None = None) -> None:
        self.settings = settings
        self.state: State = State(earlier.state if earlier else None)
        state = self.state
        # Apart from the rest, since an exporter that steps down must forget it.
        self.job_state: State = State(earlier.job_state if earlier else None)
        asked = schedulers.asked(settings) if settings.collect & {"jobs", "rpcs"} else {}
        self.daemons = DaemonSampler(settings, state) if "daemons" in settings.collect else None
        self.leadership = Leadership(settings, state, asked)
        self.discovery = Discovery(settings, state, asked)
        self.jobs = JobCollector(settings, self.job_state) if "jobs" in settings.collect else None
        self.pages = Pages(settings)
        readers = {name: remote.statistics(settings) for name, remote in asked.items()}
        self.rpcs = [RpcCollector(name, it, settings, state) for name, it in readers.items() if it]

    def poll(self, patience: float | None) -> None:
        """`patience` is how long to wait for the schedulers before going on without them."""
        if self.jobs is None:
            return
        self.pages.forget_abandoned()
        if self.leadership.may_publish:
            self.jobs.collect(patience)
        else:
            if self.jobs.has_polled:
                # The totals would be stale at a failback, and a shared directory must be freed.
                self.job_state.close()
                self.job_state = State()
                self.jobs = JobCollector(self.settings, self.job_state)
            if self.discovery.needs_listings:
                self.jobs.listings.refresh_nodes(patience)
        listings = self.jobs.listings
        self.discovery.update(listings.nodes(), busy_nodes(listings.jobs().values()))

    def count_rpcs(self, rpcs: RpcCollector) -> None:
        if self.leadership.may_publish:
            rpcs.collect(self.leadership.check)
        if not self.leadership.may_publish:
            rpcs.stand_by()


class ControllerExporter:
    def __init__(self, settings: Settings) -> None:
        self._collectors = _Collectors(settings)
        self._daemon_loops, self._cluster_loops = Loops(), Loops()

    def start(self) -> None:
        current, repeat = self._collectors, self._cluster_loops.repeat
        interval = current.settings.poll_interval
        if current.daemons is not None:
            self._daemon_loops.repeat(current.daemons.collect, min(interval, _MAX_DAEMON_INTERVAL))
        leader_known = repeat(current.leadership.check, interval)
        repeat(partial(current.poll, interval / 3), interval, after=leader_known)
        for rpcs in current.rpcs:
            repeat(partial(current.count_rpcs, rpcs), _RPC_TICK, after=leader_known)

    def collect_once(self) -> None:
        current = self._collectors
        current.leadership.check()
        current.poll(patience=None)
        for rpcs in current.rpcs:
            current.count_rpcs(rpcs)
        if current.daemons is not None:
            current.daemons.collect(wait_for_lookups=True)

    def reconfigure(self, settings: Settings) -> None:
        """Waits for the poll that is under way. Scrapes are served all the while."""
        was_running = self._stop()
        try:
            self._collectors = _Collectors(settings, self._collectors)
            self._collectors.state.drop_unused()
            self._collectors.job_state.drop_unused()
        finally:
            if was_running:
                self.start()

    def close(self) -> None:
        self._stop()
        self._collectors.job_state.close()

    def shed_descriptors(self) -> None:
        """It holds none open only to save time."""

    def routes(self) -> dict[str, Route]:
        if self._collectors.jobs is None:
            return {}
        return {
            JOB_ROUTE: self._serve_job,
            RUNS_ROUTE: partial(self._serve_listing, is_report=False),
            REPORT_ROUTE: partial(self._serve_listing, is_report=True),
            DISCOVERY_ROUTE: self._collectors.discovery.serve,
        }

    def metrics(self, page_format: Format) -> bytes:
        current, written = self._collectors, []
        page_format = page_format.hiding_users(current.settings.hide_users)
        samples, sources = current.leadership.samples(), current.leadership.sources
        if current.leadership.may_publish:
            samples += (sample for rpcs in current.rpcs for sample in rpcs.samples())
            sources += (rpcs.source for rpcs in current.rpcs)
            if (jobs := current.jobs) is not None:
                written = [*jobs.snapshot.write(page_format), *jobs.listings.write(page_format)]
                sources += jobs.sources
        if current.daemons is not None:
            samples += current.daemons.samples
            sources.append(current.daemons.source)
        return page_format.page(written, [*samples, *own_samples("controller", sources)])

    def _stop(self) -> bool:
        # In this order, so that daemons are still sampled while a hung command times out.
        return self._cluster_loops.stop() | self._daemon_loops.stop()

    def _serve_listing(self, request: Request, *, is_report: bool) -> Reply:
        current = self._collectors
        if current.jobs is None or not current.leadership.may_publish:
            return _STANDING_BY
        return current.pages.serve(request, current.jobs.scan, is_report=is_report)

    def _serve_job(self, request: Request) -> Reply:
        current = self._collectors
        if not request.query.get("id"):
            return Reply(b"Name a job: ?id=123\n", status=HTTPStatus.BAD_REQUEST)
        if current.jobs is None or not current.leadership.may_publish:
            return _STANDING_BY
        try:
            narrowed = map(request.query.get, ("scheduler", "schedd"))
            found = current.jobs.find(request.query["id"], *narrowed)
        except SourceError as error:
            return Reply(f"{error}\n".encode(), status=HTTPStatus.SERVICE_UNAVAILABLE)
        hide_users = current.settings.hide_users
        return json_reply(found, hide_users=hide_users, omit_unknown=True)
