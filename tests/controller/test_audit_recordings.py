"""The audit on real trees and real books, through the commands and HTTP."""

import json
import time

import pytest

from tests.support.commands import booked, job, node, recorded_books
from tests.support.exporters import Controller
from tests.support.machine import BOOT_TIME, FIXTURES, MIB, Machine

CONDOR = "htcondor-25.14-v2"


def verdicts(page, resource):
    counts = page.by("verdict", "audit_jobs", resource=resource)
    return {verdict: count for verdict, count in counts.items() if count}


@pytest.mark.parametrize("recording", ["slurm-26.05-v2", "slurm-22.05-v1"])
@pytest.mark.parametrize("gathered", [True, False])
def test_slurm(tmp_path, commands, served_node, monkeypatch, recording, gathered):
    """Idle, swapping, cache-heavy and two-node jobs. Without a gather plugin the fields are so."""
    rows = recorded_books(recording)
    started = min(int(row["Start"]) for row in rows if str(row["Start"]).isdigit())
    monkeypatch.setattr(time, "time", lambda: started + 130)
    machine = Machine.recorded(tmp_path, recording)
    machine.load(recording, "later")
    commands.recorded_slurm(recording)
    commands.sacct([])
    flags = ["--scheduler=slurm", "--collect=jobs,audit", "--audit.interval=1ms"]
    controller = Controller(*flags, f"--node.port={served_node(machine).port}")
    assert verdicts(controller.poll(), "cpu") == {"pending": 10}

    monkeypatch.setattr(time, "time", lambda: started + 300)
    commands.slurm([], [node("n1"), node("n2")])
    empty = {} if gathered else {"TotalCPU": "00:00:00", "MaxRSS": "", "TRESUsageInTot": ""}
    commands.sacct([{**row, **empty} for row in rows])
    page = controller.poll()
    assert verdicts(page, "cpu").keys() == {"agrees" if gathered else "zero", "pending"}
    assert verdicts(page, "memory").keys() == {"agrees" if gathered else "missing", "pending"}
    claimed = page.value("cluster_job_accounted_memory_bytes", jobid="1")
    assert claimed == (pytest.approx(205 * MIB, abs=MIB) if gathered else None)


def test_sacct_keeps_to_its_budget_also_when_it_fails(commands):
    commands.slurm([job(n) for n in range(1, 20)])
    commands.sacct([booked(1, State="")])
    controller = Controller("--scheduler=slurm", "--collect=jobs,audit")
    pages = [controller.poll() for _ in range(3)]
    assert len(commands.sacct_calls()) == 1
    assert pages[-1].value("source_up", source="sacct") == 0
    assert Controller("--scheduler=slurm", "--collect=jobs").poll().find("audit_jobs") == []
    assert len(commands.sacct_calls()) == 1


def test_young_htcondor_jobs_have_nothing_in_their_ads_yet(
    tmp_path, commands, served_node, monkeypatch
):
    monkeypatch.setattr(time, "time", lambda: 1798185640)
    commands.recorded_condor(CONDOR)
    commands.condor("condor_history", ([], []))
    port = f"--node.port={served_node(Machine.recorded(tmp_path, CONDOR)).port}"
    page = Controller("--scheduler=htcondor", port).poll()
    assert verdicts(page, "cpu") == verdicts(page, "memory") == {"pending": 6}
    assert page.value("cluster_job_accounted_cpu_seconds", jobid="1.0") == 0
    assert page.find("cluster_job_accounted_memory_bytes") == []
    assert page.total("cluster_jobs_mismatched") == 0


@pytest.mark.parametrize("by_name", [True, False])
def test_htcondor_history_gives_raw_kibibytes(machine, commands, served_node, by_name):
    history = json.loads((FIXTURES / CONDOR / "condor_history.json").read_text())
    for ad in history:
        ad["GlobalJobId"] = ad["GlobalJobId"].replace("localhost", "submit.example.org")
        ad["JobCurrentStartDate"] = BOOT_TIME
    schedd = {"Name": "submit.example.org", "MyAddress": "<127.0.0.1:9618>"}
    commands.condor("condor_status", (["-schedd"], [schedd]), ([], []))
    commands.condor("condor_q", ([], []))
    refusal = [] if by_name else [([schedd["Name"]], "Unable to locate remote schedd (name=x).")]
    commands.condor("condor_history", *refusal, ([], history))
    path = machine.condor_job("8.0", starter=700, cpu=30)
    flags = ["--scheduler=htcondor", "--collect=jobs,audit", "--audit.interval=1ms"]
    controller = Controller(*flags, f"--node.target=w={served_node(machine)}")
    controller.poll()
    machine.remove(path)
    page = controller.poll()
    assert page.value("cluster_job_accounted_memory_bytes", jobid="8.0") == 114188 * 1024
    assert page.value("cluster_job_accounted_cpu_seconds", jobid="8.0") == 24
    assert verdicts(page, "cpu") == verdicts(page, "memory") == {"agrees": 1}


def test_sacct_is_asked_from_the_start_of_a_long_job(machine, commands, served_node):
    """slurmdbd leaves out the steps that ended before the period."""
    path, now = machine.slurm_job(7, cpu=100), int(time.time())
    commands.slurm([job(7)])
    commands.sacct([])
    flags = ["--scheduler=slurm", "--collect=jobs,audit", "--audit.interval=1ms"]
    controller = Controller(*flags, f"--node.target=n1={served_node(machine)}")
    controller.poll()
    machine.remove(path)
    commands.slurm([job(7, State="COMPLETED", EndTime=now)])
    commands.sacct([booked(7, End=now), booked("7.batch", End=now, TotalCPU="01:40", MaxRSS="99M")])
    assert verdicts(controller.poll(), "cpu") == {"agrees": 1}
    controller.poll()
    assert ["--jobs=7" in call for call in commands.sacct_calls()] == [False, False, True, False]
