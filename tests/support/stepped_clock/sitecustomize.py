"""With this folder on PYTHONPATH, a process's clocks show the time in the file $STEPPED_CLOCK.

A thread that pauses on an event sleeps until that time changes, so each of the controller's loops
runs once for each step, however loaded the machine is.
"""

import os
import subprocess  # noqa: F401  (like threading, it must bind the real clock before it is replaced)
import threading
import time

_FILE = os.environ["STEPPED_CLOCK"]
_BOOTED_AT = 1_600_000_000
_real_wait = threading.Event.wait
_thread = threading.local()


def _now():
    with open(_FILE) as file:
        return float(file.read())


def _wait(event, timeout=None):
    if timeout is None:
        return _real_wait(event)
    # Against the thread's last waking, since the step may come before it has got back here.
    woke_at = getattr(_thread, "woke_at", None) or _now()
    while timeout > 0 and _now() == woke_at and not _real_wait(event, 0.02):
        pass
    _thread.woke_at = _now()
    return event.is_set()


time.time = _now
time.monotonic = lambda: _now() - _BOOTED_AT
threading.Event.wait = _wait
