"""Readers of cgroups and /proc. They know no scheduler."""
