"""A job on several nodes, against figures worked out by hand. Polls are 60 s apart."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rusage_exporter import resources
from tests.support.cluster import FAILED, LISTED, T0, Cluster, part


def check(totals, **expected):
    # Exact, since a relative tolerance would be half an hour on a timestamp.
    assert {name: totals.get(name) for name in expected} == expected


@pytest.fixture(params=[True, False], ids=["scheduler", "nodes alone"])
def cluster(request):
    return Cluster(asked=request.param)


def test_every_total(cluster):
    # CPUs in use over the four intervals: 2, 6, 5.8 and 1.
    cluster.poll(a=part(60, 100), b=part(0, 100))
    cluster.poll(a=part(120, 200), b=part(60, 200))
    cluster.poll(a=part(300, 500), b=part(240, 300))
    cluster.poll(a=part(480, 300), b=part(408, 300, kills=1))
    totals = cluster.poll(a=part(510, 100), b=part(438, 100, kills=1))
    assert totals == pytest.approx(
        {
            "info": 1,
            "memory_used_bytes": 200,
            "memory_used_peak_bytes": 800,
            "memory_used_mean_bytes": (300 + 600 + 700 + 400) / 4,
            "memory_efficiency_ratio": 0.8,
            "cpu_seconds_total": 948,
            "peak_used_cpus": 6,
            "cpu_peak_duration_seconds": 120,
            "cpu_efficiency_ratio": 948 / (300 * 8),
            "cpu_peak_efficiency_ratio": 0.75,
            "idle_seconds": 0,
            "memory_swap_bytes": 10,
            "tasks": 6,
            "oom_kills_total": 1,
            "allocated_cpus": 8,
            "allocated_memory_bytes": 1000,
            "start_time_seconds": T0,
            "coverage_ratio": 1,
        },
        rel=1e-12,
    )
    assert cluster.page.value("user_cpu_seconds_total", user="alice") == 948
    assert cluster.page.value("user_allocated_cpu_seconds_total") == 2400
    assert cluster.page.value("user_memory_used_bytes") == 200
    assert cluster.page.value("user_allocated_memory_bytes") == 1000
    for dimension, name in (("account", "physics"), ("partition", "batch")):
        expected = {name: 948} if cluster.asked else {}
        assert cluster.page.by(dimension, f"{dimension}_cpu_seconds_total") == expected


def test_one_poll_gives_no_rate(cluster):
    totals = cluster.poll(a=part(60), b=part(60))
    check(
        totals, peak_used_cpus=None, cpu_peak_duration_seconds=None, cpu_peak_efficiency_ratio=None
    )
    check(totals, memory_used_mean_bytes=200, cpu_efficiency_ratio=0.25)


def test_node_goes_silent_and_returns(cluster):
    cluster.poll(a=part(60), b=part(60, 300))
    cluster.poll(a=part(120), b=part(120, 300))
    cluster.poll(a=part(180))
    check(cluster.poll(a=part(240)), coverage_ratio=1, memory_used_bytes=400)
    totals = cluster.poll(a=part(300))
    check(totals, coverage_ratio=0.5, memory_used_bytes=100, tasks=3, cpu_seconds_total=420)
    check(totals, cpu_efficiency_ratio=None, memory_used_mean_bytes=400, allocated_cpus=8)
    # Its four minutes of CPU time arrive at once, and are no peak.
    totals = cluster.poll(a=part(360), b=part(360, 300))
    check(totals, coverage_ratio=1, cpu_seconds_total=720, peak_used_cpus=2)
    check(totals, cpu_efficiency_ratio=0.25, memory_used_mean_bytes=400)


def test_all_nodes_silent_is_absent_not_zero(cluster):
    cluster.poll(a=part(60), b=part(60))
    totals = [cluster.poll() for _ in range(3)][-1]
    check(totals, coverage_ratio=0, cpu_seconds_total=120, end_time_seconds=None)
    check(totals, memory_used_bytes=None, memory_swap_bytes=None, tasks=None)
    assert cluster.page.value("user_memory_used_bytes") is None


@pytest.mark.parametrize("last_word", [part(90, end=90), []], ids=["lingers", "is gone"])
def test_node_finishes_early(cluster, last_word):
    cluster.poll(a=part(60), b=part(60))
    cluster.poll(a=part(120), b=last_word)
    totals = cluster.poll(a=part(180), b=[])
    cpu = 270 if last_word else 240
    check(totals, cpu_seconds_total=cpu, memory_used_bytes=100, coverage_ratio=1)
    # Without a last word, its four CPUs are unmeasured for the minute before it was missed.
    measured = 1440 if last_word else 1200
    check(totals, allocated_cpus=8, cpu_efficiency_ratio=cpu / measured, end_time_seconds=None)


def test_node_starts_another_step_in_a_new_cgroup(cluster):
    cluster.poll(a=part(60), b=part(50))
    totals = cluster.poll(a=part(120), b=part(55, start=65, cgroup="2"))
    check(totals, cpu_seconds_total=225, start_time_seconds=T0)


@pytest.mark.parametrize("start_after_restart", [0, 100])
def test_exporter_restarts(cluster, start_after_restart):
    cluster.poll(a=part(60), b=part(60))
    cluster.poll(a=part(120))
    totals = cluster.poll(a=part(180), b=part(180, start=start_after_restart))
    check(totals, cpu_seconds_total=360, start_time_seconds=T0, coverage_ratio=1)


def test_exporter_without_cgroups_restarts_and_forgets_some_time(cluster):
    cluster.poll(a=part(60, cgroup=""), b=part(60))
    check(cluster.poll(a=part(40, cgroup=""), b=part(60)), cpu_seconds_total=120)
    check(cluster.poll(a=part(50, cgroup=""), b=part(60)), cpu_seconds_total=130)


def test_requeued_on_the_same_nodes(cluster):
    cluster.poll(a=part(60, 400), b=part(60, 400))
    cluster.poll(a=part(300, 400), b=part(300, 400))
    cluster.listed = LISTED._replace(start_time=T0 + 150)
    again = {"start": 150, "cgroup": "2"}
    totals = cluster.poll(a=part(10, **again), b=part(20, **again))
    check(totals, cpu_seconds_total=30, start_time_seconds=T0 + 150, memory_used_peak_bytes=200)
    check(totals, peak_used_cpus=None, cpu_efficiency_ratio=30 / 240)
    assert cluster.page.value("user_cpu_seconds_total") == 630


def test_requeued_elsewhere_while_the_old_run_lingers(cluster):
    cluster.poll(a=part(60), b=part(60), c=[])
    cluster.listed = None
    old = {"a": part(70, end=70), "b": part(70, end=70)}
    check(cluster.poll(**old, c=[]), end_time_seconds=T0 + 70, cpu_seconds_total=140)
    cluster.listed = LISTED._replace(start_time=T0 + 170, nodes=("c",))
    totals = cluster.poll(**old, c=part(5, start=170))
    check(totals, cpu_seconds_total=5, end_time_seconds=None, coverage_ratio=1)
    assert cluster.page.value("user_cpu_seconds_total") == 145


@pytest.mark.parametrize("first", ["scheduler", "node"])
def test_requeue_that_one_side_reports_a_poll_before_the_other(first):
    cluster = Cluster()
    cluster.poll(a=part(60))
    requeued = LISTED._replace(start_time=T0 + 110)
    if first == "scheduler":
        cluster.listed = requeued
    cluster.poll(a=part(60) if first == "scheduler" else part(5, start=110, cgroup="2"))
    cluster.listed = requeued
    check(cluster.poll(a=part(8, start=110, cgroup="2")), cpu_seconds_total=8)
    assert cluster.page.value("user_cpu_seconds_total") == 68


def test_controller_that_starts_after_a_requeue_ignores_the_old_run():
    cluster = Cluster()
    cluster.listed = LISTED._replace(start_time=T0 + 50, nodes=("b",))
    check(cluster.poll(a=part(900, start=-900, end=10), b=part(4, start=50)), cpu_seconds_total=4)


def test_ended_job_lingers_and_group_counters_stay(cluster):
    cluster.poll(a=part(60), b=part(60))
    cluster.listed = LISTED._replace(running=False, end_time=T0 + 100)
    ended = {"a": part(100, end=100), "b": part(100, end=100)}
    totals = cluster.poll(**ended)
    check(totals, end_time_seconds=T0 + 100, cpu_seconds_total=200, cpu_efficiency_ratio=0.25)
    check(totals, memory_used_peak_bytes=200, memory_efficiency_ratio=0.2, info=1)
    check(totals, memory_used_bytes=None, tasks=None, allocated_cpus=None, coverage_ratio=None)
    assert [bool(cluster.poll(**ended)) for _ in range(7)] == [True] * 4 + [False] * 3
    cluster.listed = None
    cluster.poll(a=[], b=[])
    assert cluster.page.value("user_cpu_seconds_total") == 200
    assert cluster.page.value("user_allocated_cpu_seconds_total") == 800
    assert cluster.page.value("user_memory_used_bytes") is None


def test_failed_listing_ends_no_job():
    cluster = Cluster()
    cluster.poll(a=part(60), b=part(60))
    cluster.listed = FAILED
    totals = cluster.poll(a=part(120), b=part(120))
    check(totals, end_time_seconds=None, cpu_seconds_total=240, memory_used_bytes=200)
    assert cluster.page.value("account_cpu_seconds_total", account="physics") == 240
    assert cluster.page.value("account_memory_used_bytes") is None


def test_listed_job_that_no_node_reports():
    totals = Cluster().poll(a=[], b=[])
    known = {"info", "allocated_cpus", "allocated_memory_bytes", "start_time_seconds"}
    assert totals.keys() == {*known, "coverage_ratio"}
    assert totals["coverage_ratio"] == 0


def test_info_and_account_totals_wait_for_the_scheduler():
    cluster = Cluster()
    cluster.listed = None
    check(cluster.poll(a=part(60)), info=None, cpu_seconds_total=60)
    cluster.listed = LISTED
    cluster.poll(a=part(70))
    assert cluster.page.value("account_cpu_seconds_total") == 70
    cluster.listed = LISTED._replace(account="renamed")
    cluster.poll(a=part(70))
    assert cluster.page.value("cluster_job_info", account="physics", partition="batch") == 1


def test_unknown_allocation_gives_no_efficiency():
    cluster = Cluster()
    cluster.listed = LISTED._replace(memory=None)
    totals = cluster.poll(a=part(60), b=part(60))
    check(totals, memory_efficiency_ratio=None, allocated_memory_bytes=None)


def test_limit_keeps_the_largest_and_groups_keep_all():
    cluster = Cluster(limit=1)
    cluster.poll(a=[part(1, jobid="5"), part(2), part(4, jobid="9")])
    assert cluster.page.jobids() == {"7"}
    assert cluster.page.value("cluster_jobs_omitted", scheduler="slurm") == 2
    assert cluster.page.value("user_cpu_seconds_total") == 7


def test_limit_holds_for_jobs_that_have_settled_together():
    cluster = Cluster(asked=False, limit=2)
    for end in (None, 90, 90):
        cluster.poll(a=[part(n, jobid=str(n), start=n, end=end) for n in (3, 1, 4, 2)])
    assert not cluster.ledger.runs
    assert cluster.page.by("jobid", "cluster_job_cpu_seconds_total") == {"1": 1, "2": 2}
    assert cluster.page.value("cluster_jobs_omitted", scheduler="slurm") == 2
    cluster.limit = 10
    cluster.poll(a=[])
    assert cluster.page.jobids() == {"1", "2"}
    assert cluster.page.value("cluster_jobs_omitted", scheduler="slurm") == 2


def test_parts_without_a_trusted_id_stay_out():
    cluster = Cluster()
    forged = part(500, forgeable=True, user="bob")
    cluster.poll(a=part(1), b=[forged, part(9, jobid="sABC", identified=False)])
    assert cluster.page.by("jobid", "cluster_job_cpu_seconds_total") == {"7": 1}


@given(st.lists(st.tuples(*[st.none() | st.tuples(st.integers(0, 500), st.integers(11, 900))] * 2)))
def test_counter_never_falls_and_mean_never_passes_peak(polls):
    cluster, highest = Cluster(), 0
    for readings in polls:
        totals = cluster.poll(**{node: part(*r) for node, r in zip("ab", readings) if r})
        assert totals.get("cpu_seconds_total", 0) >= highest
        highest = totals.get("cpu_seconds_total", 0)
        assert totals.get("memory_used_mean_bytes", 0) <= totals.get("memory_used_peak_bytes", 0)


def test_new_step_during_a_failed_listing_is_no_new_run():
    cluster = Cluster()
    cluster.poll(a=part(400))
    cluster.listed = FAILED
    check(cluster.poll(a=[]), end_time_seconds=T0 + 60)
    check(
        cluster.poll(a=part(10, start=170, cgroup="2")),
        cpu_seconds_total=410,
        end_time_seconds=None,
    )
    cluster.listed = LISTED
    check(cluster.poll(a=part(70, start=170, cgroup="2")), cpu_seconds_total=470)
    assert cluster.page.value("user_allocated_cpu_seconds_total") == 240 * 8


def test_node_that_cannot_name_its_job_is_not_idle():
    totals = Cluster().poll(a=part(240), b=part(240, jobid="sABC", identified=False))
    check(totals, coverage_ratio=0.5, cpu_efficiency_ratio=None, memory_efficiency_ratio=None)


def test_fresh_node_that_cannot_measure_makes_the_sum_unknown(cluster):
    totals = cluster.poll(a=part(240), b=part(0, usage={}))
    check(totals, memory_used_bytes=None, memory_used_peak_bytes=None, cpu_efficiency_ratio=None)


def test_old_run_that_still_runs_on_another_node_is_left_out():
    cluster = Cluster()
    cluster.listed = LISTED._replace(start_time=T0 + 50, nodes=("c",))
    check(cluster.poll(b=part(900), c=part(10, start=50)), cpu_seconds_total=10, coverage_ratio=1)


def test_node_that_dies_just_before_the_end_does_not_look_idle():
    cluster = Cluster()
    cluster.poll(a=part(480), b=[])
    cluster.listed = LISTED._replace(running=False, end_time=T0 + 110)
    # Four CPUs for the 60 s that were seen on the one, and for all 110 s on the other.
    check(cluster.poll(b=[]), cpu_efficiency_ratio=480 / (4 * 60 + 4 * 110))


@pytest.mark.parametrize("inode", ["1", "2"], ids=["same inode", "new inode"])
def test_cgroup_made_again_under_the_same_name(inode):
    cluster = Cluster()
    cluster.poll(a=part(50))
    check(cluster.poll(a=part(20, start=90, cgroup=inode)), cpu_seconds_total=70)
    check(cluster.poll(a=part(80, start=90, cgroup=inode)), cpu_seconds_total=130, peak_used_cpus=1)


def test_chosen_jobs_stay_while_their_node_is_silent():
    cluster = Cluster(asked=False, limit=1)
    large, small = part(1, jobid="9"), part(1, jobid="8")
    large.usage[resources.CPUS] = 2 * small.usage[resources.CPUS]
    cluster.poll(a=large, b=small)
    for _ in range(5):
        cluster.poll(b=small)
        assert cluster.page.jobids() == {"9"}


def test_chosen_jobs_do_not_change_with_usage_or_order():
    cluster, chosen = Cluster(asked=False, limit=3), []
    for poll in range(1, 5):
        parts = [part(poll * n, 11 + n * poll % 7, jobid=str(n)) for n in range(10, 10 + 5 * poll)]
        cluster.poll(a=parts[:: (-1) ** poll])
        chosen.append(cluster.page.jobids())
    assert chosen == [{"10", "11", "12"}] * 4


def test_nodes_that_are_containers_on_one_kernel_have_a_part_each(tmp_path):
    cluster = Cluster(directory=tmp_path)
    cluster.machine = "{}/boot:/sys/fs/cgroup"
    cluster.poll(a=part(10), b=part(20, cgroup="2"))
    cluster.restart()
    assert cluster.poll(b=part(40, cgroup="2"))["cpu_seconds_total"] == 50
    for _ in range(2):
        totals = cluster.poll(a=part(30, end=150), b=part(60, cgroup="2", end=170))
        assert totals["cpu_seconds_total"] == 90


def test_run_that_opens_again_is_not_shown_as_it_settled():
    cluster = Cluster(asked=False)
    cluster.elapsed = 120
    cluster.poll(a=part(200, start=100, end=150))
    cluster.poll(a=[])
    assert cluster.poll(a=[], b=part(300))["cpu_seconds_total"] == 500


def test_oldest_ended_runs_settle_when_too_many_wait(monkeypatch):
    monkeypatch.setattr("rusage_exporter.controller.totals.ledger.MAX_WAITING", 2)
    cluster = Cluster()
    # Without a listing, no ended run has had the scheduler's last word.
    cluster.listed = FAILED
    for minute in range(6):
        cluster.poll(a=part(5, jobid=f"1{minute}", start=60 * minute, end=60 * minute + 30))
    assert sorted(key.jobid for key in cluster.ledger.jobs) == ["14", "15"]
    assert cluster.page.value("user_cpu_seconds_total", user="alice") == 30
