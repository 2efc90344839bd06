"""Whether this node's GPUs can be measured, and the idle ones told to their jobs."""

from __future__ import annotations

import os
import time
from collections.abc import Collection, Iterator

from rusage_exporter import nvidia
from rusage_exporter.doctor.finding import FAIL, OK, SKIP, WARN, Finding, counted, some
from rusage_exporter.doctor.survey import Survey
from rusage_exporter.health import SourceError
from rusage_exporter.kernel.files import read_optional
from rusage_exporter.node.gpus import meter
from rusage_exporter.nvidia.devices import Reading
from rusage_exporter.nvidia.driver import Driver
from rusage_exporter.schedulers.slurm.gpus import PROLOG_DIRECTORY
from rusage_exporter.settings import Settings

_DRIVER, _ASSIGNMENT = "gpu.driver", "gpu.assignment"
_REPAIR = "make nvidia-smi work for this account, in the same container if there is one"


def check(settings: Settings, survey: Survey, schedulers: Collection[str]) -> Iterator[Finding]:
    if settings.gpu != "nvidia" and not nvidia.has_driver(settings.procfs):
        return
    if settings.gpu == "none":
        yield Finding(_DRIVER, SKIP, "NVIDIA's driver is loaded, and --gpu is none")
        return
    if not nvidia.has_binding():
        status = FAIL if settings.gpu == "nvidia" else WARN
        fix = "pip install 'rusage-exporter[gpu]' and restart the exporter, or give --gpu none"
        yield Finding(_DRIVER, status, "GPUs are not measured: nvidia-ml-py is missing", fix)
        return
    driver = Driver(time.monotonic)
    try:
        reading = driver.read(meter.ONCE_SECONDS)
    except SourceError as error:
        yield Finding(_DRIVER, FAIL, f"GPUs cannot be measured: {error}", _REPAIR)
        return
    finally:
        driver.stop()
    yield _devices(reading)
    if {"slurm", "lsf"}.intersection(schedulers):
        yield _assignment(settings, survey, is_slurm="slurm" in schedulers)


def _devices(reading: Reading) -> Finding:
    devices = reading.devices
    if not devices:
        return Finding(_DRIVER, WARN, "NVML shows no GPU and no MIG instance", _REPAIR)
    instances = sum(device.mig_index is not None for device in devices)
    found = f"NVML shows {counted(len(devices) - instances, 'whole GPU')}"
    found += f" and {counted(instances, 'MIG instance')}" if instances else ""
    if reading.errors:
        return Finding(_DRIVER, WARN, f"{found}, but {some(map(str, reading.errors))}", _REPAIR)
    return Finding(_DRIVER, OK, found)


def _assignment(settings: Settings, survey: Survey, *, is_slurm: bool) -> Finding:
    if is_slurm and os.access(settings.rootfs + PROLOG_DIRECTORY, os.R_OK | os.X_OK):
        return Finding(_ASSIGNMENT, OK, f"a prolog records jobs' GPUs in {PROLOG_DIRECTORY}")
    if not is_slurm and os.path.isdir(f"{settings.cgroup_mount}/devices/lsf"):
        return Finding(_ASSIGNMENT, OK, "jobs' GPUs are read from their device cgroups")
    # Init is root's, and there even while no job is.
    if read_optional(f"{survey.host.procfs.root}/1/environ") is not None:
        return Finding(_ASSIGNMENT, OK, "jobs' GPUs are read from their environments")
    return Finding(
        _ASSIGNMENT,
        WARN,
        "this account cannot read jobs' environments, so a GPU that a job never uses goes unseen",
        ("add the prolog of docs/gpus.md, or " if is_slurm else "")
        + "give the unit the drop-in read-all.conf",
    )
