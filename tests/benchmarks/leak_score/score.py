"""Judges the alerts of each run against its truth, and adds the runs up."""

from __future__ import annotations

import statistics
from typing import NamedTuple

from tests.benchmarks.leak_score.scenario import DAY, HOUR, LENGTH, Scenario
from tests.support.daemon_histories import STEP_MINUTES


class Outcome(NamedTuple):
    scenario: Scenario
    # The minutes in which any alert began, and those in which a page did, until memory ran out.
    alerts: list[int]
    pages: list[int]

    @classmethod
    def of(cls, scenario, firing):
        def starts(*severities):
            return sorted(
                minute
                for (_, severity), minutes in firing.items()
                for minute in minutes
                if severity in severities
                and minute - STEP_MINUTES not in minutes
                and minute < len(scenario.used)
            )

        return cls(scenario, starts("warning", "critical"), starts("critical"))

    def _first(self, starts):
        """An alert that was already on at the onset has found nothing."""
        return next((minute for minute in starts if minute > self.scenario.onset), None)

    @property
    def found(self):
        return self._first(self.alerts)

    @property
    def paged(self):
        return self._first(self.pages)

    def paged_within_a_day(self):
        """None if the run ended too soon to tell."""
        if self.paged and self.paged - self.found <= DAY:
            return True
        return False if len(self.scenario.used) - self.found > DAY else None

    def paged_with_half_left(self):
        """Of the memory that was free at the onset."""
        run = self.scenario
        free = run.limit - run.used[run.onset]
        return bool(self.paged) and run.limit - run.used[self.paged] >= free / 2


def _share(verdicts):
    known = [bool(verdict) for verdict in verdicts if verdict is not None]
    return f"{sum(known)} of {len(known)}" if known else "-"


def _median_hours(minutes):
    return f"{statistics.median(minutes) / HOUR:.1f} h" if minutes else "-"


def tally(outcomes):
    healthy = [each for each in outcomes if each.scenario.onset is None]
    leaks = [each for each in outcomes if each.scenario.onset is not None]
    found, paged = ([each for each in leaks if each.found], [each for each in leaks if each.paged])
    exhausting = [each for each in leaks if len(each.scenario.used) < LENGTH]
    return {
        "false page": _share(each.pages for each in healthy),
        "false alert": _share(each.alerts for each in healthy),
        "before onset": _share(
            [m for m in each.alerts if m <= each.scenario.onset] for each in leaks
        ),
        "found": _share(bool(each.found) for each in leaks),
        "after": _median_hours([each.found - each.scenario.onset for each in found]),
        "paged": _share(bool(each.paged) for each in leaks),
        "paged after": _median_hours([each.paged - each.scenario.onset for each in paged]),
        "within a day": _share(each.paged_within_a_day() for each in found),
        "half left": _share(each.paged_with_half_left() for each in exhausting),
    }
