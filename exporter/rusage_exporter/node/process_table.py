"""The machine's processes, kept up to date by reading only those that are new."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping

from rusage_exporter.kernel.procfs import Process, Procfs

# A process can take another name or parent and keep its entry. This bounds how long that misleads.
_REREAD_ALL_SECONDS = 600


class ProcessTable:
    def __init__(self, procfs: Procfs, wanted: Collection[str], launchers: Collection[str]) -> None:
        """A launcher's fork may be about to take a wanted name, so it is read each time."""
        self._procfs = procfs
        self._wanted = wanted
        self._launchers = launchers
        self._entries: dict[str, int] = {}
        self._processes: dict[int, Process] = {}
        self._forks: set[int] = set()
        self._children: dict[int, list[Process]] | None = None
        self._reread_due = 0.0
        self.wanted: dict[int, Process] = {}

    def update(self, now: float) -> bool:
        """Whether anything may have changed."""
        entries = self._procfs.inodes()
        if now >= self._reread_due:
            self._entries, self._processes, self.wanted = {}, {}, {}
            self._reread_due = now + _REREAD_ALL_SECONDS
        if entries == self._entries and not self._forks:
            return False
        before = self._entries
        self._forget(_pids(name for name, inode in before.items() if entries.get(name) != inode))
        new = _pids(name for name, inode in entries.items() if before.get(name) != inode)
        forks, self._forks = self._forks, set()
        shortages = self._shortages()
        self._take_in(filter(None, map(self._procfs.process, {*forks, *new})))
        if self._shortages() > shortages:  # some could not be read, and will not look new again
            self._reread_due = now
        self._entries = entries
        return True

    def still_held(self, starts: Mapping[int, int]) -> set[int]:
        """Those of these pids whose process is the one that started then."""
        known = self._processes
        return {pid for pid in starts.keys() & known if known[pid].start_ticks == starts[pid]}

    def _shortages(self) -> int:
        return self._procfs.source.state().errors.get("descriptors", 0)

    def _forget(self, pids: Iterable[int]) -> None:
        for pid in pids:
            self._processes.pop(pid, None)
            self.wanted.pop(pid, None)

    def _take_in(self, processes: Iterable[Process]) -> None:
        for process in processes:
            self._processes[process.pid] = process
            if process.name in self._wanted:
                self.wanted[process.pid] = process
            elif process.name in self._launchers and process.is_bare_fork:
                self._forks.add(process.pid)
        self._children = None

    def family(self, pids: Iterable[int]) -> set[int]:
        """These processes and their descendants, as far as they still exist."""
        if self._children is None:
            self._children = defaultdict(list)
            for process in self._processes.values():
                self._children[process.parent].append(process)
        pending = [self._processes[pid] for pid in pids if pid in self._processes]
        found = set()
        while pending:
            process = pending.pop()
            if process.pid not in found:
                found.add(process.pid)
                # A child that is older had an earlier holder of this pid for its parent.
                children = self._children.get(process.pid, ())
                pending += (c for c in children if c.start_ticks >= process.start_ticks)
        return found


def _pids(entries: Iterable[str]) -> list[int]:
    return [int(entry) for entry in entries if entry.isdigit()]
