"""The helper process: answers each line on its standard input with one reading."""

from __future__ import annotations

import os
import sys

from rusage_exporter.health import SourceError
from rusage_exporter.nvidia import NO_BINDING, devices


def main() -> None:
    # Whatever the library prints must not end up in an answer.
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    try:
        from rusage_exporter.nvidia.nvml import Nvml

        nvml = Nvml()
        for _ in sys.stdin.buffer:
            answers.write(devices.encode(nvml.read()))
            answers.flush()
        return
    except ModuleNotFoundError:
        failure = SourceError("missing", NO_BINDING)
    except SourceError as error:
        failure = error
    except Exception as error:
        failure = SourceError.from_fault(error)
    answers.write(devices.encode(failure))
    answers.flush()
