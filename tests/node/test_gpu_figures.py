"""Utilisation, memory and energy: whose they are, and where they are absent."""

import pytest

from tests.support.exporters import eventually, promtool_findings, run
from tests.support.gpus import MODEL, UNAVAILABLE, build_library, give
from tests.support.machine import GIB
from tests.support.page import Page

BUSY, MEMORY = "job_gpu_utilization_ratio", "job_gpu_memory_used_bytes"
ENERGY = "job_gpu_energy_joules_total"


def gpu_job(machine, jobid, given=0, **details):
    path = machine.slurm_job(jobid, **details)
    give(machine, jobid * 10 + 1, SLURM_JOB_GPUS=given)
    return path


def test_energy_counts_from_the_jobs_first_reading_and_lingers(machine, gpus, node):
    path, exporter = gpu_job(machine, 7), node(machine)
    assert exporter.scrape().value(ENERGY) == 0
    gpus[0].joules(5250.5)
    assert exporter.scrape(after=15).value(ENERGY) == 250.5
    machine.remove(path)
    machine.kill(70, 71)
    gpu_job(machine, 8)
    gpus[0].joules(6000)
    page = exporter.scrape(after=15)
    assert page.by("jobid", ENERGY) == {"7": 250.5, "8": 0}
    for present_tense in ("job_gpu_info", BUSY, MEMORY):
        assert page.by("jobid", present_tense).keys() == {"8"}
    gpus[0].joules(6010)
    assert exporter.scrape(after=301).by("jobid", ENERGY) == {"8": 10}


def test_job_that_was_seen_once_leaves_no_energy(machine, gpus, node):
    path, exporter = gpu_job(machine, 7), node(machine)
    exporter.scrape()
    machine.remove(path)
    page = exporter.scrape()
    assert (page.total("job_cpu_seconds_total"), page.find(ENERGY)) == (10, [])


def test_energy_does_not_fall_when_the_devices_counter_does(machine, gpus, node):
    gpu_job(machine, 7)
    exporter, seen = node(machine), []
    for total in (5000, 5100, 0, 30):
        gpus[0].joules(total)
        seen.append(exporter.scrape().value(ENERGY))
    assert seen == [0, 100, 100, 130]


def test_shared_gpu_is_not_counted_twice(machine, gpus, node):
    for jobid in (7, 8, 9):
        gpu_job(machine, jobid)
    gpus[0].run({71: GIB, 70: GIB, 81: 3 * GIB}, busy=80)
    exporter = node(machine)
    exporter.scrape()
    gpus[0].joules(5300)
    page = exporter.scrape()
    assert page.by("jobid", MEMORY) == {"7": 2 * GIB, "8": 3 * GIB, "9": 0}
    assert page.by("jobid", BUSY) == {"9": 0}
    assert page.by("jobid", ENERGY) == {"7": 150, "8": 150, "9": 0}
    gpus[0].run({}, busy=0).joules(5330)
    page = exporter.scrape()
    assert page.by("jobid", BUSY) == {"7": 0, "8": 0, "9": 0}
    assert page.total(ENERGY) == 330


def test_on_a_shared_gpu_work_of_no_job_leaves_nobody_idle(machine, gpus, node):
    for jobid in (7, 8):
        gpu_job(machine, jobid)
    machine.process(500, "nvidia-cuda-mps", cgroup="system.slice/mps.service")
    gpus[0].run({500: GIB}, busy=80).run({71: 2 * GIB}, kind="mps")
    page = node(machine).scrape()
    assert (page.by("jobid", MEMORY), page.find(BUSY)) == ({"7": 2 * GIB}, [])


def test_process_that_computes_and_draws_counts_once_and_the_display_server_not_at_all(
    machine, gpus, node
):
    gpu_job(machine, 7, "0,1")
    machine.process(500, "Xorg")
    gpus[0].run({71: GIB}).run({71: GIB, 70: GIB, 500: GIB}, kind="graphics")
    gpus[1].run({500: GIB}, kind="graphics")
    assert node(machine).scrape().by("gpu", MEMORY) == {"0": 2 * GIB, "1": 0}


@pytest.mark.parametrize(
    ("fault", "absent"),
    [
        ({"busy": None}, BUSY),
        ({"busy": 2**32 - 1}, BUSY),
        ({"millijoules": None}, ENERGY),
        ({"compute": None}, MEMORY),
        ({"compute": f"71 {GIB}\n70 {UNAVAILABLE}\n"}, MEMORY),
        ({"mig": None, "name": None, "minor": None, "memory": None, "graphics": None}, None),
    ],
)
def test_figure_that_a_model_lacks_is_absent_and_no_error(machine, gpus, node, fault, absent):
    gpu_job(machine, 7)
    gpus[0].run({71: GIB}, busy=50).set(**fault)
    page = node(machine, "--compat=jobstats").scrape()
    expected = {BUSY: 0.5, MEMORY: GIB, ENERGY: 0, "job_gpu_info": 1}
    assert {name: page.value(name) for name in expected} == {
        name: None if name == absent else value for name, value in expected.items()
    }
    assert page.find("source_errors_total") == []


def test_n9_instance_has_memory_and_only_the_whole_gpu_has_utilisation(machine, gpus, node):
    gpus[0].instance(0)
    instance = gpus[0].run({71: 2 * GIB}, busy=55).instance(1).run({71: 2 * GIB})
    gpus[1].run({81: 3 * GIB}, busy=60)
    machine.slurm_job(7)
    # To Slurm the instances are GPUs 0 and 1, and the whole one is 2.
    give(machine, 71, SLURM_JOB_GPUS=1, CUDA_VISIBLE_DEVICES=instance.uuid)
    gpu_job(machine, 8, 2)
    page = node(machine).scrape()
    assert page.by("jobid", MEMORY) == {"7": 2 * GIB, "8": 3 * GIB}
    assert page.by("gpu", MEMORY) == {"0/1": 2 * GIB, "1": 3 * GIB}
    assert (page.by("jobid", BUSY), page.by("jobid", ENERGY)) == ({"8": 0.6}, {"8": 0})
    assert page.by("model", "job_gpu_info", uuid=instance.uuid) == {f"{MODEL} MIG 1g.10gb": 1}
    assert page.find("source_errors_total") == []


def test_instance_has_utilisation_where_the_gpu_has_counters_for_it_alone(machine, gpus, node):
    gpus[0].set(gpm=1, gpm3=42.5, gpm5=90)
    for index, (gi, ci) in enumerate([(3, 0), (5, 0), (5, 1)]):
        machine.slurm_job(7 + index)
        gpus[0].instance(index, gi, ci).run({71 + 10 * index: GIB})
    exporter = node(machine, "--compat=jobstats")
    assert exporter.scrape().find(BUSY) == []
    eventually(lambda: exporter.scrape().find(BUSY))
    page = exporter.scrape()
    assert page.by("jobid", BUSY) == {"7": 0.425}
    (sample,) = [s for s in page.samples if s.name == "nvidia_gpu_graphics_util_percent"]
    assert (sample.value, sample.labels["GPU_I_ID"]) == (0.425, "3")
    assert "duty_cycle" not in page.text
    assert page.find("source_errors_total") == []


def test_driver_that_is_older_than_the_binding(machine, gpus, node, tmp_path, monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", str(build_library(tmp_path / "old", "-DOLD_DRIVER")))
    gpu_job(machine, 7)
    gpus[0].run({71: GIB})
    gpus[1].instance(0).run({71: 2 * GIB})
    page = node(machine).scrape()
    assert page.by("gpu", MEMORY) == {"0": GIB, "1/0": 2 * GIB}
    assert page.find("source_errors_total") == []


def test_two_parts_of_one_job_on_one_gpu_make_one_series(machine, gpus, node):
    gpu_job(machine, 7, scope="system.slice/n1_slurmstepd.scope")
    other = "system.slice/n2_slurmstepd.scope/job_7"
    machine.usage(other)
    machine.members(other, 75)
    machine.process(75, "work", uid=42001, cgroup=other)
    gpus[0].run({71: GIB, 75: GIB})
    exporter = node(machine)
    exporter.scrape()
    gpus[0].joules(5100)
    page = exporter.scrape()
    assert (page.value(MEMORY), page.value(ENERGY)) == (2 * GIB, 100)


def test_once_waits_for_the_driver_and_passes_promtool(machine, gpus):
    gpu_job(machine, 7)
    gpus[0].run({71: GIB}, busy=25)
    result = run("node", "--once", *machine.flags)
    assert (result.returncode, result.stderr) == (0, b"")
    assert Page(result.stdout).value(BUSY) == 0.25
    assert promtool_findings(result.stdout) == (0, "")
