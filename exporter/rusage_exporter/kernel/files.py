"""Reading small files cheaply, and other people's files safely."""

from __future__ import annotations

import errno
import os
import resource
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

CHUNK = 4096
# Left for connections, commands and files that are opened for one read.
_RESERVED_DESCRIPTORS = 512
# An open cgroup file pins a page of kernel memory, so a huge limit is not used up.
_MAX_HELD_DESCRIPTORS = 32768


def read_bytes(path: str) -> bytes:
    """A kernel file, whole. Several times cheaper than `open()`, which builds three objects."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        return os.read(descriptor, CHUNK) + _rest(descriptor)
    finally:
        os.close(descriptor)


def read_small(path: str, directory: int | None = None) -> bytes:
    """The same, mostly in one read, for a file that is made in one piece or of short lines.

    The kernel stops before a line that does not fit, so elsewhere a short read is not the end.
    """
    descriptor = os.open(path, os.O_RDONLY, dir_fd=directory)
    try:
        content = os.read(descriptor, CHUNK)
        return content if len(content) < CHUNK // 2 else content + _rest(descriptor)
    finally:
        os.close(descriptor)


def _rest(descriptor: int) -> bytes:
    chunks = []
    while chunk := os.read(descriptor, 16 * CHUNK):
        chunks.append(chunk)
    return b"".join(chunks)


@contextmanager
def opened(directory: str) -> Iterator[int]:
    """A descriptor of it. The kernel then need not check the whole path for each name in it."""
    descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def read_optional(path: str) -> bytes | None:
    """For files that only add detail, where the cause of a failure changes nothing."""
    try:
        return read_bytes(path)
    except OSError:
        return None


class UntrustedFile(NamedTuple):
    content: bytes
    # The file's owner and those of the directories on the way: all who could have written it.
    owners: frozenset[int]


def read_untrusted(trusted_directory: str, relative_path: str, limit: int) -> UntrustedFile:
    """Read a file that a job's owner may have replaced: no links, no blocking, and a size cap."""
    descriptor = os.open(trusted_directory, os.O_PATH | os.O_DIRECTORY)
    owners = set()
    try:
        *directories, name = relative_path.split("/")
        steps = [(directory, os.O_PATH | os.O_DIRECTORY) for directory in directories]
        for step, flags in [*steps, (name, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)]:
            parent, descriptor = descriptor, os.open(step, flags | os.O_NOFOLLOW, dir_fd=descriptor)
            os.close(parent)
            status = os.fstat(descriptor)
            owners.add(status.st_uid)
        if not stat.S_ISREG(status.st_mode):
            raise OSError(errno.EINVAL, "not a regular file")
        content = os.read(descriptor, min(status.st_size, limit) + 1)
        if len(content) > limit:
            raise OSError(errno.EFBIG, f"larger than {limit} bytes")
        return UntrustedFile(content, frozenset(owners))
    finally:
        os.close(descriptor)


def raise_descriptor_limit(wanted: int) -> int:
    """As far as is wanted and allowed. Gives the limit that is now in force."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft < min(wanted, hard):
        soft = min(wanted, hard)
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
    return soft


class DescriptorBudget:
    """How many cgroup files may stay open between scrapes."""

    def __init__(self, size: int) -> None:
        self.available = self._size = size

    @classmethod
    def from_process_limit(cls) -> DescriptorBudget:
        """Raise the soft limit as far as is useful and allowed, and budget what that leaves."""
        wanted = _MAX_HELD_DESCRIPTORS + _RESERVED_DESCRIPTORS
        limit = min(wanted, raise_descriptor_limit(wanted))
        return cls(max(0, limit - _RESERVED_DESCRIPTORS))

    def take(self, count: int) -> bool:
        if count > self.available:
            return False
        self.available -= count
        return True

    def take_spare(self, count: int) -> bool:
        """For files that are held only to save time. They leave half for those that matter more."""
        return self.available - count >= self._size // 2 and self.take(count)

    def give_back(self, count: int) -> None:
        self.available += count
