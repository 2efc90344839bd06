"""A file of format 1 becomes one of format 2, whole or not at all."""

import contextlib
import errno
import json
import os
import signal
import sqlite3
import subprocess
import sys
import time

import pytest

from rusage_exporter.controller.history import tables
from rusage_exporter.controller.history.store import FILE_NAME, Store
from rusage_exporter.controller.totals.ledger import Ledger
from tests.support import upgrade_story as story
from tests.support.cluster import KEY
from tests.support.exporters import summary
from tests.support.machine import FIXTURES
from tests.support.state_files import StoryExporter, assert_has, execute, from_fixture, room_for

# What the last release said of the file: as it was stored, and as it went on through the story.
OLD = json.loads((FIXTURES / "state-format-1-busy.json").read_text())
USED, ALLOCATED = "cpu_seconds_total", "allocated_cpu_seconds_total"
MEASURED = f"measured_{ALLOCATED}"
SETTLED_FILES = [FILE_NAME, f"{FILE_NAME}-journal"]


@pytest.fixture
def old_file(tmp_path):
    return from_fixture("state-format-1-busy.sql", tmp_path / "state")


@pytest.fixture
def exporter(old_file, monkeypatch):
    with contextlib.closing(StoryExporter(old_file.parent, monkeypatch)) as found:
        yield found


def valid(value):
    """The last release let names through that are not UTF-8. Nodes now escape them."""
    return json.loads(
        json.dumps(value, ensure_ascii=False)
        .replace("\udcff", r"\\udcff")
        .replace("\udce9", r"\\udce9")
    )


def old_counters(name):
    return {tuple(series): value for *series, value in valid(OLD[name])}


def assert_whole(exporter, but=()):
    assert exporter.counters() == old_counters("counters")
    answers = exporter.answers()
    assert sorted(answers) == sorted(
        valid(j["jobid"]) for j in OLD["stored"] if j["jobid"] not in but
    )
    for job in OLD["stored"]:
        # Nothing was heard of job 3 for hours, and a run that settles so is given an end.
        changed = ("/state", "/unseen_seconds") if job["jobid"] == "3" else ()
        if job["jobid"] not in but:
            assert_has(answers[valid(job["jobid"])], valid(job), but=changed)


def test_every_key_and_counter_survives(exporter, old_file):
    exporter.attach()
    assert_whole(exporter)
    assert (exporter.answers()["3"]["state"], exporter.answers()["3"]["incomplete"]) == (
        "ended",
        True,
    )
    exporter.save()
    exporter.restart()
    assert_whole(exporter)
    assert not exporter.errors
    assert sorted(os.listdir(old_file.parent)) == SETTLED_FILES


def test_run_before_a_requeue_keeps_its_usage_and_takes_no_record(exporter):
    exporter.attach()
    (earlier,) = exporter.answers()["13"]["earlier_runs"]
    assert earlier["totals"]["cpu_seconds_total"] == pytest.approx(385 * 3.141593)
    exporter.poll(story.AFTER[0], accounting=True)
    (earlier,) = exporter.answers()["13"]["earlier_runs"]
    assert ("account" in earlier, ALLOCATED in earlier["totals"]) == (False, False)


def test_reports_lines_survive(exporter):
    exporter.attach()
    (run,) = (run for run in exporter.ledger.runs if run.key.jobid == "30")
    assert run.audit.lines == {"d": [1759.29208, None], "node": [0, 2**30]}


def test_first_poll_shows_what_the_last_release_would_have(exporter):
    exporter.poll(story.AFTER[0])
    answers = exporter.answers()
    # A restart leaves a gap in the samples, and these polls are not audited.
    sampled = ("_mean_bytes", "_mean_ratio", "_duration_seconds")
    for job in OLD["after_one_poll"]:
        if job["jobid"] in ("19", "30"):
            job = {key: it for key, it in job.items() if key not in ("accounted", "verdicts")}
        assert_has(answers[valid(job["jobid"])], valid(job), but=sampled)


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize("accounting", [False, True])
@pytest.mark.parametrize("outage", [0, 3])
def test_later_polls_count_nothing_twice_and_lose_nothing(exporter, restarts, accounting, outage):
    for at in story.AFTER[outage:]:
        exporter.poll(at, accounting=accounting)
        if restarts:
            exporter.restart()
    found, expected = exporter.counters(), old_counters("counters_at_the_end")
    # A cgroup ends 1/8 s before its job. The accounting adds that to job 17, on its 4 CPUs, and
    # without it job 19 lacks as much, having left the listing during the outage.
    for group in (("user", "erin"), ("account", "erin-lab"), ("partition", "batch")):
        expected[("slurm", *group, ALLOCATED)] += 0.5 if accounting else -0.5 if outage else 0
    assert {key: found[key] for key in expected} == pytest.approx(expected, abs=1e-3)
    assert not exporter.errors


def test_new_counters_begin_at_the_migration(exporter):
    exporter.poll(story.AFTER[0], accounting=True)
    found, before = exporter.counters(), old_counters("counters")
    for *group, name in before:
        if name == ALLOCATED:
            gain = found[(*group, ALLOCATED)] - before[(*group, ALLOCATED)]
            assert found.get((*group, MEASURED), 0) == pytest.approx(gain, abs=1), group
    assert found["slurm", "user", "alice", MEASURED] == 4 * 60
    assert found["slurm", "user", "dave", "allocated_gpu_seconds_total"] == 4 * 60


def test_first_fixture_opens_whole(tmp_path):
    """The fixture is what format 1 first wrote. It is never rewritten."""
    from_fixture("state-format-1.sql", tmp_path)
    with contextlib.closing(Store(str(tmp_path))) as store:
        ledger = store.attach(Ledger())
    (run,), groups = ledger.runs, ledger.groups.groups
    assert groups["slurm", "account", "physics"].counters[:2] == [460, 960]
    assert (run.key, run.cpu, run.peak_memory) == (KEY, 460, 500)
    assert (run.peak_cpus.value, run.peak_cpus.duration) == (340 / 60, 60)
    assert (run.means[0].value, run.means[0].seconds) == (350, 60)
    assert (run.allocation.confirmed_at, run.credited[:2]) == (1_700_000_120, (460, 960))
    shown = summary([run])
    assert (shown["account"], shown["accounted"]) == ("physics", {"cpu_seconds": 455})
    assert shown["totals"]["oom_kills_total"] == 1
    assert [(n["node"], n["cpu_seconds"]) for n in shown["nodes"]] == [("a", 400), ("b", 60)]


def test_end_in_the_future_is_not_taken_for_the_last_poll(exporter, old_file):
    """The last release gave a job that was being requeued the end of its time limit."""
    execute(old_file, "UPDATE jobs SET updated = updated + 7 * 86400 WHERE jobid = '11'")
    exporter.attach()
    assert exporter.ledger.began_at == story.T0 + story.BEFORE[-1]


def test_cgroup_that_was_counted_under_two_host_names_migrates(exporter, old_file):
    twice = "json_insert(record, '$.shares[#]', json_extract(record, '$.shares[0]'))"
    execute(old_file, f"UPDATE jobs SET record = {twice} WHERE jobid = '1'")
    exporter.attach()
    assert (len(exporter.answers()["1"]["nodes"]), exporter.errors) == (2, {})


@pytest.mark.parametrize(
    "change",
    [
        "record = '{}'",
        "record = '[1'",
        "record = x'ff00'",
        "record = json_set(record, '$.run.peak_memory', 'much')",
        "record = json_set(record, '$.listed.user', json('[1]'))",
        "record = json_set(record, '$.audit.verdicts', 7)",
        "record = json_set(record, '$.audit.lines', json('{\"a\": 1}'))",
        "updated = 'never'",
    ],
)
def test_bad_row_costs_that_row_and_the_old_file_is_kept(exporter, old_file, change):
    execute(old_file, f"UPDATE jobs SET {change} WHERE jobid IN ('1', '10')")
    before = old_file.read_bytes()
    exporter.attach()
    exporter.save()
    assert set(exporter.errors) == {"malformed"}
    assert old_file.with_name(f"{FILE_NAME}.format-1").read_bytes() == before
    exporter.restart()
    assert_whole(exporter, but=("1", "10"))
    # Its node still has job 10, with all that it has ever used.
    for at in story.AFTER[:2]:
        exporter.poll(at)
    alice = ("slurm", "user", "alice", USED)
    assert exporter.counters()[alice] - old_counters("counters")[alice] == pytest.approx(
        60 * 3.141593
    )


@pytest.mark.parametrize(
    "row", ["'[1', 1", "'[\"a\"]', 1", "'7', 1", '\'["a", "user", "b", "c"]\', \'x\'']
)
def test_bad_counter_costs_that_counter(exporter, old_file, row):
    execute(old_file, f"INSERT INTO counters VALUES ({row})")
    exporter.attach()
    assert set(exporter.errors) == {"malformed"}
    assert_whole(exporter)


def test_file_that_sqlite_cannot_read_is_set_aside_as_it_is(exporter, old_file):
    damaged = old_file.read_bytes()[:8192].ljust(old_file.stat().st_size, b"\xff")
    old_file.write_bytes(damaged)
    exporter.attach()
    assert exporter.errors == {"damaged": 1}
    assert old_file.with_name(f"{FILE_NAME}.damaged-1").read_bytes() == damaged


def raising(error):
    def fail(*arguments):
        raise error

    return fail


@pytest.mark.parametrize("fault", ["no room", "some room", "new file", "rename", "bug"])
def test_failure_leaves_format_1_untouched(exporter, old_file, monkeypatch, caplog, fault):
    before = old_file.read_bytes()
    with monkeypatch.context() as patch, contextlib.ExitStack() as stack:
        if fault.endswith("room"):
            stack.enter_context(room_for(0 if fault == "no room" else 20_000))
        elif fault == "rename":
            patch.setattr(os, "replace", raising(OSError(errno.EIO, "Input/output error")))
        else:
            error = ValueError() if fault == "bug" else sqlite3.DatabaseError("malformed")
            patch.setattr(tables, "save_open", raising(error))
        exporter.poll(story.BEFORE[-1])
    assert exporter.errors == {"internal" if fault == "bug" else "unwritable": 1}
    assert fault == "bug" or "it is left as it is, in format 1" in caplog.text
    assert (os.listdir(old_file.parent), old_file.read_bytes()) == ([FILE_NAME], before)
    assert exporter.store.hides_counters
    exporter.attach()
    assert_whole(exporter)


# It kills itself before its Nth step: a call that changes the directory, or a change to a table.
KILLED = """
import os, signal, sqlite3, sys
from rusage_exporter.controller.history import database
from rusage_exporter.controller.history.store import Store
from rusage_exporter.controller.totals.ledger import Ledger

def step():
    global left
    left -= 1
    if left == 0:
        os.kill(os.getpid(), signal.SIGKILL)

def stepping(call):
    return lambda *arguments, **options: step() or call(*arguments, **options)

def connect(path, real=database.connect):
    db = real(path)
    words = ("BEGIN", "COMMIT", "DROP", "PRAGMA user_version =")
    db.set_trace_callback(lambda sql: sql.startswith(words) and step())
    return db

for name in ("fsync", "link", "replace", "unlink", "chmod"):
    setattr(os, name, stepping(getattr(os, name)))
database.connect = connect
for left, directory in enumerate(sys.argv[1:], 1):
    if os.fork() == 0:
        store = Store(directory)
        store.save(store.attach(Ledger()), 1e12, 2**30)
        os._exit(0)
    print(os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
"""


def test_kill_at_each_step_loses_nothing(tmp_path, old_file, monkeypatch):
    before, copies = old_file.read_bytes(), [tmp_path / str(n) / FILE_NAME for n in range(30)]
    for copy in copies:
        copy.parent.mkdir()
        copy.write_bytes(before)
    command = [sys.executable, "-c", KILLED, *(copy.parent for copy in copies)]
    statuses = list(map(int, subprocess.check_output(command, timeout=120).split()))
    assert (statuses[0], statuses[-1]) == (-signal.SIGKILL, 0)
    killed = copies[: statuses.index(0)]
    assert {copy.read_bytes() == before for copy in killed} == {True, False}
    for copy in killed:
        with contextlib.closing(StoryExporter(copy.parent, monkeypatch)) as exporter:
            exporter.attach()
            exporter.save()
            assert_whole(exporter)
            assert (exporter.errors, sorted(os.listdir(copy.parent))) == ({}, SETTLED_FILES)


def test_new_file_is_on_the_disk_before_the_rename_and_that_before_use(exporter, monkeypatch):
    steps, fsync, replace = [], os.fsync, os.replace

    def name_of(descriptor):
        return os.path.basename(os.readlink(f"/proc/self/fd/{descriptor}"))

    monkeypatch.setattr(os, "fsync", lambda it: steps.append(name_of(it)) or fsync(it))
    monkeypatch.setattr(os, "replace", lambda *it: steps.append("rename") or replace(*it))
    exporter.attach()
    assert steps == [f"{FILE_NAME}.migrating", "state", "rename", "state"]


def test_journal_of_a_killed_save_is_played_into_the_old_file_alone(exporter, old_file):
    half_done = (
        "import os, sqlite3, sys; db = sqlite3.connect(sys.argv[1]);"
        "db.execute('PRAGMA cache_size = 1'); db.execute('DELETE FROM counters');"
        "db.execute('UPDATE jobs SET record = zeroblob(9000)'); os._exit(0)"
    )
    before = old_file.read_bytes()
    subprocess.run([sys.executable, "-c", half_done, old_file], check=True, timeout=120)
    assert old_file.read_bytes() != before
    exporter.attach()
    exporter.restart()
    assert_whole(exporter)
    assert execute(old_file, "PRAGMA integrity_check") == [("ok",)]


def test_old_file_stays_until_the_first_save_and_hands_on_its_mode(exporter, old_file):
    before, backup = old_file.read_bytes(), old_file.with_name(f"{FILE_NAME}.format-1")
    backup.write_text("someone's own")
    old_file.chmod(0o640)
    exporter.attach()
    copy = old_file.with_name(f"{FILE_NAME}.format-1-2")
    assert (copy.read_bytes(), old_file.stat().st_mode & 0o777) == (before, 0o640)
    exporter.save()
    assert (copy.exists(), backup.read_text()) == (False, "someone's own")


@pytest.mark.parametrize("has_links", [True, False])
def test_nothing_is_lost_for_size(exporter, old_file, monkeypatch, has_links):
    if not has_links:
        monkeypatch.setattr(os, "link", raising(PermissionError()))
    execute(
        old_file,
        "WITH RECURSIVE n(i) AS (SELECT 1000 UNION SELECT i + 1 FROM n WHERE i < 2199) "
        "INSERT INTO jobs SELECT json_array('slurm', '' || i, ''), i, NULL, 0, updated, record "
        "FROM n, jobs WHERE jobid = '1'",
    )
    before = old_file.read_bytes()
    exporter.attach()
    assert execute(old_file, "SELECT count(*) FROM runs WHERE length(jobid) = 4") == [(1200,)]
    exporter.store.save(exporter.ledger, time.time(), max_size=2**18)
    assert (exporter.errors, old_file.stat().st_size <= 2**18) == ({"limit": 1}, True)
    assert old_file.with_name(f"{FILE_NAME}.format-1").read_bytes() == before
