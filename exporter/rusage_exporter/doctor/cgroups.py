"""Whether the kernel keeps the figures that the node exporter reads."""

from __future__ import annotations

import os
from collections.abc import Iterator

from rusage_exporter.config.settings import Settings
from rusage_exporter.doctor.survey import Survey
from rusage_exporter.finding import FAIL, OK, Finding
from rusage_exporter.health import SourceError
from rusage_exporter.kernel.cgroup_files import UNIFIED
from rusage_exporter.kernel.cgroup_tree import find_hierarchies
from rusage_exporter.kernel.files import read_optional
from rusage_exporter.text import some

# As deep as system.slice/condor.service/htcondor. A deeper home shows through its jobs.
_HOME_DEPTH = 3


def check(settings: Settings, survey: Survey) -> Iterator[Finding]:
    mount = settings.cgroup_mount
    try:
        hierarchies = find_hierarchies(mount)
    except SourceError as error:
        fix = "mount the cgroup file system, or give its place with --path.cgroupfs"
        yield Finding("cgroup.mount", FAIL, str(error), fix)
        return
    unified = hierarchies.get(UNIFIED)
    version = "v1" if unified is None else "v2" if len(hierarchies) == 1 else "v1 beside v2"
    yield Finding("cgroup.mount", OK, f"cgroup {version} at {mount}")
    controllers = read_optional(f"{unified}/cgroup.controllers") if unified else None
    if "memory" in hierarchies:
        yield Finding("cgroup.memory", OK, "the memory controller is on")
    elif unified and b"memory" in (controllers or b"").split():
        yield _delegation(unified, survey)
    else:
        yield Finding(
            "cgroup.memory",
            FAIL,
            "the memory controller is off, so no job has a peak, a limit or OOM kills",
            "boot with cgroup_enable=memory and without cgroup_disable=memory; "
            "in a container, delegate the controller to it",
        )


def _delegation(root: str, survey: Survey) -> Finding:
    jobs = [part.place for job in survey.jobs or () for part in job.running if part.incarnation]
    # In this order, so that a job which ends in between is not blamed.
    lacking = [
        path
        for path in (*_homes(root, "", survey), *jobs)
        if not _has_memory(root + path) and os.access(root + path, os.X_OK)
    ]
    if not lacking:
        return Finding("cgroup.memory", OK, "the memory controller is on")
    parents = some(_withheld_by(root, path) for path in lacking)
    return Finding(
        "cgroup.memory",
        FAIL,
        f"the memory controller is not delegated: cgroup.subtree_control lacks it in {parents}",
        "set Delegate=yes on the scheduler's unit, and remove DisableControllers=memory from it "
        "and its slices; for Slurm without systemd, set EnableControllers=yes in cgroup.conf",
    )


def _homes(root: str, parent: str, survey: Survey) -> Iterator[str]:
    """The cgroups that jobs will be made in, which an idle node has too."""
    _, names, _ = next(os.walk(root + parent), ("", [], []))
    for name in sorted(names):
        path = f"{parent}/{name}"
        if any(layout.is_home(path) for layout in survey.layouts):
            yield path
        # Below user.slice, users make cgroups with whatever names they like.
        elif path.count("/") < _HOME_DEPTH and name != "user.slice":
            yield from _homes(root, path, survey)


def _has_memory(directory: str) -> bool:
    return os.path.exists(f"{directory}/memory.stat")


def _withheld_by(root: str, path: str) -> str:
    """The lowest cgroup above this one that still has the controller."""
    while path and not _has_memory(root + path):
        path = path.rpartition("/")[0]
    return root + path
