"""Finds a scheduler's daemons among the processes, and samples them."""
