"""Two nodes with real processes as jobs, a scheduler that leaks and records 0, and the exporters.

Making a cgroup takes root. Each node gets a directory in the shape of a cgroup tree that has no
controllers, which says only which process is in which job and what the job asked for. Every
measurement comes from /proc, of which a node sees only its own jobs: this machine may be running a
real scheduler's.
"""

from __future__ import annotations

import itertools
import json
import os
import sys
from pathlib import Path
from typing import NamedTuple

from rusage_exporter.config.values import Address
from rusage_exporter.demo import workloads
from rusage_exporter.demo.children import Children
from rusage_exporter.demo.monitoring import scrape_interval
from rusage_exporter.demo.speedup import shorten

# The .deb and the .rpm keep their libraries where a bare Python does not look.
_MODULE = ("env", f"PYTHONPATH={os.pathsep.join(sys.path)}", sys.executable, "-m")
EXPORTER = (*_MODULE, "rusage_exporter")


class DemoJob(NamedTuple):
    what: str
    nodes: tuple[str, ...]
    # On each of its nodes.
    mebibytes: int
    mebibytes_asked: int | None
    busy_share: float


NODES = ("n1", "n2")
JOBS = {
    "1": DemoJob("busy", ("n1",), 20, 32, 1.0),
    "2": DemoJob("idle", ("n1",), 0, 1024, 0.0),
    "3": DemoJob("memory-hungry", ("n2",), 300, 384, 0.0),
    "4": DemoJob("on two nodes", NODES, 50, None, 0.1),
}


def start(children: Children, speedup: int) -> tuple[dict[str, Address], Address]:
    """The addresses of the node exporters, by name, and of the controller exporter."""
    workload = (*_MODULE, workloads.__name__, str(speedup))
    cpus = itertools.cycle(sorted(os.sched_getaffinity(0)))
    procfs = {node: _without_processes(children.directory / f"{node}-proc") for node in NODES}
    for jobid, job in JOBS.items():
        for node in job.nodes:
            command = [*workload, "job", str(job.mebibytes), str(job.busy_share)]
            pid, cpu = children.start(f"job-{jobid}-{node}", command), next(cpus)
            os.sched_setaffinity(pid, {cpu})
            (procfs[node] / str(pid)).symlink_to(f"/proc/{pid}")
            unit = children.directory / node / f"xcecd-worker-{jobid}.service"
            unit.mkdir(parents=True)
            (unit / "cgroup.procs").write_text(f"{pid}\n")
            (unit / "cpuset.cpus").write_text(f"{cpu}\n")
            if job.mebibytes_asked is not None:
                (unit / "memory.max").write_text(f"{job.mebibytes_asked * workloads.MIB}\n")
    nodes = {}
    for node in NODES:
        tree = children.directory / node
        (tree / "cgroup.controllers").touch()
        paths = [f"--path.cgroupfs={tree}", f"--path.procfs={procfs[node]}"]
        nodes[node] = children.serve(node, [*EXPORTER, "node", *paths])
    # With the pid in its name, two demos do not watch each other's daemon.
    daemon = f"xcectld-{os.getpid()}"
    children.start("daemon", [*workload, "daemon", daemon])
    flags = [
        "--scheduler=none",
        f"--reports.file={_write_reports(children)}",
        f"--audit.grace={shorten('5m', speedup)}",
        f"--daemon=xce={daemon}",
        f"--poll.interval={scrape_interval(speedup)}",
        *(f"--node.target={node}={address}" for node, address in nodes.items()),
    ]
    return nodes, children.serve("controller", [*EXPORTER, "controller", *flags])


def _without_processes(directory: Path) -> Path:
    directory.mkdir()
    for entry in Path("/proc").iterdir():
        if not entry.name.isdigit():
            (directory / entry.name).symlink_to(entry)
    return directory


def scrape_configs(nodes: dict[str, Address], controller: Address) -> list[dict[str, object]]:
    """The nodes are named, as the controller's /sd would name them."""
    named = [{"targets": [str(at)], "labels": {"node": node}} for node, at in nodes.items()]
    return [
        {"job_name": "rusage-node", "static_configs": named},
        {"job_name": "rusage-controller", "static_configs": [{"targets": [str(controller)]}]},
    ]


def _write_reports(children: Children) -> Path:
    """As `xce` kept them: its controller knew two names that no worker sent, and left both at 0."""
    usages = [{"resname": name, "value": 0} for name in ("cputime", "mem")]
    lines = (
        json.dumps({"scheduler": "xce", "jobid": jobid, "host": node, "usages": usages})
        for jobid, job in JOBS.items()
        for node in job.nodes
    )
    path = children.directory / "reports.jsonl"
    path.write_text("".join(f"{line}\n" for line in lines))
    return path
