"""Slurm."""

import shutil

from rusage_exporter.schedulers.scheduler import Scheduler
from rusage_exporter.schedulers.slurm.client import SlurmClient
from rusage_exporter.schedulers.slurm.layout import SlurmLayout

SLURM = Scheduler(
    name=SlurmLayout.scheduler,
    layout=SlurmLayout,
    client=SlurmClient,
    is_present=lambda settings: bool(settings.slurm_rest_url or shutil.which("squeue")),
    daemons=("slurmctld", "slurmdbd"),
    account="slurm",
    version_command=lambda daemon: [daemon, "-V"],
)
