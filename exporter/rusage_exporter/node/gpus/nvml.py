"""The calls to NVML. They run only in the helper process."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import pynvml

from rusage_exporter.health import Reason, SourceError
from rusage_exporter.node.gpus.devices import Device, GpuProcess, GpuReading

# A newer binding calls by a plain name what an older driver has only with a version.
_NO_SUCH_FUNCTION = (
    pynvml.NVMLError_FunctionNotFound,
    getattr(pynvml, "NVMLLibraryMismatchError", pynvml.NVMLError_FunctionNotFound),
)
# This model, driver or binding has no such figure, or an instance's slot is empty.
_NOT_HERE = (*_NO_SUCH_FUNCTION, pynvml.NVMLError_NotSupported, pynvml.NVMLError_NotFound)
_REASONS = {
    pynvml.NVML_ERROR_LIBRARY_NOT_FOUND: Reason.MISSING,
    pynvml.NVML_ERROR_DRIVER_NOT_LOADED: Reason.MISSING,
    pynvml.NVML_ERROR_NO_PERMISSION: Reason.PERMISSION,
    pynvml.NVML_ERROR_TIMEOUT: Reason.TIMEOUT,
}
# NVML wants two samples of its performance counters to be over 0.1 s apart.
_MIN_SAMPLE_SECONDS = 0.2


def _error(call: str, cause: Any) -> SourceError:
    return SourceError(_REASONS.get(cause.value, Reason.UNREADABLE), f"{call}: {cause}", call)


def _text(value: str | bytes | None) -> str | None:
    """Bindings before 11.515 give bytes."""
    return value.decode(errors="replace") if isinstance(value, bytes) else value


class Nvml:
    def __init__(self) -> None:
        try:
            pynvml.nvmlInit()
        except pynvml.NVMLError as error:
            raise _error("nvmlInit", error) from error
        self._errors: list[SourceError] = []
        self._activity = _InstanceActivity(self._ask)

    def read(self) -> GpuReading:
        """Everything is looked up anew, since instances are made and removed between jobs."""
        self._errors = []
        count = self._ask("nvmlDeviceGetCount")
        devices: list[Device] = []
        has_mig = False
        for ordinal in range(count or 0):
            handle = self._ask("nvmlDeviceGetHandleByIndex", ordinal)
            gpu = None if handle is None else self._identify(handle, ordinal)
            if gpu is None:
                continue
            mode = self._ask("nvmlDeviceGetMigMode", handle)
            if mode and mode[0] == pynvml.NVML_DEVICE_MIG_ENABLE:
                has_mig = True
                devices += self._instances(handle, gpu)
            else:
                energy = self._ask("nvmlDeviceGetTotalEnergyConsumption", handle)
                devices.append(self._measure(handle, gpu._replace(energy=energy and energy / 1000)))
        self._activity.keep_only({device.uuid for device in devices})
        if self._errors and not devices:
            raise self._errors[0]
        return GpuReading(devices, has_mig, self._errors)

    def _ask(self, call: str, *arguments: object, versions: tuple[str, ...] = ("",)) -> Any:
        """None for a figure that is not to be had. Only a fault is noted as an error."""
        for function in filter(None, (getattr(pynvml, call + v, None) for v in versions)):
            try:
                return function(*arguments)
            except _NO_SUCH_FUNCTION:
                continue
            except _NOT_HERE:
                break
            except pynvml.NVMLError as error:
                self._errors.append(_error(call, error))
                break
        return None

    def _identify(self, handle: object, ordinal: int) -> Device | None:
        uuid = _text(self._ask("nvmlDeviceGetUUID", handle))
        if not uuid:
            return None
        minor = self._ask("nvmlDeviceGetMinorNumber", handle)
        model = _text(self._ask("nvmlDeviceGetName", handle))
        return Device(uuid, ordinal, minor, model, None, None, None, None, None)

    def _measure(self, handle: object, device: Device) -> Device:
        memory = self._ask("nvmlDeviceGetMemoryInfo", handle)
        is_whole = device.mig_index is None
        rates = self._ask("nvmlDeviceGetUtilizationRates", handle) if is_whole else None
        return device._replace(
            memory_total=None if memory is None else memory.total,
            memory_used=None if memory is None else memory.used,
            utilization=None if rates is None or rates.gpu > 100 else rates.gpu / 100,
            processes=self._processes(handle),
        )

    def _processes(self, handle: object) -> list[GpuProcess] | None:
        """A process that both computes and draws is in two lists, with all its memory in each."""
        found: dict[int, GpuProcess] = {}
        earlier_errors = len(self._errors)
        for kind in ("Compute", "MPSCompute", "Graphics"):
            call = f"nvmlDeviceGet{kind}RunningProcesses"
            listed = self._ask(call, handle, versions=("", "_v2"))
            # A driver may lack the other two lists, but one that fails could have had anyone.
            if listed is None and (kind == "Compute" or len(self._errors) > earlier_errors):
                return None
            for each in listed or ():
                process = GpuProcess(each.pid, each.usedGpuMemory, computes=kind != "Graphics")
                found.setdefault(each.pid, process)
        return list(found.values())

    def _instances(self, parent: object, gpu: Device) -> Iterator[Device]:
        """The GPU's own handle sums them up, and its energy is no one instance's."""
        instances = []
        for index in range(self._ask("nvmlDeviceGetMaxMigDeviceCount", parent) or 0):
            handle = self._ask("nvmlDeviceGetMigDeviceHandleByIndex", parent, index)
            if handle is None:
                continue
            gpu_instance = self._ask("nvmlDeviceGetGpuInstanceId", handle)
            compute_instance = self._ask("nvmlDeviceGetComputeInstanceId", handle)
            uuid = _text(self._ask("nvmlDeviceGetUUID", handle))
            if uuid:
                device = gpu._replace(
                    uuid=uuid,
                    model=_text(self._ask("nvmlDeviceGetName", handle)) or gpu.model,
                    mig_index=index,
                    gpu_instance=gpu_instance,
                    legacy_name=f"MIG-{gpu.uuid}/{gpu_instance}/{compute_instance}",
                )
                instances.append(self._measure(handle, device))
        support = self._ask("nvmlGpmQueryDeviceSupport", parent)
        sharing = Counter(device.gpu_instance for device in instances)
        for device in instances:
            # The counters are a GPU instance's, however many compute instances divide it.
            is_alone = device.gpu_instance is not None and sharing[device.gpu_instance] == 1
            if support and support.isSupportedDevice and is_alone:
                yield device._replace(utilization=self._activity.read(parent, device))
            else:
                yield device


class _InstanceActivity:
    """From Hopper on, performance counters (GPM) say how busy a MIG instance was."""

    def __init__(self, ask: Callable[..., Any]) -> None:
        self._ask = ask
        # By UUID: the last sample, when it was taken, and the figure that it gave.
        self._last: dict[str, tuple[object, float, float | None]] = {}

    def read(self, parent: object, device: Device) -> float | None:
        """Since the last reading, so the first has no figure."""
        earlier, taken_at, busy = self._last.get(device.uuid, (None, 0.0, None))
        if earlier is not None and time.monotonic() - taken_at < _MIN_SAMPLE_SECONDS:
            return busy
        sample = self._ask("nvmlGpmSampleAlloc")
        if sample is None:
            return None
        if self._ask("nvmlGpmMigSampleGet", parent, device.gpu_instance, sample) is None:
            self._ask("nvmlGpmSampleFree", sample)
            return None
        if earlier is not None:
            busy = self._between(earlier, sample)
            self._ask("nvmlGpmSampleFree", earlier)
        self._last[device.uuid] = (sample, time.monotonic(), busy)
        return busy

    def keep_only(self, uuids: set[str]) -> None:
        for uuid in self._last.keys() - uuids:
            self._ask("nvmlGpmSampleFree", self._last.pop(uuid)[0])

    def _between(self, earlier: object, later: object) -> float | None:
        query = pynvml.c_nvmlGpmMetricsGet_t()
        query.version, query.numMetrics = pynvml.NVML_GPM_METRICS_GET_VERSION, 1
        query.sample1, query.sample2 = earlier, later
        metric = query.metrics[0]
        metric.metricId = pynvml.NVML_GPM_METRIC_GRAPHICS_UTIL
        answered = self._ask("nvmlGpmMetricsGet", query) is not None
        # NaN fails the comparison too.
        is_figure = answered and metric.nvmlReturn == pynvml.NVML_SUCCESS and metric.value >= 0
        return min(1.0, float(metric.value) / 100) if is_figure else None
