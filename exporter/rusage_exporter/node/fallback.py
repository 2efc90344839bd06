"""What a job's processes say where its cgroup has no figure."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from rusage_exporter import usage as resources
from rusage_exporter.kernel.process_meter import IoMeter, ProcessMeter
from rusage_exporter.kernel.procfs import Procfs
from rusage_exporter.node.part import NO_FALLBACK, ONLY_IO
from rusage_exporter.usage import FROM_PROCESSES, Usage

_NOTHING: Usage = {}


class Fallback:
    """For one job. `list_pids` gives its processes, or None if they cannot all be listed."""

    __slots__ = ("_cpu", "_io", "_io_meter", "_meter", "_procfs", "_uses_io")

    def __init__(self, procfs: Procfs) -> None:
        self._procfs = procfs
        self._meter: ProcessMeter | None = None
        self._io_meter: IoMeter | None = None
        self._cpu = self._io = _NOTHING
        # Settled by the first figure: a counter that changed its source could fall.
        self._uses_io: bool | None = None

    def refresh_io(
        self, list_pids: Callable[[], Iterable[int] | None], *, in_cgroup: bool, idle: bool
    ) -> bool:
        """Whether the figures changed. They cost reads of every process, so this is done seldom."""
        if self._uses_io is None and in_cgroup:
            self._uses_io = False
        if self._uses_io is False or (idle and self._io):
            return False
        self._io_meter = self._io_meter or IoMeter(self._procfs)
        before, self._io = self._io, self._io_meter.measure(lambda: list_pids() or ()) or _NOTHING
        if self._io:
            self._uses_io = True
        return self._io != before

    def correct(self, usage: dict[str, float]) -> None:
        """Keep a controller that is attached late, and so starts from zero, from lowering these."""
        for key, floor in self._cpu.items():
            if key in usage:
                usage[key] = max(floor, usage[key])
        if self._uses_io:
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
        filled = ONLY_IO if self._io else NO_FALLBACK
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
