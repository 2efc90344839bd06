"""The controller's side of a scheduler: what it says of its jobs and nodes."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from rusage_exporter.health import SourceError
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


@dataclass
class Listing:
    # Records that could not be read. The rest of the listing stands.
    skipped: list[SourceError] = field(default_factory=list)
    # Queues that did not answer. Their jobs are unknown, and so are the counts.
    failures: list[SourceError] = field(default_factory=list)


@dataclass
class JobListing(Listing):
    jobs: dict[JobKey, ListedJob] = field(default_factory=dict)
    counts: Counter[str] = field(default_factory=Counter)
    # The queues that answered: schedd names, or "" for a scheduler with one queue.
    queues: set[str] = field(default_factory=set)


class ListedNode(NamedTuple):
    host: str | None
    up: bool


@dataclass
class NodeListing(Listing):
    nodes: dict[str, ListedNode] = field(default_factory=dict)


class Client(Protocol):
    """Both methods raise SourceError rather than return an empty listing that they cannot trust."""

    def list_jobs(self) -> JobListing: ...

    def list_nodes(self) -> NodeListing: ...
