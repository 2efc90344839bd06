"""Slurm."""

from rusage_exporter.schedulers.scheduler import Scheduler
from rusage_exporter.schedulers.slurm.client import SlurmClient
from rusage_exporter.schedulers.slurm.layout import SlurmLayout

SLURM = Scheduler(
    name=SlurmLayout.scheduler,
    layout=SlurmLayout,
    client=SlurmClient,
    jobs_command="squeue",
    nodes_command="sinfo",
    daemons=("slurmctld", "slurmdbd"),
    account="slurm",
    version_command=lambda daemon: [daemon, "-V"],
)
