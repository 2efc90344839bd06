"""What the dashboards show of scripted days, each a cluster of its own in one real Prometheus."""

import pytest
from pytest import approx  # noqa: PT013

from rusage_exporter.demo.children import Children, local_session
from tests.support.grafana import Period, View
from tests.support.machine import GIB
from tests.support.remote_write import write_courses

MINUTE, HOUR, DAY = 60, 3600, 86400
NOW = 1_750_000_000 // HOUR * HOUR
OVERVIEW, USAGE, JOB = "rusage-overview", "rusage-usage", "rusage-job"
CONTROLLER, DATA_QUALITY = "rusage-controller", "rusage-data-quality"
HEAD = {"job": "rusage-controller", "instance": "head"}


def series(name, value=1, since=HOUR, until=0, **labels):
    """From `since` seconds ago to `until`. The value may be a function of the time since then."""
    values = [value(t) if callable(value) else value for t in range(0, since - until + 1, MINUTE)]
    return {"__name__": name, **labels}, (NOW - since, (*values, *[None] * bool(until)))


def of_slurm(name, *course, **labels):
    return series(name, *course, **{**HEAD, "scheduler": "slurm", **labels})


def on_node(node):
    return {"job": "rusage-node", "instance": f"{node}:10117", "node": node}


def rising(rate, base=0):
    return lambda seconds: base + rate * seconds


def counter(name, value, **labels):
    """A day of it, and of the copy that a rule keeps of a user's."""
    for each in (name, f"sparse:{name}") if "user" in labels else (name,):
        yield of_slurm(each, value, DAY, **labels)


def past_jobs():
    for jobid, since, until in (
        ("1", 30 * HOUR, 28 * HOUR),
        ("2", 50 * HOUR + 420, 50 * HOUR + 240),
    ):
        for prefix, labels in (("rusage_cluster_job", {}), ("rusage_job", on_node("n1"))):
            for name, *course in (
                ("info", 1, since, until - MINUTE),
                ("start_time_seconds", NOW - since, since, until - MINUTE),
                ("end_time_seconds", NOW - until, until, until - MINUTE),
                ("cpu_seconds_total", rising(2), since, until),
            ):
                yield of_slurm(f"{prefix}_{name}", *course, jobid=jobid, **labels)


def jobs_on_two_nodes():
    """Job 3 is beyond --jobs.limit. The controller withholds job 4's efficiency."""
    yield of_slurm("rusage_cluster_job_start_time_seconds", NOW - HOUR, jobid="4")
    for jobid in "34":
        for node, busy in (("n1", 3), ("n2", 1)):
            for name, value in {
                "info": 1,
                "start_time_seconds": NOW - HOUR,
                "cpu_seconds_total": rising(busy),
                "cpus": 4,
                "memory_rss_bytes": lambda t, busy=busy: GIB * (busy if t < 600 else 0.5),
                "memory_limit_bytes": 8 * GIB,
                "oom_kills_total": 1,
            }.items():
                yield of_slurm(f"rusage_job_{name}", value, jobid=jobid, **on_node(node))


def twenty_cpus(since):
    """The counters begin with all that the running jobs have had."""
    counter = rising(20, base=10**6)
    yield of_slurm("rusage_user_allocated_cpu_seconds_total", counter, since, user="alice")


def install():
    yield series("rusage_exporter_start_time_seconds", NOW - 30 * MINUTE, 30 * MINUTE, **HEAD)
    yield from twenty_cpus(30 * MINUTE)
    yield of_slurm("rusage_daemon_cpu_seconds_total", rising(2, 10**6), 30 * MINUTE, daemon="d")


def takeover():
    yield series("rusage_exporter_start_time_seconds", NOW - DAY, 2 * HOUR, **HEAD)
    yield of_slurm("rusage_controller_active", lambda t: int(t >= 90 * MINUTE), 2 * HOUR)
    yield from twenty_cpus(30 * MINUTE)


def leak():
    for daemon, left in (("slurmctld", 2 * DAY), ("slurmdbd", 127 * 365 * DAY)):
        yield of_slurm("daemon:rusage_memory_left_seconds:estimate", left, daemon=daemon)


def calm():
    yield series("cluster:rusage_exporters:up", 3)


def trouble():
    def alert(name, severity, **labels):
        return series("ALERTS", alertname=name, alertstate="firing", severity=severity, **labels)

    yield from calm()
    yield from (alert("RusageJobIdle", "info", jobid=str(jobid)) for jobid in range(3))
    yield alert("RusageNodeExporterDown", "warning", **on_node("dead"))
    yield alert("RusageDaemonDown", "critical", **HEAD)
    yield from (series("up", int(n == "n1"), **on_node(n)) for n in ("n1", "dead", "asleep"))
    yield series("node:rusage_scheduler_node:off", 0, node="asleep")
    yield series("instance:rusage_node_in_service:up", 0, **on_node("lost"))
    yield series("instance:rusage_polled_nodes:off_by_name", 1, **HEAD)
    yield series("rusage_cluster_nodes", 1, state="fresh", **HEAD)
    yield series("rusage_cluster_nodes", 2, state="silent", **HEAD)


def ten_hours():
    """Twice over. Half of bob's CPUs are not measured, and carol has no allocation."""
    suffixes = (
        *("allocated_cpu", "measured_allocated_cpu", "cpu"),
        *("allocated_memory_byte", "memory_used_byte"),
        *("allocated_gpu", "measured_allocated_gpu", "busy_gpu"),
    )
    rates = {"alice": (8, 8, 6, 16 * GIB, 4 * GIB, 2, 2, 0), "bob": (4, 2, 1, 4 * GIB, 4 * GIB)}
    for instance in ("head", "backup"):
        for group in ("user", "account", "partition"):
            for name, each in rates.items():
                for suffix, rate in zip(suffixes, each):
                    metric, labels = f"rusage_{group}_{suffix}_seconds_total", {group: name}
                    yield from counter(metric, rising(rate, 10**7), instance=instance, **labels)
        unallocated = {"instance": instance, "scheduler": "xce", "user": "carol"}
        yield from counter("rusage_user_cpu_seconds_total", rising(50), **unallocated)
        for outcome, hourly in (("completed", 9), ("timeout", 1), ("failed", 0)):
            labels = {"instance": instance, "partition": "batch", "outcome": outcome}
            yield of_slurm("rusage_cluster_jobs_ended_total", rising(hourly / HOUR), DAY, **labels)


STORIES = (past_jobs, jobs_on_two_nodes, install, takeover, leak, calm, trouble, ten_hours)


@pytest.fixture(scope="module")
def view(tmp_path_factory):
    directory = tmp_path_factory.mktemp("cases")
    (directory / "prometheus.yml").write_text("{}")
    command = ["prometheus", f"--config.file={directory}/prometheus.yml"]
    command += [f"--storage.tsdb.path={directory}/data", "--web.enable-remote-write-receiver"]
    # Otherwise it would take no sample that is over an hour behind its latest.
    command += ["--storage.tsdb.min-block-duration=30d", "--storage.tsdb.max-block-duration=30d"]
    every = [({**it, "cluster": s.__name__}, course) for s in STORIES for it, course in s()]
    with Children(directory) as children, local_session() as session:
        address = children.serve("prometheus", command, "/-/ready")
        write_courses(session, address, every, MINUTE)

        def open_page(uid, cluster, seconds=6 * HOUR, **chosen):
            period = Period(seconds, max(MINUTE, seconds // 672), NOW)
            return View(address, uid, period, cluster=cluster, **chosen)

        yield open_page


def columns(page, title, *names):
    return [tuple(row.get(name) for name in names) for row in page.table(title)]


def stats(page, *titles):
    return [value for title in titles for value in page.stat(title) or ["Unknown"]]


def to_run(page):
    (row,) = page.table("Jobs with this id")
    return page.click("Jobs with this id", "jobid", row)


@pytest.mark.parametrize(("cluster", "shown"), [("calm", 0), ("trouble", 5), ("$__all", 5)])
def test_alerts_are_counted_where_the_rules_run(view, cluster, shown):
    assert stats(view(OVERVIEW, cluster), "Alerts") == [shown]


@pytest.mark.parametrize("cluster", ["", "install"], ids=["no such cluster", "no rules"])
def test_no_alert_in_sight_is_not_none_firing(view, cluster):
    assert stats(view(OVERVIEW, cluster), "Alerts", "Idle jobs") == ["Unknown", "Unknown"]


def test_most_severe_alerts_come_first_with_node_and_runbook(view):
    shown = columns(
        view(OVERVIEW, "trouble"), "Firing alerts", "severity", "host", "runbook", "Count"
    )
    assert shown == [
        ("critical", "head", "daemon-down", 1),
        ("warning", "dead", "exporter-down", 1),
        ("info", None, "wasteful-jobs", 3),
    ]


def test_node_that_is_off_on_purpose_is_not_down_and_a_lost_one_is(view):
    page = view(DATA_QUALITY, "trouble")
    assert stats(page, "Exporters down") == [2]
    states = dict(columns(page, "Exporters", "host", "State"))
    assert states == {"dead": "Down", "lost": "Down", "n1": "Up", "asleep": "Off"}
    assert set(page.lines("Coverage over time")["Nodes that answer"]) == {0.5}


@pytest.mark.parametrize("cluster", ["install", "takeover"])
def test_mean_is_a_gap_until_its_window_is_full(view, cluster):
    assert view(OVERVIEW, cluster).lines("CPUs: allocated and used") == {
        "Allocated": approx([20] * 3)
    }


def test_daemons_cpus_do_not_ramp_up_after_an_install(view):
    assert view(CONTROLLER, "install").lines("CPUs in use") == {"d head": approx([2] * 27)}


@pytest.mark.parametrize(
    ("jobid", "seconds", "elapsed"),
    [("1", 6 * HOUR, 2 * HOUR), ("2", 7 * DAY, 3 * MINUTE)],
    ids=["yesterday's", "brief"],
)
def test_link_zooms_to_a_job_that_the_range_misses(view, jobid, seconds, elapsed):
    page = view(JOB, "past_jobs", seconds, jobid=jobid)
    assert page.lines("CPUs on each node") == {}
    run = to_run(page)
    assert run.period.seconds == elapsed + 4 * MINUTE
    assert stats(run, "State", "Elapsed", "CPU time") == ["Ended", elapsed, 2 * elapsed]
    assert set(run.lines("CPUs on each node")["n1"]) == {2}


def test_nodes_fill_in_for_a_job_without_totals(view):
    run = to_run(view(JOB, "jobs_on_two_nodes", jobid="3"))
    assert run.period.end == NOW
    expected = {
        "State": "Running",
        "Elapsed": HOUR,
        "CPU time": 4 * HOUR,
        "CPU efficiency": 0.5,
        "Peak memory": 4 * GIB,
        "Memory efficiency": 0.25,
        "OOM kills": 2,
    }
    assert dict(zip(expected, stats(run, *expected))) == expected
    assert columns(run, "Memory totals", "Allocated", "Now") == [(16 * GIB, GIB)]


def test_nodes_do_not_fill_in_what_the_controller_withholds(view):
    page = view(JOB, "jobs_on_two_nodes", jobid="4")
    assert stats(page, "Elapsed", "CPU efficiency") == [HOUR, "Unknown"]


def test_healthy_daemons_century_does_not_flatten_a_leak(view):
    page = view(CONTROLLER, "leak")
    assert {name: set(line) for name, line in page.lines("Time left").items()} == {
        "slurmctld head": {2 * DAY}
    }


@pytest.mark.parametrize("group", ["user", "account", "partition"])
def test_usage_is_that_of_the_period(view, group):
    page, title = view(USAGE, "ten_hours", 10 * HOUR), f"{group.capitalize()}s"
    cpus = columns(page, title, group, "CPU h allocated", "CPU h used", "CPU use", "Measured")
    assert cpus[:2] == [approx(("alice", 80, 60, 0.75, 1)), approx(("bob", 40, 10, 0.5, 0.5))]
    assert cpus[2:] == [approx(("carol", None, 500, None, None))] * (group == "user")
    memory = columns(page, title, "GiB h allocated", "GiB h used", "Memory use")
    assert memory[:2] == [approx((160, 40, 0.25)), approx((40, 40, 1))]
    gpus = columns(page, title, "GPU h allocated", "GPU h busy", "GPU use")
    assert gpus[:2] == [approx((20, 0, 0)), (None, None, None)]


def test_usage_adds_up_all_users_and_outcomes(view):
    page = view(USAGE, "ten_hours", 10 * HOUR)
    titles = (
        "CPU hours allocated",
        "CPU use",
        "GiB hours allocated",
        "Memory use",
        "GPU hours allocated",
    )
    assert stats(page, *titles) == approx([120, 0.7, 200, 0.4, 20])
    ended = columns(page, "Outcomes", "Ended", "Completed", "Timeout", "Failed")
    assert ended == [approx((100, 90, 10, 0))]
