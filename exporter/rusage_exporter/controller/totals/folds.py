"""Running figures over a job's polls, in memory that does not grow with their number."""

from __future__ import annotations

_NEAR_PEAK = 0.95
_MAX_STEPS = 64


def plus(total: float | None, gain: float | None) -> float | None:
    """`resources.sum_known` for two, several times faster."""
    if total is None:
        return gain
    return total + gain if gain else total


def higher(peak: float | None, value: float | None) -> float | None:
    return value if peak is None or (value is not None and value > peak) else peak


class TimeWeightedMean:
    """The value is taken to move in a straight line between two samples."""

    __slots__ = ("_sample", "_sampled_at", "seconds", "value")

    def __init__(self) -> None:
        self.value: float | None = None
        self.seconds = 0.0
        self._sample: float | None = None
        self._sampled_at = 0.0

    def add(self, when: float, sample: float | None) -> tuple[float, float]:
        """The area and the seconds that it gains. An unknown sample leaves a gap."""
        area = seconds = 0.0
        if sample is not None:
            if self._sample is not None:
                seconds = when - self._sampled_at
                area = seconds * (sample + self._sample) / 2
            whole = self.seconds + seconds
            self.value = ((self.value or 0) * self.seconds + area) / whole if whole else sample
            self.seconds = whole
        self._sample, self._sampled_at = sample, when
        return area, seconds


class Peak:
    """The highest rate, and the longest unbroken time near it since it was set."""

    __slots__ = ("_steps", "duration", "value")

    def __init__(self) -> None:
        self.value: float | None = None
        self.duration: float | None = None
        # The current stretch, oldest first, as (the lowest rate from here on, seconds).
        # A higher peak disqualifies its start, and these steps say how much of it.
        self._steps: tuple[tuple[float, float], ...] = ()

    def end_stretch(self) -> None:
        self._steps = ()

    def add(self, rate: float | None, seconds: float) -> None:
        if rate is None:
            self.end_stretch()
            return
        if self.value is None or rate > self.value:
            self.value, self.duration = rate, 0.0
        steps = list(self._steps)
        while steps and steps[-1][0] >= rate:
            seconds += steps.pop()[1]
        floor = _NEAR_PEAK * self.value
        steps = [step for step in (*steps, (rate, seconds)) if step[0] >= floor]
        if len(steps) > _MAX_STEPS:
            (lowest, first), (_, second) = steps[:2]
            steps[:2] = [(lowest, first + second)]
        self._steps = tuple(steps)
        self.duration = max(self.duration or 0, sum([seconds for _, seconds in steps]))
