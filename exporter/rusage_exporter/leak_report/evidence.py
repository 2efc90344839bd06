"""Everything that is found out about one daemon, and the choice of that daemon."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from rusage_exporter.leak_report import block_match, growth, history, lives, scans
from rusage_exporter.leak_report.block_match import BlockMatch
from rusage_exporter.leak_report.growth import Growth, Rise
from rusage_exporter.leak_report.history import History
from rusage_exporter.leak_report.lives import Life
from rusage_exporter.leak_report.prometheus import Grid, Prometheus, Values
from rusage_exporter.leak_report.scans import Heap, Loss
from rusage_exporter.leak_report.suspects import Comparison, Ranking
from rusage_exporter.leak_report.tally import Tally

_MAX_EXAMINED = 4
_MATCHED_SECONDS, _QUIET_SECONDS, _MARGIN_SECONDS = 12 * 3600, 3600, 600
_MATCH_STEP, _MATCH_POINTS = 10, 3000


@dataclass(frozen=True)
class Version:
    name: str
    first_seen: float


@dataclass(frozen=True)
class Evidence:
    history: History
    lives: list[Life]
    growth: Growth | None  # None with too little data.
    heap: Heap | None  # None without scans.
    types: Ranking | None = None  # None without a leak, or with too few counts.
    users: Ranking | None = None
    block_matches: Sequence[BlockMatch] = ()

    @property
    def loss(self) -> Loss | None:
        return self.heap.loss if self.heap else None

    @property
    def leak(self) -> Rise | None:
        return self.growth.leak if self.growth else None

    @property
    def first_seen(self) -> float:
        return self.history.grid.time(self.lives[0].indexes[0])

    @property
    def last_seen(self) -> float:
        return self.history.grid.time(self.lives[-1].indexes[-1])

    @property
    def held(self) -> float:
        return _latest(self.history.held) or 0

    @property
    def limit(self) -> float | None:
        """Of the last life only: a restart may have brought another."""
        return _latest(self.history.limit[self.lives[-1].indexes[0] :])

    @property
    def room(self) -> float | None:
        """The limit ignores what others use, so it only stands in for the available memory."""
        available = _latest(self.history.available[self.lives[-1].indexes[-1] :])
        if available is None and self.limit is not None:
            return max(0, self.limit - self.held)
        return available

    @property
    def seconds_left(self) -> float | None:
        """From the last sample, if nothing restarts the daemon."""
        if self.leak is None or not self.leak.ongoing or self.room is None:
            return None
        return self.room / self.leak.rate

    @property
    def versions(self) -> list[Version]:
        """In order, and again after a rollback."""
        versions: list[Version] = []
        before: set[str] = set()
        for index in range(self.history.grid.size):
            now = {name for name, seen in self.history.versions.items() if seen[index] is not None}
            # A step that spans an upgrade has both.
            for name in sorted(now - before):
                if not versions or versions[-1].name != name:
                    versions.append(Version(name, self.history.grid.time(index)))
            before = now or before
        return versions


def _latest(values: Values) -> float | None:
    return next((value for value in reversed(values) if value is not None), None)


def examine(found: History) -> Evidence:
    parts = lives.split(found)
    measured = growth.measure(found, parts)
    heap = scans.read(found, parts)
    if measured is None or measured.leak is None:
        return Evidence(found, parts, measured, heap)
    comparison = Comparison(found, parts, measured, measured.leak)
    types, users = comparison.rank(found.calls_by_type), comparison.rank(found.calls_by_user)
    return Evidence(found, parts, measured, heap, types, users)


def of_most_grown(prometheus: Prometheus, surveyed: Sequence[History]) -> Evidence:
    """A survey is coarse and has no job counts, so it only makes the short list."""
    examined = []
    for candidate in sorted(surveyed, key=_rough_growth, reverse=True)[:_MAX_EXAMINED]:
        detailed = history.load(prometheus, candidate)
        has_samples = any(value is not None for value in detailed.held)
        examined.append(examine(detailed if has_samples else candidate))
    worst = max(examined, key=_gravity)
    return replace(worst, block_matches=_match_blocks(prometheus, worst))


def _gravity(found: Evidence) -> tuple[bool, bool, float]:
    """What goes on comes first, and then what is proven."""
    signs = [
        (sign.ongoing, sign is found.loss, sign.size) for sign in (found.leak, found.loss) if sign
    ]
    return max(signs, default=(False, False, 0))


def _match_blocks(prometheus: Prometheus, found: Evidence) -> list[BlockMatch]:
    """Reads the calls again for the loss's last hours: a week's steps are a third of a stretch."""
    loss = found.loss
    if found.heap is None or loss is None or not found.history.calls_by_type:
        return []
    # The quiet before and after tells against the calls that went on in it.
    since = max(loss.start - _QUIET_SECONDS, loss.end - _MATCHED_SECONDS)
    stretches = [
        s for s in found.heap.stretches if since < s.after.time <= loss.end + _QUIET_SECONDS
    ]
    end = min(stretches[-1].after.time + _MARGIN_SECONDS, found.history.grid.end)
    span = end - stretches[0].before.time + _MARGIN_SECONDS
    grid = Grid.ending(end, span, max(_MATCH_STEP, span / _MATCH_POINTS))
    close = history.load_on(prometheus, found.history.daemon, grid)
    types, users = Tally(grid, close.calls_by_type), Tally(grid, close.calls_by_user)
    return block_match.match_all(stretches, types, users)


def _rough_growth(surveyed: History) -> tuple[bool, float, float]:
    parts = lives.split(surveyed)
    measured = growth.measure(surveyed, parts)
    leaked = measured.leak.size if measured and measured.leak else 0
    # Short lives may each lose only a part of what counts.
    has_lost = any((lost or 0) >= scans.MIN_LOST_BYTES / 10 for lost in surveyed.lost)
    return has_lost, leaked, max(max(life.held) for life in parts) - parts[0].held[0]
