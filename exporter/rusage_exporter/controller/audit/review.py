"""Reviews one run's claim: turns the nodes' figures into bounds that a late sample must meet."""

from __future__ import annotations

from collections.abc import Mapping

from rusage_exporter import usage
from rusage_exporter.controller.audit.record import Point
from rusage_exporter.controller.audit.verdicts import (
    DIFFERS,
    MISSING,
    PENDING,
    TOLERANCES,
    ZERO,
    Evidence,
    by_resource,
    judge,
)
from rusage_exporter.controller.job import Job
from rusage_exporter.schedulers.books import Claim
from rusage_exporter.usage import sum_of_all


def observe(job: Job, now: float, grace: float) -> bool:
    """Call at every poll, with or without a claim. Returns whether the history spans a grace."""
    run = job.run
    if run.end_time is not None:
        run.audit.forget_history()
        return False
    return run.audit.observe(Point(now, run.cpu, _anonymous_memory(job)), grace)


def _anonymous_memory(job: Job) -> float | None:
    running = [share for share in job.current_shares() if not share.ended]
    return sum_of_all([share.seen.part.usage.get(usage.RSS) for share in running])


class Review:
    def __init__(
        self, job: Job, now: float, grace: float, sampling: float, *, has_history: bool
    ) -> None:
        self._run, self._record = job.run, job.run.audit
        self._now, self._grace, self._sampling = now, grace, min(sampling, grace)
        self._shares = job.current_shares()
        self._all_shares = job.shares.values()
        self._has_history = has_history
        self._ended = self._run.end_time is not None
        self._lifetime = (self._run.end_time or now) - (self._run.began or now)
        self._anon = None if self._ended else _anonymous_memory(job)
        # The claim was read before the nodes were, so only a figure from this poll, or a final
        # one, bounds it from above. On several nodes, short steps can fall between two polls.
        self._bounded = (
            len(self._shares) == 1
            and len(self._run.listed.nodes if self._run.listed else ()) <= 1
            and all(
                s.seen.part.final if self._ended or s.ended else s.in_last_poll
                for s in self._shares
            )
        )

    def verdicts(self, claim: Claim) -> Mapping[str, str]:
        cpu = judge("cpu", claim.cpu, None, self._cpu(claim))
        # Some Slurm releases book every srun step as 0, and leave the batch script's few seconds.
        if cpu == DIFFERS and claim.has_zero_step and (claim.cpu or 0) < (self._run.cpu or 0):
            cpu = ZERO
        memory = judge("memory", claim.memory, claim.memory_ceiling, self._memory(claim))
        if self._ended and not claim.is_whole:
            memory = self._last_sample(claim, memory)
        return by_resource(cpu, memory)

    def _last_sample(self, claim: Claim, verdict: str) -> str:
        """The last figure may be the memory in use at exit, so it proves less than earlier ones."""
        record = self._record
        unchanged = record.claim is not None and record.claim.memory == claim.memory
        excused = verdict in (ZERO, MISSING) and record.has_claimed_memory
        before = record.verdicts["memory"]
        return before if excused or (unchanged and before != PENDING) else verdict

    def _at_last_change(
        self, resource: str, claimed: float | None, measured: float | None
    ) -> float | None:
        """The claim on a job that has ended rightly stands still."""
        if self._ended:
            return None
        return self._record.measured_at_last_change(
            resource, claimed, self._now, measured, self._grace
        )

    def _cpu(self, claim: Claim) -> Evidence:
        cpu = self._run.cpu
        at_most = cpu if self._bounded else None
        if cpu is None or claim.is_whole:
            return Evidence(cpu, cpu, at_most)
        if self._has_history:
            then = self._record.settled_cpu
        else:
            # With no history, take the job to have run flat out for the whole grace.
            average = cpu / self._lifetime if self._lifetime > 0 else 0
            then = cpu - self._grace * max(average, self._run.allocated_cpus or 1)
            then = max(then, self._record.settled_cpu or 0)
        before = self._at_last_change("cpu", claim.cpu, cpu)
        moved = before is not None and (then or 0) - before > TOLERANCES["cpu"].floor
        return Evidence(then, then, at_most, stuck=moved)

    def _memory(self, claim: Claim) -> Evidence:
        before = self._at_last_change("memory", claim.memory, self._anon)
        charged = (share.totals.most_charged for share in self._all_shares if share.totals)
        at_most = sum_of_all(charged) if self._bounded else None
        if self._lifetime < (self._sampling if claim.is_whole else self._grace):
            return Evidence(None, None, at_most)
        if self._ended:
            at_least = self._record.best_held if claim.is_whole else None
            return Evidence(self._run.peak_memory, at_least, at_most)
        held = self._record.held
        grew = before is not None and (held or 0) - before > TOLERANCES["memory"].floor
        return Evidence(self._anon, held, at_most, stuck=grew)
