"""What happens on a few clusters. Each story yields its controller at the moments worth a look."""

import json
import shutil
from typing import NamedTuple

from tests.support.commands import job, node
from tests.support.machine import BOOT_TIME, FIXTURES, GIB, MIB, Machine, truth
from tests.support.page import Page
from tests.support.site import Exporter, Site

_PROCESSES_OF_JOBS = ("slurmstepd", "slurm_script", "srun", "condor_starter", "lab-work")


class Moment(NamedTuple):
    name: str
    site: Site
    controller: Exporter
    page: Page


def _recorded(directory, recording):
    """The site, shortly after the last job began, and its one machine."""
    began = max(p["started"] for job in truth(recording)["jobs"] for p in job["processes"])
    machine = Machine.recorded(directory / "machine", recording)
    # The recordings lack the descriptors, which are counted for daemons.
    machine.write({f"proc/{each.name}/fd/0": "" for each in machine.root.glob("proc/[0-9]*")})
    return Site(directory, round(began) + 20), machine


def _end_jobs(machine, *, emptied="", removed=""):
    """An emptied cgroup can still be read, which gives final figures. A removed one cannot."""
    for stat in list(machine.root.glob("proc/[0-9]*/stat")):
        if any(f"({name})" in stat.read_text() for name in _PROCESSES_OF_JOBS):
            machine.kill(stat.parent.name)
    # On cgroup v1, some hierarchies are links to others.
    for cgroup in {each.resolve() for each in machine.cgroups.glob(removed)} if removed else ():
        shutil.rmtree(cgroup)
    for cgroup in machine.cgroups.glob(emptied) if emptied else ():
        for members in (*cgroup.rglob("cgroup.procs"), *cgroup.rglob("cgroup.threads")):
            members.write_text("")
        (cgroup / "cgroup.events").write_text("populated 0\nfrozen 0\n")


def _slurm(directory, recording, *flags, **ending):
    site, machine = _recorded(directory, recording)
    with site:
        commands = site.commands
        sources = ("squeue", "sinfo", "sacct", "sdiag", "scontrol_ping", "procfs")
        commands.recorded_slurm(recording)
        commands.sacct([])
        commands.ping(ctl=True)
        commands.prints("sdiag", (FIXTURES / recording / "sdiag.txt").read_text())
        nodes = {name: site.node(machine, f"--slurm.node-name={name}") for name in ("n1", "n2")}
        controller = site.controller(
            machine,
            *(f"--node.target={name}={each.address}" for name, each in nodes.items()),
            *("--scheduler=slurm", "--audit.interval=1s", f"--state.dir={directory}/state", *flags),
        )
        site.polled(controller, *sources)
        with site.step(60):
            machine.load(recording, "later")
            burst = FIXTURES / recording / "sdiag-after-rejected-updates.txt"
            commands.prints("sdiag", burst.read_text())
        yield Moment("running", site, controller, site.polled(controller, *sources))
        with site.step(120):
            _end_jobs(machine, **ending)
            commands.slurm([], [node("n1"), node("n2")])
            commands.recorded_sacct(recording)
        yield Moment("ended", site, controller, site.polled(controller, *sources))


def slurm_26(directory, *flags):
    return _slurm(directory, "slurm-26.05-v2", *flags, emptied="*/n?_slurmstepd.scope/sD*")


def slurm_26_without_users(directory):
    return slurm_26(directory, "--hide-users")


def slurm_22(directory):
    return _slurm(directory, "slurm-22.05-v1", removed="*/slurm_n?/uid_*")


def htcondor(directory):
    recording = "htcondor-25.14-v2"
    site, machine = _recorded(directory, recording)
    with site:
        commands = site.commands
        sources = ("condor_q", "condor_status", "condor_history", "condor_statistics", "procfs")
        commands.recorded_condor(recording)
        commands.condor("condor_history", ([], []))
        port = site.node(machine).address.partition(":")[2]
        flags = ("--scheduler=htcondor", "--audit.interval=1s", "--audit.grace=30s")
        controller = site.controller(machine, f"--node.port={port}", *flags)
        site.polled(controller, *sources)
        with site.step(60):
            machine.load(recording, "later")
            queue = json.loads((FIXTURES / recording / "condor_q.json").read_text())
            later = [{**each, "ServerTime": site.now + 60} for each in queue]
            commands.condor("condor_q", (["-allusers"], later))
        yield Moment("running", site, controller, site.polled(controller, *sources))
        # The recorded history is of jobs that ended before the tree was read, so lend one's ad.
        ad, _ = json.loads((FIXTURES / recording / "condor_history.json").read_text())
        (first,) = (each for each in queue if "#1.0#" in each["GlobalJobId"])
        own = ("GlobalJobId", "JobCurrentStartDate", "RequestMemory", "MemoryProvisioned")
        ad.update({key: first[key] for key in own if key in first})
        ad["CompletionDate"] = ad["EnteredCurrentStatus"] = site.now + 50
        ad["LastRemoteWallClockTime"] = ad["CompletionDate"] - ad["JobCurrentStartDate"]
        with site.step(60):
            _end_jobs(machine, emptied="*/condor.service/htcondor/*.slice")
            commands.condor("condor_q", ([], []))
            commands.condor("condor_history", ([], [ad]))
        yield Moment("ended", site, controller, site.polled(controller, *sources))


def units(directory):
    recording, reports = "systemd-units-v2", directory / "reports.jsonl"
    site, machine = _recorded(directory, recording)

    def report(cpu):
        claims = {
            "42": {"cpu_time_sec": cpu, "memory_rss": 205 * MIB},
            "43": {"cputime": 0, "mem": 0},
            "44": {"cpu_tme": 5},
            "46": {"cpu_time_sec": 900, "memory_rss": 9 * GIB},
            "99": {"cpu_time_sec": 1},
        }
        with reports.open("w") as file:
            for jobid, usages in claims.items():
                named = [{"resname": name, "value": value} for name, value in usages.items()]
                line = {"scheduler": "xce", "jobid": jobid, "host": "w1", "usages": named}
                print(json.dumps(line), file=file)

    with site:
        report(cpu=20)
        flags = ("--scheduler=none", f"--reports.file={reports}", "--audit.grace=30s")
        target = f"--node.target=w1={site.node(machine).address}"
        controller = site.controller(machine, target, *flags)
        site.polled(controller, "reports", "procfs")
        with site.step(60):
            machine.load(recording, "later")
            report(cpu=60)
        yield Moment("running", site, controller, site.polled(controller, "reports", "procfs"))
        with site.step(60):
            _end_jobs(machine, emptied="**/xcecd-worker-*.service")
        yield Moment("ended", site, controller, site.polled(controller, "reports", "procfs"))


def gpus_on_two_nodes(directory):
    """No recording has GPUs, so these nodes send their reports in the first wire format."""
    start = BOOT_TIME + 50
    site, machine = Site(directory, start + 600), Machine.empty(directory / "machine")
    ended_at = start + 700

    def report(name, pace):
        ran = min(site.now, ended_at) - start
        has_ended = site.now >= ended_at
        usage = {"cpu_user": pace * ran, "cpu_system": 0.1 * ran, "gpu_energy": 200 * pace * ran}
        usage.update(oom_kills=0, memory_peak=3 * pace * GIB)
        if not has_ended:
            usage.update(memory_rss=pace * ran * MIB, memory_shmem=MIB, memory_cache=GIB, cpus=4)
            usage.update(memory_swap=2 * MIB, memory_limit=8 * GIB, tasks=3 * pace, gpus=2)
            usage.update(gpu_utilization=pace * ran / 2000, gpu_memory=10 * pace * GIB)
        part = {"scheduler": "slurm", "jobid": "7", "schedd": "", "user": "alice", "usage": usage}
        part.update(identified=True, forgeable=False, place="/job_7", incarnation="1")
        part.update(start_time=start, end_time=ended_at if has_ended else None, final=has_ended)
        return {
            "version": 1,
            "machine": name,
            "time": site.now,
            "uptime": site.now,
            "parts": [part],
        }

    with site:
        fields = {"NodeList": "n[1-2]", "tres_alloc": "cpu=8,mem=16G,gres/gpu=4"}
        site.commands.slurm([job(7, **fields)], [node("n1"), node("n2"), node("n3", "down*")])
        site.commands.ping(ctl=True)
        site.commands.sdiag({"REQUEST_PING": 3}, {"alice": 3})
        sources = ("squeue", "sinfo", "sdiag", "scontrol_ping")
        controller = site.controller(
            machine,
            *("--scheduler=slurm", "--collect=jobs"),
            f"--node.target=n1={site.scripted_node(lambda: report('n1', 1))}",
            f"--node.target=n2={site.scripted_node(lambda: report('n2', 2))}",
        )
        site.polled(controller, *sources)
        with site.step(60):
            pass
        yield Moment("running", site, controller, site.polled(controller, *sources))
        with site.step(60):
            site.commands.slurm([job(7, State="COMPLETED", EndTime=ended_at, **fields)])
        yield Moment("ended", site, controller, site.polled(controller, *sources))
