"""Which histories of lost bytes page, which make a ticket, and which stay quiet."""

import json
import subprocess

import pytest
import yaml

from rusage_exporter import bundle
from tests.support.machine import MIB

RULE_FILES = [bundle.root() / f"alerts/daemon-{name}.rules.yml" for name in ("heap", "memory")]
PAGE, TICKET = "RusageDaemonMemoryLeak", "RusageDaemonMemoryLeakSuspected"
LABELS = '{instance="ctl", scheduler="slurm", daemon="slurmctld"}'
LONG_AGO = -10_000


def steady(mib_an_hour, begin=0, end=10_000):
    def lost(born, now):
        return max(0, min(now, end) - max(born, begin)) * mib_an_hour * MIB / 60

    return lost


def scans(lost, minutes, *, first=0, every=15, restarts=(), missed=()):
    """`lost` gives the bytes of a life, from the minute of its start and that of the scan."""
    columns = {"start_time_seconds": [], "heap_lost_bytes": [], "heap_scan_timestamp_seconds": []}
    for now in range(minutes + 1):
        born = max((at for at in restarts if at <= now), default=LONG_AGO)
        scanned = now - (now - first) % every
        is_known = scanned >= max(born, 0)
        columns["start_time_seconds"].append(born * 60)
        columns["heap_lost_bytes"].append(round(lost(born, scanned)) if is_known else "stale")
        columns["heap_scan_timestamp_seconds"].append(scanned * 60 + 1 if is_known else "stale")
        if now in missed:
            for values in columns.values():
                values[-1] = "stale"
    return [
        {"series": f"rusage_daemon_{name}{LABELS}", "values": " ".join(map(str, values))}
        for name, values in columns.items()
    ]


def fired(alert, by, expected=True):
    samples = [{"labels": "{}", "value": 1}] if expected else []
    expression = f'count(count_over_time(ALERTS{{alertname="{alert}"}}[1d]))'
    return {"expr": expression, "eval_time": f"{by}m", "exp_samples": samples}


def holds(expression, at):
    samples = [{"labels": "{}", "value": 1}]
    return {"expr": f"count({expression})", "eval_time": f"{at}m", "exp_samples": samples}


@pytest.fixture
def check(tmp_path):
    def run(series, *checks, interval="1m"):
        groups = [g["name"] for p in RULE_FILES for g in yaml.safe_load(p.read_text())["groups"]]
        test = {
            "rule_files": [str(path) for path in RULE_FILES],
            "evaluation_interval": interval,
            "group_eval_order": groups,
            "tests": [{"interval": "1m", "input_series": series, "promql_expr_test": checks}],
        }
        (path := tmp_path / "test.yml").write_text(json.dumps(test))
        done = subprocess.run(["promtool", "test", "rules", path], capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr

    return run


@pytest.mark.parametrize("restart", [None, 20, 29, 44])
@pytest.mark.parametrize("begin", [1, 7, 14])
def test_fast_leak_pages_within_an_hour_despite_a_restart(check, begin, restart):
    series = scans(steady(14, begin), 75, restarts=[restart] if restart else [])
    check(series, fired(PAGE, by=30, expected=False), fired(PAGE, by=begin + 60))


@pytest.mark.parametrize("interval", ["1m", "5m"])
@pytest.mark.parametrize(("rate", "pages"), [(0.5, False), (1.9, False), (2.1, True), (500, True)])
def test_rate_decides_between_ticket_and_page(check, rate, pages, interval):
    near = f"abs(daemon:rusage_heap_lost_bytes_per_hour:rising / {rate * MIB} - 1) < 0.01"
    checks = fired(TICKET, by=150), fired(PAGE, by=480, expected=pages), holds(near, at=480)
    check(scans(steady(rate), 480), *checks, interval=interval)


@pytest.mark.parametrize("every", [20, 30, 120])
def test_frequent_restarts_hide_nothing(check, every):
    check(scans(steady(6), 120, first=3, restarts=range(0, 120, every)), fired(PAGE, by=75))


@pytest.mark.parametrize("then", [{"restarts": [20, 35]}, {"restarts": [20], "missed": [35]}])
def test_a_gap_after_the_first_scan_of_a_life_does_not_undo_the_loss(check, then):
    check(scans(steady(14, begin=-5000), 60, **then), fired(PAGE, by=60))


def test_lives_that_each_lose_little_add_up(check):
    series = scans(steady(0.3), 360, restarts=range(0, 360, 61))
    check(series, fired(TICKET, by=180, expected=False), fired(TICKET, by=360))


def test_leak_in_hourly_bursts_pages(check):
    check(scans(lambda _, now: now // 60 * 10 * MIB, 200), fired(PAGE, by=200))


def test_page_ends_some_hours_after_the_leak(check):
    series = scans(steady(14, end=120), 660)
    check(series, holds(f'ALERTS{{alertname="{PAGE}"}}', at=300), holds("absent(ALERTS)", at=660))


QUIET = {
    "a few bytes come and go": (lambda _, now: now * 7 % 200, {}),
    "megabytes come and go": (lambda _, now: now // 15 % 2 * 3 * MIB, {}),
    "an old loss is seen for the first time": (lambda *_: 500 * MIB, {"first": 7}),
    "one mishap": (lambda _, now: (now > 100) * 50 * MIB + now * 7 % 200, {}),
    "one mishap across a scan": (steady(300, begin=100, end=110), {}),
    "one mishap across a scan, and a little more hours later": (
        lambda born, now: steady(300, begin=100, end=110)(born, now) + (now > 200) * 3 * 4064,
        {},
    ),
    "one mishap, scanned each minute": (steady(300, begin=100, end=102), {"every": 1}),
    "a fixed loss at each start": (lambda *_: 2 * MIB, {"restarts": range(10, 480, 20)}),
    "nearly the same loss at each start": (
        lambda born, _: 2 * MIB + born % 3 * 12_000,
        {"restarts": range(10, 480, 20)},
    ),
    "less than a mebibyte in all": (steady(0.12), {}),
}


@pytest.mark.parametrize("name", QUIET)
def test_quiet(check, name):
    lost, options = QUIET[name]
    nothing = fired(PAGE, by=480, expected=False), fired(TICKET, by=480, expected=False)
    check(scans(lost, 480, **options), *nothing)
