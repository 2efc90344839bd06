"""Finds and reads the jobs: all of them for each request, and each at its start and end."""

from __future__ import annotations

import gc
import itertools
import logging
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext

from rusage_exporter import schedulers
from rusage_exporter.config.settings import Settings
from rusage_exporter.health import Reason, Source, SourceError
from rusage_exporter.kernel.cgroup_files import UNIFIED
from rusage_exporter.kernel.cgroup_tree import find_hierarchies
from rusage_exporter.kernel.clock import StepDetector
from rusage_exporter.kernel.files import DescriptorBudget
from rusage_exporter.kernel.inotify import Inotify
from rusage_exporter.node.cgroups.cgroup import NodeContext
from rusage_exporter.node.cgroups.events import CgroupEvents, EventThread
from rusage_exporter.node.cgroups.finder import CgroupFinder
from rusage_exporter.node.cgroups.watches import CgroupWatches
from rusage_exporter.node.daemons import NodeDaemons
from rusage_exporter.node.ended import EndedParts
from rusage_exporter.node.jobs import ONLY_IO, JobTable, NodeJob, Part
from rusage_exporter.node.process_jobs import ProcessJobs
from rusage_exporter.schedulers.layout import Host
from rusage_exporter.state import State

log = logging.getLogger(__name__)

SCRAPES_ONLY = "jobs are read only at scrapes, so short ones and last seconds are missed: %s"


class _Seen:
    """What has been said once, and is not taken back or said again."""

    def __init__(self) -> None:
        # Their counts of jobs stay, at 0, when they have none.
        self.schedulers: set[str] = set()
        self.fallbacks: set[tuple[str, frozenset[str]]] = set()
        self.misreads: set[tuple[str, str]] = set()


class NodeCollector:
    """Callers hold `lock`, except for `finish_lookups` and `join`. Its own thread takes it too."""

    def __init__(
        self,
        settings: Settings,
        state: State,
        budget: DescriptorBudget,
        clock: Callable[[], float],
        lock: threading.Lock,
    ) -> None:
        self.table, self.ended = state.keep(JobTable), state.keep(EndedParts)
        self._clock = clock
        self._lock = lock
        host = Host.of(settings, state)
        procfs, self._users = host.procfs, host.users
        self.procfs, self._procfs_source = procfs, procfs.source
        self.cgroup_source = state.keep(Source, "cgroup")
        self._layouts = schedulers.layouts(host, settings)
        self._finder = CgroupFinder(settings.cgroup_mount, self._layouts, self.cgroup_source)
        context = NodeContext(self._finder, budget, procfs, self.cgroup_source, itertools.count())
        self._cgroups = CgroupWatches(context)
        self._processes = ProcessJobs(procfs, self._layouts, self._finder.job_names)
        self.daemons = NodeDaemons(settings, state, self._processes.pids_named)
        self._wall_clock, self._clock_source = state.keep(StepDetector), state.keep(Source, "clock")
        # Exporters that read one tree on one machine agree on this, and so count once.
        self.machine = f"{procfs.machine_id()}:{os.path.realpath(settings.cgroup_mount)}"
        self._seen = state.keep(_Seen)
        self._process_parts: list[Part] = []
        self._has_collected = False
        self._mount = settings.cgroup_mount
        # It only counts errors: on an idle node, the age of its last success would mean nothing.
        self._event_source = state.keep(Source, "inotify")
        self._events: CgroupEvents | None = None
        self._event_thread: EventThread | None = None

    @property
    def schedulers(self) -> set[str]:
        return self._seen.schedulers & {layout.scheduler for layout in self._layouts}

    def sources(self) -> Iterator[Source]:
        yield from (self.cgroup_source, self._procfs_source, self._event_source)
        yield from (self._users.source, self._clock_source)
        for layout in self._layouts:
            yield from layout.sources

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
        self._finder.hierarchies = hierarchies
        self._events = CgroupEvents(
            notifier, hierarchies[UNIFIED], self._finder, self._cgroups, self._event_source
        )
        self._handle_events()
        self._event_thread = EventThread(notifier, self._between_scrapes)

    def collect(self) -> list[NodeJob] | None:
        """None when the jobs are unknown, which is not the same as having none."""
        if step := self._wall_clock.step():
            message = f"set by {step:+.0f} s; running jobs keep the start times that they had"
            self._clock_source.count(SourceError(Reason.STEPPED, message))
        # Queued events come first: one may say that a reading was not the last after all.
        self._handle_events()
        with nullcontext() if self._has_collected else self._first_collection():
            jobs = self._read_jobs()
        self._has_collected = True
        self._seen.schedulers |= self._finder.schedulers_present
        if self._events is not None and self._event_thread is not None:
            self._events.reconcile()
            if self._events.seconds_to_wait() is not None:
                self._event_thread.wake()
        return jobs

    def held_parts(self) -> list[Part]:
        return self._cgroups.held(self._clock())

    def shed_descriptors(self) -> None:
        self._cgroups.shed_descriptors(self._clock())

    def finish_lookups(self) -> None:
        for layout in self._layouts:
            layout.finish_lookups()
        self._users.finish_lookups()

    def close(self) -> None:
        self._events = None
        self._cgroups.close()

    def join(self) -> None:
        """After `close`."""
        thread, self._event_thread = self._event_thread, None
        if thread is not None:
            thread.stop()

    @contextmanager
    def _first_collection(self) -> Iterator[None]:
        # What it makes lasts as long as the jobs. Looking there for garbage would add a fifth.
        gc.disable()
        try:
            # Every process is read for its job's name, and again for the table of all.
            with self.procfs.remembering():
                yield
        finally:
            # This moves it all to the oldest generation, without a look.
            gc.freeze()
            gc.unfreeze()
            gc.enable()

    def _between_scrapes(self) -> float | None:
        with self._lock:
            self._handle_events()
            return self._events.seconds_to_wait() if self._events else None

    def _handle_events(self) -> None:
        now = self._clock()
        with self._event_source.contained():
            if self._events is not None and self._events.handle(now):
                running = self._cgroups.running()
                # The table takes a job in while it runs, and ends it when it no longer does.
                if missed := self._cgroups.take_missed():
                    self._update_table(running + missed, now)
                self._update_table(running, now)

    def _read_jobs(self) -> list[NodeJob] | None:
        now = self._clock()
        parts: list[Part] = []
        with self.cgroup_source.attempt():
            parts += self._cgroups.sample(now, self._events.waiting if self._events else ())
        # Where there has never been a cgroup mount, the processes are all there is to know.
        if not self.cgroup_source.up and self._finder.hierarchies:
            return None
        with self._procfs_source.attempt():
            self._process_parts = self._processes.sample(now, self._cgroups.pids)
            self._cgroups.note_stirred(*self._processes.stirred)
        if not self._procfs_source.up and self._processes.has_any:
            # A part that the table never had would end without an entry.
            self._update_table(parts, now)
            return None
        if not (self.cgroup_source.up or parts or self._process_parts or self._seen.schedulers):
            return None
        for part in self._update_table(parts, now):
            if not part.fallback <= ONLY_IO:  # few schedulers turn on the io controller
                self._log_fallback(part)
            if part.misread:
                self._log_misread(part)
        self.table.end_forgotten(now)
        return list(self.table.jobs.values())

    def _update_table(self, parts: list[Part], now: float) -> list[Part]:
        """Takes the parts that have a cgroup, and gives all that run."""
        if self._process_parts:
            # A job's cgroup holds these same processes, or will in a moment.
            with_cgroup = {part.key for part in parts}
            self._process_parts = [
                p
                for p in self._process_parts
                if p.key not in with_cgroup and not self.table.had_cgroup(p)
            ]
            parts = parts + self._process_parts
        self.table.update(parts, now)
        self._seen.schedulers.update([part.layout.scheduler for part in parts])
        return parts

    def _log_misread(self, part: Part) -> None:
        for resource in sorted(part.misread):
            cause = (part.layout.scheduler, resource)
            if cause not in self._seen.misreads:
                self._seen.misreads.add(cause)
                log.warning(
                    "%s job %s: its cgroup %s reads zero %s while its processes use some; "
                    "the zero is published, and rusage_node_jobs_misread counts such jobs",
                    *part.key[:2],
                    part.place,
                    resource,
                )

    def _log_fallback(self, part: Part) -> None:
        lacking = part.fallback - ONLY_IO
        cause = (part.layout.scheduler, lacking)
        if cause not in self._seen.fallbacks:
            self._seen.fallbacks.add(cause)
            log.warning(
                "%s job %s has no cgroup for %s, so its processes are measured; to fix that, %s",
                *part.key[:2],
                " or ".join(sorted(lacking)),
                part.layout.remedy,
            )
