"""All the pages of one listing, and what must be said beside its figures."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from rusage_exporter.controller.listing.figures import AMOUNTS
from rusage_exporter.controller.listing.states import RUNNING
from rusage_exporter.controller.listing.sums import COUNTS, Sums
from rusage_exporter.outcomes import OUTCOMES, UNKNOWN
from rusage_exporter.usage_report.selection import Selection

Row = dict[str, Any]
# Takes a route and its parameters, and gives the reply's JSON.
Ask = Callable[[str, Mapping[str, str]], Any]
_FAILURES = ("failed", "timeout", "out_of_memory", "node_failure")
_KNOWN_OUTCOMES = [f"{outcome}_jobs" for outcome in OUTCOMES if outcome != UNKNOWN]


class Answer(NamedTuple):
    selection: Selection
    rows: list[Row]
    now: float
    history_start: float
    has_state_dir: bool
    hides_users: bool

    @classmethod
    def fetch(cls, ask: Ask, route: str, selection: Selection, by: Sequence[str] = ()) -> Answer:
        page = ask(route, {**selection.query, **({"by": ",".join(by)} if by else {})})
        rows = page["rows"]
        while "next" in page:
            page = ask(route, {"next": page["next"]})
            rows += page["rows"]
        facts = ("time_seconds", "history_start_seconds", "has_state_dir", "hides_users")
        return cls(selection, rows, *(page[name] for name in facts))

    @property
    def since(self) -> float:
        since = self.selection.since
        return self.history_start if since is None else since

    @property
    def until(self) -> float:
        return min(self.now, self.selection.until or self.now)

    @property
    def is_before_history(self) -> bool:
        return self.until <= self.history_start and self.selection.until is not None

    @property
    def period(self) -> str:
        if self.selection.since is None and "idle" in self.selection.filters:
            return f"as of {clock_time(self.until)}"
        if self.selection.since is None:
            return f"in the history from {clock_time(self.since)} to {clock_time(self.until)}"
        return f"from {clock_time(self.since)} to {clock_time(self.until)}"

    @property
    def shortfall(self) -> str | None:
        """What to say of a period that history does not reach. Running jobs are all there."""
        filters = self.selection.filters
        if "idle" in filters and self.now - float(filters["idle"]) < self.history_start:
            began = clock_time(self.history_start)
            return f"Measuring began at {began}, so no job is yet known to be idle for so long."
        if "idle" in filters or (filters.get("state") == RUNNING and not self.selection.until):
            return None
        since = self.selection.since
        if since is None:
            # Of an array, whose submission only its runs can tell.
            since = min(
                (
                    row.get("start_time_seconds", self.now) - row.get("wait_seconds", 0)
                    for row in self.rows
                ),
                default=0,
            )
        if since >= self.history_start:
            return None
        said = f"History begins at {clock_time(self.history_start)}"
        said += ", after this period." if self.is_before_history else "."
        said += " Runs that ended before then are missing, so earlier use is unknown, not zero."
        if not self.has_state_dir:
            said += " Without --state.dir, the controller exporter keeps only an hour."
        return said


def clock_time(epoch: float) -> str:
    """In the command's time zone. An abbreviation alone can mean several."""
    local = time.localtime(epoch)
    offset = "" if local.tm_zone == "UTC" else time.strftime(" (%z)", local)
    return time.strftime("%Y-%m-%d %H:%M %Z", local) + offset


def grouped(rows: Iterable[Row], by: Sequence[str]) -> list[Row]:
    return [_with_derived(row) for row in Sums(by).add(rows).rows]


def total(rows: Iterable[Row]) -> Row:
    return next(iter(grouped(rows, ())), dict.fromkeys(COUNTS, 0))


def total_of_runs(runs: Iterable[Row], until: float) -> Row:
    """As a report has them: only each run's share in the period."""
    return total(
        {
            "jobs": 1,
            "unmeasured_jobs": "cpu_seconds" not in run,
            "state": RUNNING if run.get("end_time_seconds", 0) > until else run["state"],
            **{it: run[it] * run.get("period_share_ratio", 1) for it in AMOUNTS if it in run},
        }
        for run in runs
    )


def _with_derived(row: Row) -> Row:
    row["unsuccessful_jobs"] = sum(row.get(f"{state}_jobs", 0) for state in _FAILURES)
    # As under a scheduler that is not asked. That none failed would be a guess.
    if row["unknown_jobs"] and not any(row[name] for name in _KNOWN_OUTCOMES):
        for name in (*_KNOWN_OUTCOMES, "unsuccessful_jobs"):
            del row[name]
    for name, part, whole in (
        ("cpu_efficiency_ratio", "compared_cpu_seconds", "measured_allocated_cpu_seconds"),
        ("memory_efficiency_ratio", "memory_used_byte_seconds", "allocated_memory_byte_seconds"),
        ("gpu_efficiency_ratio", "busy_gpu_seconds", "measured_allocated_gpu_seconds"),
    ):
        if part in row and row.get(whole):
            row[name] = row[part] / row[whole]
    for kind in ("cpu", "gpu"):
        if allocated := row.get(f"allocated_{kind}_seconds"):
            measured = row.get(f"measured_allocated_{kind}_seconds", 0)
            row[f"unmeasured_{kind}_ratio"] = max(0.0, 1 - measured / allocated)
    return row
