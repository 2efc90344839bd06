"""One reading of a machine's GPUs, and the line of JSON that carries it between two processes."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import NamedTuple

from rusage_exporter.health import Reason, SourceError


class GpuProcess(NamedTuple):
    pid: int
    memory: int | None
    # False for one that only draws, as the display server does on every GPU of a workstation.
    computes: bool


class Device(NamedTuple):
    """A whole GPU or one MIG instance. A GPU that is split is no device: its instances are."""

    uuid: str
    # NVML's index, as nvidia-smi shows it, and the N of /dev/nvidiaN. An instance has its GPU's.
    ordinal: int
    minor: int | None
    model: str | None
    memory_total: int | None
    memory_used: int | None
    utilization: float | None
    # Joules since the driver was loaded.
    energy: float | None
    processes: Sequence[GpuProcess] | None
    # Only of an instance: its place among its GPU's, its GPU instance's id, and the name that it
    # had before driver 470, MIG-GPU-UUID/GI/CI.
    mig_index: int | None = None
    gpu_instance: int | None = None
    legacy_name: str | None = None

    @property
    def label(self) -> str:
        return str(self.ordinal) if self.mig_index is None else f"{self.ordinal}/{self.mig_index}"


class GpuReading(NamedTuple):
    devices: Sequence[Device]
    # Whether MIG is on for any GPU, even one that has no instance.
    has_mig: bool
    # Each cost one figure or one GPU.
    errors: Sequence[SourceError]


def encode(outcome: GpuReading | SourceError) -> bytes:
    def fields(error: SourceError) -> tuple[str, ...]:
        return error.reason, str(error), error.subject, error.excerpt

    body: dict[str, object]
    if isinstance(outcome, SourceError):
        body = {"failure": fields(outcome)}
    else:
        body = {**outcome._asdict(), "errors": [fields(error) for error in outcome.errors]}
    return json.dumps(body).encode() + b"\n"


def _error(reason: str, *rest: str) -> SourceError:
    return SourceError(Reason(reason), *rest)


def decode(line: bytes) -> GpuReading:
    """Raises the SourceError that the line carries."""
    body = json.loads(line)
    if "failure" in body:
        raise _error(*body["failure"])
    devices = []
    for fields in body["devices"]:
        device = Device(*fields)
        processes = device.processes and [GpuProcess(*each) for each in device.processes]
        devices.append(device._replace(processes=processes))
    return GpuReading(devices, body["has_mig"], [_error(*each) for each in body["errors"]])
