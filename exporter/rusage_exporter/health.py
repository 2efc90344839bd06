"""The state of each thing that an exporter reads, so that no failure is silent."""

from __future__ import annotations

import errno
import logging
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from enum import Enum
from typing import NamedTuple

from rusage_exporter.privacy import Private, worded
from rusage_exporter.text import printable

log = logging.getLogger(__name__)

# A cause that has stayed away for this long is news again.
_QUIET_SECONDS = 3600
# Subjects can come from outside, such as a report's names for resources.
_MAX_CAUSES = 1000


class Reason(str, Enum):
    """The `reason` label. `make reference` writes each sentence into docs/troubleshooting.md."""

    meaning: str

    def __new__(cls, label: str, meaning: str = "") -> Reason:
        reason = str.__new__(cls, label)
        reason._value_, reason.meaning = label, meaning
        return reason

    def __str__(self) -> str:
        return str(self.value)

    MISSING = ("missing", "A file, a command or a schedd that should be there is not.")
    PERMISSION = ("permission", "This account may not read a file or run a command.")
    DESCRIPTORS = ("descriptors", "No file descriptor was left. Raise `LimitNOFILE` in the unit.")
    UNREADABLE = (
        "unreadable",
        "A file or the GPU driver could not be read, for a cause that the log gives.",
    )
    VANISHED = ("vanished", "A job or process ended while it was being read. This is usual.")
    EMPTY = ("empty", "A cgroup file that should hold a figure was empty.")
    MALFORMED = ("malformed", "A file, a reply or a line of output was not in the expected form.")
    TOO_LARGE = ("too_large", "A reply, a file or a command's output was over the size limit.")
    LIMIT = (
        "limit",
        "Too many cgroups, steps or unsaved jobs, or no more watches, sockets, threads or room.",
    )
    OVERFLOW = ("overflow", "The inotify queue overflowed, so short jobs may have been missed.")
    TIMEOUT = (
        "timeout",
        "A command, a node, the name service or the GPU driver did not answer in time.",
    )
    EXIT_STATUS = ("exit_status", "A command failed, or the process that reads the GPUs crashed.")
    UNREACHABLE = (
        "unreachable",
        "A node or slurmrestd refused the connection, or its name does not resolve.",
    )
    DEADLINE = ("deadline", "The poll ended before a node was asked. Raise `--poll.timeout`.")
    NO_TARGETS = (
        "no_targets",
        "No node is known. Check the scheduler's commands, or give `--node.target`.",
    )
    HTTP_STATUS = ("http_status", "A node or slurmrestd answered with an HTTP error.")
    TLS = ("tls", "TLS to a node failed. Check `--node.http.config.file`.")
    HANDSHAKE = ("handshake", "A client's TLS handshake with this exporter failed.")
    FORBIDDEN = ("forbidden", "A client's certificate is not in `client_allowed_sans`.")
    UNAUTHORIZED = (
        "unauthorized",
        "A client gave a wrong password, or slurmrestd rejected the token.",
    )
    REFUSED = ("refused", "slurmrestd reported an error. Its token may be wrong, or a daemon down.")
    API_VERSION = ("api_version", "slurmrestd has no API version in common with this release.")
    NEWER_FORMAT = (
        "newer_format",
        "A node's reply or the state file is from a later release. Upgrade this exporter.",
    )
    UNKNOWN_RESOURCE = (
        "unknown_resource",
        "A report names a resource that nothing maps. Add `--reports.resource`.",
    )
    UNKNOWN_HOST = (
        "unknown_host",
        "slurmctld runs here, under a host name that is none of the cluster's controllers.",
    )
    STEPPED = ("stepped", "A node's clock was set by 2 s or more.")
    CLOCK_STEP = ("clock_step", "The controller exporter's clock was set by 5 s or more.")
    CLOCK_SKEW = (
        "clock_skew",
        "A node's clock is over 10 s from the controller exporter's. Check NTP.",
    )
    LOCKED = ("locked", "Another controller exporter is using the state directory.")
    UNWRITABLE = (
        "unwritable",
        "The state directory cannot be written. Check its owner and its free space.",
    )
    DAMAGED = ("damaged", "The state file was damaged. It was set aside, and a new one begun.")
    INTERNAL = (
        "internal",
        "A fault in the exporter. `--log.level=debug` prints the traceback; please report it.",
    )


_ERRNO_REASONS = {
    errno.ENOENT: Reason.MISSING,
    errno.EACCES: Reason.PERMISSION,
    errno.EPERM: Reason.PERMISSION,
    errno.ENODEV: Reason.VANISHED,
    errno.ESRCH: Reason.VANISHED,
    errno.EMFILE: Reason.DESCRIPTORS,
    errno.ENFILE: Reason.DESCRIPTORS,
}


class SourceError(Exception):
    """Something could not be read.

    `subject` tells apart causes that share a reason, such as a file's name; it must not vary with
    the job or the node. `excerpt` is the text that could not be read. It may name users, so it is
    in `text` and not in `str(error)`.
    """

    def __init__(self, reason: Reason, message: str, subject: str = "", excerpt: str = "") -> None:
        super().__init__(message)
        self.reason = reason
        self.subject = subject
        self.excerpt = excerpt

    @property
    def text(self) -> Private:
        return Private(f"{self}: {self.excerpt}" if self.excerpt else str(self), str(self))

    def after(self, words: str) -> Private:
        return worded(lambda show: words + show(self.text))

    def stripped(self) -> SourceError:
        """A copy that is fit to be kept: a traceback holds on to all that was being read."""
        return SourceError(self.reason, str(self), self.subject, self.excerpt)

    def of(self, origin: object, subject: str) -> SourceError:
        """The same, with the name of the one among many that failed."""
        return SourceError(self.reason, f"{origin}: {self}", subject, self.excerpt)

    @classmethod
    def from_os_error(cls, error: OSError, path: str, subject: str = "") -> SourceError:
        reason = _ERRNO_REASONS.get(error.errno or 0, Reason.UNREADABLE)
        return cls(reason, f"{path}: {error.strerror or error}", subject)

    @classmethod
    def from_fault(cls, error: Exception) -> SourceError:
        """For an exception that nothing expected, which is a fault of the exporter's own."""
        return cls(Reason.INTERNAL, type(error).__name__, type(error).__name__, excerpt=str(error))


class SourceState(NamedTuple):
    up: bool | None
    duration: float | None
    last_success: float | None
    errors: dict[Reason, int]


class Source:
    """Counts every error, and logs each cause once for as long as it lasts."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.up: bool | None = None
        self._duration: float | None = None
        self._last_success: float | None = None
        self._errors: Counter[Reason] = Counter()
        self._last_seen: dict[tuple[str, str], float] = {}
        self._lock = threading.Lock()

    def count(self, error: SourceError) -> None:
        """Note an error that costs one value and leaves the source up."""
        self._count(error, begins_outage=False)

    def count_fault(self, error: Exception) -> None:
        """The same for an exception that nothing expected."""
        log.debug("%s failed", self.name, exc_info=error)
        self.count(SourceError.from_fault(error))

    @contextmanager
    def contained(self) -> Iterator[None]:
        """For the work on one job. A fault in it is counted, and costs no other job."""
        try:
            yield
        except Exception as error:
            self.count_fault(error)

    def _count(self, error: SourceError, *, begins_outage: bool) -> None:
        """An outage is always news, or the log would end on an earlier recovery."""
        cause, now = (error.reason, error.subject), time.monotonic()
        with self._lock:
            self._errors[error.reason] += 1
            previous = self._last_seen.pop(cause, None)
            self._last_seen[cause] = now
            if len(self._last_seen) > _MAX_CAUSES:
                del self._last_seen[next(iter(self._last_seen))]
        if begins_outage or previous is None or now - previous > _QUIET_SECONDS:
            # Jobs end all the time, also while they are being read.
            is_routine = error.reason == Reason.VANISHED and not begins_outage
            level = logging.DEBUG if is_routine else logging.WARNING
            message = worded(lambda show: printable(show(error.text)))
            log.log(level, "%s: %s: %s", self.name, error.reason, message)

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
