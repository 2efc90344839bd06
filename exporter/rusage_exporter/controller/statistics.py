"""Running figures over a job's polls, in memory that does not grow with their number."""

from __future__ import annotations

_NEAR_PEAK = 0.95
_MOST_STEPS = 64


class TimeWeightedMean:
    """The value is taken to move in a straight line between two samples."""

    def __init__(self) -> None:
        self.value: float | None = None
        self.area = self.seconds = 0.0
        self._previous: tuple[float, float] | None = None

    def add(self, when: float, sample: float | None) -> None:
        """An unknown sample leaves a gap, which counts for nothing."""
        if sample is not None:
            if self._previous is not None:
                then, before = self._previous
                self.area += (when - then) * (sample + before) / 2
                self.seconds += when - then
            self.value = self.area / self.seconds if self.seconds > 0 else sample
        self._previous = None if sample is None else (when, sample)


class Peak:
    """The highest rate, and the longest unbroken time near it since it was set."""

    def __init__(self) -> None:
        self.value: float | None = None
        self.duration: float | None = None
        # The current stretch, oldest first, as (the lowest rate from here on, seconds).
        # A higher peak disqualifies its start, and these steps say how much of it.
        self._steps: list[tuple[float, float]] = []

    def add(self, rate: float | None, seconds: float) -> None:
        if rate is None:
            self._steps = []
            return
        if self.value is None or rate > self.value:
            self.value, self.duration = rate, 0.0
        while self._steps and self._steps[-1][0] >= rate:
            seconds += self._steps.pop()[1]
        floor = _NEAR_PEAK * self.value
        self._steps = [step for step in (*self._steps, (rate, seconds)) if step[0] >= floor]
        if len(self._steps) > _MOST_STEPS:
            (lowest, first), (_, second) = self._steps[:2]
            self._steps[:2] = [(lowest, first + second)]
        self.duration = max(self.duration or 0, sum(seconds for _, seconds in self._steps))
