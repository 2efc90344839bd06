"""The node's side of a scheduler: which cgroups and processes are jobs, and whose they are."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from rusage_exporter.config.settings import Settings
from rusage_exporter.health import Source
from rusage_exporter.kernel.limits import Directories
from rusage_exporter.kernel.procfs import Process, Procfs
from rusage_exporter.kernel.users import Users
from rusage_exporter.state import State

# How far an assignment can be believed: some of the job's GPUs, by the environment that its owner
# controls; all of them, by the same; all of them, by a record that the owner cannot write.
PARTIAL, CLAIMED, RECORDED = range(3)
VISIBLE_DEVICES = "CUDA_VISIBLE_DEVICES"
UUID_PREFIXES = ("GPU-", "MIG-")
_MAX_NAMES = 256
# PBS puts a backslash before each comma.
_NAME = re.compile(r"[^\s,\\]+")


class GpuAssignment(NamedTuple):
    # UUIDs, the beginnings of UUIDs, or numbers.
    names: frozenset[str]
    certainty: int
    # Whether a number is the N of /dev/nvidiaN, and not a place in the order of the PCI bus.
    by_minor: bool = False


def names_in(*lists: str) -> frozenset[str]:
    return frozenset([name for text in lists for name in _NAME.findall(text)][:_MAX_NAMES])


def uuids_in(lists: Iterable[str]) -> frozenset[str]:
    """Of CUDA_VISIBLE_DEVICES, whose numbers begin at 0 in every job that is confined."""
    return frozenset(name for name in names_in(*lists) if name.startswith(UUID_PREFIXES))


class Host(NamedTuple):
    procfs: Procfs
    users: Users
    state: State

    @classmethod
    def of(cls, settings: Settings, state: State) -> Host:
        procfs = state.keep(Procfs, settings.procfs, state.keep(Source, "procfs"))
        return cls(procfs, state.keep(Users, settings.rootfs), state)

    def first_ordinary_uid(self, processes: Iterable[Process]) -> int | None:
        """The owner of the first process that is not root's."""
        return next(filter(None, (self.procfs.uid(process.pid) for process in processes)), None)

    def identity(self, jobid: str | None, uid: int | None, cpus: float | None) -> Identity:
        return Identity(jobid, user=self.users.known_name(uid), uid=uid, cpus=cpus)

    def environment_values(self, processes: Iterable[Process], name: str) -> Iterator[str]:
        """The job's owner can set these, so they never say who a job is."""
        return filter(None, (self.procfs.environment_value(p.pid, name) for p in processes))


def whole_number(text: str) -> int | None:
    """A plausible count, above zero."""
    return int(text) if re.fullmatch("[1-9][0-9]{0,6}", text) else None


class JobLocation(NamedTuple):
    """Where a job runs."""

    # The cgroup's path below its hierarchy's root. Empty, as are `directories`, without a cgroup.
    path: str
    directories: Directories
    # Pids by the child cgroup that holds them ("" or "/a/b").
    members: Mapping[str, Sequence[int]]
    # Those of the members that can be read, oldest first.
    processes: Sequence[Process]

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def pids(self) -> set[int]:
        return {pid for pids in self.members.values() for pid in pids}


class Identity(NamedTuple):
    """What is known of a job. The layout is asked again until it is complete."""

    jobid: str | None = None
    schedd: str = ""
    user: str | None = None
    cpus: float | None = None
    start_time: float | None = None
    # Taken from a file that the job's owner can write.
    forgeable: bool = False
    # The user's, where the name was found by it.
    uid: int | None = None
    # The memory that it was given, where the scheduler may let its cgroup have more.
    memory: float | None = None

    @property
    def is_complete(self) -> bool:
        return self.jobid is not None and self.user is not None and not self.forgeable


class JobLayout(ABC):
    scheduler: str
    # Whether a cgroup names a slot, which the next job may take over without making it anew.
    reuses_cgroups = False
    # Whether a job has a cgroup on every node that it holds, even where it starts no process.
    holds_empty_cgroups = False
    # Whether a running job can be given other CPUs on a node. If not, they are read seldom.
    resizes_jobs = True
    # The name of the process that runs each job, by which jobs without a cgroup are found,
    # and the name that it has between its fork and its exec.
    supervisor: str | None = None
    launcher: str | None = None
    # Where supervisors are inside the job's cgroup: the name, in each of its children, of the
    # cgroup that holds the job's own processes.
    tasks_cgroup: str | None = None
    # What begins the name of each of a job's children that is one of its steps.
    step_prefix: str | None = None
    # What to change so that jobs get cgroups that measure them.
    remedy: str
    # What to change so that its jobs get their ids.
    naming_remedy = "see docs/schedulers.md"
    # How to give `gpus` a record, where it has only jobs' environments.
    gpu_remedy: str | None = None
    sources: Sequence[Source] = ()

    @abstractmethod
    def is_job(self, path: str) -> bool:
        """Whether the cgroup at this path below a hierarchy's root is a job's own."""

    @abstractmethod
    def identify(self, location: JobLocation) -> Identity:
        """Must not wait on a daemon, and must never call the scheduler's controller."""

    def is_home(self, path: str) -> bool:
        """Whether this cgroup shows that the scheduler is here, even while it has no job."""
        return False

    def is_wanted(self, path: str) -> bool:
        """False for a job that is over, or belongs to another exporter on this machine."""
        return True

    def cpus(self, directories: Directories, before: float | None) -> float | None:
        """The CPUs that a job has now, for schedulers that can change them as it runs."""
        return before

    def memory_limit(self, directories: Directories, hard_limit: float) -> float | None:
        """The job's own limit, for schedulers that may write something else into its cgroup."""
        return hard_limit

    def gpus(self, location: JobLocation, jobid: str | None) -> GpuAssignment | None:
        """The GPUs that a job was given, if that can be told here. Asked only beside a driver."""
        return None

    def gpu_record(self) -> str | None:
        """For a layout with a `gpu_remedy`: the record that this node has, in words."""
        return None

    def supervisor_of(self, location: JobLocation) -> Process | None:
        """Where cgroups are reused, the process that tells this job from the one before."""
        return None

    def recall(self, supervisor: Process) -> Identity | None:
        """For a job that has ended: what a look-up has found since `identify` was last asked."""
        return None

    def supervised_job(self, process: Process) -> str | None:
        """For a true supervisor, a name that it shares with the others of its job."""
        return None

    def is_measurable(self, processes: Sequence[Process]) -> bool:
        """Whether a supervisor's descendants are the job, and not a client of what runs it."""
        return True

    def finish_lookups(self) -> None:  # noqa: B027 (most layouts have none)
        """Wait for look-ups that run in the background."""
