"""What each dashboard's queries cost a real Prometheus, with 5,000 jobs of an hour, over a day.

Each query gets a fresh server, so that the rise of its peak memory is that query's alone.
"""

import argparse
import contextlib
import itertools
import json
import random
import re
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path
from typing import NamedTuple

import psutil
import yaml

from rusage_exporter import bundle
from rusage_exporter.config.values import duration
from rusage_exporter.controller.metrics import WAIT
from rusage_exporter.demo.children import Children, local_session
from rusage_exporter.outcomes import OUTCOMES
from tests.benchmarks.simulated_cluster import ACCOUNTS, JOBS_PER_NODE, PARTITIONS, USERS
from tests.support.grafana import DASHBOARDS, Period, View, panels
from tests.support.machine import GIB, MIB
from tests.support.remote_write import write_courses

MOST_SECONDS, MOST_BYTES = 1, 200 * MIB
HOUR, SCRAPE, LINGER = 3600, 30, 300
# Prometheus takes no sample that is over an hour behind its latest.
SLICE = HOUR // 2
END = 1_750_000_000 // SLICE * SLICE
DAY = Period(24 * HOUR, 60, END - SCRAPE)
BEGINNING = END - DAY.seconds - SLICE
NODES = 500
# One more job runs all day, on many nodes.
WIDE, WIDE_NODES = "1", 100

_SELECTORS = re.findall(r"([\w:]*rusage_[\w:]+){(.*?)}(\[\$|\[\d+d)?", json.dumps(DASHBOARDS))
# With those that a query names in another way.
NAMES = sorted(
    {name for name, _, _ in _SELECTORS}
    | {"up", "ALERTS", "rusage_node_daemon_anon_bytes", "rusage_node_daemon_swap_bytes"}
    | {"rusage_exporter_build_info"}
)
_RULES = yaml.safe_load((bundle.root() / "alerts/dashboards.rules.yml").read_text())
# What a rule records is as far apart as its group says.
INTERVALS = dict.fromkeys(NAMES, SCRAPE) | {
    rule["record"]: int(duration(group["interval"]))
    for group in _RULES["groups"]
    if "interval" in group
    for rule in group["rules"]
}
_CONTROLLER = {"cluster": "main", "job": "rusage-controller", "instance": "head:10118"}


def _each(label, values):
    return [{label: str(value)} for value in values]


def _numbered(label, count):
    return _each(label, (f"{label}{number}" for number in range(count)))


def _cross(*lists):
    return [{k: v for it in row for k, v in it.items()} for row in itertools.product(*lists)]


_PARTITIONS = _numbered("partition", PARTITIONS)
# The labels that a metric has beside its target's and its job's, by a pattern for its name.
LABELS = {
    "(sparse:)?rusage_user_.+": _numbered("user", USERS),
    "rusage_account_.+": _numbered("account", ACCOUNTS),
    "rusage_partition_.+|.+_wait_seconds_(sum|count)": _PARTITIONS,
    ".+_wait_seconds_bucket": _cross(_PARTITIONS, _each("le", (*WAIT.buckets, "+Inf"))),
    ".+_jobs_ended_total": _cross(_PARTITIONS, _each("outcome", OUTCOMES)),
    ".+_pending_jobs": _cross(_PARTITIONS, _numbered("reason", 10)),
    # As many as slurmctld's tables hold.
    ".+_user_rpcs_total": _numbered("user", 200),
    ".+_scheduler_rpc.+_total": _numbered("type", 100),
    "rusage_scheduler_jobs": _each("state", ("running", "pending", "finished")),
    "rusage_cluster_nodes": _each("state", ("fresh", "silent")),
    ".+_queue_messages": _each("queue", ("agent", "dbd_agent")),
    "rusage_audit_jobs": _cross(
        _each("resource", ("cpu", "memory")),
        _each("verdict", ("agrees", "zero", "missing", "frozen", "differs", "pending")),
    ),
    "rusage_source_.+": _each("source", ("cgroup", "procfs", "squeue")),
    ".*node_daemon.+": _each("daemon", ["slurmd"]),
    ".*daemon.+": _each("daemon", ("slurmctld", "slurmdbd")),
    "rusage_job_cpu_seconds_total": _each("mode", ("user", "system")),
    "rusage_job_pressure_.+": _each("resource", ("cpu", "memory", "io")),
    "rusage_job_gpu_.+": _each("gpu", "0"),
    "ALERTS": [{"alertname": "RusageDaemonDown", "alertstate": "firing", "severity": "critical"}],
    ".+": [{}],
}
ON_NODES = r"rusage_node_.+|node_daemon:.+|instance:rusage_node_.+"
ON_BOTH = r"up|rusage_(source|exporter)_.+"
# Only HTCondor has schedds, and the nodes' count of jobs is read, but dropped for Slurm's own.
NOT_FOR_SLURM = {"$schedd", "Jobs in the scheduler C"}
OF_JOBS = r"rusage_(cluster_)?job_.+"


def read_all_day():
    """The metrics of which some query reads every job's past. Other jobs' would lie unread."""
    graphs = json.dumps(
        [
            panel
            for each in DASHBOARDS.values()
            for panel in panels(each)
            if panel["type"] == "timeseries"
        ]
    )
    read = [found[:2] for found in _SELECTORS if found[2]] + re.findall(r"(\w+){(.*?)}", graphs)
    # With this one, the index has every id.
    return {"rusage_cluster_job_info", *(name for name, it in read if "$jobid" not in it)}


class Job(NamedTuple):
    jobid: str
    nodes: range
    start: int
    end: int


def jobs_between(first, last):
    """A tenth of them are replaced every six minutes."""
    yield Job(WIDE, range(WIDE_NODES), BEGINNING, END + HOUR)
    for wave in itertools.count():
        start = BEGINNING + (wave - JOBS_PER_NODE) * HOUR // JOBS_PER_NODE
        if start >= last:
            return
        if start + HOUR + LINGER >= first:
            for node in range(NODES):
                yield Job(
                    str(10**6 + wave * NODES + node), range(node, node + 1), start, start + HOUR
                )


def node_target(number):
    name = f"n{number}"
    return {"cluster": "main", "job": "rusage-node", "instance": f"{name}:10117", "node": name}


@cache
def own_labels(name):
    found = next(labels for pattern, labels in LABELS.items() if re.fullmatch(pattern, name))
    scoped = {} if re.fullmatch(ON_BOTH, name) else {"scheduler": "slurm"}
    return [{"__name__": name, **scoped, **labels} for labels in found]


@cache
def course(name, first, last, start=BEGINNING, end=END + HOUR):
    """Its samples from `first` to `last`. Noise makes them as hard to unpack as real ones."""
    dice = random.Random(first)

    def value(now):
        if now == end + LINGER:
            return None
        if name.endswith(("_total", "_bucket", "_sum", "_count")):
            return (now - start + dice.uniform(0, SCRAPE)) * (4 if "allocated" in name else 3)
        if name.endswith("_time_seconds"):
            return end if "_end_" in name else start
        if name.endswith(("_timestamp_seconds", "_ratio")):
            return (now if "timestamp" in name else 1) - dice.random() / 2
        return dice.randrange(GIB, 2 * GIB) if "_bytes" in name else 1

    begin = max(first, end if "_end_time" in name else start)
    return begin, tuple(map(value, range(begin, min(last, end + LINGER + 1), INTERVALS[name])))


def series_between(first, last, of_all_jobs, interval):
    nodes, jobs = list(map(node_target, range(NODES))), list(jobs_between(first, last))
    for name in (it for it in NAMES if INTERVALS[it] == interval):
        if not re.fullmatch(OF_JOBS, name):
            targets = nodes if re.fullmatch(f"{ON_NODES}|{ON_BOTH}", name) else []
            targets = targets if re.fullmatch(ON_NODES, name) else [_CONTROLLER, *targets]
            for labels in _cross(targets, own_labels(name)):
                yield labels, course(name, first, last)
            continue
        for job in jobs if name in of_all_jobs else jobs[:1]:
            samples, labels = course(name, first, last, job.start, job.end), {"jobid": job.jobid}
            if name.endswith("job_info"):
                labels["user"] = f"user{int(job.jobid) % USERS}"
            if name == "rusage_cluster_job_info" and int(job.jobid) % 2 == 0:
                labels["array_id"] = f"7_{job.jobid}"
            targets = [_CONTROLLER] if "cluster" in name else [nodes[n] for n in job.nodes]
            for target, own in itertools.product(targets if samples[1] else (), own_labels(name)):
                yield {**target, **own, **labels}, samples


@contextlib.contextmanager
def prometheus(directory, storage, *flags):
    config = directory / "prometheus.yml"
    config.write_text("{}")
    command = ["prometheus", f"--config.file={config}", f"--storage.tsdb.path={storage}", *flags]
    with Children(directory) as children:
        address = children.serve("prometheus", command, "/-/ready")
        (process,) = psutil.Process().children()
        yield address, process


def load(directory):
    """Leaves the day in blocks, which a server opens at once."""
    flags = ("--web.enable-remote-write-receiver", "--web.enable-admin-api")
    all_day = read_all_day()
    with (
        tempfile.TemporaryDirectory(dir=directory) as storage,
        prometheus(directory, storage, *flags) as (address, _),
        local_session() as session,
    ):
        for first in range(BEGINNING, END, SLICE):
            # No other query looks back for more than an hour.
            of_all_jobs = NAMES if first >= END - HOUR - SLICE else all_day
            for interval in set(INTERVALS.values()):
                series = series_between(first, first + SLICE, of_all_jobs, interval)
                write_courses(session, address, series, interval)
            course.cache_clear()
        reply = session.post(f"http://{address}/api/v1/admin/tsdb/snapshot", timeout=3600)
        reply.raise_for_status()
        Path(storage, "snapshots", reply.json()["data"]["name"]).rename(directory / "day")


def questions(uid):
    """Each query's name, and how to ask it of a page."""
    dashboard = DASHBOARDS[uid]
    for panel in panels(dashboard):
        for target in panel["targets"]:
            yield f"{panel['title']} {target['refId']}", lambda page, it=target: page.ask(it)
    for each in dashboard["annotations"].get("list", ()):
        yield each["name"], lambda page, it=each: page.over_time(it["expr"])
    for each in dashboard["templating"]["list"]:
        if each["type"] == "query":
            yield f"${each['name']}", lambda page, it=each: page.options(it["name"])


class Cost(NamedTuple):
    name: str
    seconds: float
    bytes: int
    is_answered: bool


def measure(directory, uid, chosen, name, ask):
    with prometheus(directory, directory / "day") as (address, process):
        page = View(address, uid, DAY, **chosen)
        cpu, resident = sum(process.cpu_times()[:2]), process.memory_info().rss
        answer = ask(page)
        used = sum(process.cpu_times()[:2]) - cpu
        peak = re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text())
    return Cost(name, used, int(peak[1]) * 1024 - resident, bool(answer))


def typical(*question):
    """One that comes near a limit is asked three times, and the median counts."""
    costs = [measure(*question)]
    if costs[0].seconds > MOST_SECONDS / 2:
        costs += (measure(*question) for _ in range(2))
    median = sorted(costs, key=lambda it: it.seconds)[len(costs) // 2]
    return median._replace(bytes=max(it.bytes for it in costs))


def report(directory, only):
    """Prints each page's cost, and gives what is wrong."""
    ended = next(job for job in jobs_between(END - SLICE, END) if END - SLICE < job.end < END)
    jobs = ({}, {"jobid": WIDE}, {"jobid": ended.jobid})
    faults = []
    print(f"{'dashboard':34}queries  CPU s in all  most CPU s  most MiB  the slowest")
    for uid in DASHBOARDS:
        asked = [it for it in questions(uid) if re.search(only, f"{uid} {it[0]}")]
        unanswered = {name for name, _ in asked} - NOT_FOR_SLURM
        for chosen in (jobs if uid == "rusage-job" else [{}]) if asked else ():
            costs = [typical(directory, uid, chosen, *question) for question in asked]
            unanswered -= {cost.name for cost in costs if cost.is_answered}
            slowest, page = max(costs, key=lambda it: it.seconds), " ".join((uid, *chosen.values()))
            print(
                f"{page:34}{len(costs):7}{sum(it.seconds for it in costs):14.1f}"
                f"{slowest.seconds:12.2f}{max(it.bytes for it in costs) / MIB:10.0f}"
                f"  {slowest.name}",
                flush=True,
            )
            faults += (
                f"{page}: {it.name} takes {it.seconds:.2f} s and {it.bytes / MIB:.0f} MiB"
                for it in costs
                if it.seconds > MOST_SECONDS or it.bytes > MOST_BYTES
            )
        faults += (f"{uid}: {name} finds nothing, so its cost is unknown" for name in unanswered)
    return faults


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", type=Path, help="a directory in which to keep the day's series")
    parser.add_argument("--only", default="", help="a pattern for a query's dashboard and title")
    options = parser.parse_args()
    print(subprocess.getoutput("prometheus --version").partition(" (")[0])
    with tempfile.TemporaryDirectory(dir="/var/tmp") as temporary:
        directory = options.keep or Path(temporary)
        directory.mkdir(exist_ok=True)
        if not (directory / "day").exists():
            load(directory)
        sys.exit("\n".join(report(directory, options.only)) or None)


if __name__ == "__main__":
    main()
