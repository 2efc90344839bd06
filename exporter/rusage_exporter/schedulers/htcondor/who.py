"""Asks this machine's startd which job is in which slot, without making a scrape wait."""

from __future__ import annotations

import shutil
import threading
import time

from rusage_exporter.health import Source
from rusage_exporter.schedulers.htcondor import ads
from rusage_exporter.schedulers.htcondor.ads import Ad

_COMMAND = "condor_who"
_TIMEOUT = 20
_LEAST_INTERVAL = 10
# Pids are reused, so an answer does not hold for ever.
_MOST_AGE = 300


class SlotDirectory:
    def __init__(self) -> None:
        self.source = Source(_COMMAND)
        self._slots: list[Ad] = []
        self._asked_at = -float("inf")
        self._thread: threading.Thread | None = None

    def find(self, starter: int | None, pids: set[int]) -> Ad | None:
        """The slot's ad from the last answer. Without one, ask again for a later call.

        Slots are matched by pid, since the name may be the next job's by now.
        """
        if time.monotonic() - self._asked_at > _MOST_AGE:
            self._slots = []
        for slot in self._slots:
            if slot.positive("JobPid") in pids or (
                starter and slot.positive("StarterPid") == starter
            ):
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
        slots = []
        with self.source.attempt():
            output = ads.run_tool([_COMMAND, "-long"], _TIMEOUT)
            slots = [ad for ad in map(ads.parse_long, output.split("\n\n")) if ad.job()]
        self._slots = slots
