"""What both sets of scenarios share."""

from __future__ import annotations

import math
import random
from dataclasses import dataclass

HOUR = 60  # Time is counted in scrapes, one a minute.
DAY = 24 * HOUR
LENGTH = 3 * DAY + 1


@dataclass
class Scenario:
    """The series of one daemon, and the truth to score against."""

    family: str
    # By metric name, or "name/label's value". None: nothing was scraped.
    series: dict[str, list[int | None]]
    used: list[float]  # Anonymous memory plus swap, gaps included, until it runs out.
    limit: float
    onset: int | None  # When the leak starts. None if healthy.
    daemon: str = "slurmctld"


def log_between(low: float, high: float, quantile: float) -> float:
    """That quantile of a log-uniform distribution."""
    return low * math.pow(high / low, quantile)


def ramp(t: float, start: float, minutes: float) -> float:
    """0 before the start, then rising evenly to 1 over that many minutes."""
    return min(1.0, max(0.0, (t - start) / minutes))


def generate(model, seed: int, per_family: int) -> list[Scenario]:
    """Each family's runs are spread over its range of severity. A seed always gives the same."""
    scenarios = []
    for family in model.FAMILIES:
        for index in range(per_family):
            rng = random.Random(f"{seed}/{family.__name__}/{index}")
            scenarios.append(model.build(family, rng, (index + rng.random()) / per_family))
    return scenarios
