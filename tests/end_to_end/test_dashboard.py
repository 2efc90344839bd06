"""The shipped dashboards, on real Prometheus servers that scrape real exporters."""

import contextlib
import math
import os
from statistics import mean

import pytest
from pytest import approx  # noqa: PT013

from rusage_exporter.demo.children import Children, free_address
from rusage_exporter.demo.monitoring import query, start_scraping
from tests.support import busy_cluster
from tests.support.busy_cluster import CONDOR, CONDOR_ID, ODD_USER, BusyCluster
from tests.support.commands import Commands
from tests.support.exporters import eventually
from tests.support.grafana import DASHBOARDS, View, panels
from tests.support.machine import GIB, MIB

SPEEDUP = 120
# Asking more often than Prometheus scrapes would find nothing new.
SCRAPE_SECONDS = 60 / SPEEDUP
# The same machines under two names. As a pattern, the first would match the second too.
CLUSTER, TWIN = "hpc.1 & co", "hpc-1 & co"
OVERVIEW, USAGE, JOB = "rusage-overview", "rusage-usage", "rusage-job"
CONTROLLER, DATA_QUALITY = "rusage-controller", "rusage-data-quality"


def start_servers(stack, directory):
    """The cluster, and a Prometheus whose series have no `cluster` and `node`, and one whose do."""

    def children(name):
        (directory / name).mkdir()
        return stack.enter_context(Children(directory / name))

    (directory / "bin").mkdir()
    patch = stack.enter_context(pytest.MonkeyPatch.context())
    patch.setenv("PATH", str(directory / "bin"), prepend=os.pathsep)
    cluster = BusyCluster(children("cluster"), Commands(directory / "bin"))
    stack.callback(cluster.close)
    nodes = {**cluster.nodes, "dead": free_address()._replace(port=1)}

    def prometheus(name, clusters):
        def targets(address, **labels):
            return [
                {"targets": [str(address)], "labels": {"cluster": each, **labels} if each else {}}
                for each in clusters
            ]

        jobs = {
            "rusage-node": [t for node, at in nodes.items() for t in targets(at, node=node)],
            "rusage-controller": [t for at in cluster.controllers for t in targets(at)],
        }
        scrapes = [{"job_name": job, "static_configs": each} for job, each in jobs.items()]
        return start_scraping(children(name), scrapes, SPEEDUP)

    servers = {"plain": prometheus("plain", [""]), "labelled": prometheus("two", [CLUSTER, TWIN])}

    def wait_for(expr):
        eventually(lambda: all(query(each, expr) for each in servers.values()), 300, SCRAPE_SECONDS)

    wait_for('count_over_time(rusage_cluster_job_peak_used_cpus{jobid="103"}[1h]) > 10')
    cluster.end_job_103()
    cluster.end_xce_job()
    cluster.kill_for_memory(101, "n2")
    cluster.restart_slurmdbd()
    wait_for('last_over_time(rusage_cluster_job_end_time_seconds{jobid="103"}[1h])')
    wait_for('absent({__name__=~"rusage_(cluster_)?job_start_time_seconds", jobid="103"})')
    return cluster, servers


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    with contextlib.ExitStack() as stack:
        yield start_servers(stack, tmp_path_factory.mktemp("dashboards"))


@pytest.fixture(params=["plain", "labelled"])
def view(request, running):
    scope = {"cluster": CLUSTER} if request.param == "labelled" else {}
    return lambda uid, **chosen: View(running[1][request.param], uid, **{**scope, **chosen})


def settles(probe, expected):
    """Rates need their window filled, and on a busy machine a scrape can fail."""
    seen = []
    with contextlib.suppress(AssertionError):
        eventually(
            lambda: seen.append(probe()) or seen[-1] == expected,
            seconds=240,
            pause=SCRAPE_SECONDS,
        )
    assert (seen[-1] if seen else probe()) == expected


def shows(page, expected):
    for title, value in expected.items():
        settles(lambda title=title: {title: page.stat(title)}, {title: [value]})


def columns(page, title, *names):
    return [tuple(row.get(name) for name in names) for row in page.table(title)]


def latest(page, title):
    return {legend: line[-1] for legend, line in page.lines(title).items()}


def row_of(page, title, **labels):
    return eventually(lambda: [r for r in page.table(title) if labels.items() <= r.items()])[0]


def near(value):
    return approx(value, rel=0.05)


def test_overview_sets_use_against_allocation_and_a_second_controller_doubles_nothing(view):
    page = view(OVERVIEW)
    shows(
        page,
        {
            "CPUs in use": near(7.5 / 20),
            "Idle CPUs": near(12.5),
            "Memory in use": approx(9 / 27, rel=0.01),
            "Unused memory": near(18 * GIB),
            "Running, all users": 6,
            "Pending, all users": 3,
            "Coverage": 1,
        },
    )
    settles(lambda: latest(page, "CPUs: allocated and used").get("Allocated"), near(20))
    settles(lambda: latest(page, "Memory: allocated and used").get("Used"), near(9 * GIB))
    settles(
        lambda: columns(page, "Jobs with the most idle CPUs", "jobid", "user", "Idle", "Allocated")[
            :3
        ],
        [
            ("102", "bob", near(5.4), 6),
            ("101", "alice", near(4), 8),
            (CONDOR_ID, "dave", near(1.5), 2),
        ],
    )
    settles(
        lambda: columns(page, "Jobs with the most unused memory", "jobid", "Unused", "Efficiency")[
            :1
        ],
        [("101", 13 * GIB, 3 / 16)],
    )
    settles(
        lambda: row_of(page, "Firing alerts", alertname="RusageAccountingAlwaysZero")["Count"], 1
    )


def test_overview_says_why_jobs_wait_and_for_how_long(view):
    page = view(OVERVIEW)
    settles(
        lambda: columns(page, "Why jobs wait, all users", "partition", "reason", "Pending"),
        [("batch", "Priority", 2), ("batch", "Resources", 1)],
    )
    settles(
        lambda: columns(page, "How long they waited, all users", "partition", "Mean", "Median"),
        [("batch", approx(busy_cluster.WAIT), approx(busy_cluster.WAIT))],
    )
    settles(lambda: latest(page, "CPUs by state"), {"allocated": 18, "idle": 14, "unavailable": 0})


def test_clicks_lead_from_cluster_to_user_to_job_to_node(view, running):
    cluster = view(OVERVIEW)
    user = cluster.click("Users", "user", row_of(cluster, "Users", user="alice"))
    shows(user, {"CPUs in use": near(0.5), "Unused memory": near(13 * GIB)})
    wasteful = "Jobs with the most idle CPUs"
    settles(lambda: columns(user, wasteful, "jobid"), [("101",)])

    job = user.click(wasteful, "jobid", row_of(user, wasteful))
    shows(
        job,
        {
            "State": "Running",
            "CPU efficiency": near(0.5),
            "Memory efficiency": 3 / 16,
            "Peak memory": 3 * GIB,
            "OOM kills": 1,
        },
    )
    settles(
        lambda: sorted(map(mean, job.lines("CPUs on each node").values())),
        [approx(1, rel=0.2), approx(3, rel=0.2), 4, 4],
    )
    n2 = str(running[0].nodes["n2"])
    row = row_of(job, "Nodes", instance=n2)
    assert row["host"] == ("n2" if "cluster" in row else n2)

    node = job.click("Nodes", "host", row)
    settles(
        lambda: latest(node, "Memory on each node"),
        {row["host"]: GIB, f"{row['host']}  limit": 8 * GIB},
    )
    settles(
        lambda: sorted(columns(node, "All jobs on these nodes", "jobid", "Memory")),
        [("101", GIB), ("104", GIB), (CONDOR_ID, 0.25 * GIB), (CONDOR_ID, 1.5 * GIB)],
    )
    exporter = job.click("Nodes", "instance", row)
    settles(lambda: columns(exporter, "Exporters", "instance", "Jobs"), [(n2, 2)])


def test_user_beyond_the_limit_has_totals_and_jobs_and_an_odd_name_stays_text(view):
    cluster = view(OVERVIEW)
    user = cluster.click("Users", "user", row_of(cluster, "Users", user=ODD_USER))
    shows(user, {"CPUs in use": near(0.4), "Memory in use": approx(0.25)})
    assert user.table("Jobs with the most idle CPUs") == []
    (row,) = eventually(lambda: user.table("Jobs on the nodes"))
    job = user.click("Jobs on the nodes", "jobid", row)
    shows(job, {"State": "Running"})
    settles(lambda: columns(job, "Jobs with this id", "jobid", "user"), [("105", ODD_USER)])
    settles(lambda: columns(job, "Nodes", "Kernel peak", "Limit"), [(0.25 * GIB, GIB)])
    shows(
        job,
        {
            "Elapsed": approx(busy_cluster.AGE + 900, abs=900),
            "CPU efficiency": near(0.4),
            "Memory efficiency": 0.25,
            "Peak memory": 0.25 * GIB,
        },
    )


def test_job_that_is_idle_now_is_listed(view):
    shown = ("Jobs that are idle now", "jobid", "user", "CPUs", "Memory")
    settles(lambda: columns(view(OVERVIEW), *shown), [("104", "bob", 1, 2 * GIB)])
    shows(view(OVERVIEW), {"Idle jobs": 1})
    assert columns(view(OVERVIEW, user="alice"), *shown) == []
    shows(view(OVERVIEW, user="alice"), {"Idle jobs": 0})


def test_usage_adds_up_the_period_and_says_how_jobs_ended(view):
    page = view(USAGE)
    shows(page, {"CPU use": approx(0.375, abs=0.03), "GPU use": near(0.4)})
    settles(
        lambda: columns(page, "Accounts", "account", "CPU use", "Measured"),
        [("physics", approx(0.475, abs=0.04), near(1)), ("chemistry", near(1.01 / 8), near(1))],
    )
    settles(
        lambda: columns(page, "Outcomes", "partition", "Completed", "Failed"),
        [("batch", approx(1, rel=0.5), 0)],
    )


def test_idle_gpus_lead_to_the_job_and_its_devices(view):
    page, wasteful = view(OVERVIEW), "Jobs with the most idle GPUs"
    shows(page, {"GPUs in use": near(0.4)})
    for line, gpus in {"Allocated": 2, "Measured": 2, "Busy": 0.8}.items():
        settles(lambda line=line: latest(page, "GPUs: allocated and busy").get(line), near(gpus))
    settles(lambda: columns(page, wasteful, "jobid", "user", "Idle"), [("101", "alice", near(1.2))])
    assert view(OVERVIEW, user="bob").lines("GPUs: allocated and busy") == {}
    job = page.click(wasteful, "jobid", row_of(page, wasteful))
    settles(
        lambda: columns(job, "GPU totals", "Allocated", "Held", "Mean utilisation", "Peak memory"),
        [(2, 2, near(0.4), 5 * GIB)],
    )
    for title, expected in {
        "Utilisation of each GPU": busy_cluster.GPU_PERCENT / 100,
        "Memory on each GPU": 5 * GIB,
        "Power of each GPU": approx(busy_cluster.GPU_WATTS, rel=0.2),
    }.items():
        settles(lambda t=title: sorted(v[-1] for v in job.lines(t).values()), [0, expected])


def test_one_id_on_two_schedds_is_two_jobs(view):
    both = view(JOB, jobid=CONDOR_ID)
    shows(both, {"Peak memory": "Pick a job"})
    assert both.options("schedd") == list(CONDOR)
    row = row_of(both, "Jobs with this id", user="dave")
    one = both.click("Jobs with this id", "jobid", row)
    shows(one, {"CPU efficiency": near(0.25), "Peak memory": 0.25 * GIB})


def test_array_task_is_found_by_the_id_that_users_type_and_no_id_finds_nothing(view):
    settles(lambda: columns(view(JOB, jobid="100_2"), "Jobs with this id", "jobid"), [("102",)])
    for jobid in ("", "10.", ".*"):
        page = view(JOB, jobid=jobid)
        assert not any(page.ask(t) for panel in panels(page.dashboard) for t in panel["targets"])


def test_ended_job_keeps_its_totals_and_has_no_present(view):
    job = view(JOB, jobid="103")
    shows(
        job,
        {
            "State": "Ended",
            "Elapsed": approx(busy_cluster.AGE + 150, abs=150),
            "CPU efficiency": near(0.25),
            "Memory efficiency": 0.5,
        },
    )
    assert job.stat("Coverage") == []
    settles(
        lambda: columns(job, "Memory totals", "Allocated", "Peak", "Recorded", "Now"),
        [(2 * GIB, GIB, GIB, None)],
    )


def test_controller_shows_the_leak_beside_jobs_and_rpcs(view, running):
    page = view(CONTROLLER, instance=str(running[0].controllers[0]))
    leak = busy_cluster.LEAK_BYTES_PER_SECOND
    shows(
        page,
        {
            "Daemons down": 0,
            "Restarts": 1,
            "Growth in an hour": approx(3600 * leak, rel=0.5),
            "Out of memory in": approx(62 * GIB / leak, rel=0.5),
        },
    )
    calm = page.click("Daemons", "daemon", row_of(page, "Daemons", daemon="condor_schedd"))
    shows(calm, {"Out of memory in": "Not growing", "Restarts": 0})
    both = view(CONTROLLER, scheduler="slurm")
    settles(
        lambda: latest(both, "RPCs by type"),
        approx(busy_cluster.RPCS_PER_SECOND, rel=0.1),
    )
    condor = view(CONTROLLER, scheduler="htcondor")
    settles(lambda: latest(condor, "RPCs by type"), {"NEGOTIATE ap1.example.org": 0})
    held = "Jobs in the scheduler"
    settles(lambda: sorted(line[-1] for line in both.lines(held).values()), [1, 3, 4])


def test_controller_shows_the_heap_of_the_daemon_that_was_scanned(view, running):
    instance, lists = running[0].controllers[0], busy_cluster.LOST_LISTS
    page, which = view(CONTROLLER, instance=str(instance)), f"slurmctld {instance}"
    settles(
        lambda: latest(page, "Heap: live and lost"),
        {f"live {which}": MIB + 4064 * lists, f"lost {which}": 4064 * lists},
    )
    settles(lambda: latest(page, "Lost blocks"), {f"4064 B list_t {which}": lists})


def test_controller_shows_the_schedulers_load_once_for_two_exporters(view):
    page = view(CONTROLLER)
    for title, expected in {
        "Backlog for slurmdbd": [busy_cluster.BACKLOG, 40008],
        "Messages for nodes": [0],
        "Requests being served": [3],
        "Scheduling cycles": [0.002, 0.5],
        "Duty cycle": [busy_cluster.DUTY_CYCLE],
    }.items():
        settles(lambda t=title: sorted(line[-1] for line in page.lines(t).values()), expected)


def test_data_quality_compares_the_accounting_with_the_measurement(view):
    page = view(DATA_QUALITY)
    shows(
        page,
        {
            "CPU audit OK": approx(1 / 3),
            "Memory audit OK": 1,
            "Exporters down": 1,
            "Failing sources": 0,
            "Unmeasured jobs": 0,
            "Unmeasured CPUs": approx(0, abs=0.02),
            "Missed jobs": 0,
            "Beyond --jobs.limit": 1,
            "Oldest data": approx(0, abs=30),
        },
    )
    settles(
        lambda: columns(page, "CPU time: measured and recorded", "schedd", "Recorded")[:2],
        [(schedd, 0) for schedd in CONDOR],
    )
    settles(lambda: columns(page, "Exporters", "instance")[:1], [("127.0.0.1:1",)])


def test_data_quality_shows_the_nodes_daemons(view):
    page = view(DATA_QUALITY)
    settles(
        lambda: latest(page, "Memory of the nodes' daemons"),
        {"largest slurmd": 30 * MIB, "median slurmd": 20 * MIB},
    )
    settles(
        lambda: columns(page, "Largest daemons on nodes", "Memory", "Growth", "Lost"),
        [(30 * MIB, 0, 500 * 4064), (10 * MIB, 0, 0)],
    )


def test_all_clusters_are_added_up_and_their_jobs_kept_apart(running):
    page = View(running[1]["labelled"], OVERVIEW)
    assert page.options("cluster") == sorted([CLUSTER, TWIN])
    shows(page, {"Running, all users": 12, "Unused memory": near(36 * GIB)})
    job = View(running[1]["labelled"], JOB, jobid="101")
    shows(job, {"Peak memory": "Pick a job"})
    for cluster in (CLUSTER, TWIN):
        row = row_of(job, "Jobs with this id", cluster=cluster)
        shows(job.click("Jobs with this id", "jobid", row), {"Peak memory": 3 * GIB})


@pytest.mark.parametrize("uid", DASHBOARDS)
def test_every_query_finds_data(view, uid):
    # Only Slurm's job has a partition and kills, only HTCondor's is recorded while it runs, and
    # only one has ended.
    jobids = ("101", CONDOR_ID, "103")
    pages = [view(uid, jobid=each) for each in jobids] if uid == JOB else [view(uid)]
    dashboard = DASHBOARDS[uid]
    unanswered = {
        **{
            (panel["title"], target["refId"]): lambda page, target=target: page.ask(target)
            for panel in panels(dashboard)
            for target in panel["targets"]
        },
        **{
            each["name"]: lambda page, each=each: page.over_time(each["expr"])
            for each in dashboard["annotations"].get("list", ())
        },
        **{
            f"${name}": lambda page, name=name: page.options(name)
            for name, variable in pages[0].variables.items()
            if variable["type"] == "query"
            and (name != "cluster" or pages[0].chosen[name] == CLUSTER)
        },
    }

    def still_unanswered():
        for name, ask in list(unanswered.items()):
            if any(ask(page) for page in pages):
                del unanswered[name]
        return list(unanswered)

    settles(still_unanswered, [])
    for panel in panels(dashboard):
        if panel["type"] == "table":
            rows = pages[0].table(panel["title"])
            assert all(math.isfinite(v) for r in rows for v in r.values() if isinstance(v, float))


def test_headlines_are_unknown_where_nothing_is_measured(view):
    for uid in DASHBOARDS:
        page = view(uid, cluster="elsewhere")
        assert not any(page.ask(t) for panel in panels(page.dashboard) for t in panel["targets"])
