"""The node exporter's memory and descriptors while jobs start and end. Fails if they grow."""

import argparse
import sys
import tempfile
from pathlib import Path

import psutil

from rusage_exporter import protocol
from rusage_exporter.demo.children import Children, local_session
from tests.support import churn
from tests.support.exporters import COMMAND
from tests.support.machine import MIB, Machine

BATCH = 100
ROWS = 10
MAX_GROWTH_MIB = 1


def measure(directory, jobs, flags):
    machine = Machine.empty(directory / "machine")
    churn.prepare(machine)
    command = [*COMMAND, "node", *machine.flags, "--linger=1ms", *flags]
    with Children(directory) as children, local_session() as session:
        url = f"http://{children.serve('node', command)}"
        (process,) = psutil.Process().children()
        for first in range(1, jobs + 1, BATCH):
            paths = {n: churn.start(machine, n) for n in range(first, first + BATCH)}
            page = session.get(f"{url}/metrics", timeout=120).text
            assert page.count("\nrusage_job_memory_rss_bytes{") == BATCH, "jobs are missing"
            for number, path in paths.items():
                churn.end(machine, number, path)
            session.get(url + protocol.ROUTE, timeout=120).raise_for_status()
            ended = first + BATCH - 1
            if ended % (jobs // ROWS) < BATCH:
                yield (
                    ended,
                    process.memory_info().rss / MIB,
                    process.num_fds(),
                    process.num_threads(),
                )


def main():
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to the exporter.")
    parser.add_argument("--jobs", type=int, default=100_000)
    arguments, flags = parser.parse_known_args()
    print("jobs ended      memory   descriptors   threads")
    rows = []
    with tempfile.TemporaryDirectory(dir="/dev/shm") as directory:
        for row in measure(Path(directory), arguments.jobs, flags):
            print("{:10}{:8.1f} MiB{:14}{:10}".format(*row), flush=True)
            rows.append(row)
    (_, memory, descriptors, _), last = rows[0], rows[-1]
    # A connection may or may not have been closed yet.
    if last[1] > memory + MAX_GROWTH_MIB or last[2] > descriptors + 1:
        sys.exit("memory or descriptors grew")


if __name__ == "__main__":
    main()
