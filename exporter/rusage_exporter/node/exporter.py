"""The node exporter: one collection for each request."""

from __future__ import annotations

import logging
import os
import threading
import time
from collections.abc import Callable
from http import HTTPStatus

from rusage_exporter import report
from rusage_exporter.health import Source
from rusage_exporter.kernel.files import DescriptorBudget
from rusage_exporter.kernel.procfs import Procfs
from rusage_exporter.kernel.users import Users
from rusage_exporter.node.cgroup_finder import CgroupFinder
from rusage_exporter.node.cgroup_jobs import CgroupJobs
from rusage_exporter.node.cgroup_watch import Tools
from rusage_exporter.node.jobs import Job, JobTable
from rusage_exporter.node.part import Part
from rusage_exporter.node.process_jobs import ProcessJobs
from rusage_exporter.node.publisher import JobPublisher, count_jobs
from rusage_exporter.schedulers import SCHEDULERS
from rusage_exporter.schedulers.layout import Host
from rusage_exporter.schedulers.units import UnitLayout
from rusage_exporter.settings import Settings
from rusage_exporter.web.exposition import Format, own_samples
from rusage_exporter.web.server import Reply

log = logging.getLogger(__name__)


class NodeExporter:
    def __init__(
        self,
        settings: Settings,
        budget: DescriptorBudget,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._clock = clock
        self._cgroup_source, self._procfs_source = Source("cgroup"), Source("procfs")
        procfs = Procfs(settings.procfs, self._procfs_source)
        host = Host(procfs, Users(settings.rootfs))
        self._layouts = [
            *(scheduler.layout(host, settings) for scheduler in SCHEDULERS.values()),
            *(UnitLayout(name, pattern, host, settings.rootfs) for name, pattern in settings.units),
        ]
        self._finder = CgroupFinder(settings.cgroup_mount, self._layouts, self._cgroup_source)
        self._cgroups = CgroupJobs(Tools(self._finder, budget, procfs, self._cgroup_source))
        self._processes = ProcessJobs(procfs, self._layouts, self._finder.job_names)
        self._table = JobTable(settings.linger)
        self._publisher = JobPublisher()
        # Exporters that read one tree on one machine agree on this, and so count once.
        self._machine = f"{procfs.machine_id()}:{os.path.realpath(settings.cgroup_mount)}"
        self._schedulers_seen: set[str] = set()
        self._fallbacks_logged: set[tuple[str, frozenset[str]]] = set()
        self._lock = threading.Lock()

    def metrics(self, page_format: Format) -> bytes:
        with self._lock:
            jobs = self._collect()
            sources = [self._cgroup_source, self._procfs_source]
            sources += (source for layout in self._layouts for source in layout.sources)
            samples = list(own_samples("node", sources))
            if jobs is not None:
                schedulers = self._schedulers_seen | self._finder.schedulers_present
                samples += count_jobs(jobs, schedulers)
            return page_format.page(self._publisher.write(jobs or [], page_format), samples)

    def jobs_report(self, accept: str = "") -> Reply:
        with self._lock:
            jobs = self._collect()
            if jobs is None:
                message = b"This node's jobs are unknown: see rusage_source_errors_total\n"
                return Reply(message, status=HTTPStatus.SERVICE_UNAVAILABLE)
            parts = [part.report(job.key) for job in jobs for part in job.parts.values()]
            body = report.NodeReport(self._machine, time.time(), self._clock(), parts)
        return Reply(report.encode(body), "application/json")

    def finish_lookups(self) -> None:
        """Give slow ways of naming a job their turn, before a collection that is the only one."""
        with self._lock:
            self._collect()
        for layout in self._layouts:
            layout.finish_lookups()

    def close(self) -> None:
        with self._lock:
            self._cgroups.close()

    def _collect(self) -> list[Job] | None:
        """None when the jobs are unknown, which is not the same as having none."""
        now = self._clock()
        parts: list[Part] = []
        with self._cgroup_source.attempt():
            parts += self._cgroups.sample(now)
        # Where there has never been a cgroup mount, the processes are all there is to know.
        if not self._cgroup_source.up and self._finder.hierarchies:
            return None
        with self._procfs_source.attempt():
            if without_cgroup := self._processes.sample(now):
                # A job's cgroup holds these same processes, or will in a moment.
                with_cgroup = {part.key for part in parts}
                parts += (part for part in without_cgroup if part.key not in with_cgroup)
        if not self._procfs_source.up and self._processes.has_any:
            return None
        if not self._cgroup_source.up and not parts and not self._schedulers_seen:
            return None
        self._table.update(parts, now)
        for part in parts:
            self._schedulers_seen.add(part.layout.scheduler)
            if part.fallback:
                self._log_fallback(part)
        return list(self._table.jobs.values())

    def _log_fallback(self, part: Part) -> None:
        cause = (part.layout.scheduler, part.fallback)
        if cause not in self._fallbacks_logged:
            self._fallbacks_logged.add(cause)
            log.warning(
                "%s job %s has no cgroup for %s, so its processes are measured; to fix that, %s",
                *part.key[:2],
                " or ".join(sorted(part.fallback)),
                part.layout.remedy,
            )
