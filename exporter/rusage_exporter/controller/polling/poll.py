"""Everything that one poll found."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import NamedTuple

from rusage_exporter import resources
from rusage_exporter.protocol import NodeReply, PartReading
from rusage_exporter.schedulers.client import JobListing

# What the totals and the audit read of a part's usage. Nothing else is kept or stored.
RESOURCES_READ = (
    *(
        resources.CPU_USER,
        resources.CPU_SYSTEM,
        resources.CPUS,
        resources.OOM_KILLS,
        resources.TASKS,
    ),
    *(
        resources.RSS,
        resources.SHMEM,
        resources.CACHE,
        resources.PEAK,
        resources.SWAP,
        resources.LIMIT,
    ),
    *(resources.GPUS, resources.GPU_UTILIZATION, resources.GPU_MEMORY, resources.GPU_ENERGY),
)


class Poll(NamedTuple):
    time: float
    # On the monotonic clock.
    uptime: float
    # By node name: those that answered this time, and those that have not missed three polls.
    replies: Mapping[str, NodeReply]
    fresh: Collection[str]
    # For each scheduler that is asked. None if it did not answer.
    listings: Mapping[str, JobListing | None]
    # For each scheduler, the nodes that run a job whose id they cannot find. The ledger adds it.
    with_nameless_jobs: Mapping[str, Collection[str]] = {}
    # By how much a node's clock is ahead of `time`'s, for those where it matters.
    skews: Mapping[str, float] = {}
    # By how much `time`'s clock was set forward since the last poll. The ledger adds it.
    clock_step: float = 0.0
    # Whether a job's series wait for its user's name. They need not where none is published.
    waits_for_users: bool = True


class Sighting(NamedTuple):
    """One part of a job, as one node reported it."""

    node: str
    machine: str
    # The node's own clocks.
    time: float
    uptime: float
    reading: PartReading
