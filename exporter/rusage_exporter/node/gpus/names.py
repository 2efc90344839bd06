"""Finds the devices that a scheduler's names stand for."""

from __future__ import annotations

import re
from collections.abc import Collection

from rusage_exporter.nvidia.devices import Reading
from rusage_exporter.schedulers.assignment import UUID_PREFIXES, Assignment

# HTCondor writes CUDA0 where it is told not to use UUIDs.
_NUMBER = re.compile(r"(?:CUDA)?([0-9]{1,4})")


def resolve(given: Assignment, reading: Reading, in_use: Collection[str]) -> set[str]:
    """The UUIDs. `in_use` has those of the devices on which the job was seen to run."""
    found = set()
    for name in given.names:
        if name.startswith(UUID_PREFIXES):
            # HTCondor cuts a UUID short.
            fits = [d for d in reading.devices if d.uuid.startswith(name) or d.legacy_name == name]
            found |= {fits[0].uuid} if len(fits) == 1 else set()
    numbers = {int(match[1]) for match in map(_NUMBER.fullmatch, given.names) if match}
    whole = [device for device in reading.devices if device.mig_index is None]
    by_minor = {device.uuid for device in whole if device.minor in numbers}
    if given.by_minor:
        return found | by_minor
    if reading.has_mig:
        return found  # each instance takes a number, in an order that only the scheduler knows
    by_bus = {device.uuid for device in whole if device.ordinal in numbers}
    # A gres.conf that lists device files has them in the order of their minor numbers.
    is_by_minor = not by_bus.issuperset(in_use) and by_minor.issuperset(in_use)
    return found | (by_minor if is_by_minor else by_bus)
