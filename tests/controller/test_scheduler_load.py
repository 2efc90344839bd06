"""The scheduler's queues, threads and cycles, from its answers to the page."""

import re

import pytest

from rusage_exporter.controller import rpcs
from rusage_exporter.schedulers.client import Load
from rusage_exporter.schedulers.slurm import diag, rest_values
from rusage_exporter.web.exposition import Format
from tests.support.exporters import Controller, promtool_findings
from tests.support.machine import FIXTURES

NEW, OLD = "slurm-26.05-v2", "slurm-22.05-v1"
EMPTY = {"agent": 0, "dbd_agent": 0}


def recorded(recording, name="sdiag.txt"):
    return (FIXTURES / recording / name).read_text()


def slurm():
    return Controller("--scheduler=slurm", "--collect=rpcs")


@pytest.mark.parametrize(
    ("recording", "threads", "main", "backfill"),
    [(NEW, 1, 0.000589, 0.035045), (OLD, 3, 0.000635, 0.002361)],
)
def test_recorded_sdiag(commands, recording, threads, main, backfill):
    commands.prints("sdiag", recorded(recording).replace("size:     0", "size:     7"))
    page = slurm().poll()
    assert page.by("queue", "scheduler_queue_messages") == {"agent": 7, "dbd_agent": 0}
    assert page.by("cycle", "scheduler_cycle_seconds") == {"main": main, "backfill": backfill}
    assert page.value("scheduler_server_threads", scheduler="slurm") == threads


@pytest.mark.parametrize(
    ("recording", "threads", "main", "backfill"),
    [(NEW, 1, 0.000589, 0.035045), (OLD, 3, 0.000597, 0.002361)],
)
def test_recorded_slurmrestd(recording, threads, main, backfill):
    reply = rest_values.DECODER.decode(recorded(recording, "rest-diag.json"))["statistics"]
    cycles = {"main": main, "backfill": backfill}
    assert diag.parse_json(reply).load == Load(EMPTY, cycle_seconds=cycles, threads=threads)


def test_cycle_that_has_not_run_is_absent():
    text = re.sub(r"(Last cycle: +)\d+", r"\g<1>0", recorded(NEW))
    assert diag.parse_text(text).load == Load(EMPTY, threads=1)
    reply = {"rpcs_by_user": [], "schedule_cycle_last": 0, "bf_cycle_last": 0}
    assert diag.parse_json(reply).load == Load()


def test_backfill_that_is_under_way_gives_the_cycle_before():
    warning = " (WARNING: data obtained in the middle of backfilling execution.)"
    text = recorded(NEW).replace("Backfilling stats", f"Backfilling stats{warning}")
    assert diag.parse_text(text).load.cycle_seconds == {"main": 0.000589, "backfill": 0.035045}


def test_unreadable_figure_costs_only_itself():
    text = recorded(NEW).replace("DBD Agent queue size: 0", "DBD Agent queue size: -1")
    assert diag.parse_text(text).load.queued == {"agent": 0}
    reply = {"rpcs_by_user": [], "agent_queue_size": 4, "dbd_agent_queue_size": "many"}
    assert diag.parse_json(reply).load == Load({"agent": 4})


def test_load_is_unknown_while_sdiag_fails(commands, monkeypatch):
    monkeypatch.setattr(rpcs, "BUDGET_SECONDS", 0)
    commands.sdiag({}, {}, backlog=12)
    controller = slurm()
    assert controller.poll().value("scheduler_queue_messages", queue="dbd_agent") == 12
    commands.shell("sdiag", "exit 1")
    assert "rusage_scheduler_" not in controller.poll().text


@pytest.mark.parametrize(("backlog", "limits"), [(999, {}), (1000, {"dbd_agent": 40008})])
def test_limit_is_asked_for_only_under_a_backlog(commands, backlog, limits):
    commands.configure()
    commands.sdiag({}, {}, backlog=backlog)
    controller = slurm()
    assert controller.poll().by("queue", "scheduler_queue_limit_messages") == limits
    assert commands.calls("scontrol") == ["show config"] * len(limits)
    assert promtool_findings(controller.exporter.metrics(Format())) == (0, "")


def test_backlog_is_published_without_its_limit(commands):
    commands.ping(ctl=True)
    commands.sdiag({}, {}, backlog=5000)
    page = slurm().poll()
    assert page.value("scheduler_queue_messages", queue="dbd_agent") == 5000
    assert page.find("scheduler_queue_limit_messages") == []
    assert page.value("source_up", source="sdiag") == 1
    assert page.value("source_errors_total", source="sdiag", reason="malformed") == 1


def htcondor():
    return Controller("--scheduler=htcondor", "--collect=jobs", "--node.port=0").poll()


def test_recorded_pool(commands):
    commands.recorded_condor("htcondor-25.14-v2")
    page = htcondor()
    assert page.by("schedd", "scheduler_duty_cycle_ratio") == {"localhost": 0.0002646779021426848}
    # A real cycle, of less than a second.
    assert page.by("cycle", "scheduler_cycle_seconds") == {"negotiation": 0}


@pytest.mark.parametrize(
    ("durations", "cycles"), [([], {}), ([None], {}), ([40, None, 7], {"negotiation": 40})]
)
def test_slowest_negotiator_that_has_had_a_cycle_counts(commands, durations, cycles):
    negotiators = [
        {"Name": f"cm{n}", **({"LastNegotiationCycleDuration0": taken} if taken else {})}
        for n, taken in enumerate(durations)
    ]
    commands.condor("condor_q", ([], []))
    commands.condor(
        "condor_status",
        (["-direct"], [{"DCCommand_X": 1}]),
        (["-negotiator"], negotiators),
        (["-schedd"], [{"Name": "a"}]),
        ([], [{"Machine": "n1"}]),
    )
    page = htcondor()
    assert page.value("scheduler_negotiators") == len(durations)
    assert page.by("cycle", "scheduler_cycle_seconds") == cycles
    assert page.find("scheduler_duty_cycle_ratio") == []
