"""Everything that one poll found."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import NamedTuple

from rusage_exporter import usage
from rusage_exporter.report import NodeReport, PartReport
from rusage_exporter.schedulers.listing import JobListing

# What the totals and the audit read of a part's usage. Nothing else is kept or stored.
RESOURCES_READ = (
    *(usage.CPU_USER, usage.CPU_SYSTEM, usage.CPUS, usage.OOM_KILLS, usage.TASKS),
    *(usage.RSS, usage.SHMEM, usage.CACHE, usage.PEAK, usage.SWAP, usage.LIMIT),
    *(usage.GPUS, usage.GPU_UTILIZATION, usage.GPU_MEMORY, usage.GPU_ENERGY),
)


class Poll(NamedTuple):
    time: float
    # On the monotonic clock.
    uptime: float
    # By node name: those that answered this time, and those that have not missed three polls.
    reports: Mapping[str, NodeReport]
    fresh: Collection[str]
    # For each scheduler that is asked. None if it did not answer.
    listings: Mapping[str, JobListing | None]
    # For each scheduler, the nodes that run a job whose id they cannot find. The ledger adds it.
    with_nameless_jobs: Mapping[str, Collection[str]] = {}
    # By how much a node's clock is ahead of `time`'s, for those where it matters.
    skews: Mapping[str, float] = {}
    # By how much `time`'s clock was set forward since the last poll. The ledger adds it.
    clock_step: float = 0.0
    # Whether users' names go unpublished, so that nothing need wait for one.
    hide_users: bool = False


class Sighting(NamedTuple):
    """One part of a job, as one node reported it."""

    node: str
    machine: str
    # The node's own clocks.
    time: float
    uptime: float
    part: PartReport
