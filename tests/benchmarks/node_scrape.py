"""What the node exporter costs beside a plain collector, on a made-up Slurm node in plain files.

Every job works between two scrapes, and the scrapes are as far apart as Prometheus makes them, so
that work which is done once in some minutes counts. CPU time is the whole process's.
"""

import argparse
import compileall
import os
import platform
import re
import sys
import tempfile
import time
from pathlib import Path

import psutil

from rusage_exporter import packed_reply, protocol
from rusage_exporter.demo.children import Children, free_address, local_session
from tests.benchmarks import baseline, plain_collector
from tests.support.exporters import eventually
from tests.support.machine import GIB, MIB, SCOPE, Machine

PLAIN, POLLED = "plain", "polled too"
CASES = {
    "usual": "an unprivileged exporter",
    "grows": "the same, and every job has new page tables and 1,000 page faults at each scrape",
    "io": "a privileged one, which reads /proc/PID/io",
    "forks": "the same, and every job starts and ends a process between two scrapes",
}
POLL = f"{protocol.ROUTE}?{protocol.query(None, 60, 1000)}&{packed_reply.PARAMETER}=packed"
PRESSURE = "".join(
    f"{it} avg10=0.00 avg60=0.00 avg300=0.00 total={{0}}\n" for it in ("some", "full")
)
# A real memory.stat has some 60 lines, and a real cgroup some 50 files, which a walk must pass.
OTHER_LINES = "".join(f"other_counter_{n} 1234567\n" for n in range(40))
LAST_LINES = "".join(f"later_counter_{n} 1234567\n" for n in range(12))
FILES_IN_A_CGROUP = 50


class BusyNode:
    """Each job has an extern and a batch step, and every fourth has an srun of two tasks."""

    def __init__(self, root, jobs, case, files_in_a_cgroup=FILES_IN_A_CGROUP):
        self.machine, self.jobs, self._case = Machine.empty(root), jobs, case
        self.machine.process(5, "slurmd", cgroup="system.slice/slurmd.service")
        self._pids = {jobid: self._start(jobid) for jobid in range(1, jobs + 1)}
        self.turn = 0
        self.work()
        for directory, _, files in os.walk(self.machine.cgroups / SCOPE):
            if "cgroup.procs" not in files:
                self.machine.members(Path(directory).relative_to(self.machine.cgroups))
            for number in range(len(files), files_in_a_cgroup):
                os.mknod(f"{directory}/other.{number}")

    def _start(self, jobid):
        machine, job, pids = self.machine, f"{SCOPE}/job_{jobid}", []
        machine.usage(job, limit=(1 + jobid % 4) * GIB)
        machine.cgroup(job, {"cpuset.cpus": f"{jobid}\n"})
        steps = {"extern": [1], "batch": [2], **({"0": [1, 1]} if jobid % 4 == 0 else {})}
        for step, tasks in steps.items():
            user, title = f"{job}/step_{step}/user", f"slurmstepd: [{jobid}.{step}]"
            machine.cgroup(user, {"cgroup.events": "populated 1\nfrozen 0\n"})
            places = [(f"{job}/step_{step}/slurm", 1, "slurmstepd", 0)]
            uid = 0 if step == "extern" else 42001
            places += ((f"{user}/task_{n}", size, "work", uid) for n, size in enumerate(tasks))
            for place, size, name, owner in places:
                own = [100 * jobid + len(pids) + n for n in range(size)]
                pids += own
                machine.members(place, *own)
                for pid in own:
                    self._process(pid, name, uid=owner, title=title, cgroup=place)
        return pids

    def _process(self, pid, name, **details):
        self.machine.process(pid, name, **details)
        with open(self.machine.root / f"proc/{pid}/status", "a") as status:
            status.write("RssFile:\t4000 kB\n")

    def work(self):
        self.turn += 1
        turn, anon = self.turn, 900 * MIB + 4096 * self.turn
        page_tables = 2 * MIB + (4096 * turn if self._case in ("grows", "forks") else 0)
        faults = turn * (1000 if self._case in ("grows", "forks") else 1)
        for jobid, pids in self._pids.items():
            files = {
                "cpu.stat": f"usage_usec 1\nuser_usec {turn}123456\nsystem_usec {jobid}{turn}789\n"
                "nr_periods 0\nnr_throttled 0\nthrottled_usec 0\n",
                "memory.stat": f"anon {anon + jobid}\nfile {4096 * turn}\nkernel 8192\n"
                f"pagetables {page_tables}\nsock 0\nshmem 0\n{OTHER_LINES}"
                f"pgfault {faults}\n{LAST_LINES}",
                "memory.current": f"{anon + jobid}\n",
                "memory.peak": f"{anon + jobid}\n",
                **{
                    f"{it}.pressure": PRESSURE.format(turn * jobid)
                    for it in ("cpu", "memory", "io")
                },
            }
            self.machine.cgroup(f"{SCOPE}/job_{jobid}", files)
            if self._case == "forks":
                self._replace_child(jobid, pids)
            for pid in pids if self._case in ("io", "forks") else ():
                self.machine.io(pid, turn * MIB, turn * MIB)

    def _replace_child(self, jobid, pids):
        place, script = f"{SCOPE}/job_{jobid}/step_batch/user/task_0", pids[3]
        self.machine.kill(pids[4])
        pids[4] = 100 * jobid + 10 + self.turn % 90
        self._process(pids[4], "work", uid=42001, parent=script, cgroup=place)
        self.machine.members(place, script, pids[4])


class Exporter:
    def __init__(self, children, name, command, node):
        address = free_address()
        self._pid = children.start(name, [*command, f"--web.listen-address={address}"])
        self._url, self._node, self._session = f"http://{address}", node, local_session()
        eventually(lambda: children.check() or psutil.Process(self._pid).net_connections())
        self.scrapes, self.polls = [], []
        self.scrape()
        # From the start of the process, since an exporter may do the work before it is asked.
        self.first, self.scrapes = self._cpu_ms(), []

    def _cpu_ms(self):
        # The process's own CPU clock, which is finer than the ticks in /proc.
        return 1000 * time.clock_gettime(~self._pid << 3 | 2)

    def _get(self, path, costs, **headers):
        before = self._cpu_ms()
        reply = self._session.get(self._url + path, headers=headers, timeout=600)
        reply.raise_for_status()
        costs.append(self._cpu_ms() - before)
        return reply

    def scrape(self):
        page = self._get("/metrics", self.scrapes).text
        fresh = re.findall(rf'mode="user"}} {self._node.turn}\.123456\n', page)
        assert len(fresh) == self._node.jobs, "a job is missing, or has an old value"

    def poll(self):
        self._get(POLL, self.polls, **{"Accept-Encoding": "identity", "Connection": "close"})

    @property
    def cpu_ms(self):
        """For each interval, with all that it did between the requests."""
        return (self._cpu_ms() - self.first) / len(self.scrapes)

    @property
    def footprint(self):
        process = psutil.Process(self._pid)
        return f"{process.memory_info().rss / MIB:7.1f} MiB{process.num_fds():7}"


def start(children, node, releases, flags):
    commands = {PLAIN: [sys.executable, plain_collector.__file__, str(node.machine.cgroups)]}
    for name, command in releases.items():
        commands[name] = [*command, "node", *node.machine.flags, *flags]
    return {
        name: Exporter(children, f"{node.machine.root.name} {name}", command, node)
        for name, command in commands.items()
    }


def measure_steady(directory, releases, arguments, flags):
    releases = {**releases, **{f"{name}, {POLLED}": it for name, it in releases.items()}}
    nodes = {case: BusyNode(directory / case, arguments.jobs, case) for case in arguments.cases}
    with Children(directory) as children:
        groups = {case: start(children, node, releases, flags) for case, node in nodes.items()}
        began = time.monotonic()
        for turn in range(1, arguments.scrapes + 1):
            time.sleep(max(0, began + turn * arguments.interval - time.monotonic()))
            for case, exporters in groups.items():
                nodes[case].work()
                for name, exporter in exporters.items():
                    exporter.scrape()
                    if name.endswith(POLLED) and turn % 2:
                        exporter.poll()
        for case, exporters in groups.items():
            report(case, exporters, arguments)


def report(case, exporters, arguments):
    print(f"\n{arguments.jobs} jobs, {arguments.scrapes} scrapes: {CASES[case]}")
    print(f"{'':22}CPU per interval  times less  worst scrape    a poll     memory  files")
    for name, it in exporters.items():
        poll = f"{sum(it.polls) / len(it.polls):.1f} ms" if it.polls else ""
        ratio = exporters[PLAIN].cpu_ms / it.cpu_ms
        worst = max(it.scrapes)
        print(f"{name:22}{it.cpu_ms:13.1f} ms{ratio:12.1f}{worst:11.1f} ms{poll:>10}{it.footprint}")


def measure_first(directory, releases, jobs, flags):
    print(f"\n{jobs} jobs: from the start of the process to its first reply")
    with Children(directory) as children:
        # Without the other files, which at this size are more than a tmpfs may have inodes for.
        node = BusyNode(directory / "first", jobs, "usual", files_in_a_cgroup=0)
        for name, it in start(children, node, releases, flags).items():
            print(f"{name:22}{it.first / 1000:6.2f} s of CPU{it.footprint}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to the exporter.")
    parser.add_argument("--jobs", type=int, default=256)
    parser.add_argument("--scrapes", type=int, default=20, help="0 skips them")
    parser.add_argument("--interval", type=float, default=30, metavar="SECONDS")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--first-jobs", type=int, default=2560, help="0 skips the first scrape")
    arguments, flags = parser.parse_known_args()
    print(f"Python {platform.python_version()}, {platform.machine()}, {os.cpu_count()} CPUs")
    with tempfile.TemporaryDirectory(dir="/dev/shm") as directory:
        releases = baseline.commands(directory)
        # As an installation does. Compiling takes time, and leaves memory behind.
        for source in (directory, Path(protocol.__file__).parent):
            compileall.compile_dir(source, quiet=1)
        if arguments.scrapes:
            measure_steady(Path(directory), releases, arguments, flags)
        if arguments.first_jobs:
            measure_first(Path(directory), releases, arguments.first_jobs, flags)


if __name__ == "__main__":
    main()
