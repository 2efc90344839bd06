"""The node exporter: one collection for each request."""

from __future__ import annotations

import dataclasses
import threading
import time
from collections.abc import Callable, Iterator
from http import HTTPStatus

from rusage_exporter import health, report
from rusage_exporter.health import Source
from rusage_exporter.kernel.files import DescriptorBudget
from rusage_exporter.node import privacy, reader
from rusage_exporter.node.jobs import JobTable
from rusage_exporter.node.publisher import JobPublisher, Publisher, count_jobs
from rusage_exporter.node.reader import JobReader
from rusage_exporter.settings import Address, Settings
from rusage_exporter.web.exposition import Format, own_samples
from rusage_exporter.web.server import Reply, Request


def _publishers(settings: Settings, source: Source) -> Iterator[Publisher]:
    yield JobPublisher(hide_users=settings.hide_users)
    # Imported here, so that they take no memory on the nodes that do without.
    if settings.slurm_steps:
        from rusage_exporter.node.step_series import StepPublisher

        yield StepPublisher(source)
    if settings.compat != "none":
        from rusage_exporter.node import compat

        yield compat.publisher(settings.compat, source, hide_users=settings.hide_users)


def _for_reading(settings: Settings) -> Settings:
    """Without the keys that only say how jobs are shown or served."""
    shown = dataclasses.replace(settings, linger=0, hide_users=False, slurm_steps=False, compat="")
    return dataclasses.replace(
        shown, listen_address=Address("", 0), web_config_file=None, log_level="", log_format=""
    )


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
        self._table = JobTable(settings.linger)
        self._reader = JobReader(settings, self._table, budget, clock, self._lock)
        self._follows_events = False
        self._show(settings, self._reader, list(_publishers(settings, self._reader.cgroup_source)))

    def follow_events(self) -> None:
        """From now on, also read each job as it starts and ends, where that can be done."""
        with self._lock:
            self._follows_events = True
            self._reader.follow_events()

    def metrics(self, page_format: Format) -> bytes:
        with self._lock:
            jobs = self._reader.collect()
            written = [text for p in self._publishers for text in p.write(jobs or [], page_format)]
            samples = list(own_samples("node", self._reader.sources()))
            if jobs is not None:
                samples += count_jobs(jobs, self._reader.schedulers)
            return page_format.page(written, samples)

    def jobs_report(self, request: Request | None = None) -> Reply:
        with self._lock:
            jobs = self._reader.collect()
            if jobs is None:
                message = b"This node's jobs are unknown: see rusage_source_errors_total\n"
                return Reply(message, status=HTTPStatus.SERVICE_UNAVAILABLE)
            parts = [part.report(job.key) for job in jobs for part in job.parts.values()]
            if self._settings.hide_users:
                parts = [p._replace(user=None, place=privacy.without_uids(p.place)) for p in parts]
            body = report.NodeReport(self._reader.machine, time.time(), self._clock(), parts)
        return Reply(report.encode(body), "application/json")

    def finish_lookups(self) -> None:
        """Give slow ways of naming a job their turn, before a collection that is the only one."""
        with self._lock:
            self._reader.collect()
        self._reader.finish_lookups()

    def shed_descriptors(self) -> None:
        """Close the files that are held open only to save time."""
        with self._lock:
            self._reader.shed_descriptors()

    def reconfigure(self, settings: Settings) -> None:
        """Ended jobs stay. If the way to find jobs changes, running ones are found anew."""
        old = new = self._reader
        if _for_reading(settings) != _for_reading(self._settings):
            new = JobReader(settings, self._table, self._budget, self._clock, self._lock)
        publishers = list(_publishers(settings, new.cgroup_source))
        with self._lock:
            self._show(settings, new, publishers)
            if new is old:
                return
            old.collect()  # some may have ended since the last request
            self._table.forget_running()
            old.close()
            new.remember_schedulers(old)
            self._reader = new
            if self._follows_events:
                new.follow_events()
            new.collect()
        old.join()

    def close(self) -> None:
        with self._lock:
            self._reader.close()
        self._reader.join()

    def _show(self, settings: Settings, job_reader: JobReader, publishers: list[Publisher]) -> None:
        self._settings, self._publishers = settings, publishers
        self._table.linger = settings.linger
        for source in job_reader.sources():
            source.hide_users = settings.hide_users
        for logger in (reader.log, health.log):
            (logger.addFilter if settings.hide_users else logger.removeFilter)(privacy.hide_uids)
