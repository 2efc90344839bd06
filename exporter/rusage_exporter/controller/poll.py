"""Everything that one poll found."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import NamedTuple

from rusage_exporter.report import NodeReport, PartReport
from rusage_exporter.schedulers.listing import JobListing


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


class Sighting(NamedTuple):
    """One part of a job, as one node reported it."""

    node: str
    machine: str
    # The node's own clocks.
    time: float
    uptime: float
    part: PartReport
