"""What one row of the table of schedulers holds."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping
from enum import Enum
from typing import TYPE_CHECKING, NamedTuple

from rusage_exporter.config.settings import Settings
from rusage_exporter.finding import Finding
from rusage_exporter.kernel.procfs import Process, Procfs
from rusage_exporter.schedulers.layout import Host, JobLayout
from rusage_exporter.state import State

if TYPE_CHECKING:
    from rusage_exporter.schedulers.client import Client, Pinger, Restrictions, StatisticsReader


class AccountingPolicy(NamedTuple):
    """How a scheduler keeps its accounting. docs/audit.md gives the reasons for the figures."""

    # How late a figure may be.
    grace: float
    # How long a job must run before a sample of its memory is certain.
    sampling: float
    # Whether a run that has ended and has no record is a fault.
    records_every_run: bool
    # Set where a period may have an end, and a record is whole only if the period includes its
    # run's start: the most job ids that one question can be narrowed to.
    max_ids: int = 0
    # The settings under which the accounting answers with no record and no error.
    hidden_by: tuple[str, ...] = ()


class Remote(NamedTuple):
    """How to ask the scheduler's controller. A node never does, so import clients in the calls."""

    connect: Callable[[Settings, State], Client]
    # Whether `--scheduler auto` should ask it.
    is_present: Callable[[Settings], bool]
    policy: AccountingPolicy
    # What to check when it does not answer.
    remedy: Callable[[Settings], str] = lambda settings: "check that its daemons run"
    # How to read its RPCs, and to ping its controllers. Each gives None if its tool is missing.
    statistics: Callable[[Settings], StatisticsReader | None] = lambda settings: None
    pinger: Callable[[Settings], Pinger | None] | None = None
    # How to read the settings that withhold something. It is called only while data is lacking.
    restrictions: Callable[[Settings], Restrictions] | None = None


class Intent(Enum):
    """What a master means to do about a daemon that does not run."""

    RUN = "run"
    # It is one of a highly available set, and waits to be told to run here.
    STANDBY = "standby"
    # The same, and another of the set is known to run.
    REPLACED = "replaced"
    # An administrator has stopped it.
    HELD = "held"
    UNLISTED = "unlisted"


class Daemons(NamedTuple):
    """A scheduler's processes, by their names."""

    # Those whose memory is watched by default.
    watched: tuple[str, ...] = ()
    # Those of them that may come and go, and are missed only if --daemon names them.
    optional: tuple[str, ...] = ()
    # The accounts that they run as.
    accounts: tuple[str, ...] = ()
    # The one beside which a cluster's totals are kept.
    head: str | None = None
    # The one that makes a compute node, and that the node exporter watches by default.
    on_node: str | None = None
    # The one whose memory grows with the queue.
    holds_jobs: str | None = None
    # Those that run on both kinds of machine.
    everywhere: tuple[str, ...] = ()
    # The one that starts the others.
    master: str | None = None
    # Its intent for each daemon that does not run, given those that do, within a timeout.
    intents: Callable[[Collection[str], float], Mapping[str, Intent]] | None = None
    # Those that are not watched, and that `intents` must know of.
    helpers: tuple[str, ...] = ()
    # A child that a daemon starts anew when it re-executes itself.
    companion: str | None = None
    # Whether the second process is the first, re-executed under another pid.
    is_reexecution: Callable[[Procfs, Process, Process], bool] = lambda procfs, old, new: False
    # What a distribution appends to the name of the file that a daemon's name links to.
    suffix: str = ""
    # The flag whose value tells several daemons of one kind apart.
    instance_flag: str | None = None
    # The command that prints the version of the named daemon's installation.
    version_command: Callable[[str], list[str]] | None = None
    # The variables that this command needs.
    environment: tuple[str, ...] = ()


class Checkup(NamedTuple):
    """What `doctor` knows of this machine when it runs a scheduler's own checks."""

    settings: Settings
    host: Host
    # Whether the controller exporter asks this scheduler here. A mere node must not call it.
    is_asked: bool
    runs_jobs: bool
    runs_daemons: bool


class Scheduler(NamedTuple):
    # The `scheduler` label, and the name in sentences.
    name: str
    title: str
    layout: Callable[[Host, Settings], JobLayout]
    # Without one, its jobs are those that the nodes see.
    remote: Remote | None = None
    daemons: Daemons = Daemons()
    checks: Callable[[Checkup], Iterable[Finding]] = lambda checkup: ()
    # How its users ask for so many MiB of memory.
    memory_request: str | None = None
    # Whether a --unit pattern comes first, so that a site which found its jobs so keeps its names.
    yields_to_units: bool = False
