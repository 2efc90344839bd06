"""For how long a job on two nodes has been idle. Polls are 60 s apart."""

import pytest

from tests.support.cluster import FAILED, LISTED, Cluster, part


def idle(cluster, **cpu_by_node):
    parts = {node: part(cpu) for node, cpu in cpu_by_node.items()}
    return cluster.poll(**parts).get("idle_seconds")


@pytest.fixture
def cluster(tmp_path):
    """It has worked flat out, and then done nothing for two minutes."""
    made = Cluster(directory=tmp_path)
    found = [idle(made, a=cpu, b=cpu) for cpu in (240, 500, 500, 500)]
    assert found == [None, 0, 60, 120]
    return made


def test_it_needs_no_scheduler():
    cluster = Cluster(asked=False)
    assert [idle(cluster, a=9) for _ in range(3)] == [None, 60, 120]


def test_each_node_may_tick_over(cluster):
    assert idle(cluster, a=502, b=502) == 180


def test_a_little_work_on_one_node_ends_it(cluster):
    assert idle(cluster, a=504, b=500) == 0
    assert idle(cluster, a=504, b=500) == 60


def test_a_step_between_two_polls_ends_it(cluster):
    step = part(10, start=250, end=260, cgroup="2", place="/step")
    assert cluster.poll(a=[part(500), step], b=part(500))["idle_seconds"] == 0


def test_a_part_that_went_unread_may_have_worked(cluster):
    assert cluster.poll(a=part(500), b=[])["idle_seconds"] == 0
    assert cluster.poll(a=part(500), b=[])["idle_seconds"] == 60


@pytest.mark.parametrize(("utilization", "expected"), [(0.9, 0), (0, 180)])
def test_work_on_a_gpu_ends_it(cluster, utilization, expected):
    usage = {**part(500).usage, "gpus": 1, "gpu_utilization": utilization}
    assert cluster.poll(a=part(500, usage=usage), b=part(500))["idle_seconds"] == expected


def test_a_silent_node_adds_nothing_and_then_makes_it_unknown(cluster):
    assert [idle(cluster, a=500) for _ in range(4)] == [120, 120, None, None]
    assert [idle(cluster, a=500, b=500) for _ in range(2)] == [120, 180]


def test_one_busy_node_is_enough_to_know(cluster):
    assert [idle(cluster, a=500 + 60 * n) for n in range(1, 5)] == [0] * 4


@pytest.mark.parametrize(("cpu", "expected"), [(501, [120, 180]), (600, [0, 60])])
def test_restart_keeps_it_unless_the_job_worked_meanwhile(cluster, cpu, expected):
    cluster.restart()
    cluster.elapsed += 7200
    assert [idle(cluster, a=cpu, b=500) for _ in range(2)] == expected


def test_suspension_is_not_idleness(cluster):
    cluster.listed = LISTED._replace(suspended=True)
    assert [idle(cluster, a=500, b=500) for _ in range(5)] == [None] * 5
    cluster.listed = LISTED
    assert [idle(cluster, a=500, b=500) for _ in range(2)] == [120, 180]


def test_it_stands_still_while_nobody_can_say_that_the_job_is_not_suspended(cluster):
    cluster.listed = FAILED
    assert [idle(cluster, a=500, b=500) for _ in range(2)] == [120, 120]


def test_setting_the_clock_adds_nothing(cluster):
    cluster.ahead = 3600
    assert idle(cluster, a=500, b=500) == 180


def test_ended_job_has_none(cluster):
    cluster.listed = None
    assert idle(cluster, a=500, b=500) is None
