"""Cuts a history wherever the daemon's memory started afresh."""

from __future__ import annotations

import enum
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import median

from rusage_exporter.leak_report.history import History
from rusage_exporter.leak_report.prometheus import Values

# The kernel's boot time moves with the clock, and a restarted exporter reads it anew.
_START_JITTER = 3
_MIN_FALL, _CERTAIN_FALL = 0.03, 0.25
_MAX_POLL = 120


class Cause(enum.Enum):
    RESTART = "restart"
    RESET = "memory reset, with the same start time"
    TAKEOVER = "took over as the active controller"
    HANDOVER = "became the backup"


@dataclass(frozen=True)
class Life:
    cause: Cause | None  # None for the first.
    born: float | None
    indexes: list[int]  # Into the grid, where memory is known.
    held: list[float]  # At those indexes, without one-sample spikes.


def split(history: History) -> list[Life]:
    indexes = [index for index, value in enumerate(history.held) if value is not None]
    held = [value for value in history.held if value is not None]
    if not held:
        return []
    beginnings = {**_resets(history, indexes, held), **dict(_changes(history, indexes))}
    cuts = [0]
    for position in sorted(beginnings):
        # Memory may fall a scrape before the start time changes. That is one event.
        if beginnings[position] is not Cause.RESET or not any(
            beginnings.get(position + offset, Cause.RESET) is not Cause.RESET
            for offset in (-2, -1, 1, 2)
        ):
            cuts.append(position)
    lives = []
    for first, after in zip(cuts, [*cuts[1:], len(held)]):
        cause, born = beginnings.get(first), history.started[indexes[first]]
        if cause not in (None, Cause.RESTART):
            born = history.grid.time(indexes[first]) - history.grid.step / 2
        lives.append(Life(cause, born, indexes[first:after], _despike(held[first:after])))
    return lives


def _changes(history: History, indexes: Sequence[int]) -> Iterator[tuple[int, Cause]]:
    started = history.started[indexes[0]]
    for position, (before, index) in enumerate(zip(indexes, indexes[1:]), 1):
        now = history.started[index]
        if history.standby[index] != history.standby[before]:
            yield position, Cause.HANDOVER if history.standby[index] else Cause.TAKEOVER
        if now is not None and started is not None and abs(now - started) > _START_JITTER:
            yield position, Cause.RESTART
        started = started if now is None else now


def _resets(history: History, indexes: Sequence[int], held: Sequence[float]) -> dict[int, Cause]:
    """slurmctld may execute itself anew, which keeps its start time and clears its RPC tables.

    A cache that is emptied falls too, so a small fall needs a witness: the tables, or a large fall
    which shows that this daemon does get reset.
    """
    certain: list[int] = []
    likely: list[int] = []
    for position, fall, around in _sudden_falls(history, indexes, held):
        if tables_were_cleared(history, around):
            certain.append(position)
        elif fall > (jobs_fall := _fall(history.jobs, around)):
            (certain if fall > max(_CERTAIN_FALL, 2 * jobs_fall) else likely).append(position)
    return dict.fromkeys(certain + likely if certain else [], Cause.RESET)


def _sudden_falls(
    history: History, indexes: Sequence[int], held: Sequence[float]
) -> Iterator[tuple[int, float, slice]]:
    """The position, the share of memory that went, and the part of the grid to look for why."""
    look_back = max(6, len(held) // 200)
    reach = 2 + _MAX_POLL // history.grid.step
    last = -look_back
    for position in range(1, len(held) - 1):
        after = max(held[position : position + 2])
        if position - last < 3 or after >= (1 - _MIN_FALL) * held[position - 1]:
            continue
        # A median, so that the end of a spike is no fall.
        before = median(held[max(0, last, position - look_back) : position])
        fall = 1 - after / before if before > 0 else 0
        is_steepest = held[position] / held[position - 1] <= min(
            (b / a for a, b in _pairs(held[position : position + reach]) if a > 0), default=1
        )
        if fall >= _MIN_FALL and is_steepest:
            last = position
            before_it = max(0, indexes[position - 1] - 1)
            yield position, fall, slice(before_it, indexes[position] + reach)


def _pairs(values: Sequence[float | None]) -> Iterator[tuple[float, float]]:
    known = [value for value in values if value is not None]
    return zip(known, known[1:])


def tables_were_cleared(history: History, around: slice) -> bool:
    """The exporter's counters run on through a clearing, but the table loses its rare rows."""
    return any(b < a for a, b in _pairs(history.table_fill[around]))


def _fall(jobs: Values | None, around: slice) -> float:
    known = [value for value in (jobs or [])[around] if value is not None]
    return 1 - min(known) / known[0] if known and known[0] > 0 else 0


def _despike(values: Sequence[float]) -> list[float]:
    """A running median of three, which leaves a rising curve as it is."""
    if len(values) < 3:
        return list(values)
    middle = [sorted(three)[1] for three in zip(values, values[1:], values[2:])]
    # The ends have one neighbour. Their other witness is the line through the next two.
    first = median([values[0], middle[0], 3 * middle[0] - 2 * middle[:2][-1]])
    last = median([values[-1], middle[-1], 3 * middle[-1] - 2 * middle[-2:][0]])
    return [first, *middle, last]
