"""The state of each thing that an exporter reads, so that no failure is silent."""

from __future__ import annotations

import errno
import logging
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

log = logging.getLogger(__name__)

VANISHED = "vanished"
# A cause that has stayed away for this long is news again.
_QUIET_SECONDS = 3600
# Subjects can come from outside, such as a report's names for resources.
_MOST_CAUSES = 1000
_ERRNO_REASONS = {
    errno.ENOENT: "missing",
    errno.EACCES: "permission",
    errno.EPERM: "permission",
    errno.ENODEV: VANISHED,
    errno.ESRCH: VANISHED,
    errno.EMFILE: "descriptors",
    errno.ENFILE: "descriptors",
}


class SourceError(Exception):
    """Something could not be read.

    `reason` becomes a label, so it comes from a small fixed set. `subject` tells apart causes
    that share a reason, such as a file's name; it must not vary with the job or the node.
    `excerpt` is the text that could not be read, which may name users.
    """

    def __init__(self, reason: str, message: str, subject: str = "", excerpt: str = "") -> None:
        super().__init__(f"{message}: {excerpt}" if excerpt else message)
        self.reason = reason
        self.subject = subject
        self.without_excerpt = message
        self.excerpt = excerpt

    def shown(self, *, hide_users: bool) -> str:
        return self.without_excerpt if hide_users else str(self)

    def stripped(self) -> SourceError:
        """A copy that is fit to be kept: a traceback holds on to all that was being read."""
        return SourceError(self.reason, self.without_excerpt, self.subject, self.excerpt)

    @classmethod
    def from_os_error(cls, error: OSError, path: str, subject: str = "") -> SourceError:
        reason = _ERRNO_REASONS.get(error.errno or 0, "unreadable")
        return cls(reason, f"{path}: {error.strerror or error}", subject)

    @classmethod
    def from_fault(cls, error: Exception) -> SourceError:
        """For an exception that nothing expected, which is a fault of the exporter's own."""
        return cls("internal", type(error).__name__, type(error).__name__, excerpt=str(error))


class SourceState(NamedTuple):
    up: bool | None
    duration: float | None
    last_success: float | None
    errors: dict[str, int]


class Source:
    """Counts every error, and logs each cause once for as long as it lasts."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.hide_users = False
        self.up: bool | None = None
        self._duration: float | None = None
        self._last_success: float | None = None
        self._errors: Counter[str] = Counter()
        self._last_seen: dict[tuple[str, str], float] = {}
        self._lock = threading.Lock()

    def count(self, error: SourceError) -> None:
        """Note an error that costs one value and leaves the source up."""
        self._count(error, begins_outage=False)

    def _count(self, error: SourceError, *, begins_outage: bool) -> None:
        """An outage is always news, or the log would end on an earlier recovery."""
        cause, now = (error.reason, error.subject), time.monotonic()
        with self._lock:
            self._errors[error.reason] += 1
            previous = self._last_seen.pop(cause, None)
            self._last_seen[cause] = now
            if len(self._last_seen) > _MOST_CAUSES:
                del self._last_seen[next(iter(self._last_seen))]
        if begins_outage or previous is None or now - previous > _QUIET_SECONDS:
            # Jobs end all the time, also while they are being read.
            is_routine = error.reason == VANISHED and not begins_outage
            level = logging.DEBUG if is_routine else logging.WARNING
            message = error.shown(hide_users=self.hide_users)
            log.log(level, "%s: %s: %s", self.name, error.reason, _printable(message))

    @contextmanager
    def attempt(self) -> Iterator[None]:
        """Time one reading. Any exception in it marks the source down and goes no further."""
        started = time.monotonic()
        try:
            yield
        except SourceError as error:
            self._count(error, begins_outage=self.up is not False)
            self._finish(started, up=False)
        except Exception as error:
            log.debug("%s failed", self.name, exc_info=True)
            self._count(SourceError.from_fault(error), begins_outage=self.up is not False)
            self._finish(started, up=False)
        else:
            self._finish(started, up=True)

    def _finish(self, started: float, *, up: bool) -> None:
        if up and self.up is False:
            log.info("%s: recovered", self.name)
        with self._lock:
            self.up = up
            self._duration = time.monotonic() - started
            if up:
                self._last_success = time.time()

    def state(self) -> SourceState:
        with self._lock:
            return SourceState(self.up, self._duration, self._last_success, dict(self._errors))


def _printable(message: str) -> str:
    """Other people's text must not forge a line of the log, or steer a terminal."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in message)
