"""Samples the scheduler's daemons, apart from its commands, which hang when a daemon is sick."""

from __future__ import annotations

import itertools
import os
import re
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence

import psutil

from rusage_exporter import schedulers
from rusage_exporter.background import Task
from rusage_exporter.config.settings import Settings
from rusage_exporter.daemons.finder import DaemonFinder
from rusage_exporter.daemons.intents import Intents, witnesses
from rusage_exporter.health import Reason, SourceError
from rusage_exporter.heap.results import Figures, ResultDirectory
from rusage_exporter.kernel.cgroup_tree import find_hierarchies
from rusage_exporter.kernel.limits import MemoryBounds, memory_bounds
from rusage_exporter.kernel.procfs import PSUTIL_ERRORS, Process
from rusage_exporter.metric import Metric
from rusage_exporter.schedulers import command
from rusage_exporter.schedulers.layout import Host
from rusage_exporter.schedulers.scheduler import Intent
from rusage_exporter.state import State
from rusage_exporter.web.exposition import Sample

_Kind = tuple[str, str]
_LOST_SIZES = 5
_OVERLAP_SAMPLES = 20
_SAMPLES_BETWEEN_LOOKUPS = 20
# A master that takes longer to say its intents is heard by a later sample.
_PATIENCE_SECONDS = 1.0


def _daemon(suffix: str, meaning: str, *labels: str) -> Metric:
    return Metric(f"rusage_daemon_{suffix}", meaning, ("scheduler", "daemon", *labels))


DAEMONS = (
    DAEMON_UP := _daemon("up", "1 while the daemon runs. When it is down, only this remains."),
    DAEMON_RESIDENT := _daemon("resident_bytes", "Resident memory, mapped files included."),
    DAEMON_ANON := _daemon("anon_bytes", "Resident anonymous memory."),
    DAEMON_SWAP := _daemon("swap_bytes", "Memory that is swapped out."),
    DAEMON_LIMIT := _daemon(
        "memory_limit_bytes", "The tightest cgroup limit above it, or else the machine's memory."
    ),
    DAEMON_AVAILABLE := _daemon(
        "memory_available_bytes",
        "What it could still take: the least of its cgroups' room and the machine's. Page cache "
        "counts as room, and swap does not.",
    ),
    DAEMON_START := _daemon("start_time_seconds", "When the process started."),
    DAEMON_RECONFIGURE := _daemon(
        "reconfigure_time_seconds", "The same, if that was a reconfigure and not a restart."
    ),
    DAEMON_CPU := _daemon("cpu_seconds_total", "CPU time of the process, without its children."),
    DAEMON_THREADS := _daemon("threads", "Threads."),
    DAEMON_OPEN_FDS := _daemon("open_fds", "Open file descriptors."),
    DAEMON_MAX_FDS := _daemon("max_fds", "The soft limit on file descriptors."),
    DAEMON_INFO := _daemon("info", "Always 1. Absent if the version is unknown.", "version"),
    HEAP_LIVE := _daemon(
        "heap_live_bytes", "Allocated blocks, the lost included, at the last scan of this life."
    ),
    HEAP_LOST := _daemon("heap_lost_bytes", "Those of them that nothing points to."),
    HEAP_LOST_BLOCKS := _daemon(
        "heap_lost_blocks",
        "How many are lost, for the five sizes with most lost bytes. `type` is there if known.",
        "size",
        "type",
    ),
    HEAP_SCAN_TIME := _daemon("heap_scan_timestamp_seconds", "When that scan began."),
    DAEMON_OFF := _daemon(
        "off",
        "1 while it is off on purpose: a `standby`, one that is known to be `replaced` on another "
        "host, `held` by `condor_off`, or `unlisted` in `DAEMON_LIST`.",
        "cause",
    ),
    DAEMONS_NAMED := Metric(
        "rusage_exporter_named_daemons",
        "How many daemons --daemon names. At 0, they are discovered.",
        (),
    ),
)


class _DaemonLife:
    """One process under one `daemon` label."""

    def __init__(
        self,
        kind: _Kind,
        process: Process,
        origin: Process,
        start_time: float | None,
        *,
        beside_older: bool,
        by_reconfigure: bool,
    ) -> None:
        self._beside_older = beside_older
        self.process, self.pid = process, process.pid
        self.key = (process.pid, process.start_ticks)
        self.samples = 0
        self._kind = kind
        self.begin(origin, start_time, by_reconfigure=by_reconfigure)

    def begin(self, origin: Process, start_time: float | None, *, by_reconfigure: bool) -> None:
        """`origin` is the process whose start marks when the present program began."""
        self.by_reconfigure = by_reconfigure
        self.origin_ticks = origin.start_ticks
        # Read once: the kernel's boot time moves with the clock, which would look like a restart.
        self.start_time = start_time
        self.version: str | None = None
        self.lookup = Task("version")
        self.lookup.start(self._look_up_version)

    def note_sample(self) -> None:
        self.samples += 1
        # The command may have timed out on a machine that was busy booting.
        if self.version is None and self.samples % _SAMPLES_BETWEEN_LOOKUPS == 0:
            self.lookup.start(self._look_up_version)

    @property
    def is_successor(self) -> bool:
        """Whether it came so lately that it may be a restart which overlaps the old process."""
        return self._beside_older and self.samples <= _OVERLAP_SAMPLES

    def _look_up_version(self) -> None:
        self.version = installed_version(*self._kind, self.start_time or 0)


class _Sampled:
    def __init__(self) -> None:
        self.lives: dict[_Kind, dict[str, _DaemonLife | None]] = {}
        # None until the first sampling.
        self.samples: list[Sample] | None = None


class DaemonSampler:
    def __init__(self, settings: Settings, state: State, *, on_node: bool = False) -> None:
        self._on_node = on_node
        host = Host.of(settings, state)
        self._procfs, self.source = host.procfs, host.procfs.source
        self._cgroup_mount = settings.cgroup_mount
        self._finder = DaemonFinder(host, settings)
        self._scans = ResultDirectory(settings.heap_dir, host.procfs) if settings.heap_dir else None
        self._named = schedulers.named_daemons(settings)
        usual = schedulers.node_daemons() if on_node else schedulers.known_daemons()
        self.kinds = self._named or usual
        # Through a reload, a daemon keeps its label and start time, and a dead one stays down.
        self._sampled = state.keep(_Sampled, per=host.procfs)
        self._intents = state.keep(Intents)

    @property
    def samples(self) -> list[Sample]:
        return self._sampled.samples or []

    def collect(self, *, wait_for_lookups: bool = False) -> None:
        """Search all processes, ask the masters about those missing, and renew `samples`."""
        samples: list[Sample] = [(DAEMONS_NAMED, {}, len(self._named))]
        if is_blind := self._procfs.hides_processes():
            message = f"{self._procfs.root} has hidepid, which hides other accounts' daemons"
            self.source.count(SourceError(Reason.PERMISSION, message, "hidepid"))
        self._expect(named=not is_blind)
        with self.source.attempt():
            found = self._finder.find(list(dict.fromkeys([*self.kinds, *witnesses()])))
            intents = self._intents.read(found, None if wait_for_lookups else _PATIENCE_SECONDS)
            for kind in self.kinds:
                self._assign_labels(kind, found[kind])
                samples += self._follow_intent(kind, intents.get(kind))
                samples += self._sample_kind(kind, wait_for_lookups=wait_for_lookups)
        self._sampled.samples = samples if self.source.up else []

    def sample_among(self, pids: Iterable[int], *, wait_for_lookups: bool) -> list[Sample]:
        """For a node, which knows its processes already, and whose masters are not asked."""
        self._expect(named=bool(self._named) and not self._procfs.hides_processes())
        samples: list[Sample] = []
        for kind, processes in self._finder.find(self.kinds, pids).items():
            self._assign_labels(kind, processes)
            samples += self._sample_kind(kind, wait_for_lookups=wait_for_lookups)
        self._sampled.samples = samples
        return samples

    def _expect(self, *, named: bool) -> None:
        """With `named`, those of --daemon are down until they are found. Others are absent."""
        before = self._sampled.lives
        self._sampled.lives = {
            kind: before.get(kind) or ({kind[1]: None} if named and self._named else {})
            for kind in self.kinds
        }

    def _sample_kind(self, kind: _Kind, *, wait_for_lookups: bool) -> Iterator[Sample]:
        scheduler, name = kind
        is_optional = not self._named and name in schedulers.daemons_of(scheduler).optional
        for label, life in self._sampled.lives[kind].items():
            if life is not None and wait_for_lookups:
                life.lookup.wait()
            labels = {"scheduler": scheduler, "daemon": label}
            if samples := self._sample(labels, life):
                yield from ((DAEMON_UP, labels, 1), *samples)
            elif not is_optional:
                yield DAEMON_UP, labels, 0

    def _follow_intent(self, kind: _Kind, intent: Intent | None) -> list[Sample]:
        """A daemon that should run is missed even if it died before this exporter started."""
        lives, (scheduler, name) = self._sampled.lives[kind], kind
        if intent is None or (intent is Intent.UNLISTED and self._named):
            return []
        if intent is Intent.RUN:
            self._sampled.lives[kind] = lives or {name: None}
            return []
        lives.pop(name, None)
        return [(DAEMON_OFF, {"scheduler": scheduler, "daemon": name, "cause": intent.value}, 1)]

    def _assign_labels(self, kind: _Kind, processes: Sequence[Process]) -> None:
        """A process keeps its label, and one that replaces it takes that label over."""
        lives, name = self._sampled.lives[kind], kind[1]
        unlabelled = {(process.pid, process.start_ticks): process for process in processes}
        earlier = [life.process for life in lives.values() if life is not None]
        for label, life in list(lives.items()):
            if life is None:
                continue
            if (process := unlabelled.pop(life.key, None)) is None:
                lives[label] = None
                # A second one that came and went is no daemon that is down.
                if label != name and life.samples == 1:
                    del lives[label]
            elif (origin := self._finder.origin(process)).start_ticks > life.origin_ticks:
                life.begin(origin, self._procfs.start_time(origin), by_reconfigure=True)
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
            origin = self._finder.origin(process)
            is_reexecution = schedulers.daemons_of(kind[0]).is_reexecution
            lives[label] = _DaemonLife(
                kind,
                process,
                origin,
                self._procfs.start_time(origin),
                beside_older=label not in lives and self._sampled.samples is not None,
                by_reconfigure=any(is_reexecution(self._procfs, old, process) for old in earlier),
            )

    def _instance_name(self, kind: _Kind, process: Process) -> str:
        scheduler, name = kind
        flag = schedulers.daemons_of(scheduler).instance_flag
        arguments = self._procfs.arguments(process.pid)
        given = [value for before, value in zip(arguments, arguments[1:]) if before == flag]
        return f"{name}:{given[0]}" if given else name

    def _sample(self, labels: dict[str, str], life: _DaemonLife | None) -> list[Sample]:
        """Empty if it does not run."""
        if life is not None:
            life.note_sample()
            samples = [*self._read(labels, life), *self._last_scan(labels, life)]
            # If it ended meanwhile, some of those may be of another process that got its pid.
            process = self._procfs.process(life.pid)
            if process is not None and (process.pid, process.start_ticks) == life.key:
                return samples
        return []

    def _read(self, labels: dict[str, str], life: _DaemonLife) -> Iterator[Sample]:
        memory = self._procfs.memory(life.pid)
        yield DAEMON_ANON, labels, memory.anon
        yield DAEMON_SWAP, labels, memory.swap
        bounds = self._memory_bounds(life.pid)
        yield DAEMON_LIMIT, labels, bounds.limit
        yield DAEMON_AVAILABLE, labels, bounds.available
        yield DAEMON_START, labels, life.start_time
        yield DAEMON_RECONFIGURE, labels, life.start_time if life.by_reconfigure else None
        yield DAEMON_MAX_FDS, labels, self._procfs.max_descriptors(life.pid)
        if life.version is not None:
            yield DAEMON_INFO, {**labels, "version": life.version}, 1
        readers: dict[Metric, Callable[[psutil.Process], float | None]] = {
            # A process that is exiting has no memory left to read, which is not 0 bytes in use.
            DAEMON_RESIDENT: lambda handle: handle.memory_info().rss or None,
            DAEMON_CPU: lambda handle: round(sum(handle.cpu_times()[:2]), 6),
            DAEMON_THREADS: psutil.Process.num_threads,
            DAEMON_OPEN_FDS: self._open_descriptors,
        }
        for metric, read in readers.items():
            try:
                yield metric, labels, read(self._procfs.handle(life.pid))
            except PSUTIL_ERRORS as error:
                # On an older kernel, every node would count that refusal at each scrape.
                if not (self._on_node and metric is DAEMON_OPEN_FDS):
                    self.source.count(_as_source_error(error, labels["daemon"], metric))

    def _last_scan(self, labels: dict[str, str], life: _DaemonLife) -> Iterator[Sample]:
        try:
            result = self._scans.read(life.pid, life.origin_ticks) if self._scans else None
        except SourceError as error:
            self.source.count(error)
            return
        if result is None or not isinstance(result.outcome, Figures):
            return
        yield HEAP_LIVE, labels, result.outcome.live_bytes
        yield HEAP_LOST, labels, result.outcome.lost_bytes
        yield HEAP_SCAN_TIME, labels, result.timestamp
        for lost in result.outcome.lost[:_LOST_SIZES]:
            kind = {**labels, "size": str(lost.size), **({"type": lost.type} if lost.type else {})}
            yield HEAP_LOST_BLOCKS, kind, lost.blocks

    def _open_descriptors(self, handle: psutil.Process) -> int:
        try:
            return handle.num_fds()
        except psutil.AccessDenied:
            # From Linux 6.2, anyone can read the count as the directory's size.
            if count := os.stat(f"{self._procfs.root}/{handle.pid}/fd").st_size:
                return count
            raise

    def _memory_bounds(self, pid: int) -> MemoryBounds:
        machine = self._procfs.machine_memory()
        try:
            hierarchies = find_hierarchies(self._cgroup_mount)
        except SourceError:
            return machine
        return memory_bounds(machine, hierarchies, self._procfs.cgroups(pid))


def _as_source_error(error: Exception, daemon: str, metric: Metric) -> SourceError:
    if isinstance(error, psutil.AccessDenied):
        reason, cause = Reason.PERMISSION, "only root and the daemon's own account can read it"
    elif isinstance(error, psutil.NoSuchProcess):
        reason, cause = Reason.VANISHED, "the process has gone"
    else:
        reason, cause = Reason.UNREADABLE, str(error)
    return SourceError(reason, f"no {metric.name} for {daemon}: {cause}", metric.name)


_VERSION = re.compile(r"\b[0-9]+\.[0-9]+\.[0-9]+\b")
_TIMEOUT = 10


def installed_version(scheduler: str, daemon: str, started: float) -> str | None:
    """None where that may not be what runs: after an upgrade and before the restart.

    The program comes from PATH and never from /proc, where the daemon's account could point
    it at anything.
    """
    daemons = schedulers.daemons_of(scheduler)
    if daemons.version_command is None or daemon not in (*daemons.watched, daemons.on_node):
        return None
    name, *arguments = daemons.version_command(daemon)
    search = os.pathsep.join([os.environ.get("PATH", os.defpath), "/usr/local/sbin", "/usr/sbin"])
    program = shutil.which(name, path=search)
    try:
        if program is None or os.stat(program).st_ctime > started + 1:
            return None
        environment = command.clean_environment(*daemons.environment)
        version = _VERSION.search(command.run([program, *arguments], environment, _TIMEOUT))
    except (OSError, SourceError):
        return None
    return version[0] if version else None
