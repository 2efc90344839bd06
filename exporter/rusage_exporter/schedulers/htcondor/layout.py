"""How HTCondor's jobs look on a node.

A cgroup names a slot. The job in it is told by its starter, the parent of its first process,
whose pid names the directory `EXECUTE/dir_PID` that holds the ads.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence

from rusage_exporter.config.settings import Settings
from rusage_exporter.health import Source, SourceError
from rusage_exporter.kernel import limits
from rusage_exporter.kernel.files import read_untrusted
from rusage_exporter.kernel.procfs import Process
from rusage_exporter.schedulers.htcondor import ads
from rusage_exporter.schedulers.htcondor.ads import Ad
from rusage_exporter.schedulers.htcondor.who import SlotDirectory, hidden
from rusage_exporter.schedulers.layout import (
    RECORDED,
    GpuAssignment,
    Host,
    Identity,
    JobLayout,
    JobLocation,
    names_in,
)

ACCOUNT = "condor"
# The name is EXECUTE with "_" for "/", then the slot's name. Sites rename BASE_CGROUP or their
# slots, so either of the two defaults is enough.
_JOB = re.compile(r"/htcondor/(?:condor)?_[^/]+$|/(?:condor)?_[^/]+_[a-z]+\d+(?:_\d+)?@[^/]+$")
# A local universe job runs beside its schedd, in no slot, so its starter's pid ends the name.
_SLOTLESS = re.compile(r"/[^/@]+_\d+(?:\.slice)?$")
_SLOTLESS_FLAG = "-schedd-addr"
# What a starter runs where dockerd or libvirtd runs the job itself.
_CLIENTS = ("docker", "podman", "condor_vm-gahp")
_CONTAINER_PREFIX = "HTCJob"
_SLOT_AD = "htcondor/.update.ad"
# In the scratch directory, which was dir_PID itself before 25.4.
_OWNERS_ADS = (".update.ad", "scratch/.job.ad", ".job.ad")
_MAX_AD_BYTES = 2**20
_WEIGHT_PER_CPU = 100


class HTCondorLayout(JobLayout):
    scheduler = "htcondor"
    reuses_cgroups = True
    supervisor = "condor_starter"
    launcher = "condor_startd"
    remedy = "start condor_master as root, and leave BASE_CGROUP set"
    naming_remedy = (
        "an HTCondor job's id is known some 10 s after its start; if this lasts, make "
        "`condor_who -long` list the job for this account: it needs PATH, CONDOR_CONFIG and "
        "the startd's READ authorization; it sees only one startd, "
        "so the jobs of a second one need root"
    )

    def __init__(self, host: Host, settings: Settings) -> None:
        self._host = host
        self._rootfs = settings.rootfs
        self._execute_dir = settings.htcondor_execute_dir
        self._slots = host.state.keep(SlotDirectory, host.procfs)
        self._ad_files = host.state.keep(Source, "job_ads")
        self.sources = (self._slots.source, self._ad_files)

    def is_home(self, path: str) -> bool:
        return path.endswith("/htcondor")

    def is_job(self, path: str) -> bool:
        return _JOB.search(path) is not None

    def is_wanted(self, path: str) -> bool:
        return _SLOTLESS.search(path) is None

    def supervised_job(self, process: Process) -> str | None:
        # A starter forks to transfer files.
        if process.is_bare_fork or _SLOTLESS_FLAG in self._host.procfs.arguments(process.pid):
            return None
        trusted = self._host.users.is_trusted(self._host.procfs.uid(process.pid), ACCOUNT)
        return f"starter_{process.pid}" if trusted else None

    def is_measurable(self, processes: Sequence[Process]) -> bool:
        starters = {process.pid for process in processes if process.name == self.supervisor}
        return not any(self._is_client(p) for p in processes if p.parent in starters)

    def _is_client(self, process: Process) -> bool:
        """DOCKER may be sudo or a site's script, which is still given the container's name."""
        return process.name in _CLIENTS or any(
            word.startswith(_CONTAINER_PREFIX) for word in self._host.procfs.arguments(process.pid)
        )

    def finish_lookups(self) -> None:
        self._slots.wait()

    def gpus(self, location: JobLocation, jobid: str | None) -> GpuAssignment | None:
        ad = self._slot_ad(location)[0]
        return (
            None if ad is None else GpuAssignment(names_in(ad.text("AssignedGPUs") or ""), RECORDED)
        )

    def _slot_ad(self, location: JobLocation) -> tuple[Ad | None, str | None, list[Process]]:
        """Also the job's directory, and its processes less the starter."""
        starter = self.supervisor_of(location)
        # What is older than the starter is left over from an earlier job in the slot.
        since = starter.start_ticks if starter else 0
        tasks = [p for p in location.processes if p != starter and p.start_ticks >= since]
        directory = None if starter is None else self._job_directory(location.name, starter.pid)
        ad = self._read_ad(directory, _SLOT_AD, tasks)
        if ad is None and location.pids:
            witness = starter or next(iter(tasks), None) or hidden(min(location.pids))
            ad = self._slots.find(witness, location.name, location.pids)
        return ad, directory, tasks

    def identify(self, location: JobLocation) -> Identity:
        ad, directory, tasks = self._slot_ad(location)
        if ad is not None:
            found = _identity(ad)
            return found._replace(
                user=found.user or self._account_of(tasks),
                cpus=found.cpus or _cpus_from_weight(location),
            )
        ad = next(filter(None, (self._read_ad(directory, name) for name in _OWNERS_ADS)), Ad({}))
        # Processes may run as a slot's account, and an ad in the scratch directory may lie.
        claimed, actual = _identity(ad), self._account_of(tasks)
        return Identity(
            jobid=claimed.jobid,
            schedd=claimed.schedd,
            user=actual if claimed.user in (None, actual) else None,
            cpus=_cpus_from_weight(location) or ad.positive("CpusProvisioned"),
            forgeable=claimed.jobid is not None,
        )

    def recall(self, supervisor: Process) -> Identity | None:
        ad = self._slots.recall(supervisor)
        return None if ad is None else _identity(ad)

    def _account_of(self, tasks: list[Process]) -> str | None:
        return self._host.users.known_name(self._host.first_ordinary_uid(tasks))

    def supervisor_of(self, location: JobLocation) -> Process | None:
        if not location.path:
            return location.processes[0] if location.processes else None
        # A job can take the starter's name, but not for a process outside its cgroup.
        parents = {process.parent for process in location.processes} - location.pids
        candidates = self._host.procfs.oldest_first(parents)
        return next((p for p in candidates if p.name == self.supervisor), None)

    def _job_directory(self, cgroup_name: str, starter: int) -> str | None:
        pieces = cgroup_name.removeprefix("condor").split("_")[1:]
        executes = [f"{self._rootfs}{self._execute_dir}", *_spellings(self._rootfs, pieces)]
        return next(filter(os.path.isdir, (f"{path}/dir_{starter}" for path in executes)), None)

    def _read_ad(
        self, directory: str | None, name: str, unless_written_by: Sequence[Process] = ()
    ) -> Ad | None:
        if directory is None:
            return None
        execute, _, job_directory = directory.rpartition("/")
        try:
            file = read_untrusted(execute, f"{job_directory}/{name}", _MAX_AD_BYTES)
        except (FileNotFoundError, PermissionError):
            # Usual: the slot ad comes some 10 s late, and the scratch directory is private.
            return None
        except OSError as error:
            self._ad_files.count(SourceError.from_os_error(error, f"{directory}/{name}", name))
            return None
        writers = {self._host.procfs.uid(process.pid) for process in unless_written_by} - {0}
        ad = ads.parse_long(file.content.decode(errors="replace"))
        return ad if ad.job() and not writers & file.owners else None


def _identity(ad: Ad) -> Identity:
    schedd, jobid = ad.job() or ("", None)
    owner = ad.text("RemoteOwner") or ad.text("RemoteUser") or ad.text("Owner")
    user = owner and owner.partition("@")[0]
    found = Identity(jobid, schedd, user, ad.positive("Cpus"), ad.positive("JobStart"))
    # CGROUP_HARD_MEMORY_LIMIT_EXPR can allow more, and 10.0's soft policy allows the whole machine.
    memory = ad.positive("Memory")
    return found._replace(memory=memory and memory * 2**20)


def _spellings(parent: str, pieces: list[str]) -> Iterator[str]:
    """The directories whose paths could begin the cgroup's name, where "_" is "/" or itself."""
    for count in range(1, len(pieces) + 1):
        name = "_".join(pieces[:count])
        if name not in ("", ".", "..") and os.path.isdir(f"{parent}/{name}"):
            yield from _spellings(f"{parent}/{name}", pieces[count:])
            yield f"{parent}/{name}"


def _cpus_from_weight(location: JobLocation) -> int | None:
    cpus, remainder = divmod(limits.cpu_weight(location.directories) or 0, _WEIGHT_PER_CPU)
    # 100 is also cgroup v2's default, which stays where the kernel refuses a weight over 10,000.
    return cpus if cpus > 1 and not remainder else None
