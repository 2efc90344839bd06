"""Deletes settled runs, oldest first, and gives their room back. It works on a full disk."""

from __future__ import annotations

import math
import sqlite3
from collections.abc import Callable

from rusage_exporter.controller.history import facts
from rusage_exporter.controller.history.database import pragma, transaction
from rusage_exporter.controller.totals.ledger import RECENT_SECONDS, Ledger

# Rows or pages in one transaction. The smaller ones fit the journal that a full disk is left with.
_BATCHES = (5000, 100, 5)
# So that a limit that has been cut does not hold up one poll for long.
_MAX_TRANSACTIONS = 40
# More than most runs take, so that little more is deleted than has to be.
_RUN_BYTES = 1000
# A silent node may yet amend a run, for as long as nodes keep final figures by default.
_LATE_SECONDS = 86400


def file_size(db: sqlite3.Connection) -> int:
    return pragma(db, "page_count") * pragma(db, "page_size")


def by_age(db: sqlite3.Connection, ledger: Ledger, now: float, retention: float) -> None:
    old = f"end_time < {now - retention!r} AND coalesce(noticed_at, 0) < {now - RECENT_SECONDS!r}"
    owed = "is_incomplete OR EXISTS (SELECT 1 FROM parts WHERE run = id AND parts.end_time IS NULL)"
    old += f" AND (coalesce(noticed_at, 0) < {now - _LATE_SECONDS!r} OR NOT coalesce({owed}, 0))"
    _in_batches(lambda most: _delete(db, ledger, old, most))


def by_size(db: sqlite3.Connection, ledger: Ledger, max_size: int, spare: int) -> bool:
    """Keeps `spare` bytes free within the size. False if the open runs alone are too large."""

    def excess() -> int:
        return file_size(db) - pragma(db, "freelist_count") * pragma(db, "page_size") - max_size

    def delete(most: int) -> bool:
        count = min(most, math.ceil((excess() + spare) / _RUN_BYTES))
        # A page is free only once its last row has gone.
        return count > 0 and _delete(db, ledger, "1", min(most, count + 20))

    _in_batches(delete)
    shrink(db, max_size)
    return excess() <= 0 or db.execute("SELECT 1 FROM runs").fetchone() is not None


def shrink(db: sqlite3.Connection, size: int) -> None:
    """Hands free pages back to the file system, down to that size."""

    def release(most: int) -> bool:
        before = file_size(db)
        pages = min(most, math.ceil((before - size) / pragma(db, "page_size")))
        if pages > 0:
            db.executescript(f"PRAGMA incremental_vacuum({pages})")
        return file_size(db) < before

    _in_batches(release)


def _in_batches(step: Callable[[int], bool]) -> None:
    """Repeats it for as long as it does anything. Why it cannot is for the save to say."""
    batches = list(_BATCHES)
    for _ in range(_MAX_TRANSACTIONS):
        try:
            if not step(batches[0]):
                break
        except sqlite3.OperationalError as error:
            del batches[0]
            # Each try would wait for the lock again.
            if not batches or "locked" in str(error):
                break


def _delete(db: sqlite3.Connection, ledger: Ledger, condition: str, most: int) -> bool:
    oldest = f"SELECT id, end_time FROM runs WHERE {condition} ORDER BY end_time LIMIT {most}"
    if found := db.execute(oldest).fetchall():
        last = max([row[1] for row in found if isinstance(row[1], (int, float))], default=0)
        # An end that a wrong clock put in the future must not hide the runs until then.
        until = max(ledger.forgotten_until, min(last, ledger.polled_at or last))
        with transaction(db):
            db.executemany("DELETE FROM runs WHERE id = ?", [row[:1] for row in found])
            db.executemany("DELETE FROM parts WHERE run = ?", [row[:1] for row in found])
            facts.put(db, "forgotten_until", until)
        ledger.forgotten_until = until
    return bool(found)
