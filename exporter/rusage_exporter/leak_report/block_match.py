"""Which RPC type loses a kind of block.

An hour has four scans, and a script calls at an even pace, so there may be nothing to correlate.
But blocks and calls are both counted, and a leak usually loses one block in each call.
"""

from __future__ import annotations

import enum
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from rusage_exporter.leak_report import callers
from rusage_exporter.leak_report.callers import Callers
from rusage_exporter.leak_report.regression import Vector, minus, scaled
from rusage_exporter.leak_report.scans import Kind, Stretch
from rusage_exporter.leak_report.tally import Tally

# Stale pointers hide about one lost block in fifty, and most of the first hundred.
_FOUND, _HIDDEN_AT_FIRST = 0.98, 100
FEWEST_BLOCKS = 200
# Misfits are shares of all the blocks.
_TOTAL_MISFIT, _SHAPE_MISFIT, _MAX_SCATTER = 0.06, 0.1, 0.12
_UNEVEN, _BETTER_THAN_EVEN, _FEWEST_FOR_A_SHAPE = 0.2, 4, 3
_NEAR = 1.3
_FEWEST_CALLS = 20
_USUAL_STRETCHES = 8


class Basis(enum.Enum):
    EACH = "one block for each call"
    EXTRA = "one block for each call above an even background"
    PROPORTION = "rises and falls with the blocks"


@dataclass(frozen=True)
class Candidate:
    name: str
    calls: float
    basis: Basis | None  # None if it does not match.


@dataclass(frozen=True)
class BlockMatch:
    kind: Kind
    blocks: float
    stretches: int
    is_even: bool  # So only the totals are evidence.
    candidates: list[Candidate]  # The nearest to one block a call first.
    callers: Callers | None  # None without a match, or without counts by user.

    @property
    def matches(self) -> list[Candidate]:
        return [each for each in self.candidates if each.basis]

    @property
    def near_misses(self) -> list[Candidate]:
        return [
            each
            for each in self.candidates
            if not each.basis and 1 / _NEAR < self.blocks / each.calls < _NEAR
        ]


def match_all(stretches: Sequence[Stretch], types: Tally, users: Tally) -> list[BlockMatch]:
    """One for each kind of which enough were lost while calls were counted, the largest first."""
    counted = _merged([each for each in stretches if types.covers(each)])
    kinds = sorted({kind for each in counted for kind in each.after.blocks})
    losses = [_Losses(kind, counted) for kind in kinds]
    found = [_match(each, types, users) for each in losses if each.total >= FEWEST_BLOCKS]
    return sorted(found, key=lambda each: -each.blocks * each.kind.size)


def _merged(stretches: Sequence[Stretch]) -> list[Stretch]:
    """A sampled count errs by a share of all that is lost, which dwarfs a late stretch's gain."""
    most = math.ceil(len(stretches) / _USUAL_STRETCHES)
    runs: list[list[Stretch]] = []
    for each in stretches:
        if runs and len(runs[-1]) < most and runs[-1][-1].after is each.before:
            runs[-1].append(each)
        else:
            runs.append([each])
    return [Stretch(run[0].before, run[-1].after, run[0].from_start) for run in runs]


class _Losses:
    """The blocks of one kind that were lost in each stretch."""

    def __init__(self, kind: Kind, stretches: Sequence[Stretch]) -> None:
        self.kind = kind
        self.stretches: list[Stretch] = []
        self.blocks: list[float] = []
        self._hidden: list[float] = []
        for each in stretches:
            before, after = each.before.count(kind), each.after.count(kind)
            if before is not None and after is not None:
                self.stretches.append(each)
                self.blocks.append(after - before)
                self._hidden.append(max(0, _HIDDEN_AT_FIRST - before) if after > before else 0)
        self.total = sum(self.blocks)
        self.seconds = [each.seconds for each in self.stretches]

    def errors(self, expected: Vector) -> list[float]:
        """Blocks beyond those expected. A shortfall that hiding explains is none."""
        return [
            max(found - wanted, min(0, found + hidden - wanted))
            for found, wanted, hidden in zip(self.blocks, expected, self._hidden)
        ]

    def misfit(self, errors: Vector) -> float:
        return sum(map(abs, errors)) / self.total

    def shape_misfit(self, shape: Vector) -> float:
        return self.misfit(self.errors(scaled(shape, self.total)))


def _match(losses: _Losses, types: Tally, users: Tally) -> BlockMatch:
    table = {name: [types.calls(name, s) for s in losses.stretches] for name in types.names}
    calls = {name: row for name, row in table.items() if sum(row) >= _FEWEST_CALLS}
    unevenness = losses.shape_misfit(losses.seconds)
    is_even = unevenness < _UNEVEN
    # A scan may have sampled. What even the best fit leaves over shows how exact its counts are.
    scatter = min(_MAX_SCATTER, unevenness, *map(losses.shape_misfit, calls.values()))
    bases = dict.fromkeys(_one_each(losses, calls, types, scatter), Basis.EACH)
    if not is_even and len(losses.stretches) >= _FEWEST_FOR_A_SHAPE:
        allowed = min(_SHAPE_MISFIT + scatter, unevenness / _BETTER_THAN_EVEN)
        extra = [name for name, row in calls.items() if _extra_misfit(losses, row) <= allowed]
        bases = {**dict.fromkeys(extra, Basis.EXTRA), **bases}
        # Any load that began with the leak is in proportion, so that is the last resort.
        bases = bases or {
            name: Basis.PROPORTION
            for name, row in calls.items()
            if losses.shape_misfit(row) <= allowed
        }
    candidates = [Candidate(name, sum(row), bases.get(name)) for name, row in calls.items()]
    candidates.sort(key=lambda each: (abs(math.log(_FOUND * each.calls / losses.total)), each.name))
    best = next((each for each in candidates if each.basis), None)
    by_whom = callers.of_type(best.name, losses.stretches, types, users) if best else None
    return BlockMatch(
        losses.kind, losses.total, len(losses.stretches), is_even, candidates, by_whom
    )


def _shifted(errors: Vector, doubts: Vector, stretches: Sequence[Stretch]) -> list[float]:
    """Calls that were put on the wrong side of a scan are owed to the next stretch, if any."""
    rest, carried, last = [], 0.0, None
    for error, doubt, stretch in zip(errors, doubts, stretches):
        owed = error + carried * (stretch.before is last)
        carried, last = max(-doubt, min(doubt, owed)), stretch.after
        rest.append(owed - carried)
    return rest


def _one_each(
    losses: _Losses, calls: Mapping[str, Vector], types: Tally, scatter: float
) -> list[str]:
    fits = {}
    for name, row in calls.items():
        errors = losses.errors([_FOUND * count for count in row])
        doubts = [types.doubt(name, each) for each in losses.stretches]
        errors = _shifted(errors, doubts, losses.stretches)
        fits[name] = abs(sum(errors)) / losses.total, losses.misfit(errors)
    # What a burst beside a scan explains is no scatter.
    scatter = min([scatter, *(shape for _, shape in fits.values())])
    allowed = _SHAPE_MISFIT + scatter
    return [
        name
        for name, (total, shape) in fits.items()
        if total <= _TOTAL_MISFIT + scatter and shape <= allowed
    ]


def _extra_misfit(losses: _Losses, calls: Vector) -> float:
    """Slurm counts the harmless calls of a type together with those that leak."""
    background = _FOUND * sum(calls) - losses.total
    if background <= 0:
        return math.inf
    expected = minus([_FOUND * count for count in calls], 1, scaled(losses.seconds, background))
    return losses.misfit(losses.errors(expected))
