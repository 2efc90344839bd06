"""Trees as OpenPBS's hook and other exporters describe them. None is from a live system."""

import json
import os
import socket
import time

import pytest

from tests.support.exporters import COMMAND, Controller, eventually, run, scrape
from tests.support.machine import BOOT_TIME, GIB, MIB, Machine

V1 = [
    ("pbs", "pbs_jobs.service/jobid/123.pbs01.example.org", "123"),
    ("pbs", "pbs_jobs.service/jobid/123[4].pbs01", "123[4]"),
    ("pbs", "pbs_jobs.service/jobid/123[0].pbs01", "123[0]"),
    ("pbs", "site_prefix.service/jobid/123.2", "123"),
    ("pbs", "pbspro.slice/pbspro-123.pbs\\x2d01.slice", "123"),
    ("pbs", "pbspro.slice/pbspro-123\\x5b4\\x5d.pbs01.slice", "123[4]"),
    ("pbs", "pbspro/123[4].pbs01", "123[4]"),
    ("lsf", "lsf/cluster1/job.42.3170.1700000000", "42"),
    ("lsf", "lsf/cluster1/job.42[2].3170.1700000000", "42[2]"),
]
V2 = [
    ("pbs", "pbs_jobs.service/jobs/123", "123"),
    ("pbs", "pbs_jobs.service/jobs/123.1", "123"),
    ("pbs", "pbs_jobs.service/jobs/123.2", "123[1]"),
    ("pbs", "pbs_jobs.service/jobs/123[4].pbs01", "123[4]"),
    ("lsf", "lsf/cluster1/job.42.3170.1700000000", "42"),
    ("lsf", "lsf/cluster1/job.42[0].3170.1700000000", "42"),
    ("lsf", "lsf/cluster1/job.42[20].3170.1700000000", "42[20]"),
]
PBS, LSF = V2[0][1], V2[4][1]


def v2_job(machine, path, pid=10, environ="", **usage):
    machine.usage(path, **usage)
    machine.members(path)
    machine.members(f"{path}/leaf", pid, pid + 1)
    machine.process(pid, "res")
    machine.process(pid + 1, "work", uid=42001, parent=pid, environ=environ)


def check(page, scheduler, jobid):
    assert page.users() == {jobid: "alice"}
    assert page.by("scheduler", "node_jobs") == {scheduler: 1}
    assert page.total("job_cpu_seconds_total", scheduler=scheduler, jobid=jobid) == 10
    assert (page.value("job_memory_rss_bytes"), page.value("job_cpus")) == (100 * MIB, 4)
    assert page.find("source_errors_total") == page.find("job_fallback_info") == []


@pytest.mark.parametrize(("scheduler", "path", "jobid"), V1)
def test_v1(machine, node, scheduler, path, jobid):
    machine.as_v1().v1_job(path, 10, cpus="0-3\n")
    machine.process(10, "work", uid=42001)
    check(node(machine).scrape(), scheduler, jobid)


@pytest.mark.parametrize(("scheduler", "path", "jobid"), V2)
def test_v2(machine, node, scheduler, path, jobid):
    v2_job(machine, path, environ="PBS_JOBID=9.pbs\0LSB_JOBID=9\0NCPUS=99\0")
    machine.cgroup(path, {"cpuset.cpus": "0-3\n"})
    check(node(machine).scrape(), scheduler, jobid)


def test_sites_own_pattern_comes_first(machine, node):
    v2_job(machine, LSF)
    page = node(machine, "--unit=mine=job.{jobid}.*.*").scrape()
    assert page.by("scheduler", "job_info", jobid="42") == {"mine": 1}


def test_idle_node_has_no_jobs(machine, node):
    for home in ("pbs_jobs.service/jobs", "lsf/cluster1"):
        machine.members(home)
    assert node(machine).scrape().by("scheduler", "node_jobs") == {"pbs": 0, "lsf": 0}


def test_orphan_has_ended(machine, node):
    path = V1[0][1]
    machine.as_v1().v1_job(path, 10)
    exporter = node(machine)
    exporter.scrape()
    for directory in list(machine.cgroups.glob(f"*/{path}")):
        directory.rename(f"{directory}.orphan")
    page = exporter.scrape()
    assert page.value("node_jobs") == 0
    assert page.by("jobid", "job_end_time_seconds").keys() == {"123"}


@pytest.mark.parametrize("path", [PBS, LSF])
def test_user_waits_while_only_root_has_processes(machine, node, path):
    v2_job(machine, path)
    machine.members(f"{path}/leaf", 10)
    exporter = node(machine)
    assert exporter.scrape().users() == {}
    machine.members(f"{path}/leaf", 10, 11)
    assert list(exporter.scrape().users().values()) == ["alice"]


@pytest.mark.parametrize(("shares", "cpus"), [(3000, 3), (1024, None), (2, None)])
def test_pbs_cpus_from_the_hooks_shares(machine, node, shares, cpus):
    machine.as_v1().v1_job(V1[0][1], 10)
    machine.cgroup(f"cpu,cpuacct/{V1[0][1]}", {"cpu.shares": shares})
    assert node(machine).scrape().value("job_cpus") == cpus


@pytest.mark.parametrize(
    ("path", "environ", "cpus"),
    [
        # As for select=1:ncpus=8:mpiprocs=8.
        (PBS, "NCPUS=1", None),
        (LSF, "LSB_MCPU_HOSTS=alias 3 ", 3),
        (LSF, "LSB_MCPU_HOSTS=n0 8 n1 2 n1.example.org 3", 5),
        (LSF, "LSB_MCPU_HOSTS=n2 8 n3 2", None),
        (LSF, "LSB_MCPU_HOSTS=n1 many", None),
        (LSF, "LSB_MCPU_HOSTS=n1", None),
    ],
)
def test_cpus_without_a_cpuset(machine, node, monkeypatch, path, environ, cpus):
    monkeypatch.setattr(socket, "gethostname", lambda: "N1.example.org")
    v2_job(machine, path, environ=f"{environ}\0")
    assert node(machine).scrape().value("job_cpus") == cpus


@pytest.mark.parametrize(
    ("hosts", "affinity", "bound", "cpuset", "cpus"),
    [
        ("n1 1", "core(6)*1", "0,1,2,3,4,5", None, 6),
        ("n1 1", None, "0-5", None, 6),
        ("n1 1", "core(6)*1", None, None, None),
        ("n1 1", "core(1)*6", None, None, None),
        ("n1 2", "socket(1)*1", None, None, None),
        ("n1 1 n2 1", "core(6)*1", "0-5", None, None),
        ("n1 1 n2 1", None, "0-5", None, None),
        ("n1 4 n2 2", "thread(1)*1", "0-3", None, 4),
        ("n1 4", "core(1,exclusive=(core,alljobs))*1:distribute=pack", None, None, 4),
        ("n1 1", "core(2)*1:cpubind=socket", "0-31", "0-31", None),
        ("n1 1", "socket(1)*1:cpubind=socket", "0-31", "0-31", 32),
        ("n1 1", "core(6)*1", "junk", None, None),
    ],
)
def test_p22_lsf_slot_of_several_cpus(
    machine, node, monkeypatch, hosts, affinity, bound, cpuset, cpus
):
    monkeypatch.setattr(socket, "gethostname", lambda: "n1")
    request = "select[type == local] order[r15s:pg] " + f"affinity[{affinity}]" * bool(affinity)
    environ = f"LSB_MCPU_HOSTS={hosts} \0LSB_EFFECTIVE_RSRCREQ={request}\0"
    v2_job(machine, LSF, environ=environ + f"LSB_BIND_CPU_LIST={bound}\0" * bool(bound))
    machine.cgroup(LSF, {"cpuset.cpus": cpuset or ""})
    exporter = node(machine)
    assert [exporter.scrape(after).value("job_cpus") for after in (0, 60)] == [cpus, cpus]


@pytest.mark.parametrize(
    ("hard", "soft", "limit"),
    [(4 * GIB, -1, 4 * GIB), (63 * GIB, 4 * GIB, 4 * GIB), (63 * GIB, -1, None)],
    ids=["requested", "soft_limit", "no request and no default"],
)
def test_pbs_memory_limit_is_the_jobs_own(machine, node, hard, soft, limit):
    path = V1[0][1]
    machine.as_v1().v1_job(path, 10)
    machine.cgroup("memory/pbs_jobs.service/jobid", {"memory.limit_in_bytes": 63 * GIB})
    files = {"memory.limit_in_bytes": hard, "memory.soft_limit_in_bytes": soft}
    machine.cgroup(f"memory/{path}", files)
    assert node(machine).scrape().value("job_memory_limit_bytes") == limit


def test_p21_pbs_job_holds_the_nodes_where_it_has_no_process(tmp_path, served_node, node, cleanup):
    path, hour_ago = V1[0][1], time.time() - 3600
    first, *sisters, earlier = (Machine.empty(tmp_path / f"n{n}").as_v1() for n in range(4))
    first.v1_job(path, 10, cpu=8 * 3600, cpus="0-7")
    first.process(10, "work", uid=42001, started=hour_ago - BOOT_TIME)
    for machine in (*sisters, earlier):
        machine.v1_job(path, cpu=0, anon=0, cpus="0-7")
        made = hour_ago - 86400 * (machine is earlier)
        for directory in machine.cgroups.glob(f"*/{path}"):
            os.utime(directory, (made, made))
    sisters[0].v1_job("pbs_jobs.service/jobid/55.pbs01", cpus="8-15")
    flags = [f"--node.target={m.root.name}={served_node(m)}" for m in (first, *sisters, earlier)]
    controller = cleanup.enter_context(Controller("--scheduler=none", "--collect=jobs", *flags))

    page = controller.poll()
    assert page.by("jobid", "cluster_job_allocated_cpus") == {"123": 24}
    assert page.value("cluster_job_cpu_efficiency_ratio") == pytest.approx(1 / 3, rel=0.05)
    assert node(sisters[0]).scrape().value("node_jobs") == 0

    first.v1_job(path, cpu=8 * 3600, cpus="0-7")
    page = controller.poll()
    assert page.by("jobid", "cluster_job_end_time_seconds").keys() == {"123"}
    assert page.value("cluster_job_cpu_efficiency_ratio") == pytest.approx(1 / 3, rel=0.05)


def test_pbs_job_holds_a_node_after_its_tasks_there_have_ended(tmp_path, served_node, cleanup):
    path, machines = V1[0][1], [Machine.empty(tmp_path / f"n{n}").as_v1() for n in range(2)]
    for machine in machines:
        machine.v1_job(path, 10, cpu=100, cpus="0-7")
        machine.process(10, "work", uid=42001, started=time.time() - 3600 - BOOT_TIME)
    flags = [f"--node.target={m.root.name}={served_node(m)}" for m in machines]
    controller = cleanup.enter_context(Controller("--scheduler=none", "--collect=jobs", *flags))
    controller.poll()

    machines[1].v1_job(path, cpu=150, cpus="0-7")
    for page in (controller.poll(), controller.poll()):
        assert page.value("cluster_job_allocated_cpus") == 16
        assert page.value("cluster_job_cpu_seconds_total") == 250

    machines[0].v1_job(path, cpu=120, cpus="0-7")
    controller.poll()
    page = controller.poll()
    assert page.by("jobid", "cluster_job_end_time_seconds").keys() == {"123"}
    assert page.value("user_cpu_seconds_total") == 270


def test_lsf_cpuset_that_is_only_inherited_is_no_allocation(machine, node):
    v2_job(machine, LSF, environ="LSB_MCPU_HOSTS=n1 2\0")
    for path in (LSF, LSF.rpartition("/")[0]):
        machine.cgroup(path, {"cpuset.cpus": "0-63"})
    assert node(machine).scrape().value("job_cpus") == 2


def test_lsf_slots_in_a_container_are_those_of_its_host(machine, node, monkeypatch):
    monkeypatch.setattr(socket, "gethostname", lambda: "3f2a9c")
    machine.write({"etc/hostname": "n1\n"})
    v2_job(machine, LSF, environ="LSB_MCPU_HOSTS=n0 8 n1 2\0")
    assert node(machine).scrape().value("job_cpus") == 2


def test_site_that_named_its_units_lsf_keeps_them(machine, node):
    v2_job(machine, "batch.slice/job-7")
    assert node(machine, "--unit=lsf=job-{jobid}").scrape().by("scheduler", "node_jobs") == {
        "lsf": 1
    }


def test_controller_totals_them_and_job_finds_them(tmp_path, served_node, children):
    one, two = Machine.empty(tmp_path / "n1").as_v1(), Machine.empty(tmp_path / "n2")
    one.v1_job("pbs_jobs.service/jobid/123[4].pbs01", 10, cpu=30, cpus="0-1")
    one.v1_job("pbs_jobs.service/jobid/1234.pbs01", 10, cpu=1)
    one.v1_job("lsf/c/job.42[2].7.1700000000", 10, cpu=5)
    one.process(10, "work", uid=42001)
    v2_job(two, "pbs_jobs.service/jobs/123.5", cpu=12)
    two.cgroup("pbs_jobs.service/jobs/123.5", {"cpuset.cpus": "0-3"})
    v2_job(two, "lsf/c/job.42[2].9.1700000001", 20, cpu=6, anon=50 * MIB)
    flags = [f"--node.target={m.root.name}={served_node(m)}" for m in (one, two)]
    flags += ["--poll.interval=1s", "--poll.timeout=30s", f"--state.dir={tmp_path}/state"]
    address = children.serve("controller", [*COMMAND, "controller", "--scheduler=none", *flags])
    expected = {"123[4]": 42, "1234": 1, "42[2]": 11}
    eventually(lambda: scrape(address).by("jobid", "cluster_job_cpu_seconds_total") == expected)
    page = scrape(address)
    assert page.value("cluster_job_allocated_cpus", scheduler="pbs", jobid="123[4]") == 6
    assert page.value("cluster_job_memory_used_bytes", scheduler="lsf") == 150 * MIB
    assert page.by("scheduler", "user_cpu_seconds_total", user="alice").keys() == {"pbs", "lsf"}
    for typed, jobid in (("123[4]", "123[4]"), ("123[4].pbs01", "123[4]"), ("42[2]", "42[2]")):
        job = json.loads(run("job", typed, "--json", f"--controller.url=http://{address}").stdout)
        assert (job["jobid"], job["user"], len(job["nodes"])) == (jobid, "alice", 2)
