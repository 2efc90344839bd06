"""What a scrape costs the node exporter, on a made-up Slurm node in plain files: `make bench`."""

import argparse
import itertools
import os
import platform
import tempfile
from pathlib import Path

import psutil

from rusage_exporter.demo.children import Children, local_session
from tests.benchmarks import baseline
from tests.support.machine import MIB, Machine

PRESSURE = "some avg10=0.00 avg60=0.00 avg300=0.00 total={0}\nfull avg10=0.00 total={0}\n"
# A real memory.stat has some 60 lines.
OTHER_MEMORY_LINES = "".join(f"other_counter_{n} 1234567\n" for n in range(57))


def work(machine, path, turn):
    """Rewrite the files that change while a job computes."""
    anon = 900 * MIB + 4096 * turn
    files = {
        "cpu.stat": f"usage_usec 1\nuser_usec {turn}123456\nsystem_usec {turn}789\n",
        "memory.stat": f"anon {anon}\nfile {4096 * turn}\nshmem 0\n{OTHER_MEMORY_LINES}",
        "memory.current": anon,
        "memory.peak": anon,
        **{f"{name}.pressure": PRESSURE.format(turn) for name in ("cpu", "memory", "io")},
    }
    machine.cgroup(path, files)


def measure(directory, command, jobs, arguments, flags):
    machine, scrapes = Machine.empty(directory / "machine"), arguments.scrapes
    if arguments.slurmd:
        machine.process(5, "slurmd", cgroup="system.slice/slurmd.service")
    paths = [machine.slurm_job(jobid, limit=1024 * MIB) for jobid in range(1, jobs + 1)]
    for path in paths:
        work(machine, path, 1)
        machine.cgroup(path, {"cpuset.cpus": "0\n"})
    # As a privileged exporter finds them, which costs more.
    for jobid in range(1, jobs + 1):
        machine.io(10 * jobid, jobid, jobid)
        machine.io(10 * jobid + 1, jobid * MIB, jobid * MIB)
    with Children(directory) as children, local_session() as session:
        url = f"http://{children.serve('node', [*command, 'node', *machine.flags, *flags])}/metrics"
        (process,) = psutil.Process().children()
        session.get(url, timeout=120)
        costs, turn = [], 1
        for changing in (paths[:1], paths):
            before = sum(process.cpu_times()[:2])
            for _ in range(scrapes):
                turn += 1
                for path in changing:
                    work(machine, path, turn)
                shown = session.get(url, timeout=120).text.count(f'mode="user"}} {turn}.123456\n')
                assert shown == len(changing), "the exporter served an old value"
            costs.append(1000 * (sum(process.cpu_times()[:2]) - before) / scrapes)
        return *costs, process.memory_info().rss / MIB, process.num_fds()


def main():
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to the exporter.")
    parser.add_argument("--jobs", type=int, nargs="+", default=[256, 2560])
    parser.add_argument("--scrapes", type=int, default=40)
    parser.add_argument("--slurmd", action="store_true", help="give the node a slurmd to watch")
    arguments, flags = parser.parse_known_args()
    print(f"Python {platform.python_version()}, {platform.machine()}, {os.cpu_count()} CPUs")
    print(
        "release    jobs   CPU per scrape: one job changed   all changed     memory   descriptors"
    )
    with tempfile.TemporaryDirectory() as source:
        releases = baseline.commands(source).items()
        for jobs, (name, command) in itertools.product(arguments.jobs, releases):
            with tempfile.TemporaryDirectory(dir="/dev/shm") as directory:
                figures = measure(Path(directory), command, jobs, arguments, flags)
            row = "{:10}{:5}{:31.1f} ms{:11.1f} ms{:7.1f} MiB{:14}".format(name, jobs, *figures)
            print(row, flush=True)


if __name__ == "__main__":
    main()
