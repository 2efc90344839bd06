"""Which GPUs a Slurm job has. Without a prolog, only the controller and the environment know."""

from __future__ import annotations

import contextlib
import os
import re

from rusage_exporter.kernel.files import read_untrusted
from rusage_exporter.schedulers import layout
from rusage_exporter.schedulers.layout import VISIBLE_DEVICES, GpuAssignment, Host, JobLocation

# Where Jobstats' prolog writes, so that a site which has that one needs no other.
PROLOG_DIRECTORY = "/run/gpustat"
_MAX_BYTES = 256
_OF_JOB, _OF_STEP, _STEP = "SLURM_JOB_GPUS", "SLURM_STEP_GPUS", "SLURM_STEP_ID"
_COUNT = "SLURM_GPUS_ON_NODE"
_VARIABLES = (_OF_JOB, _OF_STEP, _STEP, _COUNT, VISIBLE_DEVICES)
_MAIN_STEP = re.compile(r"/step_(?:batch|interactive)(?:/|$)")
# The batch, extern and interactive steps have ids from here up.
_SPECIAL_STEPS = 0xFFFFFFF0


def from_prolog(host: Host, rootfs: str, jobid: str | None) -> GpuAssignment | None:
    """A file for each GPU that is in use, named by its UUID, begins with the job's id."""
    directory, names = rootfs + PROLOG_DIRECTORY, set()
    try:
        listed = os.listdir(directory)
    except OSError:
        return None
    for name in layout.uuids_in(listed):
        with contextlib.suppress(OSError):  # an epilog has removed it
            file = read_untrusted(directory, name, _MAX_BYTES)
            is_named = file.content.decode(errors="replace").split()[:1] == [jobid]
            if is_named and all(host.users.is_trusted(uid, "slurm") for uid in file.owners):
                names.add(name)
    return GpuAssignment(frozenset(names), layout.RECORDED) if names else None


def from_environment(host: Host, location: JobLocation) -> GpuAssignment:
    """Slurm sets one variable for each kind of step. The other is inherited from the submitter."""
    in_main_step = {
        pid for path, pids in location.members.items() if _MAIN_STEP.match(path) for pid in pids
    }
    of_steps: set[str] = set()
    for process in location.processes:
        values = host.procfs.environment(process.pid, *_VARIABLES)
        # Only these name a MIG instance.
        uuids = layout.uuids_in([values.get(VISIBLE_DEVICES, "")])
        is_main = process.pid in in_main_step
        # srun copies the batch script's variables to all nodes, where they are the first node's.
        if _OF_JOB in values and (is_main or not _is_sruns(values.get(_STEP, ""))):
            return GpuAssignment(layout.names_in(values[_OF_JOB]) | uuids, layout.CLAIMED)
        # A step that has GPUs and does not list them is mpirun's, which gets the job's variable.
        listed = values.get(_OF_STEP, values.get(_OF_JOB) if _COUNT in values else None)
        if listed is not None and not is_main:
            of_steps |= layout.names_in(listed) | uuids
    return GpuAssignment(layout.names_in(*of_steps), layout.PARTIAL)


def _is_sruns(step: str) -> bool:
    return step.isdecimal() and len(step) <= 10 and int(step) < _SPECIAL_STEPS
