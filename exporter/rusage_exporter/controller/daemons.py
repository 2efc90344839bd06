"""Samples the scheduler's daemons, apart from its commands, which hang when a daemon is sick."""

from __future__ import annotations

import contextlib
import itertools
import os
import threading
from collections.abc import Callable, Iterator, Sequence

import psutil

from rusage_exporter.controller import metrics
from rusage_exporter.controller.daemon_finder import DaemonFinder
from rusage_exporter.controller.daemon_version import installed_version
from rusage_exporter.health import Source, SourceError
from rusage_exporter.kernel.limits import tightest_memory_limit
from rusage_exporter.kernel.mounts import find_hierarchies
from rusage_exporter.kernel.procfs import PSUTIL_ERRORS, Process, Procfs
from rusage_exporter.metric import Metric
from rusage_exporter.schedulers import SCHEDULERS
from rusage_exporter.settings import Settings
from rusage_exporter.web.exposition import Sample

_Kind = tuple[str, str]
_OVERLAP_SAMPLES = 20
_SAMPLES_BETWEEN_LOOKUPS = 20
# A companion that is younger than its daemon by more than this came with a re-execution.
_START_UP_TICKS = 30 * os.sysconf("SC_CLK_TCK")


class _Life:
    """One process under one `daemon` label."""

    def __init__(
        self,
        kind: _Kind,
        process: Process,
        origin: Process,
        start_time: float | None,
        *,
        beside_older: bool,
    ) -> None:
        self._beside_older = beside_older
        self.pid = process.pid
        self.key = (process.pid, process.start_ticks)
        self.samples = 0
        self._kind = kind
        self.begin(origin, start_time)

    def begin(self, origin: Process, start_time: float | None) -> None:
        """`origin` is the process whose start marks when the present program began."""
        self.origin_ticks = origin.start_ticks
        # Read once: the kernel's boot time moves with the clock, which would look like a restart.
        self.start_time = start_time
        self.version: str | None = None
        self._start_lookup()

    def note_sample(self) -> None:
        self.samples += 1
        # The command may have timed out on a machine that was busy booting.
        is_due = self.version is None and self.samples % _SAMPLES_BETWEEN_LOOKUPS == 0
        if is_due and not self.lookup.is_alive():
            self._start_lookup()

    @property
    def is_successor(self) -> bool:
        """Whether it came so lately that it may be a restart which overlaps the old process."""
        return self._beside_older and self.samples <= _OVERLAP_SAMPLES

    def _start_lookup(self) -> None:
        self.lookup = threading.Thread(target=self._look_up_version, daemon=True)
        self.lookup.start()

    def _look_up_version(self) -> None:
        self.version = installed_version(*self._kind, self.start_time or 0)


class DaemonCollector:
    def __init__(self, settings: Settings) -> None:
        self.source = Source("procfs")
        self.samples: list[Sample] = []
        self._cgroup_mount = settings.cgroup_mount
        self._procfs = Procfs(settings.procfs, self.source)
        self._finder = DaemonFinder(self._procfs, settings)
        known = [(s.name, daemon) for s in SCHEDULERS.values() for daemon in s.daemons]
        self._has_sampled = False
        self._kinds = settings.daemons or known
        # A daemon that was asked for is down until it is found. A known one is absent until then.
        self._lives: dict[_Kind, dict[str, _Life | None]] = {
            kind: {kind[1]: None} if settings.daemons else {} for kind in self._kinds
        }

    def take_over(self, previous: DaemonCollector) -> None:
        """After a reload, a daemon keeps its label and start time, and a dead one stays down."""
        if self._procfs.root == previous._procfs.root:
            self.samples, self._has_sampled = previous.samples, previous._has_sampled
            for kind, lives in self._lives.items():
                self._lives[kind] = previous._lives.get(kind) or lives

    def collect(self, *, wait_for_versions: bool = False) -> None:
        samples: list[Sample] = []
        with self.source.attempt():
            for kind, processes in self._finder.find(self._kinds).items():
                self._assign_labels(kind, processes)
                for label, life in self._lives[kind].items():
                    if life is not None and wait_for_versions:
                        life.lookup.join()
                    samples += self._sample({"scheduler": kind[0], "daemon": label}, life)
        self._has_sampled = True
        self.samples = samples if self.source.up else []

    def _assign_labels(self, kind: _Kind, processes: Sequence[Process]) -> None:
        """A process keeps its label, and one that replaces it takes that label over."""
        lives, name = self._lives[kind], kind[1]
        unlabelled = {(process.pid, process.start_ticks): process for process in processes}
        for label, life in list(lives.items()):
            if life is None:
                continue
            if (process := unlabelled.pop(life.key, None)) is None:
                lives[label] = None
                # A second one that came and went is no daemon that is down.
                if label != name and life.samples == 1:
                    del lives[label]
            elif (origin := self._origin(process)).start_ticks > life.origin_ticks:
                life.begin(origin, self._procfs.start_time(origin))
        for label, life in list(lives.items()):
            base, _, number = label.rpartition(":")
            if life and life.is_successor and number.isdigit() and lives.get(base, life) is None:
                lives[base] = lives.pop(label)
        for process in unlabelled.values():
            base = self._instance_name(kind, process)
            labels = itertools.chain([base], (f"{base}:{n}" for n in itertools.count(2)))
            label = next(label for label in labels if lives.get(label) is None)
            if base != name and lives == {name: None}:
                del lives[name]  # the one that was asked for turns out to have a longer name
            origin, beside_older = self._origin(process), label not in lives and self._has_sampled
            start_time = self._procfs.start_time(origin)
            lives[label] = _Life(kind, process, origin, start_time, beside_older=beside_older)

    def _origin(self, process: Process) -> Process:
        """`scontrol reconfigure` can keep the pid and its start time, but never slurmscriptd."""
        companion = self._finder.companions.get(process.pid, process)
        is_later = companion.start_ticks - process.start_ticks > _START_UP_TICKS
        return companion if is_later else process

    def _instance_name(self, kind: _Kind, process: Process) -> str:
        scheduler, name = kind
        flag = SCHEDULERS[scheduler].instance_flag if scheduler in SCHEDULERS else None
        arguments = self._procfs.arguments(process.pid)
        given = [value for before, value in zip(arguments, arguments[1:]) if before == flag]
        return f"{name}:{given[0]}" if given else name

    def _sample(self, labels: dict[str, str], life: _Life | None) -> list[Sample]:
        if life is not None:
            life.note_sample()
            samples = list(self._read(labels, life))
            # If it ended meanwhile, some of those may be of another process that got its pid.
            process = self._procfs.process(life.pid)
            if process is not None and (process.pid, process.start_ticks) == life.key:
                return [(metrics.DAEMON_UP, labels, 1), *samples]
        return [(metrics.DAEMON_UP, labels, 0)]

    def _read(self, labels: dict[str, str], life: _Life) -> Iterator[Sample]:
        memory = self._procfs.memory(life.pid)
        yield metrics.DAEMON_ANON, labels, memory.anon
        yield metrics.DAEMON_SWAP, labels, memory.swap
        yield metrics.DAEMON_LIMIT, labels, self._memory_limit(life.pid)
        yield metrics.DAEMON_START, labels, life.start_time
        yield metrics.DAEMON_MAX_FDS, labels, self._procfs.max_descriptors(life.pid)
        if life.version is not None:
            yield metrics.DAEMON_INFO, {**labels, "version": life.version}, 1
        readers: dict[Metric, Callable[[psutil.Process], float | None]] = {
            # A process that is exiting has no memory left to read, which is not 0 bytes in use.
            metrics.DAEMON_RESIDENT: lambda handle: handle.memory_info().rss or None,
            metrics.DAEMON_CPU: lambda handle: round(sum(handle.cpu_times()[:2]), 6),
            metrics.DAEMON_THREADS: psutil.Process.num_threads,
            metrics.DAEMON_OPEN_FDS: self._open_descriptors,
        }
        for metric, read in readers.items():
            try:
                yield metric, labels, read(self._procfs.handle(life.pid))
            except PSUTIL_ERRORS as error:
                self.source.count(_as_source_error(error, labels["daemon"], metric))

    def _open_descriptors(self, handle: psutil.Process) -> int:
        try:
            return handle.num_fds()
        except psutil.AccessDenied:
            # From Linux 6.2, anyone can read the count as the directory's size.
            if count := os.stat(f"{self._procfs.root}/{handle.pid}/fd").st_size:
                return count
            raise

    def _memory_limit(self, pid: int) -> int | None:
        limits = [self._procfs.total_memory()]
        with contextlib.suppress(SourceError):
            hierarchies = find_hierarchies(self._cgroup_mount)
            limits.append(tightest_memory_limit(hierarchies, self._procfs.cgroups(pid)))
        return min(filter(None, limits), default=None)


def _as_source_error(error: Exception, daemon: str, metric: Metric) -> SourceError:
    if isinstance(error, psutil.AccessDenied):
        reason, cause = "permission", "only root and the daemon's own account can read it"
    elif isinstance(error, psutil.NoSuchProcess):
        reason, cause = "vanished", "the process has gone"
    else:
        reason, cause = "unreadable", str(error)
    return SourceError(reason, f"no {metric.name} for {daemon}: {cause}", metric.name)
