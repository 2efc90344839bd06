"""The node exporter on real trees, against what the jobs said of themselves."""

import os
from collections import defaultdict

import pytest

from rusage_exporter.web.exposition import Format
from tests.support.exporters import promtool_findings
from tests.support.machine import FIXTURES, MIB, Machine, truth

RECORDINGS = ["slurm-26.05-v2", "slurm-22.05-v1", "htcondor-25.14-v2", "systemd-units-v2"]


def true_jobs(recording):
    """Each running job's user and workloads, by the id that the scheduler gave it."""
    jobs = defaultdict(lambda: {"processes": []})
    for job in truth(recording)["jobs"]:
        for index, process in enumerate(job["processes"]):
            jobid = process.get("SLURM_JOB_ID", str(job["id"]))
            jobid += f".{index}" if "condor" in recording else ""
            jobs[jobid]["user"] = job["user"]
            jobs[jobid]["processes"].append(process)
    return jobs


def total(job, measure):
    return sum(map(measure, job["processes"]))


@pytest.fixture(params=RECORDINGS)
def recording(request):
    return request.param


@pytest.fixture
def recorded(tmp_path, recording):
    return Machine.recorded(tmp_path, recording)


def test_ids_and_users(recording, recorded, node):
    page, jobs = node(recorded).scrape(), true_jobs(recording)
    assert page.users() == {jobid: job["user"] for jobid, job in jobs.items()}
    assert page.jobids() == set(jobs)
    assert page.total("node_jobs") == len(jobs)
    assert page.total("node_jobs_unmeasured") == 0
    assert page.find("source_errors_total") == []


def test_memory(recording, recorded, node):
    page = node(recorded).scrape()
    for jobid, job in true_jobs(recording).items():
        held = total(job, lambda process: process["anon_bytes"])
        rss = page.value("job_memory_rss_bytes", jobid=jobid)
        swap = page.value("job_memory_swap_bytes", jobid=jobid)
        # Pages on their way to swap are in neither figure, only in the whole charge.
        resident = page.value("job_memory_current_bytes", jobid=jobid) if swap else rss
        assert held < resident + swap, jobid
        # An interpreter, a shell and step daemons come on top.
        assert rss < held + 12 * MIB * len(job["processes"]), jobid
        if cache := total(job, lambda process: process["file_bytes"]):
            assert cache <= page.value("job_memory_cache_bytes", jobid=jobid) < cache + 5 * MIB


def test_cpu_time_and_its_growth(recording, recorded, node):
    exporter = node(recorded)
    first = exporter.scrape()
    recorded.load(recording, "later")
    second = exporter.scrape(after=30)
    for jobid, job in true_jobs(recording).items():
        before, after = (
            total(job, lambda process, when=when: process["proc_cpu_seconds"][when]["value"])
            for when in ("cgroup", "cgroup-later")
        )
        seen = [page.total("job_cpu_seconds_total", jobid=jobid) for page in (first, second)]
        assert seen[0] >= before - 0.5, jobid
        # Files were recorded up to a few seconds apart.
        assert seen[1] - seen[0] == pytest.approx(after - before, abs=0.5, rel=0.25), jobid


def test_start_time_is_shortly_before_the_workload(recording, recorded, node):
    page = node(recorded).scrape()
    for jobid, job in true_jobs(recording).items():
        began = min(process["started"] for process in job["processes"])
        assert began - 45 < page.value("job_start_time_seconds", jobid=jobid) <= began, jobid


@pytest.mark.parametrize("descriptors", [500, 0])
def test_whole_page(recording, recorded, node, descriptors):
    body = node(recorded, descriptors=descriptors).exporter.metrics(Format())
    assert promtool_findings(body) == (0, "")
    lines = body.decode().splitlines(keepends=True)
    steady = "".join(line for line in lines if line.startswith(("rusage_job", "rusage_node")))
    expected = FIXTURES / recording / "metrics.txt"
    if os.environ.get("REWRITE_EXPECTED"):
        expected.write_text(steady)
    assert steady == expected.read_text()


@pytest.mark.parametrize(
    ("recording", "jobid", "expected"),
    [
        ("slurm-26.05-v2", "1", {"cpus": 1, "memory_limit_bytes": 400 * MIB, "oom_kills_total": 0}),
        ("slurm-26.05-v2", "2", {"cpus": 2, "io_read_bytes_total": None}),
        ("slurm-26.05-v2", "6", {"cpus": 2, "memory_limit_bytes": 400 * MIB}),
        ("slurm-26.05-v2", "11", {"oom_kills_total": 1}),
        ("slurm-22.05-v1", "2", {"cpus": 2, "memory_limit_bytes": 300 * MIB}),
        # Its killed step has gone and taken the count with it. 0 would be false.
        ("slurm-22.05-v1", "11", {"oom_kills_total": None}),
        ("htcondor-25.14-v2", "1.0", {"cpus": 1, "memory_limit_bytes": 512 * MIB}),
        ("htcondor-25.14-v2", "2.0", {"cpus": 2, "tasks": 1}),
        ("systemd-units-v2", "42", {"cpus": 2, "memory_limit_bytes": 400 * MIB}),
        ("systemd-units-v2", "43", {"cpus": None, "memory_limit_bytes": None}),
        ("systemd-units-v2", "44", {"io_written_bytes_total": 150 * MIB}),
        ("systemd-units-v2", "47", {"cpus": 0.2}),
        ("systemd-units-v2", "49", {"fallback_info": 1, "memory_current_bytes": None}),
        ("systemd-units-v2", "51", {"fallback_info": None}),
    ],
)
def test_what_each_job_asked_for(recorded, node, jobid, expected):
    page = node(recorded).scrape()
    assert {name: page.value(f"job_{name}", jobid=jobid) for name in expected} == expected


@pytest.mark.parametrize("recording", RECORDINGS[:2])
def test_each_slurmd_sees_its_own_jobs(recording, recorded, node):
    pages = {name: node(recorded, f"--slurm.node-name={name}").scrape() for name in ("n1", "n2")}
    whole = node(recorded).scrape()
    for jobid, job in true_jobs(recording).items():
        on = {process["SLURMD_NODENAME"] for process in job["processes"]}
        assert {name for name, page in pages.items() if jobid in page.jobids()} == on
        parts = [pages[name].value("job_memory_rss_bytes", jobid=jobid) for name in on]
        assert sum(parts) == whole.value("job_memory_rss_bytes", jobid=jobid)


@pytest.mark.parametrize("recording", RECORDINGS[:3])
def test_without_cgroups_the_processes_are_measured(recording, recorded, node):
    recorded.remove("")
    page, jobs = node(recorded).scrape(), true_jobs(recording)
    assert page.users() == {jobid: job["user"] for jobid, job in jobs.items()}
    assert page.value("source_up", source="cgroup") == 0
    for jobid, job in jobs.items():
        assert page.by("resource", "job_fallback_info", jobid=jobid) == {"cpu": 1, "memory": 1}
        used = page.total("job_memory_rss_bytes", jobid=jobid)
        used += page.total("job_memory_swap_bytes", jobid=jobid)
        held = total(job, lambda process: process["anon_bytes"])
        assert held < used < held + 30 * MIB, jobid
        spent = total(job, lambda process: process["proc_cpu_seconds"]["cgroup"]["value"])
        assert page.total("job_cpu_seconds_total", jobid=jobid) >= spent
