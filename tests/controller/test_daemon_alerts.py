"""Daemons that stop, start and reconfigure: from /proc to the bundled alerts."""

import socket

import pytest

from rusage_exporter.controller.rpcs import RpcCollector
from tests.support.exporters import Controller
from tests.support.machine import Machine
from tests.support.timeline import Timeline

DOWN, RESTARTING = "RusageDaemonDown", "RusageDaemonRestarting"
PIDS = {"master": 10, "collector": 11, "negotiator": 12, "schedd": 13, "startd": 14, "had": 15}


class Hosts(Timeline):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.exporters = {}

    def watch(self, machine, *flags, instance="ctl"):
        """Again for the same instance, it is a restart."""
        self.exporters[instance] = Controller("--collect=daemons", *machine.flags, *flags)
        return self.exporters[instance]

    def run(self, minutes, negotiators=None):
        for _ in range(minutes):
            for instance, exporter in self.exporters.items():
                self.scrape(exporter.poll(), instance)
            if negotiators is not None:
                self.add("rusage_scheduler_negotiators", negotiators, scheduler="htcondor")
            self.minute += 1


@pytest.fixture
def hosts(tmp_path, monkeypatch, commands):
    for name in (
        "slurmctld",
        "slurmrestd",
        "sacctmgr",
        "condor_version",
        "condor_config_val",
        "condor_who",
        "condor_status",
    ):
        commands.shell(name, "exit 1")
    return Hosts(tmp_path, monkeypatch)


def start_condor(machine, *names):
    machine.process(PIDS["master"], "condor_master")
    for name in names:
        machine.process(PIDS[name], f"condor_{name}", parent=PIDS["master"])


class Slurmctld:
    """Its processes, as controller.c makes them in each way to run it."""

    def __init__(self, machine, hosts, flag):
        self._machine, self._hosts, self._flag = machine, hosts, flag
        self._pid = self._session = 100
        self._appear()

    def _appear(self, name="slurmctld"):
        self._started = 60 * self._hosts.minute
        title = f"slurmctld\0{self._flag}"
        self._machine.process(
            self._pid, name, title=title, session=self._session, started=self._started
        )
        self._machine.process(
            self._pid + 1, "slurmscriptd", parent=self._pid, started=self._started
        )

    def restart(self):
        self._machine.kill(self._pid, self._pid + 1)
        self._pid += 10
        # systemd makes it a session's leader. By itself, it calls setsid and forks once more.
        self._session = {"--systemd": self._pid, "-v": self._pid - 1}.get(self._flag, self._session)
        self._appear()

    def reconfigure(self, name="slurmctld", *, overlap=False):
        old = self._pid
        if "D" in self._flag:
            self._machine.process(
                old + 1, "slurmscriptd", parent=old, started=60 * self._hosts.minute
            )
            return
        self._pid += 10
        self._appear(name)
        self._hosts.run(overlap)
        self._machine.kill(old, old + 1)


each_way = pytest.mark.parametrize("flag", ["--systemd", "-v", "-D", "-vDv"])


@each_way
@pytest.mark.parametrize("overlap", [False, True])
def test_p18_reconfigures_are_no_restarts(hosts, machine, flag, overlap):
    daemon = Slurmctld(machine, hosts, flag)
    hosts.watch(machine)
    for _ in range(2):
        hosts.run(3)
        daemon.restart()
        for _ in range(2):
            hosts.run(3)
            daemon.reconfigure(overlap=overlap)
        hosts.run(3)
        hosts.watch(machine)
    hosts.run(5)
    hosts.expect()
    hosts.check()


@each_way
def test_p18_a_crash_loop_pages_also_after_a_reconfigure(hosts, machine, flag):
    daemon = Slurmctld(machine, hosts, flag)
    hosts.watch(machine)
    hosts.run(2)
    daemon.reconfigure()
    hosts.run(62)
    for _ in range(3):
        daemon.restart()
        hosts.run(3)
    hosts.expect(RESTARTING)
    hosts.check()


def test_p19_debians_slurmctld_is_the_same_under_its_files_name(hosts, machine):
    daemon = Slurmctld(machine, hosts, "-v")
    exporter = hosts.watch(machine)
    hosts.run(2)
    daemon.reconfigure("slurmctld-wlm")
    hosts.run(8)
    hosts.expect()
    hosts.check()
    assert list(exporter.scrape().by("daemon", "daemon_anon_bytes")) == ["slurmctld"]


@pytest.mark.parametrize("restarts", [False, True])
def test_p17_a_standby_negotiator_pages_only_while_the_pool_has_none(
    hosts, machine, tmp_path, restarts
):
    primary = Machine.empty(tmp_path / "primary")
    start_condor(primary, "collector", "had")
    start_condor(machine, "collector", "had", "negotiator")
    hosts.watch(primary, instance="primary")
    hosts.watch(machine)
    hosts.run(2)
    start_condor(primary, "negotiator")
    machine.kill(PIDS["negotiator"])
    hosts.run(15)
    hosts.expect()
    primary.kill(PIDS["negotiator"])
    if restarts:
        hosts.watch(primary, instance="primary")
        hosts.watch(machine)
    hosts.run(12)
    hosts.expect(DOWN)
    hosts.check()


@pytest.mark.parametrize(
    ("in_collector", "by_another_exporter", "alerts"),
    [(1, None, ()), (0, 1, ()), (0, None, (DOWN,))],
)
def test_p17_the_collector_knows_of_a_negotiator_that_no_exporter_watches(
    hosts, machine, commands, in_collector, by_another_exporter, alerts
):
    commands.condor("condor_status", (["-negotiator"], [{"Name": "cm2"}] * in_collector))
    start_condor(machine, "collector", "had")
    hosts.watch(machine, "--daemon=condor_negotiator")
    hosts.run(10, by_another_exporter)
    hosts.expect(*alerts)
    hosts.check()


@pytest.mark.parametrize(
    ("settings", "state", "missing", "alerts"),
    [
        ("DAEMON_LIST = master, collector negotiator schedd startd", "Dead", "schedd", (DOWN,)),
        ("DAEMON_LIST = MASTER COLLECTOR NEGOTIATOR SCHEDD STARTD", "Hold", "negotiator", (DOWN,)),
        ("DAEMON_LIST = MASTER COLLECTOR NEGOTIATOR SCHEDD STARTD", "Dead", "startd", (DOWN,)),
        ("DAEMON_LIST = MASTER COLLECTOR NEGOTIATOR SCHEDD STARTD", "Hold", "startd", ()),
        ("DAEMON_LIST = MASTER COLLECTOR NEGOTIATOR STARTD", "Dead", "schedd", ()),
        ("DAEMON_LIST = COLLECTOR NEGOTIATOR STARTD\nMASTER_HA_LIST = SCHEDD", "", "schedd", ()),
    ],
)
@pytest.mark.parametrize("was_seen", [False, True])
def test_the_master_says_whether_a_daemon_is_missed(
    hosts, machine, commands, settings, state, missing, alerts, was_seen
):
    start_condor(machine, "collector", "negotiator", "schedd", "startd")
    hosts.watch(machine)
    hosts.run(was_seen)
    commands.prints("condor_config_val", f"{settings}\n")
    commands.prints("condor_who", f'{missing.upper()} = "{state}"\n')
    machine.kill(PIDS[missing])
    hosts.run(10)
    hosts.expect(*alerts)
    hosts.check()


def test_another_installations_daemon_list_excuses_nothing(hosts, machine, commands):
    commands.prints("condor_config_val", "DAEMON_LIST = MASTER STARTD\n")
    start_condor(machine, "collector", "schedd")
    exporter = hosts.watch(machine)
    exporter.poll()
    machine.kill(PIDS["schedd"])
    up = exporter.poll().by("daemon", "daemon_up")
    assert up == {"condor_master": 1, "condor_collector": 1, "condor_schedd": 0}


@pytest.mark.parametrize("flags", [(), ("--daemon=slurmctld",)])
def test_a_dead_daemon_outlasts_the_exporter_unless_the_others_are_named(hosts, machine, flags):
    machine.process(10, "slurmctld")
    machine.process(20, "slurmdbd")
    hosts.watch(machine)
    hosts.run(2)
    machine.kill(20)
    hosts.run(7)
    hosts.watch(machine, *flags)
    hosts.run(10)
    if flags:
        hosts.expect_all_clear()
    else:
        hosts.expect(DOWN, throughout=12)
    hosts.check()


@pytest.mark.parametrize(("flags", "alerts"), [((), ()), (("--daemon=slurmrestd",), (DOWN,))])
def test_slurmrestd_is_watched_and_is_missed_only_if_it_is_named(hosts, machine, flags, alerts):
    machine.process(10, "slurmrestd", uid=42002, cgroup="system.slice/slurmrestd.service")
    exporter = hosts.watch(machine, *flags)
    hosts.run(2)
    assert list(exporter.scrape().by("daemon", "daemon_anon_bytes")) == ["slurmrestd"]
    machine.kill(10)
    hosts.run(12)
    hosts.watch(machine, *flags)
    hosts.run(12)
    hosts.expect(*alerts)
    hosts.check()


@pytest.mark.parametrize(("flags", "alerts"), [((), ()), (("--daemon=slurmrestd",), (RESTARTING,))])
def test_slurmrestd_that_is_started_for_each_connection(hosts, machine, flags, alerts):
    hosts.watch(machine, *flags)
    for pid in range(10, 16):
        machine.process(pid, "slurmrestd", started=60 * hosts.minute)
        hosts.run(2)
        machine.kill(pid)
    hosts.run(0 if flags else 70)
    hosts.expect(*alerts)
    hosts.check()


def test_a_daemon_that_hidepid_has_always_hidden_is_unknown(hosts, machine):
    machine.write({"proc/self/mounts": f"proc {machine.root}/proc proc rw,hidepid=2 0 0\n"})
    machine.process(10, "slurmctld")
    exporter = hosts.watch(machine, "--daemon=slurmctld", "--daemon=slurmdbd")
    hosts.run(8)
    hosts.expect()
    assert exporter.scrape().value("source_errors_total", reason="permission") == 8
    machine.kill(10)
    hosts.run(8)
    hosts.expect(DOWN)
    hosts.check()


@pytest.mark.parametrize(
    ("controllers", "alerts"),
    [
        ({"ctl1,ctl2": True}, ()),
        ({"ctl1,ctl2": False}, (DOWN,)),
        ({"ctl1": False, "ctl2": True}, (DOWN,)),
    ],
)
def test_slurmctld_that_other_software_moves_to_another_host(
    hosts, machine, commands, monkeypatch, controllers, alerts
):
    monkeypatch.setattr(socket, "gethostname", lambda: "ctl1")
    monkeypatch.setattr(RpcCollector, "collect", lambda *arguments: None)
    commands.ping(**dict.fromkeys(controllers, True))
    machine.process(10, "slurmctld")
    hosts.watch(machine, "--collect=daemons,rpcs", "--scheduler=slurm")
    hosts.run(1)
    machine.kill(10)
    commands.ping(**controllers)
    hosts.run(8)
    hosts.expect(*alerts)
    hosts.check()
