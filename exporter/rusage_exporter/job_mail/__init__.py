"""Slurm's mail at the end of a job, held back until its figures are in."""
