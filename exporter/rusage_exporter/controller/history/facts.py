"""The table `ledger`: what is of no one run or group, as one JSON value for each name."""

from __future__ import annotations

import json
import sqlite3
from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

from rusage_exporter.controller import metrics
from rusage_exporter.controller.history.rows import number, numbers_by_name, text
from rusage_exporter.controller.totals.ledger import Ledger
from rusage_exporter.controller.totals.tallies import Tallies, Tally
from rusage_exporter.health import Reason, SourceError
from rusage_exporter.resources import JobKey

Note = Callable[[SourceError], None]


def _tallies(found: Any) -> Tallies:
    tallies = Tallies()
    for scheduler, partition, ended, waits, waited in found:
        tally = tallies.by_place[text(scheduler), text(partition)] = Tally()
        tally.ended.update(numbers_by_name(ended))
        tally.waited = number(waited)
        for bound, runs in numbers_by_name(waits).items():
            tally.add_waits(float(bound), runs)
    return tallies


def _of_tallies(tallies: Tallies) -> list[object]:
    """Each bucket is stored with its bound, so that a later release can have others."""
    bounds = [*map(str, metrics.WAIT.buckets), "inf"]
    return [
        [*place, it.ended, dict(zip(bounds, it.waits)), it.waited]
        for place, it in tallies.by_place.items()
    ]


# How each of the ledger's attributes is read. Its `author` is not among them: a ledger keeps its
# own, so that the exporter before it cannot take the file for its own.
_READERS: dict[str, Callable[[Any], object]] = {
    **dict.fromkeys(("began_at", "forgotten_until", "polled_at"), number),
    **dict.fromkeys(("clock_drift", "stepped_after", "stepped_at"), number),
    "accounted_until": numbers_by_name,
    "caught_up_at": numbers_by_name,
    "cursors": lambda found: {node: text(cursor) for node, cursor in found.items()},
    "missed": lambda found: Counter(numbers_by_name(found)),
    "verdicts": lambda found: Counter(
        {(number(at), *map(text, (name, cpu, mem))): number(n) for at, name, cpu, mem, n in found}
    ),
    "tallies": _tallies,
    "unreadable": lambda found: {JobKey(*map(text, key)) for key in found},
}


class Stamp(NamedTuple):
    """Tells one save from every other."""

    author: object
    began_at: object
    polled_at: object

    @classmethod
    def of(cls, ledger: Ledger) -> Stamp:
        return cls(ledger.author, ledger.began_at, ledger.polled_at)

    def precedes(self, other: Stamp) -> bool:
        """Whether it is an earlier save of the same totals, by whichever exporter."""
        mine, its = self.polled_at, other.polled_at
        is_earlier = isinstance(mine, (int, float)) and isinstance(its, (int, float)) and mine < its
        return is_earlier and self.began_at == other.began_at


def stamp(db: sqlite3.Connection) -> Stamp | None:
    """None for a file that no ledger has been saved to."""
    found = Stamp(*(get(db, name) for name in Stamp._fields))
    return found if any(found) or db.execute('SELECT 1 FROM "groups"').fetchone() else None


def get(db: sqlite3.Connection, name: str) -> object:
    """None if it is missing or unreadable."""
    row = db.execute("SELECT value FROM ledger WHERE name = ?", (name,)).fetchone()
    try:
        return row and json.loads(row[0])
    except (ValueError, TypeError):
        return None


def put(db: sqlite3.Connection, name: str, value: object) -> None:
    db.execute("REPLACE INTO ledger VALUES (?, ?)", (name, json.dumps(value)))


def save(db: sqlite3.Connection, ledger: Ledger) -> None:
    values = {name: getattr(ledger, name) for name in ("author", *_READERS)}
    values["verdicts"] = [[*key, count] for key, count in ledger.verdicts.items()]
    values["tallies"] = _of_tallies(ledger.tallies)
    values["unreadable"] = list(ledger.unreadable)
    for name, value in values.items():
        put(db, name, value)


def load(db: sqlite3.Connection, ledger: Ledger, note: Note) -> None:
    """A bad one keeps its default, and an unknown one is ignored."""
    for name, value in db.execute("SELECT name, value FROM ledger").fetchall():
        try:
            if name in _READERS and (found := json.loads(value)) is not None:
                setattr(ledger, name, _READERS[name](found))
        except (ValueError, TypeError, AttributeError) as error:
            note(SourceError(Reason.MALFORMED, f"the stored {name} is ignored: {error}"))
