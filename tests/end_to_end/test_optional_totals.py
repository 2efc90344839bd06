"""The optional totals equal the controller exporter's, on Prometheus and on VictoriaMetrics."""

import contextlib

import requests

from rusage_exporter.demo.children import Children, free_address
from rusage_exporter.demo.monitoring import query
from tests.support import paging
from tests.support.exporters import COMMAND, eventually
from tests.support.machine import GIB, MIB, Machine

# Windows of a quarter of an hour become 30 s, which a busy machine does not miss.
SPEEDUP = 30
PAIRS = {
    "jobid:rusage_cpu_seconds:sum": "rusage_cluster_job_cpu_seconds_total",
    "jobid:rusage_memory_used_bytes:sum": "rusage_cluster_job_memory_used_bytes",
    "jobid:rusage_memory_swap_bytes:sum": "rusage_cluster_job_memory_swap_bytes",
    "jobid:rusage_tasks:sum": "rusage_cluster_job_tasks",
    "user:rusage_cpu_seconds:sum": "rusage_user_cpu_seconds_total",
    "user:rusage_memory_used_bytes:sum": "rusage_user_memory_used_bytes",
}
# The controller remembers a silent node's limits, and the rules do not.
LIMITS = {
    "jobid:rusage_cpus:sum": "rusage_cluster_job_allocated_cpus",
    "jobid:rusage_memory_limit_bytes:sum": "rusage_cluster_job_allocated_memory_bytes",
}


def start_victoriametrics(children, scrape_configs, rules):
    config = {"global": {"scrape_interval": "1s"}, "scrape_configs": scrape_configs}
    address = free_address()
    children.start(
        "victoria-metrics",
        [
            "victoria-metrics",
            f"-httpListenAddr={address}",
            f"-storageDataPath={children.directory / 'victoria-metrics'}",
            f"-promscrape.config={paging.write(children, 'scrape.yml', config)}",
            "-search.latencyOffset=2s",
            "-search.disableCache",
        ],
    )
    children.start(
        "vmalert",
        [
            "vmalert",
            f"-httpListenAddr={free_address()}",
            f"-rule={rules}",
            f"-datasource.url=http://{address}",
            f"-remoteWrite.url=http://{address}",
            "-remoteWrite.flushInterval=200ms",
        ],
    )
    return address


def totals(engine, name):
    try:
        rows = query(engine, name)
    except requests.ConnectionError:
        return {}
    keys = ("scheduler", "schedd", "jobid", "user")
    return {tuple(filter(None, map(labels.get, keys))): round(value, 3) for labels, value in rows}


def agree(children, engines, pairs, *known):
    """Waits until each known figure is there and all pairs are equal, and shows what is not."""

    def differences():
        children.check()
        for name, engine in engines.items():
            for rule, key, value in known:
                if (found := totals(engine, rule).get(key)) != value:
                    yield name, rule, key, found
            for rule, metric in pairs.items():
                ours, controllers = totals(engine, rule), totals(engine, metric)
                if not ours or ours != controllers:
                    yield name, rule, ours, controllers

    with contextlib.suppress(AssertionError):
        # The engines scrape once a second.
        eventually(lambda: not any(differences()), seconds=120, pause=0.5)
        return
    assert list(differences()) == []


def job(machine, jobid, **details):
    path = machine.slurm_job(jobid, limit=GIB, **details)
    machine.cgroup(path, {"cpuset.cpus": "0-1\n", "pids.current": "3\n"})
    return path


def test_totals_agree(tmp_path, children):
    a, b = (Machine.empty(tmp_path / name) for name in "ab")
    condor = Machine.recorded(tmp_path / "c", "htcondor-25.14-v2")
    wide = job(a, 1, cpu=100, anon=200 * MIB)
    job(b, 1, cpu=50, anon=100 * MIB)
    job(a, 2, cpu=7)
    shared = job(a, 3, cpu=30, uid=42002)
    a.cgroup(shared, {"memory.stat": f"anon {MIB}\nfile {9 * MIB}\nshmem {4 * MIB}\n"})
    with contextlib.ExitStack() as stack:
        doomed = stack.enter_context(Children(tmp_path))
        nodes = {
            name: parent.serve(name, [*COMMAND, "node", *machine.flags])
            for name, machine, parent in (
                ("a", a, children),
                ("b", b, doomed),
                ("c", condor, children),
            )
        }
        flags = [f"--node.target={name}={address}" for name, address in nodes.items()]
        flags += ["--scheduler=none", "--collect=jobs", "--poll.interval=1s", "--poll.timeout=30s"]
        controller = children.serve("controller", [*COMMAND, "controller", *flags])
        scrape_configs = [
            {"job_name": "rusage-node", "static_configs": paging.targets(nodes.values())},
            {"job_name": "rusage-controller", "static_configs": paging.targets([controller])},
        ]
        path = paging.ALERTS / "optional/totals.rules.yml"
        rules = paging.shortened_rules(children, path, SPEEDUP)
        engines = {
            "Prometheus": paging.start_prometheus(children, scrape_configs, [rules]),
            "VictoriaMetrics": start_victoriametrics(children, scrape_configs, rules),
        }
        agree(
            children,
            engines,
            {**PAIRS, **LIMITS},
            ("jobid:rusage_cpu_seconds:sum", ("slurm", "1"), 150),
            ("jobid:rusage_memory_used_bytes:sum", ("slurm", "3"), 5 * MIB),
            ("user:rusage_memory_used_bytes:sum", ("slurm", "alice"), 400 * MIB),
            ("user:rusage_cpu_seconds:increase5m", ("slurm", "alice"), 0),
        )

    # One node of the wide job is silent now, and the other works on.
    a.usage(wide, cpu=120, anon=200 * MIB, limit=GIB)
    agree(
        children,
        engines,
        PAIRS,
        ("jobid:rusage_cpu_seconds:sum", ("slurm", "1"), 170),
        ("jobid:rusage_memory_used_bytes:sum", ("slurm", "1"), 200 * MIB),
        ("user:rusage_cpu_seconds:sum", ("slurm", "alice"), 177),
        (
            "max_over_time((user:rusage_cpu_seconds:increase5m == 20)[1h:1s])",
            ("slurm", "alice"),
            20,
        ),
    )
