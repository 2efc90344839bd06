"""Slurm."""

from __future__ import annotations

import shutil
from typing import TYPE_CHECKING

from rusage_exporter.schedulers.books import Habits
from rusage_exporter.schedulers.listing import Client
from rusage_exporter.schedulers.scheduler import Scheduler
from rusage_exporter.schedulers.slurm.layout import SlurmLayout
from rusage_exporter.settings import Settings

if TYPE_CHECKING:
    from rusage_exporter.schedulers.controllers import Pinger, StatisticsReader
    from rusage_exporter.schedulers.slurm.rest_client import SlurmRestClient

# A ping waits for Slurm's MessageTimeout, 10 s by default, at each controller that is frozen.
_PING_TIMEOUT = 30.0


def _rest_client(settings: Settings, timeout: float) -> SlurmRestClient | None:
    url, token_file = settings.slurm_rest_url, settings.slurm_rest_token_file
    if not (url and token_file):
        return None
    # Imported in the functions, because the node loads this package and has no use for a client.
    from rusage_exporter.schedulers.slurm.rest_api import RestApi
    from rusage_exporter.schedulers.slurm.rest_client import SlurmRestClient
    from rusage_exporter.web.client import Credentials

    credentials = Credentials.load(settings.slurm_rest_http_config_file, url)
    return SlurmRestClient(RestApi(url, token_file, settings.slurm_rest_user, timeout, credentials))


def _client(settings: Settings, timeout: float) -> Client:
    from rusage_exporter.schedulers.slurm.client import SlurmClient

    return _rest_client(settings, timeout) or SlurmClient(settings, timeout)


def _statistics(settings: Settings) -> StatisticsReader | None:
    from rusage_exporter.schedulers.controllers import StatisticsReader
    from rusage_exporter.schedulers.slurm.diag import ask_sdiag

    timeout = settings.command_timeout
    if rest := _rest_client(settings, timeout):
        return StatisticsReader("slurmrestd_diag", rest.read_statistics)
    return StatisticsReader("sdiag", lambda: ask_sdiag(timeout)) if shutil.which("sdiag") else None


def _pinger(settings: Settings) -> Pinger | None:
    from rusage_exporter.schedulers.controllers import Pinger
    from rusage_exporter.schedulers.slurm.ping import ask_scontrol

    timeout = settings.scheduler_timeout or _PING_TIMEOUT
    if rest := _rest_client(settings, timeout):
        return Pinger("slurmrestd_ping", "slurmctld", rest.ping)
    if shutil.which("scontrol") is None:
        return None
    return Pinger("scontrol_ping", "slurmctld", lambda: ask_scontrol(timeout))


SLURM = Scheduler(
    name=SlurmLayout.scheduler,
    layout=SlurmLayout,
    client=_client,
    is_present=lambda settings: bool(settings.slurm_rest_url or shutil.which("squeue")),
    # slurmdbd leaves out the steps that ended before the period, also from the job's total.
    habits=Habits(grace=120, sampling=60, books_every_run=True, needs_start=True),
    daemons=("slurmctld", "slurmdbd"),
    account="slurm",
    # `slurmdbd -V` reads its private configuration first, and logs a fatal error if it cannot.
    version_command=lambda daemon: ["sacctmgr" if daemon == "slurmdbd" else daemon, "-V"],
    companion="slurmscriptd",
    statistics=_statistics,
    pinger=_pinger,
)
