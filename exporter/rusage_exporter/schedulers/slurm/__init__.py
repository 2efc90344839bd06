"""Slurm."""

import shutil

from rusage_exporter.schedulers.books import Habits
from rusage_exporter.schedulers.listing import Client
from rusage_exporter.schedulers.scheduler import Scheduler
from rusage_exporter.schedulers.slurm.layout import SlurmLayout
from rusage_exporter.settings import Settings


def _client(settings: Settings, timeout: float) -> Client:
    # Imported here, because the node loads this package and has no use for a client.
    url, token_file = settings.slurm_rest_url, settings.slurm_rest_token_file
    if not (url and token_file):
        from rusage_exporter.schedulers.slurm.client import SlurmClient

        return SlurmClient(settings, timeout)
    from rusage_exporter.schedulers.slurm.rest_client import SlurmRestClient

    return SlurmRestClient(url, token_file, settings.slurm_rest_user, timeout)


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
)
