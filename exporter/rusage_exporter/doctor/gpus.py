"""Whether this node's GPUs can be measured, and the idle ones told to their jobs."""

from __future__ import annotations

import time
from collections.abc import Collection, Iterator

from rusage_exporter.config.settings import Settings
from rusage_exporter.doctor.survey import Survey
from rusage_exporter.finding import FAIL, OK, SKIP, WARN, Finding
from rusage_exporter.health import SourceError
from rusage_exporter.kernel.files import read_optional
from rusage_exporter.node import gpus
from rusage_exporter.node.gpus import meter
from rusage_exporter.node.gpus.devices import GpuReading
from rusage_exporter.node.gpus.driver import Driver
from rusage_exporter.privacy import worded
from rusage_exporter.schedulers.layout import JobLayout
from rusage_exporter.text import counted, some

_DRIVER, _ASSIGNMENT = "gpu.driver", "gpu.assignment"
_REPAIR = "make nvidia-smi work for this account, in the same container if there is one"


def check(settings: Settings, survey: Survey, schedulers: Collection[str]) -> Iterator[Finding]:
    if settings.gpu != "nvidia" and not gpus.has_driver(settings.procfs):
        return
    if settings.gpu == "none":
        yield Finding(_DRIVER, SKIP, "NVIDIA's driver is loaded, and --gpu is none")
        return
    if not gpus.has_binding():
        status = FAIL if settings.gpu == "nvidia" else WARN
        fix = "pip install 'rusage-exporter[gpu]' and restart the exporter, or give --gpu none"
        yield Finding(_DRIVER, status, "GPUs are not measured: nvidia-ml-py is missing", fix)
        return
    driver = Driver(time.monotonic)
    try:
        reading = driver.read(meter.ONCE_SECONDS)
    except SourceError as error:
        yield Finding(_DRIVER, FAIL, error.after("GPUs cannot be measured: "), _REPAIR)
        return
    finally:
        driver.stop()
    yield _devices(reading)
    here = (layout for layout in survey.layouts if layout.scheduler in schedulers)
    if layout := next((layout for layout in here if layout.gpu_remedy), None):
        yield _assignment(survey, layout)


def _devices(reading: GpuReading) -> Finding:
    devices = reading.devices
    if not devices:
        return Finding(_DRIVER, WARN, "NVML shows no GPU and no MIG instance", _REPAIR)
    instances = sum(device.mig_index is not None for device in devices)
    found = f"NVML shows {counted(len(devices) - instances, 'whole GPU')}"
    found += f" and {counted(instances, 'MIG instance')}" if instances else ""
    if reading.errors:
        causes = worded(lambda show: f"{found}, but {some(show(e.text) for e in reading.errors)}")
        return Finding(_DRIVER, WARN, causes, _REPAIR)
    return Finding(_DRIVER, OK, found)


def _assignment(survey: Survey, layout: JobLayout) -> Finding:
    if record := layout.gpu_record():
        return Finding(_ASSIGNMENT, OK, f"jobs' GPUs are read from {record}")
    # Init is root's, and there even while no job is.
    if read_optional(f"{survey.host.procfs.root}/1/environ") is not None:
        return Finding(_ASSIGNMENT, OK, "jobs' GPUs are read from their environments")
    return Finding(
        _ASSIGNMENT,
        WARN,
        "this account cannot read jobs' environments, so a GPU that a job never uses goes unseen",
        f"{layout.gpu_remedy}, or give the unit the drop-in read-all.conf",
    )
