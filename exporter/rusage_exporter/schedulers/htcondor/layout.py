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
from rusage_exporter.schedulers.htcondor.who import SlotDirectory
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
_JOB = re.compile(r"/htcondor/(?:condor)?_[^/]+$|/(?:condor)?_[^/]+_slot\d+(?:_\d+)?@[^/]+$")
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
        "an HTCondor job's ad appears some 10 s after its start; if this lasts, "
        "put condor_who on PATH or run as root"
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

    def supervised_job(self, process: Process) -> str | None:
        if process.is_bare_fork:  # a starter forks to transfer files
            return None
        trusted = self._host.users.is_trusted(self._host.procfs.uid(process.pid), ACCOUNT)
        return f"starter_{process.pid}" if trusted else None

    def is_measurable(self, processes: Sequence[Process]) -> bool:
        # In the docker universe the starter's child is only the client of dockerd.
        starters = {process.pid for process in processes if process.name == self.supervisor}
        return not any(p.name == "docker" and p.parent in starters for p in processes)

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
        tasks = [process for process in location.processes if process.pid != starter]
        directory = None if starter is None else self._job_directory(location.name, starter)
        ad = self._read_ad(directory, _SLOT_AD, tasks) or self._slots.find(starter, location.pids)
        return ad, directory, tasks

    def identify(self, location: JobLocation) -> Identity:
        ad, directory, tasks = self._slot_ad(location)
        forgeable = ad is None
        if ad is None:
            ad = next(
                filter(None, (self._read_ad(directory, name) for name in _OWNERS_ADS)), Ad({})
            )
        schedd, jobid = ad.job() or ("", None)
        return Identity(
            jobid=jobid,
            schedd=schedd,
            user=self._owner(ad, tasks, forgeable=forgeable),
            cpus=(None if forgeable else ad.positive("Cpus"))
            or _cpus_from_weight(location)
            or ad.positive("CpusProvisioned"),
            start_time=None if forgeable else ad.positive("JobStart"),
            forgeable=forgeable and jobid is not None,
        )

    def _owner(self, ad: Ad, tasks: list[Process], *, forgeable: bool) -> str | None:
        """Processes may run as a slot's account, and an ad in the scratch directory may lie."""
        claimed = ad.text("RemoteOwner") or ad.text("RemoteUser") or ad.text("Owner")
        claimed = claimed and claimed.partition("@")[0]
        if claimed and not forgeable:
            return claimed
        actual = self._host.users.known_name(self._host.first_ordinary_uid(tasks))
        return actual if claimed in (None, actual) else None

    def supervisor_of(self, location: JobLocation) -> int | None:
        if not location.path:
            return location.processes[0].pid if location.processes else None
        # A job can take the starter's name, but not for a process outside its cgroup.
        parents = {process.parent for process in location.processes} - location.pids
        candidates = self._host.procfs.oldest_first(parents)
        return next((p.pid for p in candidates if p.name == self.supervisor), None)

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


def _spellings(parent: str, pieces: list[str]) -> Iterator[str]:
    """The directories whose paths could begin the cgroup's name, where "_" is "/" or itself."""
    for count in range(1, len(pieces) + 1):
        name = "_".join(pieces[:count])
        if name not in ("", ".", "..") and os.path.isdir(f"{parent}/{name}"):
            yield from _spellings(f"{parent}/{name}", pieces[count:])
            yield f"{parent}/{name}"


def _cpus_from_weight(location: JobLocation) -> int | None:
    cpus, remainder = divmod(limits.cpu_weight(location.directories) or 0, _WEIGHT_PER_CPU)
    return cpus if cpus and not remainder else None
