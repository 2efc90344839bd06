"""What a job's processes say where its cgroup has no figure, or a zero that looks wrong."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from rusage_exporter import resources
from rusage_exporter.kernel.processes import IoMeter, ProcessMeter
from rusage_exporter.kernel.procfs import Procfs
from rusage_exporter.node.jobs import NO_RESOURCES, ONLY_IO
from rusage_exporter.resources import FROM_PROCESSES, Usage

_NOTHING: Usage = {}
# A job can start steps as fast as it likes, so readings at their ends are rationed.
_PROCESSES_PER_SECOND = 200
_BURST_SECONDS = 5


class Fallback:
    """For one job. `list_pids` gives its processes, or None if they cannot all be listed."""

    __slots__ = (
        "_catch_due",
        "_cpu",
        "_io",
        "_io_meter",
        "_meter",
        "_procfs",
        "_supervisor",
        "uses_io",
    )

    def __init__(self, procfs: Procfs, supervisor: str | None) -> None:
        self._supervisor = supervisor
        self._procfs = procfs
        self._meter: ProcessMeter | None = None
        self._io_meter: IoMeter | None = None
        self._cpu = self._io = _NOTHING
        # Settled by the first figure: a counter that changed its source could fall.
        self.uses_io: bool | None = None
        self._catch_due = 0.0

    def refresh_io(
        self, list_pids: Callable[[], Iterable[int] | None], *, in_cgroup: bool, is_thorough: bool
    ) -> None:
        """Unless `is_thorough`, only the job's own known processes are read, while they last."""
        known = None if is_thorough or not self._io else self._io_meter
        if known is not None and (measured := known.measure_workers()):
            self._io = measured
        elif is_thorough or self.uses_io:
            self._io = self._measure_io(list_pids, in_cgroup=in_cgroup)

    @property
    def corrects(self) -> bool:
        """Whether `correct` has ever had CPU time to keep from falling."""
        return bool(self._cpu)

    @property
    def has_io(self) -> bool:
        return bool(self._io)

    def catch_io(
        self, list_pids: Callable[[], Iterable[int] | None], now: float, *, in_cgroup: bool
    ) -> Usage:
        """At a step's start or end, before its daemon leaves with its counts. Empty if not read."""
        if now < self._catch_due:
            return _NOTHING
        caught = self._measure_io(list_pids, in_cgroup=in_cgroup)
        self._io = caught or self._io
        if self._io_meter is not None:
            cost = self._io_meter.last_count / _PROCESSES_PER_SECOND
            self._catch_due = max(self._catch_due, now - _BURST_SECONDS) + cost
        return caught

    def _measure_io(
        self, list_pids: Callable[[], Iterable[int] | None], *, in_cgroup: bool
    ) -> Usage:
        if self.uses_io is None and in_cgroup:
            self.uses_io = False
        if self.uses_io is False:
            return _NOTHING
        self._io_meter = self._io_meter or IoMeter(self._procfs, self._supervisor)
        measured = self._io_meter.measure(lambda: list_pids() or ())
        if measured:
            self.uses_io = True
        return measured or _NOTHING

    def correct(self, usage: dict[str, float]) -> None:
        """Keep a controller that is attached late, and so starts from zero, from lowering these."""
        for key, floor in self._cpu.items():
            if key in usage:
                usage[key] = max(floor, usage[key])
        if self.uses_io:
            for key in FROM_PROCESSES["io"]:
                usage.pop(key, None)

    def fill(
        self,
        usage: dict[str, float],
        lacking: frozenset[str],
        list_pids: Callable[[], Iterable[int] | None],
    ) -> frozenset[str]:
        """Add what the processes give, and name those resources."""
        usage.update(self._io)
        filled = ONLY_IO if self._io else NO_RESOURCES
        if not lacking or (pids := list_pids()) is None:
            return filled
        self._meter = self._meter or ProcessMeter(self._procfs)
        measured = self._meter.measure(pids)
        names = {name for name in lacking if resources.ESSENTIAL[name] in measured}
        for name in names:
            usage.update({key: measured[key] for key in FROM_PROCESSES[name] if key in measured})
        if "cpu" in names:
            self._cpu = {key: measured[key] for key in FROM_PROCESSES["cpu"]}
        return filled | names


# The kernel brings memory.stat up to date every two seconds, so a young job may well read zero.
MIN_CHECKED_AGE = 5
# What a process used before it was moved into the cgroup is not charged to the cgroup.
_MIN_BYTES = 2**20
_MIN_SECONDS = 1


def zeros(reading: Usage) -> frozenset[str]:
    figures = {"cpu": resources.cpu_seconds(reading), "memory": resources.memory_used(reading)}
    return frozenset(name for name, figure in figures.items() if figure == 0)


def in_use(procfs: Procfs, pids: Iterable[int], supervisor: str | None) -> frozenset[str]:
    """The resources that these processes clearly use."""
    # A supervisor starts outside the cgroup and brings its memory along.
    tasks = [process.pid for process in procfs.oldest_first(pids) if process.name != supervisor]
    measured = ProcessMeter(procfs).measure(tasks)
    clear = {
        "cpu": (resources.cpu_seconds(measured) or 0) >= _MIN_SECONDS,
        "memory": measured.get(resources.RSS, 0) >= _MIN_BYTES,
    }
    return frozenset(name for name, is_clear in clear.items() if is_clear)
