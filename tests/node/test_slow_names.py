"""A name service that hangs costs the names that it owes, and nothing else."""

import threading
import time
from types import SimpleNamespace

import pytest

from rusage_exporter.daemons.finder import DaemonFinder
from rusage_exporter.kernel import users
from rusage_exporter.schedulers.layout import Host
from rusage_exporter.state import State
from tests.support.exporters import eventually, settings
from tests.support.machine import MIB

CAROL = 50001


class Directory:
    def __init__(self):
        self.answers = threading.Event()
        self.names = {CAROL: "carol"}
        self.asked = []

    def getpwuid(self, uid):
        self.asked.append(uid)
        self.answers.wait()
        return SimpleNamespace(pw_name=self.names[uid])


@pytest.fixture
def ldap(monkeypatch):
    directory = Directory()
    monkeypatch.setattr(users, "pwd", directory)
    monkeypatch.setattr(users, "_PATIENCE_SECONDS", 0.05)
    yield directory
    directory.answers.set()


def test_scrape_goes_on_and_the_info_series_waits(machine, node, ldap, caplog):
    machine.slurm_job(1, uid=CAROL)
    machine.slurm_job(2)
    exporter = node(machine)
    for _ in range(3):
        page = exporter.scrape()
        assert page.users() == {"2": "alice"}
        assert page.by("jobid", "job_memory_rss_bytes") == {"1": 100 * MIB, "2": 100 * MIB}
    assert page.value("source_errors_total", source="users", reason="timeout") == 3
    assert (ldap.asked, caplog.text.count("name service")) == ([CAROL], 1)
    ldap.answers.set()
    assert eventually(lambda: exporter.scrape(after=61).users().get("1")) == "carol"


def test_job_is_not_roots_while_its_owner_is_looked_up(machine, node, ldap):
    unit = "xcecd-worker-2.service"
    machine.usage(unit)
    for pid, path in ((12, f"{machine.slurm_job(1, uid=CAROL)}/step_0/user/task_0"), (20, unit)):
        machine.members(path, pid, pid + 1)
        machine.process(pid, "sudo", uid=0)
        machine.process(pid + 1, "work", uid=CAROL)
    assert node(machine).scrape().users() == {}


def test_threads_are_bounded_and_all_names_come_in_the_end(machine, node, ldap):
    ldap.names = {CAROL + jobid: f"u{jobid}" for jobid in range(1, 41)}
    for jobid in range(1, 41):
        machine.slurm_job(jobid, uid=CAROL + jobid)
    exporter = node(machine)
    assert [exporter.scrape().value("node_jobs") for _ in range(2)] == [40, 40]
    assert eventually(lambda: len(ldap.asked) >= 16 and len(ldap.asked)) == 16
    ldap.answers.set()
    expected = {str(jobid): f"u{jobid}" for jobid in range(1, 41)}
    eventually(lambda: exporter.scrape(after=61).users() == expected)


def test_slow_answers_share_one_wait(machine, ldap, monkeypatch):
    waits, join = [], threading.Thread.join
    monkeypatch.setattr(threading.Thread, "join", lambda t, s: (waits.append(s), join(t, s)))
    monkeypatch.setattr(users, "_PATIENCE_PERIOD", 3600)
    names = users.Users(str(machine.root))
    assert [names.known_name(CAROL + n) for n in range(5)] == [None] * 5
    assert waits == [0.05, 0, 0, 0, 0]


def test_name_outlasts_an_outage(machine, ldap, monkeypatch):
    names = users.Users(str(machine.root))
    ldap.answers.set()
    assert eventually(lambda: names.known_name(CAROL)) == "carol"
    monkeypatch.setattr(users, "time", SimpleNamespace(monotonic=lambda: time.monotonic() + 999))
    ldap.answers.clear()
    ldap.names.clear()
    assert names.known_name(CAROL) == "carol"
    ldap.answers.set()
    names.finish_lookups()
    assert (names.known_name(CAROL), len(ldap.asked)) == ("carol", 2)


def test_label_stays_when_a_uid_gets_a_name(machine, node, ldap, monkeypatch):
    ldap.answers.set()
    machine.slurm_job(1, uid=7777)
    exporter = node(machine)
    assert eventually(lambda: exporter.scrape().users()) == {"1": "7777"}
    monkeypatch.setattr(users, "_CACHE_SECONDS", 0)
    machine.write({"etc/passwd": "dave:x:7777:1\n"})
    machine.slurm_job(2, uid=7777)
    assert exporter.scrape(after=61).users() == {"1": "7777", "2": "dave"}


def test_daemon_is_found_beside_an_impostor_whose_name_hangs(machine, ldap):
    machine.process(10, "slurmctld", uid=64030)
    machine.process(20, "slurmctld", uid=CAROL)
    configured, kind = settings("controller", *machine.flags), ("slurm", "slurmctld")
    finder = DaemonFinder(Host.of(configured, State()), configured)
    assert [process.pid for process in finder.find([kind])[kind]] == [10]
