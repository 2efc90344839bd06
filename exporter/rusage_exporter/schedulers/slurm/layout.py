"""How Slurm's jobs look on a node."""

from __future__ import annotations

import os
import re

from rusage_exporter.config.settings import Settings
from rusage_exporter.kernel import limits
from rusage_exporter.kernel.procfs import Process
from rusage_exporter.schedulers.layout import (
    GpuAssignment,
    Host,
    Identity,
    JobLayout,
    JobLocation,
    whole_number,
)
from rusage_exporter.schedulers.slurm import gpus

# A build for multiple slurmd puts the node's name in the path. In a container the scope lies
# at any depth, so only the last components count.
_V2_HOME = r"/(?:(?P<v2_node>[^/]+)_)?slurmstepd\.scope"
_V1_HOME = r"/slurm(?:_(?P<v1_node>[^/]+))?"
_HOME = re.compile(rf"(?:{_V2_HOME}|^{_V1_HOME})$")
_JOB = re.compile(
    rf"(?:{_V2_HOME}|{_V1_HOME}/uid_(?P<uid>\d+))/(?:job_(?P<jobid>\d+)|s[0-9A-HJKMNP-TV-Z]{{13}})$"
)
_STEP_DAEMON_CGROUP = re.compile(r"/step_[^/]+/slurm")
_EXTERN_CGROUP = re.compile(r"/step_extern.*")
_TITLE = re.compile(r"slurmstepd: \[(\d+)\.")


class SlurmLayout(JobLayout):
    scheduler = "slurm"
    supervisor = "slurmstepd"
    launcher = "slurmd"
    tasks_cgroup = "user"
    step_prefix = "step_"
    resizes_jobs = False
    remedy = (
        "set ProctrackType=proctrack/cgroup and JobAcctGatherType=jobacct_gather/cgroup "
        "in slurm.conf; for limits, also TaskPlugin=task/cgroup there, "
        "and ConstrainCores=yes and ConstrainRAMSpace=yes in cgroup.conf"
    )
    naming_remedy = "let this account see slurmstepd, or set CgroupJobIdPaths=yes in cgroup.conf"
    gpu_remedy = "add the prolog of docs/gpus.md"

    def __init__(self, host: Host, settings: Settings) -> None:
        self._host = host
        self._rootfs = settings.rootfs
        self._node_name = settings.slurm_node_name

    def is_home(self, path: str) -> bool:
        return _HOME.search(path) is not None

    def is_job(self, path: str) -> bool:
        return _JOB.search(path) is not None

    def is_wanted(self, path: str) -> bool:
        match = _JOB.search(path)
        node = match and (match["v2_node"] or match["v1_node"])
        return not self._node_name or node in (None, self._node_name)

    def cpus(self, directories: limits.Directories, before: float | None) -> float | None:
        return limits.cpuset_size(directories) or before

    def gpus(self, location: JobLocation, jobid: str | None) -> GpuAssignment:
        recorded = gpus.from_prolog(self._host, self._rootfs, jobid)
        return recorded or gpus.from_environment(self._host, location)

    def gpu_record(self) -> str | None:
        is_readable = os.access(self._rootfs + gpus.PROLOG_DIRECTORY, os.R_OK | os.X_OK)
        return f"what a prolog records in {gpus.PROLOG_DIRECTORY}" if is_readable else None

    def supervised_job(self, process: Process) -> str | None:
        # Anyone can take the title, but only root's process is a step daemon.
        if self._host.procfs.uid(process.pid) != 0:
            return None
        title = _TITLE.match(self._host.procfs.arguments(process.pid)[0])
        return title[1] if title else None

    def identify(self, location: JobLocation) -> Identity:
        match = _JOB.search(location.path)
        in_path = match.groupdict() if match else {}
        helpers = _pids_in(location, _STEP_DAEMON_CGROUP)
        tasks = [
            process
            for process in location.processes
            if process.pid not in helpers and not self._is_step_daemon(process)
        ]
        uid = int(in_path["uid"]) if in_path.get("uid") else self._owner(location, tasks)
        return self._host.identity(
            jobid=in_path.get("jobid") or self._jobid_from_title(location),
            uid=uid,
            cpus=limits.cpuset_size(location.directories) or self._cpus_from_environment(tasks),
        )

    def _is_step_daemon(self, process: Process) -> bool:
        return process.name == self.supervisor and not self._host.procfs.uid(process.pid)

    def _jobid_from_title(self, location: JobLocation) -> str | None:
        """A SLUID does not encode the id. The step daemon's title has it."""
        pids = _pids_in(location, _STEP_DAEMON_CGROUP) if location.path else location.pids
        titles = (self.supervised_job(p) for p in location.processes if p.pid in pids)
        return next(filter(None, titles), None)

    def _owner(self, location: JobLocation, tasks: list[Process]) -> int | None:
        uid = self._host.first_ordinary_uid(tasks)
        if uid is not None:
            return uid
        # Root's processes prove that the job is root's, except for the `sleep` that Slurm
        # runs in any job's extern step.
        extern = _pids_in(location, _EXTERN_CGROUP)
        for task in tasks:
            is_slurms = task.pid in extern or (not location.path and task.name == "sleep")
            if not is_slurms and self._host.procfs.uid(task.pid) == 0:
                return 0
        return None

    def _cpus_from_environment(self, tasks: list[Process]) -> int | None:
        """Where cores are not constrained, this is the only trace of the allocation."""
        values = self._host.environment_values(tasks, "SLURM_CPUS_ON_NODE")
        return next(filter(None, map(whole_number, values)), None)


def _pids_in(location: JobLocation, cgroup: re.Pattern[str]) -> set[int]:
    return {
        pid for path, pids in location.members.items() if cgroup.fullmatch(path) for pid in pids
    }
