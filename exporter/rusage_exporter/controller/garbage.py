"""Keeps Python's search for reference cycles from stopping every thread for seconds.

Jobs form no cycles, yet a full collection visits each of their objects, several times a poll.
With many jobs only young objects are searched, until memory grows and jobs do not explain it.
"""

from __future__ import annotations

import gc
import math
import sys

MANY_JOBS = 10_000
_YOUNG_ONLY = (2000, 10, 2**30)
_USUAL = gc.get_threshold()
# A run grows by a third between its first poll and its second.
_UNEXPLAINED_GROWTH = 1.5


class GarbageCollection:
    def __init__(self) -> None:
        self._least_per_job = math.inf

    def before_poll(self) -> None:
        gc.set_threshold(*_YOUNG_ONLY)

    def after_poll(self, jobs: int) -> None:
        if jobs < MANY_JOBS:
            gc.set_threshold(*_USUAL)
            self._least_per_job = math.inf
            return
        if sys.getallocatedblocks() / jobs > _UNEXPLAINED_GROWTH * self._least_per_job:
            gc.collect()
            self._least_per_job = math.inf
        self._least_per_job = min(self._least_per_job, sys.getallocatedblocks() / jobs)
