"""Jobs as they start, change and end."""

import os

import pytest

from tests.support.machine import BOOT_TIME, MIB, SCOPE


@pytest.mark.parametrize("descriptors", [500, 10, 0])
def test_values_are_fresh_and_new_jobs_show_at_once(machine, node, descriptors):
    exporter = node(machine, descriptors=descriptors)
    assert exporter.scrape().jobids() == set()
    first = machine.slurm_job(1)
    assert exporter.scrape().jobids() == {"1"}
    machine.slurm_job(2)
    machine.usage(first, cpu=11.5, anon=MIB, limit=2 * MIB)
    page = exporter.scrape()
    assert page.by("jobid", "job_cpu_seconds_total", mode="user") == {"1": 11.5, "2": 10}
    assert page.by("jobid", "job_memory_rss_bytes") == {"1": MIB, "2": 100 * MIB}
    assert page.by("jobid", "job_memory_limit_bytes") == {"1": 2 * MIB}


def test_file_that_is_replaced_is_read_anew(machine, node):
    path = machine.slurm_job(1)
    os.utime(machine.cgroups / path, (0, 0))
    exporter = node(machine)
    exporter.scrape()
    (machine.cgroups / path / "cpu.stat").unlink()
    machine.usage(path, cpu=20)
    assert exporter.scrape().total("job_cpu_seconds_total") == 20


def test_descriptors_stay_within_the_budget_and_come_back(machine, node):
    exporter = node(machine, "--linger=0s", descriptors=20)
    before = len(os.listdir("/proc/self/fd"))
    for jobid in range(1, 6):
        machine.slurm_job(jobid)
    assert exporter.scrape().value("node_jobs") == 5
    assert 0 < len(os.listdir("/proc/self/fd")) - before <= 20
    machine.remove(SCOPE)
    assert exporter.scrape().jobids() == set()
    assert len(os.listdir("/proc/self/fd")) <= before
    assert exporter.budget.available == 20


def test_ended_job_lingers_without_its_present_tense(machine, node):
    path = machine.slurm_job(1, limit=400 * MIB)
    exporter = node(machine, "--linger=90s")
    exporter.scrape()
    machine.remove(path)
    page = exporter.scrape()
    lasting = {"info", "start_time_seconds", "end_time_seconds", "usage_final"}
    lasting |= {"cpu_seconds_total", "memory_peak_bytes", "oom_kills_total"}
    assert {s.name for s in page.samples if "jobid" in s.labels} == {
        f"rusage_job_{n}" for n in lasting
    }
    assert (page.value("job_usage_final"), page.value("node_jobs")) == (0, 0)
    assert exporter.scrape(after=89).jobids() == {"1"}
    page = exporter.scrape(after=1)
    assert (page.jobids(), page.value("node_jobs", scheduler="slurm")) == (set(), 0)


def test_emptied_cgroup_gives_final_figures(machine, node):
    path = machine.slurm_job(1)
    exporter = node(machine)
    exporter.scrape()
    machine.usage(path, cpu=12, populated=0)
    page = exporter.scrape()
    assert (page.value("job_usage_final"), page.total("job_cpu_seconds_total")) == (1, 12)
    machine.usage(path, cpu=13)
    page = exporter.scrape()
    assert (page.value("job_end_time_seconds"), page.value("node_jobs")) == (None, 1)


def test_requeued_job_starts_again(machine, node):
    path = machine.slurm_job(1, cpu=500)
    exporter = node(machine)
    exporter.scrape()
    machine.remove(path)
    machine.slurm_job(1, cpu=2, started=900)
    page = exporter.scrape()
    assert page.total("job_cpu_seconds_total") == 2
    assert page.value("job_start_time_seconds") == BOOT_TIME + 900
    assert page.value("job_end_time_seconds") is None


def test_summed_cgroups_keep_the_time_of_those_that_end(machine, node):
    machine.slurm_job(1, scope="system.slice/n1_slurmstepd.scope", cpu=10)
    second = machine.slurm_job(1, scope="system.slice/n2_slurmstepd.scope", cpu=5)
    exporter = node(machine)

    def figures():
        page = exporter.scrape()
        return page.total("job_cpu_seconds_total"), page.value("job_memory_rss_bytes") / MIB

    assert figures() == (15, 200)
    machine.remove(second)
    assert figures() == (15, 100)
    machine.slurm_job(1, scope="system.slice/n2_slurmstepd.scope", cpu=1)
    assert figures() == (16, 200)


def test_part_that_gets_its_id_first_is_not_counted_twice(machine, node):
    name = "s5K1KKYAYG5D00"
    for jobid in (8, 9):
        machine.slurm_job(jobid, name=name, scope=f"system.slice/n{jobid}_slurmstepd.scope")
        machine.kill(jobid * 10)
    exporter = node(machine)
    exporter.scrape()
    machine.slurm_job(8, name=name, scope="system.slice/n8_slurmstepd.scope")
    assert exporter.scrape().by("jobid", "job_memory_rss_bytes") == {
        "8": 100 * MIB,
        name: 100 * MIB,
    }
