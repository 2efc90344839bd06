"""`jobs` and `report` on stored runs."""

import random
import re
from html.parser import HTMLParser

import pytest

from rusage_exporter.controller import lookup
from rusage_exporter.controller.listing import pages, scan
from rusage_exporter.controller.listing.sums import COUNTS
from rusage_exporter.controller.totals.job import Job
from rusage_exporter.resources import JobKey
from tests.support.exporters import get
from tests.support.machine import GIB
from tests.support.stored_runs import stored

HOUR, DAY = 3600, 86400
# Midnight in Berlin.
YEAR, NOVEMBER, DECEMBER = 1672527600, 1698793200, 1701385200
MONTH = "--month=2023-11"
MEMORY = {
    "allocated_memory_bytes": 8 * GIB,
    "memory_used_peak_bytes": 2 * GIB,
    "saw_all_memory": 1,
    "allocated_memory_byte_seconds_total": 8 * GIB * 10 * HOUR,
    "memory_used_byte_seconds_total": GIB * 10 * HOUR,
}
GPU = {
    "allocated_gpus": 2,
    "allocated_gpu_seconds_total": 20 * HOUR,
    "measured_allocated_gpu_seconds_total": 10 * HOUR,
    "busy_gpu_seconds_total": 9 * HOUR,
    "gpu_utilization_mean_ratio": 0.9,
    "gpu_polls": 600,
    "gpu_blind_polls": 0,
}
RUNS = [
    stored(1, NOVEMBER - 30 * HOUR, NOVEMBER + 10 * HOUR, 4, 1.0, time_limit=80 * HOUR),
    stored(2, NOVEMBER + DAY, NOVEMBER + DAY + 10 * HOUR, 8, 0.1, user="bob", **MEMORY, **GPU),
    stored(3, NOVEMBER + 2 * DAY, NOVEMBER + 3 * DAY, 1, None, user="carol", outcome="TIMEOUT"),
    stored(4, DECEMBER - DAY, DECEMBER + 9 * DAY, outcome="FAILED, exit code 3"),
    stored(5, DECEMBER, DECEMBER + HOUR),
]


@pytest.fixture
def small_pages(monkeypatch):
    monkeypatch.setattr(scan, "SLICE", 7)
    monkeypatch.setattr(pages, "PAGE_ROWS", 20)
    monkeypatch.setattr(pages, "PAGE_SLICES", 5)


def test_the_tables(history):
    ask = history(RUNS)
    assert ask.text("jobs", MONTH) == JOBS_TABLE
    assert ask.text("report", MONTH) == REPORT_TABLE


def test_jobs_with_one_id_are_told_apart_in_any_width(history):
    ask = history([*RUNS, {**RUNS[0], "scheduler": "xce"}])
    assert set(re.findall(r"(?m)^1  +(\w+)", ask.text("jobs", MONTH))) == {"xce", "slurm"}


def test_a_run_that_is_open_again_is_not_read_from_the_store(history):
    ask = history(RUNS)
    ledger = ask.controller.exporter._collectors.jobs._totals.ledger
    key = JobKey("slurm", "2", "")
    [run] = ledger.settled_runs(key)
    ledger.reopen(run)
    ledger.jobs[key] = Job(key)
    ledger.jobs[key].runs.append(run)
    assert ask.text("jobs", MONTH) == JOBS_TABLE


@pytest.mark.parametrize(
    ("began_at", "forgotten_until", "is_whole"),
    [
        (NOVEMBER - HOUR - 10, 0, True),
        (NOVEMBER - HOUR + 10, 0, False),
        (YEAR, NOVEMBER - 2 * HOUR, True),
        (YEAR, NOVEMBER - HOUR - 10, False),
    ],
)
def test_no_advice_for_an_array_that_may_have_lost_its_neediest_task(
    history, began_at, forgotten_until, is_whole
):
    tasks = [stored(n, NOVEMBER, DECEMBER, array_id=f"7_{n}", wait=HOUR) for n in (8, 9)]
    ask = history(tasks, began_at=began_at)
    ask.controller.exporter._collectors.jobs._totals.ledger.forgotten_until = forgotten_until
    text = ask.text("job", "7")
    assert ("1 CPU in all" in text) == ("before history begins" not in text) == is_whole
    if not forgotten_until:
        assert ask.json("jobs", "--array=7")["is_complete"] == is_whole


def test_another_schedds_jobs_do_not_hide_that_a_cluster_was_cut(history, monkeypatch):
    monkeypatch.setattr(lookup, "MAX_TASKS", 3)
    ask = history(
        stored(f"7.{n}", NOVEMBER, DECEMBER, scheduler="htcondor", schedd=schedd)
        for n in range(3)
        for schedd in "ab"
    )
    assert "too many" in ask.text("job", "7", "--htcondor.schedd=a")


def test_failures_are_unknown_where_no_outcome_is_known(history):
    ask = history([RUNS[0], {**RUNS[1], "outcome": None}])
    names = ("unsuccessful_jobs", "completed_jobs", "unknown_jobs")
    found = {row["user"]: [row[name] for name in names] for row in ask.csv("report", MONTH)}
    assert found == {"alice": ["0", "1", "0"], "bob": ["", "", "1"]}
    assert "FAILED" not in ask.text("report", MONTH, "--user=bob")


def test_csv_is_in_base_units_and_unknown_is_empty(history):
    ask = history(RUNS)
    groups = {row["user"]: row for row in ask.csv("report", MONTH)}
    names = ("jobs", "cpu_seconds", "allocated_cpu_seconds", "cpu_efficiency_ratio")
    names += ("unused_cpu_seconds", "unmeasured_cpu_ratio", "busy_gpu_seconds")
    assert {user: [row[name] for name in names] for user, row in groups.items()} == {
        "alice": ["2", "187200", "230400", "0.8125", "43200", "0", ""],
        "bob": ["1", "28800", "288000", "0.1", "259200", "0", "32400"],
        "carol": ["1", "", "86400", "", "", "1", ""],
    }
    first = ask.csv("jobs", MONTH)[0]
    names = ("jobid", "cpu_seconds", "period_share_ratio", "memory_used_peak_bytes")
    assert [first[name] for name in names] == ["1", "576000", "0.25", ""]
    assert "CET (+0100)" in ask.run("jobs", MONTH, "--format=csv")[2]


def test_usage_without_an_allocation_does_not_lift_efficiency(history):
    unsized = dict.fromkeys(("allocated_cpu_seconds_total", "measured_allocated_cpu_seconds_total"))
    ask = history([RUNS[1], stored(9, NOVEMBER, NOVEMBER + DAY, 50, **unsized)])
    assert ask.json("report", MONTH)["total"]["cpu_efficiency_ratio"] == 0.1


@pytest.mark.usefixtures("small_pages")
def test_twelve_months_add_up_to_the_year(history):
    dice, runs = random.Random(1), []
    for number in range(400):
        start = dice.choice([NOVEMBER, DECEMBER - HOUR, YEAR + dice.randrange(-40, 400) * DAY + 77])
        end = start + dice.choice([0, 60, HOUR, 6 * HOUR, 6 * HOUR + 1, 3 * DAY, 90 * DAY])
        runs.append(stored(number, start, end, 3, dice.random(), user=dice.choice("abc")))
    ask = history(runs)
    for chosen, users in (((), "abc"), (("--user=a,b",), "ab")):
        year = ("--since=2023-01-01", "--until=2024-01-01", *chosen)
        whole = ask.json("report", *year)["total"]
        months = [ask.json("report", f"--month=2023-{n}", *chosen)["total"] for n in range(1, 13)]
        for name in ("cpu_seconds", "allocated_cpu_seconds", "completed_jobs"):
            assert sum(it.get(name, 0) for it in months) == pytest.approx(whole[name])
        seconds = (
            min(it["end_time"], YEAR + 365 * DAY) - max(it["start_time"], YEAR)
            for it in runs
            if it["user"] in users
        )
        assert whole["allocated_cpu_seconds"] == pytest.approx(3 * sum(max(0, s) for s in seconds))
        listed = ask.json("jobs", *year)
        assert listed["total"] == pytest.approx(whole)
        assert len({row["jobid"] for row in listed["rows"]}) == whole["jobs"] > 100


def test_filters_and_orders(history):
    tasks = [stored(20 + n, NOVEMBER, NOVEMBER + n, array_id=f"7_{n}") for n in (10, 9)]
    others = [
        stored(jobid, NOVEMBER, NOVEMBER + 9, scheduler=name, partition=None, outcome=outcome)
        for jobid, name, outcome in (
            ("7.0", "htcondor", "completed, exit code 10"),
            ("70.0", "htcondor", "completed, exit code 0"),
            ("7[1]", "pbs", None),
        )
    ]
    ask = history([*RUNS, *tasks, *others])
    for spelling in ("7", "7_9", "7_[1-10]", "7.0", "7[].server"):
        assert sorted(ask.ids(f"--array={spelling}")) == ["29", "30", "7.0", "7[1]"]
    assert ask.json("report", "--array=7")["is_complete"]
    assert "History begins" in ask.text("jobs", "--array=8")
    assert ask.ids("--array=7", "--scheduler=slurm") == ["29", "30"]
    assert ask.ids(MONTH, "--state=F,timeout") == ["7.0", "3", "4"]
    assert ask.ids(MONTH, "--state=unknown") == ["7[1]"]
    assert ask.ids(MONTH, "--user=carol", "--user=bob", "--partition=batch") == ["2", "3"]
    assert ask.ids(MONTH, "--account=other") == []
    by_efficiency = ask.ids(MONTH, "--sort=cpu-eff")
    assert (by_efficiency[0], by_efficiency[-2:]) == ("2", ["1", "3"])
    assert ask.ids(MONTH, "--sort=cpu_efficiency_ratio", "--reverse")[::8] == ["1", "3"]
    assert "UNUSED CPU" in ask.text("jobs", MONTH, "--sort=unused_cpu")
    assert ask.csv("report", MONTH, "--sort=unused_cpu")[0]["user"] == "bob"
    groups = ask.csv("report", MONTH, "--by=partition,user", "--user=alice")
    assert [(it["partition"], it["jobs"]) for it in groups] == [("batch", "4"), ("", "3")]


def test_a_period_that_history_does_not_reach_never_reads_as_zero(history):
    ask = history(RUNS[1:], began_at=NOVEMBER + HOUR)
    said = "History begins at 2023-11-01 01:00 CET"
    for command in ("jobs", "report"):
        for kind in ("table", "csv", "json"):
            assert said in ask.refusal(command, "--month=2023-10", f"--format={kind}")
            assert said in "".join(ask.run(command, MONTH, f"--format={kind}")[1:])
        assert not ask.json(command, MONTH)["is_complete"]
        assert ask.json(command, "--month=2023-12")["is_complete"]
    assert said in ask.text("report", MONTH, "--format=html")


def test_deleted_runs_move_the_start_of_history(history):
    ask = history(RUNS, "--state.retention=1d")
    assert "History begins at 2023-12-10" in ask.refusal("report", MONTH)


def test_hidden_users(history):
    ask = history(RUNS, "--hide-users")
    for asked in ("jobs --user=bob", "jobs --sort=user", "report", "report --by=account,user"):
        assert "hides users" in ask.refusal(*asked.split(), MONTH)
    assert get(ask.address, "/api/v1/report?by=account&user=bob").status_code == 400
    body = get(ask.address, "/api/v1/runs").text
    assert "physics" in body
    assert not re.search("alice|bob|carol", body)
    assert ask.csv("report", "--by=account", MONTH)[0]["jobs"] == "4"


def test_listing_can_be_turned_off(history):
    ask = history(RUNS, "--web.disable-listing")
    for command in ("jobs", "report"):
        assert "turned off by --web.disable-listing" in ask.refusal(command)
    assert "alice" in ask.text("job", "1")


HOSTILE = [
    "=1+1",
    " @A1",
    "a;=1",
    "\x1b[2J\nx",
    "<script>x</script>",
    '"><i>',
    "名" * 60,
    "\u202ex",
]


def test_names_stay_text(history, monkeypatch):
    ask = history([stored(it, NOVEMBER, DECEMBER, user=it, account=it) for it in HOSTILE])
    for command in (["jobs"], ["report", "--by=user,account"]):
        cells = {row["account"] for row in ask.csv(*command, MONTH)}
        assert {"'=1+1", "' @A1", "a;'=1", r"\x1b[2J\nx"} < cells
        assert {row["account"] for row in ask.json(*command, MONTH)["rows"]} == set(HOSTILE)
        assert ask.text(*command, MONTH).replace("\n", "").isprintable()
    for width in (60, 80, 132):
        monkeypatch.setenv("COLUMNS", str(width))
        lines = ask.text("report", MONTH).splitlines()
        assert max(len(line) + line.count("名") for line in lines) <= width

    tags, texts, parser = [], [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.handle_data = texts.append
    parser.feed(ask.text("report", MONTH, "--format=html", f"--user={','.join(HOSTILE[4:7])}"))
    assert set(HOSTILE[4:7]) < set(texts)
    assert not [tag for tag, given in tags if tag == "script" or {"src", "href"} & set(given)]
    assert all(given for tag, given in tags if tag == "i")


def test_the_plot_has_each_days_share(history):
    page = history(RUNS).text("report", MONTH, "--format=html")
    assert "<title>Nov 01: 40.0 h used</title>" in page
    assert "<title>Nov 03: 24.0 h not measured</title>" in page
    assert "<title>Nov 30: 12.0 h used, 12.0 h allocated and unused</title>" in page
    assert "<title>Nov 02: 9.00 h used, 1.00 h allocated and unused, 10.0 h not measured" in page


def test_a_damaged_cell_is_unknown(history):
    ask = history([stored(1, NOVEMBER, DECEMBER, allocated_cpus="x", user=b"\xff", wait=9e999)])
    [row] = ask.json("jobs", MONTH)["rows"]
    assert row.keys().isdisjoint(("allocated_cpus", "user", "wait_seconds"))
    assert ask.json("report", MONTH)["rows"][0][COUNTS[0]] == 1


@pytest.mark.usefixtures("small_pages")
def test_the_route_is_paged_and_bounded(history, monkeypatch):
    monkeypatch.setattr(pages, "MAX_UNFINISHED", 2)
    ask = history([stored(n, NOVEMBER, NOVEMBER + n + 1) for n in range(100)])
    first, second, _ = (get(ask.address, "/api/v1/runs").json() for _ in range(3))
    assert len(first["rows"]) == 21
    assert "expired" in get(ask.address, f"/api/v1/runs?next={first['next']}").text
    assert get(ask.address, f"/api/v1/runs?next={second['next']}").json()["rows"][0]["jobid"]
    # A page ends though nothing matches.
    nothing = get(ask.address, "/api/v1/runs?account=other").json()
    assert (nothing["rows"], "next" in nothing) == ([], True)
    for bad in ("since=nan", "since=5&until=5", "state=odd", "by=user", "usr=bob", "user=%00"):
        assert get(ask.address, f"/api/v1/runs?{bad}").status_code == 400


JOBS_TABLE = """\
Runs from 2023-11-01 00:00 CET (+0100) to 2023-12-01 00:00 CET (+0100)

                                                       CPU  MEM  GPU  TIME
JOB  USER   STATE        ELAPSED  CPUS  MEMORY  GPUS   EFF  EFF  EFF   EFF
1    alice  completed   40:00:00     4       -     -  100%    -    -   50%
2    bob    completed   10:00:00     8   8 GiB     2   10%  25%  90%     -
3    carol  timeout     24:00:00     1       -     -     -    -    -     -
4    alice  failed     240:00:00     1       -     -   50%    -    -     -

4 runs: 1 ran on after the period, 2 completed, 1 out of time. No node measured
1 of them.
CPU hours: 168 allocated, 60.0 used, efficiency 42%, 14% not measured.
GPU hours: 20.0 allocated, 9.00 used, efficiency 90%, 50% not measured.
Memory GiB hours, where measured: 80.0 allocated, 10.0 used, efficiency 12%.
The period's edges cut 2 runs. A row shows the whole run, and these sums only
its share.
"""
REPORT_TABLE = """\
Usage by user from 2023-11-01 00:00 CET (+0100) to 2023-12-01 00:00 CET (+0100)

                     CPU-H  CPU-H   CPU-H  CPU     CPU  MEM  GPU-H  GPU     GPU
USER   JOBS  FAILED  ALLOC   USED  UNUSED  EFF  UNMEAS  EFF  ALLOC  EFF  UNMEAS
bob       1       0   80.0   8.00    72.0  10%      0%  12%   20.0  90%     50%
alice     2       0   64.0   52.0    12.0  81%      0%    -      -    -       -
carol     1       1   24.0      -       -    -    100%    -      -    -       -

4 runs: 1 ran on after the period, 2 completed, 1 out of time. No node measured
1 of them.
CPU hours: 168 allocated, 60.0 used, efficiency 42%, 14% not measured.
GPU hours: 20.0 allocated, 9.00 used, efficiency 90%, 50% not measured.
Memory GiB hours, where measured: 80.0 allocated, 10.0 used, efficiency 12%.
"""
