"""The thread that reads jobs between scrapes. It sleeps until the kernel has news."""

from __future__ import annotations

import contextlib
import os
import select
import threading
from collections.abc import Callable

from rusage_exporter.kernel.inotify import Inotify


class EventThread:
    def __init__(self, notifier: Inotify, work: Callable[[], float | None]) -> None:
        """`work` gives the seconds after which it is due without an event, or None for never."""
        self._notifier = notifier
        self._work = work
        self._woken, self._waker = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        self._stopping = False
        self._thread = threading.Thread(target=self._run, name="inotify", daemon=True)
        self._thread.start()

    def wake(self) -> None:
        with contextlib.suppress(BlockingIOError):  # a full pipe wakes it too
            os.write(self._waker, b".")

    def stop(self) -> None:
        self._stopping = True
        self.wake()
        self._thread.join()
        os.close(self._woken)
        os.close(self._waker)
        self._notifier.close()

    def _run(self) -> None:
        # Not select(), which fails on the high descriptors of a process that holds thousands.
        poller = select.poll()
        poller.register(self._notifier, select.POLLIN)
        poller.register(self._woken, select.POLLIN)
        while not self._stopping:
            seconds = self._work()
            ready = poller.poll(None if seconds is None else seconds * 1000)
            if any(descriptor == self._woken for descriptor, _ in ready):
                os.read(self._woken, 4096)
