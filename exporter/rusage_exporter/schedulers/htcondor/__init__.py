"""HTCondor."""

from __future__ import annotations

import shutil
from typing import TYPE_CHECKING

from rusage_exporter.schedulers.books import Habits
from rusage_exporter.schedulers.htcondor.layout import ACCOUNT, HTCondorLayout
from rusage_exporter.schedulers.listing import Client
from rusage_exporter.schedulers.scheduler import Scheduler
from rusage_exporter.settings import Settings

if TYPE_CHECKING:
    from rusage_exporter.schedulers.controllers import StatisticsReader


def _client(settings: Settings, timeout: float) -> Client:
    # Imported here, because the node loads this package and has no use for a client.
    from rusage_exporter.schedulers.htcondor.client import HTCondorClient

    return HTCondorClient(settings, timeout)


def _statistics(settings: Settings) -> StatisticsReader:
    from rusage_exporter.schedulers.controllers import StatisticsReader
    from rusage_exporter.schedulers.htcondor import statistics

    return StatisticsReader("condor_statistics", lambda: statistics.read(settings))


HTCONDOR = Scheduler(
    name=HTCondorLayout.scheduler,
    layout=HTCondorLayout,
    client=_client,
    is_present=lambda settings: shutil.which("condor_q") is not None,
    # An evicted or held job's run ends, and is in no history.
    habits=Habits(grace=1500, sampling=600, books_every_run=False),
    daemons=(
        "condor_master",
        "condor_collector",
        "condor_negotiator",
        "condor_schedd",
        "condor_shared_port",
        "condor_startd",
    ),
    account=ACCOUNT,
    version_command=lambda daemon: ["condor_version"],
    master="condor_master",
    instance_flag="-local-name",
    statistics=_statistics,
)
