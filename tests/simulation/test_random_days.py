"""Hours of random jobs and trouble, after which the totals must be the truth.

SIMULATION_SEEDS=100 runs that many seeds, and SIMULATION_SEEDS=40-42 those three.
SIMULATION_TROUBLE=node_clock,store_faults keeps only those kinds, to narrow a failure down.
"""

import os

import pytest

from rusage_exporter import outcomes
from rusage_exporter.controller.totals.ledger import Ledger
from tests.simulation import scenario
from tests.simulation.scenario import BUSY, QUIET, Trouble
from tests.simulation.world import ALLOCATED, DIMENSIONS, MEASURED, ROUNDING, USED

# Beside the first three, those that have shown a fault which no other test does.
SEEDS = (0, 1, 2, 18, 20, 22, 30, 34, 41)


def seeds():
    if "SIMULATION_SEEDS" not in os.environ:
        return SEEDS
    first, dash, last = os.environ["SIMULATION_SEEDS"].partition("-")
    return range(int(first), int(last) + 1) if dash else range(int(first))


def kinds_of_trouble():
    chosen = os.environ.get("SIMULATION_TROUBLE")
    return Trouble.KINDS if chosen is None else [kind for kind in chosen.split(",") if kind]


def kept(run):
    """What it used, less what a node exporter never read, or forgot before it could tell."""
    return sum(part.told or 0 for part in run.parts)


def assert_totals(world, exporter, used):
    for dimension in DIMENSIONS:
        found = {name: it for name, it in exporter.totals(USED, dimension).items() if it}
        assert found == pytest.approx(world.sums(dimension, used), abs=ROUNDING)
    for dimension in DIMENSIONS:
        allocated = world.sums(dimension, lambda run: run.allocated())
        assert exporter.totals(ALLOCATED, dimension) == pytest.approx(allocated, rel=0.001)
    page = exporter.scrape()
    assert page.total("scheduler_wait_seconds_count") == len(world.runs)
    waited = sum(run.start - run.submitted for run in world.runs)
    assert page.total("scheduler_wait_seconds_sum") == waited
    for outcome in {run.outcome for run in world.runs}:
        found = page.total("cluster_jobs_ended_total", outcome=outcomes.classify(outcome))
        # A run that settles before its scheduler is heard again counts as unknown.
        assert found <= sum(run.outcome == outcome for run in world.runs), outcome
    assert page.total("cluster_jobs_ended_total") == len(world.runs)


def describe(world, exporter, trouble):
    """pytest shows this only after a failure."""
    for times, what in sorted(trouble.log):
        print(times, what)
    for jobid in sorted({run.jobid for run in world.runs}):
        runs = [run for run in world.runs if run.jobid == jobid]
        found = [run["totals"].get(USED, 0) for run in exporter.runs(jobid)]
        if found != pytest.approx([kept(run) for run in runs], abs=ROUNDING):
            print(f"job {jobid} has", found, "for", *((kept(run), run) for run in runs), sep="\n  ")
        found = [run["totals"].get(ALLOCATED, 0) for run in exporter.runs(jobid)]
        if sum(found) != pytest.approx(sum(run.allocated() for run in runs), rel=0.001):
            print(f"job {jobid} was given", found, "for", *runs, sep="\n  ")


def test_quiet_day_of_plain_jobs(make_world):
    world = make_world(nodes=3)
    exporter = world.add_exporter()
    for number in range(24):
        start = 100 + 97 * number
        world.add_run(
            number + 1,
            start,
            start + (20, 400, 1500)[number % 3],
            nodes=("n1", "n2", "n3")[number % 4 % 3 :],
            busy=0.75,
            user=("alice", "bob")[number % 2],
            account=("physics", "biology", "maths")[number % 5 % 3],
            partition=("batch", "long")[number // 12],
        )
    world.run_until(4500)
    assert_totals(world, exporter, lambda run: run.used())
    assert [kept(run) for run in world.runs] == [run.used() for run in world.runs]


def test_quiet_day_of_all_kinds_of_job(make_world):
    world = make_world(nodes=4)
    exporter = world.add_exporter()
    scenario.add_jobs(world, "quiet")
    world.run_until(BUSY)
    assert_totals(world, exporter, lambda run: run.used())
    for dimension in DIMENSIONS:
        allocated = exporter.totals(ALLOCATED, dimension)
        assert exporter.totals(MEASURED, dimension) == pytest.approx(allocated, rel=0.001)
    assert exporter.scrape().value("cluster_jobs_missed_total") == 0
    assert exporter.scrape().total("cluster_jobs_ended_total", outcome="unknown") == 0


@pytest.mark.parametrize("seed", seeds())
def test_bad_day(make_world, seed, monkeypatch):
    if seed % 2:
        # As where most of a large cluster's jobs are replaced in one poll.
        monkeypatch.setattr(Ledger, "_are_mostly_replaced", lambda *counts: True)
    world = make_world(nodes=0)
    scenario.add_nodes(world)
    scenario.add_jobs(world, seed)
    exporter = world.add_exporter()
    trouble = Trouble(world, exporter)
    trouble.add(seed, kinds_of_trouble())
    try:
        world.run_until(BUSY + QUIET)
    finally:
        describe(world, exporter, trouble)
    assert_totals(world, exporter, kept)
    assert exporter.totals(MEASURED).keys() == exporter.totals(ALLOCATED).keys()
    for jobid in {run.jobid for run in world.runs}:
        used = [kept(run) for run in world.runs if run.jobid == jobid]
        found = [run["totals"].get(USED, 0) for run in exporter.runs(jobid)]
        # Not run by run: a node's cgroups are merged while no scheduler tells of a requeue.
        assert len(found) == len(used), f"the runs of job {jobid}"
        assert sum(found) == pytest.approx(sum(used), abs=ROUNDING), f"job {jobid}"
