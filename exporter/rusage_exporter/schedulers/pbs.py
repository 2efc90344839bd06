"""How the jobs of OpenPBS and PBS Professional look on a node."""

from __future__ import annotations

import os
import re

from rusage_exporter.config.settings import Settings
from rusage_exporter.kernel import limits
from rusage_exporter.kernel.files import read_untrusted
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

# From version 20 the first is PREFIX.service, with the hook's cgroup_prefix. The last two are
# version 19's, with and without systemd.
_HOME = r"(?:/[^/]+\.service/jobid|/pbs_jobs\.service/(?P<v2>jobs)|/pbspro\.slice|^/pbspro)"
_AT_HOME = re.compile(rf"{_HOME}$")
# Version 19 escapes the brackets of a subjob's index for systemd.
_JOB = re.compile(
    rf"{_HOME}/(?:pbspro-)?(?P<number>[0-9]+)(?:(?:\[|\\x5b)(?P<index>[0-9]+)(?:\]|\\x5d))?"
    r"(?:\.(?P<rest>[^/]+))?$"
)
_ORPHAN = (".orphan", ".orphan.slice")
_SHARES_PER_CPU = 1000
_VISIBLE_DEVICES = re.compile(rf"^{VISIBLE_DEVICES}=(.*)$", re.MULTILINE)
_MAX_ENV_BYTES = 2**16


class PbsLayout(JobLayout):
    scheduler = "pbs"
    holds_empty_cgroups = True
    remedy = "enable the cpuacct and memory subsystems in the pbs_cgroups hook's configuration"

    def __init__(self, host: Host, settings: Settings) -> None:
        self._host = host
        self._aux = f"{settings.rootfs}{settings.pbs_home}/aux"

    def is_home(self, path: str) -> bool:
        return _AT_HOME.search(path) is not None

    def is_job(self, path: str) -> bool:
        return _JOB.search(path) is not None

    def is_wanted(self, path: str) -> bool:
        # The hook renames the cgroup of a job that has ended, if it cannot remove it.
        return not path.endswith(_ORPHAN)

    def identify(self, location: JobLocation) -> Identity:
        return self._host.identity(
            _jobid(location.path),
            # Root's processes prove nothing: the MoM's children and prologues run in any job.
            self._host.first_ordinary_uid(location.processes),
            # Not NCPUS, which is the threads of one MPI rank.
            self.cpus(location.directories, None),
        )

    def cpus(self, directories: limits.Directories, before: float | None) -> float | None:
        shares = limits.cpu_weight(directories) if "cpu" in directories else None
        by_shares, remainder = divmod(shares or 0, _SHARES_PER_CPU)
        return limits.cpuset_size(directories) or (0 if remainder else by_shares) or before

    def memory_limit(self, directories: limits.Directories, hard_limit: float) -> float | None:
        """The hook may make the request a soft limit, and give all to a job without one."""
        limit = min(hard_limit, limits.soft_memory_limit(directories) or hard_limit)
        return None if limit == limits.memory_limit(limits.parents(directories)) else limit

    def gpus(self, location: JobLocation, jobid: str | None) -> GpuAssignment:
        recorded = self._hooks_record(jobid)
        if recorded is not None:
            names = layout.names_in(*_VISIBLE_DEVICES.findall(recorded))
            return GpuAssignment(names, layout.RECORDED, by_minor=True)
        visible = self._host.environment_values(location.processes, VISIBLE_DEVICES)
        return GpuAssignment(layout.uuids_in(visible), layout.PARTIAL)

    def _hooks_record(self, jobid: str | None) -> str | None:
        """The cgroup hook writes JOBID.SERVER.env before the job starts."""
        try:
            for name in os.listdir(self._aux):
                if name.startswith(f"{jobid}.") and name.endswith(".env"):
                    file = read_untrusted(self._aux, name, _MAX_ENV_BYTES)
                    if all(self._host.users.is_trusted(uid, "root") for uid in file.owners):
                        return file.content.decode(errors="replace")
        except OSError:
            pass  # without the hook or the right to read, the environment is left
        return None


def _jobid(path: str) -> str | None:
    """As qstat has it, less the server."""
    match = _JOB.search(path)
    if match is None:
        return None
    index = match["index"]
    # On v2 the name has no brackets: 123.1 is job 123, and 123.2 is 123[1].
    if match["v2"] and index is None and (ordinal := whole_number(match["rest"] or "") or 0) > 1:
        index = ordinal - 1
    return match["number"] if index is None else f"{match['number']}[{index}]"


PBS = Scheduler(PbsLayout.scheduler, "PBS", PbsLayout, yields_to_units=True)
