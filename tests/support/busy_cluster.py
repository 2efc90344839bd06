"""Real exporters on a made-up cluster whose counters advance at known rates.

Slurm and HTCondor share two nodes. Two controller exporters both publish everything, as they may
during a takeover.
"""

import json
import sys
import threading
import time
from typing import NamedTuple

from tests.support.commands import booked, job, node
from tests.support.exporters import COMMAND
from tests.support.gpus import Gpus, build_library, give
from tests.support.machine import BOOT_TIME, GIB, MIB, Machine

AGE = 3600
# Of job 103.
WAIT = 90
LEAK_BYTES_PER_SECOND = 8 * MIB
# Of the first of job 101's two GPUs on n1. The other is idle.
GPU_PERCENT, GPU_WATTS = 80, 300
# Messages that wait for slurmdbd: enough for their limit to be read, and too few for an alert.
BACKLOG = 1200
DUTY_CYCLE = 0.25
# By slurmctld: too few for an alert.
LOST_LISTS = 200
RPCS_PER_SECOND = {"REQUEST_JOB_INFO": 50, "REQUEST_UPDATE_JOB": 20}
# Dots, brackets and a backslash mean something to a pattern.
ODD_USER = r"lab\d.(o'neil)"

# The statistics of RPCs are read once a minute whatever the flags, which is too seldom for a rate.
_CONTROLLER = (
    "from rusage_exporter.controller import rpcs; rpcs.BUDGET_SECONDS = 0\n"
    "import rusage_exporter.__main__"
)


class Work(NamedTuple):
    user: str
    # On each of its nodes.
    cpus: int
    gibibytes: int
    # CPUs and GiB in use, by node.
    use: dict


SLURM = {
    101: Work("alice", 4, 8, {"n1": (3, 2), "n2": (1, 1)}),
    102: Work("bob", 6, 4, {"n1": (0.6, 3)}),
    # Ends when it is told to.
    103: Work("alice", 2, 2, {"n2": (0.5, 1)}),
    # Idle.
    104: Work("bob", 1, 2, {"n2": (0.01, 1)}),
    # The smallest, and so beyond --jobs.limit.
    105: Work(ODD_USER, 1, 1, {"n1": (0.4, 0.25)}),
}
# By node: its slurmd's MiB, and the lists that it has lost.
SLURMD = {"n1": (10, 0), "n2": (30, 500)}
CONDOR_ID = "12.10"
CONDOR = {
    "ap1.example.org": Work("carol", 2, 2, {"n2": (2, 1.5)}),
    "ap2.example.org": Work("dave", 2, 2, {"n2": (0.5, 0.25)}),
}
# Of a scheduler that nothing can ask. It is too small to be audited.
_XCE_JOB = "system.slice/xcecd-worker-1.service"
_UIDS = {"alice": 42001, "bob": 42002, ODD_USER: 42003, "carol": 42004, "dave": 42005}


def _replace(path, text):
    """An exporter may be reading it."""
    fresh = path.with_name(f".{path.name}")
    fresh.write_text(text)
    fresh.replace(path)


class BusyCluster:
    def __init__(self, children, commands):
        self._commands, self._directory = commands, children.directory
        self._began = time.time()
        self._start = int(self._began) - AGE
        self._machines = {
            name: Machine.empty(children.directory / name) for name in ("n1", "n2", "head")
        }
        self._cgroups, self._lock, self._stop = {}, threading.Lock(), threading.Event()
        self._lay_out()
        self._list()
        self._advance()
        self._thread = threading.Thread(target=self._keep_advancing, daemon=True)
        self._thread.start()
        driver = [f"{name}={value}" for name, value in self._gpus.environment.items()]
        command = ["env", *driver, *COMMAND, "node", "--linger=9s"]
        self.nodes = {
            name: children.serve(name, [*command, *self._machines[name].flags, self._slurmd(name)])
            for name in ("n1", "n2")
        }
        self._flags = [
            *self._machines["head"].flags,
            self._machines["head"].heap_scan(700, "slurmctld", LOST_LISTS),
            *("--scheduler=slurm,htcondor", "--poll.interval=3s", "--poll.timeout=60s"),
            *("--jobs.limit=5", "--linger=9s", "--audit.grace=1s", "--audit.interval=6s"),
            f"--reports.file={self._write_reports()}",
            *(f"--node.target={name}={address}" for name, address in self.nodes.items()),
        ]
        self._children = children
        self.controllers = [self.start_controller(name) for name in ("primary", "backup")]

    def start_controller(self, name, *flags):
        command = [sys.executable, "-c", _CONTROLLER, "controller", *self._flags, *flags]
        return self._children.serve(name, command)

    def close(self):
        self._stop.set()
        self._thread.join()

    def _slurmd(self, name):
        """Starts one, and gives the flag that reads its heap scan."""
        mebibytes, lost_lists = SLURMD[name]
        self._machines[name].process(600, "slurmd", anon=mebibytes * MIB)
        return self._machines[name].heap_scan(600, "slurmd", lost_lists)

    def _lay_out(self):
        since_boot = self._start - BOOT_TIME
        users = "".join(f"{user}:x:{uid}:1\n" for user, uid in _UIDS.items())
        for machine in self._machines.values():
            machine.write({"etc/passwd": f"root:x:0:0\n{users}"})
        for jobid, work in SLURM.items():
            for name in work.use:
                path = self._machines[name].slurm_job(
                    jobid, uid=_UIDS[work.user], started=since_boot
                )
                self._add(jobid, name, path, work)
        for slot, (schedd, work) in enumerate(CONDOR.items(), 1):
            machine, starter = self._machines["n2"], 5000 + 10 * slot
            path = machine.condor_job(None, starter, slot=f"slot1_{slot}")
            ad = (
                f'GlobalJobId = "{schedd}#{CONDOR_ID}#{self._start}"\nCpus = {work.cpus}\n'
                f'RemoteOwner = "{work.user}@pool"\nJobStart = {self._start}\n'
            )
            machine.write({f"var/lib/condor/execute/dir_{starter}/htcondor/.update.ad": ad})
            self._add(schedd, "n2", path, work)
        self._machines["n1"].usage(_XCE_JOB, cpu=1, anon=MIB)
        self._machines["n1"].members(_XCE_JOB, 6000)
        self._machines["n1"].process(6000, "work", uid=_UIDS["bob"], cgroup=_XCE_JOB)
        self._gpus = Gpus(self._machines["n1"], build_library(self._directory / "lib"), count=2)
        self._gpus[0].run({1011: 5 * GIB}, busy=GPU_PERCENT)
        give(self._machines["n1"], 1011, SLURM_JOB_GPUS="0,1")
        head = self._machines["head"]
        head.write({"etc/hostname": "head\n"})
        head.process(700, "slurmctld", started=since_boot, anon=GIB)
        head.process(710, "slurmdbd", started=since_boot, anon=200 * MIB)
        head.process(720, "condor_schedd", started=since_boot, anon=300 * MIB)

    def _add(self, key, name, path, work):
        machine, (cpus, gibibytes) = self._machines[name], work.use[name]
        machine.usage(path, anon=int(gibibytes * GIB), limit=work.gibibytes * GIB)
        files = {
            "cpuset.cpus": f"0-{work.cpus - 1}\n",
            "cpuset.cpus.effective": f"0-{work.cpus - 1}\n",
            "pids.current": "3\n",
        }
        machine.cgroup(path, files)
        self._cgroups[key, name] = (machine.cgroups / path, cpus)

    def _list(self, **changes_to_103):
        def listed(jobid, work):
            count = len(work.use)
            tres = f"cpu={work.cpus * count},mem={work.gibibytes * count}G,node={count}"
            return job(
                jobid,
                UserName=work.user,
                Account="physics" if work.user == "alice" else "chemistry",
                tres_alloc=tres + ",gres/gpu=2" * (jobid == 101),
                NodeList=",".join(work.use),
                StartTime=self._start,
                **({"ArrayJobID": 100, "ArrayTaskID": 2} if jobid == 102 else {}),
                **(changes_to_103 if jobid == 103 else {}),
            )

        reasons = {201: "Resources", 202: "Priority", 203: "Priority"}
        pending = [job(jobid, State="PENDING", Reason=why) for jobid, why in reasons.items()]
        jobs = [*(listed(*each) for each in SLURM.items()), *pending]
        cpus = {"PartitionName": "batch", "CPUsState": "9/7/0/16"}
        self._commands.slurm(jobs, [{**node(name), **cpus} for name in ("n1", "n2")])
        if changes_to_103:
            return
        self._commands.sacct([])
        self._commands.configure(primary="head")
        queues = [([schedd], [self._condor_ad(schedd, work)]) for schedd, work in CONDOR.items()]
        self._commands.condor("condor_q", *queues)
        self._commands.condor("condor_history", ([], []))
        local, remote = CONDOR
        schedds = [{"Name": local, "Machine": "head"}, {"Name": remote}]
        statistics = {"DaemonStartTime": self._start, "TotalJobAds": 1, "DCCommand_NEGOTIATE": 1}
        statistics["RecentDaemonCoreDutyCycle"] = DUTY_CYCLE
        self._commands.condor(
            "condor_status",
            (["-direct"], [statistics]),
            (["-schedd"], schedds),
            ([], [{"Machine": "n2"}]),
        )

    def _condor_ad(self, schedd, work):
        """The pool books memory rightly, and no CPU time."""
        return {
            "GlobalJobId": f"{schedd}#{CONDOR_ID}#{self._start}",
            "JobStatus": 2,
            "Owner": work.user,
            "CpusProvisioned": work.cpus,
            "MemoryProvisioned": work.gibibytes * 1024,
            "RemoteHost": "slot1_1@n2",
            "JobCurrentStartDate": self._start,
            "RemoteUserCpu": 0,
            "RemoteSysCpu": 0,
            "ResidentSetSize_RAW": int(work.use["n2"][1] * GIB / 1024),
        }

    def _write_reports(self):
        path = self._directory / "reports.jsonl"
        usages = [{"resname": "cpu_secs", "value": 1}]
        line = {"scheduler": "xce", "jobid": "1", "host": "n1", "usages": usages}
        path.write_text(f"{json.dumps(line)}\n")
        return path

    def _keep_advancing(self):
        while not self._stop.wait(0.1):
            with self._lock:
                self._advance()

    def _advance(self):
        age, seconds = time.time() - self._start, time.time() - self._began
        for directory, cpus in self._cgroups.values():
            used, stalled, moved = round(cpus * age * 1e6), round(age * 1e5), round(age * MIB)
            files = {
                "cpu.stat": f"usage_usec {used}\nuser_usec {used}\nsystem_usec 0\n",
                "io.pressure": f"some avg10=10.00 avg60=10.00 avg300=10.00 total={stalled}\n",
                "io.stat": f"8:0 rbytes={3 * moved} wbytes={moved} rios=1 wios=1\n",
            }
            for name, text in files.items():
                _replace(directory / name, text)
        self._gpus[0].joules(GPU_WATTS * age)
        held = (GIB + round(seconds * LEAK_BYTES_PER_SECOND)) // 1024
        _replace(
            self._machines["head"].root / "proc/700/status",
            f"Name:\tslurmctld\nUid:\t0\t0\t0\t0\nVmRSS:\t{held} kB\nRssAnon:\t{held} kB\n"
            "RssShmem:\t0 kB\nVmSwap:\t0 kB\nThreads:\t12\n",
        )
        calls = {kind: round(rate * age) for kind, rate in RPCS_PER_SECOND.items()}
        self._commands.sdiag(types=calls, users={"bob": sum(calls.values())}, backlog=BACKLOG)

    def end_job_103(self):
        with self._lock:
            directory, cpus = self._cgroups.pop((103, "n2"))
        _replace(directory / "cgroup.events", "populated 0\nfrozen 0\n")
        self._machines["n2"].kill(1030, 1031)
        end = int(time.time())
        minutes, seconds = divmod(round(cpus * (end - self._start)), 60)
        times = {"Start": self._start, "End": end, "NodeList": "n2"}
        times["TotalCPU"] = f"{minutes}:{seconds:02}.000"
        times["AllocTRES"] = "cpu=2,mem=2G,node=1"
        step = booked("103.batch", MaxRSS=GIB, TRESUsageInTot=f"mem={GIB}", **times)
        self._commands.sacct([booked(103, **times), step])
        # Its wait is told only now, so that the histogram moves while Prometheus watches.
        self._list(State="COMPLETED", EndTime=end, EligibleTime=self._start - WAIT)

    def end_xce_job(self):
        self._machines["n1"].remove(_XCE_JOB)
        self._machines["n1"].kill(6000)

    def kill_for_memory(self, jobid, name):
        _replace(self._cgroups[jobid, name][0] / "memory.events", "max 9\noom 1\noom_kill 1\n")

    def restart_slurmdbd(self):
        head = self._machines["head"]
        head.kill(710)
        head.process(711, "slurmdbd", started=int(time.time()) - BOOT_TIME, anon=200 * MIB)
