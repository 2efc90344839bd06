"""Adds up counters of a changing set of processes, so that they outlive the processes.

When a member reaps a child, the kernel adds the child's counts to the member's. When nobody
here does (an orphan, or a parent that ignores SIGCHLD), the last counts seen are kept instead.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from rusage_exporter.kernel.procfs import Process, Procfs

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
        for index, unreaped in enumerate(self._unreaped):
            total = sum(member.own[index] + member.reaped[index] for member in members.values())
            self._highest[index] = max(self._highest[index], total + unreaped)
        return processes, (round(self._highest[0], 6), round(self._highest[1], 6))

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
