"""What a site has set in Slurm, from its commands to the bundled alerts and to `doctor`."""

import logging
import os
import time

import pytest

from rusage_exporter.cli.main import main
from rusage_exporter.job_summary.advice import advise
from rusage_exporter.job_summary.display import describe
from rusage_exporter.kernel.users import Users
from tests.support.commands import booked, job, node
from tests.support.exporters import Controller
from tests.support.firing import firing

JOBS = range(1, 6)
TICKET, PAGE = {"RusageSchedulerRestricted": "warning"}, {"RusageAccountingAlwaysZero": "critical"}
DISABLED = "echo 'Slurm accounting storage is disabled' >&2; exit 1"


class Cluster:
    """Five jobs that have each used 100 s, and an exporter whose account is an ordinary one."""

    def __init__(self, machine, commands, served_node, monkeypatch):
        self.commands, self._machine = commands, machine
        self.now = int(time.time())
        monkeypatch.setattr(time, "time", lambda: self.now)
        monkeypatch.setattr(os, "geteuid", lambda: 42001)
        monkeypatch.setattr(Users, "name", lambda self, uid: "monitor" if uid == 42001 else "alice")
        self._paths = [machine.slurm_job(jobid, cpu=100) for jobid in JOBS]
        commands.slurm(queued(), [node("n1")])
        commands.sacct([])
        commands.configure()
        commands.sacctmgr()
        self.flags = ["--scheduler=slurm", "--collect=jobs,audit", "--audit.interval=1ms"]
        self.flags += ["--audit.grace=1ms", f"--node.port={served_node(machine).port}"]
        self.controller = Controller(*self.flags)

    def hide_settings(self):
        self.commands.ping(ctl=True)
        (self.commands.directory / "sacctmgr").unlink()

    def settle(self):
        for _ in range(4):
            self.now += 1
            page = self.controller.poll()
        return page

    def end_jobs(self, state="COMPLETED", step=None):
        """With `step`, the accounting has them, each with such a batch step."""
        self.controller.poll()
        for path in self._paths:
            self._machine.remove(path)
        self.commands.slurm(queued(State=state, EndTime=self.now), [node("n1")])
        if step is not None:
            lines = [(booked(n, State=state), booked(f"{n}.batch", **step)) for n in JOBS]
            self.commands.sacct({**line, "End": self.now} for both in lines for line in both)
        return self.settle()

    def doctor(self, capsys):
        """What it says of Slurm's settings and accounting, where that is bad."""
        self.now += 200
        main(["doctor", *self.flags, *self._machine.flags])
        blocks = capsys.readouterr().out.replace("\n  ", " ").splitlines()
        return " ".join(it for it in blocks if it.startswith("fail  slurm."))


def queued(**fields):
    return [job(jobid, **fields) for jobid in JOBS]


def named(page):
    return {sample.labels["setting"] for sample in page.find("scheduler_restricted")}


@pytest.fixture
def cluster(machine, commands, served_node, monkeypatch):
    monkeypatch.setattr("rusage_exporter.logs.set_up", lambda *arguments, **options: None)
    made = Cluster(machine, commands, served_node, monkeypatch)
    with made.controller:
        yield made


def test_healthy_accounting_costs_no_question_about_settings(cluster):
    page = cluster.end_jobs(step={"TotalCPU": "01:40", "MaxRSS": "99M"})
    assert page.value("audit_jobs", resource="cpu", verdict="agrees") == 5
    assert cluster.commands.calls("scontrol") == []


def test_p7_no_accounting_storage_is_said_once_and_alerts_nobody(cluster, caplog, capsys):
    caplog.set_level(logging.INFO)
    cluster.commands.shell("sacct", DISABLED)
    cluster.commands.configure(AccountingStorageType="(null)", JobAcctGatherType="(null)")
    page = cluster.end_jobs()
    assert (firing(page), page.find("audit_jobs")) == ({}, [])
    assert caplog.text.count("AccountingStorageType") == 1
    assert cluster.doctor(capsys) == ""


def test_slurmdbd_that_is_down_still_pages(cluster):
    cluster.controller.poll()
    cluster.commands.shell("sacct", "echo 'Connection refused' >&2; exit 1")
    assert firing(cluster.end_jobs()) == {"RusageControllerSourceStale": "critical"}


@pytest.mark.parametrize(
    ("changes", "private", "step", "setting"),
    [
        ({}, "jobs", None, "PrivateData=jobs in slurmdbd.conf"),
        ({"AccountingStorageEnforce": "nojobs,nosteps"}, "none", None, "Enforce=nojobs"),
        ({"AccountingStorageEnforce": "nosteps"}, "none", {}, "Enforce=nosteps"),
        ({"JobAcctGatherType": "(null)"}, "none", {}, "JobAcctGatherType"),
    ],
)
def test_p8_setting_makes_one_ticket(cluster, capsys, changes, private, step, setting):
    cluster.commands.configure(**changes)
    cluster.commands.sacctmgr(private)
    page = cluster.end_jobs(step=step)
    assert firing(page) == TICKET
    assert [setting in each for each in named(page)] == [True]
    assert setting in cluster.doctor(capsys)


def test_p8_settings_that_cannot_be_read_are_both_named(cluster, capsys):
    cluster.hide_settings()
    page = cluster.end_jobs()
    assert firing(page) == TICKET
    for said in (" ".join(named(page)), cluster.doctor(capsys)):
        assert "PrivateData=jobs" in said
        assert "AccountingStorageEnforce=nojobs" in said


@pytest.mark.parametrize(("private", "level"), [("none", "None"), ("jobs", "Operator")])
def test_records_that_no_setting_hides_page_from_the_first_day(cluster, private, level):
    cluster.commands.sacctmgr(private, level)
    assert firing(cluster.end_jobs()) == PAGE


@pytest.mark.parametrize("has_commands", [True, False])
def test_zeros_that_no_setting_explains_page_from_the_first_day(cluster, has_commands):
    cluster.commands.sacctmgr("jobs")
    if not has_commands:
        cluster.hide_settings()
    assert PAGE.items() <= firing(cluster.end_jobs(step={})).items()


def test_records_that_stop_page_although_the_settings_cannot_be_read(cluster):
    cluster.hide_settings()
    cluster.commands.sacct([booked(99, End=cluster.now)])
    assert firing(cluster.end_jobs()) == PAGE


def test_turning_gathering_on_does_not_page_for_the_jobs_before(cluster):
    cluster.commands.configure(JobAcctGatherType="(null)")
    cluster.end_jobs(step={})
    cluster.commands.configure()
    assert firing(cluster.settle()) == {}


def test_jobs_that_squeue_hides_are_not_leftovers(cluster, capsys):
    cluster.commands.configure(PrivateData="jobs")
    cluster.commands.slurm([], [node("n1")])
    page = cluster.settle()
    assert (firing(page), named(page)) == (TICKET, {"PrivateData=jobs in slurm.conf"})
    assert "PrivateData=jobs in slurm.conf" in cluster.doctor(capsys)


@pytest.mark.parametrize(
    ("private", "alerts"),
    [("partitions", TICKET), ("none", {"RusageControllerSourceStale": "critical"})],
)
def test_sinfo_that_is_refused(cluster, private, alerts):
    cluster.commands.configure(PrivateData=private)
    cluster.commands.shell("sinfo", "echo 'Access/permission denied' >&2; exit 1")
    assert firing(cluster.settle()) == alerts


@pytest.mark.parametrize("state", ["OUT_OF_MEMORY", "COMPLETED"])
def test_p26_kill_that_only_slurm_knows_of(cluster, state):
    step = {"State": "OUT_OF_MEMORY", "TotalCPU": "01:40", "MaxRSS": "99M"}
    page = cluster.end_jobs(state, step)
    assert not page.total("cluster_job_oom_kills_total")
    assert page.by("jobid", "cluster_job_accounted_out_of_memory") == dict.fromkeys("12345", 1)
    (found,) = cluster.controller.find("1")
    text = "\n".join(describe({**found, "advice": advise(found)}))
    assert "killed for want of memory" in text
    assert "some, says the scheduler" in text


def test_federation_is_asked_for_this_cluster_alone(cluster):
    commands = cluster.commands
    for name in ("squeue", "sinfo", "sacct"):
        commands.prints(name, "")
    cluster.controller.poll()
    assert all("--local" in commands.calls(name)[0] for name in ("squeue", "sinfo", "sacct"))
    commands.slurm([job(67108865, State="REVOKED", EndTime=cluster.now)])
    assert cluster.controller.poll().total("scheduler_jobs") == 0
