"""Which job a process on a GPU belongs to."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cache

from rusage_exporter.kernel.procfs import Procfs
from rusage_exporter.kernel.subtree import Subtree
from rusage_exporter.node.cgroup_finder import SEARCHED
from rusage_exporter.node.part import Part
from rusage_exporter.schedulers.layout import Place

# Of a job's processes, the oldest have the environment that the scheduler made.
_MOST_PROCESSES = 512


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


def place_of(part: Part, procfs: Procfs) -> Place:
    members = _members(part)
    processes = procfs.oldest_first(pid for pids in members.values() for pid in pids)
    path = part.place if part.directories else ""
    return Place(path, part.directories, members, processes[:_MOST_PROCESSES])


def _members(part: Part) -> Mapping[str, Sequence[int]]:
    holder = next((name for name in SEARCHED if name in part.directories), None)
    if holder is None:
        return {"": sorted(part.pids)}
    try:
        return Subtree(part.directories[holder]).processes(whole=False)
    except (OSError, ValueError):
        return {}  # the job's own reading counts these errors
