"""The node exporter: one collection for each request."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http import HTTPStatus
from typing import TYPE_CHECKING

from rusage_exporter import packed_reply, protocol
from rusage_exporter.config.flags import Affects
from rusage_exporter.config.settings import Settings
from rusage_exporter.health import Source
from rusage_exporter.kernel.files import DescriptorBudget
from rusage_exporter.node import gpus
from rusage_exporter.node.collector import NodeCollector
from rusage_exporter.node.jobs import NodeJob, Part
from rusage_exporter.node.series import JobPublisher, Publisher, count_ended, count_jobs
from rusage_exporter.resources import GPU_ENERGY, JobKey
from rusage_exporter.state import State
from rusage_exporter.web.exposition import Format, own_samples
from rusage_exporter.web.routes import json_reply, shared
from rusage_exporter.web.server import Reply, Request, Route

if TYPE_CHECKING:
    from rusage_exporter.node.gpus.meter import GpuMeter


def _publishers(settings: Settings, source: Source) -> Iterator[Publisher]:
    yield JobPublisher()
    # Imported here, so that they take no memory on the nodes that do without.
    if settings.slurm_steps:
        from rusage_exporter.node.step_series import StepPublisher

        yield StepPublisher(source)
    if settings.compat != "none":
        from rusage_exporter.node import compat

        yield compat.publisher(settings.compat, source)


def _wants_gpus(settings: Settings) -> bool:
    """Asked at every request, since a driver can be loaded late."""
    if settings.gpu == "auto":
        return gpus.has_driver(settings.procfs) and gpus.has_binding()
    return settings.gpu == "nvidia"


class NodeExporter:
    def __init__(
        self,
        settings: Settings,
        budget: DescriptorBudget,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._budget = budget
        self._clock = clock
        self._lock = threading.Lock()
        # Taken before the other, and held while the GPUs' driver is waited for.
        self._request_lock = threading.Lock()
        self._gpus: GpuMeter | None = None
        self._state = State()
        self._collector = NodeCollector(settings, self._state, budget, clock, self._lock)
        self._table, self._ended = self._collector.table, self._collector.ended
        self._table.on_end = self._keep_ended
        self._follows_events = False
        self._show(settings, list(_publishers(settings, self._collector.cgroup_source)))

    def start(self) -> None:
        """From now on, also read each job as it starts and ends, where that can be done."""
        with self._lock:
            self._follows_events = True
            self._collector.follow_events()

    def routes(self) -> dict[str, Route]:
        return {protocol.ROUTE: shared(self.serve_jobs)}

    def metrics(self, page_format: Format) -> bytes:
        with self._collection() as jobs:
            page_format = page_format.hiding_users(self._settings.hide_users)
            publishers, sources = list(self._publishers), list(self._collector.sources())
            if self._gpus is not None:
                publishers += self._gpus.publishers(self._settings)
                sources += self._gpus.sources()
            written = [text for p in publishers for text in p.write(jobs or [], page_format)]
            samples = self._collector.daemons.sample()
            samples += own_samples("node", sources)
            if jobs is not None:
                samples += count_jobs(jobs, self._collector.schedulers)
            self._ended.expire(self._clock())
            samples += count_ended(self._ended)
            return page_format.page(written, samples)

    def serve_jobs(self, request: Request | None = None) -> Reply:
        asked = request.query if request else {}
        try:
            query = protocol.parse_query(asked)
        except ValueError as error:
            return Reply(f"{error}\n".encode(), status=HTTPStatus.BAD_REQUEST)
        with self._collection() as jobs:
            if jobs is None:
                message = b"This node's jobs are unknown: see rusage_source_errors_total\n"
                return Reply(message, status=HTTPStatus.SERVICE_UNAVAILABLE)
            held = [part.reading(part.key) for part in self._collector.held_parts()]
            reply = self._reply(jobs, query)._replace(held=held)
        is_packed = asked.get(packed_reply.PARAMETER) == packed_reply.FORM
        document = packed_reply.document(reply) if is_packed else protocol.document(reply)
        return json_reply(document, hide_users=self._settings.hide_users)

    def survey(self) -> tuple[list[NodeJob] | None, list[Source], set[str]]:
        """For `doctor`: the running jobs, the sources, and the schedulers that were seen."""
        self.finish_lookups()
        with self._collection() as jobs:
            running = jobs and [job for job in jobs if job.running]
            return running, list(self._collector.sources()), self._collector.schedulers

    def finish_lookups(self) -> None:
        """Give slow look-ups their turn, before a collection that is the only one."""
        with self._collection(is_only=True):
            self._collector.daemons.sample(wait_for_lookups=True)
        self._collector.finish_lookups()

    def shed_descriptors(self) -> None:
        """Close the files that are held open only to save time."""
        with self._lock:
            self._collector.shed_descriptors()

    def reconfigure(self, settings: Settings) -> None:
        """Ended jobs stay. If the way to find jobs changes, running ones are found anew."""
        old = new = self._collector
        state = self._state
        if settings.differs(self._settings, Affects.COLLECTION):
            state = State(state)
            new = NodeCollector(settings, state, self._budget, self._clock, self._lock)
        publishers = list(_publishers(settings, new.cgroup_source))
        with self._request_lock, self._lock:
            self._show(settings, publishers)
            if new is not old:
                old.collect()  # some may have ended since the last request
                self._table.forget_running()
                old.close()
                state.drop_unused()
                self._collector, self._state = new, state
                if self._follows_events:
                    new.follow_events()
                new.collect()
            # Last, so that the parts which ended above still have their energy.
            self._switch_gpus(on=_wants_gpus(settings))
        if new is not old:
            old.join()

    def close(self) -> None:
        with self._request_lock, self._lock:
            self._collector.close()
            self._switch_gpus(on=False)
        self._collector.join()

    @contextmanager
    def _collection(self, *, is_only: bool = False) -> Iterator[list[NodeJob] | None]:
        """The jobs, under the lock. None when they are unknown."""
        with self._request_lock:
            with self._lock:
                jobs = self._collector.collect()
                self._switch_gpus(on=_wants_gpus(self._settings))
                if self._gpus is None or jobs is None:
                    yield jobs
                    return
                has_jobs = any(job.running for job in jobs)
            # Without the lock, so that a job which ends meanwhile still gets its final reading.
            reading = self._gpus.read(has_jobs=has_jobs, is_only=is_only)
            with self._lock:
                jobs = list(self._table.jobs.values())
                self._gpus.attribute(jobs, reading, self._collector.procfs)
                yield jobs

    def _switch_gpus(self, *, on: bool) -> None:
        if on and self._gpus is None:
            from rusage_exporter.node.gpus.meter import GpuMeter

            self._gpus = GpuMeter(self._clock)
        elif not on and self._gpus is not None:
            self._gpus.close()
            self._gpus = None

    def _reply(self, jobs: list[NodeJob], query: protocol.Query | None) -> protocol.NodeReply:
        now = self._clock()
        header = (self._collector.machine, time.time(), now)
        if query is None:
            parts = [self._reading(job, part) for job in jobs for part in job.parts.values()]
            return protocol.NodeReply(*header, parts)
        running = (self._reading(job, part) for job in jobs for part in job.running)
        return protocol.NodeReply(*header, *self._ended.fetch(query, running, now))

    def _keep_ended(self, key: JobKey, part: Part, now: float) -> None:
        reading = part.reading(key)
        if reading.identified:
            usage = {**reading.usage, **part.allocation}
            if self._gpus and (energy := self._gpus.holdings.totals(part).get(GPU_ENERGY)):
                usage[GPU_ENERGY] = energy
            self._ended.add(reading._replace(usage=usage, read_uptime=part.read_at), now)

    def _reading(self, job: NodeJob, part: Part) -> protocol.PartReading:
        reading = part.reading(job.key)
        of_gpus = self._gpus and self._gpus.holdings.totals(part)
        return reading._replace(usage={**reading.usage, **of_gpus}) if of_gpus else reading

    def _show(self, settings: Settings, publishers: list[Publisher]) -> None:
        self._settings, self._publishers = settings, publishers
        self._table.linger = settings.linger
        self._ended.retention = settings.ended_jobs_retention
