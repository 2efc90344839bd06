"""The node exporter: one collection for each request."""

from __future__ import annotations

import dataclasses
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http import HTTPStatus
from typing import TYPE_CHECKING

from rusage_exporter import health, nvidia, report
from rusage_exporter.health import Source
from rusage_exporter.kernel.files import DescriptorBudget
from rusage_exporter.node import privacy, reader
from rusage_exporter.node.jobs import Job, JobTable
from rusage_exporter.node.part import Part
from rusage_exporter.node.publisher import JobPublisher, Publisher, count_jobs
from rusage_exporter.node.reader import JobReader
from rusage_exporter.settings import Address, Settings
from rusage_exporter.web.exposition import Format, own_samples
from rusage_exporter.web.server import Reply, Request

if TYPE_CHECKING:
    from rusage_exporter.node.gpus.meter import GpuMeter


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
    shown = dataclasses.replace(shown, gpu="")
    return dataclasses.replace(
        shown, listen_address=Address("", 0), web_config_file=None, log_level="", log_format=""
    )


def _wants_gpus(settings: Settings) -> bool:
    """Asked at every request, since a driver can be loaded late."""
    if settings.gpu == "auto":
        return nvidia.has_driver(settings.procfs) and nvidia.has_binding()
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
        with self._collection() as jobs:
            publishers, sources = list(self._publishers), list(self._reader.sources())
            if self._gpus is not None:
                publishers += self._gpus.publishers(self._settings)
                sources += self._gpus.sources()
            written = [text for p in publishers for text in p.write(jobs or [], page_format)]
            samples = list(own_samples("node", sources))
            if jobs is not None:
                samples += count_jobs(jobs, self._reader.schedulers)
            return page_format.page(written, samples)

    def jobs_report(self, request: Request | None = None) -> Reply:
        with self._collection() as jobs:
            if jobs is None:
                message = b"This node's jobs are unknown: see rusage_source_errors_total\n"
                return Reply(message, status=HTTPStatus.SERVICE_UNAVAILABLE)
            parts = [self._report(job, part) for job in jobs for part in job.parts.values()]
            if self._settings.hide_users:
                parts = [p._replace(user=None, place=privacy.without_uids(p.place)) for p in parts]
            body = report.NodeReport(self._reader.machine, time.time(), self._clock(), parts)
        return Reply(report.encode(body), "application/json")

    def finish_lookups(self) -> None:
        """Give slow ways of naming a job their turn, before a collection that is the only one."""
        with self._collection(is_only=True):
            pass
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
        with self._request_lock, self._lock:
            self._show(settings, new, publishers)
            self._switch_gpus(on=_wants_gpus(settings))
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
        with self._request_lock, self._lock:
            self._reader.close()
            self._switch_gpus(on=False)
        self._reader.join()

    @contextmanager
    def _collection(self, *, is_only: bool = False) -> Iterator[list[Job] | None]:
        """The jobs, under the lock. None when they are unknown."""
        with self._request_lock:
            with self._lock:
                jobs = self._reader.collect()
                self._switch_gpus(on=_wants_gpus(self._settings))
                if self._gpus is None or jobs is None:
                    yield jobs
                    return
                has_jobs = any(job.running for job in jobs)
            # Without the lock, so that a job which ends meanwhile still gets its final reading.
            reading = self._gpus.read(has_jobs=has_jobs, is_only=is_only)
            with self._lock:
                jobs = list(self._table.jobs.values())
                procfs, hide_users = self._reader.procfs, self._settings.hide_users
                self._gpus.attribute(jobs, reading, procfs, hide_users=hide_users)
                yield jobs

    def _switch_gpus(self, *, on: bool) -> None:
        if on and self._gpus is None:
            from rusage_exporter.node.gpus.meter import GpuMeter

            self._gpus = GpuMeter(self._clock)
        elif not on and self._gpus is not None:
            self._gpus.close()
            self._gpus = None

    def _report(self, job: Job, part: Part) -> report.PartReport:
        reported = part.report(job.key)
        of_gpus = self._gpus and self._gpus.holdings.totals(part)
        return reported._replace(usage={**reported.usage, **of_gpus}) if of_gpus else reported

    def _show(self, settings: Settings, job_reader: JobReader, publishers: list[Publisher]) -> None:
        self._settings, self._publishers = settings, publishers
        self._table.linger = settings.linger
        for source in job_reader.sources():
            source.hide_users = settings.hide_users
        for logger in (reader.log, health.log):
            (logger.addFilter if settings.hide_users else logger.removeFilter)(privacy.hide_uids)
