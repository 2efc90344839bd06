"""User names for uids."""

from __future__ import annotations

import os
import pwd
import time

from rusage_exporter.kernel.files import read_optional

_CACHE_SECONDS = 600


class Users:
    def __init__(self, rootfs: str) -> None:
        self._rootfs = rootfs.rstrip("/")
        self._names: dict[int, str] = {}
        self._cached_at = time.monotonic()

    def name(self, uid: int) -> str:
        """The uid itself where it has no name."""
        if time.monotonic() - self._cached_at > _CACHE_SECONDS:
            self._names, self._cached_at = {}, time.monotonic()
        names = self._names
        if uid not in names:
            names[uid] = self._from_host_file(uid) or _from_name_service(uid) or str(uid)
        return names[uid]

    def is_trusted(self, uid: int | None, account: str) -> bool:
        """Whether a process is root's, this exporter's own user's, or the named account's."""
        return uid is not None and (uid in (0, os.getuid()) or self.name(uid) == account)

    def _from_host_file(self, uid: int) -> str | None:
        """In a container, the name service knows the image's users and not the host's."""
        if not self._rootfs:
            return None
        for line in (read_optional(f"{self._rootfs}/etc/passwd") or b"").splitlines():
            fields = line.split(b":")
            if len(fields) > 2 and fields[2] == b"%d" % uid:
                return fields[0].decode(errors="replace")
        return None


def _from_name_service(uid: int) -> str | None:
    try:
        return pwd.getpwuid(uid).pw_name
    except (KeyError, OverflowError):
        return None
