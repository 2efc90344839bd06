"""Goes through a period's runs in slices, so short that a poll never waits long for one."""

from __future__ import annotations

import contextlib
import math
import re
import sqlite3
import time
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from operator import itemgetter
from typing import Any, NamedTuple

from rusage_exporter.controller.history import database, rows, tables
from rusage_exporter.controller.history.store import Store
from rusage_exporter.controller.listing import figures, states
from rusage_exporter.controller.listing.query import NEVER, Query
from rusage_exporter.controller.totals.ledger import Ledger
from rusage_exporter.controller.totals.run import Run
from rusage_exporter.text import valid_text

Row = dict[str, Any]
_Select = Callable[[str, Mapping[str, object]], Sequence[Sequence[Any]]]

SLICE = 2000
# SQLite sums so many slices in the time that Python takes to list one.
_SUMMED_SLICES = 4
# The runs in memory cost Python's time, which scrapes need too.
_HELD_SLICE = 250
# Python's locks are not fair: without a pause, a poll that waits might never get its turn.
_PAUSE_SECONDS = 0.0005

_WORDS = {*re.findall(r"\w+", " ".join(figures.NUMBERS.values())), *figures.TEXTS}
_COPIED = [name for name in rows.SETTLED_COLUMNS if name in _WORDS and name != "end_time"]
_copied_from = itemgetter(*map(rows.SETTLED_COLUMNS.index, _COPIED))
_SUMS = ("jobs", "unmeasured_jobs", *figures.AMOUNTS)
# Both tables are read as if they had `standing`, `has_ended` and `idle_for`.
_STORED = "(SELECT *, outcome AS standing, 1 AS has_ended, NULL AS idle_for FROM runs {})"


class _Range(NamedTuple):
    """Part of an index: what is above `low` and up to `high`."""

    name: str
    column: str
    low: object
    high: object
    # What the index needs to know besides.
    condition: str = "1"
    user: str | None = None


class Scan:
    """Each run comes once, though polls go on: those in memory are told apart at the start.

    The same SQL reads both kinds, so a run's figures do not change when it is stored.
    """

    def __init__(
        self, query: Query, ledger: Ledger, store: Store, lock: AbstractContextManager[object]
    ) -> None:
        self._query, self._ledger, self._store, self._lock = query, ledger, store, lock
        self._values: dict[str, object] = {"since": query.since, "until": query.until}
        self._filters = [figures.IN_PERIOD]
        for name, wanted in query.names.items():
            self._filters.append(f'+"{name}" IN ({self._bound(name, wanted)})')
        with lock:
            self.now = time.time()
            self._held = [*ledger.runs, *(it for runs in ledger.unsaved.values() for it in runs)]
            self._reopened = ", ".join(str(int(row)) for row, _ in ledger.reopened)
            self._last_row = store.select("SELECT coalesce(max(id), 0) FROM runs", {})[0][0]

    @property
    def history_start(self) -> float:
        """From then on, no run is missing. Only running jobs are idle, and none is forgotten."""
        forgotten = self._ledger.forgotten_until if self._query.idle is None else 0
        return max(self._ledger.began_at or self.now, forgotten)

    def slices(self) -> Generator[list[Row], None, None]:
        """The latest stored runs come first, since they are the ones that a poll may reopen."""
        query = self._query
        has_endings = not query.states or not set(query.states) <= set(states.GOING)
        if query.idle is None and has_endings:
            for each in self._ranges():
                yield from self._stored(each)
        yield from self._in_memory()

    def _ranges(self) -> Iterator[_Range]:
        query = self._query
        if query.array is not None:
            for column, prefix in _array_prefixes(query.array):
                yield _Range(f"runs_by_{column}", column, prefix, prefix + "\U0010ffff")
            return
        # Beyond each of these, only a longer run can end that began before the period's end.
        ends = [min(NEVER, query.until + seconds + 1) for seconds in tables.LONG_RUNS.values()]
        last = ends[0]
        for user in query.names.get("user", ()):
            yield _Range("runs_by_user", "end_time", query.since, last, "user = :one", user)
        if "user" not in query.names:
            yield _Range("runs_by_end", "end_time", query.since, last)
        for (index, seconds), low, high in zip(tables.LONG_RUNS.items(), ends, [*ends[1:], NEVER]):
            condition = f"{tables.lasts_over(seconds)} AND start_time < :until"
            yield _Range(index, "end_time", low, high, condition)

    def _stored(self, span: _Range) -> Iterator[list[Row]]:
        column, high, select = span.column, span.high, self._store.select
        size = SLICE if self._query.by is None else SLICE * _SUMMED_SLICES
        indexed = f"INDEXED BY {span.name} WHERE {span.condition}"
        indexed += f" AND {column} > :low AND {column} <= :high"
        edge = f"SELECT {column} FROM runs {indexed} ORDER BY 1 DESC LIMIT 1 OFFSET {size}"
        below = f"SELECT max({column}) FROM runs {indexed} AND {column} < :high"
        # The + keeps SQLite to the slice's bounds, rather than the period's.
        filters = [it.replace("end_time >", "+end_time >") for it in self._filters]
        table = _STORED.format(
            f"{indexed} AND id <= {self._last_row} AND id NOT IN ({self._reopened})"
        )
        while high != span.low:
            values = {**self._values, "one": span.user, "low": span.low, "high": high}
            with self._turn():
                found = select(edge, values)
                if found and found[0][0] == high:
                    # Runs that ended in one second are one slice, however many they are.
                    found = select(below, values)
                if found and found[0][0] is not None:
                    values["low"] = found[0][0]
                result = self._read(select, table, filters, values, states.of_outcome)
            yield list(result)
            high = values["low"]

    def _in_memory(self) -> Iterator[list[Row]]:
        columns = [*_COPIED, "end_time", "standing", "has_ended", "idle_for"]
        insert = f"INSERT INTO runs VALUES ({', '.join('?' * len(columns))})"
        with contextlib.closing(database.connect(None)) as db:
            db.execute(f"CREATE TABLE runs ({', '.join(map(_quoted, columns))})")

            def select(statement: str, values: Mapping[str, object]) -> list[sqlite3.Row]:
                return db.execute(statement, values).fetchall()

            for start in range(0, len(self._held), SLICE):
                wanted = list(filter(self._may_match, self._held[start : start + SLICE]))
                db.execute("DELETE FROM runs")
                for first in range(0, len(wanted), _HELD_SLICE):
                    with self._turn():
                        copies = list(map(self._copy, wanted[first : first + _HELD_SLICE]))
                    db.executemany(insert, copies)
                yield list(self._read(select, "runs", self._filters, self._values, str))

    def _may_match(self, run: Run) -> bool:
        """All that the SQL does not check, and what is quick to check besides."""
        query = self._query
        if query.idle is not None and ((idle := run.idle_seconds) is None or idle < query.idle):
            return False
        if (run.start_time or 0) > query.until or (run.end_time or NEVER) <= query.since:
            return False
        if "user" in query.names and valid_text(run.user or "") not in query.names["user"]:
            return False
        ids = {"jobid": run.key.jobid, "array_id": (run.listed and run.listed.array_id) or ""}
        return query.array is None or any(
            ids[column].startswith(prefix) for column, prefix in _array_prefixes(query.array)
        )

    def _copy(self, run: Run) -> tuple[object, ...]:
        state = states.of_run(run)
        end = run.end_time or (self.now if state in states.GOING else run.mentioned_at)
        copied = map(tables.storable, _copied_from(rows.of_run(0, run, is_open=False)))
        return (*copied, end, state, run.end_time is not None, run.idle_seconds)

    def _read(
        self,
        select: _Select,
        table: str,
        filters: list[str],
        values: Mapping[str, object],
        state_of: Callable[[Any], str],
    ) -> Iterator[Row]:
        """It selects at once, and makes the rows only as they are taken, which needs no lock."""
        source, by = f"FROM {table} WHERE {' AND '.join(filters)}", self._query.by
        if self._query.states:
            seen = [row[0] for row in select(f"SELECT DISTINCT standing {source}", values)]
            wanted = [it for it in seen if state_of(it) in self._query.states]
            named = {f"standing{n}": it for n, it in enumerate(wanted)}
            # Unlike =, IS matches NULL.
            source += f" AND ({' OR '.join(f'standing IS :{name}' for name in named) or 0})"
            values = {**values, **named}
        if by is None:
            columns = ", ".join([*map(_quoted, figures.TEXTS), *figures.NUMBERS.values()])
            found = select(f"SELECT standing, {columns} {source}", values)
            return (_listed(state_of(row[0]), row[1:]) for row in found)
        found = select(_sums(by, source), values)
        return (_summed(state_of(it[0]) if it[1] else states.RUNNING, by, it[2:]) for it in found)

    def _bound(self, name: str, values: Sequence[str]) -> str:
        named = {f"{name}{n}": value for n, value in enumerate(values)}
        self._values.update(named)
        return ", ".join(f":{key}" for key in named)

    @contextlib.contextmanager
    def _turn(self) -> Iterator[None]:
        with self._lock:
            yield
        time.sleep(_PAUSE_SECONDS)


def _sums(by: Sequence[str], source: str) -> str:
    """The LIMIT has SQLite work out each run's share once, and not for every amount."""
    keys = ", ".join(["standing", "is_over", *map(_quoted, by)])
    inner = [
        "standing",
        "end_time <= :until AS is_over",
        *map(_quoted, by),
        f"{figures.NUMBERS['period_share_ratio']} * 1.0 AS share",
        *(f"{sql} AS {name}" for name, sql in figures.AMOUNTS.items()),
    ]
    sums = ", ".join(f"sum(share * {name})" for name in figures.AMOUNTS)
    return (
        f"SELECT {keys}, count(*), count(*) - count(cpu_seconds), {sums}"
        f" FROM (SELECT {', '.join(inner)} {source} LIMIT -1 OFFSET 0) GROUP BY {keys}"
    )


def _summed(state: str, by: Sequence[str], values: Sequence[Any]) -> Row:
    """A report makes a great many of these. SQLite's sums are always numbers."""
    row = {
        name: it for name, it in zip(_SUMS, values[len(by) :]) if it is not None and it < math.inf
    }
    for name, it in zip(by, values):
        if it and isinstance(it, str):
            row[name] = it
    row["state"] = state
    return row


def _listed(state: str, values: Sequence[object]) -> Row:
    """SQLite lets any column hold anything. What is not of its type is unknown."""
    row: Row = {name: it for name, it in zip(figures.TEXTS, values) if it and isinstance(it, str)}
    row["state"] = state
    for name, it in zip(figures.NUMBERS, values[len(figures.TEXTS) :]):
        if isinstance(it, int):
            row[name] = it
        elif isinstance(it, float) and math.isfinite(it):
            row[name] = int(it) if it.is_integer() else it
    return row


def _array_prefixes(array: str) -> list[tuple[str, str]]:
    """Slurm's 7_1, HTCondor's 7.1, and 7[1] of PBS and LSF."""
    return [("array_id", f"{array}_"), ("jobid", f"{array}."), ("jobid", f"{array}[")]


def _quoted(name: str) -> str:
    return f'"{name}"'
