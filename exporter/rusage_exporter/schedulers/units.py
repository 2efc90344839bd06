"""Jobs that are systemd units, for schedulers that have no other trace on the node."""

from __future__ import annotations

import re

from rusage_exporter.config.values import JOBID
from rusage_exporter.kernel import limits
from rusage_exporter.kernel.files import read_optional
from rusage_exporter.schedulers.layout import Host, Identity, JobLayout, JobLocation

_UNIT_DIRECTORIES = ("run/systemd/transient", "etc/systemd/system", "usr/lib/systemd/system")
_USER_SETTING = re.compile(rb"^User=(\S+)$", re.MULTILINE)


def _literal(text: str) -> str:
    return ".*?".join(map(re.escape, text.split("*")))


class UnitLayout(JobLayout):
    remedy = "set MemoryAccounting=yes and CPUAccounting=yes, and no DisableControllers= above it"

    def __init__(self, scheduler: str, pattern: str, host: Host, rootfs: str) -> None:
        self.scheduler = scheduler
        self.naming_remedy = f"check the pattern of --unit {scheduler}"
        before, _, after = pattern.partition(JOBID)
        self._pattern = re.compile(f"{_literal(before)}(.+?){_literal(after)}", re.DOTALL)
        self._host = host
        self._rootfs = rootfs

    def is_job(self, path: str) -> bool:
        return self._pattern.fullmatch(path.rpartition("/")[2]) is not None

    def identify(self, location: JobLocation) -> Identity:
        match = self._pattern.fullmatch(location.name)
        configured = self._configured_user(location.name)
        if configured is None:
            uid = self._running_uid(location)
        else:
            uid = int(configured) if configured.isascii() and configured.isdigit() else None
        return Identity(
            jobid=match[1] if match else None,
            user=configured if uid is None else self._host.users.known_name(uid),
            uid=uid,
            cpus=self.cpus(location.directories, None),
        )

    def cpus(self, directories: limits.Directories, before: float | None) -> float | None:
        bounds = (limits.cpu_quota(directories), limits.cpuset_size(directories))
        return min(filter(None, bounds), default=None)

    def _configured_user(self, unit: str) -> str | None:
        names = dict.fromkeys([unit, re.sub(r"@.*\.", "@.", unit)])  # the unit, or its template
        paths = (f"{self._rootfs}/{path}/{name}" for name in names for path in _UNIT_DIRECTORIES)
        users = _USER_SETTING.findall(next(filter(None, map(read_optional, paths)), b""))
        if not users or b"%" in users[-1]:
            return None
        user: bytes = users[-1]
        return user.decode(errors="replace")

    def _running_uid(self, location: JobLocation) -> int | None:
        # Until it has set the user and run the command, systemd's child is root's "(name)".
        started = [p for p in location.processes if not p.name.startswith(("(", "systemd"))]
        uid = self._host.first_ordinary_uid(started)
        if uid is None and any(self._host.procfs.uid(process.pid) == 0 for process in started):
            return 0
        return uid
