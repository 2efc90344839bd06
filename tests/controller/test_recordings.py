"""From real trees and real listings, through HTTP, to the totals."""

import pytest

from rusage_exporter.web.exposition import Format
from tests.support.exporters import Controller, promtool_findings
from tests.support.machine import MIB, Machine, truth


@pytest.mark.parametrize("recording", ["slurm-26.05-v2", "slurm-22.05-v1"])
@pytest.mark.parametrize(
    "exporters", ["one for each slurmd", "one at sinfo's address", "two alike"]
)
def test_slurm(tmp_path, commands, served_node, node, recording, exporters):
    machine = Machine.recorded(tmp_path, recording)
    commands.recorded_slurm(recording)
    if exporters == "one at sinfo's address":
        flags = [f"--node.port={served_node(machine).port}"]
    else:
        own = [] if exporters == "two alike" else ["--slurm.node-name={}"]
        flags = [
            f"--node.target={name}={served_node(machine, *(flag.format(name) for flag in own))}"
            for name in ("n1", "n2")
        ]
    page = Controller("--scheduler=slurm", *flags, *machine.flags).poll()
    measured = node(machine).scrape()
    jobs = truth(recording)["jobs"]
    assert page.jobids() == {p["SLURM_JOB_ID"] for job in jobs for p in job["processes"]}
    for job in jobs:
        for process in job["processes"]:
            jobid = process["SLURM_JOB_ID"]
            (info,) = page.find("cluster_job_info", jobid=jobid, user=job["user"])
            assert info.labels["account"] == process["SLURM_JOB_ACCOUNT"]
            assert info.labels["partition"] == process["SLURM_JOB_PARTITION"]
            task = process.get("SLURM_ARRAY_TASK_ID")
            assert info.labels.get("array_id") == (task and f"{job['id']}_{task}")
            nodes = len(
                {p["SLURMD_NODENAME"] for p in job["processes"] if p["SLURM_JOB_ID"] == jobid}
            )
            expected = {
                "allocated_memory_bytes": int(process["SLURM_MEM_PER_NODE"]) * MIB * nodes,
                "coverage_ratio": 1,
                "memory_used_bytes": measured.value("job_memory_rss_bytes", jobid=jobid),
                "cpu_seconds_total": measured.total("job_cpu_seconds_total", jobid=jobid),
            }
            totals = {name: page.value(f"cluster_job_{name}", jobid=jobid) for name in expected}
            assert totals == pytest.approx(expected)
    assert page.by("state", "scheduler_jobs") == {"running": 10, "pending": 5, "finished": 0}
    whole = measured.total("job_cpu_seconds_total")
    for dimension in ("partition", "account", "user"):
        assert page.total(f"{dimension}_cpu_seconds_total") == pytest.approx(whole)


def test_htcondor(tmp_path, commands, served_node):
    machine = Machine.recorded(tmp_path, "htcondor-25.14-v2")
    commands.recorded_condor("htcondor-25.14-v2")
    port = served_node(machine).port
    page = Controller("--scheduler=htcondor", f"--node.port={port}", *machine.flags).poll()
    alice, bob = ["1.0", "4.0", "4.1", "5.0"], ["2.0", "3.0"]
    owners = {**dict.fromkeys(alice, "alice"), **dict.fromkeys(bob, "bob")}
    assert page.users("cluster_job_info") == owners
    spin = {"jobid": "1.0", "schedd": "localhost"}
    assert 200 * MIB < page.value("cluster_job_memory_used_bytes", **spin) < 210 * MIB
    assert page.value("cluster_job_allocated_memory_bytes", **spin) == 512 * MIB
    assert page.value("cluster_job_allocated_cpus", jobid="2.0") == 2
    assert page.by("account", "account_allocated_memory_bytes") == {"physics": 512 * MIB}
    assert page.by("state", "scheduler_jobs") == {"running": 6, "pending": 3, "finished": 0}
    assert page.by("node", "scheduler_node_up") == {"localhost": 1}
    assert set(page.by("jobid", "cluster_job_coverage_ratio").values()) == {1}


def test_units_from_a_node_target_alone(tmp_path, served_node):
    machine = Machine.recorded(tmp_path, "systemd-units-v2")
    controller = Controller("--scheduler=none", f"--node.target=w1={served_node(machine)}")
    page = controller.poll()
    running = [job for job in truth("systemd-units-v2")["jobs"] if job["processes"]]
    assert page.users("cluster_job_info") == {str(job["id"]): job["user"] for job in running}
    assert page.value("cluster_job_allocated_cpus", jobid="42") == 2
    assert page.value("cluster_job_memory_efficiency_ratio", jobid="42") == pytest.approx(
        0.51, 0.02
    )
    assert page.value("cluster_job_memory_efficiency_ratio", jobid="43") is None
    assert promtool_findings(controller.exporter.metrics(Format())) == (0, "")
