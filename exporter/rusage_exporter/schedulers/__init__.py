"""The table of schedulers. All that is particular to one is in its own file or folder."""

from __future__ import annotations

from typing import NamedTuple

from rusage_exporter.config.settings import Settings
from rusage_exporter.schedulers.htcondor import HTCONDOR
from rusage_exporter.schedulers.layout import Host, JobLayout
from rusage_exporter.schedulers.lsf import LSF
from rusage_exporter.schedulers.pbs import PBS
from rusage_exporter.schedulers.scheduler import Daemons, Remote, Scheduler
from rusage_exporter.schedulers.slurm import SLURM
from rusage_exporter.schedulers.units import UnitLayout

SCHEDULERS = [
    SLURM,
    HTCONDOR,
    PBS,
    LSF,
]


class Askable(NamedTuple):
    """A scheduler that has a client."""

    title: str
    remote: Remote


def named(name: str) -> Scheduler | None:
    """None for a name that --unit or --daemon has made up."""
    return next((each for each in SCHEDULERS if each.name == name), None)


def askable() -> dict[str, Askable]:
    return {each.name: Askable(each.title, each.remote) for each in SCHEDULERS if each.remote}


def asked(settings: Settings) -> dict[str, Remote]:
    return {
        name: remote
        for name, (_, remote) in askable().items()
        if name in settings.schedulers
        or ("auto" in settings.schedulers and remote.is_present(settings))
    }


def layouts(host: Host, settings: Settings) -> list[JobLayout]:
    """A cgroup that several match is the job of the first."""
    return [
        *(each.layout(host, settings) for each in SCHEDULERS if not each.yields_to_units),
        *(UnitLayout(name, pattern, host, settings.rootfs) for name, pattern in settings.units),
        *(each.layout(host, settings) for each in SCHEDULERS if each.yields_to_units),
    ]


def daemons_of(name: str) -> Daemons:
    scheduler = named(name)
    return scheduler.daemons if scheduler else Daemons()


def known_daemons() -> list[tuple[str, str]]:
    """Each as its scheduler's name and its own."""
    return [(each.name, daemon) for each in SCHEDULERS for daemon in each.daemons.watched]


def node_daemons() -> list[tuple[str, str]]:
    """The same for those of a compute node."""
    return [(each.name, each.daemons.on_node) for each in SCHEDULERS if each.daemons.on_node]


def named_daemons(settings: Settings) -> list[tuple[str, str]]:
    """Those of --daemon. One that is given without its scheduler is told by its name."""
    return list(dict.fromkeys((given or _owner(name), name) for given, name in settings.daemons))


def _owner(daemon: str) -> str:
    for each in SCHEDULERS:
        if daemon.startswith((*each.daemons.accounts, *each.daemons.watched)):
            return each.name
    return "other"
