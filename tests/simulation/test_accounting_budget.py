"""However much there is to read, each call of sacct is small, and there are few of them."""

from collections import Counter

import pytest

from rusage_exporter.controller.audit import reader
from tests.simulation.scenario import HOUR, MINUTE
from tests.simulation.world import ALLOCATED

DAY, READING = 24 * HOUR, 5 * MINUTE


def assert_within_budget(world):
    calls = world.scheduler.sacct_calls
    assert max(Counter(call.time for call in calls).values()) <= 12
    assert all(0 < call.ids <= 2000 or call.period <= HOUR + 2 for call in calls)


def short_jobs(world, since, until, step, **options):
    """Only the accounting ever has them. Returns their allocated CPU time."""
    world.scheduler.min_job_age = 2
    starts = range(since + 5, until, step)
    for start in starts:
        world.add_unseen_run(10_000 + start, start, start + 30, **options)
    return len(starts) * 30 * 4


def test_p9_two_thousand_and_one_await_their_record_and_one_ran_for_a_week(make_world):
    world = make_world()
    world.add_run(1, 10, 7 * DAY + 90, first_step=DAY)
    short_jobs(world, 100, 7 * DAY - HOUR, 200)
    for jobid in range(2, 2003):
        world.add_unseen_run(jobid, 7 * DAY - HOUR, 7 * DAY + 90)
    world.scheduler.most_records = 2500
    world.skip_to(7 * DAY)
    exporter = world.add_exporter()
    world.run_until(7 * DAY + READING)
    assert_within_budget(world)
    assert exporter.scrape().value("source_up", source="sacct") == 1
    assert [run["verdicts"]["cpu"] for run in exporter.runs(1)] == ["agrees"]
    world.run_until(7 * DAY + 2 * READING)
    assert world.scheduler.sacct_calls[-1].ids == 0


def test_more_long_jobs_end_than_can_be_asked_for_by_id(make_world, monkeypatch):
    monkeypatch.setattr(reader.AccountingReader, "_batch_size", lambda *arguments: 1)
    world = make_world()
    for jobid in range(1, 31):
        world.add_run(jobid, 10, 2 * HOUR + 10, first_step=HOUR * (jobid == 7))
    exporter = world.add_exporter()
    world.run_until(2 * HOUR + 3 * READING)
    assert sum(call.ids for call in world.scheduler.sacct_calls) == 1
    for jobid in range(1, 31):
        (run,) = exporter.runs(jobid)
        assert run["verdicts"]["cpu"] == "agrees"
        assert run["accounted"]["cpu_seconds"] == pytest.approx(4 * 2 * HOUR, abs=1)


def test_a_days_backlog_drains_in_eight_readings(make_world):
    world = make_world()
    exporter = world.add_exporter()
    allocated = short_jobs(world, 0, 24 * HOUR, 5 * MINUTE)
    world.run_until(20 * MINUTE)
    exporter.stop()
    world.skip_to(DAY)
    exporter.start()
    world.run_until(DAY + 7 * READING)
    assert exporter.totals(ALLOCATED) == {"alice": allocated}
    assert_within_budget(world)


def test_restart_in_the_middle_of_a_backlog_loses_nothing(make_world):
    world = make_world()
    exporter = world.add_exporter()
    allocated = short_jobs(world, 0, 12 * HOUR, 5 * MINUTE)
    world.run_until(20 * MINUTE)
    world.skip_to(12 * HOUR)
    world.run_until(12 * HOUR + MINUTE)
    exporter.start()
    world.run_until(13 * HOUR)
    assert exporter.totals(ALLOCATED) == {"alice": allocated}


@pytest.mark.parametrize("last_job", [2 * HOUR, 7 * HOUR])
def test_records_that_slurmctld_held_for_hours_are_not_missed(make_world, last_job):
    """They come in order once slurmdbd takes them again, while sacct has answered all along."""
    world = make_world(interval=READING)
    exporter = world.add_exporter()
    allocated = short_jobs(world, 0, last_job, 5 * MINUTE)
    for run in world.runs[3:]:
        run.lag = max(6 * HOUR + run.end // 20 - run.end, 1)
    world.run_until(8 * HOUR)
    assert exporter.totals(ALLOCATED) == {"alice": allocated}
    assert_within_budget(world)


def test_period_shrinks_until_sacct_can_answer(make_world):
    world = make_world()
    exporter = world.add_exporter()
    allocated = short_jobs(world, 0, 3 * HOUR, MINUTE)
    world.scheduler.most_records = 25
    world.run_until(20 * MINUTE)
    world.skip_to(3 * HOUR)
    world.run_until(4 * HOUR)
    assert exporter.totals(ALLOCATED) == {"alice": allocated}
    assert_within_budget(world)


def test_idle_cluster_costs_two_calls_a_reading(make_world):
    world = make_world(interval=READING)
    world.add_exporter()
    world.run_until(6 * HOUR)
    calls = Counter(call.time for call in world.scheduler.sacct_calls if call.time > 2 * HOUR)
    assert set(calls.values()) == {2}


def test_resized_job_that_the_periods_cut_in_two_is_whole(make_world):
    world = make_world(nodes=2)
    exporter = world.add_exporter()
    run = world.add_unseen_run(1, HOUR, 4 * HOUR, nodes=("n1", "n2"), resizes=((2 * HOUR, 1),))
    world.run_until(20 * MINUTE)
    world.skip_to(6 * HOUR)
    world.run_until(7 * HOUR)
    assert exporter.totals(ALLOCATED) == {"alice": run.allocated()}
    assert world.scheduler.sacct_calls[-1].ids == 0
