"""How LSF's jobs look on a node."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping

from rusage_exporter.config.settings import Settings
from rusage_exporter.kernel import cgroup_files, limits, this_host
from rusage_exporter.kernel.files import read_optional
from rusage_exporter.schedulers import layout
from rusage_exporter.schedulers.layout import (
    VISIBLE_DEVICES,
    GpuAssignment,
    Host,
    Identity,
    JobLayout,
    JobLocation,
    whole_number,
)
from rusage_exporter.schedulers.scheduler import Scheduler
from rusage_exporter.text import short_host

_HOME = re.compile(r"^/lsf/[^/]+$")
# To LSF, index 0 is a job that is in no array.
_JOB = re.compile(r"/lsf/[^/]+/job\.([0-9]+)(?:\[0\]|(\[[0-9]+\]))?\.[0-9]+\.[0-9]+$")

# NVIDIA's major number. Minors 254 and 255 are its control devices.
_ALLOWED_GPU = re.compile(r"^c 195:(?!25[45] )([0-9]+) rw", re.MULTILINE)
# What CUDA_VISIBLE_DEVICES was, before LSF numbered the job's GPUs from 0.
_GIVEN = "CUDA_VISIBLE_DEVICES_ORIG"

_HOSTS, _REQUEST, _BOUND = "LSB_MCPU_HOSTS", "LSB_EFFECTIVE_RSRCREQ", "LSB_BIND_CPU_LIST"
# Any of these shows that a slot may be more than one CPU.
_OF_AFFINITY = (_BOUND, "LSB_AFFINITY_HOSTFILE", "RM_CPUTASK1")
_AFFINITY = re.compile(r"affinity\s*\[([^\]]*)\]")
_ONE_CPU_A_TASK = re.compile(r"\s*(core|thread)\(1[,)][^*:]*(\*\s*1\s*)?(:.*)?")
# It binds each task to all of the unit that holds its CPUs, which other jobs share.
_BINDS_WIDER = re.compile(r"(core|thread)\(.*cpubind\s*=\s*(socket|numa)")


class LsfLayout(JobLayout):
    scheduler = "lsf"
    remedy = "set LSF_PROCESS_TRACKING=Y and LSF_LINUX_CGROUP_ACCT=Y in lsf.conf"
    gpu_remedy = 'on cgroup v1, set LSB_RESOURCE_ENFORCE="gpu"'

    def __init__(self, host: Host, settings: Settings) -> None:
        self._host = host
        self._rootfs = settings.rootfs
        self._devices = f"{settings.cgroup_mount}/devices"

    def is_home(self, path: str) -> bool:
        return _HOME.search(path) is not None

    def is_job(self, path: str) -> bool:
        return _JOB.search(path) is not None

    def identify(self, location: JobLocation) -> Identity:
        match = _JOB.search(location.path)
        names = (_HOSTS, _REQUEST, *_OF_AFFINITY)
        environments = (self._host.procfs.environment(p.pid, *names) for p in location.processes)
        variables = next((each for each in environments if _HOSTS in each), {})
        return self._host.identity(
            "".join(match.groups("")) if match else None,
            # Root's processes prove nothing: sbatchd's child is root's until it starts the job.
            self._host.first_ordinary_uid(location.processes),
            self._given_cpus(location.directories, variables),
        )

    def cpus(self, directories: limits.Directories, before: float | None) -> float | None:
        """Where they were unknown, the cpuset is missing or wider than the allocation."""
        return before and (_own_cpuset(directories) or before)

    def _given_cpus(
        self, directories: limits.Directories, variables: Mapping[str, str]
    ) -> float | None:
        sections = _AFFINITY.findall(variables.get(_REQUEST, ""))
        if any(map(_BINDS_WIDER.search, sections)):
            return None
        if size := _own_cpuset(directories):
            return size
        hosts = variables.get(_HOSTS, "")
        # On several hosts, a task may have inherited the first host's list.
        if len(set(hosts.split()[::2])) == 1 and (size := _list_size(variables.get(_BOUND, ""))):
            return size
        if sections:
            is_slot_a_cpu = all(map(_ONE_CPU_A_TASK.fullmatch, sections))
        else:
            is_slot_a_cpu = variables.keys().isdisjoint(_OF_AFFINITY)
        return _slots_here(hosts, self._rootfs) if is_slot_a_cpu else None

    def gpus(self, location: JobLocation, jobid: str | None) -> GpuAssignment:
        """bjobs knows too, but it would call the controller from every node."""
        values = self._host.environment_values
        # A device file is a whole GPU's, so only the environment names a MIG instance.
        uuids = layout.uuids_in(values(location.processes, VISIBLE_DEVICES))
        allowed = self._allowed_gpus(location.path)
        # A list that is only inherited allows GPUs, and gives none.
        if allowed and allowed != self._allowed_gpus(location.path.rpartition("/")[0]):
            instances = {name for name in uuids if name.startswith("MIG-")}
            certainty = layout.PARTIAL if instances else layout.RECORDED
            return GpuAssignment(allowed | instances, certainty, by_minor=True)
        given = layout.names_in(next(values(location.processes, _GIVEN), ""))
        certainty = layout.CLAIMED if given else layout.PARTIAL
        return GpuAssignment(given | uuids, certainty, by_minor=True)

    def gpu_record(self) -> str | None:
        return "their device cgroups" if os.path.isdir(f"{self._devices}/lsf") else None

    def _allowed_gpus(self, path: str) -> frozenset[str]:
        """With LSB_RESOURCE_ENFORCE="gpu" on cgroup v1."""
        listing = read_optional(f"{self._devices}{path}/devices.list") or b""
        return frozenset(_ALLOWED_GPU.findall(listing.decode(errors="replace")))


def _own_cpuset(directories: limits.Directories) -> int | None:
    """On v1 a cpuset cannot be empty, so that of a job which is not bound is its parent's."""
    size = limits.cpuset_size(directories)
    return None if size == limits.cpuset_size(limits.parents(directories)) else size


def _list_size(cpus: str) -> int | None:
    try:
        return whole_number(str(cgroup_files.cpu_list_size(cpus.encode())))
    except ValueError:
        return None


def _slots_here(allocation: str, rootfs: str) -> int | None:
    """From `hostA 4 hostB 2`. A job on one host is on this one, by whatever name."""
    words = allocation.split()
    names = [short_host(name) for name in words[::2]]
    counts = [whole_number(word) for word in words[1::2]]
    if not names or len(names) != len(counts) or None in counts:
        return None
    here = set(names if len(set(names)) == 1 else map(short_host, this_host.names(rootfs)))
    return sum(count or 0 for name, count in zip(names, counts) if name in here) or None


LSF = Scheduler(LsfLayout.scheduler, "LSF", LsfLayout, yields_to_units=True)
