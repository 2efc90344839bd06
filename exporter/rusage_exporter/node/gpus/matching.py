"""Matches the processes on a GPU to their jobs, and a scheduler's names for GPUs to the devices."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cache

from rusage_exporter.kernel.cgroup_tree import Subtree
from rusage_exporter.kernel.procfs import Procfs
from rusage_exporter.node.cgroups.finder import SEARCHED
from rusage_exporter.node.gpus.devices import GpuReading
from rusage_exporter.node.jobs import Part
from rusage_exporter.schedulers.layout import UUID_PREFIXES, GpuAssignment, JobLocation

# Of a job's processes, the oldest have the environment that the scheduler made.
_MAX_PROCESSES = 512


def owners(pids: Iterable[int], parts: Collection[Part], procfs: Procfs) -> dict[int, Part]:
    """A process that is in no job, has gone, or is in another PID namespace has no entry."""
    by_name = defaultdict(list)
    for part in parts:
        by_name[part.place.rpartition("/")[2]].append(part)
    without_cgroup = [part for part in parts if not part.directories]

    @cache
    def pids_of(part: Part) -> set[int]:
        return {pid for listed in _members(part).values() for pid in listed}

    found = {}
    for pid in pids:
        # The path only narrows the search: a cgroup namespace changes how it begins, and users
        # can name their own cgroups as they like.
        names = {name for path in procfs.cgroups(pid).values() for name in path.split("/")}
        candidates = [part for name in names for part in by_name.get(name, ())]
        # Under hidepid there is no path, but a cgroup still lists its processes.
        for part in (*candidates, *without_cgroup) if names else parts:
            if pid in pids_of(part):
                found[pid] = part
                break
    return found


def location_of(part: Part, procfs: Procfs) -> JobLocation:
    members = _members(part)
    processes = procfs.oldest_first(pid for pids in members.values() for pid in pids)
    path = part.place if part.directories else ""
    return JobLocation(path, part.directories, members, processes[:_MAX_PROCESSES])


def _members(part: Part) -> Mapping[str, Sequence[int]]:
    holder = next((name for name in SEARCHED if name in part.directories), None)
    if holder is None:
        return {"": sorted(part.pids)}
    try:
        return Subtree(part.directories[holder]).processes(whole=False)
    except (OSError, ValueError):
        return {}  # the job's own reading counts these errors


# HTCondor writes CUDA0 where it is told not to use UUIDs.
_NUMBER = re.compile(r"(?:CUDA)?([0-9]{1,4})")


def resolve(given: GpuAssignment, reading: GpuReading, in_use: Collection[str]) -> set[str]:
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
