"""Slurm."""

from __future__ import annotations

import re
import shutil
from collections.abc import Iterable
from typing import TYPE_CHECKING

from rusage_exporter.config.settings import Settings
from rusage_exporter.finding import Finding
from rusage_exporter.kernel.procfs import Process, Procfs
from rusage_exporter.schedulers.scheduler import (
    AccountingPolicy,
    Checkup,
    Daemons,
    Remote,
    Scheduler,
)
from rusage_exporter.schedulers.slurm.layout import SlurmLayout
from rusage_exporter.state import State

if TYPE_CHECKING:
    from rusage_exporter.schedulers.client import Client, Pinger, Restrictions, StatisticsReader
    from rusage_exporter.schedulers.slurm.rest_client import SlurmRestClient

# A ping waits for Slurm's MessageTimeout, 10 s by default, at each controller that is frozen.
_PING_TIMEOUT = 30.0
# As many as fit in a URL.
MAX_JOBIDS = 2000
NO_JOBS, PRIVATE_RECORDS = "AccountingStorageEnforce=nojobs", "PrivateData=jobs in slurmdbd.conf"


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


def _client(settings: Settings, state: State) -> Client:
    from rusage_exporter.schedulers.slurm.commands import SlurmClient

    timeout = settings.command_timeout
    return _rest_client(settings, timeout) or SlurmClient(settings, timeout)


def _statistics(settings: Settings) -> StatisticsReader | None:
    from rusage_exporter.schedulers.client import StatisticsReader
    from rusage_exporter.schedulers.slurm.diag import ask_sdiag

    timeout = settings.command_timeout
    if rest := _rest_client(settings, timeout):
        return StatisticsReader("slurmrestd_diag", rest.read_statistics)
    return StatisticsReader("sdiag", lambda: ask_sdiag(timeout)) if shutil.which("sdiag") else None


def _pinger(settings: Settings) -> Pinger | None:
    from rusage_exporter.schedulers.client import Pinger
    from rusage_exporter.schedulers.slurm.ping import ask_scontrol

    timeout = settings.scheduler_timeout or _PING_TIMEOUT
    if rest := _rest_client(settings, timeout):
        return Pinger("slurmrestd_ping", "slurmctld", rest.ping)
    if shutil.which("scontrol") is None:
        return None
    return Pinger("scontrol_ping", "slurmctld", lambda: ask_scontrol(timeout))


def _restrictions(settings: Settings) -> Restrictions:
    from rusage_exporter.schedulers.slurm.configuration import restrictions

    if shutil.which("scontrol") is None and (
        rest := _rest_client(settings, settings.command_timeout)
    ):
        return rest.restrictions()
    return restrictions(settings)


def _remedy(settings: Settings) -> str:
    if settings.slurm_rest_url:
        return "check slurmrestd, --slurm.rest.url, and the token in --slurm.rest.token-file"
    return "check that the daemons run, and this account's PATH and SLURM_CONF"


def _is_reexecution(procfs: Procfs, old: Process, new: Process) -> bool:
    """From 23.11, a reconfigure forks and stays in its session. A start begins a new one.

    In the foreground neither holds: the pid stays, and each start is in its supervisor's session.
    """
    in_foreground = any(re.match(r"-[cdiRrsv]*D", word) for word in procfs.arguments(new.pid))
    return new.pid != new.session == old.session and not in_foreground


def _checks(checkup: Checkup) -> Iterable[Finding]:
    from rusage_exporter.schedulers.slurm.checks import check

    return check(checkup)


SLURM = Scheduler(
    name=SlurmLayout.scheduler,
    title="Slurm",
    layout=SlurmLayout,
    remote=Remote(
        connect=_client,
        is_present=lambda settings: bool(settings.slurm_rest_url or shutil.which("squeue")),
        # slurmdbd leaves out the steps that ended before the period, also from the job's total.
        policy=AccountingPolicy(
            grace=120,
            sampling=60,
            records_every_run=True,
            max_ids=MAX_JOBIDS,
            hidden_by=(PRIVATE_RECORDS, NO_JOBS),
        ),
        remedy=_remedy,
        statistics=_statistics,
        pinger=_pinger,
        restrictions=_restrictions,
    ),
    daemons=Daemons(
        watched=("slurmctld", "slurmdbd", "slurmrestd"),
        # It can be started for each connection, and jobs run without it.
        optional=("slurmrestd",),
        accounts=("slurm",),
        head="slurmctld",
        on_node="slurmd",
        holds_jobs="slurmctld",
        companion="slurmscriptd",
        is_reexecution=_is_reexecution,
        # Debian's. A daemon that was started by its bare name re-executes /proc/self/exe.
        suffix="-wlm",
        # `slurmdbd -V` reads its private configuration first, and logs a fatal error if it cannot.
        version_command=lambda daemon: ["sacctmgr" if daemon == "slurmdbd" else daemon, "-V"],
        environment=("SLURM_CONF",),
    ),
    checks=_checks,
    memory_request="--mem={}M",
)
