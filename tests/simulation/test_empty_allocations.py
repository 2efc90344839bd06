"""A job that the scheduler has running, and of which its nodes have no process."""

import pytest

from tests.simulation.jobs import Part
from tests.simulation.scenario import HOUR, MINUTE
from tests.simulation.world import ALLOCATED, MEASURED, USED
from tests.support.firing import firing


@pytest.mark.parametrize("nodes", [("n1",), ("n1", "n2")])
def test_p15_salloc_without_a_step_is_idle(make_world, nodes):
    world = make_world(nodes=2)
    exporter = world.add_exporter()
    world.add_unseen_run(1, 30, 30 + HOUR, nodes=nodes, is_batch=False, busy=0)
    world.run_until(30 * MINUTE)
    page = exporter.scrape()
    assert page.value("cluster_job_coverage_ratio") == 1
    assert page.value("cluster_job_cpu_efficiency_ratio") == 0
    assert 25 * MINUTE < page.value("cluster_job_idle_seconds") < 30 * MINUTE
    assert firing(page) == {}
    exporter.start()
    world.run_until(2 * HOUR)
    assert exporter.totals(USED) == {"alice": 0}
    assert (
        exporter.totals(MEASURED) == exporter.totals(ALLOCATED) == {"alice": 4 * HOUR * len(nodes)}
    )
    assert exporter.scrape().value("cluster_jobs_missed_total") == 0


def test_batch_job_that_no_node_sees_is_unmeasured(make_world):
    world = make_world()
    exporter = world.add_exporter()
    world.add_unseen_run(1, 30, HOUR)
    world.run_until(30 * MINUTE)
    assert exporter.scrape().value("cluster_job_cpu_efficiency_ratio") is None
    assert firing(exporter.scrape()) == {"RusageCoverageFalling": "warning"}


def test_salloc_is_not_idle_while_its_node_is_silent(make_world):
    world = make_world(nodes=2)
    exporter = world.add_exporter()
    world.add_unseen_run(1, 30, 2 * HOUR, is_batch=False, busy=0)
    world.nodes["n1"].stop()
    world.run_until(30 * MINUTE)
    assert exporter.scrape().value("cluster_job_cpu_seconds_total") is None
    world.nodes["n1"].start()
    world.run_until(HOUR)
    assert exporter.totals(MEASURED) == {"alice": pytest.approx(4 * 30 * MINUTE, abs=4 * MINUTE)}


def test_steps_that_only_the_accounting_knows_of_unsay_idleness(make_world):
    world = make_world()
    exporter = world.add_exporter()
    run = world.add_unseen_run(1, 30, 30 * MINUTE, is_batch=False)
    run.parts = [Part(run, "n1")]
    world.run_until(HOUR)
    (run,) = exporter.runs(1)
    assert (run["incomplete"], USED in run["totals"]) == (True, False)
