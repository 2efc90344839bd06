"""Real jobs, read back from Prometheus and compared with their processes' own /proc figures."""

import time

import psutil
import pytest

from rusage_exporter.demo.monitoring import query
from tests.cluster import schedulers
from tests.support.exporters import eventually
from tests.support.machine import MIB


def cpu_seconds(pids):
    return sum(sum(psutil.Process(pid).cpu_times()[:2]) for pid in pids)


@pytest.mark.parametrize(
    ("submit", "nodes", "mebibytes"),
    [
        (schedulers.slurm, 1, 200),
        (schedulers.slurm, 2, 80),
        (schedulers.htcondor, 1, 200),
        (schedulers.unit, 1, 200),
    ],
)
def test_job(prometheus, workdir, submit, nodes, mebibytes):
    workload = schedulers.Workload(workdir, f"{submit.__name__}{nodes}", mebibytes)
    with submit(workload, nodes) as (scheduler, jobid):
        pids = workload.pids(nodes)
        job = f'{{scheduler="{scheduler}", jobid="{jobid}"}}'

        def rows(expression):
            return eventually(lambda: query(prometheus, expression.format(job)), seconds=300)

        def value(expression):
            return rows(expression)[0][1]

        # Every exporter on this machine sees the jobs that are not Slurm's.
        over_nodes = "sum" if scheduler == "slurm" else "max"
        node_cpu = over_nodes + "(sum without (mode) (rusage_job_cpu_seconds_total{}))"
        total_cpu = "rusage_cluster_job_cpu_seconds_total{}"
        rows("rusage_cluster_job_info{}")
        time.sleep(30)
        before = cpu_seconds(pids)
        cpu = [value(f"{expression} >= {before}") for expression in (node_cpu, total_cpu)]
        after = cpu_seconds(pids)
        on_node = value(over_nodes + "(rusage_job_memory_rss_bytes{})") / MIB
        total = value("rusage_cluster_job_memory_used_bytes{}") / MIB
        infos = rows("rusage_job_info{}") + rows("rusage_cluster_job_info{}")
        users = {labels["user"] for labels, _ in infos}
        peak_cpus = value("rusage_cluster_job_peak_used_cpus{}")
        coverage = value("rusage_cluster_job_coverage_ratio{}")
        print(
            f"\n{scheduler} job {jobid} of {'/'.join(users)}, {nodes} x {mebibytes} MiB: "
            f"memory {on_node:.1f} MiB on the nodes and {total:.1f} MiB in total; "
            f"CPU {cpu[0]:.1f} s on the nodes and {cpu[1]:.1f} s in total, while /proc went from "
            f"{before:.1f} to {after:.1f} s; peak {peak_cpus:.2f} CPUs; coverage {coverage:g}"
        )
        assert users == {schedulers.USER}
        assert coverage == 1
        # An interpreter, a shell and the scheduler's helpers come on top.
        for memory in (on_node, total):
            assert nodes * mebibytes < memory < nodes * (mebibytes + 25)
        assert max(cpu) < after + 15 * nodes
        assert 0 < peak_cpus < 1.5 * nodes
        if scheduler == "slurm":
            assert len(rows("rusage_job_memory_rss_bytes{}")) == nodes
    assert value("rusage_cluster_job_end_time_seconds{}") > value(
        "rusage_cluster_job_start_time_seconds{}"
    )


def test_slurmctld_memory(prometheus):
    daemons = [p for p in psutil.process_iter(["name"]) if p.info["name"] == "slurmctld"]
    if not daemons:
        pytest.skip("needs slurmctld on this machine")

    def agreement():
        with open(f"/proc/{daemons[0].pid}/status") as status:
            lines = dict(line.split(":", 1) for line in status)
        in_proc = [int(lines[key].split()[0]) * 1024 for key in ("VmRSS", "RssAnon")]
        series = [
            f'rusage_daemon_{name}_bytes{{daemon="slurmctld"}}' for name in ("resident", "anon")
        ]
        published = [value for name in series for _, value in query(prometheus, name)]
        return published == in_proc and in_proc

    resident, anon = eventually(agreement, seconds=300)
    print(f"\nslurmctld: {resident} bytes resident and {anon} anonymous, in /proc and Prometheus")


def test_every_source_is_up(prometheus):
    eventually(
        lambda: (
            query(prometheus, "rusage_source_up") and not query(prometheus, "rusage_source_up == 0")
        )
    )
    sources = {labels["source"] for labels, _ in query(prometheus, "rusage_source_up")}
    versions = {
        labels["daemon"]: labels["version"] for labels, _ in query(prometheus, "rusage_daemon_info")
    }
    print(f"\nsources up: {', '.join(sorted(sources))}\nversions: {versions}")
    assert {"cgroup", "procfs", "nodes"} < sources
