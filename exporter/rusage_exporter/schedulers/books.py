"""What a scheduler's own accounting says that its jobs used."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from rusage_exporter.health import SourceError
from rusage_exporter.usage import JobKey


class Claim(NamedTuple):
    """One run's entry, in seconds and bytes. None where the scheduler has no figure."""

    cpu: float | None = None
    # The figure that users are shown. Slurm's is the largest single task.
    memory: float | None = None
    # The most that the books can be read to allow for the whole job, where that differs.
    memory_ceiling: float | None = None
    # Which run it is about.
    start_time: float | None = None
    # Whether the books are closed on that run.
    final: bool = False
    # How it ended, in the scheduler's words.
    outcome: str | None = None
    # Whether one of its srun steps is booked with no CPU time at all.
    has_zero_step: bool = False
    # Whether the books were closed on a figure from some time before the end.
    is_sample: bool = False

    @property
    def is_whole(self) -> bool:
        """Whether it covers the run to its end."""
        return self.final and not self.is_sample


@dataclass
class Answer:
    """What any question to a scheduler may leave undone."""

    # Records that could not be read. The rest of the answer stands.
    skipped: list[SourceError] = field(default_factory=list)
    # Queues that did not answer. Their jobs are unknown.
    failures: list[SourceError] = field(default_factory=list)


@dataclass
class Books(Answer):
    claims: dict[JobKey, Claim] = field(default_factory=dict)
    # The ended jobs that the question was about, and when it was put. The caller fills these in.
    asked_for: frozenset[JobKey] = frozenset()
    asked_at: float = 0


class Habits(NamedTuple):
    """How a scheduler keeps its books. docs/audit.md gives the reasons for the figures."""

    # How late a figure may be.
    grace: float
    # How long a job must run before a sample of its memory is certain.
    sampling: float
    # Whether a run that has ended and is not in the books is a fault.
    books_every_run: bool
    # Whether a claim is whole only if the period asked for includes the run's start.
    needs_start: bool = False
