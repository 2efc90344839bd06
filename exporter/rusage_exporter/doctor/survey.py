"""One look at this machine through the exporters' eyes, and what kind of machine that makes it."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from rusage_exporter import schedulers
from rusage_exporter.config.flags import CONTROLLER, NODE
from rusage_exporter.config.settings import Settings
from rusage_exporter.daemons.finder import DaemonFinder
from rusage_exporter.daemons.intents import Intents, witnesses
from rusage_exporter.finding import OK, WARN, Finding
from rusage_exporter.health import Source, SourceError
from rusage_exporter.kernel.files import DescriptorBudget
from rusage_exporter.kernel.procfs import Process
from rusage_exporter.node.exporter import NodeExporter
from rusage_exporter.node.jobs import NodeJob
from rusage_exporter.privacy import Private, worded
from rusage_exporter.schedulers.layout import Host, JobLayout
from rusage_exporter.schedulers.scheduler import Intent
from rusage_exporter.state import State


class Survey(NamedTuple):
    host: Host
    layouts: Sequence[JobLayout]
    # The scheduler and name of each daemon that runs.
    daemons: Sequence[tuple[str, str]]
    # What their masters mean to do about the others.
    intents: Mapping[tuple[str, str], Intent]
    # Those that run. None if the node exporter cannot tell which do.
    jobs: Sequence[NodeJob] | None
    # What the node exporter read, and the schedulers whose jobs or cgroups it saw.
    sources: Sequence[Source]
    schedulers: Collection[str]

    def runs(self, scheduler: str, daemon: str | None) -> bool:
        return (scheduler, daemon) in self.daemons


def take(settings: Settings) -> Survey:
    host = Host.of(settings, State())
    # The GPUs have checks of their own. Without them or held files, there is nothing to close.
    exporter = NodeExporter(dataclasses.replace(settings, gpu="none"), DescriptorBudget(0))
    jobs, sources, seen = exporter.survey()
    found = _daemons(host, settings)
    running = [kind for kind, processes in found.items() if processes]
    intents = Intents().read(found, patience=None)
    return Survey(host, schedulers.layouts(host, settings), running, intents, jobs, sources, seen)


def _daemons(host: Host, settings: Settings) -> dict[tuple[str, str], list[Process]]:
    known = [*schedulers.known_daemons(), *schedulers.node_daemons()]
    kinds = [*known, *schedulers.named_daemons(settings)]
    try:
        return DaemonFinder(host, settings).find(list(dict.fromkeys([*kinds, *witnesses()])))
    except SourceError:
        return {}  # the check of /proc says why


class MachineRoles(NamedTuple):
    # The schedulers that run jobs here.
    node_of: frozenset[str]
    is_node: bool
    keeps_totals: bool
    watches_daemons: bool


def roles_of(survey: Survey, settings: Settings) -> MachineRoles:
    """So that a machine is not failed for lacking what another kind has."""
    rows = schedulers.SCHEDULERS
    node_of = {
        *survey.schedulers,
        *(s.name for s in rows if survey.runs(s.name, s.daemons.on_node)),
    }
    is_node = bool(node_of) or settings.marks_role(NODE)
    not_servers = {name for s in rows for name in (s.daemons.on_node, *s.daemons.everywhere)}
    if is_node:
        not_servers.update(name for s in rows for name in s.daemons.optional)
    has_servers = any(name not in not_servers for _, name in survey.daemons)
    # Compute nodes have the commands too. A database host may be a controller whose slurmctld
    # has died, so it is asked unless --collect says otherwise.
    is_client = (has_servers or not is_node) and any(
        s.remote and s.remote.is_present(settings) for s in rows
    )
    is_head = any(survey.runs(s.name, s.daemons.head) for s in rows)
    is_told = bool(settings.schedulers - {"auto", "none"}) or settings.marks_role(CONTROLLER)
    keeps_totals = "jobs" in settings.collect and (is_head or is_client or is_told)
    # On a compute node, --daemon is the node exporter's.
    names_servers = bool(settings.daemons) and not is_node
    watches_daemons = "daemons" in settings.collect and (
        has_servers or keeps_totals or names_servers or "jobs" not in settings.collect
    )
    return MachineRoles(frozenset(node_of), is_node, keeps_totals, watches_daemons)


def describe(roles: MachineRoles, survey: Survey) -> Finding:
    kinds = []
    if roles.is_node:
        names = ", ".join(sorted(roles.node_of))
        kinds.append(f"a compute node ({names})" if names else "a compute node")
    if roles.keeps_totals or roles.watches_daemons:
        kinds.append("a controller" if roles.keeps_totals else "a host of daemons")
    uid = os.geteuid()
    who = Private(survey.host.users.name(uid), instead="an ordinary user" if uid else "root")
    nothing = "no scheduler's daemon, job or command found, so taken for an idle node"
    kind = " and ".join(kinds) or nothing
    message = worded(lambda show: f"{kind}; checked as {show(who)}")
    if kinds:
        return Finding("machine", OK, message)
    fix = "on a controller, give --scheduler or --node.target; for jobs that are units, --unit"
    return Finding("machine", WARN, message, fix)
