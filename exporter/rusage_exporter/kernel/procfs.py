"""Facts about processes and the machine. A process that is gone or hidden gives None."""

from __future__ import annotations

import os
import re
import socket
import time
from array import array
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import psutil

from rusage_exporter.health import Reason, Source, SourceError
from rusage_exporter.kernel.cgroup_files import UNIFIED, number
from rusage_exporter.kernel.clock import StepDetector
from rusage_exporter.kernel.files import opened, read_bytes, read_optional, read_small
from rusage_exporter.kernel.limits import MemoryBounds

# The kernel keeps this many bytes of a process's name.
NAME_LENGTH = 15
# What psutil raises for a process that is gone or off limits, or whose files are garbled.
PSUTIL_ERRORS = (psutil.Error, OSError, ValueError, LookupError)
_TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK")
_FORKED_WITHOUT_EXEC = 0x40
_BOOT_TIME_MAX_AGE = 60
_STORAGE_BYTES = re.compile(
    rb"read_bytes: ([0-9]{1,20})\nwrite_bytes: ([0-9]{1,20})$", re.MULTILINE
)
_PRIVATE_WRITABLE = re.compile(rb"^([0-9a-f]+)-([0-9a-f]+) rw.p ", re.MULTILINE)


class Process(NamedTuple):
    pid: int
    name: str
    parent: int
    session: int
    # With the pid, this names a process for good, whatever happens to the clock.
    start_ticks: int
    is_zombie: bool
    is_bare_fork: bool
    threads: int


def parse_stat(raw: bytes) -> Process:
    # The name is the owner's choice, and may hold spaces and brackets.
    head, _, tail = raw.rpartition(b") ")
    pid, _, name = head.partition(b" (")
    fields = tail.split(None, 20)
    if len(fields) < 20:
        raise ValueError(f"too few fields in {raw[:40]!r}")
    threads = int(fields[17])
    # By position, which takes half the time.
    return Process(
        int(pid),
        name.decode(errors="replace"),
        int(fields[1]),
        int(fields[3]),
        number(fields[19]),
        fields[0] in (b"Z", b"X") and threads <= 1,
        bool(int(fields[6]) & _FORKED_WITHOUT_EXEC),
        threads,
    )


def ticks_since_boot() -> int:
    """Now, on the clock of `Process.start_ticks`."""
    return int(time.clock_gettime(time.CLOCK_BOOTTIME) * _TICKS_PER_SECOND)


def first_number(raw: bytes, label: bytes) -> int | None:
    """The first number after `label` at the start of a line, as in status, meminfo or limits."""
    _, found, rest = (b"\n" + raw).partition(b"\n" + label)
    words = rest.partition(b"\n")[0].split()
    try:
        return number(words[0]) if found and words else None
    except ValueError:
        return None


def _kib_field(raw: bytes, label: bytes) -> int | None:
    value = first_number(raw, label)
    return None if value is None else value * 1024


class Memory(NamedTuple):
    anon: int | None
    shmem: int | None
    swap: int | None


class Listing(NamedTuple):
    """The entries of /proc, packed: two listings are then compared at once, and kept cheaply."""

    names: str = ""
    # An inode tells a process from an earlier holder of its pid.
    inodes: bytes = b""

    def entries(self) -> set[tuple[str, int]]:
        return set(zip(self.names.split("/"), array("Q", self.inodes)))


class Procfs:
    def __init__(self, root: str, source: Source) -> None:
        self.root = root
        self.source = source
        self._boot_time: int | None = None
        self._boot_time_read = -float("inf")
        self._clock = StepDetector()
        self._remembered: dict[int, Process | None] | None = None

    def _read(self, pid: int, name: str) -> bytes | None:
        path = f"{self.root}/{pid}/{name}"
        try:
            return read_small(path)
        except (FileNotFoundError, ProcessLookupError):
            return None
        except OSError as error:
            self.source.count(SourceError.from_os_error(error, path, name))
            return None

    def entries(self) -> list[str]:
        try:
            return os.listdir(self.root)
        except OSError as error:
            raise SourceError.from_os_error(error, self.root) from error

    def mount_options(self) -> dict[str, str]:
        """Those of the last mount there, which covers the others."""
        options, place = "", os.path.realpath(self.root)
        for line in os.fsdecode(read_optional(f"{self.root}/self/mounts") or b"").split("\n"):
            fields = line.split(" ")
            if len(fields) > 3 and fields[1:3] == [place, "proc"]:
                options = fields[3]
        return {name: value for name, _, value in (o.partition("=") for o in options.split(","))}

    def hides_processes(self) -> bool:
        """Root and the mount's group see through hidepid. Init is there on any machine."""
        if read_optional(f"{self.root}/1/stat") is not None:
            return False
        return self.mount_options().get("hidepid", "off") not in ("0", "off")

    def listing(self) -> Listing:
        try:
            # By descriptor, so that no entry's path is put together.
            with opened(self.root) as directory, os.scandir(directory) as scan:
                entries = list(scan)
                inodes = array("Q", list(map(os.DirEntry.inode, entries)))
        except OSError as error:
            raise SourceError.from_os_error(error, self.root) from error
        return Listing("/".join([entry.name for entry in entries]), inodes.tobytes())

    def exists(self, pid: int) -> bool:
        return os.path.isdir(f"{self.root}/{pid}")

    @contextmanager
    def remembering(self) -> Iterator[None]:
        """Meanwhile, no process's stat is read twice."""
        self._remembered = {}
        try:
            yield
        finally:
            self._remembered = None

    def process(self, pid: int) -> Process | None:
        # Taken once, since another thread may end `remembering` meanwhile.
        if (remembered := self._remembered) is None:
            return self._read_process(pid)
        process = remembered[pid] = remembered.get(pid) or self._read_process(pid)
        return process

    def _read_process(self, pid: int) -> Process | None:
        raw = self._read(pid, "stat")
        try:
            process = None if raw is None else parse_stat(raw)
            if process is not None and process.pid != pid:
                raise ValueError(f"it begins with pid {process.pid}")
            return process
        except ValueError as error:
            self.source.count(
                SourceError(Reason.MALFORMED, f"{self.root}/{pid}/stat: {error}", "stat")
            )
            return None

    def oldest_first(self, pids: Iterable[int]) -> list[Process]:
        found = filter(None, map(self.process, pids))
        return sorted(found, key=lambda process: (process.start_ticks, process.pid))

    def uid(self, pid: int) -> int | None:
        """The real uid, which a set-uid program does not change."""
        return first_number(self._read(pid, "status") or b"", b"Uid:")

    def memory(self, pid: int) -> Memory:
        """psutil tells these apart only through smaps, which needs privilege and is slow."""
        raw = self._read(pid, "status") or b""
        return Memory(*(_kib_field(raw, key) for key in (b"RssAnon:", b"RssShmem:", b"VmSwap:")))

    def mapped_files(self, pid: int) -> tuple[str, int] | None:
        """The process's name, and their resident bytes, whichever cgroup those are charged to."""
        raw = self._read(pid, "status") or b""
        size = _kib_field(raw, b"RssFile:")
        name = raw.partition(b"\n")[0].removeprefix(b"Name:\t")
        return None if size is None else (name.decode(errors="replace"), size)

    def arguments(self, pid: int) -> list[str]:
        raw = self._read(pid, "cmdline") or b""
        return raw.rstrip(b"\0").decode(errors="replace").split("\0")

    def environment_value(self, pid: int, name: str) -> str | None:
        return self.environment(pid, name).get(name)

    def environment(self, pid: int, *names: str) -> dict[str, str]:
        """Readable only for root and the owner, so a refusal is no error."""
        raw, values = b"\0" + (read_optional(f"{self.root}/{pid}/environ") or b""), {}
        for name in names:
            _, found, rest = raw.partition(f"\0{name}=".encode())
            if found:
                values[name] = rest.partition(b"\0")[0].decode(errors="replace")
        return values

    def storage_bytes(self, pid: int) -> tuple[int, int] | None:
        """Read and written. Only for root and the owner, so a refusal is no error."""
        try:
            found = _STORAGE_BYTES.search(read_small(f"{self.root}/{pid}/io"))
        except OSError:
            return None
        return (int(found[1]), int(found[2])) if found else None

    def cgroups(self, pid: int) -> dict[str, str]:
        """Each controller's name, and UNIFIED, to the process's path in that hierarchy."""
        paths = {}
        for line in os.fsdecode(self._read(pid, "cgroup") or b"").split("\n"):
            fields = line.split(":", 2)
            if len(fields) == 3:
                for controller in fields[1].split(","):
                    paths[controller.removeprefix("name=") or UNIFIED] = fields[2]
        return paths

    def private_mappings(self, pid: int) -> list[tuple[int, int]]:
        """The start and end of each that is writable. Raises OSError."""
        found = _PRIVATE_WRITABLE.findall(read_bytes(f"{self.root}/{pid}/maps"))
        return [(int(start, 16), int(end, 16)) for start, end in found]

    def max_descriptors(self, pid: int) -> int | None:
        return first_number(self._read(pid, "limits") or b"", b"Max open files")

    def handle(self, pid: int) -> psutil.Process:
        # psutil takes its root from this global, and from nowhere else.
        psutil.PROCFS_PATH = self.root
        return psutil.Process(pid)

    def start_time(self, process: Process) -> float | None:
        # /proc/stat is costly on a machine with many CPUs, and btime moves only with the clock.
        is_old = time.monotonic() - self._boot_time_read > _BOOT_TIME_MAX_AGE
        if self._clock.step() or is_old or self._boot_time is None:
            self._boot_time = first_number(read_optional(f"{self.root}/stat") or b"", b"btime ")
            self._boot_time_read = time.monotonic()
        if self._boot_time is None:
            return None
        return self._boot_time + process.start_ticks / _TICKS_PER_SECOND

    def machine_memory(self) -> MemoryBounds:
        raw = read_optional(f"{self.root}/meminfo") or b""
        return MemoryBounds(_kib_field(raw, b"MemTotal:"), _kib_field(raw, b"MemAvailable:"))

    def boot_id(self) -> str:
        raw = read_optional(f"{self.root}/sys/kernel/random/boot_id")
        # A copy of /proc has no boot id, and stands for a machine of its own.
        return os.path.realpath(self.root) if raw is None else raw.decode().strip()

    def machine_id(self) -> str:
        """The same for every exporter on this machine, until it reboots."""
        return f"{socket.gethostname()}/{self.boot_id()}"
