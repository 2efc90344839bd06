"""Who made the calls of one type. Slurm counts by type and by user, but never by both.

The two tables come from one reading, so in each minute a user made at most what the user's own
count allows, and at least what all the others' counts leave over. Anything more is an inference.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from rusage_exporter.leak_report.regression import Vector, minus, scaled
from rusage_exporter.leak_report.scans import Stretch
from rusage_exporter.leak_report.tally import Tally

# Shares of the type's calls.
_NEARLY_ALL, _LITTLE_ELSE, _UNEVEN = 0.9, 1.25, 0.2


@dataclass(frozen=True)
class Caller:
    name: str
    calls: float  # Of every type.


@dataclass(frozen=True)
class Callers:
    able: list[Caller]  # Made enough calls to have made most of them. The nearest in number first.
    likely: list[Caller]  # Of those. To be busy is not enough: many may each have made a few.
    is_certain: bool = False


def of_type(name: str, stretches: Sequence[Stretch], types: Tally, users: Tally) -> Callers | None:
    """None without counts by user."""
    if not all(map(users.covers, stretches)):
        return None
    # A new row's first calls are published one reading late, so those two minutes are one.
    late = types.late_readings | users.late_readings
    minutes = [minute for each in stretches for minute in types.minutes(each, late)]
    guilty = types.gains(name, minutes)
    everyone = [sum(row) for row in zip(*(types.gains(each, minutes) for each in types.names))]
    by_user = {user: users.gains(user, minutes) for user in users.names}
    if not (total := sum(guilty)):
        return None

    def at_most(user: str) -> float:
        return sum(map(min, by_user[user], guilty)) / total

    def at_least(user: str) -> float:
        others = minus(everyone, 1, by_user[user])
        return sum(max(0, left) for left in minus(guilty, 1, others)) / total

    def does_little_else(user: str) -> bool:
        """In the user's quieter minutes."""
        ratios = sorted(own / calls for own, calls in zip(by_user[user], guilty) if calls)
        return at_most(user) >= _NEARLY_ALL and ratios[len(ratios) // 4] <= _LITTLE_ELSE

    def follows(user: str) -> bool:
        """Without the type's ups and downs, the user's calls would be even."""
        calls = [types.calls(name, each) for each in stretches]
        rest = minus([users.calls(user, each) for each in stretches], 1, calls)
        swing = _unevenness(calls, stretches)
        return swing >= _UNEVEN * total and _unevenness(rest, stretches) < swing / 2

    able = [
        Caller(user, sum(users.calls(user, each) for each in stretches))
        for user in by_user
        if at_most(user) > 0.5
    ]
    able.sort(key=lambda each: (abs(math.log(sum(by_user[each.name]) / total)), each.name))
    if certain := [each for each in able if at_least(each.name) > 0.5]:
        return Callers(able, certain, is_certain=True)
    following = [each for each in able if follows(each.name)]
    return Callers(able, following or [each for each in able if does_little_else(each.name)])


def _unevenness(calls: Vector, stretches: Sequence[Stretch]) -> float:
    return sum(map(abs, minus(calls, 1, scaled([each.seconds for each in stretches], sum(calls)))))
