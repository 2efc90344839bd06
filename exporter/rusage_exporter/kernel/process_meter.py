"""Measures a changing set of processes, for a job whose cgroup cannot."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from rusage_exporter import usage
from rusage_exporter.kernel.procfs import PSUTIL_ERRORS, Process, Procfs
from rusage_exporter.usage import Usage

_MODES = (usage.CPU_USER, usage.CPU_SYSTEM)


class _Sample(NamedTuple):
    process: Process
    threads: int
    # Both in the order of _MODES.
    own: tuple[float, float]
    reaped: tuple[float, float]


class ProcessMeter:
    """CPU time outlives the process that used it.

    When a member reaps a child, the kernel adds the child's time to the member's. When nobody
    here does (an orphan, or a parent that ignores SIGCHLD), the last time seen is kept instead.
    """

    def __init__(self, procfs: Procfs) -> None:
        self._procfs = procfs
        self._samples: dict[int, _Sample] = {}
        self._unreaped = [0.0, 0.0]
        self._highest = [0.0, 0.0]

    @property
    def pids(self) -> Iterable[int]:
        return self._samples.keys()

    def measure(self, pids: Iterable[int]) -> Usage:
        listed = set(pids)
        # Known processes are followed after they leave the list: a cgroup omits zombies, whose
        # time no parent has yet. Parents come first, or a child reaped meanwhile counts twice.
        samples, unread = {}, listed | self._samples.keys()
        for process in self._procfs.oldest_first(unread):
            if process.pid not in listed and not self._is_known(process):
                unread.remove(process.pid)  # a stranger has the pid now
            elif (sample := self._sample(process)) is not None:
                samples[process.pid] = sample
                unread.remove(process.pid)
        # One that is there and cannot be read has not departed, and the sums would lack it.
        if any(map(self._procfs.exists, unread)):
            return {}
        self._keep_time_of_departed(samples)
        self._samples = samples
        if not samples:
            return {}
        values = self._memory()
        values[usage.TASKS] = sum(s.threads for s in samples.values() if not s.process.is_zombie)
        for mode, key in enumerate(_MODES):
            total = sum(sample.own[mode] + sample.reaped[mode] for sample in samples.values())
            self._highest[mode] = max(self._highest[mode], total + self._unreaped[mode])
            values[key] = round(self._highest[mode], 6)
        return values

    def _is_known(self, process: Process) -> bool:
        known = self._samples.get(process.pid)
        return known is not None and known.process.start_ticks == process.start_ticks

    def _sample(self, process: Process) -> _Sample | None:
        try:
            handle = self._procfs.handle(process.pid)
            times, threads = handle.cpu_times(), handle.num_threads()
        except PSUTIL_ERRORS:
            return None
        reaped = (times.children_user, times.children_system)
        return _Sample(process, threads, (times.user, times.system), reaped)

    def _keep_time_of_departed(self, samples: dict[int, _Sample]) -> None:
        survivors = {pid for pid, sample in samples.items() if self._is_known(sample.process)}
        # Any ancestor may be the one that reaps: supervisors adopt their jobs' orphans.
        heirs = {
            pid: [ancestor for ancestor in self._ancestors(pid) if ancestor in survivors]
            for pid in self._samples.keys() - survivors
        }
        every_heir = set().union(*heirs.values())
        for heir in every_heir:
            # It may have been read just before it reaped them.
            samples[heir] = self._sample(samples[heir].process) or samples[heir]
        for mode in range(len(_MODES)):
            gains = {h: samples[h].reaped[mode] - self._samples[h].reaped[mode] for h in every_heir}
            for pid, candidates in heirs.items():
                missing = self._samples[pid].own[mode] + self._samples[pid].reaped[mode]
                for heir in candidates:
                    inherited = min(missing, max(0.0, gains[heir]))
                    gains[heir] -= inherited
                    missing -= inherited
                self._unreaped[mode] += missing

    def _ancestors(self, pid: int) -> Iterator[int]:
        for _ in self._samples:  # bounded, because reused pids could form a loop
            pid = self._samples[pid].process.parent
            if pid not in self._samples:
                return
            yield pid

    def _memory(self) -> dict[str, float]:
        memories = [self._procfs.memory(pid) for pid in self._samples]
        values = {
            usage.RSS: usage.sum_known(memory.anon for memory in memories),
            usage.SWAP: usage.sum_known(memory.swap for memory in memories),
            # Ranks map the same segments, so a sum would count each segment once per rank.
            usage.SHMEM: max((m.shmem for m in memories if m.shmem is not None), default=None),
        }
        return {key: value for key, value in values.items() if value is not None}
