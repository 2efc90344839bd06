"""Totals outlive the process, and a bad store costs only that."""

import contextlib
import json
import os
import random
import shutil
import sqlite3
import time

import psutil
import pytest

from rusage_exporter import protocol
from rusage_exporter.config import values
from rusage_exporter.controller.history import database as sqlite
from rusage_exporter.controller.history import rows
from rusage_exporter.controller.history.store import FILE_NAME, Store
from rusage_exporter.controller.totals.ledger import Ledger
from rusage_exporter.demo.children import Children
from tests.support import upgrade_story as story
from tests.support.cluster import LISTED, T0, Cluster, part
from tests.support.exporters import COMMAND, Controller, eventually, scrape, serving, summary
from tests.support.machine import FIXTURES, MIB
from tests.support.realistic import Site, read, used_bytes
from tests.support.state_files import StoryExporter, assert_has, execute, from_fixture, room_for


@pytest.fixture
def flags(tmp_path, machine, node, cleanup):
    machine.slurm_job(1, cpu=10, anon=900 * MIB)
    source = node(machine, "--linger=0s")

    def serve(request):
        # A reading that is no later than the last one is taken for a repeat of it.
        source.now += 0.01
        return source.exporter.serve_jobs(request)

    target = f"--node.target=n1={cleanup.enter_context(serving({protocol.ROUTE: serve}))}"
    return ["--scheduler=none", "--collect=jobs", target, f"--state.dir={tmp_path}/state"]


@pytest.fixture
def database(tmp_path):
    (tmp_path / "state").mkdir()
    return tmp_path / "state" / FILE_NAME


JOB = "system.slice/slurmstepd.scope/job_1"


@pytest.fixture
def cluster(database):
    found = Cluster(directory=database.parent)
    yield found
    found.store.close()


@pytest.fixture
def site(database):
    found = Site(database.parent)
    yield found
    found.store.close()


@pytest.fixture
def exporter(database, monkeypatch):
    with contextlib.closing(StoryExporter(database.parent, monkeypatch)) as found:
        yield found


def run_jobs(site, count):
    site.start(count)
    site.poll()
    site.end()
    site.poll()


def stored_ids(database):
    return [int(jobid) - Site.FIRST for (jobid,) in execute(database, "SELECT jobid FROM runs")]


def errors(store):
    return store.source.state().errors


def test_restored_job_goes_on_as_if_nothing_had_happened(cluster):
    steady, restarted = Cluster(), cluster
    for cluster in (steady, restarted):
        for cpu, memory in ((60, 100), (400, 400), (420, 200)):
            cluster.poll(a=part(cpu, memory, kills=1), b=part(60))
        cluster.poll()
    restarted.restart()
    for cluster in (steady, restarted):
        cluster.answered_at.clear()
        cluster.poll()
    for cpu in (500, 560):
        expected, found = (c.poll(a=part(cpu, kills=1), b=[]) for c in (steady, restarted))
        assert found == expected
        assert restarted.page.samples == steady.page.samples


def test_kill_at_any_moment_lowers_no_counter(tmp_path, machine, flags):
    names = [
        "cluster_job_cpu_seconds_total",
        "user_cpu_seconds_total",
        "cluster_job_memory_used_peak_bytes",
    ]
    highest, cpu, chance = [0, 0, 0], 10, random.Random(1)
    for _ in range(5):
        with Children(tmp_path) as children:
            address = children.serve("c", [*COMMAND, "controller", "--poll.interval=5ms", *flags])
            eventually(lambda address=address: scrape(address).value(names[0]))
            for _ in range(chance.randrange(2, 9)):
                page = scrape(address)
                now = [page.value(name) for name in names]
                assert all(after >= before for before, after in zip(highest, now))
                assert page.value("source_errors_total", source="state") is None
                highest, cpu = now, cpu + 1
                machine.usage(JOB, cpu=cpu, anon=100 * MIB)
                time.sleep(chance.random() / 20)
            for child in psutil.Process().children():
                if f"--web.listen-address={address}" in child.cmdline():
                    child.kill()
    with Controller(*flags) as controller:
        page = controller.poll()
    assert [page.value(name) for name in names] == [cpu, cpu, 900 * MIB]
    assert 100 * MIB < page.value("cluster_job_memory_used_mean_bytes") < 900 * MIB


def test_job_that_ends_while_the_exporter_is_down_stays_in_the_totals(machine, flags):
    with Controller(*flags) as controller:
        controller.poll()
    machine.remove(JOB)
    with Controller(*flags) as controller:
        page = controller.poll()
    assert page.value("user_cpu_seconds_total") == page.value("cluster_job_cpu_seconds_total") == 10
    assert page.value("cluster_job_end_time_seconds") is not None


@pytest.mark.parametrize(("retention", "kept"), [(1e12, 1), (60, 0)])
def test_ended_jobs_are_kept_for_the_retention(tmp_path, retention, kept):
    cluster = Cluster(asked=False, directory=tmp_path)
    cluster.poll(a=part(60, end=30))
    with contextlib.closing(cluster.store) as store:
        store.save(cluster.ledger, retention, MIB)
    with contextlib.closing(Store(str(tmp_path))) as store:
        ledger = store.attach(Ledger())
        assert (ledger.jobs, ledger.forgotten_until) == ({}, 0 if kept else T0 + 30)
        assert len(store.find("7", is_prefix=False)) == kept
    assert execute(tmp_path / FILE_NAME, "SELECT count(*) FROM parts") == [(kept,)]


def test_ended_job_stays_for_an_hour_whatever_the_retention(site, database):
    site.retention = 0
    for ago in (4000, 3000):
        site.now, site.uptime = time.time() - ago, 9e6 - ago
        run_jobs(site, 1)
    site.poll()
    assert stored_ids(database) == [1]


@pytest.mark.parametrize("damage", ["garbage", "truncated", "table", "foreign"])
def test_damaged_file_is_set_aside(database, flags, caplog, damage):
    with Controller(*flags) as controller:
        controller.poll()
    if damage in ("garbage", "truncated"):
        database.write_bytes(b"junk" * 999 if damage == "garbage" else database.read_bytes()[:5000])
    else:
        with contextlib.closing(sqlite3.connect(database)) as db, db:
            db.execute("DROP TABLE ledger" if damage == "table" else "PRAGMA user_version = 0")
    damaged, earlier = database.read_bytes(), database.with_name(f"{FILE_NAME}.damaged-1")
    earlier.write_text("from last time")
    with Controller(*flags) as controller:
        page = controller.poll()
    aside = database.with_name(f"{FILE_NAME}.damaged-2")
    assert (aside.read_bytes(), earlier.read_text()) == (damaged, "from last time")
    assert f"it is kept as {aside}" in caplog.text
    assert page.by("reason", "source_errors_total") == {"damaged": 1}
    assert (page.value("source_up", source="state"), page.value("user_cpu_seconds_total")) == (
        1,
        10,
    )


@pytest.mark.parametrize("journal", ["DELETE", "WAL"])
def test_newer_format_is_left_alone(database, flags, journal):
    with contextlib.closing(sqlite3.connect(database)) as db:
        db.execute(f"PRAGMA journal_mode = {journal}")
        db.execute("PRAGMA user_version = 99")
    before = database.read_bytes()
    with Controller(*flags) as controller:
        page = controller.poll()
    assert page.by("reason", "source_errors_total") == {"newer_format": 1}
    assert (database.read_bytes(), page.value("user_cpu_seconds_total")) == (before, 10)


def test_second_exporter_waits_and_then_takes_over(machine, flags):
    with Controller(*flags) as first, Controller(*flags) as second:
        first.poll()
        machine.usage(JOB, cpu=20, anon=MIB)
        page = second.poll()
        assert page.by("reason", "source_errors_total") == {"locked": 1}
        assert page.value("user_cpu_seconds_total") is None
        first.exporter.close()
        machine.usage(JOB, cpu=30, anon=MIB)
        page = second.poll()
    assert page.value("cluster_job_memory_used_peak_bytes") == 900 * MIB
    assert page.value("user_cpu_seconds_total") == 30


def test_file_that_is_removed_is_written_anew(database, flags):
    with Controller(*flags) as controller:
        controller.poll()
        database.unlink()
        assert controller.poll().value("source_up", source="state") == 1
    with contextlib.closing(Store(str(database.parent))) as store:
        assert [run.cpu for run in store.attach(Ledger()).runs] == [10]


@pytest.mark.parametrize("from_the_start", [True, False])
def test_full_disk_costs_only_persistence(machine, database, flags, from_the_start):
    with Controller(*flags) as controller:
        if not from_the_start:
            controller.poll()
        machine.usage(JOB, cpu=25)
        with room_for(0):
            page = controller.poll()
        assert (page.value("source_up", source="state"), page.value("user_cpu_seconds_total")) == (
            0,
            25,
        )
        assert controller.poll().value("source_up", source="state") == 1
    machine.remove(JOB)
    with Controller(*flags) as controller:
        assert controller.poll().value("user_cpu_seconds_total") == 25
    assert sorted(os.listdir(database.parent)) == [FILE_NAME, f"{FILE_NAME}-journal"]


@pytest.mark.parametrize("host", ["node", "machine", "user"])
def test_report_line_of_a_host_named_like_a_field_is_restored(cluster, host):
    cluster.poll(a=part(60))
    cluster.runs()[0].audit.lines = {host: [60.0, None]}
    cluster.poll(a=part(60))
    cluster.restart()
    assert cluster.runs()[0].audit.lines == {host: [60.0, None]}


def test_clock_that_jumps_years_ahead_expires_nothing(site, database, monkeypatch):
    site.retention = 30 * 86400
    run_jobs(site, 1)
    monkeypatch.setattr(time, "time", lambda: 4e9)
    site.save()
    assert stored_ids(database) == [0]


@pytest.mark.parametrize(
    ("before", "after"),
    [(None, None), ("a", "a"), ("a", None), (None, "a"), ("a", "b"), ("a", "copy")],
)
def test_reload_keeps_every_total_and_counts_none_twice(tmp_path, machine, flags, before, after):
    def with_state(name):
        return [*flags[:-1], *([f"--state.dir={tmp_path}/{name}"] if name else [])]

    def figures(controller):
        page = controller.poll()
        assert all(page.by("source", "source_up").values())
        peak = controller.find("1")[0]["totals"]["memory_used_peak_bytes"]
        return page.value("user_cpu_seconds_total"), peak

    with Controller(*with_state(before)) as controller:
        figures(controller)
        if after == "copy":
            shutil.copytree(tmp_path / before, tmp_path / after)
        controller.reload(*with_state(after))
        machine.usage(JOB, cpu=25, anon=MIB)
        assert figures(controller) == (25, 900 * MIB)
    if after:
        with Controller(*with_state(after)) as restarted:
            assert figures(restarted) == (25, 900 * MIB)


@pytest.mark.parametrize("accounting", [False, True])
def test_answer_is_the_same_while_open_once_settled_and_after_a_restart(exporter, accounting):
    held, save = {}, exporter.save

    def remember_and_save():
        ledger = exporter.ledger
        for run in (*ledger.runs, *(run for runs in ledger.unsaved.values() for run in runs)):
            if run.end_time is not None:
                held[run.key, run.start_time] = summary([run])
        save()

    exporter.save = remember_and_save
    for at in (*story.BEFORE[4:], *story.AFTER):
        exporter.poll(at, accounting=accounting)
        for _ in range(2):
            runs = (*exporter.store.find("", is_prefix=True), *exporter.ledger.runs)
            assert {(r.key, r.start_time): summary([r]) for r in runs if r.end_time} == held
            if at % 180 == 0:
                exporter.restart()
    assert (len(held), exporter.errors) == (12, {})


@pytest.mark.parametrize(
    "last", [[], [part(90, end=70.3)], [part(9, start=70, end=99, cgroup="2", final=True)], None]
)
@pytest.mark.parametrize("listed", [None, LISTED._replace(running=False, end_time=T0 + 100)])
def test_run_whose_end_was_not_seen_whole_keeps_its_answer(cluster, listed, last, monkeypatch):
    shown, of_run = [], rows.of_run
    monkeypatch.setattr(time, "time", lambda: T0 + 9999)
    monkeypatch.setattr(
        rows, "of_run", lambda n, run, **how: shown.append(summary([run])) or of_run(n, run, **how)
    )
    cluster.nodes_ahead = {"a": 12.5}
    cluster.poll(a=part(60.1, start=12.5), b=part(7, 200, place="/z"))
    cluster.listed = listed
    while cluster.ledger.jobs:
        cluster.poll(b=[], **({} if last is None else {"a": last}))
        cluster.restart()
        assert summary(cluster.runs()[-1:]) == shown[-1]
        cluster.elapsed *= 2


def test_what_later_reports_will_ask_for_is_in_columns(cluster, database):
    facts = {"qos": "long", "time_limit": 7200, "wait": 42, "array_id": "5_2", "het_id": "6+1"}
    cluster.poll()
    cluster.listed = LISTED._replace(running=False, end_time=T0 + 70, outcome="TIMEOUT", **facts)
    for _ in range(2):
        cluster.poll(a=part(60, end=70), b=part(40, end=70))
    names = f"{', '.join(facts)}, outcome, user, account, cpu_seconds_total"
    assert execute(database, f"SELECT {names}, allocated_cpu_seconds_total FROM runs") == [
        (*facts.values(), "TIMEOUT", "alice", "physics", 100, 560)
    ]
    for text, is_prefix in (("7", False), ("5_2", False), ("5_", True), ("6+1", False)):
        assert len(cluster.store.find(text, is_prefix=is_prefix)) == 1


def test_oldest_go_first_and_the_file_stays_within_its_size(site, database):
    site.max_size = MIB
    for _ in range(8):
        run_jobs(site, 300)
        assert database.stat().st_size <= MIB
    for size in (MIB, MIB * 3 // 4):
        site.max_size = size
        site.poll()
        kept = stored_ids(database)
        assert 0.8 * size < used_bytes(database.parent) <= database.stat().st_size <= size
        # Those of one poll ended in any order.
        assert 0 < min(kept) < 2100
        assert set(kept) >= set(range(min(kept) // 300 * 300 + 300, 2400))
    assert not errors(site.store)


def test_running_jobs_are_kept_even_beyond_the_size(site):
    site.max_size = 2**16
    site.start(200)
    site.poll()
    assert errors(site.store) == {"limit": 1}
    site.store.close()
    assert len(site.store.attach(Ledger()).runs) == 200


@pytest.mark.parametrize(
    ("typed", "size"),
    [("4GiB", 2**32), ("4G", 2**32), ("4g", 2**32), ("4 GB", 4e9), ("1.5GiB", 1.5 * 2**30),
     ("500MiB", 500 * MIB), ("500mb", 5e8), ("1T", 2**40), ("1048576", MIB)],
)  # fmt: skip
def test_size_as_people_type_it(typed, size):
    assert values.size(typed) == size


@pytest.mark.parametrize("typed", ["", "500", "0", "-1G", "G", "4 gigs", "1e9", "1,5G"])
def test_size_that_cannot_be_meant_is_refused(typed):
    with pytest.raises(ValueError, match="such as 500MiB"):
        values.size(typed)


def test_t13_rows_expire_on_a_full_disk_and_writing_resumes(site, database):
    run_jobs(site, 1500)
    site.now, site.uptime = site.now + 6 * 86400, site.uptime + 6 * 86400
    site.poll()
    execute(database, "VACUUM")
    with room_for(database.stat().st_size):
        run_jobs(site, 200)
        assert (site.store.source.up, len(site.ledger.unsaved)) == (False, 200)
        site.retention = 3 * 86400
        site.poll()
    assert site.store.source.up
    assert sorted(stored_ids(database)) == list(range(1500, 1700))


def test_lower_size_frees_a_full_disk(site, database):
    run_jobs(site, 1000)
    execute(database, "VACUUM")
    with room_for(database.stat().st_size):
        run_jobs(site, 100)
        assert not site.store.source.up
        site.max_size = database.stat().st_size // 2
        site.poll()
    assert site.store.source.up
    assert set(stored_ids(database)) > set(range(1000, 1100))


def test_journal_keeps_room_for_deleting(site, database):
    site.poll()
    assert sqlite.journal_of(database).stat().st_blocks * 512 >= MIB


def test_t12_unknown_columns_keys_and_views_are_ignored(exporter, database):
    for at in story.BEFORE[4:]:
        exporter.poll(at)
    exporter.restart()
    before = exporter.answers(), exporter.counters()
    for table in ("runs", "parts", "open_runs", "open_parts", "groups"):
        execute(database, f"ALTER TABLE \"{table}\" ADD COLUMN novel DEFAULT x'00'")
    for table in ("runs", "open_runs"):
        execute(database, f"UPDATE {table} SET more = json_set(coalesce(more, '{{}}'), '$.new', 1)")
    execute(database, "INSERT INTO ledger VALUES ('novel', '[')")
    execute(database, "CREATE VIEW mine AS SELECT jobid FROM open_runs")
    exporter.restart()
    exporter.save()
    assert (exporter.answers(), exporter.counters(), exporter.errors) == (*before, {})


@pytest.mark.parametrize(
    "change",
    [
        "start_time = 'noon'",
        "cpu_seconds_total = 1e999",
        "user = x'ff'",
        "more = '[1'",
        "more = '7'",
        """more = '{"paused": "long"}'""",
        """more = '{"credited": {"cpu_seconds_total": "all"}}'""",
        "cpu_verdict = 'fine', memory_verdict = 'fine'",
    ],
)
def test_t12_bad_row_costs_that_row_and_counts_nothing_again(exporter, database, change):
    for at in story.BEFORE[4:]:
        exporter.poll(at)
    before, used = exporter.answers(), exporter.counters()
    # One runs, and the other's node still shows it.
    execute(database, f"UPDATE open_runs SET {change} WHERE jobid = '10'")
    execute(database, f"UPDATE runs SET {change} WHERE jobid = '31'")
    exporter.restart()
    assert exporter.answers().keys() == before.keys() - {"10", "31"}
    assert set(exporter.errors) == {"malformed"}
    exporter.poll(story.BEFORE[-1])
    assert exporter.store.source.up
    assert {key: exporter.counters()[key] for key in used} == used


@pytest.mark.parametrize(
    "statement",
    [
        "UPDATE ledger SET value = '[' WHERE name = 'author'",
        "UPDATE ledger SET value = '[1]' WHERE name != 'author'",
        "DELETE FROM ledger",
        "UPDATE groups SET active_at = 'x' WHERE dimension = 'account'",
        "ALTER TABLE runs DROP COLUMN io_read_bytes_total",
        "DELETE FROM runs",
    ],
)
def test_other_edits_cost_no_more_than_they_touch(site, database, statement):
    run_jobs(site, 3)
    users = {k: it.counters for k, it in site.ledger.groups.groups.items() if k.dimension == "user"}
    site.store.close()
    execute(database, statement)
    site.ledger, site.store = Ledger(), Store(str(database.parent))
    run_jobs(site, 1)
    assert {key: site.ledger.groups.groups[key].counters for key in users} == users
    (run,) = site.store.find(str(Site.FIRST + 3), is_prefix=False)
    assert (len(run.parts), set(errors(site.store)) - {"malformed"}) == (1, set())


def test_fault_in_a_save_is_not_taken_for_damage(site, database, monkeypatch):
    run_jobs(site, 1)
    with monkeypatch.context() as patch:
        patch.setattr(rows, "of_parts", lambda *_: int("no number"))
        run_jobs(site, 1)
    site.poll()
    assert (errors(site.store), stored_ids(database)) == ({"internal": 2}, [0, 1])


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize("fault", ["removed", "copied over", "renamed over", "out of reach"])
def test_file_that_goes_or_goes_back_moves_no_counter(
    exporter, database, tmp_path, monkeypatch, fault, restarts
):
    older, away = tmp_path / "older", tmp_path / "away"
    with contextlib.closing(StoryExporter(tmp_path / "steady", monkeypatch)) as steady:
        for at in (*story.BEFORE[4:], *story.AFTER):
            steady.poll(at, accounting=True)
    monkeypatch.setattr(time, "time", lambda: story.T0 + exporter.at)
    for at in (*story.BEFORE[4:], *story.AFTER):
        exporter.poll(at, accounting=True)
        if at == 180:
            shutil.copy(database, older)
        if restarts and at in (600, 660, 720, 780):
            exporter.restart()
        if at == 720:
            if fault == "removed":
                database.unlink()
            elif fault == "out of reach":
                database.parent.rename(away)
                database.parent.touch()
                exporter.poll(at)
                assert exporter.errors == {"unwritable": 1}
                database.parent.unlink()
                away.rename(database.parent)
            else:
                (shutil.copy if fault == "copied over" else os.rename)(older, database)
            before = exporter.counters()
            exporter.attach()
            assert exporter.counters() == before
    expected = {k: it for k, it in steady.counters().items() if k[3].endswith("cpu_seconds_total")}
    assert {key: exporter.counters()[key] for key in expected} == pytest.approx(expected)


@pytest.mark.parametrize("replace", [shutil.copy, os.rename])
def test_another_exporters_file_takes_the_place_of_the_totals(cluster, database, tmp_path, replace):
    other = Cluster(directory=tmp_path / "other")
    other.elapsed = 60
    other.poll(a=part(500))
    other.store.close()
    cluster.poll(a=part(60))
    replace(tmp_path / "other" / FILE_NAME, database)
    ledger = cluster.store.attach(cluster.ledger)
    assert ledger.groups.groups["slurm", "user", "alice"].counters[0] == 500


def test_start_up_and_look_ups_do_not_read_the_settled_rows(site, database):
    run_jobs(site, 1)
    site.store.close()
    columns = "scheduler, schedd, end_time, noticed_at"
    execute(
        database,
        "WITH RECURSIVE n(i) AS (SELECT 1 UNION SELECT i + 1 FROM n WHERE i < 50000) "
        f"INSERT INTO runs (jobid, {columns}) SELECT i, {columns} FROM n, runs",
    )
    site.ledger, before = Ledger(), read()
    run_jobs(site, 1)
    assert len(site.store.find("4321", is_prefix=False)) == 1
    assert read() - before < database.stat().st_size / 20


def test_format_2_opens_whole(exporter, database):
    """The fixture is what format 2 first wrote. It is never rewritten."""
    from_fixture("state-format-2.sql", database.parent)
    expected = json.loads((FIXTURES / "state-format-2.json").read_text())
    exporter.at = story.AFTER[3]
    exporter.attach()
    assert exporter.counters() == {tuple(key): value for *key, value in expected["counters"]}
    found = exporter.answers()
    assert found.keys() == {job["jobid"] for job in expected["stored"]}
    for job in expected["stored"]:
        assert_has(found[job["jobid"]], job)
    for at in story.AFTER[4:]:
        exporter.poll(at, accounting=True)
    last = {tuple(key): value for *key, value in expected["counters_at_the_end"]}
    assert {key: exporter.counters()[key] for key in last} == pytest.approx(last)
    assert not exporter.errors
