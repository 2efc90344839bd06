"""Threads that each repeat one action, and can be stopped together."""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Callable

log = logging.getLogger(__name__)


class Loops:
    def __init__(self) -> None:
        self._stopping = threading.Event()
        self._threads: list[threading.Thread] = []

    def repeat(
        self, action: Callable[[], None], interval: float, after: threading.Event | None = None
    ) -> threading.Event:
        """The event is set once the action has run, or never will."""
        has_run = threading.Event()

        def loop() -> None:
            if after is not None:
                after.wait()
            pause = 0.0
            while not self._stopping.wait(pause):
                started = time.monotonic()
                try:
                    action()
                except Exception:
                    log.exception("a poll failed")
                has_run.set()
                pause = max(interval / 10, started + interval - time.monotonic())
            has_run.set()

        thread = threading.Thread(target=loop, daemon=True)
        thread.start()
        self._threads.append(thread)
        return has_run

    def stop(self) -> None:
        """Returns once no action runs. New ones may then be added."""
        self._stopping.set()
        while self._threads:
            self._threads.pop().join()
        self._stopping.clear()
