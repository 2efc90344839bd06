"""What the shipped dashboards show, against what the story says is true."""

import io
import os
import re
from collections import Counter
from urllib.parse import parse_qs, urlsplit

import pytest
from PIL import Image
from pytest import approx  # noqa: PT013

from tests.browser import story
from tests.browser.story import BEGINNING, ENDED, HOUR, JOBS, NOW, OUTAGE, TWINS, UNSEEN, WIDE
from tests.support.grafana import DASHBOARDS
from tests.support.machine import GIB

OVERVIEW, QUALITY = "/d/rusage-overview", "/d/rusage-data-quality"
USAGE, CONTROLLER = (f"/d/rusage-{it}?from=now-{NOW // HOUR}h" for it in ("usage", "controller"))
JOB = "/d/rusage-job?var-jobid="
WIDE_JOB, GPU_JOB = f"{JOB}{WIDE.jobid}", f"{JOB}{story.TRAINING.jobid}"
TWIN_JOBS, ENDED_JOB = f"{JOB}{TWINS[0].jobid}.0", f"{JOB}{ENDED.jobid}"
AS_OPENED = [f"/d/{uid}" for uid in DASHBOARDS]
VIEWS = [*AS_OPENED, USAGE, CONTROLLER, WIDE_JOB, GPU_JOB, TWIN_JOBS, ENDED_JOB]

RUNNING = [job for job in JOBS if job.is_running(NOW)]
MEASURED = [job for job in RUNNING if job is not UNSEEN]
_UNITS = {"": 1, "%": 0.01, "K": 1000, "GiB": GIB, "TiB": 1024 * GIB, "mins": 60, "hours": HOUR}


def number(text):
    digits, unit = re.fullmatch(r"([\d,.]+) ?(\S*)", text).groups()
    return float(digits.replace(",", "")) * _UNITS[unit]


def near(value):
    """As near as a few digits and Prometheus's estimates come."""
    return approx(value, rel=0.02)


def cpus(jobs, *, used=False):
    return sum(job.cpus * len(job.nodes) * (job.busy if used else 1) for job in jobs)


def memory(jobs, *, used=False):
    return sum(len(it.nodes) * (it.memory(NOW) if used else it.gibibytes * GIB) for it in jobs)


def shows(drawing, expected):
    """A headline is compared as text with a text, and otherwise as the number that it reads as."""
    found = drawing.headlines()
    assert {
        title: found[title] if isinstance(value, str) else number(found[title])
        for title, value in expected.items()
    } == expected


def follow(draw, panel, text, nth=0):
    drawing = draw([address for words, address in panel.links if words == text][nth])
    assert (drawing.errors, drawing.cut) == ([], {})
    return drawing


@pytest.mark.parametrize("address", VIEWS)
def test_there_is_no_error(draw, address):
    assert draw(address).errors == []


@pytest.mark.parametrize("address", VIEWS)
def test_no_text_is_cut(draw, address):
    assert draw(address).cut == {}


@pytest.mark.parametrize("uid", DASHBOARDS)
def test_every_panel_has_been_seen_with_data(draw, uid):
    drawings = [draw(address) for address in VIEWS if urlsplit(address).path == f"/d/{uid}"]
    titles = {panel.title for panel in drawings[0].panels}
    assert titles - {title for drawing in drawings for title in drawing.claims} == set()


@pytest.mark.parametrize("address", [*AS_OPENED, WIDE_JOB])
def test_without_data_every_panel_says_that_it_does_not_know(draw, empty_prometheus, address):
    drawing = draw(address, server=empty_prometheus)
    assert (drawing.claims, drawing.errors, drawing.cut) == ({}, [], {})


# Usage is of a period, and what is known of that stays true.
@pytest.mark.parametrize(
    "address", [OVERVIEW, QUALITY, WIDE_JOB, f"{CONTROLLER}&var-daemon=condor_schedd"]
)
@pytest.mark.parametrize("at", [OUTAGE[-1], NOW + 2 * HOUR], ids=["exporters-down", "no-scrapes"])
def test_no_headline_stays_green_once_the_data_has_stopped(draw, address, at):
    drawing = draw(address, at=at)
    assert (drawing.errors, drawing.cut) == ([], {})
    assert [it.title for it in drawing.panels if it.kind == "stat" and it.green] == []


def test_overview_does_not_take_silence_for_calm(draw):
    down, stopped = (draw(OVERVIEW, at=at) for at in (OUTAGE[-1], NOW + 2 * HOUR))
    assert down["Firing alerts"].rows[0]["Severity"] == "critical"
    shows(down, dict.fromkeys(("CPUs in use", "Idle jobs", "Pending, all users"), "Unknown"))
    assert set(stopped.headlines().values()) == {"Unknown"}


def overview_headlines():
    held, used = cpus(MEASURED), cpus(MEASURED, used=True)
    return {
        "CPUs in use": near(used / held),
        "Idle CPUs": near(held - used),
        "Memory in use": near(memory(MEASURED, used=True) / memory(MEASURED)),
        "Unused memory": near(memory(MEASURED) - memory(MEASURED, used=True)),
        "Running, all users": len(RUNNING),
        "Pending, all users": sum(story.pending(NOW).values()),
        "Coverage": near(len(MEASURED) / len(RUNNING)),
        "Idle jobs": 1,
    }


def test_overview_sets_use_against_allocation(draw):
    page = draw(OVERVIEW)
    shows(page, overview_headlines())
    assert page["CPUs: allocated and used"].latest() == {
        "Allocated": near(cpus(RUNNING)),
        "Measured": near(cpus(MEASURED)),
        "Used": near(cpus(MEASURED, used=True)),
    }
    assert page["Jobs that are idle now"].column("Job", "User", "Idle for", "Memory") == [
        (str(story.IDLE.jobid), "dave", "2 hours", "96 GiB")
    ]
    worst = page["Jobs with the most idle CPUs"].rows[0]
    assert (worst["Job"], number(worst["Idle"])) == (str(WIDE.jobid), 48)
    waiting = page["Why jobs wait, all users"].column("Partition", "Reason", "Pending")
    assert {(where, why): int(count) for where, why, count in waiting} == story.pending(NOW)


def test_overview_lists_the_most_severe_alerts_first_with_node_and_runbook(draw):
    page = draw(OVERVIEW)
    alerts = page["Firing alerts"]
    severities = [row["Severity"] for row in alerts.rows]
    assert list(dict.fromkeys(severities)) == ["critical", "warning"]
    assert severities == sorted(severities)
    assert alerts.row(Alert="RusageDaemonMemoryLeak")["Runbook"] == "daemon-memory-leak"
    assert alerts.row(Alert="RusageNodeExporterDown")["Node"] == story.SILENT_NODE
    shows(page, {"Alerts": len(alerts.rows)})


def test_clicks_lead_from_user_to_job_to_node(draw):
    bobs = [job for job in MEASURED if job.user == "bob"]
    user = follow(draw, draw(OVERVIEW)["Users"], "bob")
    shows(user, {"Idle CPUs": near(cpus(bobs) - cpus(bobs, used=True))})
    job = follow(draw, user["Jobs with the most idle CPUs"], str(WIDE.jobid))
    shows(job, {"State": "Running", "CPU efficiency": "25 %", "Peak memory": "32 GiB"})
    node = follow(draw, job["Nodes"], "cn002")
    assert node["Memory on each node"].latest() == {"cn002": 8 * GIB, "cn002 limit": 64 * GIB}
    there = {str(it.jobid) for it in RUNNING if "cn002" in it.nodes}
    assert {row["Job"] for row in node["All jobs on these nodes"].rows} == there


@pytest.mark.parametrize(
    ("title", "group"), [("Users", "user"), ("Accounts", "account"), ("Partitions", "partition")]
)
def test_usage_gives_the_hours_of_each_group(draw, title, group):
    held, used = Counter(), Counter()
    for job in JOBS:
        if not (job.is_condor and group == "partition"):
            seen_until = story.SILENT_SINCE if job is UNSEEN else NOW
            held[getattr(job, group)] += job.allocated(NOW) / HOUR
            used[getattr(job, group)] += job.allocated(seen_until) * job.busy / HOUR
    rows = draw(USAGE)[title].column(group.capitalize(), "CPU h allocated", "CPU h used")
    assert {name: (number(a), number(b)) for name, a, b in rows} == {
        name: (near(held[name]), near(used[name])) for name in held
    }


def test_usage_gives_the_totals_waits_and_outcomes(draw):
    page, batch = draw(USAGE), [it for it in JOBS if it.partition == "batch" and not it.is_condor]
    gpu_seconds = sum(len(job.gpus) * job.active(0, NOW) for job in JOBS)
    cpu_seconds = sum(job.allocated(NOW) for job in JOBS)
    shows(
        page,
        {
            "CPU hours allocated": near(cpu_seconds / HOUR),
            "GPU hours allocated": near(gpu_seconds / HOUR),
        },
    )
    waits = page["Waiting times"].row(Partition="batch")
    assert int(waits["Started"]) == len(batch)
    assert number(waits["Mean"]) == near(sum(job.wait for job in batch) / len(batch))
    outcomes = Counter(job.outcome.capitalize() for job in batch if job.end <= NOW)
    row = page["Outcomes"].row(Partition="batch")
    assert {outcome: int(row[outcome]) for outcome in outcomes} == outcomes


def test_job_shows_its_nodes_its_kill_and_its_gpus(draw):
    page = draw(WIDE_JOB)
    shows(page, {"Elapsed": near(3 * HOUR), "OOM kills": 1, "Coverage": "100 %"})
    assert sorted(page["Nodes"].column("Node", "CPU time")) == [
        (node, "12 hours") for node in WIDE.nodes
    ]
    assert page["Memory on each node"].marks == [["OOM kill on cn001", BEGINNING + WIDE.killed_at]]
    assert sorted(draw(GPU_JOB)["Utilisation of each GPU"].latest().values()) == [0, 0.7, 0.9]


def test_job_that_ended_before_the_time_range_is_found_and_a_click_zooms_to_it(draw):
    found = draw(ENDED_JOB)["Jobs with this id"]
    period = parse_qs(urlsplit(dict(found.links)[str(ENDED.jobid)]).query)
    start, end = (int(period[edge][0]) / 1000 - BEGINNING for edge in ("from", "to"))
    assert ENDED.start - HOUR / 2 < start <= ENDED.start
    assert ENDED.end <= end < ENDED.end + HOUR / 2
    page = follow(draw, found, str(ENDED.jobid))
    shows(page, {"State": "Ended", "Elapsed": "2 hours", "CPU efficiency": near(ENDED.busy)})


def test_one_id_on_two_schedds_is_never_added_up(draw):
    both = draw(TWIN_JOBS)
    assert set(both.headlines().values()) == {"Pick a job"}
    found = both["Jobs with this id"]
    daves = found.rows.index(found.row(User="dave"))
    shows(follow(draw, found, f"{TWINS[1].jobid}.0", daves), {"CPU efficiency": "25 %"})


def test_controller_shows_the_leak_and_a_healthy_daemon_does_not_flatten_it(draw):
    page, (_, _, size) = draw(CONTROLLER), story.daemons(NOW)["slurmctld"]
    growth = approx(story.LEAK_PER_HOUR, rel=0.1)
    shows(page, {"Largest daemon": size, "Growth in an hour": growth, "Restarts": 1})
    assert page["Daemons"].row(Daemon="slurmdbd")["Time left"].endswith("years")
    left = page["Time left"]
    assert list(left.latest()) == ["slurmctld head:10118"]
    assert max(left.lines[0][1]) < 10 * left.latest()["slurmctld head:10118"]
    assert ["slurmctld started on head:10118", BEGINNING + story.RESTART] in page["Memory"].marks
    rpcs = page["RPCs by type"].latest()
    assert rpcs["REQUEST_UPDATE_JOB"] == near(12)
    assert rpcs["QUERY_JOB_ADS submit1.example.org"] == near(0.5)


def test_data_quality_shows_the_zero_books_and_only_the_node_that_should_be_up(draw):
    page = draw(QUALITY)
    unmeasured = approx(cpus([UNSEEN]) / cpus(RUNNING), abs=0.01)
    shows(page, {"Exporters down": 1, "Memory audit OK": "100 %", "Unmeasured CPUs": unmeasured})
    exporters = page["Exporters"]
    assert exporters.row(State="Down") == exporters.rows[0]
    assert exporters.rows[0]["Node"] == story.SILENT_NODE
    worst = page["CPU time: measured and recorded"].column("Job", "Measured", "Recorded")[0]
    assert worst == (f"{TWINS[0].jobid}.0", "12 hours", "0 s")


@pytest.mark.parametrize(
    ("name", "address", "last_panel"),
    [
        ("overview", OVERVIEW, "Jobs that are idle now"),
        ("usage", USAGE, "Accounts"),
        ("controller", CONTROLLER, "Heap: live and lost"),
    ],
)
def test_picture_for_the_manual_is_small(draw, pytestconfig, name, address, last_panel):
    drawing, small = draw(address), io.BytesIO()
    whole = Image.open(io.BytesIO(drawing.png)).convert("RGB")
    top = whole.crop((0, 0, whole.width, drawing[last_panel].bottom + 7))
    top.quantize(128, Image.Quantize.FASTOCTREE).save(small, "png", optimize=True)
    assert len(small.getvalue()) < 80_000
    if os.environ.get("REWRITE_PICTURES"):
        (pytestconfig.rootpath / f"docs/{name}.png").write_bytes(small.getvalue())


def test_wrong_value_is_noticed(chromium, prometheus):
    overview = DASHBOARDS["rusage-overview"]
    (panel,) = (it for it in overview["panels"] if it["title"] == "Idle CPUs")
    (target,) = panel["targets"]
    wrong = {**panel, "targets": [{**target, "expr": f"1.05 * ({target['expr']})"}]}
    drawing = chromium.draw({**overview, "panels": [wrong]}, prometheus, BEGINNING + NOW)
    with pytest.raises(AssertionError):
        shows(drawing, {"Idle CPUs": overview_headlines()["Idle CPUs"]})
