"""Which GPUs a scheduler gave to a job, in the scheduler's own words."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import NamedTuple

# How far an assignment can be believed: some of the job's GPUs, by the environment that its owner
# controls; all of them, by the same; all of them, by a record that the owner cannot write.
PARTIAL, CLAIMED, RECORDED = range(3)
VISIBLE_DEVICES = "CUDA_VISIBLE_DEVICES"
UUID_PREFIXES = ("GPU-", "MIG-")
_MOST_NAMES = 256
# PBS puts a backslash before each comma.
_NAME = re.compile(r"[^\s,\\]+")


class Assignment(NamedTuple):
    # UUIDs, the beginnings of UUIDs, or numbers.
    names: frozenset[str]
    certainty: int
    # Whether a number is the N of /dev/nvidiaN, and not a place in the order of the PCI bus.
    by_minor: bool = False


def names_in(*lists: str) -> frozenset[str]:
    return frozenset([name for text in lists for name in _NAME.findall(text)][:_MOST_NAMES])


def uuids_in(lists: Iterable[str]) -> frozenset[str]:
    """Of CUDA_VISIBLE_DEVICES, whose numbers begin at 0 in every job that is confined."""
    return frozenset(name for name in names_in(*lists) if name.startswith(UUID_PREFIXES))
