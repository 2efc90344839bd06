"""What a client asks the listing routes for."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import NamedTuple

from rusage_exporter.controller.listing.states import STATES

RUNS_ROUTE, REPORT_ROUTE = "/api/v1/runs", "/api/v1/report"
# What runs can be chosen and grouped by.
NAMES = ("user", "account", "partition", "scheduler")
# Later than any run, and still a number: in SQLite, text sorts after every number.
NEVER = 1e15
USERS_ARE_HIDDEN = (
    "this exporter hides users, so it does not filter, sort or group by user. "
    "Use accounts instead, as in `report --by account`"
)
_KEYS = (*NAMES, "since", "until", "array", "state", "idle", "by")
_MAX_VALUES = 100


class Query(NamedTuple):
    since: float
    until: float
    # For each of NAMES that is asked for, the values that match.
    names: Mapping[str, list[str]]
    array: str | None
    states: list[str]
    idle: float | None
    # None for a row for each run.
    by: list[str] | None

    @classmethod
    def parse(cls, given: Mapping[str, str], *, is_report: bool) -> Query:
        """Raises ValueError with the cause. A filter that was ignored would give wrong sums."""
        if unknown := set(given).difference(_KEYS if is_report else _KEYS[:-1]):
            raise ValueError(f"{min(unknown)[:40]!r} is no parameter of this route")
        if not all(text.isprintable() for text in given.values()):
            raise ValueError("a parameter holds a control character")
        query = cls(
            _seconds(given, "since") or 0.0,
            NEVER if "until" not in given else _seconds(given, "until") or 0.0,
            {name: _list(given, name) for name in NAMES if name in given},
            given.get("array"),
            _list(given, "state", STATES),
            _seconds(given, "idle"),
            _list(given, "by", NAMES) if is_report else None,
        )
        if query.since >= query.until:
            raise ValueError("since must be before until")
        return query

    @property
    def needs_users(self) -> bool:
        return "user" in self.names or "user" in (self.by or ())


def _seconds(given: Mapping[str, str], key: str) -> float | None:
    if key not in given:
        return None
    try:
        seconds = float(given[key])
    except ValueError:
        seconds = math.nan
    if not 0 <= seconds < NEVER:
        raise ValueError(f"{key}: expected seconds, 0 or more")
    return seconds


def _list(given: Mapping[str, str], key: str, choices: tuple[str, ...] = ()) -> list[str]:
    items = list(dict.fromkeys(given[key].split(","))) if key in given else []
    if len(items) > _MAX_VALUES:
        raise ValueError(f"{key}: at most {_MAX_VALUES} values")
    if choices and not set(items) <= set(choices):
        raise ValueError(f"{key}: expected any of {', '.join(choices)}")
    return items
