"""Counts the live and the lost blocks of a Slurm daemon, by reading its memory."""
