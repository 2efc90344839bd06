"""Ids, dates and durations as people type them. Local time is Berlin's."""

from datetime import datetime

import pytest

from rusage_exporter.cli.main import main
from rusage_exporter.usage_report import steps, typed


def at(text):
    return datetime.fromisoformat(text).timestamp()


NOW = at("2024-01-15T12:00+01:00")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        *((it, "2024-01-08T12:00+01:00") for it in ("7d", "1w", "7 days ago", "now-7days", "7D")),
        *((it, "2024-01-15T10:30+01:00") for it in ("1.5h", "1h30m", "90 min", "1:30:00")),
        *((it, "2023-07-01T00:00+02:00") for it in ("2023-07-01", "2023/7/1", "2023-07")),
        ("2023-07-01 8:05", "2023-07-01T08:05+02:00"),
        ("2023-07-01T08:05:09.5Z", "2023-07-01T08:05:09+00:00"),
        ("2023-07-01T08:05:09-0330", "2023-07-01T08:05:09-03:30"),
        ("Yesterday", "2024-01-14T00:00+01:00"),
        ("1700000000", "2023-11-14T22:13:20+00:00"),
        ("999y", "1970-01-01T00:00+00:00"),
    ],
)
def test_moments(text, expected):
    assert typed.moment(text, NOW) == at(expected)


@pytest.mark.parametrize("text", ["2023-12", "last", "December", "dec 2023"])
def test_months(text):
    assert typed.month(text, NOW) == (at("2023-12-01T00:00+01:00"), at("2024-01-01T00:00+01:00"))


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--since=7", "--since '7': expected a time such as 7d"),
        ("--since=11/01/2023", "expected a time such as"),
        ("--since=3M", "months differ in length"),
        ("--since=2023-02-30", "day"),
        ("--since=2023-02-00", "day"),
        ("--month=2023-13", "month must be in 1..12"),
        ("--month=2999-01", "has not begun"),
        ("--month=2023-11 --since=7d", "either --month"),
        ("--since=2023-11-01 --until=2023-11-01", "a date means the start of that day"),
        ("--idle=30", "with its unit"),
        ("--array=x", "expected an array's id"),
        ("--state=pending", "only jobs that have started"),
        ("--state=odd", "completed, failed"),
        ("--user=", "expected a name"),
        ("--sort=colour", "cpu_efficiency_ratio"),
    ],
)
@pytest.mark.parametrize("command", ["jobs", "report"])
def test_refusals_give_the_cause(command, flags, cause, capsys):
    assert main([command, *flags.split()]) == 2
    assert cause in capsys.readouterr().err


def test_a_plots_days_follow_the_local_clock():
    unit, days = steps.cut(at("2023-10-28T12:00+02:00"), at("2023-10-31T00:00+01:00"))
    assert unit == "day"
    lengths = [(it.label, (it.until - it.since) / 3600) for it in days]
    assert lengths == [("Oct 28", 12), ("Oct 29", 25), ("Oct 30", 24)]
