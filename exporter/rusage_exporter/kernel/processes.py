"""Measures a changing set of processes, with counters that outlive them.

When a member reaps a child, the kernel adds the child's counts to the member's. When nobody
here does (an orphan, or a parent that ignores SIGCHLD), the last counts seen are kept instead.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from operator import lt
from typing import NamedTuple

from rusage_exporter import resources
from rusage_exporter.kernel.procfs import PSUTIL_ERRORS, Process, Procfs
from rusage_exporter.resources import Usage

Pair = tuple[float, float]
NOTHING: Pair = (0, 0)


class Member(NamedTuple):
    parent: int
    start_ticks: int
    own: Pair
    # What grows when it reaps a child.
    reaped: Pair


class ProcessTally:
    __slots__ = ("_highest", "_procfs", "_read", "_unreaped", "members")

    def __init__(self, procfs: Procfs, read: Callable[[int], tuple[Pair, Pair] | None]) -> None:
        """`read` gives a pid's own and reaped counts, or None if it cannot."""
        self._procfs = procfs
        self._read = read
        self.members: dict[int, Member] = {}
        self._unreaped = [0.0, 0.0]
        self._highest = [0.0, 0.0]

    def update(self, pids: Iterable[int]) -> tuple[list[Process], Pair] | None:
        """The members now, and totals that never fall. None if the totals are unknown."""
        listed = set(pids)
        # Known processes are followed after they leave the list: a cgroup omits zombies, whose
        # counts no parent has yet. Parents come first, or a child reaped meanwhile counts twice.
        members, processes, unread = {}, [], listed | self.members.keys()
        for process in self._procfs.oldest_first(unread):
            if process.pid not in listed and not self._is_known(process.pid, process.start_ticks):
                unread.remove(process.pid)  # a stranger has the pid now
            elif (counts := self._read(process.pid)) is not None:
                members[process.pid] = Member(process.parent, process.start_ticks, *counts)
                processes.append(process)
                unread.remove(process.pid)
        # One that is there and cannot be read has not departed, and the sums would lack it.
        if any(map(self._procfs.exists, unread)):
            return None
        self._keep_counts_of_departed(members)
        self.members = members
        if not members:
            return None
        return processes, self._totals()

    def recount(self, pids: Iterable[int]) -> Pair | None:
        """The totals, with these members read anew. None if one may have left: `update` then."""
        renewed = {}
        for pid in pids:
            parent, start_ticks, own, reaped = self.members[pid]
            counts = self._read(pid)
            if counts != (own, reaped):
                # Counts that fall are those of another process that has got the pid.
                if counts is None or any(map(lt, counts[0] + counts[1], own + reaped)):
                    return None
                renewed[pid] = Member(parent, start_ticks, *counts)
        self.members.update(renewed)
        return self._totals() if self.members else None

    def _totals(self) -> Pair:
        first, second = self._unreaped
        for _, _, own, reaped in self.members.values():
            first += own[0] + reaped[0]
            second += own[1] + reaped[1]
        self._highest = [max(self._highest[0], first), max(self._highest[1], second)]
        return round(self._highest[0], 6), round(self._highest[1], 6)

    def _is_known(self, pid: int, start_ticks: int) -> bool:
        return pid in self.members and self.members[pid].start_ticks == start_ticks

    def _keep_counts_of_departed(self, members: dict[int, Member]) -> None:
        before = self.members
        survivors = {pid for pid, now in members.items() if self._is_known(pid, now.start_ticks)}
        # Any ancestor may be the one that reaps: supervisors adopt their jobs' orphans.
        heirs = {
            pid: [ancestor for ancestor in self._ancestors(pid) if ancestor in survivors]
            for pid in before.keys() - survivors
        }
        every_heir = set().union(*heirs.values())
        for heir in every_heir:
            # It may have been read just before it reaped them.
            if (counts := self._read(heir)) is not None:
                members[heir] = members[heir]._replace(own=counts[0], reaped=counts[1])
        for index in range(len(self._unreaped)):
            gains = {h: members[h].reaped[index] - before[h].reaped[index] for h in every_heir}
            for pid, candidates in heirs.items():
                missing = before[pid].own[index] + before[pid].reaped[index]
                for heir in candidates:
                    inherited = min(missing, max(0.0, gains[heir]))
                    gains[heir] -= inherited
                    missing -= inherited
                self._unreaped[index] += missing

    def _ancestors(self, pid: int) -> Iterator[int]:
        for _ in self.members:  # bounded, because reused pids could form a loop
            pid = self.members[pid].parent
            if pid not in self.members:
                return
            yield pid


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
            resources.CPU_USER: user,
            resources.CPU_SYSTEM: system,
            resources.TASKS: sum(process.threads for process in processes if not process.is_zombie),
            resources.RSS: resources.sum_known(memory.anon for memory in memories),
            resources.SWAP: resources.sum_known(memory.swap for memory in memories),
            # Ranks map the same segments, so a sum would count each segment once per rank.
            resources.SHMEM: resources.highest(*(memory.shmem for memory in memories)),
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

    __slots__ = ("_procfs", "_refused", "_supervisor", "_tally", "_workers", "last_count")

    def __init__(self, procfs: Procfs, supervisor: str | None = None) -> None:
        self._procfs = procfs
        self._supervisor = supervisor
        # The members but the supervisors, parents first.
        self._workers: list[int] = []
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
        tally = self._tally
        totals = tally.recount(tally.members) if tally.members.keys() == set(pids) else None
        if totals is None and (tallied := tally.update(pids)):
            processes, totals = tallied
            self._workers = [it.pid for it in processes if it.name != self._supervisor]
        return dict(zip(resources.FROM_PROCESSES["io"], totals or ()))

    def measure_workers(self) -> Usage:
        """After `measure` gave figures. Empty if one has left, and only that can tell them."""
        totals = self._tally and self._workers and self._tally.recount(self._workers)
        return dict(zip(resources.FROM_PROCESSES["io"], totals or ()))

    def _is_refused(self, pid: int) -> bool:
        return self._procfs.storage_bytes(pid) is None and self._procfs.exists(pid)

    def _bytes(self, pid: int) -> tuple[Pair, Pair] | None:
        counts = self._procfs.storage_bytes(pid)
        return None if counts is None else (NOTHING, counts)
