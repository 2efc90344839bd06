"""The jobs' GPUs, read through NVIDIA's NVML.

Every node imports this file, and only one with a driver imports the rest.
"""

import os
from functools import cache
from importlib.util import find_spec

NO_BINDING = "nvidia-ml-py is not installed; install rusage-exporter[gpu]"


def has_driver(procfs: str) -> bool:
    return os.path.exists(f"{procfs}/driver/nvidia/version")


@cache
def has_binding() -> bool:
    return find_spec("pynvml") is not None
