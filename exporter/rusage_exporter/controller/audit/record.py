"""What the audit remembers of one run: the claim, the verdicts, and a little history."""

from __future__ import annotations

from collections import deque
from typing import NamedTuple

from rusage_exporter.controller.audit.verdicts import PENDING, RESOURCES
from rusage_exporter.schedulers.books import Claim
from rusage_exporter.schedulers.reports import Lines

# The history keeps about this many points for each length of the grace.
_POINTS = 4


class Point(NamedTuple):
    time: float
    cpu: float | None
    # The least anonymous memory since the point before.
    memory: float | None


class AuditRecord:
    def __init__(self) -> None:
        # The job's report lines, and those that an earlier run left behind.
        self.lines: Lines = {}
        self.earlier_lines: Lines = {}
        self.has_claimed_memory = False
        self.claim: Claim | None = None
        self.verdicts = dict.fromkeys(RESOURCES, PENDING)
        # When the closing claim came, which can be after the job's other series have gone.
        self.closed_at: float | None = None
        # The most anonymous memory that the job held throughout one length of the grace.
        self.best_held: float | None = None
        # The last CPU time that has had a whole grace to reach the books.
        self.settled_cpu: float | None = None
        # For each resource: its claim, since when, and the measured value at that time.
        self._unchanged: dict[str, tuple[float | None, float, float | None]] = {}
        self._points: deque[Point] = deque()
        self._lowest: list[float | None] = []

    def observe(self, now: Point, grace: float) -> tuple[float | None, float | None] | None:
        """CPU time as of a grace ago, and the memory held ever since. None until that is known."""
        self._lowest = [_least([*self._lowest, now.memory])]
        if not self._points or now.time - self._points[-1].time >= grace / _POINTS:
            self._points.append(now._replace(memory=self._lowest[0]))
            self._lowest = []
        while len(self._points) > 1 and now.time - self._points[1].time >= grace:
            self._points.popleft()
        if now.time - self._points[0].time < grace:
            return None
        held = _least([*(point.memory for point in self._points), *self._lowest])
        if held is not None:
            self.best_held = max(held, self.best_held or 0)
        self.settled_cpu = self._points[0].cpu
        return self.settled_cpu, held

    def measured_at_last_change(
        self, resource: str, claimed: float | None, now: float, measured: float | None, grace: float
    ) -> float | None:
        """None unless the claim has stood still for longer than the grace."""
        if resource not in self._unchanged or self._unchanged[resource][0] != claimed:
            self._unchanged[resource] = (claimed, now, measured)
        _, since, then = self._unchanged[resource]
        return then if now - since > grace else None


def _least(values: list[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return min(known) if len(known) == len(values) else None
