"""Days on which totals are known to go wrong, each with figures that can be worked out by hand."""

import json
import sys

import pytest

from rusage_exporter.controller.polling import poller
from rusage_exporter.controller.totals import ledger
from tests.simulation.htcondor import HTCondor
from tests.simulation.scenario import HOUR, MINUTE
from tests.simulation.slurm import Slurm
from tests.simulation.world import ALLOCATED, DIMENSIONS, MEASURED, ROUNDING, USED

DAY = 24 * HOUR
# Two readings of the accounting.
SETTLING = 11 * MINUTE
both_schedulers = pytest.mark.parametrize("scheduler", [Slurm, HTCondor])


def exactly(seconds):
    return pytest.approx(seconds, abs=ROUNDING)


def assert_totals(exporter, *, used, allocated, dimensions=DIMENSIONS):
    """Of a cluster with one user, one account and one partition."""
    for dimension in dimensions:
        assert list(exporter.totals(USED, dimension).values()) == [exactly(used)]
        assert list(exporter.totals(ALLOCATED, dimension).values()) == [exactly(allocated)]


def dimensions_of(scheduler):
    return DIMENSIONS if scheduler is Slurm else ("user", "account")


def used_by_runs(exporter, jobid):
    return [run["totals"].get(USED) for run in exporter.runs(jobid)]


def state_is_up(exporter):
    return exporter.scrape().value("source_up", source="state") == 1


def test_t1_state_directory_out_of_reach_moves_no_counter(make_world):
    world = make_world()
    exporter = world.add_exporter()
    world.add_run(1, 30, 1530)
    world.run_until(1530 + HOUR + SETTLING)
    assert_totals(exporter, used=6000, allocated=6000)
    before = exporter.totals(USED), exporter.totals(ALLOCATED)
    for change in (world.state.move_away, world.state.move_back) * 2:
        change()
        world.run_until(world.clock.now + MINUTE)
        assert (exporter.totals(USED), exporter.totals(ALLOCATED)) == before
    assert state_is_up(exporter)


def test_t1_counters_are_withheld_while_the_stored_ones_cannot_be_read(make_world):
    world = make_world()
    exporter = world.add_exporter()
    world.add_run(1, 30, 1530)
    world.add_run(2, 1000, 2500)
    world.run_until(2000)
    world.state.move_away()
    exporter.start()
    world.run_until(3000)
    assert exporter.totals(USED) == exporter.totals(ALLOCATED) == {}
    world.state.move_back()
    world.run_until(3000 + SETTLING)
    assert_totals(exporter, used=12_000, allocated=12_000)


def test_t2_second_exporter_carries_on_from_the_firsts_totals(make_world):
    world = make_world()
    first, second = world.add_exporter(), world.add_exporter()
    world.add_run(1, 30, 30 + 3 * HOUR + 10 * MINUTE)
    for number in range(10):
        world.add_run(10 + number, 100 + 1000 * number, 1000 + 1000 * number)
    world.run_until(3 * HOUR)
    last = first.totals(USED)["alice"]
    first.stop()
    world.run_until(3 * HOUR + 2 * MINUTE)
    assert second.totals(USED)["alice"] == exactly(last + 4 * 2 * MINUTE)
    world.run_until(3 * HOUR + 11 * MINUTE + SETTLING)
    assert_totals(second, used=4 * (11_400 + 9000), allocated=4 * (11_400 + 9000))


@pytest.mark.parametrize(
    ("v1", "flags", "hostname"),
    [(True, ["--hide-users"], None), (True, [], "n1.example.org"), (False, [], "n1.example.org")],
    ids=["hidden users", "v1 renamed", "v2 renamed"],
)
def test_t3_cgroup_counts_once(make_world, v1, flags, hostname):
    world = make_world(v1=v1)
    exporter = world.add_exporter()
    world.add_run(1, 30, DAY)
    world.run_until(1000)
    world.nodes["n1"].start(*flags, hostname=hostname)
    world.run_until(1800)
    assert exporter.totals(USED) == {"alice": exactly(4 * 1770)}
    assert used_by_runs(exporter, 1) == [exactly(4 * 1770)]


def test_t4_nothing_is_lost_while_the_controller_exporter_is_down(make_world):
    world = make_world()
    exporter = world.add_exporter()
    world.add_run(1, 30, 30 + 3 * HOUR)
    world.add_run(2, 150 * MINUTE, 160 * MINUTE)
    world.run_until(2 * HOUR)
    world.kill(exporter)
    world.run_until(4 * HOUR)
    exporter.start()
    world.run_until(5 * HOUR)
    assert_totals(exporter, used=4 * 11_400, allocated=4 * 11_400)
    assert exporter.totals(MEASURED) == {"alice": exactly(4 * 11_400)}
    (run,) = exporter.runs(1)
    assert run["totals"][USED] == exactly(4 * 3 * HOUR)
    assert not run.get("incomplete")
    assert run["verdicts"]["cpu"] == "agrees"


def test_t4_nothing_is_lost_while_half_the_nodes_are_cut_off(make_world):
    world = make_world(nodes=2)
    exporter = world.add_exporter()
    world.add_run(1, 30, 30 + 20 * MINUTE, nodes=("n1", "n2"))
    world.add_run(2, 15 * MINUTE, 25 * MINUTE, nodes=("n2",))
    world.run_until(10 * MINUTE)
    world.nodes["n2"].cut_off = True
    world.run_until(40 * MINUTE)
    world.nodes["n2"].cut_off = False
    world.run_until(HOUR)
    assert_totals(exporter, used=12_000, allocated=12_000)
    assert exporter.totals(MEASURED) == {"alice": exactly(12_000)}
    assert exporter.scrape().value("cluster_jobs_missed_total") == 0


def test_t4_incomplete_figure_is_marked_and_gets_no_verdict(make_world):
    world = make_world()
    exporter = world.add_exporter()
    world.add_run(1, 0, 3 * HOUR)
    world.run_until(2 * HOUR)
    world.kill(exporter)
    world.run_until(4 * HOUR)
    world.nodes["n1"].start()
    exporter.start()
    world.run_until(4 * HOUR + SETTLING)
    assert_totals(exporter, used=4 * 2 * HOUR, allocated=4 * 3 * HOUR)
    assert exporter.totals(MEASURED) == {"alice": exactly(4 * 2 * HOUR)}
    (run,) = exporter.runs(1)
    assert run["incomplete"] is True
    assert set(run["verdicts"].values()) == {"pending"}


def test_t5_requeued_job_is_not_charged_for_its_time_limit(make_world):
    world = make_world()
    exporter = world.add_exporter()
    world.add_run(1, 30, 30 + HOUR, cpus=64, limit=7 * DAY, outcome="REQUEUED", completing=100)
    world.run_until(30 + HOUR + SETTLING)
    assert_totals(exporter, used=230_400, allocated=230_400)
    assert used_by_runs(exporter, 1) == [230_400]


@both_schedulers
def test_t6_suspended_job_is_not_charged(make_world, scheduler):
    world = make_world(scheduler)
    exporter = world.add_exporter()
    first, second = (1, 2) if scheduler is Slurm else ("1.0", "2.0")
    world.add_run(1, 60, 60 + 4 * HOUR + 10 * MINUTE, suspensions=[(60 + HOUR, 60 + 4 * HOUR)])
    world.add_run(2, 60 + HOUR, 60 + 4 * HOUR)
    world.run_until(4 * HOUR)
    (run,) = exporter.runs(first)
    assert run["state"] == "suspended"
    assert run["totals"]["cpu_efficiency_ratio"] == pytest.approx(1)
    assert [run["state"] for run in exporter.runs(second)] == ["running"]
    assert exporter.scrape().value("scheduler_jobs", state="running") == 2
    world.run_until(60 + 4 * HOUR + 10 * MINUTE + SETTLING)
    # 16 CPU hours, and the ten minutes for which the first job goes on.
    total = 16 * HOUR + 4 * 10 * MINUTE
    assert_totals(exporter, used=total, allocated=total, dimensions=dimensions_of(scheduler))


@pytest.mark.parametrize("delay", [1.5, 2.6], ids=["waited for", "used by the next poll"])
def test_t7_slow_listing_adds_no_allocation(make_world, delay):
    world = make_world(interval=6)
    world.delays["squeue"] = delay
    exporter = world.add_exporter()
    for number in range(18):
        world.add_run(number + 1, 7 + 7 * number, 13 + 7 * number, cpus=1)
    world.run_until(SETTLING)
    assert_totals(exporter, used=108, allocated=108)


@pytest.mark.parametrize("step", [HOUR, -HOUR])
def test_t7_step_of_the_exporters_clock_changes_nothing(make_world, step):
    world = make_world()
    exporter = world.add_exporter()
    world.add_run(1, 30, 1680)
    world.run_until(600)
    exporter.ahead = step
    world.add_run(2, 900, 1200)
    world.run_until(1680 + SETTLING)
    assert_totals(exporter, used=4 * 1950, allocated=4 * 1950)
    assert [used_by_runs(exporter, jobid) for jobid in (1, 2)] == [[6600], [1200]]


def test_t7_job_is_one_run_when_its_nodes_clock_is_set_before_it_is_fetched(make_world):
    world = make_world()
    exporter, node = world.add_exporter(), world.nodes["n1"]
    node.step_clock(-HOUR)
    world.add_run(1, 130, 430)
    world.run_until(120)
    node.cut_off = True
    world.run_until(600)
    node.step_clock(HOUR)
    node.cut_off = False
    world.run_until(600 + SETTLING)
    assert used_by_runs(exporter, 1) == [1200]
    assert_totals(exporter, used=1200, allocated=1200)


def test_t9_accounting_catches_up_after_a_long_failure(make_world):
    world = make_world()
    world.scheduler.min_job_age = 2
    exporter = world.add_exporter()
    world.add_run(1, 100, 150)
    world.failing.add("sacct")
    world.run_until(90 * MINUTE)
    world.failing.clear()
    world.run_until(90 * MINUTE + SETTLING)
    assert_totals(exporter, used=200, allocated=200)


def test_t7_earlier_step_of_the_exporters_clock_takes_nothing_from_a_later_job(make_world):
    world = make_world()
    exporter = world.add_exporter()
    world.run_until(120)
    exporter.ahead = 30
    world.failing.add("squeue")
    world.add_run(1, 1000, 1080)
    world.run_until(1080 + SETTLING)
    assert_totals(exporter, used=320, allocated=320)


@pytest.mark.parametrize("before", [0, -3600], ids=["set wrong", "set right"])
def test_t7_step_takes_nothing_from_a_job_that_ended_before_it_unheard(make_world, before):
    world = make_world()
    exporter = world.add_exporter()
    world.run_until(60)
    exporter.ahead = before
    world.run_until(180)
    world.failing.update(("squeue", "sacct"))
    # About as long as the step, so that it could pass for a short job that the step stretched.
    world.add_run(1, 200, 200 + 3607)
    world.run_until(4200)
    exporter.ahead = before + 3600
    world.run_until(4400)
    world.failing.clear()
    world.run_until(4400 + SETTLING)
    assert_totals(exporter, used=4 * 3607, allocated=4 * 3607)


def test_t8_unmeasured_job_is_left_out_of_efficiency(make_world):
    world = make_world(nodes=2)
    exporter = world.add_exporter()
    world.nodes["n2"].stop()
    world.add_run(1, 30, 630, nodes=("n1",))
    world.add_run(2, 30, 1830, nodes=("n2",))
    world.add_run(3, 30, 1830, nodes=("n2",), user="bob")
    for until in (1500, 1830 + HOUR + SETTLING):
        world.run_until(until)
        used, measured = exporter.totals(USED), exporter.totals(MEASURED)
        assert used["alice"] == measured["alice"] == exactly(2400)
        assert not measured.get("bob")
        assert "cpu_efficiency_ratio" not in exporter.runs(2)[0]["totals"]
    assert exporter.totals(ALLOCATED) == {"alice": exactly(9600), "bob": exactly(7200)}
    assert exporter.scrape().value("cluster_jobs_missed_total") == 2


@both_schedulers
def test_t9_jobs_that_no_listing_shows_are_named_by_the_accounting(make_world, scheduler):
    world = make_world(scheduler)
    world.scheduler.min_job_age = 2
    exporter = world.add_exporter()
    for number in range(40):
        world.add_run(number + 1, 70 + 45 * number, 100 + 45 * number)
    world.run_until(1900 + SETTLING)
    assert_totals(exporter, used=4800, allocated=4800, dimensions=dimensions_of(scheduler))
    (run,) = exporter.runs(1 if scheduler is Slurm else "1.0")
    assert (run["user"], run["account"]) == ("alice", "physics")


@pytest.mark.parametrize("min_job_age", [2, 300])
def test_t10_jobs_between_two_polls_on_v1_have_rows_and_count_as_missed(make_world, min_job_age):
    world = make_world(v1=True)
    world.scheduler.min_job_age = min_job_age
    exporter = world.add_exporter()
    for jobid in (1, 2, 3):
        world.add_run(jobid, 70 + jobid, 105 + jobid)
    world.run_until(120 + SETTLING)
    for jobid in (1, 2, 3):
        (run,) = exporter.runs(jobid)
        assert (run["state"], run["user"]) == ("ended", "alice")
        assert USED not in run["totals"]
    assert exporter.scrape().value("cluster_jobs_missed_total", scheduler="slurm") == 3
    assert exporter.totals(ALLOCATED) == {"alice": exactly(3 * 35 * 4)}
    assert not exporter.totals(MEASURED).get("alice")


def test_t11_each_size_counts_for_its_time(make_world):
    world = make_world(nodes=3)
    exporter = world.add_exporter()
    world.add_run(1, 30, 1830, nodes=("n1", "n2", "n3"), resizes=[(630, 2), (1030, 1)])
    world.run_until(1830 + SETTLING)
    total = 12 * 600 + 8 * 400 + 4 * 800
    assert_totals(exporter, used=total, allocated=total)
    (run,) = exporter.runs(1)
    assert run["totals"]["cpu_efficiency_ratio"] == pytest.approx(1)


def stopped_with_two_ended_jobs_and_two_that_run(world):
    exporter = world.add_exporter()
    for jobid, end in enumerate((330, 330, 3030, 3030), 1):
        world.add_run(jobid, 30, end)
    world.run_until(2000)
    exporter.stop()
    return exporter


def test_t12_unknown_column_is_ignored(make_world):
    world = make_world()
    exporter = stopped_with_two_ended_jobs_and_two_that_run(world)
    tables = ("runs", "parts", "open_runs", "open_parts")
    world.state.edit(*(f"ALTER TABLE {it} ADD COLUMN novelty TEXT DEFAULT 'x'" for it in tables))
    exporter.start()
    world.run_until(3030 + SETTLING)
    assert state_is_up(exporter)
    assert_totals(exporter, used=26_400, allocated=26_400)
    exporter.start()
    world.run_until(world.clock.now + MINUTE)
    assert [used_by_runs(exporter, it) for it in (1, 2, 3, 4)] == [[1200]] * 2 + [[12_000]] * 2


@pytest.mark.parametrize("column", ["start_time", "cpu_seconds_total"])
@pytest.mark.parametrize(("table", "bad", "good"), [("runs", 1, 2), ("open_runs", 3, 4)])
def test_t12_bad_row_costs_that_row(make_world, table, column, bad, good):
    world = make_world()
    exporter = stopped_with_two_ended_jobs_and_two_that_run(world)
    spoil = f"UPDATE {table} SET {column} = 'soon' WHERE jobid = '{bad}'"
    assert world.state.edit(spoil, "SELECT changes()") == [(1,)]
    exporter.start()
    world.run_until(3030 + SETTLING)
    assert state_is_up(exporter)
    assert not list(world.state.path.glob("*damaged*"))
    assert len(exporter.runs(bad)) <= 1
    assert used_by_runs(exporter, good) == [1200 if table == "runs" else 12_000]
    # An open row takes with it how much of its run has been counted, so the rest may be lost.
    at_stake = 4 * (3030 - 1980) if table == "open_runs" else 0
    for suffix in (USED, ALLOCATED):
        assert 26_400 - at_stake <= round(exporter.totals(suffix)["alice"], 2) <= 26_400


def test_t13_old_rows_expire_on_a_full_disk_and_writing_resumes(make_world):
    world = make_world()
    exporter = world.add_exporter("--state.retention=3h")

    def run_twenty_jobs():
        start = world.clock.now + 10
        for _ in range(20):
            world.add_run(len(world.runs) + 1, start, start + 100)
        world.run_until(world.clock.now + 3 * MINUTE)

    for _ in range(15):
        run_twenty_jobs()
    world.run_until(3 * HOUR - 30 * MINUTE)
    world.state.fill_disk()
    while state_is_up(exporter):
        assert len(world.runs) < 500, "the disk never ran full"
        run_twenty_jobs()
    assert used_by_runs(exporter, 1) == [400]
    world.run_until(4 * HOUR + 10 * MINUTE)
    assert state_is_up(exporter)
    world.kill(exporter)
    world.nodes["n1"].start()
    exporter.start()
    world.run_until(world.clock.now + SETTLING)
    assert exporter.runs(1) == exporter.runs(300) == []
    assert used_by_runs(exporter, len(world.runs)) == [400]
    assert_totals(exporter, used=400 * len(world.runs), allocated=400 * len(world.runs))


def test_t14_both_runs_of_a_requeued_job_are_kept(make_world):
    world = make_world()
    exporter = world.add_exporter()
    first = world.add_run(1, 30, 630, outcome="REQUEUED")
    world.add_run(1, 760, 1060, after=first)
    world.run_until(1060 + SETTLING)
    assert used_by_runs(exporter, 1) == [2400, 1200]
    exporter.start()
    world.run_until(world.clock.now + MINUTE)
    assert used_by_runs(exporter, 1) == [2400, 1200]
    assert_totals(exporter, used=3600, allocated=3600)


@pytest.mark.parametrize("node", ["n1", "n2"])
def test_t14_runs_stay_apart_when_a_job_is_requeued_while_squeue_fails(make_world, node):
    world = make_world(nodes=2)
    exporter = world.add_exporter()
    first = world.add_run(1, 30, 630, outcome="REQUEUED")
    world.add_run(1, 760, 1060, nodes=(node,), after=first)
    world.run_until(300)
    world.failing.add("squeue")
    world.run_until(1500)
    world.failing.clear()
    world.run_until(1500 + SETTLING)
    assert used_by_runs(exporter, 1) == [2400, 1200]


@pytest.mark.parametrize("node", ["n1", "n2"])
def test_t14_runs_stay_apart_when_a_job_is_requeued_while_the_exporter_is_down(make_world, node):
    world = make_world(nodes=2)
    world.scheduler.min_job_age = 2
    exporter = world.add_exporter()
    first = world.add_run(1, 30, 630, outcome="REQUEUED")
    world.add_run(1, 760, 1060, nodes=(node,), after=first)
    world.run_until(300)
    world.kill(exporter)
    world.run_until(1500)
    exporter.start()
    world.run_until(1500 + SETTLING)
    assert used_by_runs(exporter, 1) == [2400, 1200]


def test_t14_runs_stay_apart_after_a_step_of_the_exporters_clock(make_world):
    world = make_world()
    exporter = world.add_exporter()
    first = world.add_run(1, 30, 730, outcome="REQUEUED")
    world.add_run(1, 790, 1090, after=first)
    world.run_until(300)
    exporter.ahead = HOUR
    world.run_until(1090 + SETTLING)
    assert used_by_runs(exporter, 1) == [2800, 1200]


def test_t14_both_jobs_are_kept_when_an_id_wraps_around(make_world):
    world = make_world()
    exporter = world.add_exporter()
    world.add_run(1, 30, 630)
    world.add_run(1, 2 * DAY + 30, 2 * DAY + 330, user="bob")
    world.run_until(2 * HOUR)
    world.skip_to(2 * DAY)
    world.run_until(2 * DAY + 330 + SETTLING)
    runs = exporter.runs(1)
    assert [(run["user"], run["totals"][USED]) for run in runs] == [("alice", 2400), ("bob", 1200)]
    assert exporter.totals(USED) == {"alice": exactly(2400), "bob": exactly(1200)}


def test_t15_series_go_thirty_days_after_the_last_job(make_world):
    world = make_world()
    exporter = world.add_exporter()
    world.add_run(1, 30, 630)
    world.add_run(2, 20 * DAY + 30, 20 * DAY + 630, user="bob")
    for day, users in (
        (0, {"alice"}),
        (20, {"alice", "bob"}),
        (29, {"alice", "bob"}),
        (31, {"bob"}),
    ):
        world.skip_to(day * DAY)
        world.run_until(day * DAY + 630 + SETTLING)
        assert exporter.totals(USED).keys() == exporter.totals(ALLOCATED).keys() == users
    exporter.start()
    world.run_until(world.clock.now + MINUTE)
    assert exporter.totals(USED) == {"bob": exactly(2400)}
    assert exporter.totals(USED, "account") == {"physics": exactly(4800)}


@pytest.fixture
def replaced(make_world, monkeypatch):
    """The poll at 1560 s finds that all four jobs have made way for others."""
    monkeypatch.setattr(ledger, "_MANY_REPLACED", 3)
    world = make_world(nodes=1)
    for number in range(4):
        world.add_run(1 + number, 30, 1510)
        world.add_run(11 + number, 1520, 3040)
    return world, world.add_exporter("--audit.interval=30s")


def test_replaced_jobs_leave_memory_before_the_new_ones_come(replaced, monkeypatch):
    world, exporter = replaced
    held, finish = [], ledger.Ledger.finish_poll

    def counting(self, poll):
        held.append(len(self.runs))
        finish(self, poll)

    monkeypatch.setattr(ledger.Ledger, "finish_poll", counting)
    world.run_until(1570)
    assert exporter.scrape().jobids() == {"1", "2", "3", "4", "11", "12", "13", "14"}
    world.run_until(3040 + SETTLING)
    assert max(held) == 4
    assert_totals(exporter, used=48_000, allocated=48_000)


def test_kill_between_the_old_jobs_and_the_new_ones(replaced, monkeypatch):
    world, exporter = replaced
    world.run_until(1530)
    with monkeypatch.context() as patch:
        patch.setattr(ledger.Ledger, "take_held_back", lambda *arguments: sys.exit())
        with pytest.raises(SystemExit):
            world.run_until(1570)
    world.kill(exporter)
    exporter.start()
    world.run_until(3040 + SETTLING)
    assert_totals(exporter, used=48_000, allocated=48_000)


@pytest.mark.parametrize(("hours", "used"), [(1.25, 14_400), (26, 13_080)])
def test_late_figure_counts_once_however_short_the_retention(make_world, hours, used):
    """After a day the row has gone, and with it the means to tell what is new."""
    world = make_world(nodes=0)
    world.add_node(retention=2 * DAY)
    world.add_node()
    exporter = world.add_exporter("--state.retention=1h")
    world.add_run(1, 30, 30 + HOUR)
    world.run_until(55 * MINUTE)
    world.nodes["n1"].cut_off = True
    world.run_until(128 * MINUTE)
    world.skip_to(55 * MINUTE + hours * HOUR)
    world.run_until(world.clock.now + 2 * MINUTE)
    exporter.start()
    world.nodes["n1"].cut_off = False
    world.run_until(world.clock.now + SETTLING)
    assert_totals(exporter, used=used, allocated=14_400)


def test_departed_nodes_are_forgotten_after_a_restart(make_world):
    world = make_world(nodes=2)
    exporter = world.add_exporter()
    world.run_until(120)
    world.nodes.pop("n2").stop()
    exporter.start()
    world.skip_to(8 * DAY)
    world.run_until(8 * DAY + 120)
    ((cursors,),) = world.state.edit("SELECT value FROM ledger WHERE name = 'cursors'")
    assert json.loads(cursors).keys() == {"n1"}


def test_wide_job_on_targets_under_other_names(make_world):
    world = make_world(nodes=2)
    targets = (f"--node.target=n{n}.example.org=127.0.0.{n}:10117" for n in (1, 2))
    exporter = world.add_exporter(*targets)
    world.add_run(1, 30, 1830, nodes=("n1", "n2"))
    world.run_until(1830 + SETTLING)
    assert exporter.totals(MEASURED) == {"alice": exactly(14_400)}
    assert [run["verdicts"]["cpu"] for run in exporter.runs(1)] == ["agrees"]


def test_t8_srun_job_that_starts_just_after_its_node_exporter_stops(make_world):
    world = make_world(nodes=2)
    exporter = world.add_exporter()
    world.run_until(121)
    world.nodes["n1"].stop()
    world.add_run(1, 130, 1930, is_batch=False)
    world.run_until(1500)
    assert used_by_runs(exporter, 1) == [None]
    assert (exporter.totals(USED), exporter.totals(MEASURED)) == ({}, {"alice": 0})


def test_one_busy_node_gets_more_than_an_even_share_of_a_poll(make_world, monkeypatch):
    """Its even share is 20 ended jobs, and it ends 40 a minute."""
    monkeypatch.setattr(poller, "_ENDED_PARTS_PER_POLL", 80)
    world = make_world(nodes=0)
    for _ in range(4):
        world.add_node(retention=300.25)
    exporter = world.add_exporter()
    for number in range(600):
        start = 61 + 60 * (number // 40) + number % 40
        world.add_run(number + 1, start, start + 2, cpus=1)
    world.run_until(20 * MINUTE)
    assert exporter.totals(USED) == {"alice": exactly(1200)}


@pytest.mark.parametrize("min_job_age", [2, 300])
def test_short_job_under_three_different_clocks(make_world, min_job_age):
    world = make_world()
    world.scheduler.min_job_age = min_job_age
    exporter = world.add_exporter()
    exporter.ahead += 45
    world.nodes["n1"].step_clock(-90)
    world.add_run(1, 610, 622)
    world.run_until(622 + SETTLING)
    assert used_by_runs(exporter, 1) == [48]
    assert_totals(exporter, used=48, allocated=48)
