"""The yardstick: a Slurm exporter written in the obvious way, as the published ones are.

At each scrape it walks the cgroup tree, opens each job's files, and hands the values to
prometheus-client. It knows no users, pressure or ended jobs.
"""

import argparse
import os
import re
from collections import Counter
from pathlib import Path

from prometheus_client import CollectorRegistry, start_http_server
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

JOB = re.compile(r"/job_(\d+)(/.*)?$")
# A series, its file, and its line there if the file has several.
FIGURES = [
    ("cpu_throttled_microseconds", "cpu.stat", "throttled_usec"),
    ("memory_rss_bytes", "memory.stat", "anon"),
    ("memory_cache_bytes", "memory.stat", "file"),
    ("memory_shmem_bytes", "memory.stat", "shmem"),
    ("memory_current_bytes", "memory.current", ""),
    ("memory_peak_bytes", "memory.peak", ""),
    ("memory_limit_bytes", "memory.max", ""),
    ("memory_swap_bytes", "memory.swap.current", ""),
    ("oom_kills", "memory.events", "oom_kill"),
]


def read_table(path):
    """A file of one word has it under the empty name."""
    return dict(line.rpartition(" ")[::2] for line in path.read_text().splitlines())


class PlainCollector:
    def __init__(self, root):
        self._root = root

    def collect(self):
        cpu = CounterMetricFamily("rusage_job_cpu_seconds", "", labels=["jobid", "mode"])
        names = ["tasks", *(name for name, _, _ in FIGURES)]
        gauges = {it: GaugeMetricFamily(f"rusage_job_{it}", "", labels=["jobid"]) for it in names}
        tasks = Counter()
        for directory, _, _ in os.walk(self._root):
            if match := JOB.search(directory):
                jobid, below = match.groups()
                tasks[jobid] += len(Path(directory, "cgroup.procs").read_text().split())
                if not below:
                    self._read_job(jobid, Path(directory), cpu, gauges)
        for jobid, count in tasks.items():
            gauges["tasks"].add_metric([jobid], count)
        return [cpu, *gauges.values()]

    def _read_job(self, jobid, directory, cpu, gauges):
        tables = {file: read_table(directory / file) for file in {it[1] for it in FIGURES}}
        for mode in ("user", "system"):
            cpu.add_metric([jobid, mode], int(tables["cpu.stat"][f"{mode}_usec"]) / 1e6)
        for name, file, line in FIGURES:
            if (text := tables[file].get(line, "")).isdigit():
                gauges[name].add_metric([jobid], int(text))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", help="the cgroup mount")
    parser.add_argument("--web.listen-address", dest="address", required=True)
    arguments = parser.parse_args()
    host, _, port = arguments.address.rpartition(":")
    registry = CollectorRegistry()
    registry.register(PlainCollector(arguments.root))
    _, thread = start_http_server(int(port), host, registry)
    thread.join()


if __name__ == "__main__":
    main()
