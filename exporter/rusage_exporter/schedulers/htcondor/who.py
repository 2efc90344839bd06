"""Asks this machine's startd which job is in which slot, without making a scrape wait."""

from __future__ import annotations

import shutil

from rusage_exporter.background import Task
from rusage_exporter.health import Source
from rusage_exporter.kernel.procfs import Procfs
from rusage_exporter.schedulers.htcondor import ads
from rusage_exporter.schedulers.htcondor.ads import Ad

_COMMAND = "condor_who"
_TIMEOUT = 20
_MIN_INTERVAL = 10


class SlotDirectory:
    def __init__(self, procfs: Procfs) -> None:
        self.source = Source(_COMMAND)
        self._procfs = procfs
        # By the pid of the slot's job and of its starter: that process's start, and the ad.
        self._slots: dict[int, tuple[int | None, Ad]] = {}
        self._lookup = Task(_COMMAND)

    def find(self, starter: int | None, pids: set[int]) -> Ad | None:
        """The slot's ad from the last answer. Without one, ask again for a later call.

        Slots are matched by process, since the name or the pid may be another job's by now.
        """
        slots = self._slots
        for pid in slots.keys() & (pids if starter is None else {*pids, starter}):
            started, slot = slots[pid]
            if started == self._start_of(pid):
                return slot
        self._lookup.start(self._ask, _MIN_INTERVAL)
        return None

    def wait(self) -> None:
        self._lookup.wait()

    def _ask(self) -> None:
        if shutil.which(_COMMAND) is None:
            return
        slots = {}
        with self.source.attempt():
            output = ads.run_tool([_COMMAND, "-long"], _TIMEOUT)
            for ad in filter(Ad.job, map(ads.parse_long, output.split("\n\n"))):
                for pid in map(int, filter(None, map(ad.positive, ("JobPid", "StarterPid")))):
                    slots[pid] = (self._start_of(pid), ad)
        self._slots = slots

    def _start_of(self, pid: int) -> int | None:
        process = self._procfs.process(pid)
        return None if process is None else process.start_ticks
