"""User names for uids, from a name service that may hang."""

from __future__ import annotations

import contextlib
import errno
import os
import pwd
import re
import threading
import time

from rusage_exporter.background import Task, wait_for_all
from rusage_exporter.health import Reason, Source, SourceError
from rusage_exporter.kernel.files import read_bytes

_CACHE_SECONDS = 600
_MAX_NAMES = 16384
# Callers wait this long in all, in each period: many slow answers hold a scrape as one hang does.
_PATIENCE_SECONDS = 1.0
_PATIENCE_PERIOD = 10
# A look-up cannot be cancelled, so each one that hangs keeps its thread.
_MAX_LOOKUPS = 16
_LAST_CHANCE_SECONDS = 5


class Users:
    def __init__(self, rootfs: str) -> None:
        self.source = Source("users")
        self._passwd = f"{rootfs.rstrip('/')}/etc/passwd"
        # Each name and when it was found, oldest first. An old one serves while it is renewed.
        self._names: dict[int, tuple[str, float]] = {}
        self._lookups: dict[int, Task] = {}
        self._patience, self._patience_renewed = 0.0, -float("inf")
        self._lock = threading.Lock()

    def known_name(self, uid: int | None) -> str | None:
        """For labels. The uid itself where it has no name, and None until that can be told."""
        if uid is None:
            return None
        _, found_at = self._names.get(uid, ("", -float("inf")))
        if time.monotonic() - found_at > _CACHE_SECONDS:
            self._find(uid)
        with self._lock:
            return self._names[uid][0] if uid in self._names else None

    def name(self, uid: int) -> str:
        """For messages and comparisons, where the uid will do for a name that is late."""
        return self.known_name(uid) or str(uid)

    def is_trusted(self, uid: int | None, account: str) -> bool:
        """Whether a process is root's, this exporter's own user's, or the named account's."""
        return uid is not None and (uid in (0, os.getuid()) or self.name(uid) == account)

    def finish_lookups(self) -> None:
        wait_for_all(list(self._lookups.values()), _LAST_CHANCE_SECONDS)

    def _find(self, uid: int) -> None:
        if uid in self._lookups:
            self._count_late(uid)
            return
        try:
            name = self._from_host_file(uid)
        except OSError as error:
            self.source.count(SourceError.from_os_error(error, self._passwd))
            return
        if name is not None:
            self._remember(uid, name)
            return
        if len(self._lookups) < _MAX_LOOKUPS:
            lookup = self._lookups[uid] = Task("users")
            lookup.start(lambda: self._ask(uid))
            if not lookup.is_running:
                self._lookups.pop(uid, None)
            elif uid not in self._names:
                self._wait_for(lookup)
        self._count_late(uid)

    def _count_late(self, uid: int) -> None:
        if uid not in self._names:
            message = "the name service is slow to answer, so some users are not known yet"
            self.source.count(SourceError(Reason.TIMEOUT, message))

    def _wait_for(self, lookup: Task) -> None:
        began = time.monotonic()
        if began - self._patience_renewed > _PATIENCE_PERIOD:
            self._patience, self._patience_renewed = _PATIENCE_SECONDS, began
        lookup.wait(self._patience)
        self._patience -= time.monotonic() - began

    def _ask(self, uid: int) -> None:
        try:
            # A directory that is down often says "no such user", which unsays no name.
            name, _ = self._names.get(uid, (str(uid), 0))
            with contextlib.suppress(KeyError, OverflowError):
                name = pwd.getpwuid(uid).pw_name
            self._remember(uid, name)
        except OSError as error:
            self.source.count(SourceError.from_os_error(error, "the name service"))
        finally:
            del self._lookups[uid]

    def _remember(self, uid: int, name: str) -> None:
        with self._lock:
            self._names.pop(uid, None)
            self._names[uid] = (name, time.monotonic())
            if len(self._names) > _MAX_NAMES:
                del self._names[next(iter(self._names))]

    def _from_host_file(self, uid: int) -> str | None:
        """It cannot hang, and in a container the name service knows only the image's users."""
        try:
            passwd = read_bytes(self._passwd)
        except OSError as error:
            # The name service would fail too, and in a way that reads as "no such user".
            if error.errno in (errno.EMFILE, errno.ENFILE):
                raise
            return None
        if b":%d" % uid not in passwd:
            return None
        entries = re.finditer(rb"^([^:\n+#-][^:\n]*):[^:\n]*:(\d+)\b", passwd, re.MULTILINE)
        return next((e[1].decode(errors="replace") for e in entries if e[2] == b"%d" % uid), None)
