"""How LSF's jobs look on a node."""

from __future__ import annotations

import re
import socket

from rusage_exporter.kernel import limits
from rusage_exporter.schedulers.layout import Host, Identity, JobLayout, Place, whole_number
from rusage_exporter.settings import Settings

_HOME = re.compile(r"^/lsf/[^/]+$")
# To LSF, index 0 is a job that is in no array.
_JOB = re.compile(r"/lsf/[^/]+/job\.([0-9]+)(?:\[0\]|(\[[0-9]+\]))?\.[0-9]+\.[0-9]+$")


class LsfLayout(JobLayout):
    scheduler = "lsf"
    remedy = "set LSF_PROCESS_TRACKING=Y and LSF_LINUX_CGROUP_ACCT=Y in lsf.conf"

    def __init__(self, host: Host, settings: Settings) -> None:
        self._host = host

    def is_home(self, path: str) -> bool:
        return _HOME.search(path) is not None

    def is_job(self, path: str) -> bool:
        return _JOB.search(path) is not None

    def identify(self, place: Place) -> Identity:
        match = _JOB.search(place.path)
        # Root's processes prove nothing: sbatchd's child is root's until it starts the job.
        uid = self._host.first_ordinary_uid(place.processes)
        slots = map(_slots_here, self._host.environment_values(place.processes, "LSB_MCPU_HOSTS"))
        return Identity(
            jobid="".join(match.groups("")) if match else None,
            user=self._host.users.known_name(uid),
            uid=uid,
            cpus=self.cpus(place.directories, None) or next(filter(None, slots), None),
        )

    def cpus(self, directories: limits.Directories, before: float | None) -> float | None:
        return limits.cpuset_size(directories) or before


def _slots_here(allocation: str) -> int | None:
    """From `hostA 4 hostB 2`. A job on one host is on this one, by whatever name."""
    words = allocation.split()
    names = [name.partition(".")[0].lower() for name in words[::2]]
    counts = [whole_number(word) for word in words[1::2]]
    if not names or len(names) != len(counts) or None in counts:
        return None
    here = names[0] if len(set(names)) == 1 else socket.gethostname().partition(".")[0].lower()
    return sum(count or 0 for name, count in zip(names, counts) if name == here) or None
