"""Which hierarchies a cgroup mount has: v2, v1, or both."""

from __future__ import annotations

import os

from rusage_exporter.health import SourceError
from rusage_exporter.kernel.cgroup_v2 import UNIFIED

_V1_HIERARCHIES = {"blkio", "cpu", "cpuacct", "cpuset", "freezer", "memory", "pids", "systemd"}


def find_hierarchies(mount: str) -> dict[str, str]:
    """Map each controller's name, and UNIFIED, to the root of its hierarchy."""
    if os.path.exists(f"{mount}/cgroup.controllers"):
        return {UNIFIED: mount}
    try:
        names = sorted(os.listdir(mount))
    except OSError as error:
        raise SourceError.from_os_error(error, mount) from error
    hierarchies = {}
    for name in names:
        # `cpu` and `cpuacct` are usually links to `cpu,cpuacct`.
        for controller in name.split(","):
            if controller in _V1_HIERARCHIES or controller == UNIFIED:
                hierarchies[controller] = os.path.realpath(f"{mount}/{name}")
    if not hierarchies:
        raise SourceError("missing", f"{mount} is no cgroup mount; check --path.cgroupfs")
    return hierarchies
