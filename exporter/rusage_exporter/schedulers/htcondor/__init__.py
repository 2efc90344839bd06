"""HTCondor."""

from __future__ import annotations

import shutil
from collections.abc import Collection, Iterable, Mapping
from typing import TYPE_CHECKING

from rusage_exporter.config.settings import Settings
from rusage_exporter.finding import Finding
from rusage_exporter.schedulers.htcondor.layout import ACCOUNT, HTCondorLayout
from rusage_exporter.schedulers.scheduler import (
    AccountingPolicy,
    Checkup,
    Daemons,
    Intent,
    Remote,
    Scheduler,
)
from rusage_exporter.state import State

if TYPE_CHECKING:
    from rusage_exporter.schedulers.client import Client, Restrictions, StatisticsReader

# The starter reports every 5 minutes, and the shadow forwards every 15.
GRACE_SECONDS = 1500


def _client(settings: Settings, state: State) -> Client:
    # Imported here, because the node loads this package and has no use for a client.
    from rusage_exporter.schedulers.htcondor.commands import HTCondorClient

    return HTCondorClient(settings, settings.command_timeout, state)


def _statistics(settings: Settings) -> StatisticsReader:
    from rusage_exporter.schedulers.client import StatisticsReader
    from rusage_exporter.schedulers.htcondor import statistics
    from rusage_exporter.schedulers.htcondor.pool import Pool

    pool = Pool()
    return StatisticsReader("condor_statistics", lambda: statistics.read(settings, pool))


def _intents(running: Collection[str], timeout: float) -> Mapping[str, Intent]:
    from rusage_exporter.schedulers.htcondor.master import intents

    return intents(running, timeout)


def _restrictions(settings: Settings) -> Restrictions:
    from rusage_exporter.schedulers.htcondor.intervals import restrictions

    return restrictions(settings, GRACE_SECONDS)


def _checks(checkup: Checkup) -> Iterable[Finding]:
    from rusage_exporter.schedulers.htcondor.checks import check

    return check(checkup)


HTCONDOR = Scheduler(
    name=HTCondorLayout.scheduler,
    title="HTCondor",
    layout=HTCondorLayout,
    remote=Remote(
        connect=_client,
        is_present=lambda settings: shutil.which("condor_q") is not None,
        # An evicted or held job's run ends, and is in no history.
        policy=AccountingPolicy(grace=GRACE_SECONDS, sampling=600, records_every_run=False),
        remedy=lambda _: "check that the daemons run, and this account's PATH and CONDOR_CONFIG",
        statistics=_statistics,
        restrictions=_restrictions,
    ),
    daemons=Daemons(
        watched=(
            "condor_master",
            "condor_collector",
            "condor_negotiator",
            "condor_schedd",
            "condor_shared_port",
            "condor_startd",
        ),
        accounts=(ACCOUNT,),
        head="condor_collector",
        on_node="condor_startd",
        holds_jobs="condor_schedd",
        everywhere=("condor_master", "condor_shared_port"),
        master="condor_master",
        intents=_intents,
        helpers=("condor_had",),
        instance_flag="-local-name",
        version_command=lambda daemon: ["condor_version"],
        environment=("CONDOR_CONFIG",),
    ),
    checks=_checks,
    memory_request="request_memory = {}",
)
