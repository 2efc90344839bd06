"""The verdict on one run's record, from bounds that the nodes' figures set on it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from rusage_exporter import resources
from rusage_exporter.controller.totals.audit_record import (
    AGREES,
    DIFFERS,
    FROZEN,
    MISSING,
    PENDING,
    UNDECIDED,
    ZERO,
    by_resource,
)
from rusage_exporter.controller.totals.run import Run
from rusage_exporter.resources import sum_of_all
from rusage_exporter.schedulers.client import AccountedUsage

_RSS = resources.FIGURES.index(resources.RSS)


class Tolerance(NamedTuple):
    # Below this there is too little to judge. It is also the absolute slack on both sides.
    floor: float
    # The record may be this share of the lower bound, and this multiple of the upper.
    low: float
    high: float


# docs/audit.md gives the reasons.
TOLERANCES = {"cpu": Tolerance(10, 0.8, 1.2), "memory": Tolerance(16 * 2**20, 0.5, 1.25)}


class Bounds(NamedTuple):
    """What the nodes' figures say of one resource."""

    # What the job certainly had by the time that the scheduler should have noticed.
    present: float | None
    # What the scheduler's figure should lie between. None where the nodes cannot say.
    at_least: float | None
    at_most: float | None
    # Whether the job moved on, longer ago than the grace, and the record has not.
    stuck: bool = False


def judge(resource: str, recorded: float | None, ceiling: float | None, seen: Bounds) -> str:
    """`ceiling` is the most that the record allows, where `recorded` may be one part's figure."""
    tolerance = TOLERANCES[resource]
    if recorded is not None and seen.at_most is not None:  # noqa: SIM102
        if recorded > tolerance.high * seen.at_most + tolerance.floor:
            return DIFFERS
    if seen.present is None or seen.present < tolerance.floor:
        return PENDING
    if recorded is None:
        return MISSING
    if recorded == 0:
        return ZERO
    least = tolerance.low * (seen.at_least or 0) - tolerance.floor
    too_low = max(recorded, ceiling or 0) < least
    # CPU time must keep moving. A memory figure may be a peak, which rightly stands still.
    if seen.stuck and (too_low or resource == "cpu"):
        return FROZEN
    return DIFFERS if too_low else AGREES


def observe(run: Run, now: float, grace: float) -> bool:
    """Call at every poll, with or without a record. Returns whether the history spans a grace."""
    if run.end_time is not None:
        return False
    return run.audit.observe(now, run.cpu, _anonymous_memory(run), grace)


def _anonymous_memory(run: Run) -> float | None:
    if len(run.parts) == 1:
        return run.parts[0].figures[_RSS]
    return sum_of_all([it.figures[_RSS] for it in run.parts if it.end_time is None])


class Review:
    def __init__(
        self, run: Run, now: float, grace: float, sampling: float, *, has_history: bool
    ) -> None:
        self._run, self._record = run, run.audit
        self._now, self._grace, self._sampling = now, grace, min(sampling, grace)
        self._has_history = has_history
        self._ended = self._run.end_time is not None
        self._lifetime = run.known_until(now) - run.began
        self._anon = None if self._ended else _anonymous_memory(run)
        # The record was read before the nodes were, so only a figure from this poll, or a final
        # one, bounds it from above. On several nodes, short steps can fall between two polls.
        self._bounded = (
            len(run.parts) == 1
            and len(run.nodes) <= 1
            and all(
                it.is_final and not it.lost if self._ended or it.end_time else it.polled_at == now
                for it in run.parts
            )
        )

    def verdicts(self, accounted: AccountedUsage) -> Mapping[str, str]:
        if self._run.is_incomplete:
            return UNDECIDED
        cpu = judge("cpu", accounted.cpu, None, self._cpu(accounted))
        # Some Slurm releases record every srun step as 0, and leave the batch script's few seconds.
        if (
            cpu == DIFFERS
            and accounted.has_zero_step
            and (accounted.cpu or 0) < (self._run.cpu or 0)
        ):
            cpu = ZERO
        memory = judge(
            "memory", accounted.memory, accounted.memory_ceiling, self._memory(accounted)
        )
        if self._ended and not accounted.is_whole:
            memory = self._last_sample(accounted, memory)
        return by_resource(cpu, memory)

    def _last_sample(self, accounted: AccountedUsage, verdict: str) -> str:
        """The last figure may be the memory in use at exit, so it proves less than earlier ones."""
        record = self._record
        unchanged = record.accounted is not None and record.accounted.memory == accounted.memory
        excused = verdict in (ZERO, MISSING) and record.has_recorded_memory
        before = record.verdicts["memory"]
        return before if excused or (unchanged and before != PENDING) else verdict

    def _at_last_change(
        self, resource: str, recorded: float | None, measured: float | None
    ) -> float | None:
        """The record of a job that has ended rightly stands still."""
        if self._ended:
            return None
        return self._record.measured_at_last_change(
            resource, recorded, self._now, measured, self._grace
        )

    def _cpu(self, accounted: AccountedUsage) -> Bounds:
        cpu = self._run.cpu
        at_most = cpu if self._bounded and not accounted.covers_more else None
        if cpu is None or accounted.is_whole:
            return Bounds(cpu, cpu, at_most)
        if self._has_history:
            then = self._record.audited_cpu
        else:
            # With no history, take the job to have run flat out for the whole grace.
            average = cpu / self._lifetime if self._lifetime > 0 else 0
            then = cpu - self._grace * max(average, self._run.allocation.cpus or 1)
            then = max(then, self._record.audited_cpu or 0)
        before = self._at_last_change("cpu", accounted.cpu, cpu)
        moved = before is not None and (then or 0) - before > TOLERANCES["cpu"].floor
        return Bounds(then, then, at_most, stuck=moved)

    def _memory(self, accounted: AccountedUsage) -> Bounds:
        before = self._at_last_change("memory", accounted.memory, self._anon)
        charged = (part.most_charged for part in self._run.parts)
        at_most = sum_of_all(charged) if self._bounded and not accounted.covers_more else None
        if self._lifetime < (self._sampling if accounted.is_whole else self._grace):
            return Bounds(None, None, at_most)
        if self._ended:
            at_least = self._record.best_held if accounted.is_whole else None
            return Bounds(self._run.peak_memory, at_least, at_most)
        held = self._record.held
        grew = before is not None and (held or 0) - before > TOLERANCES["memory"].floor
        return Bounds(self._anon, held, at_most, stuck=grew)
