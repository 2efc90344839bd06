"""Cgroups that read zero, against their processes."""

import time

import pytest

from rusage_exporter.node.cgroups import fallback
from tests.support.machine import BOOT_TIME, MIB


def misread(page):
    return page.by("resource", "node_jobs_misread", scheduler="slurm")


def test_zero_memory_is_reported_once_and_published_as_it_is(machine, node, caplog):
    paths = [machine.slurm_job(jobid, anon=0) for jobid in (1, 2)]
    for pid in (11, 21):
        machine.process(pid, "work", uid=42001, anon=200 * MIB)
    exporter = node(machine)
    exporter.scrape()
    page = exporter.scrape()
    assert misread(page) == {"cpu": 0, "memory": 2}
    assert page.by("jobid", "job_memory_rss_bytes") == {"1": 0, "2": 0}
    assert caplog.text.count("reads zero memory") == 1
    machine.usage(paths[0], anon=200 * MIB)
    machine.remove(paths[1])
    assert misread(exporter.scrape()) == {"cpu": 0, "memory": 0}


@pytest.mark.parametrize(("seconds", "expected"), [(30, 1), (0.2, 0)])
def test_zero_cpu(machine, node, seconds, expected):
    machine.slurm_job(1, cpu=0)
    machine.process(11, "work", uid=42001, cpu=seconds)
    assert misread(node(machine).scrape()) == {"cpu": expected, "memory": 0}


def test_step_daemons_memory_and_a_swapped_out_task_prove_nothing(machine, node):
    machine.slurm_job(1, anon=0)
    machine.process(10, "slurmstepd", anon=20 * MIB)
    machine.process(11, "work", uid=42001, anon=0)
    assert misread(node(machine).scrape()) == {"cpu": 0, "memory": 0}


def test_job_that_has_just_started_is_not_judged(machine, node):
    machine.slurm_job(1, anon=0, started=time.time() + 3600 - BOOT_TIME)
    assert misread(node(machine).scrape()) == {"cpu": 0, "memory": 0}


def test_healthy_cgroups_processes_are_not_read(machine, node, monkeypatch):
    machine.slurm_job(1)
    monkeypatch.delattr(fallback, "in_use")
    assert misread(node(machine).scrape()) == {"cpu": 0, "memory": 0}
