"""Whatever goes wrong with one job costs that job only, and is counted."""

import pytest

from rusage_exporter import protocol
from rusage_exporter.kernel.cgroup_reader import CgroupReader
from rusage_exporter.schedulers.slurm.layout import SlurmLayout
from tests.support.exporters import eventually
from tests.support.machine import MIB


def fail_for_job_2(monkeypatch, owner, method, marks):
    real = getattr(owner, method)

    def failing(self, *arguments, **options):
        if any(mark in repr((getattr(self, "_directories", ""), arguments)) for mark in marks):
            raise ZeroDivisionError
        return real(self, *arguments, **options)

    monkeypatch.setattr(owner, method, failing)


@pytest.mark.parametrize("has_cgroups", [True, False])
def test_stat_that_begins_with_another_pid(machine, node, has_cgroups):
    for jobid in (1, 2):
        (machine.cgroups / machine.slurm_job(jobid) / "memory.stat").unlink()
    stat = machine.root / "proc/21/stat"
    stat.write_text(stat.read_text().replace("21 (", "999 (", 1))
    if not has_cgroups:
        machine.remove("system.slice")
    page = node(machine).scrape()
    assert page.by("jobid", "job_memory_rss_bytes") == {"1": 2 * MIB}
    assert page.value("source_errors_total", source="procfs", reason="malformed") > 0
    assert set(page.by("source", "source_up").values()) == {1}


@pytest.mark.parametrize(("owner", "method"), [(SlurmLayout, "identify"), (CgroupReader, "read")])
@pytest.mark.parametrize("flags", [[], ["--slurm.steps", "--compat=jobstats"]])
def test_fault_in_one_cgroup(machine, node, monkeypatch, owner, method, flags):
    for jobid in (1, 2, 3):
        machine.slurm_job(jobid)
    exporter = node(machine, *flags)
    with monkeypatch.context() as patch:
        fail_for_job_2(patch, owner, method, ["/job_2"])
        page = exporter.scrape()
        parts = protocol.decode(exporter.exporter.serve_jobs().body).parts
    assert page.by("jobid", "job_cpu_seconds_total", mode="user") == {"1": 10, "3": 10}
    assert {part.jobid for part in parts if part.usage} == {"1", "3"}
    assert page.value("source_errors_total", source="cgroup", reason="internal") >= 1
    assert page.value("source_up", source="cgroup") == 1
    assert exporter.scrape().users() == dict.fromkeys("123", "alice")


def test_known_job_stays_listed_as_unmeasured_and_not_at_its_old_figures(
    machine, node, monkeypatch
):
    for jobid in (1, 2):
        machine.slurm_job(jobid)
    exporter = node(machine)
    exporter.scrape()
    fail_for_job_2(monkeypatch, CgroupReader, "read", ["/job_2"])
    page = exporter.scrape()
    assert page.users() == {"1": "alice", "2": "alice"}
    assert page.by("jobid", "job_memory_rss_bytes").keys() == {"1"}
    assert page.by("resource", "node_jobs_unmeasured") == {"cpu": 1, "memory": 1}


def test_fault_in_one_job_without_a_cgroup(machine, node, monkeypatch):
    for jobid in (1, 2):
        machine.slurm_job(jobid)
    machine.remove("system.slice")
    fail_for_job_2(monkeypatch, SlurmLayout, "identify", ["pid=21"])
    page = node(machine).scrape()
    assert page.by("jobid", "job_memory_rss_bytes").keys() == {"1"}
    assert page.value("source_errors_total", source="procfs", reason="internal") == 1


def test_fault_at_an_event_does_not_cost_the_jobs_after_it_their_look(machine, node, monkeypatch):
    for jobid in (1, 2, 3):
        machine.slurm_job(jobid)
    fail_for_job_2(monkeypatch, CgroupReader, "read", ["/job_2"])
    exporter = node(machine).exporter
    exporter.start()
    eventually(lambda: {key.jobid for key in list(exporter._table.jobs)} == {"1", "3"}, seconds=30)


def test_idle_job_gets_its_figures_back_after_a_fault(machine, node, monkeypatch):
    machine.slurm_job(2)
    exporter = node(machine)
    exporter.scrape()
    with monkeypatch.context() as patch:
        fail_for_job_2(patch, CgroupReader, "read", ["/job_2"])
        assert exporter.scrape().value("job_memory_rss_bytes") is None
    assert exporter.scrape().value("job_memory_rss_bytes") == 100 * MIB


def test_fault_in_telling_what_a_directory_is(machine, node, monkeypatch):
    for jobid in (1, 2, 3):
        machine.slurm_job(jobid)
    fail_for_job_2(monkeypatch, SlurmLayout, "is_wanted", ["/job_2"])
    page = node(machine).scrape()
    assert page.by("jobid", "job_memory_current_bytes").keys() == {"1", "3"}
    assert page.value("source_errors_total", source="cgroup", reason="internal") == 1
