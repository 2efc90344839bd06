"""What is concluded from a history whose truth is known."""

import math
import random
from dataclasses import replace

import pytest

from rusage_exporter.leak_report import markdown, page, summary
from rusage_exporter.leak_report.evidence import examine
from rusage_exporter.leak_report.intervals import refresh_samples
from rusage_exporter.leak_report.lives import Cause, Life
from tests.support.histories import DAY, HOUR, MIB, MINUTE, START, Plan, simulate

SHORT = Plan(length=2 * DAY, step=5 * MINUTE, onset=12 * HOUR)
RATE = SHORT.per_hour * SHORT.base / HOUR


def history(**changes):
    return simulate(replace(SHORT, **changes)).history


def report(found):
    blocks = summary.compose(examine(found), [], found.grid.end, mask_users=False)
    assert page.render(blocks).count("<svg") >= 1
    return markdown.render(blocks)


def names(ranking):
    return [match.name for match in ranking.suspects]


def assert_blames_nobody(text):
    assert "no suspect is named" in text.lower()
    assert "REQUEST_" not in text
    assert "mallory" not in text


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"restart_every": 6 * HOUR},
        {"restart_every": 6 * HOUR, "reconfigure": True},
        {"gaps": ((20 * HOUR, 24 * HOUR),)},
        {"queue_growth": 1},
    ],
    ids=str,
)
def test_a_leak_is_measured_and_matched(changes):
    truth = simulate(replace(SHORT, **changes))
    found = examine(truth.history)
    assert found.leak.start == pytest.approx(START + SHORT.onset, abs=2 * HOUR)
    assert found.leak.rate == pytest.approx(RATE, rel=0.2)
    assert found.seconds_left == pytest.approx((16 * SHORT.base - found.held) / RATE, rel=0.25)
    assert [truth.history.grid.time(life.indexes[0]) for life in found.lives[1:]] == truth.restarts
    assert (names(found.types), names(found.users)) == ([SHORT.culprit], [truth.user])
    assert found.types.suspects[0].bytes_per_call == pytest.approx(truth.bytes_per_call, rel=0.25)


def test_a_script_with_an_even_pace_is_matched_by_its_start():
    text = report(history(leak="script"))
    assert "The growth matches `REQUEST_UPDATE_JOB`" in text
    assert "there is no other evidence" in text


def test_types_that_move_together_are_both_named():
    found = history()
    found.calls_by_type["TWIN"] = [2 * calls for calls in found.calls_by_type[SHORT.culprit]]
    assert sorted(names(examine(found).types)) == [SHORT.culprit, "TWIN"]
    assert "cannot be told apart" in report(found)


@pytest.mark.parametrize("shape", ["steady", "load", "wandering", "bursts"])
def test_a_leak_that_is_tied_to_no_rpc_names_nobody(shape):
    text = report(history(leak=shape))
    assert "Memory leaks" in text
    assert "Nothing stands out" in text
    assert_blames_nobody(text)


@pytest.mark.parametrize(
    "changes", [{}, {"restart_every": 6 * HOUR}, {"queue_growth": 3}, {"swing": 0.9}], ids=str
)
def test_a_healthy_daemon_has_no_leak(changes):
    text = report(history(leak=None, **changes))
    assert "No leak shows in 2 days" in text
    assert_blames_nobody(text)


def test_a_noisy_count_of_a_growing_queue_makes_no_leak():
    found, rng = history(leak=None), random.Random(0)
    ramp = (100 * min(200, max(0, n - 150)) for n in range(found.grid.size))
    queue = [10_000 + jobs + 1000 * math.sin(n / 20) for n, jobs in enumerate(ramp)]
    found.held = [(500 * MIB + 25_600 * jobs) * rng.gauss(1, 0.002) for jobs in queue]
    found.jobs = [jobs + rng.gauss(0, 80) for jobs in queue]
    assert examine(found).leak is None


def test_a_few_mib_are_no_leak():
    assert examine(history(base=3 * MIB)).leak is None


def test_one_step_is_no_leak():
    found = history(leak=None)
    found.held[300:] = [held + 1024 * MIB for held in found.held[300:]]
    text = report(found)
    assert "No leak" in text
    assert "is not counted as a leak" in text


def test_the_share_that_jobs_explain():
    found = history(leak=None)
    found.jobs = [1000 + 10 * n + 500 * (n // 20 % 2) for n in range(found.grid.size)]
    found.held = [500 * MIB + 25_600 * jobs for jobs in found.jobs]
    assert "**Explained by jobs:** 100%" in report(found)
    found.held = [held + n * 3 * 256_000 for n, held in enumerate(found.held)]
    text = report(found)
    assert "**Explained by jobs:** 25%" in text
    assert "at 25 KiB a job" in text


def test_a_cured_leak_has_an_end_and_no_forecast():
    found = history(cured=30 * HOUR)
    assert examine(found).leak.end == pytest.approx(START + 30 * HOUR, abs=2 * HOUR)
    assert "**Time to exhaustion:** none" in report(found)


def test_an_onset_before_the_history_is_not_invented():
    assert "or earlier" in report(history(onset=0))


@pytest.mark.parametrize("samples", [1, 2, 3, 25])
def test_too_little_data(samples):
    text = report(history(onset=0, length=(samples - 1) * SHORT.step))
    assert "too little data" in text
    assert "Onset" not in text
    assert_blames_nobody(text)


def test_what_is_unknown_is_said_to_be():
    found = history()
    found.jobs, found.calls_by_type, found.calls_by_user, found.versions = None, {}, {}, {}
    found.limit = found.started = [None] * found.grid.size
    text = report(found)
    for fact in ("Time to exhaustion", "Restarts", "Version", "Explained by jobs"):
        assert f"**{fact}:** unknown" in text
    assert "too little data on RPCs" in text
    assert_blames_nobody(text)


def test_versions_through_an_upgrade_and_a_rollback():
    found = history()
    size = found.grid.size
    found.versions = {
        "25.11.4": [1 if n <= 72 or n >= 500 else None for n in range(size)],
        "26.05.2": [1 if 72 <= n <= 500 else None for n in range(size)],
    }
    assert [(v.name, v.first_seen - START) for v in examine(found).versions] == [
        ("25.11.4", 0),
        ("26.05.2", 6 * HOUR),
        ("25.11.4", 500 * SHORT.step),
    ]
    assert "`26.05.2`, changed from `25.11.4` at 2026-01-05 06:00 UTC" in report(found)


@pytest.mark.parametrize(("fill", "causes"), [(0.2, []), (0.1, [Cause.RESET])])
def test_a_small_fall_is_a_reset_only_if_the_rpc_table_was_cleared(fill, causes):
    found = history(leak=None)
    found.held[300:] = [0.88 * held for held in found.held[300:]]
    found.table_fill = [0.2] * 300 + [fill] * (found.grid.size - 300)
    assert [life.cause for life in examine(found).lives[1:]] == causes


def test_a_clock_that_moves_the_start_time_is_no_restart():
    found = history()
    found.started = [start + n % 2 for n, start in enumerate(found.started)]
    assert len(examine(found).lives) == 1


@pytest.mark.parametrize("steps_per_scrape", [1, 3])
def test_the_pace_of_polls_is_seen_on_a_grid_finer_than_the_scrapes(steps_per_scrape):
    scrapes = range(0, 120, steps_per_scrape)
    counter = [n // (4 * steps_per_scrape) if n in scrapes else None for n in range(120)]
    assert refresh_samples([Life(None, None, list(scrapes), [])], [counter]) == 4
