"""What a scan found, and the files in which `heap-scan` leaves it for the exporters."""

from __future__ import annotations

import json
import os
import re
import tempfile
from enum import Enum
from pathlib import Path
from typing import Any, NamedTuple

from rusage_exporter.health import Reason, SourceError
from rusage_exporter.kernel.files import read_untrusted
from rusage_exporter.kernel.procfs import Procfs

SCANNED_DAEMONS = ("slurmctld", "slurmdbd", "slurmd", "slurmrestd")
_FILE_NAME = re.compile(r"heap-([0-9]+)\.json")
_MAX_FILE_BYTES = 2**20
# Lost strings can come in thousands of sizes.
_KINDS_IN_FILE = 100


class Obstacle(Enum):
    """Why there are no figures, and what to do. Fixed text, so that no memory gets into it."""

    PERMISSION = (
        "this account may not read its memory",
        "use rusage-heap-scan.service, or run as root",
    )
    SWAPPED = (
        "some of its memory is swapped out, and reading that would swap it in",
        "set MemorySwapMax=0 in the daemon's unit, and restart it when convenient",
    )
    NO_HEADERS = (
        "its memory has no block headers of Slurm's",
        "scan only Slurm's daemons, on 64-bit little-endian machines",
    )
    ALLOCATOR = (
        "it uses another allocator than glibc's",
        "start it without jemalloc or tcmalloc, or do without the scan",
    )
    ENDED = ("it ended or began anew during the scan", "wait for the next scan")
    UNREADABLE = (
        "the kernel does not offer /proc/PID/mem and /proc/PID/pagemap for it",
        "scan on the host, outside any sandbox",
    )

    def __init__(self, cause: str, fix: str) -> None:
        self.cause, self.fix = cause, fix


class ScanError(Exception):
    def __init__(self, obstacle: Obstacle) -> None:
        super().__init__(obstacle.cause)
        self.obstacle = obstacle


class Lost(NamedTuple):
    size: int
    blocks: int
    type: str | None

    @property
    def bytes(self) -> int:
        return self.size * self.blocks


class Figures(NamedTuple):
    # All that is allocated, which includes what is lost.
    live_bytes: int
    lost_bytes: int
    # Most bytes first.
    lost: tuple[Lost, ...]
    # Above 1, the figures are estimates from that sample.
    one_in: int


class Result(NamedTuple):
    daemon: str
    pid: int
    timestamp: float
    outcome: Figures | Obstacle

    def as_json(self, kinds: int | None = None) -> dict[str, Any]:
        head = {"daemon": self.daemon, "pid": self.pid, "timestamp_seconds": self.timestamp}
        if isinstance(self.outcome, Obstacle):
            return {**head, "reason": self.outcome.name.lower(), "error": self.outcome.cause}
        return {
            **head,
            "live_bytes": self.outcome.live_bytes,
            "lost_bytes": self.outcome.lost_bytes,
            "sampled_one_in": self.outcome.one_in,
            "lost": [
                {key: value for key, value in each._asdict().items() if value is not None}
                for each in self.outcome.lost[:kinds]
            ],
        }

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Result:
        head = str(fields["daemon"]), int(fields["pid"]), float(fields["timestamp_seconds"])
        if "reason" in fields:
            return cls(*head, Obstacle[str(fields["reason"]).upper()])
        lost = tuple(
            Lost(int(each["size"]), _count(each["blocks"]), str(each.get("type", "")) or None)
            for each in fields["lost"]
        )
        live_bytes, lost_bytes = _count(fields["live_bytes"]), _count(fields["lost_bytes"])
        return cls(*head, Figures(live_bytes, lost_bytes, lost, int(fields["sampled_one_in"])))


def _count(value: Any) -> int:
    """One that is too large for a sample would fail the exporter's whole page."""
    return int(float(value))


class ResultDirectory:
    """A file for each process, with the boot and the tick at which its scan began."""

    def __init__(self, path: str, procfs: Procfs) -> None:
        self.path, self._procfs = path, procfs

    def write(self, result: Result, began_ticks: int) -> None:
        fields = {
            **result.as_json(_KINDS_IN_FILE),
            "boot_id": self._procfs.boot_id(),
            "began_ticks": began_ticks,
        }
        descriptor, temporary = tempfile.mkstemp(dir=self.path, prefix=".heap-")
        try:
            with open(descriptor, "w", encoding="utf-8") as file:
                # The exporters have another account, and nothing here is secret.
                os.fchmod(descriptor, 0o644)
                json.dump(fields, file)
            os.replace(temporary, f"{self.path}/heap-{result.pid}.json")
        finally:
            Path(temporary).unlink(missing_ok=True)

    def remove_ended(self) -> None:
        for path in Path(self.path).iterdir():
            if (match := _FILE_NAME.fullmatch(path.name)) and not self._procfs.exists(
                int(match[1])
            ):
                path.unlink(missing_ok=True)

    def read(self, pid: int, since_ticks: int) -> Result | None:
        """The last scan, if it began after the program that now has this pid did."""
        name = f"heap-{pid}.json"
        try:
            fields = json.loads(read_untrusted(self.path, name, _MAX_FILE_BYTES).content)
            if fields["boot_id"] != self._procfs.boot_id() or fields["began_ticks"] < since_ticks:
                return None
            return Result.from_json(fields)
        except FileNotFoundError:
            return None
        except OSError as error:
            raise SourceError.from_os_error(error, f"{self.path}/{name}", "heap") from error
        except (ValueError, LookupError, TypeError, OverflowError, RecursionError) as error:
            message = f"{self.path}/{name} is not a result of heap-scan"
            raise SourceError(Reason.MALFORMED, message, "heap") from error
