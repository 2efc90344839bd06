"""The demo's jobs and its leaking daemon. Each runs as a process of its own until it is killed."""

from __future__ import annotations

import os
import signal
import sys
import time

MIB = 2**20
LEAK_MIB_PER_HOUR = 48
# So that a demo which is left running does no harm.
_MOST_LEAKED_MIB = 768


def _touched(mebibytes: int) -> bytes:
    return b"x" * (mebibytes * MIB)


def job(mebibytes: int, share_of_a_cpu: float) -> None:
    os.nice(10)
    _held = _touched(mebibytes)
    while share_of_a_cpu:
        until = time.monotonic() + 0.1 * share_of_a_cpu
        while time.monotonic() < until:
            sum(range(1000))
        time.sleep(0.1 * (1 - share_of_a_cpu))
    signal.pause()


def leaking_daemon(name: str, speedup: int) -> None:
    with open("/proc/self/comm", "w") as comm:
        comm.write(name)
    leaked = []
    for _ in range(_MOST_LEAKED_MIB):
        leaked.append(_touched(1))
        time.sleep(3600 / LEAK_MIB_PER_HOUR / speedup)
    signal.pause()


if __name__ == "__main__":
    if sys.argv[1] == "job":
        job(int(sys.argv[2]), float(sys.argv[3]))
    else:
        leaking_daemon(sys.argv[2], int(sys.argv[3]))
