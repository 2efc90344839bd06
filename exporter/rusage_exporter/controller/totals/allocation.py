"""What a run was given, summed over the time for which that has been confirmed.

A counter cannot be taken back, so every doubt is settled low. The accounting makes up the rest.
"""

from __future__ import annotations

import math

from rusage_exporter.controller.polling.poll import Poll
from rusage_exporter.controller.totals.folds import higher
from rusage_exporter.controller.totals.part import START_SLACK
from rusage_exporter.schedulers.client import ListedJob


class Allocation:
    __slots__ = (
        *("cpus", "memory", "gpus", "elapsed", "cpu_seconds", "gpu_seconds", "confirmed_at"),
        *("is_suspended", "is_closed", "paused", "steps", "shift"),
    )

    def __init__(self) -> None:
        self.cpus: float | None = None
        self.memory: float | None = None
        self.gpus: float | None = None
        # For how long it has held them, as of `confirmed_at` on the controller's clock.
        self.elapsed = 0.0
        self.cpu_seconds: float | None = None
        self.gpu_seconds: float | None = None
        self.confirmed_at: float | None = None
        self.is_suspended = False
        # Whether the scheduler has said when it ended.
        self.is_closed = False
        # For a scheduler that gives no elapsed time: the time in which it may have been suspended.
        self.paused = 0.0
        # By how much the controller's clock was set forward while it ran, and how much of a
        # clock's steps the scheduler's figures include. Neither is time that it ran for.
        self.steps = self.shift = 0.0

    def follow(self, listed: ListedJob, asked_at: float, poll: Poll) -> None:
        """Takes a scheduler's word, from a listing or from the accounting."""
        elapsed = self._elapsed(listed, asked_at) if listed.elapsed is None else listed.elapsed
        if elapsed is not None:
            if poll.clock_drift or self.steps or self.shift:
                self._find_shift(elapsed, listed, poll)
            if self.elapsed and (listed.cpus != self.cpus or listed.gpus != self.gpus):
                self._resize(listed, elapsed - self.shift)
        # What the nodes' limits suggested is no fallback: without a request, that is all the RAM.
        if listed.running or not self.elapsed or listed.cpus is not None:
            self.cpus, self.memory, self.gpus = listed.cpus, listed.memory, listed.gpus
        self.is_suspended = listed.suspended
        if elapsed is not None:
            self.extend(elapsed - self.shift, asked_at)
            self.is_closed = not listed.running
        if listed.allocation is not None and not self.shift:
            self.cpu_seconds = higher(self.cpu_seconds, listed.allocation[0])
            self.gpu_seconds = higher(self.gpu_seconds, listed.allocation[2])

    def extend(self, elapsed: float, confirmed_at: float) -> None:
        gain = elapsed - self.elapsed if elapsed > self.elapsed else 0
        self.elapsed += gain
        self.confirmed_at = confirmed_at
        if self.cpus:
            self.cpu_seconds = (self.cpu_seconds or 0) + gain * self.cpus
        if self.gpus:
            self.gpu_seconds = (self.gpu_seconds or 0) + gain * self.gpus

    def projected(self, until: float, began: float) -> float:
        """Its CPU seconds by then, if nothing has changed since they were confirmed."""
        if self.is_closed or self.is_suspended:
            return self.cpu_seconds or 0
        since = self.confirmed_at if self.elapsed and self.confirmed_at is not None else began
        return (self.cpu_seconds or 0) + (until - since) * (self.cpus or 0)

    def _elapsed(self, listed: ListedJob, asked_at: float) -> float | None:
        until = asked_at if listed.running else listed.end_time
        if until is None or listed.start_time is None:
            return None
        if self.is_suspended or listed.suspended:
            self.paused = until - listed.start_time - self.shift - self.elapsed
        return until - listed.start_time - self.paused

    def _find_shift(self, elapsed: float, listed: ListedJob, poll: Poll) -> None:
        """The scheduler's clock may or may not have been set along with the controller's."""
        start, end = listed.start_time or 0, None if listed.running else listed.end_time
        # By either clock it was over before the step, however like the step its length looks.
        was_over = end and end + max(0.0, poll.clock_drift) < poll.stepped_after - START_SLACK
        if was_over and self.confirmed_at is None:
            return
        since = poll.previous_time if self.confirmed_at is None else self.confirmed_at
        room = math.inf if since is None else poll.time - since
        # Steps from before the run was first heard of, unless they were before it began too.
        unseen = poll.clock_drift if poll.clock_drift < 0 or start < poll.stepped_at else 0.0
        for shift in (self.shift, 0.0, self.steps, unseen):
            if -START_SLACK <= elapsed - shift - self.elapsed <= room + START_SLACK:
                self.shift = shift
                return

    def _resize(self, listed: ListedJob, elapsed: float) -> None:
        """Credits the old size for as long as it certainly had at least that."""
        since = self.confirmed_at or 0
        if (listed.cpus or 0) >= (self.cpus or 0) and (listed.gpus or 0) >= (self.gpus or 0):
            self.extend(elapsed, since)
        elif listed.resized_at is not None and listed.allocation is None and not self.is_suspended:
            self.extend(min(elapsed, self.elapsed + listed.resized_at - since), since)
