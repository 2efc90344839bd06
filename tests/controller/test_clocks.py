"""Clocks that are wrong, or are set while jobs run, change no total."""

import time

import pytest

from rusage_exporter.schedulers.client import AccountedUsage
from tests.controller.test_audit import Audited
from tests.support.cluster import LISTED, T0, Cluster, part
from tests.support.exporters import Controller
from tests.support.fake_nodes import FakeNode, http_reply
from tests.support.machine import GIB


def life(asked, controller, nodes, *, from_the_start=False):
    """The figures at each poll of a job whose clocks are set forward after the second."""
    cluster, history = Cluster(asked=asked), []
    start = nodes if from_the_start else 0
    for minute in range(1, 8):
        if minute == (1 if from_the_start else 3):
            cluster.ahead, cluster.nodes_ahead = controller, {"a": nodes, "b": nodes}
        end = 290 + nodes if minute > 4 else None
        if end is not None:
            cluster.listed = LISTED._replace(running=False, end_time=T0 + 290 + controller)
        found = part(min(60 * minute, 290), 100 * minute, start=start, end=end)
        totals = cluster.poll(a=found, b=found)
        totals.pop("end_time_seconds", None)
        history.append((totals, cluster.page.value("user_allocated_cpu_seconds_total")))
    return history


@pytest.mark.parametrize("asked", [True, False], ids=["scheduler", "nodes alone"])
@pytest.mark.parametrize("step", [3600, -3600])
@pytest.mark.parametrize("sides", [(1, 0), (0, 1), (1, 1)], ids=["controller", "nodes", "both"])
def test_step(asked, step, sides):
    assert life(asked, step * sides[0], step * sides[1]) == life(asked, 0, 0)


@pytest.mark.parametrize("asked", [True, False], ids=["scheduler", "nodes alone"])
@pytest.mark.parametrize("skew", [3600, -3600])
def test_nodes_whose_clock_is_wrong_all_along(asked, skew):
    assert life(asked, 0, skew, from_the_start=True) == life(asked, 0, 0)


@pytest.mark.parametrize("step", [3600, -3600])
def test_job_that_ended_just_before_the_step(step):
    cluster = Cluster()
    cluster.poll(a=part(60), b=part(60))
    cluster.ahead, cluster.listed = step, LISTED._replace(running=False, end_time=T0 + 100)
    totals = cluster.poll(a=part(100, end=100), b=part(100, end=100))
    assert totals["cpu_efficiency_ratio"] == 0.25
    assert cluster.page.value("user_allocated_cpu_seconds_total") == 800


def test_step_makes_no_late_claim_overdue():
    cluster, seen = Audited("htcondor"), set()
    for minute in range(1, 60):
        cluster.ahead = 86400 * (minute > 9) + 86400 * (minute > 40)
        seen.update(cluster.minute(60 * minute, accounted=AccountedUsage(minute // 20 * 1200, GIB)))
    assert seen == {"pending", "agrees"}


def test_both_faults_are_counted_and_logged(monkeypatch, caplog):
    with FakeNode(lambda: http_reply(part(1), ahead=-600)) as node:
        controller = Controller(
            "--scheduler=none", "--collect=jobs", f"--node.target=n1={node.address}"
        )
        assert controller.poll().by("reason", "source_errors_total") == {"clock_skew": 1}
        real, node.reply = time.time, lambda: http_reply(part(2))
        monkeypatch.setattr(time, "time", lambda: real() + 3600)
        pages = [controller.poll() for _ in range(2)]
    assert pages[-1].by("reason", "source_errors_total") == {"clock_skew": 1, "clock_step": 1}
    assert "n1's clock is -600 s" in caplog.text
    assert "clock was set by +3600 s" in caplog.text
