"""Linux's inotify, which the standard library lacks."""

from __future__ import annotations

import ctypes
import errno
import os
import struct
from typing import NamedTuple

from rusage_exporter.kernel.files import read_optional

MODIFIED = 0x2
APPEARED = 0x100 | 0x80  # made, or moved in
LEFT = 0x200 | 0x40  # removed, or moved out
OVERFLOWED = 0x4000
IS_DIRECTORY = 0x40000000

_HEADER = struct.Struct("iIII")
_BUFFER = 65536
# A queue that is refilled as fast as it is read must not keep the reader for ever.
_MAX_READS = 16
# The limit is the user's, shared with systemd and others, and each watch pins an inode.
_USER_LIMIT = "/proc/sys/fs/inotify/max_user_watches"
_LOWEST_DEFAULT_LIMIT = 8192
_MAX_WATCHES = 32768


class Event(NamedTuple):
    watch: int
    mask: int
    name: str


def fair_share() -> int:
    """How many watches one process can take and leave enough for the user's others."""
    raw = (read_optional(_USER_LIMIT) or b"").strip()
    return min(_MAX_WATCHES, (int(raw) if raw.isdigit() else _LOWEST_DEFAULT_LIMIT) // 2)


def _checked(result: int) -> int:
    if result < 0:
        number = ctypes.get_errno()
        raise OSError(number, os.strerror(number))
    return result


class Inotify:
    """The constructor and `add` raise OSError."""

    def __init__(self) -> None:
        self._libc = ctypes.CDLL(None, use_errno=True)
        if not hasattr(self._libc, "inotify_init1"):
            raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))
        self._descriptor = _checked(self._libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC))

    def fileno(self) -> int:
        return self._descriptor

    def add(self, path: str, mask: int) -> int:
        """A file that is watched already keeps its number."""
        return _checked(self._libc.inotify_add_watch(self._descriptor, os.fsencode(path), mask))

    def remove(self, watch: int) -> None:
        # It fails only where the kernel has dropped the watch along with its file.
        self._libc.inotify_rm_watch(self._descriptor, watch)

    def read(self) -> list[Event]:
        """What is queued, without waiting."""
        events = []
        for _ in range(_MAX_READS):
            try:
                raw = os.read(self._descriptor, _BUFFER)
            except BlockingIOError:
                break
            offset = 0
            while offset < len(raw):
                watch, mask, _, length = _HEADER.unpack_from(raw, offset)
                offset += _HEADER.size + length
                name = raw[offset - length : offset].rstrip(b"\0")
                events.append(Event(watch, mask, os.fsdecode(name)))
            if len(raw) < _BUFFER // 2:  # the kernel had no more, and a job may be about to go
                break
        return events

    def close(self) -> None:
        os.close(self._descriptor)
