"""A machine's /sys/fs/cgroup, /proc and other files, as plain files in a directory."""

import json
import shutil
from pathlib import Path

from rusage_exporter.health import Source
from rusage_exporter.heap.results import Figures, Lost, Result, ResultDirectory
from rusage_exporter.kernel.procfs import Procfs

FIXTURES = Path(__file__).parent.parent / "fixtures"
MIB, GIB = 2**20, 2**30
BOOT_TIME = 1_700_000_000
SCOPE = "system.slice/slurmstepd.scope"
HTCONDOR = "system.slice/condor.service/htcondor"


def truth(recording):
    return json.loads((FIXTURES / recording / "truth.json").read_text())


class Machine:
    def __init__(self, root):
        self.root = root
        self.cgroups = root / "sys/fs/cgroup"
        self.flags = [
            f"--path.rootfs={root}",
            f"--path.procfs={root}/proc",
            f"--path.sysfs={root}/sys",
        ]

    @classmethod
    def empty(cls, root):
        machine = cls(root)
        machine.write(
            {
                "sys/fs/cgroup/cgroup.controllers": "cpuset cpu memory\n",
                "proc/stat": f"cpu  1 0 1 1 0 0 0 0 0 0\nbtime {BOOT_TIME}\n",
                "proc/meminfo": f"MemTotal: {64 * MIB} kB\nMemAvailable: {48 * MIB} kB\n",
                "etc/passwd": "root:x:0:0\nalice:x:42001:1\nbob:x:42002:1\nslurm:x:64030:1\n",
            }
        )
        return machine

    @classmethod
    def recorded(cls, root, recording):
        machine = cls(root)
        machine.load(recording, "tree")
        return machine

    def load(self, recording, name):
        self.write(json.loads((FIXTURES / recording / f"{name}.json").read_text()))

    def write(self, files, under=""):
        for name, content in files.items():
            path = self.root / under / name
            path.parent.mkdir(parents=True, exist_ok=True)
            if isinstance(content, dict):
                path.symlink_to(content["link"])
            else:
                path.write_bytes(str(content).encode(errors="surrogateescape"))

    def cgroup(self, path, files):
        self.write(files, f"sys/fs/cgroup/{path}")

    def members(self, path, *pids):
        listing = "".join(f"{pid}\n" for pid in pids)
        self.cgroup(path, {"cgroup.procs": listing, "cgroup.threads": listing})

    def usage(self, path, *, cpu=10, anon=100 * MIB, peak=None, limit="max", populated=1):
        self.cgroup(
            path,
            {
                "cgroup.events": f"populated {populated}\nfrozen 0\n",
                "cpu.stat": f"usage_usec 1\nuser_usec {round(cpu * 1e6)}\nsystem_usec 0\n",
                "memory.stat": f"anon {anon}\nfile 0\nshmem 0\nanon_thp 7\n",
                "memory.current": f"{anon}\n",
                "memory.peak": f"{peak or anon}\n",
                "memory.max": f"{limit}\n",
                "memory.swap.current": "0\n",
                "memory.events": "low 0\nmax 9\noom 0\noom_kill 0\n",
            },
        )

    def process(self, pid, name, *, uid=0, parent=1, title=None, cgroup="", **details):
        """`started` is in seconds after boot, and CPU times in seconds."""
        d = {"started": 50, "cpu": 0, "reaped": 0, "anon": MIB, "fork": False, "session": pid}
        d.update(details)
        ticks = [round(d[key] * 100) for key in ("cpu", "reaped", "started")]
        flags = 0x40 if d["fork"] else 0
        stat = (
            f"{pid} ({name[:15]}) S {parent} {pid} {d['session']} 0 -1 {flags} 0 0 0 0 "
            f"{ticks[0]} 0 {ticks[1]} 0 20 0 1 0 {ticks[2]}" + " 0" * 30 + "\n"
        )
        files = {
            "stat": stat,
            "statm": f"9999 {d['anon'] // 4096} 0 0 0 0 0\n",
            "status": f"Name:\t{name}\nUid:\t{uid}\t{uid}\t{uid}\t{uid}\n"
            f"RssAnon:\t{d['anon'] // 1024} kB\nRssShmem:\t0 kB\nVmSwap:\t0 kB\nThreads:\t1\n",
            "cmdline": (title or name) + "\0",
            "cgroup": f"0::/{cgroup}\n",
            "environ": d.get("environ", ""),
            "limits": "Max open files            1024                 4096       files\n",
            "fd/0": "",
        }
        self.write(files, f"proc/{pid}")

    def heap_scan(self, pid, daemon, lost_lists):
        """Leaves a result as `heap-scan --output` does, and gives the flag that reads it."""
        directory, lost = self.root / "scans", Lost(4064, lost_lists, "list_t")
        directory.mkdir(exist_ok=True)
        procfs = Procfs(f"{self.root}/proc", Source("procfs"))
        result = Result(daemon, pid, BOOT_TIME, Figures(MIB + lost.bytes, lost.bytes, (lost,), 1))
        ResultDirectory(str(directory), procfs).write(result, procfs.process(pid).start_ticks + 1)
        return f"--heap.dir={directory}"

    def io(self, pid, read, written):
        """Without this, a process's I/O is as unreadable as another user's."""
        counts = f"rchar: 9\nread_bytes: {read}\nwrite_bytes: {written}\ncancelled_write_bytes: 1\n"
        self.write({f"proc/{pid}/io": counts})

    def reuse_pid(self, pid, name, **details):
        """In /proc the new process has another inode, which a disk's file system may not give."""
        (self.root / f"proc/{pid}").rename(self.root / f"was-{pid}")
        self.process(pid, name, **details)
        shutil.rmtree(self.root / f"was-{pid}")

    def as_v1(self):
        (self.cgroups / "cgroup.controllers").unlink()
        return self

    def v1_job(self, path, *pids, cpu=10, anon=100 * MIB, cpus=None):
        self.cgroup(f"cpu,cpuacct/{path}", {"cpuacct.stat": f"user {cpu * 100}\nsystem 0\n"})
        self.cgroup(f"memory/{path}", {"memory.stat": f"total_rss {anon}\n"})
        self.cgroup(f"memory/{path}", {"memory.oom_control": "under_oom 0\noom_kill 0\n"})
        if cpus:
            self.cgroup(f"cpuset/{path}", {"cpuset.cpus": cpus})
        for hierarchy in ("cpu,cpuacct", "memory"):
            listing = "".join(f"{pid}\n" for pid in pids)
            self.cgroup(f"{hierarchy}/{path}", {"cgroup.procs": listing, "tasks": listing})

    def slurm_job(self, jobid, *, name=None, scope=SCOPE, uid=42001, started=50, **usage):
        """A batch job. Its step daemon's pid is 10 times its id, and its task's is the next."""
        path, daemon = f"{scope}/{name or f'job_{jobid}'}", jobid * 10
        self.usage(path, **usage)
        self.members(path)
        own, task = f"{path}/step_batch/slurm", f"{path}/step_batch/user/task_0"
        self.members(own, daemon)
        self.members(task, daemon + 1)
        title = f"slurmstepd: [{jobid}.batch]"
        self.process(daemon, "slurmstepd", title=title, cgroup=own, started=started)
        self.process(daemon + 1, "work", uid=uid, parent=daemon, cgroup=task, started=started + 1)
        return path

    def condor_job(
        self, jobid, starter, *, slot="slot1_1", execute="/var/lib/condor/execute", **usage
    ):
        """Without an id, the job has no slot ad yet."""
        name = f"{execute.replace('/', '_')}_{slot}@host"
        path = f"{HTCONDOR}/{name}.slice"
        self.usage(path, **usage)
        self.members(path)
        self.members(f"{path}/{name}.scope", starter + 1)
        self.process(starter, "condor_starter", cgroup="system.slice/condor.service/leaf")
        self.process(starter + 1, "work", uid=42001, parent=starter, cgroup=f"{path}/{name}.scope")
        (self.root / f"{execute[1:]}/dir_{starter}/scratch").mkdir(parents=True, exist_ok=True)
        if jobid is not None:
            self.write({f"{execute[1:]}/dir_{starter}/htcondor/.update.ad": slot_ad(jobid)})
        return path

    def remove(self, path):
        shutil.rmtree(self.cgroups / path)

    def kill(self, *pids):
        for pid in pids:
            shutil.rmtree(self.root / f"proc/{pid}")


def slot_ad(jobid, owner="alice"):
    return (
        f'GlobalJobId = "submit.example.org#{jobid}#1700000000"\nRemoteOwner = "{owner}@pool"\n'
        f"Cpus = 2\nJobStart = {BOOT_TIME + 40}\n"
    )
