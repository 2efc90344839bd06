"""Tells a daemon from its forks, and from users' processes of the same name."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Sequence

from rusage_exporter import schedulers
from rusage_exporter.config.settings import Settings
from rusage_exporter.kernel.procfs import NAME_LENGTH, Process
from rusage_exporter.schedulers.layout import Host

# Distributions give people uids from here up.
_FIRST_PERSON = 1000
# A companion that is younger than its daemon by more than this came with a re-execution.
_START_UP_TICKS = 30 * os.sysconf("SC_CLK_TCK")


def process_names(daemons: Iterable[tuple[str, str]]) -> set[str]:
    """What the kernel calls these daemons, their masters and their companions."""
    names: list[str | None] = []
    for scheduler, name in daemons:
        of = schedulers.daemons_of(scheduler)
        names += (name, name + of.suffix, of.master, of.companion)
    return {name[:NAME_LENGTH] for name in names if name}


class DaemonFinder:
    def __init__(self, host: Host, settings: Settings) -> None:
        self._procfs, self._users = host.procfs, host.users
        accounts = (name for each in schedulers.SCHEDULERS for name in each.daemons.accounts)
        self._accounts = {*settings.daemon_users, *accounts}
        self._layouts = schedulers.layouts(host, settings)
        # Workers that a daemon forked, by pid and start, with the session that they had then.
        self._workers: dict[tuple[int, int], int] = host.state.keep(
            dict, per=(DaemonFinder, host.procfs)
        )
        # By the daemon's pid, as of the last search.
        self._companions: dict[int, Process] = {}

    def find(
        self, daemons: Sequence[tuple[str, str]], pids: Iterable[int] | None = None
    ) -> dict[tuple[str, str], list[Process]]:
        """The processes of each (scheduler, name), oldest first.

        `pids` spares reading every process. It must have all that bear one of `process_names`.
        """
        if pids is None:
            pids = (int(entry) for entry in self._procfs.entries() if entry.isdigit())
        processes = {p.pid: p for p in self._procfs.oldest_first(pids) if not p.is_zombie}
        alive = {(process.pid, process.start_ticks) for process in processes.values()}
        for key in self._workers.keys() - alive:
            del self._workers[key]
        names = {each.daemons.companion for each in schedulers.SCHEDULERS}
        self._companions = {p.parent: p for p in reversed(processes.values()) if p.name in names}
        found = {}
        for scheduler, name in daemons:
            spellings = {name, name + schedulers.daemons_of(scheduler).suffix}
            named = {
                pid: process
                for spelling in spellings
                for pid, process in processes.items()
                if self._has_name(process, spelling)
            }
            genuine = [
                process
                for pid, process in processes.items()
                if pid in named
                and not self._is_worker(process, named.get(process.parent))
                and self._is_trusted(process, name)
                and not _prints_version(self._procfs.arguments(process.pid))
            ]
            master = schedulers.daemons_of(scheduler).master
            masters = {pid for pid, process in processes.items() if process.name == master}
            found[scheduler, name] = [p for p in genuine if p.parent in masters] or genuine
        return found

    def origin(self, process: Process) -> Process:
        """`scontrol reconfigure` can keep the pid and its start time, but never slurmscriptd."""
        companion = self._companions.get(process.pid, process)
        is_later = companion.start_ticks - process.start_ticks > _START_UP_TICKS
        return companion if is_later else process

    def _has_name(self, process: Process, name: str) -> bool:
        if process.name != name[:NAME_LENGTH]:
            return False
        if len(name) <= NAME_LENGTH:
            return True
        # The program, or the script that an interpreter runs.
        return name in map(os.path.basename, self._procfs.arguments(process.pid)[:3])

    def _is_worker(self, process: Process, parent_of_same_name: Process | None) -> bool:
        """A worker stays one when its daemon dies. A fork that detaches or execs succeeds it."""
        key = (process.pid, process.start_ticks)
        if parent_of_same_name is not None:
            self._workers[key] = parent_of_same_name.session
            return True
        return process.is_bare_fork and self._workers.get(key) == process.session

    def _is_trusted(self, process: Process, name: str) -> bool:
        paths = self._procfs.cgroups(process.pid).values()
        if any(self._is_in_job(path) for path in paths):
            return False
        # Only root can make a system service, whatever account it then runs as.
        own_service = re.compile(rf"/system\.slice/([^/]+\.slice/)*{re.escape(name)}[.@]")
        if any(own_service.match(path) for path in paths):
            return True
        uid = self._procfs.uid(process.pid)
        if uid is None:
            return False
        names = (str(uid), self._users.name(uid))
        return uid < _FIRST_PERSON or uid == os.getuid() or not self._accounts.isdisjoint(names)

    def _is_in_job(self, path: str) -> bool:
        steps = path.split("/")
        ancestors = ("/".join(steps[:depth]) for depth in range(2, len(steps) + 1))
        return any(layout.is_job(ancestor) for ancestor in ancestors for layout in self._layouts)


def _prints_version(arguments: Sequence[str]) -> bool:
    return len(arguments) == 2 and arguments[1] in ("-V", "-version", "--version")
