"""The controller's side of a scheduler: what it says of its jobs, nodes, accounting and RPCs."""

from __future__ import annotations

from array import array
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from rusage_exporter.health import Reason, Source, SourceError
from rusage_exporter.resources import JobKey

# In the outcome of a run that the scheduler says lost a process for lack of memory.
OUT_OF_MEMORY = "OUT_OF_MEMORY"
# Two of the reasons for which a run is stopped.
OVER_MEMORY, OVER_TIME = "over its memory limit", "over its time limit"


class AccountedUsage(NamedTuple):
    """One run's entry, in seconds and bytes. None where the scheduler has no figure."""

    cpu: float | None = None
    # The figure that users are shown. Slurm's is the largest single task.
    memory: float | None = None
    # The most that the record can be read to allow for the whole job, where that differs.
    memory_ceiling: float | None = None
    # Which run it is about.
    start_time: float | None = None
    # Whether the scheduler will not change it again.
    final: bool = False
    # How it ended, in the scheduler's words.
    outcome: str | None = None
    # Whether one of its srun steps is recorded with no CPU time at all.
    has_zero_step: bool = False
    # Whether the record was closed on a figure from some time before the end.
    is_sample: bool = False
    # Whether the figures may include those of other runs, so that they have no upper bound.
    covers_more: bool = False

    @property
    def is_whole(self) -> bool:
        """Whether it covers the run to its end."""
        return self.final and not self.is_sample


# What a setting can hide, beside the audited resources `cpu` and `memory`.
JOBS, NODES, RECORDS = "jobs", "nodes", "records"


class Restriction(NamedTuple):
    """A setting by which the site keeps something from the exporter. It makes a ticket."""

    setting: str
    hides: str


class Restrictions(NamedTuple):
    found: Collection[Restriction] = ()
    # Whether every setting could be read, so that there are no others.
    is_whole: bool = False


class NoAccountingError(SourceError):
    """The site keeps no accounting, which is no fault. The message names the setting."""

    def __init__(self, reason: Reason, message: str, *, is_certain: bool = True) -> None:
        super().__init__(reason, message)
        # False if a fault looks the same. It is then a fault where the accounting once worked.
        self.is_certain = is_certain


@dataclass
class Answer:
    """What any question to a scheduler may leave undone."""

    # Records that could not be read. The rest of the answer stands.
    skipped: list[SourceError] = field(default_factory=list)
    # Queues that did not answer. Their jobs are unknown.
    failures: list[SourceError] = field(default_factory=list)
    # The settings that kept something out of this answer.
    restrictions: list[Restriction] = field(default_factory=list)
    # When the question was put, on the monotonic clock. The caller fills this in.
    asked_at: float | None = None

    def count_errors(self, source: Source) -> None:
        """Within `source.attempt()`. The first failure is raised, which marks the source down."""
        for error in (*self.skipped, *self.failures[1:]):
            source.count(error)
        if self.failures:
            raise self.failures[0].stripped()


@dataclass
class Accounting(Answer):
    # Every run that has ended, each with its `accounted`. A requeued job has several.
    runs: list[tuple[JobKey, ListedJob]] = field(default_factory=list)
    # Ended jobs whose run may have begun with a record from before the period, and so is left out.
    # Each with its id in an array, if it has one.
    cut_off: dict[JobKey, str | None] = field(default_factory=dict)
    # The ended jobs that the question was about. The caller fills this in.
    asked_for: frozenset[JobKey] = frozenset()
    # How far the accounting had been read before. The caller fills this in.
    read_from: float = 0.0
    # Where only the records up to this end are known to have all been read. The next question
    # goes on from there, and not from the latest record.
    read_until: float | None = None
    # Whether more records may lack their early steps than can be asked for again.
    is_overloaded: bool = False


PENDING, RUNNING, FINISHED = STATES = ("pending", "running", "finished")


class ListedJob(NamedTuple):
    """One run of a job, as a listing or the accounting has it. A suspended one is `running`."""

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
    accounted: AccountedUsage | None = None
    # How a finished job ended.
    outcome: str | None = None
    gpus: float | None = None
    suspended: bool = False
    # For how long this run has held its allocation, without the time that it was suspended.
    elapsed: float | None = None
    # Where a listing says so: when it took its present size.
    resized_at: float | None = None
    # In the accounting of a run that was resized: its CPU, byte and GPU seconds over all its sizes.
    allocation: tuple[float | None, float | None, float | None] | None = None
    qos: str | None = None
    time_limit: float | None = None
    # From when it was eligible to when this run started.
    wait: float | None = None
    # A component of a heterogeneous job, as in 3+1.
    het_id: str | None = None
    # Whether it can hold its nodes without a process on them, as salloc's does between its steps.
    may_be_empty: bool = False
    # Why it was held or killed, where `outcome` does not say. Never a user's text.
    reason: str | None = None


@dataclass
class JobListing(Answer):
    jobs: dict[JobKey, ListedJob] = field(default_factory=dict)
    counts: Counter[str] = field(default_factory=Counter)
    # The pending ones among those, each once, by partition and reason.
    pending: Counter[tuple[str | None, str | None]] = field(default_factory=Counter)
    # By reason: the ids of the pending jobs and arrays, where the listing has them.
    waiting: dict[str | None, array[int]] = field(default_factory=dict, compare=False)
    # The queues that answered: schedd names, or "" for a scheduler with one queue.
    queues: set[str] = field(default_factory=set)
    # False where it may be silent on a job's GPUs, so that the nodes have to count them.
    counts_gpus: bool = True


class ListedNode(NamedTuple):
    host: str | None
    up: bool
    # Not up because the scheduler has lost touch with it, and by nobody's choice.
    lost: bool = False


class Cpus(NamedTuple):
    allocated: float = 0
    idle: float = 0
    unavailable: float = 0


@dataclass
class NodeListing(Answer):
    nodes: dict[str, ListedNode] = field(default_factory=dict)
    # By partition, which is "" where there are none, and by node or slot. Partitions may overlap.
    cpus: dict[str, dict[str, Cpus]] = field(default_factory=dict)
    # For a scheduler whose matchmaker is a daemon of its own: how many of them it knows.
    negotiators: int | None = None
    # The longest of their last cycles.
    negotiation_seconds: float | None = None


class Client(Protocol):
    """Each method raises SourceError rather than return an empty answer that it cannot trust."""

    # What the three methods read, as the `source` label has it.
    jobs_source: str
    nodes_source: str
    accounting_source: str

    def list_jobs(self) -> JobListing: ...

    def list_nodes(self) -> NodeListing: ...

    def read_accounting(
        self, since: float, jobids: Collection[str] = (), until: float | None = None
    ) -> Accounting:
        """The records of jobs that have ended since then, from one call to each queue.

        `jobids` and `until` narrow it, and are given only under a policy with `max_ids`. A client
        that can take fewer ids than that has a `max_ids` of its own.
        """


BY_TYPE, BY_USER = "type", "user"


class Calls(NamedTuple):
    """One row of a daemon's table. `seconds` is None where the daemon gives no time."""

    name: str
    calls: int
    seconds: float | None


class RpcTable(NamedTuple):
    # By an id that outlasts the name: a user's name comes and goes with the directory service.
    rows: Mapping[str, Calls]
    # It changes whenever the table is cleared, and may change when it is not.
    since: float | None
    # The share of its places that are taken, if their number is fixed.
    fill: float | None = None


@dataclass
class Load:
    """How busy a scheduler says that it is. What it does not say has no entry."""

    # By queue: the messages that wait to be sent, and how many it may hold.
    queued: dict[str, float] = field(default_factory=dict)
    queue_limits: dict[str, float] = field(default_factory=dict)
    # By kind of scheduling cycle, how long the last one took.
    cycle_seconds: dict[str, float] = field(default_factory=dict)
    threads: float | None = None
    # By schedd.
    duty_cycles: dict[str, float] = field(default_factory=dict)


@dataclass
class Statistics(Answer):
    # By schedd ("" for a scheduler with one queue), and by BY_TYPE or BY_USER.
    tables: dict[tuple[str, str], RpcTable] = field(default_factory=dict)
    # The jobs in the memory of each schedd on this host.
    local_jobs: dict[str, float] = field(default_factory=dict)
    load: Load = field(default_factory=Load)


class StatisticsReader(NamedTuple):
    source: str
    read: Callable[[], Statistics]


class ControllerStatus(NamedTuple):
    # Several names with commas between them, where other software moves the daemon about.
    host: str
    up: bool


class Pinger(NamedTuple):
    source: str
    # The daemon that stands by on a backup.
    daemon: str
    # Every configured controller, in the order in which they take charge.
    ping: Callable[[], list[ControllerStatus]]
