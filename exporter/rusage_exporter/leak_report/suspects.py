"""Which RPC types and users match a leak.

On a real cluster every type follows the same daily load, and so matches any growth that follows
it too. Only a type's own ups and downs are evidence.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import median

from rusage_exporter.leak_report.growth import Growth, Rise
from rusage_exporter.leak_report.history import History
from rusage_exporter.leak_report.intervals import Intervals, refresh_samples
from rusage_exporter.leak_report.lives import Life
from rusage_exporter.leak_report.prometheus import Values
from rusage_exporter.leak_report.regression import Controls, Vector, dot, fit, minus, slope

_FEWEST_INTERVALS = 24
_USUAL_INTERVALS = 300
_FEWEST_FOR_A_LOAD = 5
_LOAD_ROUNDS = 6
_MAX_LAGS = 6
_CLUSTERS = 25
_COINCIDENCES = 2
_CLEAR_SCORE, _DISTINCT_SCORE = 3.6, 3
_CLEAR_ODDS, _FEWEST_COMPARED = 15, 20
_MIN_SHARE, _MAX_SHARE = 0.4, 2.5
_MAX_SUSPECTS = 3
_CAP = 3  # Times the median error, which is two standard deviations.
_CULPRIT_SPREAD, _BYSTANDER_SPREAD = 0.3, 0.1
_MAX_CALLS_OUTSIDE = 0.05


@dataclass(frozen=True)
class Match:
    name: str
    calls: float  # During the leak.
    score: float  # Student's t, less the few intervals that help it most.
    correlation: float | None = None
    bytes_per_call: float | None = None
    margin: float | None = None  # Two standard errors of that.
    share: float | None = None  # Of the leak, at that price.
    log_odds: float = 0
    is_suspect: bool = False
    by_onset: bool = False  # Its only evidence is that it began with the leak.


@dataclass(frozen=True)
class Ranking:
    matches: list[Match]  # Suspects first, then by their odds.
    is_tied: bool = False  # The suspects move together, so either may be the cause.

    @property
    def suspects(self) -> list[Match]:
        return [match for match in self.matches if match.is_suspect]


class Comparison:
    """A leak's intervals, and what is to be allowed for in them."""

    def __init__(self, history: History, lives: Sequence[Life], growth: Growth, leak: Rise) -> None:
        grid, self._leak = history.grid, leak
        counters = [*history.calls_by_type.values(), *history.calls_by_user.values()]
        samples = sum(leak.start <= grid.time(i) < leak.end for life in lives for i in life.indexes)
        finest = round(median(growth.intervals.seconds) / (leak.seconds / max(1, samples)))
        width = min(samples // _USUAL_INTERVALS, 2 * finest)
        width = max(1, width, min(2 * refresh_samples(lives, counters), samples // 40))
        self._intervals = intervals = Intervals(history, lives, width)
        counted = [any(value is not None for value in row) for row in zip(*counters)]
        covered = intervals.covered(counted or [False] * grid.size)
        inside = [leak.start <= start < leak.end for start in intervals.starts]
        self._inside = [a and b for a, b in zip(covered, inside)]
        self._outside = [a and not b for a, b in zip(covered, inside)]
        self._seconds = self._rows(intervals.seconds)
        self._memory = self._rows(intervals.memory)
        self._controls = [
            self._seconds,
            self._rows(intervals.jobs(growth.healthy.release_seconds)),
            self._rows(intervals.warming(growth.healthy.warm_up_seconds)),
        ]
        types = (self._rows(intervals.calls(values)) for values in history.calls_by_type.values())
        self._shapes = [[n / total for n in calls] for calls in types if (total := sum(calls)) > 0]

    @cached_property
    def _filters(self) -> tuple[_Whitener, Controls]:
        has_load = len(self._shapes) >= _FEWEST_FOR_A_LOAD
        rough = [[median(row) for row in zip(*self._shapes)]] if has_load else []
        whitener = _Whitener(Controls([*self._controls, *rough]).remove(self._memory))
        columns = [whitener.apply(column) for column in self._controls]
        if has_load:
            others = Controls(columns)
            columns.append(_common_load([others.remove(whitener.apply(s)) for s in self._shapes]))
        return whitener, Controls(columns)

    def _rows(self, column: Vector) -> list[float]:
        return list(itertools.compress(column, self._inside))

    def rank(self, counters: Mapping[str, Values]) -> Ranking | None:
        """None if the leak and the counts have too little time in common."""
        if not counters or len(self._memory) < _FEWEST_INTERVALS:
            return None
        whitener, controls = self._filters
        memory = controls.remove(whitener.apply(self._memory))
        freedom = len(memory) - len(controls) - 1 - _COINCIDENCES
        leaked = self._leak.rate * sum(self._seconds)
        matches, own, newcomers = [], {}, []
        for name, counter in counters.items():
            everywhere = self._intervals.calls(counter)
            calls = self._rows(everywhere)
            if sum(calls) > 0:
                own[name] = controls.remove(whitener.apply(calls))
                matches.append(_match(name, memory, own[name], freedom, sum(calls), leaked))
                if self._began_with_leak(everywhere, matches[-1], leaked):
                    newcomers.append(name)
        matches.sort(key=lambda match: (-match.log_odds, match.name))
        suspects, is_tied = _standing_out(matches, memory, own, freedom)
        if not suspects:
            suspects = [_by_onset(match, leaked) for match in matches if match.name in newcomers]
            is_tied = len(suspects) > 1
        if len(suspects) > _MAX_SUSPECTS:
            return Ranking(matches)
        named = {match.name for match in suspects}
        return Ranking(
            [replace(match, is_suspect=True) for match in suspects]
            + [match for match in matches if match.name not in named],
            is_tied,
        )

    def _began_with_leak(self, everywhere: Vector, match: Match, leaked: float) -> bool:
        """A script that calls at an even pace has no ups and downs, but it has a beginning."""
        if sum(self._outside) < _FEWEST_INTERVALS // 2:
            return False
        calls = self._rows(everywhere)
        rate = match.calls / sum(self._seconds)
        calls_outside = sum(itertools.compress(everywhere, self._outside))
        seconds_outside = sum(itertools.compress(self._intervals.seconds, self._outside))
        size = len(calls) // 10
        tenths = [slice(n * size, (n + 1) * size) for n in range(10)]
        is_even = all(sum(calls[t]) > rate / 2 * sum(self._seconds[t]) for t in tenths)
        price = leaked / match.calls
        # Such ups and downs as it has must not speak against it.
        fits = abs((match.bytes_per_call or 0) - price) <= 1.5 * (match.margin or math.inf)
        # A few odd intervals, as where the exporter restarted, are no ups and downs.
        odd = sum(abs(n - rate * span) > rate * span / 20 for n, span in zip(calls, self._seconds))
        fits = fits or odd < len(calls) / 20
        # Within a fiftieth of the leak's length, or the two starts are a coincidence.
        is_prompt = calls_outside < match.calls / 50
        is_new = calls_outside < _MAX_CALLS_OUTSIDE * rate * seconds_outside
        return is_even and fits and is_prompt and is_new


class _Whitener:
    """Takes out what the previous intervals predict, since a t-test needs independent errors.

    Otherwise two series that both wander slowly would match by chance.
    """

    def __init__(self, errors: Vector) -> None:
        self._order = min(_MAX_LAGS, max(2, len(errors) // 20))
        self._weights = fit(errors[self._order :], self._lagged(errors))

    def _lagged(self, column: Vector) -> list[Vector]:
        return [column[self._order - lag : -lag] for lag in range(1, self._order + 1)]

    def apply(self, column: Vector) -> list[float]:
        rest = list(column[self._order :])
        for weight, earlier in zip(self._weights, self._lagged(column)):
            rest = minus(rest, weight, earlier)
        return rest


def _common_load(shapes: Sequence[Vector]) -> list[float]:
    """Their mean, weighted by how little each has of its own.

    With other weights, the steadiest type would tell the load better than this does, and would
    be blamed for any growth that follows the load.
    """
    load, doubt = [median(row) for row in zip(*shapes)], 0.0
    for _ in range(_LOAD_ROUNDS):
        rests = [minus(shape, 1, load) for shape in shapes]
        errors = [dot(rest, rest) + doubt for rest in rests]
        floor = median(errors) / 100 or 1e-30
        weights = [1 / max(error, floor) for error in errors]
        doubt = 1 / sum(weights)
        load = [dot(row, weights) * doubt for row in zip(*shapes)]
    return load


def _correlation(y: Vector, x: Vector) -> float:
    spread = math.sqrt(dot(x, x) * dot(y, y))
    return dot(x, y) / spread if spread else 0.0


def _score(y: Vector, x: Vector, freedom: int) -> float:
    """One burst of calls that happens to meet one jump in memory proves nothing."""
    kept = sorted(zip(y, x), key=lambda pair: pair[0] * pair[1])[:-_COINCIDENCES]
    r = _correlation([pair[0] for pair in kept], [pair[1] for pair in kept])
    return r * math.sqrt(freedom / max(1 - r * r, 1e-9))


def _match(
    name: str, memory: Vector, own: Vector, freedom: int, calls: float, leaked: float
) -> Match:
    if not any(own):
        return Match(name, calls, score=0)
    memory = _tamed(memory, own)
    price = slope(memory, own)
    rest = minus(memory, price, own)
    classic = math.sqrt(dot(rest, rest) / freedom / dot(own, own))
    error = max(classic, _clustered_error(rest, own))
    score = _score(memory, own, freedom) * (classic / error if error else 1)
    whole = leaked / calls
    odds = _log_odds(price / whole, error / whole)
    return Match(
        name, calls, score, _correlation(memory, own), price, 2 * error, price / whole, odds
    )


def _clustered_error(rest: Vector, own: Vector) -> float:
    """The price's standard error if busy hours are noisier, and neighbours still related."""
    size = max(1, len(own) // _CLUSTERS)
    sums = [dot(rest[n : n + size], own[n : n + size]) for n in range(0, len(own), size)]
    return math.sqrt(dot(sums, sums)) / dot(own, own)


def _tamed(memory: Vector, own: Vector) -> list[float]:
    """Huber's method: what the calls leave unexplained is capped, so that spikes count little."""
    tamed = list(memory)
    for _ in range(3):
        price = slope(tamed, own)
        rest = minus(memory, price, own)
        cap = _CAP * median(map(abs, rest)) or math.inf
        tamed = [price * x + max(-cap, min(cap, error)) for x, error in zip(own, rest)]
    return tamed


def _log_odds(share: float, error: float) -> float:
    """That the true share is about the whole leak, against its being about none of it."""

    def log_density(mean: float, spread: float) -> float:
        variance = error**2 + spread**2
        return -((share - mean) ** 2 / variance + math.log(variance)) / 2

    return log_density(1, _CULPRIT_SPREAD) - log_density(0, _BYSTANDER_SPREAD)


def _by_onset(match: Match, leaked: float) -> Match:
    price = leaked / match.calls
    return Match(match.name, match.calls, match.score, bytes_per_call=price, by_onset=True)


def _is_overpriced(match: Match) -> bool:
    doubt = (match.margin or 0) / (match.bytes_per_call or 1)
    return (match.share or 0) * (1 - doubt) > 1 + _CULPRIT_SPREAD


def _standing_out(
    matches: Sequence[Match], memory: Vector, own: Mapping[str, Vector], freedom: int
) -> tuple[list[Match], bool]:
    """The clear matches that the best one does not explain away, and whether any is its equal."""

    def adds(match: Match, beside: Match) -> bool:
        rival = Controls([own[beside.name]])
        score = _score(rival.remove(memory), rival.remove(own[match.name]), freedom - 1)
        return score >= _DISTINCT_SCORE

    # The more that are compared, the likelier it is that one matches by chance.
    least_odds = math.log(_CLEAR_ODDS * max(len(matches), _FEWEST_COMPARED))
    clear = [m for m in matches if m.score >= _CLEAR_SCORE and m.log_odds >= least_odds]
    clear.sort(key=lambda match: -match.score)
    sized = [match for match in clear if _MIN_SHARE <= (match.share or 0) <= _MAX_SHARE]
    # One who makes a few of the guilty calls matches too, at a price that is far too high.
    sized = [match for match in sized if not _is_overpriced(match)] or sized
    if not sized or not (
        sized[0] is clear[0] or adds(sized[0], clear[0]) or not adds(clear[0], sized[0])
    ):
        return [], False
    best, *others = sized
    equals = [match for match in others if not adds(best, match)]
    return [best, *(m for m in others if m in equals or adds(m, best))], bool(equals)
