"""Notices when the wall clock is set."""

from __future__ import annotations

import time

# Slewing moves the clock by at most 0.05%, and a leap second is no fault.
_MIN_STEP_SECONDS = 2.0


class StepDetector:
    """Each method gives how far the wall clock has jumped since the last call, or else 0."""

    def __init__(self, min_step: float = _MIN_STEP_SECONDS) -> None:
        self._min_step = min_step
        self._offset: float | None = None

    def step(self) -> float:
        before, wall, after = time.monotonic(), time.time(), time.monotonic()
        was_held_up = after - before > self._min_step / 2
        return 0.0 if was_held_up else self.step_at(wall, before)

    def step_at(self, wall: float, uptime: float) -> float:
        previous, self._offset = self._offset, wall - uptime
        if previous is None or abs(self._offset - previous) < self._min_step:
            return 0.0
        return self._offset - previous
