"""What the controller exporter holds while jobs start and end, for hours on end: `make bench`."""

import argparse
import sys
import tempfile
import threading
from pathlib import Path

import psutil

from tests.benchmarks.controller_scale import check
from tests.benchmarks.fast_forward import POLL_SECONDS, POLLS_PER_WAVE, fast_forward
from tests.benchmarks.simulated_cluster import JOBS_PER_NODE
from tests.support.machine import MIB

HEADER = "jobs ended   hours   resident MiB   Python blocks   descriptors   threads   state MiB"
ROW = "{:10}{:8.1f}{:15.1f}{:16}{:14}{:10}{:12.1f}"


def measure(directory, nodes, jobs, timeout):
    """Yields the figures after each tenth of the jobs."""
    at_once, process, tenth = nodes * JOBS_PER_NODE, psutil.Process(), 1
    with fast_forward(directory, nodes, f"--poll.timeout={timeout}s") as cluster:
        for wave in range(-(-jobs // at_once) + 1):
            for _ in range(POLLS_PER_WAVE):
                check(cluster.poll(), nodes, booked=False)
            if wave * at_once >= jobs * tenth / 10:
                tenth += 1
                yield (
                    wave * at_once,
                    (wave + 1) * POLLS_PER_WAVE * POLL_SECONDS / 3600,
                    process.memory_info().rss / MIB,
                    sys.getallocatedblocks(),
                    process.num_fds(),
                    threading.active_count(),
                    (directory / "state/state.sqlite").stat().st_size / MIB,
                )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=100_000)
    parser.add_argument("--nodes", type=int, default=200)
    parser.add_argument("--timeout", type=int, default=3, help="seconds to wait for the nodes")
    arguments = parser.parse_args()
    print(HEADER)
    with tempfile.TemporaryDirectory(dir="/var/tmp") as directory:
        for row in measure(Path(directory), arguments.nodes, arguments.jobs, arguments.timeout):
            print(ROW.format(*row), flush=True)


if __name__ == "__main__":
    main()
