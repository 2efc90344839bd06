"""Counters that only rise, made of a daemon's table that is cleared, wraps and gains rows."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from rusage_exporter.schedulers.controllers import Calls, RpcTable

_WRAP = 2**32
# Far beyond any controller. A larger step is another process's total, and not a minute's work.
_MOST_CALLS_PER_SECOND = 50_000
_SHORTEST_INTERVAL = 60
# How long a name's series outlast its row.
_KEPT_SECONDS = 3600
# Calls that waited longer for a scrape would make a spike when it came.
_LONGEST_HOLD_SECONDS = 300


@dataclass
class _Series:
    created: float
    seen: float
    calls: float = 0
    seconds: float | None = None
    # increase() cannot see a series' first value, so a new one stays at 0 until it is scraped.
    held: bool = True
    scraped: bool = False


class RpcCounters:
    def __init__(self, *, from_zero: bool = True) -> None:
        """Starting from the daemon's totals would make each start of the exporter a spike."""
        self._from_zero = from_zero
        self._series: dict[str, _Series] = {}
        self._rows: dict[str, Calls] = {}
        self._since: float | None = None
        self._read_at: float | None = None

    def may_be_anothers(self, table: RpcTable) -> bool:
        """Whether another process may have sent it than sent the last."""
        return self._read_at is not None and table.since != self._since

    def update(self, table: RpcTable, now: float) -> None:
        """`now` is on the monotonic clock."""
        for series in self._series.values():
            if series.scraped or now - series.created >= _LONGEST_HOLD_SECONDS:
                series.held = False
        gains = self._gains(table, now)
        for key, row in table.rows.items():
            series = self._series.setdefault(row.name, _Series(now, now, held=self._from_zero))
            gain = gains.get(key, Calls(row.name, 0, 0))
            series.seen = now
            series.calls += gain.calls
            if row.seconds is not None:
                series.seconds = (series.seconds or 0) + (gain.seconds or 0)
        self._series = {n: s for n, s in self._series.items() if now - s.seen <= _KEPT_SECONDS}
        # Unless the table may have been cleared, a missing row was only unreadable.
        kept = self._rows if table.since is not None and table.since == self._since else {}
        self._rows = {
            **{k: row for k, row in kept.items() if row.name in self._series},
            **table.rows,
        }
        self._since, self._read_at = table.since, now

    def scrape(self) -> list[tuple[str, float, float | None]]:
        """Each name, its calls and its seconds."""
        shown: list[tuple[str, float, float | None]] = []
        for name, series in sorted(self._series.items()):
            series.scraped = True
            seconds = series.seconds and (0 if series.held else round(series.seconds, 6))
            shown.append((name, 0 if series.held else series.calls, seconds))
        return shown

    def _gains(self, table: RpcTable, now: float) -> Mapping[str, Calls]:
        """What each row has gained. One whose gain cannot be known is left out."""
        if self._read_at is None:
            return {} if self._from_zero else table.rows
        if table.since is not None and self._since is not None and table.since < self._since:
            return {}  # another controller's tables, which it has had for longer
        most = _MOST_CALLS_PER_SECOND * max(now - self._read_at, _SHORTEST_INTERVAL)
        # Slurm's time also moves at midnight, when these tables are left alone.
        may_be_cleared = table.since is None or table.since != self._since
        fallen = sum(_has_fallen(old, table.rows.get(key)) for key, old in self._rows.items())
        before = {} if may_be_cleared and 2 * fallen > len(self._rows) else self._rows
        gains = {}
        for key, row in table.rows.items():
            old = before.get(key)
            if old is None or (may_be_cleared and _has_fallen(old, row)):
                gains[key] = row
            elif not _has_fallen(old, row):
                seconds = None if None in (row.seconds, old.seconds) else _longer(old, row)
                gains[key] = Calls(row.name, (row.calls - old.calls) % _WRAP, seconds)
        return {key: gain for key, gain in gains.items() if gain.calls <= most}


def _longer(old: Calls, new: Calls) -> float:
    return (new.seconds or 0) - (old.seconds or 0)


def _has_fallen(old: Calls, new: Calls | None) -> bool:
    """A count that wraps has not fallen: it was near its top, and its time has gone on rising."""
    if new is None or (new.seconds is not None and _longer(old, new) < 0):
        return True
    return new.calls < old.calls and not _WRAP / 2 < old.calls - new.calls < _WRAP
