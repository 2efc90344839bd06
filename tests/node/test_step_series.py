import pytest

from rusage_exporter.web.exposition import Format
from tests.support.exporters import promtool_findings
from tests.support.machine import MIB, Machine

STEPS = "--slurm.steps"


@pytest.mark.parametrize("recording", ["slurm-26.05-v2", "slurm-22.05-v1"])
def test_recorded_steps_add_up_to_their_jobs_and_leave_those_alone(tmp_path, node, recording):
    machine = Machine.recorded(tmp_path, recording)
    machine.load(recording, "steps")
    plain, exporter = node(machine).scrape(), node(machine, STEPS)
    page = exporter.scrape()

    def of_jobs(found):
        return [sample for sample in found.samples if sample.name.startswith("rusage_job")]

    assert (of_jobs(page), "rusage_step" in plain.text) == (of_jobs(plain), False)
    assert {"batch", "0", "1", "2"} == page.by("step", "step_memory_rss_bytes").keys()
    for jobid, rss in page.by("jobid", "job_memory_rss_bytes").items():
        assert page.total("step_memory_rss_bytes", jobid=jobid) == pytest.approx(rss, abs=2 * MIB)
    assert page.find("source_errors_total") == []
    assert promtool_findings(exporter.exporter.metrics(Format())) == (0, "")


def test_recorded_limit_is_on_the_cgroup_of_the_steps_tasks(tmp_path, node):
    machine = Machine.recorded(tmp_path, "slurm-26.05-v2")
    machine.load("slurm-26.05-v2", "steps")
    page = node(machine, STEPS).scrape()
    assert page.value("step_memory_limit_bytes", step="2") == 120 * MIB
    assert len(page.find("step_memory_limit_bytes")) == len(page.find("step_memory_rss_bytes"))


@pytest.mark.parametrize(
    ("own", "of_tasks", "expected"), [(5, 7, 5), (7, 5, 5), (5, "max", 5), ("max", "max", None)]
)
def test_lower_limit_counts(machine, node, own, of_tasks, expected):
    step = f"{machine.slurm_job(1)}/step_batch"
    machine.usage(step, limit=own)
    machine.usage(f"{step}/user", limit=of_tasks)
    assert node(machine, STEPS).scrape().value("step_memory_limit_bytes") == expected


def test_step_that_v1_left_behind_has_ended(machine, node):
    job = "slurm/uid_42001/job_1"
    machine.as_v1().v1_job(job)
    machine.v1_job(f"{job}/step_0")
    machine.v1_job(f"{job}/step_1")
    machine.v1_job(f"{job}/step_1/task_0", 10)
    assert node(machine, STEPS).scrape().by("step", "step_memory_rss_bytes") == {"1": 100 * MIB}


def test_step_goes_when_it_ends(machine, node):
    path = machine.slurm_job(1, cpu=30)
    for name, cpu in (("batch", 1), ("0", 9), ("1", 20)):
        machine.usage(f"{path}/step_{name}", cpu=cpu)
    machine.usage(f"{machine.condor_job('5.0', 100)}/step_0")
    exporter = node(machine, STEPS)

    def cpu():
        return exporter.scrape().by("step", "step_cpu_seconds_total", mode="user")

    assert cpu() == {"batch": 1, "0": 9, "1": 20}
    machine.remove(f"{path}/step_0")
    machine.usage(f"{path}/step_1", populated=0)
    assert cpu() == {"batch": 1}
    machine.remove(path)
    assert cpu() == {}


def test_step_on_two_slurmd_of_one_machine(machine, node):
    scopes = [f"system.slice/{name}_slurmstepd.scope" for name in ("n1", "n2")]
    steps = [f"{machine.slurm_job(1, scope=scope)}/step_0" for scope in scopes]
    for step in steps:
        machine.usage(step, cpu=4)
    exporter = node(machine, STEPS)
    assert exporter.scrape().value("step_memory_rss_bytes") == 200 * MIB
    machine.remove(steps[0])
    page = exporter.scrape()
    assert page.value("step_memory_rss_bytes") == 100 * MIB
    assert page.total("step_cpu_seconds_total") == 8


def test_too_many_steps_and_a_bad_file(machine, node):
    crowded, ordinary = machine.slurm_job(1), machine.slurm_job(2)
    machine.usage(f"{crowded}/step_batch")
    for number in range(300):
        (machine.cgroups / crowded / f"step_{number}").mkdir()
    machine.usage(f"{ordinary}/step_batch")
    machine.cgroup(f"{ordinary}/step_batch", {"cpu.stat": "junk"})
    page = node(machine, STEPS).scrape()
    assert page.by("jobid", "step_memory_rss_bytes") == {"2": 100 * MIB}
    assert page.find("step_cpu_seconds_total") == []
    assert page.by("reason", "source_errors_total") == {"limit": 1, "malformed": 1}
