"""One place per scheduler: how its jobs look on a node, and how to ask its controller."""

from rusage_exporter.schedulers.htcondor import HTCONDOR
from rusage_exporter.schedulers.slurm import SLURM

SCHEDULERS = {scheduler.name: scheduler for scheduler in (SLURM, HTCONDOR)}
