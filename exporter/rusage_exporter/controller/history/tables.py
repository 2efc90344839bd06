"""The tables of state.sqlite, and the ledger's way into them and out again."""

from __future__ import annotations

import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from rusage_exporter.controller import metrics
from rusage_exporter.controller.history import facts, rows
from rusage_exporter.controller.history.facts import Note
from rusage_exporter.controller.totals.groups import Group, GroupKey
from rusage_exporter.controller.totals.job import Job
from rusage_exporter.controller.totals.ledger import Ledger
from rusage_exporter.controller.totals.run import Run
from rusage_exporter.health import Reason, SourceError
from rusage_exporter.resources import JobKey
from rusage_exporter.text import valid_text

VERSION = 2
_KEYS = {"runs": "id", "parts": "run, position"}
_INDEXES = """
CREATE INDEX runs_by_jobid ON runs (jobid);
CREATE INDEX runs_by_array_id ON runs (array_id) WHERE array_id IS NOT NULL;
CREATE INDEX runs_by_het_id ON runs (het_id) WHERE het_id IS NOT NULL;
CREATE INDEX runs_by_end ON runs (end_time);
CREATE INDEX runs_by_user ON runs (user, end_time);
"""
# Indexes of the runs that last longer than so many seconds. They are few, which makes it quick to
# find what was running at a time long past.
LONG_RUNS = {"long_runs": 6 * 3600, "very_long_runs": 7 * 86400}
_COLUMNS = {
    "runs": rows.SETTLED_COLUMNS,
    "parts": rows.PART_COLUMNS,
    "open_runs": rows.OPEN_COLUMNS,
    "open_parts": rows.PART_COLUMNS,
    "groups": rows.GROUP_COLUMNS,
}
# Small enough to stay in the processor's cache while it is turned into columns.
_BATCH = 250


def create(db: sqlite3.Connection) -> None:
    """Within a transaction, in a new file."""
    for table in _COLUMNS:
        _create(db, table, table)
    db.execute("CREATE TABLE ledger (name TEXT PRIMARY KEY, value TEXT NOT NULL)")
    for index in filter(str.strip, _INDEXES.split(";")):
        db.execute(index)
    db.execute(f"PRAGMA user_version = {VERSION}")


def add_new_columns(db: sqlite3.Connection) -> None:
    """A total or an index that this release has added needs no migration."""
    for table in _KEYS:
        present = {row[1] for row in db.execute(f"PRAGMA table_info({table})")}
        for column in _COLUMNS[table]:
            if column not in present:
                db.execute(f'ALTER TABLE {table} ADD COLUMN "{column}" {rows.type_of(column)}')
    for index, seconds in LONG_RUNS.items():
        shape = f"(end_time, start_time) WHERE {lasts_over(seconds)}"
        db.execute(f"CREATE INDEX IF NOT EXISTS {index} ON runs {shape}")


def lasts_over(seconds: int) -> str:
    """SQLite uses a partial index only for a query that repeats its condition."""
    return f"end_time - start_time > {seconds}"


def _create(db: sqlite3.Connection, name: str, like: str) -> None:
    columns = [
        "id INTEGER PRIMARY KEY" if column == "id" else f'"{column}" {rows.type_of(column)}'
        for column in _COLUMNS[like]
    ]
    ending = f", PRIMARY KEY ({_KEYS[like]})) WITHOUT ROWID" if like == "parts" else ")"
    db.execute(f'CREATE TABLE "{name}" ({", ".join(columns)}{ending}')


def _insert(db: sqlite3.Connection, table: str, like: str, batch: list[tuple[Any, ...]]) -> None:
    """Python takes ten times as long to bind None or a bool as a number, so few are left in."""
    columns: dict[str, Sequence[object]] = {}
    for name, values in zip(_COLUMNS[like], zip(*batch)):
        if isinstance(values[0], bool) and set(map(type, values)) == {bool}:
            columns[f'"{name}"'] = bytes(values)
        elif values[0] is not None or values.count(None) < len(values):
            columns[f'"{name}"'] = values
    if not columns:
        return
    marks = ", ".join("?" * len(columns))
    statement = f'INSERT INTO "{table}" ({", ".join(columns)}) VALUES ({marks})'
    before = db.total_changes
    try:
        db.executemany(statement, zip(*columns.values()))
    except (OverflowError, UnicodeError):
        rest = list(zip(*columns.values()))[db.total_changes - before :]
        db.executemany(statement, [tuple(map(storable, row)) for row in rest])


def storable(value: object) -> object:
    """SQLite takes only valid UTF-8, and integers of 64 bits."""
    if isinstance(value, int) and abs(value) >= 2**63:
        return float(value)
    return valid_text(value) if isinstance(value, str) else value


def add_runs(
    db: sqlite3.Connection, runs: Sequence[Run], *, is_open: bool = False, prefix: str = ""
) -> None:
    kind = "open_" if is_open else ""
    (last,) = db.execute(f"SELECT coalesce(max(id), 0) FROM {prefix}{kind}runs").fetchone()
    # Parts whose run someone has deleted must not become the next run's.
    db.execute(f"DELETE FROM {prefix}{kind}parts WHERE run > ?", (last,))
    # In batches, since all the rows together are larger than the runs.
    for start in range(0, len(runs), _BATCH):
        batch = list(enumerate(runs[start : start + _BATCH], last + 1 + start))
        own = [rows.of_run(number, run, is_open=is_open) for number, run in batch]
        _insert(db, f"{prefix}{kind}runs", f"{kind}runs", own)
        parts = [part for number, run in batch for part in rows.of_parts(number, run)]
        _insert(db, f"{prefix}{kind}parts", f"{kind}parts", parts)


def save_settled(db: sqlite3.Connection, ledger: Ledger) -> None:
    for number, jobid in ledger.reopened:
        row = (number, valid_text(jobid))
        if db.execute("DELETE FROM runs WHERE id = ? AND jobid = ?", row).rowcount:
            db.execute("DELETE FROM parts WHERE run = ?", (number,))
    settled = [run for runs in ledger.unsaved.values() for run in runs]
    # In the order of their ends, which keeps two indexes dense.
    add_runs(db, sorted(settled, key=lambda run: run.end_time or 0))


def save_open(db: sqlite3.Connection, ledger: Ledger) -> None:
    """Into new tables, whose pages SQLite need not copy to its journal. That halves the writing."""
    replaced = ("open_runs", "open_parts", "groups")
    for table in replaced:
        _create(db, f"next_{table}", table)
    add_runs(db, ledger.runs, is_open=True, prefix="next_")
    groups = [(*key, it.active_at, *it.counters) for key, it in ledger.groups.groups.items()]
    _insert(db, "next_groups", "groups", groups)
    facts.save(db, ledger)
    for table in replaced:
        db.execute(f'DROP TABLE "{table}"')
        db.execute(f'ALTER TABLE next_{table} RENAME TO "{table}"')


def load(db: sqlite3.Connection, ledger: Ledger, note: Note) -> None:
    """Into a new ledger. A bad row costs that row. The settled runs are not read."""
    facts.load(db, ledger, note)
    # Text sorts after every number.
    (last,) = db.execute("SELECT max(end_time) FROM runs WHERE end_time < 1e99").fetchone()
    ledger.saved_until = last or 0.0
    for row in db.execute('SELECT * FROM "groups"'):
        try:
            found = rows.checked(row)
            key = GroupKey(found["scheduler"], found["dimension"], found["label"])
            if key.dimension in metrics.DIMENSIONS:
                counters = [found.get(name) for name in metrics.GROUP_COUNTERS]
                ledger.groups.groups[key] = Group(counters, found["active_at"])
        except (ValueError, KeyError) as error:
            note(SourceError(Reason.MALFORMED, f"a group's stored counters are lost: {error}"))
    for row, run in _open_runs(db, note):
        if run is None:
            ledger.unreadable.add(JobKey(*(str(row[name]) for name in JobKey._fields)))
        else:
            ledger.jobs.setdefault(run.key, Job(run.key)).runs.append(run)


def _open_runs(db: sqlite3.Connection, note: Note) -> Iterator[tuple[Any, Run | None]]:
    """Both tables are in the order of the runs, so neither is held whole."""
    parts = db.execute("SELECT * FROM open_parts WHERE typeof(run) = 'integer' ORDER BY rowid")
    part = parts.fetchone()
    for row in db.execute("SELECT * FROM open_runs ORDER BY id"):
        own = []
        while part is not None and part["run"] <= row["id"]:
            own += [part] if part["run"] == row["id"] else []
            part = parts.fetchone()
        yield row, _readable(row, own, note)


def settled_ids(db: sqlite3.Connection, jobids: Sequence[str]) -> set[str]:
    found = set()
    for start in range(0, len(jobids), _BATCH):
        batch = jobids[start : start + _BATCH]
        query = f"SELECT jobid FROM runs WHERE jobid IN ({', '.join('?' * len(batch))})"
        found.update([row[0] for row in db.execute(query, batch)])
    return found


def settled(
    db: sqlite3.Connection, condition: str, values: Sequence[object], note: Note
) -> Iterator[Run]:
    # Mostly there is none, and describing all the columns takes far longer than finding that out.
    if db.execute(f"SELECT 1 FROM runs WHERE {condition}", values).fetchone():
        query = "SELECT * FROM parts WHERE run = ? ORDER BY position"
        for row in db.execute(f"SELECT * FROM runs WHERE {condition}", values):
            if run := _readable(row, db.execute(query, (row["id"],)).fetchall(), note):
                yield run


def _readable(row: Any, parts: Iterable[Any], note: Note) -> Run | None:
    try:
        return rows.to_run(row, parts)
    except ValueError as error:
        note(SourceError(Reason.MALFORMED, f"the row of job {row['jobid']} is ignored: {error}"))
        return None
