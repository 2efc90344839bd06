"""Asks this machine's startd which job is in which slot, without making a scrape wait."""

from __future__ import annotations

import shutil
import threading
import time

from rusage_exporter.health import Source
from rusage_exporter.kernel.procfs import Procfs
from rusage_exporter.schedulers.htcondor import ads
from rusage_exporter.schedulers.htcondor.ads import Ad

_COMMAND = "condor_who"
_TIMEOUT = 20
_LEAST_INTERVAL = 10


class SlotDirectory:
    def __init__(self, procfs: Procfs) -> None:
        self.source = Source(_COMMAND)
        self._procfs = procfs
        # By the pid of the slot's job and of its starter: that process's start, and the ad.
        self._slots: dict[int, tuple[int | None, Ad]] = {}
        self._asked_at = -float("inf")
        self._thread: threading.Thread | None = None

    def find(self, starter: int | None, pids: set[int]) -> Ad | None:
        """The slot's ad from the last answer. Without one, ask again for a later call.

        Slots are matched by process, since the name or the pid may be another job's by now.
        """
        slots = self._slots
        for pid in slots.keys() & (pids if starter is None else {*pids, starter}):
            started, slot = slots[pid]
            if started == self._start_of(pid):
                return slot
        busy = self._thread is not None and self._thread.is_alive()
        if not busy and time.monotonic() - self._asked_at >= _LEAST_INTERVAL:
            self._asked_at = time.monotonic()
            if shutil.which(_COMMAND):
                self._thread = threading.Thread(target=self._ask, name=_COMMAND, daemon=True)
                self._thread.start()
        return None

    def wait(self) -> None:
        if self._thread is not None:
            self._thread.join()

    def _ask(self) -> None:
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
