"""The controller's side of a scheduler: what it says of its jobs and nodes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from rusage_exporter.schedulers.books import Answer, Books, Claim
from rusage_exporter.usage import JobKey

PENDING, RUNNING, FINISHED = STATES = ("pending", "running", "finished")


class ListedJob(NamedTuple):
    """A job that runs, or has finished and is still in the scheduler's memory."""

    running: bool
    user: str | None = None
    account: str | None = None
    partition: str | None = None
    array_id: str | None = None
    cpus: float | None = None
    memory: float | None = None
    nodes: tuple[str, ...] = ()
    start_time: float | None = None
    end_time: float | None = None
    # Where the listing itself carries the scheduler's usage figures.
    claim: Claim | None = None
    # How a finished job ended.
    outcome: str | None = None
    gpus: float | None = None


@dataclass
class JobListing(Answer):
    jobs: dict[JobKey, ListedJob] = field(default_factory=dict)
    counts: Counter[str] = field(default_factory=Counter)
    # The queues that answered: schedd names, or "" for a scheduler with one queue.
    queues: set[str] = field(default_factory=set)


class ListedNode(NamedTuple):
    host: str | None
    up: bool


@dataclass
class NodeListing(Answer):
    nodes: dict[str, ListedNode] = field(default_factory=dict)


class Client(Protocol):
    """Each method raises SourceError rather than return an empty answer that it cannot trust."""

    # What the three methods read, as the `source` label has it.
    jobs_source: str
    nodes_source: str
    books_source: str

    def list_jobs(self) -> JobListing: ...

    def list_nodes(self) -> NodeListing: ...

    def read_books(self, since: float, jobids: Collection[str] = ()) -> Books:
        """The claims on jobs that have ended since then, from one call to each queue.

        With `jobids`, the others may be left out.
        """
