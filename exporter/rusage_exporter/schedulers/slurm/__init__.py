"""Slurm."""

import shutil

from rusage_exporter.schedulers.books import Habits
from rusage_exporter.schedulers.scheduler import Scheduler
from rusage_exporter.schedulers.slurm.client import SlurmClient
from rusage_exporter.schedulers.slurm.layout import SlurmLayout

SLURM = Scheduler(
    name=SlurmLayout.scheduler,
    layout=SlurmLayout,
    client=SlurmClient,
    is_present=lambda settings: bool(settings.slurm_rest_url or shutil.which("squeue")),
    habits=Habits(grace=120, sampling=60, books_every_run=True),
    daemons=("slurmctld", "slurmdbd"),
    account="slurm",
    # `slurmdbd -V` reads its private configuration first, and logs a fatal error if it cannot.
    version_command=lambda daemon: ["sacctmgr" if daemon == "slurmdbd" else daemon, "-V"],
)
