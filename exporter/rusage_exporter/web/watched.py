"""A value that is made from files, and made again when one of them changes."""

from __future__ import annotations

import logging
import os
import threading
import time
from collections.abc import Callable
from typing import Generic, Optional, TypeVar

log = logging.getLogger(__name__)

# A failure may be the machine's, such as descriptors running out, and pass with no change of file.
_RETRY_SECONDS = 1.0
# File times move in ticks of the kernel, so a second write this soon may leave the same stamp.
_TICK_NANOSECONDS = 20_000_000

_T = TypeVar("_T")
_Stamp = Optional[tuple[int, ...]]
# Takes a file's path before the file is read, and gives the path back.
Watch = Callable[[str], str]


class Watched(Generic[_T]):
    """`make` gets a Watch and the present value, and raises ValueError for bad files.

    The first time, that error is raised. Later it is logged, and the last good value stays.
    """

    def __init__(self, make: Callable[[Watch, _T | None], _T]) -> None:
        self._make = make
        self._stamps: dict[str, _Stamp] = {}
        self._retry_at = 0.0
        self._lock = threading.Lock()
        self.problem: str | None = None
        self._value = make(self._watch, None)

    def get(self) -> _T:
        with self._lock:
            is_due = self.problem is not None and time.monotonic() >= self._retry_at
            if is_due or any(_stamp(path) != stamp for path, stamp in self._stamps.items()):
                self._remake()
            return self._value

    def _watch(self, path: str) -> str:
        stamp = _stamp(path)
        is_fresh = stamp is not None and abs(time.time_ns() - stamp[0]) < _TICK_NANOSECONDS
        self._stamps[path] = () if is_fresh else stamp
        return path

    def _remake(self) -> None:
        self._stamps = {}
        try:
            self._value = self._make(self._watch, self._value)
        except ValueError as error:
            if str(error) != self.problem:
                log.error("keeping the previous settings: %s", error)
            self.problem = str(error)
            self._retry_at = time.monotonic() + _RETRY_SECONDS
        else:
            if self.problem is not None:
                log.info("%s is good again", next(iter(self._stamps)))
            self.problem = None


def _stamp(path: str) -> _Stamp:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ctime_ns, status.st_mtime_ns, status.st_ino, status.st_size
