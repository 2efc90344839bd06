"""Reading small files cheaply, and other people's files safely."""

from __future__ import annotations

import errno
import os
import resource
import stat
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
        chunks = [os.read(descriptor, CHUNK)]
        while chunks[-1]:
            chunks.append(os.read(descriptor, 16 * CHUNK))
        return b"".join(chunks)
    finally:
        os.close(descriptor)


def read_chunk(path: str) -> bytes:
    """The first CHUNK bytes of a file that the kernel makes in one piece."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        return os.read(descriptor, CHUNK)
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
        self.available = size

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

    def give_back(self, count: int) -> None:
        self.available += count
