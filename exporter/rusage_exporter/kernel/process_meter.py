"""Measures a changing set of processes, for a job whose cgroup cannot."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from rusage_exporter import usage
from rusage_exporter.kernel.process_tally import NOTHING, Pair, ProcessTally
from rusage_exporter.kernel.procfs import PSUTIL_ERRORS, Procfs
from rusage_exporter.usage import Usage


class ProcessMeter:
    """CPU time, memory and threads."""

    def __init__(self, procfs: Procfs) -> None:
        self._procfs = procfs
        self._tally = ProcessTally(procfs, self._cpu_times)

    @property
    def known(self) -> dict[int, int]:
        """The pid and start of each process last measured."""
        return {pid: member.start_ticks for pid, member in self._tally.members.items()}

    def measure(self, pids: Iterable[int]) -> Usage:
        tallied = self._tally.update(pids)
        if tallied is None:
            return {}
        processes, (user, system) = tallied
        memories = [self._procfs.memory(process.pid) for process in processes]
        values = {
            usage.CPU_USER: user,
            usage.CPU_SYSTEM: system,
            usage.TASKS: sum(process.threads for process in processes if not process.is_zombie),
            usage.RSS: usage.sum_known(memory.anon for memory in memories),
            usage.SWAP: usage.sum_known(memory.swap for memory in memories),
            # Ranks map the same segments, so a sum would count each segment once per rank.
            usage.SHMEM: usage.highest(*(memory.shmem for memory in memories)),
        }
        return {key: value for key, value in values.items() if value is not None}

    def _cpu_times(self, pid: int) -> tuple[Pair, Pair] | None:
        try:
            times = self._procfs.handle(pid).cpu_times()
        except PSUTIL_ERRORS:
            return None
        return (times.user, times.system), (times.children_user, times.children_system)


class IoMeter:
    """Bytes read from and written to storage.

    The kernel keeps a process's own bytes and its reaped children's in one figure. What a parent
    does itself can so be taken for a lost child's, and the totals err low.
    """

    __slots__ = ("_procfs", "_refused", "_tally", "last_count")

    def __init__(self, procfs: Procfs) -> None:
        self._procfs = procfs
        self._tally: ProcessTally | None = None
        self._refused: int | None = None
        # How many processes were last listed, which is what a reading costs.
        self.last_count = 0

    def measure(self, list_pids: Callable[[], Iterable[int]]) -> Usage:
        """Without privilege this is refused every time, which then costs one read."""
        if self._refused is not None and self._is_refused(self._refused):
            return {}
        pids = list(list_pids())
        self.last_count = len(pids)
        self._refused = next(filter(self._is_refused, pids[:1]), None)
        if self._refused is not None or not pids:
            return {}
        self._tally = self._tally or ProcessTally(self._procfs, self._bytes)
        tallied = self._tally.update(pids)
        return {} if tallied is None else dict(zip((usage.IO_READ, usage.IO_WRITTEN), tallied[1]))

    def _is_refused(self, pid: int) -> bool:
        return self._procfs.storage_bytes(pid) is None and self._procfs.exists(pid)

    def _bytes(self, pid: int) -> tuple[Pair, Pair] | None:
        counts = self._procfs.storage_bytes(pid)
        return None if counts is None else (NOTHING, counts)
