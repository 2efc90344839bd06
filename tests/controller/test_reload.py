"""What the controller has learnt outlives a reload. tests/cli/test_serving.py sends the signal."""

import threading

import pytest

from tests.support.commands import job, node
from tests.support.exporters import Controller

FLAGS = ("--collect=jobs,audit", "--node.port=0")


@pytest.fixture
def slurm(commands):
    commands.slurm([job(7)], [node("n1")])
    commands.sacct([])
    with Controller("--scheduler=slurm", *FLAGS) as controller:
        controller.poll()
        yield controller


def test_reload_buys_no_call_to_the_accounting(slurm, commands):
    for limit in (1, 2, 3):
        slurm.reload("--scheduler=slurm", *FLAGS, f"--jobs.limit={limit}")
        assert slurm.poll().value("source_up", source="sacct") == 1
    assert len(commands.calls("sacct")) == 1
    slurm.reload("--scheduler=slurm", *FLAGS, "--audit.interval=1ms")
    slurm.poll()
    assert len(commands.calls("sacct")) == 2


def test_scrape_after_a_reload_has_the_last_listings_and_errors(slurm):
    before = slurm.scrape()
    slurm.reload("--scheduler=slurm", *FLAGS, "--jobs.limit=1")
    after = slurm.scrape()
    assert after.value("scheduler_jobs", state="running") == 1
    assert after.value("source_errors_total", source="nodes") == 1
    assert after.samples == before.samples


def test_listings_of_a_scheduler_that_is_no_longer_asked_do_not_come_back(slurm):
    slurm.reload("--scheduler=none", *FLAGS)
    slurm.reload("--scheduler=slurm", *FLAGS)
    assert slurm.scrape().find("scheduler_jobs") == []


def test_schedd_that_left_with_jobs_is_still_missed_after_a_reload(commands):
    ad = {"GlobalJobId": "gone#1.0#1", "JobStatus": 1}
    commands.condor("condor_q", (["gone"], [ad]), ([], []))
    commands.condor("condor_status", (["-schedd"], [{"Name": "gone"}, {"Name": "up"}]), ([], []))
    with Controller("--scheduler=htcondor", "--collect=jobs") as controller:
        assert controller.poll().value("source_up", source="condor_q") == 1
        commands.condor("condor_status", (["-schedd"], [{"Name": "up"}]), ([], []))
        controller.reload("--scheduler=htcondor", "--collect=jobs", "--poll.interval=20s")
        assert controller.poll().value("source_up", source="condor_q") == 0


def test_reload_to_other_reports_forgets_the_last_ones(tmp_path):
    (tmp_path / "a").write_text('{"scheduler": "x", "jobid": "1", "host": "h", "usages": []}')
    with Controller("--scheduler=none", f"--reports.file={tmp_path}/a") as controller:
        controller.poll()
        for name, is_kept in (("a", True), ("b", False)):
            controller.reload("--scheduler=none", f"--reports.file={tmp_path}/{name}")
            (feed,) = controller.exporter._collectors.jobs._auditor.feeds
            assert (feed.latest is not None) == is_kept


def test_listing_that_gets_no_thread_is_down_and_not_stale(slurm, monkeypatch):
    def refuse(thread):
        raise RuntimeError

    monkeypatch.setattr(threading.Thread, "start", refuse)
    page = slurm.poll()
    assert page.value("source_errors_total", source="squeue", reason="limit") == 1
    assert (page.value("source_up", source="squeue"), page.find("scheduler_jobs")) == (0, [])


def test_nobody_is_said_to_be_in_charge_without_a_ping(slurm):
    assert slurm.scrape().find("controller_active") == []
