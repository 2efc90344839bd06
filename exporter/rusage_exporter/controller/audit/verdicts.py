"""The tolerances, and the verdict that follows from them. docs/audit.md gives the reasons."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache
from typing import NamedTuple

AGREES, ZERO, MISSING, FROZEN, DIFFERS, PENDING = VERDICTS = (
    "agrees",
    "zero",
    "missing",
    "frozen",
    "differs",
    "pending",
)
RESOURCES = ("cpu", "memory")


@cache
def by_resource(cpu: str, memory: str) -> Mapping[str, str]:
    """One copy for all the jobs that have these verdicts."""
    return {"cpu": cpu, "memory": memory}


UNDECIDED = by_resource(PENDING, PENDING)


class Tolerance(NamedTuple):
    # Below this there is too little to judge. It is also the absolute slack on both sides.
    floor: float
    # The claim may be this share of the lower bound, and this multiple of the upper.
    low: float
    high: float


TOLERANCES = {"cpu": Tolerance(10, 0.8, 1.2), "memory": Tolerance(16 * 2**20, 0.5, 1.25)}


class Evidence(NamedTuple):
    """What the nodes' figures say of one resource."""

    # What the job certainly had by the time that the scheduler should have noticed.
    present: float | None
    # What the scheduler's figure should lie between. None where the nodes cannot say.
    at_least: float | None
    at_most: float | None
    # Whether the job moved on, longer ago than the grace, and the claim has not.
    stuck: bool = False


def judge(resource: str, claimed: float | None, ceiling: float | None, seen: Evidence) -> str:
    """`ceiling` is the most that the books allow, where `claimed` may be one part's figure."""
    tolerance = TOLERANCES[resource]
    if claimed is not None and seen.at_most is not None:  # noqa: SIM102
        if claimed > tolerance.high * seen.at_most + tolerance.floor:
            return DIFFERS
    if seen.present is None or seen.present < tolerance.floor:
        return PENDING
    if claimed is None:
        return MISSING
    if claimed == 0:
        return ZERO
    least = tolerance.low * (seen.at_least or 0) - tolerance.floor
    too_low = max(claimed, ceiling or 0) < least
    # CPU time must keep moving. A memory figure may be a peak, which rightly stands still.
    if seen.stuck and (too_low or resource == "cpu"):
        return FROZEN
    return DIFFERS if too_low else AGREES
