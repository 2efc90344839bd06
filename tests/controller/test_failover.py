import json

import pytest

from rusage_exporter.controller import lookup, rpcs
from rusage_exporter.web.exposition import Format
from rusage_exporter.web.server import Request
from tests.support.commands import job, node
from tests.support.exporters import COMMAND, Controller, eventually, get, scrape
from tests.support.machine import Machine
from tests.support.page import Page

OWN_SERIES = ("rusage_daemon_", "rusage_source_", "rusage_exporter_", "rusage_controller_active")


@pytest.fixture
def host(tmp_path, commands, cleanup):
    """Starts an exporter on a host of that name, in a cluster that runs one job."""
    commands.slurm([job("7")], [node("n1")])
    commands.sdiag({"A": 1}, {"ana": 1})

    def start(name, *flags, slurmctld=True):
        machine = Machine.empty(tmp_path / name)
        machine.write({"etc/hostname": f"{name}\n"})
        if slurmctld:
            machine.process(10, "slurmctld")
        common = ("--scheduler=slurm", "--collect=daemons,jobs", "--node.port=0")
        controller = cleanup.enter_context(Controller(*common, *machine.flags, *flags))
        controller.machine = machine
        return controller

    return start


def role(controller):
    """The gauge, and whether the cluster's series are there."""
    page = controller.poll()
    return page.value("controller_active"), any(
        not sample.name.startswith(OWN_SERIES) for sample in page.samples
    )


ACTIVE, STANDBY = (1, True), (0, False)


def test_backup_publishes_only_its_daemons_and_still_lists_nodes(host, commands):
    commands.ping(ctl1=True, ctl2=True)
    commands.prints("squeue", "")
    backup = host("ctl2")
    assert role(backup) == STANDBY
    page, routes = backup.poll(), backup.exporter.routes()
    assert page.by("daemon", "daemon_up") == {"slurmctld": 1}
    assert page.by("source", "source_up") == {"procfs": 1, "scontrol_ping": 1}
    assert commands.calls("sdiag") == commands.calls("squeue") == []
    assert json.loads(routes["/sd"](Request("", {})).body)[0]["labels"] == {"node": "n1"}
    assert routes[lookup.JOB_ROUTE](Request("", {"id": "7"})).status == 503


def test_failover_and_failback_with_a_shared_state_directory(host, commands, tmp_path):
    commands.ping(ctl1=True, ctl2=True)
    primary, backup = (host(name, f"--state.dir={tmp_path}/state") for name in ("ctl1", "ctl2"))
    assert (role(primary), role(backup)) == (ACTIVE, STANDBY)
    for primary_is_up, rising, falling in ((False, backup, primary), (True, primary, backup)):
        commands.ping(ctl1=primary_is_up, ctl2=True)
        assert [role(rising), role(falling), role(rising)] == [STANDBY, STANDBY, ACTIVE]
        page = rising.poll()
        assert (page.jobids(), page.value("source_up", source="state")) == ({"7"}, 1)


def test_backup_that_has_not_taken_over_is_not_in_charge(host, commands):
    commands.ping(ctl1=False, ctl2=True)
    commands.shell("sinfo", "echo 'Controller is in standby mode' >&2; exit 1")
    primary, backup = host("ctl1", slurmctld=False), host("ctl2")
    assert [role(backup), role(backup)] == [STANDBY, STANDBY]
    page = primary.poll()
    assert (page.value("controller_active"), page.value("source_up", source="sinfo")) == (1, 0)


def test_primary_that_only_restarts_stays_in_charge(host, commands):
    commands.ping(ctl1=True, ctl2=True)
    (commands.directory / "scontrol.txt").rename(commands.directory / "back")
    commands.ping(ctl1=False, ctl2=True)
    commands.shell("sinfo", f"cd {commands.directory}; cp back scontrol.txt")
    assert host("ctl1").poll().value("controller_active") == 1


def test_nobody_up_or_a_failed_ping_changes_no_role(host, commands):
    commands.ping(ctl1=False, ctl2=True, ctl3=True)
    hosts = [host(name) for name in ("ctl2", "ctl3")]
    assert [role(each) for each in hosts] == [ACTIVE, STANDBY]
    commands.ping(ctl1=False, ctl2=False, ctl3=False)
    assert [role(each) for each in hosts] == [ACTIVE, STANDBY]
    commands.shell("scontrol", "exit 1")
    assert [role(each) for each in hosts] == [ACTIVE, STANDBY]
    assert hosts[1].poll().value("source_up", source="scontrol_ping") == 0


def test_ping_that_hangs_from_the_start(host, commands):
    commands.shell("scontrol", "sleep 600")
    page = host("ctl2", "--scheduler.timeout=200ms").poll()
    assert page.by("reason", "source_errors_total", source="scontrol_ping") == {"timeout": 1}
    assert (page.find("controller_active"), page.find("scheduler_jobs")) == ([], [])
    assert page.value("daemon_up") == 1


def test_host_without_slurmctld_publishes_whatever_the_ping_says(host, commands):
    commands.shell("scontrol", "exit 1")
    login = host("login", slurmctld=False)
    assert role(login) == (None, True)
    commands.ping(ctl1=False, ctl2=True)
    assert role(login) == ACTIVE


@pytest.mark.parametrize(
    ("name", "configured", "expected"),
    [
        ("ctl2.example.org", ["ctl1", "ctl2"], STANDBY),
        ("CTL1", ["ctl1.example.org", "ctl2.example.org"], ACTIVE),
        ("ctl.b.org", ["ctl.a.org", "ctl.b.org"], STANDBY),
        ("container", ["ctl1"], ACTIVE),
        ("container", ["ctl1", "ctl2"], (None, False)),
    ],
)
def test_host_names(host, commands, caplog, name, configured, expected):
    commands.ping(**dict.fromkeys(configured, True))
    assert role(host(name)) == expected
    assert ("container is none of ctl1, ctl2" in caplog.text) == (expected[0] is None)


def test_daemon_that_other_software_moves(host, commands):
    commands.ping(**{"ctl1,ctl2": True})
    first, second = host("ctl1"), host("ctl2", slurmctld=False)
    assert (role(first), role(second)) == (ACTIVE, STANDBY)
    first.machine.kill(10)
    second.machine.process(10, "slurmctld")
    assert [role(first), role(second), role(second)] == [STANDBY, STANDBY, ACTIVE]


def test_running_exporter_follows_a_failover(machine, commands, children):
    commands.slurm([job("7")], [node("n1")])
    commands.sdiag({"A": 1}, {"ana": 1})
    commands.ping(ctl1=True, ctl2=True)
    machine.write({"etc/hostname": "ctl2\n"})
    flags = ["--scheduler=slurm", "--collect=jobs", "--node.port=0", "--poll.interval=1s"]
    address = children.serve("backup", [*COMMAND, "controller", *flags, *machine.flags])
    eventually(lambda: get(address, "/sd").ok)
    assert scrape(address).value("controller_active") == 0
    commands.ping(ctl1=False, ctl2=True)
    eventually(lambda: (page := scrape(address)).jobids() and page.find("scheduler_rpcs_total"))
    commands.ping(ctl1=True, ctl2=True)
    eventually(lambda: scrape(address).value("controller_active") == 0)
    assert all(sample.name.startswith(OWN_SERIES) for sample in scrape(address).samples)


def test_failback_between_two_pings_counts_none_of_the_primarys_calls(host, commands, monkeypatch):
    monkeypatch.setattr(rpcs, "BUDGET_SECONDS", 0)
    commands.ping(ctl1=False, ctl2=True)
    backup = host("ctl2")
    assert role(backup) == ACTIVE
    cluster, pings = backup.exporter._collectors, len(commands.calls("scontrol"))

    def calls_after(calls, since):
        commands.sdiag({"A": calls}, {"ana": calls}, since=since)
        cluster.count_rpcs(*cluster.rpcs)
        return Page(backup.exporter.metrics(Format())).value("scheduler_rpcs_total")

    midnight, failback = 1_700_006_400, 1_700_009_000
    assert [calls_after(5, midnight), calls_after(9, midnight)] == [4, 8]
    assert len(commands.calls("scontrol")) == pings + 1
    commands.ping(ctl1=True, ctl2=True)
    assert calls_after(500, failback) is None
