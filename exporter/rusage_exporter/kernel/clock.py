"""Notices when the wall clock is set."""

from __future__ import annotations

import time

# Slewing moves the clock by at most 0.05%, and a leap second is no fault.
_LEAST_STEP_SECONDS = 2.0


class StepDetector:
    def __init__(self) -> None:
        self._offset: float | None = None
        self.step()

    def step(self) -> float | None:
        """How far the wall clock has jumped since the last call. None if it has not."""
        before, wall, after = time.monotonic(), time.time(), time.monotonic()
        if after - before > _LEAST_STEP_SECONDS / 2:  # held up between the readings
            return None
        previous, self._offset = self._offset, wall - before
        if previous is None or abs(self._offset - previous) < _LEAST_STEP_SECONDS:
            return None
        return self._offset - previous
