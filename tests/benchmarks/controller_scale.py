"""What polls cost the controller exporter, on a simulated cluster: `make bench`."""

import argparse
import itertools
import os
import platform
import re
import tempfile
import time
from pathlib import Path

import psutil

from rusage_exporter.demo.children import Children, local_session
from tests.benchmarks import baseline
from tests.benchmarks.simulated_cluster import JOBS_PER_NODE, SimulatedCluster, Turn, Wave, hangs
from tests.support.certificates import Authority

POLLS = ("first", "second", "all replaced", "ended ones rest")
HEADER = (
    "release     nodes  poll              seconds   CPU s   worst scrape   peak MiB"
    "   written, bytes a job"
)
ROW = "{:10}{:7}  {:16}{:9.1f}{:8.1f}{:13.2f} s{:11.0f}{:23.0f}"
SCRAPE_PAUSE = 2
_POLLED = b'rusage_source_last_success_timestamp_seconds{source="nodes"}'


def value(page, series):
    start = page.find(b"\n" + series + b" ")
    return None if start < 0 else float(page[start : page.index(b"\n", start + 1)].split()[-1])


def peak_mib(process):
    return (
        int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) / 1024
    )


def tls_files(directory):
    """The nodes' files, and the controller's flag."""
    authority = Authority(directory)
    certificate, key = authority.issue("controller", "controller")
    (directory / "client.yml").write_text(
        f"tls_config: {{ca_file: {authority.file}, cert_file: {certificate}, key_file: {key}, "
        "server_name: node}\nbasic_auth: {username: controller, password: made-up}\n"
    )
    flag = f"--node.http.config.file={directory}/client.yml"
    return (authority.file, *authority.issue("node", "node")), [flag]


def check(page, nodes, *, booked):
    """A poll that is quick because it lost something does not count."""
    live = sum(not hangs(node) for node in range(nodes))
    assert value(page, b'rusage_cluster_nodes{state="fresh"}') == live, "a live node was missed"
    running = value(page, b'rusage_scheduler_jobs{scheduler="slurm",state="running"}')
    assert running == nodes * JOBS_PER_NODE, "squeue was not read"
    assert not re.findall(rb"rusage_source_up.* 0\.0", page), "a source is down"
    agrees = value(page, b'rusage_audit_jobs{resource="cpu",scheduler="slurm",verdict="agrees"}')
    assert not booked or agrees == live * JOBS_PER_NODE, f"{agrees} claims agree"


def scrape_cost(session, url, process, scrapes=20):
    """CPU seconds of one, between two polls."""
    before = sum(process.cpu_times()[:2])
    for _ in range(scrapes):
        session.get(url, timeout=120)
    return (sum(process.cpu_times()[:2]) - before) / scrapes


def measure(directory, release, command, nodes, arguments):
    """Prints each poll's figures."""
    interval, timeout, tls = arguments.interval, arguments.timeout, arguments.tls
    jobs = nodes * JOBS_PER_NODE
    cluster = SimulatedCluster(directory, nodes, pending=9 * jobs, old=release == baseline.COMMIT)
    now = int(time.time())
    first = Wave(0, now - 3600, now + 2 * interval)
    second = Wave(1, first.end, first.end + 3600)
    booked = None if arguments.late_records else first
    turns = (Turn(first), Turn(first), Turn(second, first, booked), Turn(second, None, first))
    for number, turn in enumerate(turns):
        cluster.add(turn, now + number * interval + 1)
    node_files, flags = tls_files(directory) if tls else ((), [])
    flags += ["--scheduler=slurm", f"--node.port={cluster.port}", f"--state.dir={directory}/state"]
    flags += [f"--poll.interval={interval}s"]
    flags += [f"--poll.timeout={timeout}s", f"--scheduler.timeout={timeout}s"]
    flags += [f"--audit.interval={interval // 2}s", f"--audit.grace={2 * interval}s"]
    with Children(directory) as children, local_session() as session:
        cluster.start_nodes(children, node_files)
        others = set(psutil.Process().children())
        command = ["env", f"PATH={cluster.path}", *command, "controller", *flags]
        url = f"http://{children.serve('controller', command)}/metrics"
        (process,) = set(psutil.Process().children()) - others
        polled, spent, written = None, 0, 0
        for number, name in enumerate(POLLS):
            worst, last, deadline = 0, polled, time.monotonic() + 600
            while polled == last:
                assert time.monotonic() < deadline, (directory / "controller.log").read_text()
                time.sleep(SCRAPE_PAUSE)
                asked = time.monotonic()
                page = session.get(url, timeout=120).content
                worst, polled = max(worst, time.monotonic() - asked), value(page, _POLLED)
            check(page, nodes, booked=name == POLLS[-1])
            before, spent = spent, sum(process.cpu_times()[:2])
            seconds = polled - cluster.poll_starts()[number]
            earlier, written = written, process.io_counters().write_bytes
            figures = seconds, spent - before, worst, peak_mib(process), (written - earlier) / jobs
            print(ROW.format(release, nodes, name, *figures), flush=True)
            # Where a poll fills the interval, there is no scrape without one.
            if name == "second" and time.time() < cluster.poll_starts()[number] + interval - 5:
                cost = 1000 * scrape_cost(session, url, process)
                print(f"{release:10}{nodes:7}  a scrape: {cost:.0f} ms of CPU", flush=True)
                spent = sum(process.cpu_times()[:2])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, nargs="+", default=[1000, 10_000])
    parser.add_argument("--interval", type=int, default=30, help="seconds between polls")
    # That of the exporter's default interval. Only the idle time between polls is cut.
    parser.add_argument("--timeout", type=int, default=30, help="seconds for commands and nodes")
    parser.add_argument("--tls", action="store_true", help="with client certificates")
    parser.add_argument("--late-records", action="store_true", help="a poll after the jobs end")
    parser.add_argument("--alone", action="store_true", help="without the older release")
    arguments = parser.parse_args()
    print(f"Python {platform.python_version()}, {platform.machine()}, {os.cpu_count()} CPUs")
    print(HEADER)
    with tempfile.TemporaryDirectory() as source:
        releases = baseline.commands(source).items()
        for nodes, (release, command) in itertools.product(arguments.nodes, releases):
            if release == baseline.THIS or not arguments.alone:
                # On a disk, since the state directory is part of the cost.
                with tempfile.TemporaryDirectory(dir="/var/tmp") as directory:
                    measure(Path(directory), release, command, nodes, arguments)


if __name__ == "__main__":
    main()
