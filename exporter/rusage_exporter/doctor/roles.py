"""What this machine is, so that it is not failed for lacking what another kind has."""

from __future__ import annotations

import os
from typing import NamedTuple

from rusage_exporter.doctor.finding import OK, WARN, Finding
from rusage_exporter.doctor.survey import NODE_DAEMONS, Survey
from rusage_exporter.schedulers import SCHEDULERS
from rusage_exporter.settings import Settings

# The daemon beside which a cluster's job totals are kept.
HEAD_DAEMONS = {"slurm": "slurmctld", "htcondor": "condor_collector"}
# These run on compute nodes too, so they say nothing of a machine.
_EVERYWHERE = {"condor_master", "condor_shared_port"}


class Roles(NamedTuple):
    # The schedulers that run jobs here.
    node_of: frozenset[str]
    is_node: bool
    keeps_totals: bool
    watches_daemons: bool


def work_out(settings: Settings, survey: Survey) -> Roles:
    running = {name for _, name in survey.daemons}
    node_of = {scheduler for scheduler, daemon in NODE_DAEMONS.items() if daemon in running}
    node_of.update(labels["scheduler"] for labels in survey.labels("rusage_node_jobs"))
    is_node = bool(node_of or settings.cgroupfs or settings.slurm_node_name)
    has_servers = bool(running - _EVERYWHERE - set(NODE_DAEMONS.values()))
    # Compute nodes have the commands too. A database host may be a controller whose slurmctld
    # has died, so it is asked unless --collect says otherwise.
    is_client = (has_servers or not is_node) and any(
        scheduler.is_present(settings) for scheduler in SCHEDULERS.values()
    )
    is_head = not running.isdisjoint(HEAD_DAEMONS.values())
    keeps_totals = "jobs" in settings.collect and (is_head or is_client or _asks_for_jobs(settings))
    watches_daemons = "daemons" in settings.collect and (
        has_servers or keeps_totals or bool(settings.daemons) or "jobs" not in settings.collect
    )
    return Roles(frozenset(node_of), is_node, keeps_totals, watches_daemons)


def _asks_for_jobs(settings: Settings) -> bool:
    return bool(
        settings.schedulers - {"auto", "none"}
        or settings.node_targets
        or settings.htcondor_schedds
        or settings.slurm_rest_url
        or settings.reports_file
        or settings.reports_command
    )


def describe(roles: Roles, survey: Survey, *, hide_users: bool) -> Finding:
    kinds = []
    if roles.is_node:
        schedulers = ", ".join(sorted(roles.node_of))
        kinds.append(f"a compute node ({schedulers})" if schedulers else "a compute node")
    if roles.keeps_totals or roles.watches_daemons:
        kinds.append("a controller" if roles.keeps_totals else "a host of daemons")
    uid = os.geteuid()
    who = "an ordinary user" if uid and hide_users else survey.host.users.name(uid)
    account = f"checked as {who}"
    if kinds:
        return Finding("machine", OK, f"{' and '.join(kinds)}; {account}")
    return Finding(
        "machine",
        WARN,
        f"no scheduler's daemon, job or command found, so taken for an idle node; {account}",
        "on a controller, give --scheduler or --node.target; for jobs that are units, --unit",
    )
