"""Asks a scheduler's books for no more than the audit is waiting for."""

from __future__ import annotations

import time
from collections.abc import Iterable

from rusage_exporter.controller.job import Job
from rusage_exporter.controller.ledger import RECENT_SECONDS
from rusage_exporter.schedulers.books import Books, Habits
from rusage_exporter.schedulers.listing import Client
from rusage_exporter.usage import JobKey

# Each reading goes back this far before the last, for records that came late. A start that only
# a node knows can be late by as much, after a long prolog.
_OVERLAP_SECONDS = 600


class BooksReader:
    def __init__(self, client: Client, habits: Habits) -> None:
        self._client = client
        self._habits = habits
        self._since = 0.0
        self._starts: dict[JobKey, float] = {}

    def wait_for(self, jobs: Iterable[Job]) -> None:
        self._starts = {job.key: job.run.start_time or time.time() for job in jobs}

    def read(self) -> Books:
        starts, now = self._starts, time.time()
        if self._habits.needs_start:
            since = min(starts.values(), default=now) - _OVERLAP_SECONDS
        else:
            # The clock may have been set back since the last reading.
            since = min(max(self._since, now - RECENT_SECONDS), now - _OVERLAP_SECONDS)
        books = self._client.read_books(since, [key.jobid for key in starts])
        books.asked_for, books.asked_at = frozenset(starts), now
        if not books.failures:
            self._since = now - _OVERLAP_SECONDS
        return books
