"""What the controller exporter holds while jobs start and end, for hours on end: `make bench`."""

import argparse
import tempfile
import threading
from pathlib import Path

import psutil

from tests.benchmarks.controller_scale import check, peak_mib
from tests.benchmarks.fast_forward import fast_forward
from tests.benchmarks.simulated_cluster import JOBS_PER_NODE
from tests.support.machine import MIB

HEADER = "jobs ended   minutes   resident MiB   peak MiB   descriptors   threads   state MiB"
ROW = "{:10}{:10}{:15.1f}{:11.1f}{:14}{:10}{:12.1f}"


def measure(directory, nodes, minutes, timeout):
    """Every job ends after a minute. Yields the figures of every tenth minute."""
    process, flag = psutil.Process(), f"--poll.timeout={timeout}s"
    with fast_forward(directory, nodes, flag, poll_seconds=60, polls_per_wave=1) as cluster:
        for minute in range(minutes + 1):
            check(cluster.poll(), nodes, booked=False)
            if minute and minute % 10 == 0:
                yield (
                    minute * nodes * JOBS_PER_NODE,
                    minute,
                    process.memory_info().rss / MIB,
                    peak_mib(process),
                    process.num_fds(),
                    threading.active_count(),
                    (directory / "state/state.sqlite").stat().st_size / MIB,
                )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=int, default=80)
    parser.add_argument("--nodes", type=int, default=1000)
    parser.add_argument("--timeout", type=int, default=6, help="seconds to wait for the nodes")
    arguments = parser.parse_args()
    print(HEADER)
    with tempfile.TemporaryDirectory(dir="/var/tmp") as directory:
        for row in measure(Path(directory), arguments.nodes, arguments.minutes, arguments.timeout):
            print(ROW.format(*row), flush=True)


if __name__ == "__main__":
    main()
