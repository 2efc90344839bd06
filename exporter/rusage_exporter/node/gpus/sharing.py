"""Divides one device's figures among the jobs that hold it, so that none is counted twice."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from rusage_exporter.node.part import Part
from rusage_exporter.nvidia.devices import Device
from rusage_exporter.usage import sum_of_all


class Portion(NamedTuple):
    # 1 over the number of holders.
    share: float
    utilization: float | None
    memory: float | None
    # Whether it is among those that divide the energy.
    pays: bool


def divide(
    device: Device, holders: Collection[Part], owners: Mapping[int, Part]
) -> Iterator[tuple[Part, Portion]]:
    """`owners` has the job of each process that has one."""
    processes = device.processes or ()
    users = {owners[p.pid] for p in processes if p.pid in owners}
    # Work that no job accounts for may be any holder's: a container's, or an MPS server's.
    is_clear = device.processes is not None and all(
        p.pid in owners or not p.computes for p in processes
    )
    for part in holders:
        is_idle = is_clear and part not in users
        utilization = None
        if len(holders) == 1 or (is_clear and users == {part}):
            utilization = device.utilization
        elif is_idle and device.utilization is not None:
            utilization = 0.0
        own = sum_of_all(p.memory for p in processes if owners.get(p.pid) is part)
        pays = not (is_idle and users)
        yield part, Portion(1 / len(holders), utilization, 0 if is_idle else own, pays)
