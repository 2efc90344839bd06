"""GPUs for the real nvidia-ml-py to find, through the stand-in library of nvml.c."""

import subprocess
from pathlib import Path

from tests.support.machine import GIB

MODEL = "NVIDIA H100 80GB HBM3"
# In place of a value.
LOST, REFUSED, HANG, CRASH = "!15", "!4", "hang", "crash"
UNAVAILABLE = 2**64 - 1


def build_library(directory, *flags):
    directory.mkdir(parents=True, exist_ok=True)
    source, library = Path(__file__).with_name("nvml.c"), directory / "libnvidia-ml.so.1"
    subprocess.run(["cc", "-shared", "-fPIC", "-Wall", *flags, "-o", library, source], check=True)
    return directory


class Device:
    def __init__(self, directory, handle, uuid=None):
        self._directory, self.handle, self.uuid = directory, handle, uuid

    def set(self, **values):
        """By the names in nvml.c. None makes a figure unsupported."""
        for name, value in values.items():
            path, draft = self._directory / f"{self.handle}.{name}", self._directory / "draft"
            if value is None:
                path.unlink(missing_ok=True)
            else:
                draft.write_text(str(value))
                draft.replace(path)
        return self

    def run(self, processes, busy=None, kind="compute"):
        """`processes` has each pid's bytes of GPU memory."""
        self.set(**{kind: "".join(f"{pid} {size}\n" for pid, size in processes.items())})
        return self if busy is None else self.set(busy=busy)

    def joules(self, total):
        return self.set(millijoules=round(total * 1000))

    def instance(self, index, gi=None, ci=0):
        """Its GPU keeps every figure, so that a reader which takes both counts twice."""
        self.set(mig=1)
        uuid = f"MIG-{self.handle + index:08x}-5e1f-5b7a-9c3d-00000000000{index}"
        made = Device(self._directory, self.handle + index + 1, uuid)
        made.set(handle="", uuid=uuid, name=f"{MODEL} MIG 1g.10gb", memory=f"{10 * GIB} {GIB}")
        return made.set(gi=index + 7 if gi is None else gi, ci=ci, compute="", graphics="")


class Gpus:
    """A driver on a machine, and its idle GPUs."""

    def __init__(self, machine, library, count=4):
        directory = machine.root / "nvml"
        directory.mkdir()
        machine.write({"proc/driver/nvidia/version": "NVRM version: stand-in\n"})
        self.environment = {"LD_LIBRARY_PATH": str(library), "NVML_STAND_IN": str(directory)}
        self.driver = Device(directory, 0).set(init="", count=count)
        self._devices = []
        for index in range(count):
            uuid = f"GPU-{0xB156E650 + index:08x}-1c2d-4e3f-8a9b-00000000000{index}"
            gpu = Device(directory, 100 * (index + 1), uuid).joules(5000)
            gpu.set(handle="", uuid=uuid, name=MODEL, minor=index, mig=0, busy=0)
            self._devices.append(gpu.set(memory=f"{80 * GIB} {GIB}", compute="", graphics=""))

    def __getitem__(self, index):
        return self._devices[index]


def give(machine, pid, **variables):
    """Sets a process's environment."""
    machine.write({f"proc/{pid}/environ": "".join(f"{k}={v}\0" for k, v in variables.items())})
