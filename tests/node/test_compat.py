"""Other exporters' series, with values worked out by hand from the definitions in their source."""

import subprocess
import sys

import pytest
import yaml

from rusage_exporter.demo.monitoring import query
from tests.support.exporters import COMMAND, eventually
from tests.support.machine import SCOPE, Machine

V1, V2 = "slurm/uid_42001/job_7", f"{SCOPE}/job_7"
V1_UNLIMITED = 9223372036854771712


def v2_job(machine, limit=9000, **more):
    path = machine.slurm_job(7, limit=limit, **more)
    files = {
        "cpu.stat": "usage_usec 12500000\nuser_usec 10000000\nsystem_usec 2000000\n",
        "memory.stat": "anon 1000\nfile 500\nshmem 200\nswapcached 30\n",
        "memory.current": 1700,
        "memory.events": "max 9\noom 3\noom_kill 1\n",
        "memory.swap.current": 40,
        "memory.swap.max": "max\n",
        "cpuset.cpus": "0-1,4\n",
        "cpuset.cpus.effective": "0-1,4-5\n",
    }
    machine.cgroup(path, files)
    return path


def v1_job(machine):
    machine.as_v1().v1_job(V1, 70, cpus="0-1,4\n")
    machine.process(70, "work", uid=42001)
    cpu = {"cpuacct.stat": "user 1000\nsystem 200\n", "cpuacct.usage": 12_500_000_000}
    machine.cgroup(f"cpu,cpuacct/{V1}", cpu)
    memory = {
        "memory.stat": "rss 0\ntotal_cache 500\ntotal_rss 1000\ntotal_shmem 199\n"
        "total_inactive_file 120\ntotal_active_file 180\n",
        "memory.usage_in_bytes": 1700,
        "memory.limit_in_bytes": 9000,
        "memory.failcnt": 3,
        "memory.memsw.usage_in_bytes": 1740,
        "memory.memsw.limit_in_bytes": V1_UNLIMITED,
        "memory.memsw.failcnt": 2,
    }
    machine.cgroup(f"memory/{V1}", memory)


def foreign(page):
    """Values and labels by name, for a page with one job."""
    found = [s for s in page.samples if s.name.startswith("cgroup_")]
    names = [sample.name.removeprefix("cgroup_") for sample in found]
    assert len(set(names)) == len(names)
    return dict(zip(names, (s.value for s in found))), dict(zip(names, (s.labels for s in found)))


SHARED = {
    "cpu_user_seconds": 10,
    "cpu_system_seconds": 2,
    "cpu_total_seconds": 12.5,
    "memory_cache_bytes": 500,
    "memory_used_bytes": 1700,
    "memory_total_bytes": 9000,
    "memory_fail_count": 3,
    "info": 1,
}
ON_V1 = {
    "cpus": 3,
    "memory_rss_bytes": 1000,
    "memsw_used_bytes": 1740,
    "memsw_total_bytes": V1_UNLIMITED,
    "memsw_fail_count": 2,
}


@pytest.mark.parametrize(
    ("make", "expected"), [(v1_job, ON_V1), (v2_job, {"cpus": 4, "memory_rss_bytes": 1030})]
)
def test_jobstats(machine, node, make, expected):
    make(machine)
    values, labels = foreign(node(machine, "--compat=jobstats").scrape())
    assert values == {**SHARED, **expected, "memory_shmem_bytes": 200, "uid": 42001}
    assert labels.pop("info") == {"jobid": "7", "uid": "42001", "username": "alice"}
    assert all(found == {"jobid": "7"} for found in labels.values())


ON_V2 = {
    "cpus": 3,
    "memory_rss_bytes": 1530,
    "memsw_used_bytes": 40,
    "memsw_total_bytes": 2**64 - 1,
}


@pytest.mark.parametrize(("make", "path", "expected"), [(v1_job, V1, ON_V1), (v2_job, V2, ON_V2)])
def test_cgroup_exporter(machine, node, make, path, expected):
    make(machine)
    values, labels = foreign(node(machine, "--compat=cgroup_exporter").scrape())
    assert values == {**SHARED, **expected, "cpu_info": 1}
    cgroup = {"cgroup": f"/{path}"}
    assert labels.pop("info") == {**cgroup, "jobid": "7", "uid": "42001", "username": "alice"}
    assert labels.pop("cpu_info") == {**cgroup, "cpus": "0,1,4"}
    assert all(found == cgroup for found in labels.values())


@pytest.mark.parametrize(
    ("dialect", "unlimited", "error"), [("jobstats", -1, None), ("cgroup_exporter", 2**64 - 1, 1)]
)
def test_unlimited_unreadable_and_ended(machine, node, dialect, unlimited, error):
    path = v2_job(machine, limit="max\n")
    machine.cgroup(path, {"cpu.stat": "junk", "cpuset.cpus": "\n", "cpuset.cpus.effective": "\n"})
    exporter = node(machine, f"--compat={dialect}")
    values, _ = foreign(exporter.scrape())
    assert (values["memory_total_bytes"], values.get("exporter_collect_error")) == (
        unlimited,
        error,
    )
    assert not any(name.startswith("cpu") for name in values)
    machine.remove(path)
    assert foreign(exporter.scrape()) == ({}, {})


def test_jobstats_has_one_series_for_a_slurm_job_and_none_for_others(machine, node):
    paths = [v2_job(machine, scope=f"system.slice/{n}_slurmstepd.scope") for n in ("n1", "n2")]
    machine.usage("xcecd-worker-7.service")
    exporter = node(machine, "--compat=jobstats")
    assert foreign(exporter.scrape())[0]["memory_total_bytes"] == 18000
    machine.remove(paths[0])
    values, _ = foreign(exporter.scrape())
    assert (values["cpu_total_seconds"], values["memory_total_bytes"]) == (25, 9000)


@pytest.mark.parametrize("recording", ["slurm-26.05-v2", "slurm-22.05-v1"])
@pytest.mark.parametrize("dialect", ["jobstats", "cgroup_exporter"])
def test_recordings(tmp_path, node, recording, dialect):
    page = node(Machine.recorded(tmp_path, recording), f"--compat={dialect}").scrape()
    info = [sample.labels for sample in page.samples if sample.name == "cgroup_info"]
    assert {labels["jobid"]: labels["username"] for labels in info} == page.users()
    cpu = sum(s.value for s in page.samples if s.name == "cgroup_cpu_user_seconds")
    assert cpu == pytest.approx(page.total("job_cpu_seconds_total", mode="user"))
    assert page.find("source_errors_total") == []


def test_nothing_optional_is_loaded_by_default(machine):
    command = [sys.executable, "-X", "importtime", *COMMAND[1:], "node", "--once", *machine.flags]
    loaded = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "node.series" in loaded
    assert "node.compat" not in loaded
    assert "step_series" not in loaded


def test_their_queries_on_a_real_prometheus(tmp_path, children):
    one, two = Machine.empty(tmp_path / "n1"), Machine.empty(tmp_path / "n2")
    v1_job(one)
    v2_job(two, name="s5K1KKYAYG5D00")
    nodes = {
        name: str(children.serve(name, [*COMMAND, "node", *machine.flags, f"--compat={dialect}"]))
        for name, machine, dialect in (
            ("n1", one, "jobstats"),
            ("n2", two, "jobstats"),
            ("n3", two, "cgroup_exporter"),
        )
    }
    targets = [
        {"targets": [address], "labels": {"cluster": "c", "instance": f"{name}:10117"}}
        for name, address in nodes.items()
    ]
    scraping = {"job_name": "rusage-node", "scrape_interval": "1s", "static_configs": targets}
    config = tmp_path / "prometheus.yml"
    config.write_text(
        yaml.safe_dump({"global": {"evaluation_interval": "1s"}, "scrape_configs": [scraping]})
    )
    arguments = ["prometheus", f"--config.file={config}", f"--storage.tsdb.path={tmp_path}/data"]
    prometheus = children.serve("prometheus", arguments, "/-/ready")

    def expect(expression, **expected):
        def by_node():
            rows = query(prometheus, expression)
            return {labels["instance"].split(":")[0]: value for labels, value in rows}

        eventually(lambda: by_node().keys() == expected.keys())
        assert by_node() == expected, expression

    # The jobstats command.
    job = "{cluster='c',jobid='7',step='',task=''}"
    rss, shmem = f"cgroup_memory_rss_bytes{job}", f"cgroup_memory_shmem_bytes{job}"
    expect(f"max_over_time(cgroup_memory_total_bytes{job}[600s])", n1=9000, n2=9000)
    expect(f"max_over_time((({rss}+{shmem}) or 1*{rss})[600s:])", n1=1200, n2=1230)
    expect(f"max_over_time(cgroup_cpu_total_seconds{job}[600s])", n1=12.5, n2=12.5)
    expect(f"max_over_time(cgroup_cpus{job}[600s])", n1=3, n2=4)
    by_id = f"max_over_time(cgroup_cpus{job}[600s])"
    expect(f"{by_id} or {by_id.replace('7', 's5K1KKYAYG5D00')}", n1=3, n2=4)
    # Its dashboard.
    for name in ("user", "system", "total"):
        expect(f"irate(cgroup_cpu_{name}_seconds{job}[5m]) / cgroup_cpus{job}", n1=0, n2=0)
    expect(f"irate(cgroup_memory_fail_count{job}[5m])", n1=0, n2=0)
    expect("cgroup_uid{jobid='7'}", n1=42001, n2=42001)
    # cgroup_exporter's series get their job and user from a join.
    join = "* on(cgroup, instance) group_left(jobid, username) cgroup_info{jobid='7',cgroup!=''}"
    expect(f"cgroup_memory_rss_bytes{{cgroup!=''}} {join}", n3=1530)
    expect(f"(rate(cgroup_cpu_total_seconds{{cgroup!=''}}[5m]) / cgroup_cpus) {join}", n3=0)
