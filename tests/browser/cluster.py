"""Real exporters that live through the story on the simulation's virtual clock."""

import contextlib
import json
import shutil
from functools import partial

import pytest

from rusage_exporter.controller import rpcs
from rusage_exporter.health import Source
from rusage_exporter.heap.results import Figures, Lost, Result, ResultDirectory
from rusage_exporter.kernel.procfs import Procfs
from rusage_exporter.node.gpus import meter
from rusage_exporter.web.exposition import Format
from tests.browser import story
from tests.browser.story import BEGINNING, HEAD, JOBS, MINUTE
from tests.simulation import clock, htcondor, nodes, slurm
from tests.simulation.jobs import UIDS
from tests.simulation.world import World
from tests.support import htcondor as condor_tools
from tests.support.commands import sdiag_text
from tests.support.exporters import Controller
from tests.support.gpus import Gpus, build_library, give
from tests.support.machine import GIB, MIB, Machine


class SlurmNode(nodes.ComputeNode):
    """Its jobs also have limits, memory, I/O and GPUs."""

    gpus = None

    def make_cgroup(self, part, pid, started):
        super().make_cgroup(part, pid, started)
        job, cpus = part.run, f"0-{part.run.cpus - 1}\n"
        files = {"cpuset.cpus": cpus, "cpuset.cpus.effective": cpus, "pids.current": job.cpus + 2}
        self.machine.cgroup(part.path, {**files, "memory.max": job.gibibytes * GIB})
        if job.gpus:
            give(self.machine, pid, SLURM_JOB_GPUS=",".join(str(gpu) for gpu, _ in job.gpus))
        for gpu, busy in job.gpus:
            self.gpus[gpu].run({pid: 60 * GIB} if busy else {}, busy=round(100 * busy))

    def end(self, part):
        super().end(part)
        for gpu, _ in part.run.gpus:
            self.gpus[gpu].run({}, busy=0)

    def write_usage(self, part):
        super().write_usage(part)
        job, now = part.run, self._clock.now
        memory, age = job.memory(now), now - job.start
        cache = min(memory // 8, job.gibibytes * GIB - memory)
        kills = int(now >= job.killed_at and self.name == job.nodes[0])
        files = {
            "memory.stat": f"anon {memory}\nfile {cache}\nshmem 0\n",
            **dict.fromkeys(("memory.current", "memory.peak"), memory + cache),
            "memory.events": f"max {kills}\noom {kills}\noom_kill {kills}\n",
            "io.pressure": f"some avg10=4.00 avg60=4.00 avg300=4.00 total={age * 40_000}\n",
            "io.stat": f"8:0 rbytes={age * 12 * MIB} wbytes={age * 3 * MIB} rios=1 wios=1\n",
        }
        self.machine.cgroup(part.path, files)
        for gpu, busy in job.gpus:
            self.gpus[gpu].joules(5000 + age * (70 + 600 * busy))

    def scrape(self):
        if self.cut_off:
            return None
        with self._clock.on(self):
            self._prepare_reading()
            return self._node.exporter.metrics(Format())


class ExecutePoint(SlurmNode, htcondor.ExecutePoint):
    pass


def _tres(job):
    count = len(job.nodes)
    gpus = f",gres/gpu={len(job.gpus)}" if job.gpus else ""
    return f"cpu={job.cpus * count},mem={job.gibibytes * count}G,node={count}{gpus}"


class Schedulers(slurm.Slurm):
    """Slurm's commands and HTCondor's. HTCondor's accounting books no CPU time."""

    def __init__(self, world):
        super().__init__(world)
        self._pool = condor_tools.Pool()
        for number, (schedd, node) in enumerate(story.SCHEDDS.items()):
            self._pool.add_schedd(schedd).ad["Machine"] = schedd if number else HEAD
            self._pool.add_slot(f"slot1@{node}", MyAddress=f"<{_address(node)}:9618>")

    @property
    def runs(self):
        return [job for job in JOBS if not job.is_condor]

    def sinfo(self, arguments):
        now = self._world.clock.now
        for name in (*story.SLURM_NODES, story.OFF_NODE):
            held = sum(job.cpus for job in self.runs if name in job.nodes and job.is_running(now))
            state = "idle~" if name == story.OFF_NODE else "mixed" if held else "idle"
            row = {"NodeList": name, "NodeAddr": _address(name), "StateLong": state}
            row.update(CPUsState=f"{held}/{story.CPUS - held}/0/{story.CPUS}", Reason="none")
            for partition in ("gpu",) if name == story.GPU_NODE else ("batch", "interactive"):
                yield slurm.line({**row, "PartitionName": partition}, slurm.columns(arguments))

    def squeue(self, arguments):
        yield from super().squeue(arguments)
        now = self._world.clock.now
        waiting = [place for place, count in story.pending(now).items() for _ in range(count)]
        for jobid, (partition, reason) in enumerate(waiting, 4830000):
            row = {**self._queued(story.WIDE, story.WIDE.start), "State": "PENDING"}
            row.update(JobID=jobid, ArrayJobID=jobid, Partition=partition, Reason=reason)
            row.update(StartTime="N/A", EndTime="N/A", NodeList="")
            row.update(SubmitTime=BEGINNING, EligibleTime=BEGINNING)
            yield slurm.line(row, slurm.columns(arguments))

    def _queued(self, run, now):
        return {**super()._queued(run, now), "tres-alloc": _tres(run)}

    def _recorded(self, run, size, now):
        job, step = super()._recorded(run, size, now)
        peak = run.memory(run.end) * 97 // 100 // 1024
        step.update(MaxRSS=f"{peak}K", TRESUsageInTot=f"mem={peak * len(run.nodes)}K")
        return [{**row, "AllocTRES": _tres(run)} for row in (job, step)]

    def sdiag(self, arguments):
        now = self._world.clock.now
        _, start, _ = story.daemons(now)["slurmctld"]
        return [sdiag_text(*story.rpcs(now), since=BEGINNING + start, backlog=3)]

    def scontrol(self, arguments):
        return [f"Slurmctld(primary) at {HEAD} is UP"] if arguments == ["ping"] else []

    def _ask_pool(self, tool, arguments):
        now = self._world.clock.now
        for name, schedd in self._pool.schedds.items():
            begun = [job for job in JOBS if job.schedd == name and job.start <= now]
            schedd.queue = [_job_ad(job, now) for job in begun if now < job.end]
            schedd.history = [_job_ad(job, now) for job in begun if now >= job.end]
        return [getattr(self._pool, tool)(arguments)]

    def condor_status(self, arguments):
        if "-direct" not in arguments:
            return self._ask_pool("condor_status", arguments)
        ad = {"DaemonStartTime": BEGINNING, "TotalJobAds": 2, "RecentDaemonCoreDutyCycle": 0.12}
        return [json.dumps([{**ad, "DCCommand_QUERY_JOB_ADS": 1 + self._world.clock.now // 2}])]

    def condor_q(self, arguments):
        return self._ask_pool("condor_q", arguments)

    def condor_history(self, arguments):
        return self._ask_pool("condor_history", arguments)

    def condor_config_val(self, arguments):
        return self._ask_pool("condor_config_val", arguments)


def _job_ad(job, now):
    return {
        **htcondor.job_ad(job, now),
        **dict.fromkeys(("RequestMemory", "MemoryProvisioned"), job.gibibytes * 1024),
        "ResidentSetSize_RAW": job.memory(min(now, job.end)) // 1024,
        "RemoteUserCpu": 0,
    }


_OPTIONAL = ("sdiag", "scontrol")
_NODES = (*story.SLURM_NODES, *story.SCHEDDS.values(), story.OFF_NODE)


def _address(name):
    return f"127.0.0.{_NODES.index(name) + 1}"


class Cluster:
    def __init__(self, directory, patch):
        self._world = world = World(directory, patch, Schedulers)
        patch.setattr(shutil, "which", lambda name, **_: name if name in _OPTIONAL else None)
        for number, name in enumerate(_NODES[:-1], 1):
            kind = SlurmNode if name in story.SLURM_NODES else ExecutePoint
            world.nodes[name] = node = kind(world.clock, directory, name, number)
            daemon = "slurmd" if kind is SlurmNode else "condor_startd"
            node.machine.process(50, daemon, anon=(20 + number) * MIB)
        self._give_gpus(world.nodes[story.GPU_NODE], build_library(directory / "lib"), patch)
        for job in JOBS:
            world.add(job)
        silent = world.nodes[story.SILENT_NODE]
        world.clock.agenda.add(story.SILENT_SINCE, partial(setattr, silent, "cut_off", True))

        self._host = world.clock.host = clock.Host(HEAD, uptime=1000 * story.HOUR)
        self._head = Machine.empty(directory / HEAD)
        boot = BEGINNING + self._host.booted
        self._head.write({"etc/hostname": HEAD, "proc/stat": f"cpu  1 0 1 1\nbtime {boot}\n"})
        self._scans = directory / "scans"
        self._scans.mkdir()
        reports, usages = directory / "reports.jsonl", [{"resname": "cpu_secs", "value": 1}]
        report = {"scheduler": "xce", "jobid": "1", "host": "cn001", "usages": usages}
        reports.write_text(f"{json.dumps(report)}\n")
        self._controller = Controller(
            *self._head.flags,
            "--scheduler=slurm,htcondor",
            f"--state.dir={world.state.path}",
            f"--heap.dir={self._scans}",
            f"--reports.file={reports}",
            "--poll.interval=60s",
        )

    def _give_gpus(self, node, library, patch):
        node.gpus = Gpus(node.machine, library, story.GPUS)
        for name, value in node.gpus.environment.items():
            patch.setenv(name, value)
        patch.setattr(meter, "PATIENCE_SECONDS", 120)
        node.start("--gpu=nvidia")

    def close(self):
        self._controller.exporter.close()
        self._world.close()

    def _run_daemons(self, now):
        daemons = story.daemons(now)
        if now == story.RESTART:
            self._head.kill(story.daemons(now - 1)["slurmctld"][0])
        for name, (pid, start, size) in daemons.items():
            cpu = (now - start) * (0.4 if name == "slurmctld" else 0.05)
            self._head.process(pid, name, started=start - self._host.booted, anon=size, cpu=cpu)
        free = story.HEAD_MEMORY - 4 * GIB - sum(size for _, _, size in daemons.values())
        memory = f"MemTotal: {story.HEAD_MEMORY // 1024} kB\nMemAvailable: {free // 1024} kB\n"
        self._head.write({"proc/meminfo": memory})
        if now % (15 * MINUTE) == 0:
            self._scan_heap(daemons["slurmctld"][0], now)

    def _scan_heap(self, pid, now):
        lost = Lost(4064, story.lost(now) // 4064, "list_t")
        figures = Figures(800 * MIB + lost.bytes, lost.bytes, (lost,) if lost.blocks else (), 1)
        procfs = Procfs(f"{self._head.root}/proc", Source("procfs"))
        result = Result("slurmctld", pid, BEGINNING + now, figures)
        ResultDirectory(str(self._scans), procfs).write(result, procfs.process(pid).start_ticks + 1)

    def scrape(self, now):
        """Each target's labels, and its page or None."""
        self._world.clock.advance(now)
        self._run_daemons(now)
        self._controller.exporter.collect_once()
        page = self._controller.exporter.metrics(Format())
        assert b'reason="internal"' not in page, f"a fault in the code at {now} s"
        yield {"job": "rusage-controller", "instance": f"{HEAD}:10118"}, page
        for name in _NODES:
            node = self._world.nodes.get(name)
            labels = {"job": "rusage-node", "instance": f"{name}:10117", "node": name}
            yield labels, node and node.scrape()


@contextlib.contextmanager
def running(directory):
    with pytest.MonkeyPatch.context() as patch:
        for module in (clock, nodes, slurm, htcondor):
            patch.setattr(module, "EPOCH", BEGINNING)
        # It goes by the real clock.
        patch.setattr(rpcs, "BUDGET_SECONDS", 0)
        for uid, user in enumerate(story.USERS, 42001):
            patch.setitem(UIDS, user, uid)
        with contextlib.closing(Cluster(directory, patch)) as cluster:
            yield cluster
