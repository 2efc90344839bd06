"""The node exporter: one collection for each request, and a look at each job's start and end."""

from __future__ import annotations

import logging
import os
import threading
import time
from collections.abc import Callable
from http import HTTPStatus

from rusage_exporter import report
from rusage_exporter.health import Source, SourceError
from rusage_exporter.kernel.cgroup_v2 import UNIFIED
from rusage_exporter.kernel.files import DescriptorBudget
from rusage_exporter.kernel.inotify import Inotify
from rusage_exporter.kernel.mounts import find_hierarchies
from rusage_exporter.kernel.procfs import Procfs
from rusage_exporter.kernel.users import Users
from rusage_exporter.node.cgroup_events import CgroupEvents
from rusage_exporter.node.cgroup_finder import CgroupFinder
from rusage_exporter.node.cgroup_jobs import CgroupJobs
from rusage_exporter.node.cgroup_watch import Tools
from rusage_exporter.node.event_thread import EventThread
from rusage_exporter.node.jobs import Job, JobTable
from rusage_exporter.node.part import Part
from rusage_exporter.node.process_jobs import ProcessJobs
from rusage_exporter.node.publisher import JobPublisher, count_jobs
from rusage_exporter.schedulers import SCHEDULERS
from rusage_exporter.schedulers.layout import Host
from rusage_exporter.schedulers.units import UnitLayout
from rusage_exporter.settings import Settings
from rusage_exporter.web.exposition import Format, own_samples
from rusage_exporter.web.server import Reply, Request

log = logging.getLogger(__name__)

SCRAPES_ONLY = "jobs are read only at scrapes, so short ones and last seconds are missed: %s"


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
        self._misreads_logged: set[tuple[str, str]] = set()
        self._process_parts: list[Part] = []
        self._mount = settings.cgroup_mount
        # It only counts errors: on an idle node, the age of its last success would mean nothing.
        self._event_source = Source("inotify")
        self._events: CgroupEvents | None = None
        self._event_thread: EventThread | None = None
        self._lock = threading.Lock()

    def follow_events(self) -> None:
        """From now on, also read each job as it starts and ends, where that can be done."""
        try:
            hierarchies = find_hierarchies(self._mount)
            if hierarchies.keys() != {UNIFIED}:
                log.info(SCRAPES_ONLY, "cgroup v1 has no cgroup.events")
                return
            notifier = Inotify()
        except SourceError as error:
            log.info(SCRAPES_ONLY, error)
            return
        except OSError as error:
            log.warning(SCRAPES_ONLY, f"inotify is unavailable: {error.strerror}")
            return
        with self._lock:
            self._finder.hierarchies = hierarchies
            self._events = CgroupEvents(
                notifier, hierarchies[UNIFIED], self._finder, self._cgroups, self._event_source
            )
            self._handle_events()
            self._event_thread = EventThread(notifier, self._between_scrapes)

    def metrics(self, page_format: Format) -> bytes:
        with self._lock:
            jobs = self._collect()
            sources = [self._cgroup_source, self._procfs_source, self._event_source]
            sources += (source for layout in self._layouts for source in layout.sources)
            samples = list(own_samples("node", sources))
            if jobs is not None:
                schedulers = self._schedulers_seen | self._finder.schedulers_present
                samples += count_jobs(jobs, schedulers)
            return page_format.page(self._publisher.write(jobs or [], page_format), samples)

    def jobs_report(self, request: Request | None = None) -> Reply:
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
            thread, self._event_thread, self._events = self._event_thread, None, None
            self._cgroups.close()
        if thread is not None:
            thread.stop()

    def _between_scrapes(self) -> float | None:
        with self._lock:
            self._handle_events()
            return self._events.seconds_to_wait() if self._events else None

    def _handle_events(self) -> None:
        now = self._clock()
        try:
            if self._events is not None and self._events.handle(now):
                running = self._cgroups.running()
                # The table takes a job in while it runs, and ends it when it no longer does.
                if missed := self._cgroups.take_missed():
                    self._update_table(running + missed, now)
                self._update_table(running, now)
        except Exception as error:
            # One job's oddity must cost neither the thread nor a scrape.
            log.debug("handling events failed", exc_info=True)
            self._event_source.count(SourceError.from_fault(error))

    def _collect(self) -> list[Job] | None:
        """None when the jobs are unknown, which is not the same as having none."""
        # Queued events come first: one may say that a reading was not the last after all.
        self._handle_events()
        jobs = self._read_jobs()
        if self._events is not None and self._event_thread is not None:
            self._events.reconcile()
            if self._events.seconds_to_wait() is not None:
                self._event_thread.wake()
        return jobs

    def _read_jobs(self) -> list[Job] | None:
        now = self._clock()
        parts: list[Part] = []
        with self._cgroup_source.attempt():
            parts += self._cgroups.sample(now)
        # Where there has never been a cgroup mount, the processes are all there is to know.
        if not self._cgroup_source.up and self._finder.hierarchies:
            return None
        with self._procfs_source.attempt():
            self._process_parts = self._processes.sample(now)
        if not self._procfs_source.up and self._processes.has_any:
            return None
        if not (self._cgroup_source.up or parts or self._process_parts or self._schedulers_seen):
            return None
        for part in self._update_table(parts, now):
            if part.fallback:
                self._log_fallback(part)
            if part.misread:
                self._log_misread(part)
        return list(self._table.jobs.values())

    def _update_table(self, parts: list[Part], now: float) -> list[Part]:
        """Takes the parts that have a cgroup, and gives all that run."""
        if self._process_parts:
            # A job's cgroup holds these same processes, or will in a moment.
            with_cgroup = {part.key for part in parts}
            self._process_parts = [
                p
                for p in self._process_parts
                if p.key not in with_cgroup and not self._table.had_cgroup(p)
            ]
            parts = parts + self._process_parts
        self._table.update(parts, now)
        self._schedulers_seen.update([part.layout.scheduler for part in parts])
        return parts

    def _log_misread(self, part: Part) -> None:
        for resource in sorted(part.misread):
            cause = (part.layout.scheduler, resource)
            if cause not in self._misreads_logged:
                self._misreads_logged.add(cause)
                log.warning(
                    "%s job %s: its cgroup %s reads zero %s while its processes use some; "
                    "the zero is published, and rusage_node_jobs_misread counts such jobs",
                    *part.key[:2],
                    part.place,
                    resource,
                )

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
