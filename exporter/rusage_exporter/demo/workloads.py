"""The demo's jobs and its leaking daemon. Each runs as a process of its own until it is killed."""

from __future__ import annotations

import os
import signal
import sys
import time

MIB = 2**20
LEAK_MIB_PER_HOUR = 48
# As the admin of a leaking daemon does. It also bounds a demo that is left running.
HOURS_BETWEEN_RESTARTS = 6
_DAEMON_START_MIB = 64
_TICK_SECONDS = 0.1


def _touched(mebibytes: int) -> bytes:
    return b"x" * (mebibytes * MIB)


def job(mebibytes: int, busy_share: float, hour: float) -> None:
    """Computes for that share of every hour, and rests for the remainder."""
    os.nice(10)
    _held = _touched(mebibytes)
    while busy_share:
        if time.monotonic() % hour < busy_share * hour:
            sum(range(1000))
        else:
            time.sleep(hour - time.monotonic() % hour)
    signal.pause()


def _leak(name: str, hour: float, supervisor: int) -> None:
    born, held = time.monotonic(), [_touched(_DAEMON_START_MIB)]
    with open("/proc/self/comm", "w") as comm:
        comm.write(name)
    # By the clock, so that a busy machine does not slow the leak.
    while (hours := (time.monotonic() - born) / hour) < HOURS_BETWEEN_RESTARTS:
        if os.getppid() != supervisor:
            return
        while len(held) <= hours * LEAK_MIB_PER_HOUR:
            held.append(_touched(1))
        time.sleep(_TICK_SECONDS)


def supervise_daemon(name: str, hour: float) -> None:
    """Forked, since starting Python takes long enough here for the daemon to count as down."""
    import multiprocessing

    # An orderly exit takes the daemon along.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    forks = multiprocessing.get_context("fork")
    while True:
        life = forks.Process(target=_leak, args=(name, hour, os.getpid()), daemon=True)
        life.start()
        life.join()
        if life.exitcode:
            sys.exit(f"{name} exited with {life.exitcode}")


if __name__ == "__main__":
    seconds_in_an_hour = 3600 / int(sys.argv[1])
    if sys.argv[2] == "job":
        job(int(sys.argv[3]), float(sys.argv[4]), seconds_in_an_hour)
    else:
        supervise_daemon(sys.argv[3], seconds_in_an_hour)
