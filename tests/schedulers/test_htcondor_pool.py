"""Whose schedds, jobs and machines are the pool's own, and which silences are failures."""

import time

import pytest

from rusage_exporter.schedulers.htcondor import ads, attendance
from tests.support import htcondor
from tests.support.exporters import Controller
from tests.support.firing import firing
from tests.support.htcondor import DENIED, NO_CONNECTION
from tests.support.machine import slot_ad

OWN, FOREIGN = "submit.example.org", "submit.elsewhere.org"
PAGE = {"RusageControllerSourceStale": "critical"}
TICKET = {"RusageSchedulerRestricted": "warning"}


@pytest.fixture
def pool(monkeypatch):
    made = htcondor.Pool()
    monkeypatch.setattr(ads, "run_tool", made.run_tool)
    made.add_slot("slot1_1@w1")
    own = made.add_schedd(OWN)
    own.queue = [own.job("1.0"), own.job("2.0", 1)]
    return made


@pytest.fixture
def start(machine, served_node, cleanup, tmp_path):
    machine.condor_job("1.0", starter=700)
    started = f"JobStart = {int(time.time()) - 3600}\n"
    machine.write({"var/lib/condor/execute/dir_700/htcondor/.update.ad": slot_ad("1.0") + started})
    port = served_node(machine).port
    common = ("--scheduler=htcondor", "--collect=jobs,audit,rpcs", f"--node.port={port}")
    common += (f"--state.dir={tmp_path}/state",)
    return lambda *flags: cleanup.enter_context(Controller(*common, *flags))


def flocks_here(pool, tag=htcondor.Pool.HOME):
    pool.submitters.append({"ScheddName": FOREIGN, "SubmitterTag": tag})
    return pool.add_schedd(FOREIGN, home="cm.elsewhere.org")


def counts(page):
    return page.by("state", "scheduler_jobs")


def test_pool_that_flocks_both_ways_and_borrows_machines_has_its_own_figures_and_no_alert(
    pool, start
):
    own, foreign = pool.schedds[OWN], flocks_here(pool)
    foreign.error = DENIED
    pool.add_slot("slot1@glidein_1_2@w1")
    pool.add_slot("slot1@grid7", IS_GLIDEIN=True)
    pool.add_slot("slot1@office", OpSys="WINDOWS")
    pool.add_slot("slot1@desk", IsDesktop=True)
    hosts = ("slot1@glidein_1_2@w1", "slot1@glidein_3_4@gone", "slot1@grid7", "slot1@office")
    own.queue += [own.job(f"3.{n}", RemoteHost=host) for n, host in enumerate(hosts)]
    own.queue += [own.job("4.0", RemoteHost="slot1@desk")]
    own.queue += [own.job("5.0", RemoteHost="slot1@far", RemotePool="cm.elsewhere.org")]
    own.history += [own.job("6.0", 4, ago=-1, LastRemotePool="cm.elsewhere.org")]
    own.history += [own.job("7.0", 4, ago=-1, LastRemoteHost="slot1@desk")]
    controller = start("--htcondor.machines=IsDesktop =!= true")
    page = controller.poll()
    assert page.by("jobid", "cluster_job_coverage_ratio") == {"1.0": 1}
    assert counts(page) == {"running": 7, "pending": 1, "finished": 0}
    assert page.by("node", "scheduler_node_up") == {"w1": 1}
    assert controller.find("6.0") == controller.find("7.0") == []
    assert not [call for call, _ in pool.calls if {FOREIGN, foreign.ad["MyAddress"]} & {*call}]
    assert firing(page) == {}


def test_job_that_flocks_here_is_totalled_by_its_node(pool, start, machine):
    flocks_here(pool)
    machine.condor_job("1.0", starter=800, slot="slot1_2", cpu=70)
    ad = slot_ad("1.0", owner="guest").replace(OWN, FOREIGN)
    machine.write({"var/lib/condor/execute/dir_800/htcondor/.update.ad": ad})
    page = start().poll()
    assert page.by("user", "cluster_job_info", schedd=FOREIGN) == {"guest": 1}
    assert page.value("cluster_job_allocated_cpus", schedd=FOREIGN) == 2
    assert page.value("user_cpu_seconds_total", user="guest") == 70


def test_jobs_of_a_machine_that_has_vanished_are_still_ours(pool, start):
    pool.schedds[OWN].queue.append(pool.schedds[OWN].job("3.0", RemoteHost="slot1@w2"))
    assert start().poll().by("jobid", "cluster_job_coverage_ratio") == {"1.0": 1, "3.0": 0}


@pytest.mark.parametrize(
    ("home", "evidence", "is_own"),
    [
        ("CM.example.org:9618?sock=collector", None, True),
        ("cm2.example.org, cm.example.org", None, True),
        ("condor.example.org", "submitter", True),
        ("condor.example.org", "master", True),
        ("cm.example.org:9700", None, False),
        ("cm.elsewhere.org", None, False),
        ("cm.elsewhere.org", "untagged submitter", False),
    ],
)
def test_schedd_is_ours_by_its_collector_under_any_name(pool, start, home, evidence, is_own):
    other = pool.add_schedd("other", home)
    other.queue = [other.job("9.0", 1)]
    if evidence == "submitter":
        pool.submitters.append({"ScheddName": "other", "SubmitterTag": ""})
    elif evidence == "untagged submitter":
        pool.submitters.append({"ScheddName": "other"})
    elif evidence == "master":
        pool.masters.append({**other.ad, "SCHEDD_Timestamp": 1})
    assert counts(start().poll())["pending"] == 1 + is_own


def test_named_schedd_of_another_pool_gives_only_the_jobs_that_run_here(pool, start):
    foreign = flocks_here(pool, tag="condor.example.org")
    foreign.queue = [foreign.job("8.0"), foreign.job("9.0", RemotePool="condor.example.org")]
    page = start(f"--htcondor.schedd={FOREIGN}").poll()
    assert page.by("jobid", "cluster_job_info", schedd=FOREIGN).keys() == {"9.0"}


@pytest.mark.parametrize(("error", "cause"), [(DENIED, "ALLOW_READ"), (NO_CONNECTION, "firewall")])
def test_schedd_that_has_never_let_us_in_costs_its_jobs_and_one_ticket(pool, start, error, cause):
    closed = pool.add_schedd("closed")
    closed.error = error
    controller = start("--audit.interval=1ms")
    controller.poll()
    closed.ad["LastHeardFrom"] += 300
    page = controller.poll()
    assert counts(page) == {"running": 1, "pending": 1, "finished": 0}
    [setting] = page.by("setting", "scheduler_restricted")
    assert cause in setting
    assert firing(page) == TICKET


def test_queue_that_nobody_shows_us_is_not_empty(pool, start):
    pool.schedds[OWN].error = DENIED
    page = start().poll()
    assert (counts(page), firing(page)) == ({}, TICKET)


@pytest.mark.parametrize(
    ("error", "setting"),
    [
        ("Error 10: Remote history has been disabled on this schedd", "MAX_CONCURRENCY"),
        ("Error 5: HISTORY undefined in remote configuration.", "empty HISTORY"),
    ],
)
def test_history_that_is_turned_off_is_one_ticket(pool, start, error, setting):
    pool.schedds[OWN].history_error = error
    page = start().poll()
    assert [setting in it for it in page.by("setting", "scheduler_restricted")] == [True]
    assert firing(page) == TICKET


@pytest.mark.parametrize("fault", ["refuses", "dead", "expired", "expired when empty"])
def test_own_schedd_that_stops_pages_also_after_a_restart(pool, start, fault):
    flocks_here(pool)
    pool.add_schedd("healthy")
    own = pool.schedds[OWN]
    if fault == "expired when empty":
        own.queue = []
    # As a backup is, it is started before the file is written.
    successor = start()
    with start() as controller:
        assert controller.poll().value("source_up", source="condor_q") == 1
        own.error = DENIED if fault == "refuses" else NO_CONNECTION
        controller.poll()
        controller.poll()
    if "expired" in fault:
        del pool.schedds[OWN]
    assert firing(successor.poll()) == PAGE


def test_schedd_that_was_dead_before_the_exporter_came_pages(pool, start):
    pool.add_schedd("dead").error = NO_CONNECTION
    controller = start()
    controller.poll()
    controller.poll()
    del pool.schedds["dead"]
    assert controller.poll().value("source_up", source="condor_q") == 0


def test_empty_schedd_that_is_shut_down_is_not_missed(pool, start):
    pool.add_schedd("spare")
    controller = start()
    controller.poll()
    del pool.schedds["spare"]
    assert controller.poll().value("source_up", source="condor_q") == 1


@pytest.mark.parametrize(("should_have_one", "up"), [(False, 1), (True, 0)])
def test_pool_whose_only_schedds_flock_to_it(pool, start, should_have_one, up):
    del pool.schedds[OWN]
    flocks_here(pool)
    pool.masters = [
        {"Machine": OWN, "SCHEDD_Timestamp": 1} if should_have_one else {"Machine": "w1"}
    ]
    assert start().poll().value("source_up", source="condor_q") == up


@pytest.mark.parametrize("content", ["", "[1]", '{"answered": {"a": "x"}, "owed": 3}'])
def test_damaged_memory_of_the_schedds_is_begun_anew(pool, start, tmp_path, content):
    (tmp_path / "state").mkdir()
    (tmp_path / "state" / attendance.FILE).write_text(content)
    assert start().poll().value("source_up", source="condor_q") == 1
    assert OWN in (tmp_path / "state" / attendance.FILE).read_text()


def test_collector_that_refuses_pages_only_if_it_once_answered(pool, start):
    pool.error = DENIED
    with start() as controller:
        assert firing(controller.poll()) == TICKET
        pool.error = None
        controller.poll()
    pool.error = DENIED
    assert firing(start().poll())["RusageControllerSourceStale"] == "critical"


def test_jobs_that_wait_for_their_input_are_idle_and_not_lost(pool, start):
    own = pool.schedds[OWN]
    own.queue.append(own.job("3.0", RemoteHost="slot1_2@w1", TransferringInput=True))
    page = start().poll()
    assert page.value("cluster_job_cpu_seconds_total", jobid="3.0") == 0
    assert firing(page) == {}


@pytest.mark.parametrize(
    ("interval", "grace", "alert"),
    [
        (7200, "25m", "RusageSchedulerRestricted"),
        (900, "10m", "RusageAccountingAlwaysZero"),
        (1000, "25m", "RusageAccountingAlwaysZero"),
    ],
)
def test_zeros_that_a_long_update_interval_explains_are_a_ticket(
    pool, start, machine, interval, grace, alert
):
    own = pool.schedds[OWN]
    own.configuration = f"SHADOW_QUEUE_UPDATE_INTERVAL = {interval}\n"
    for n in range(10):
        machine.condor_job(f"3.{n}", starter=800 + 2 * n, slot=f"slot2_{n}", cpu=3500)
        own.queue.append(own.job(f"3.{n}", RemoteUserCpu=0, ResidentSetSize_RAW=102400))
        ad = f"{slot_ad(f'3.{n}')}JobStart = {own.queue[-1]['JobCurrentStartDate']}\n"
        machine.write({f"var/lib/condor/execute/dir_{800 + 2 * n}/htcondor/.update.ad": ad})
    controller = start(f"--audit.grace={grace}")
    controller.poll()
    assert firing(controller.poll()).keys() == {alert}


def test_pool_without_a_negotiator_pages(pool, start):
    pool.negotiators = []
    assert firing(start().poll()) == {"RusageNoNegotiator": "critical"}


def test_waiting_and_long_ended_jobs_are_counted_without_their_ads(pool, start):
    own = pool.schedds[OWN]
    own.queue += [own.job(f"3.{n}", 1 + n % 2 * 4) for n in range(100)]
    own.queue += [own.job(f"4.{n}", 4, ago=86400) for n in range(50)]
    own.queue += [own.job("5.0", 1, JobUniverse=7), own.job("6.0", JobUniverse=7)]
    page = start().poll()
    assert counts(page) == {"running": 2, "pending": 102, "finished": 50}
    assert max(printed for _, printed in pool.calls) == 2
