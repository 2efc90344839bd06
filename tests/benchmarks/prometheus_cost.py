"""What the controller's per-job series cost a real Prometheus as jobs come and go: `make bench`."""

import argparse
import re
import subprocess
import tempfile
from collections import Counter
from pathlib import Path

from rusage_exporter.demo.children import Children, local_session
from rusage_exporter.web.server import Reply
from tests.benchmarks.controller_scale import check, value
from tests.benchmarks.fast_forward import POLLS_PER_WAVE, fast_forward
from tests.benchmarks.simulated_cluster import JOBS_PER_NODE
from tests.support.exporters import eventually, serving
from tests.support.machine import MIB

HEADER = "jobs seen   series scraped   series in the head   live heap MiB   resident MiB"
ROW = "{:9}{:17}{:21.0f}{:16.1f}{:15.1f}"
WAVES = 4
_JOBID = re.compile(rb'^rusage_cluster_job_(\w+)\{.*?jobid="(\d+)"', re.MULTILINE)


def record(directory, nodes, timeout):
    """The page after each poll. All jobs get series, those that linger too."""
    flags = [f"--poll.timeout={timeout}s", f"--jobs.limit={2 * nodes * JOBS_PER_NODE}"]
    with fast_forward(directory, nodes, *flags) as cluster:
        pages = [cluster.poll() for _ in range(WAVES * POLLS_PER_WAVE)]
    for page in pages:
        check(page, nodes, booked=False)
    return pages


def series_by_job(*pages):
    series = {found for page in pages for found in _JOBID.findall(page)}
    return Counter(jobid for _, jobid in series)


def describe_series(pages):
    running, after = (series_by_job(page) for page in pages[POLLS_PER_WAVE - 1 :][:2])
    lingering, ever = max(after[jobid] for jobid in running), series_by_job(*pages)
    print(
        f"series of a job: {max(running.values())} while it runs, {lingering} once it has ended, "
        f"{max(ever.values())} in all"
    )


class Prometheus:
    """It scrapes whatever page it was last given."""

    def __init__(self, children, session):
        self._children, self._session, self._page, self._scrapes = children, session, b"", 0

    def serve(self, request):
        self._scrapes += 1
        return Reply(self._page)

    def start(self, target):
        directory = self._children.directory
        (directory / "prometheus.yml").write_text(
            "scrape_configs: [{job_name: rusage-controller, scrape_interval: 3s, "
            f"static_configs: [{{targets: ['{target}'], labels: {{cluster: simulated}}}}]}}]\n"
        )
        flags = [f"--config.file={directory}/prometheus.yml", "--web.enable-admin-api"]
        command = ["prometheus", *flags, f"--storage.tsdb.path={directory}/data"]
        self._url = f"http://{self._children.serve('prometheus', command, '/-/ready')}"

    def ingest(self, page):
        # A scrape begins only when the one before it has been stored.
        self._page, before = page, self._scrapes
        eventually(lambda: self._scrapes >= before + 2)

    def state(self):
        """Series in the head, and bytes of live heap and of resident memory."""
        # Buffers that are pooled outlast one collection.
        for _ in range(2):
            self._session.get(f"{self._url}/debug/pprof/heap?gc=1", timeout=120).raise_for_status()
        page = self._session.get(f"{self._url}/metrics", timeout=120).content
        names = b"prometheus_tsdb_head_series go_memstats_heap_alloc_bytes"
        return [value(page, name) for name in (*names.split(), b"process_resident_memory_bytes")]

    def index_bytes(self):
        reply = self._session.post(f"{self._url}/api/v1/admin/tsdb/snapshot", timeout=300)
        reply.raise_for_status()
        indexes = self._children.directory.glob("data/snapshots/*/*/index")
        return sum(index.stat().st_size for index in indexes)


def measure(directory, pages, at_once):
    with Children(directory) as children, local_session() as session:
        prometheus, states = Prometheus(children, session), []
        with serving({"/metrics": prometheus.serve}) as target:
            prometheus.start(target)
            print(HEADER)
            for number, page in enumerate([b"", *pages]):
                prometheus.ingest(page)
                if number % POLLS_PER_WAVE == 0:
                    states.append(prometheus.state())
                    series, heap, resident = states[-1]
                    jobs, scraped = number // POLLS_PER_WAVE * at_once, page.count(b"\nrusage_")
                    print(ROW.format(jobs, scraped, series, heap / MIB, resident / MIB), flush=True)
            index = prometheus.index_bytes()
    series, heap, resident = (last - first for first, last in zip(states[0], states[-1]))
    assert series > len(pages) * at_once, "Prometheus did not store the pages"
    print(
        f"bytes for a series in the head: {heap / series:.0f} of live heap, "
        f"{resident / series:.0f} resident, {index / series:.0f} of index on disk"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=500)
    parser.add_argument("--timeout", type=int, default=5, help="seconds to wait for the nodes")
    arguments = parser.parse_args()
    print(subprocess.getoutput("prometheus --version").partition(" (")[0])
    with tempfile.TemporaryDirectory(dir="/var/tmp") as directory:
        pages = record(Path(directory), arguments.nodes, arguments.timeout)
        describe_series(pages)
        measure(Path(directory), pages, arguments.nodes * JOBS_PER_NODE)


if __name__ == "__main__":
    main()
