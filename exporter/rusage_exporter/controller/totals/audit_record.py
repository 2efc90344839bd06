"""What the audit remembers of one run: the record, the verdicts, and a little history."""

from __future__ import annotations

import math
from array import array
from collections.abc import Mapping
from functools import cache

from rusage_exporter.controller.totals.folds import higher
from rusage_exporter.schedulers.client import AccountedUsage
from rusage_exporter.schedulers.reports import Lines

AGREES, ZERO, MISSING, FROZEN, DIFFERS, PENDING = VERDICTS = (
    "agrees",
    "zero",
    "missing",
    "frozen",
    "differs",
    "pending",
)
AUDITED = ("cpu", "memory")


@cache
def by_resource(cpu: str, memory: str) -> Mapping[str, str]:
    """One copy for all the jobs that have these verdicts."""
    return {"cpu": cpu, "memory": memory}


UNDECIDED = by_resource(PENDING, PENDING)


# The history keeps about this many points for each length of the grace.
_POINTS = 4
# A point is a time, the CPU time then, and the least anonymous memory since the point before.
_WIDTH = 3
_NO_POINTS = array("d")
# The least of any figures that include an unknown one is unknown.
_UNKNOWN = -math.inf
_NO_LINES: Lines = {}
# For each resource: its record, since when, and the measured value at that time.
_Unchanged = Mapping[str, "tuple[float | None, float, float | None]"]
_NOTHING_UNCHANGED: _Unchanged = {}


class AuditRecord:
    __slots__ = (
        *("lines", "earlier_lines", "has_recorded_memory", "accounted", "verdicts", "closing"),
        *("is_recorded", "is_awaited", "is_unanswered", "closed_at", "held", "best_held"),
        *("is_named", "will_stay_open", "audited_cpu", "_unchanged", "_points", "_lowest"),
    )

    def __init__(self) -> None:
        # The job's report lines, and those that an earlier run left behind.
        self.lines = self.earlier_lines = _NO_LINES
        self.has_recorded_memory = False
        self.accounted: AccountedUsage | None = None
        self.verdicts = UNDECIDED
        # Whether the accounting has a record of the run, and that record once it is final.
        self.is_recorded = self.will_stay_open = False
        self.closing: AccountedUsage | None = None
        # Whether it has a record of any run of the job.
        self.is_named = False
        # Whether a record may yet come, and whether the accounting has still to be heard on that.
        self.is_awaited = self.is_unanswered = False
        # When the final record came, which can be after the job's other series have gone.
        self.closed_at: float | None = None
        # The anonymous memory that the job held throughout the last grace, and throughout any.
        self.held: float | None = None
        self.best_held: float | None = None
        # The last CPU time that has had a whole grace to reach the accounting.
        self.audited_cpu: float | None = None
        self._unchanged = _NOTHING_UNCHANGED
        self._points, self._lowest = _NO_POINTS, math.inf

    @property
    def is_closed(self) -> bool:
        return self.closing is not None

    def observe(self, now: float, cpu: float | None, memory: float | None, grace: float) -> bool:
        """Whether the history spans a grace, so that `audited_cpu` and `held` are up to date."""
        points, lowest = self._points, min(self._lowest, _UNKNOWN if memory is None else memory)
        if not points or now - points[-_WIDTH] >= grace / _POINTS:
            points = points + array("d", (now, _UNKNOWN if cpu is None else cpu, lowest))
            lowest = math.inf
        while len(points) > _WIDTH and now - points[_WIDTH] >= grace:
            points = points[_WIDTH:]
        self._points, self._lowest, self.held = points, lowest, None
        if now - points[0] < grace:
            return False
        if (held := min(lowest, *points[2::_WIDTH])) != _UNKNOWN:
            self.held, self.best_held = held, higher(self.best_held, held)
        self.audited_cpu = None if points[1] == _UNKNOWN else points[1]
        return True

    def forget_history(self) -> None:
        self._points, self._lowest = _NO_POINTS, math.inf
        self._unchanged = _NOTHING_UNCHANGED

    def follow_clock(self, step: float) -> None:
        for index in range(0, len(self._points), _WIDTH):
            self._points[index] += step
        if self._unchanged:
            self._unchanged = {
                resource: (recorded, since + step, then)
                for resource, (recorded, since, then) in self._unchanged.items()
            }
        if self.closed_at is not None:
            self.closed_at += step

    def measured_at_last_change(
        self,
        resource: str,
        recorded: float | None,
        now: float,
        measured: float | None,
        grace: float,
    ) -> float | None:
        """None unless the record has stood still for longer than the grace."""
        if resource not in self._unchanged or self._unchanged[resource][0] != recorded:
            self._unchanged = {**self._unchanged, resource: (recorded, now, measured)}
        _, since, then = self._unchanged[resource]
        return then if now - since > grace else None
