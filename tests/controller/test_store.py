"""Totals outlive the process, and a bad store costs only that."""

import contextlib
import os
import random
import resource
import shutil
import signal
import sqlite3
import time

import psutil
import pytest

from rusage_exporter.controller.history import documents
from rusage_exporter.controller.history.store import FILE_NAME, Store
from rusage_exporter.controller.totals.job import CREDITS, Job
from rusage_exporter.demo.children import Children
from tests.support.cluster import KEY, Cluster, part
from tests.support.exporters import COMMAND, Controller, eventually, scrape, summary
from tests.support.machine import FIXTURES, MIB


@pytest.fixture
def flags(tmp_path, machine, served_node):
    machine.slurm_job(1, cpu=10, anon=900 * MIB)
    target = f"--node.target=n1={served_node(machine, '--linger=0s')}"
    return ["--scheduler=none", "--collect=jobs", target, f"--state.dir={tmp_path}/state"]


@pytest.fixture
def database(tmp_path):
    (tmp_path / "state").mkdir()
    return tmp_path / "state" / FILE_NAME


JOB = "system.slice/slurmstepd.scope/job_1"


def test_restored_job_goes_on_as_if_nothing_had_happened():
    steady, restarted = Cluster(), Cluster()
    for cluster in (steady, restarted):
        for cpu, memory in ((60, 100), (400, 400), (420, 200)):
            cluster.poll(a=part(cpu, memory, kills=1), b=part(60))
        cluster.poll()
    (job,) = restarted.ledger.jobs
    counters = restarted.ledger.groups.counters
    restarted.ledger = type(restarted.ledger)(linger=300)
    restarted.ledger.restore([documents.load(job.key, documents.dump(job))], counters)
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
    cluster = Cluster(asked=False)
    cluster.poll(a=part(60, end=30))
    with contextlib.closing(Store(str(tmp_path), retention)) as store:
        store.restore()
        store.save(cluster.ledger.jobs, {})
        store.save([], {})
    with contextlib.closing(Store(str(tmp_path), retention)) as store:
        assert store.restore() == ([], {})
        assert len(store.find("7", is_prefix=False)) == kept


@pytest.mark.parametrize("damage", ["garbage", "truncated", "record", "foreign"])
def test_damaged_file_is_set_aside(database, flags, caplog, damage):
    with Controller(*flags) as controller:
        controller.poll()
    if damage in ("garbage", "truncated"):
        database.write_bytes(b"junk" * 999 if damage == "garbage" else database.read_bytes()[:5000])
    else:
        with contextlib.closing(sqlite3.connect(database)) as db, db:
            db.execute(
                "UPDATE jobs SET record = '{}'" if damage == "record" else "PRAGMA user_version = 0"
            )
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


def test_newer_format_is_left_alone(database, flags):
    with contextlib.closing(sqlite3.connect(database)) as db:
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
    with contextlib.closing(Store(str(database.parent), 60)) as store:
        assert [job.run.cpu for job in store.restore()[0]] == [10]


@contextlib.contextmanager
def no_room():
    """Writes fail as on a full disk, but for this process alone."""
    limits, handler = (
        resource.getrlimit(resource.RLIMIT_FSIZE),
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN),
    )
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)


@pytest.mark.parametrize("from_the_start", [True, False])
def test_full_disk_costs_only_persistence(machine, database, flags, from_the_start):
    with Controller(*flags) as controller:
        if not from_the_start:
            controller.poll()
        machine.usage(JOB, cpu=25)
        with no_room():
            page = controller.poll()
        assert (page.value("source_up", source="state"), page.value("user_cpu_seconds_total")) == (
            0,
            25,
        )
        assert controller.poll().value("source_up", source="state") == 1
    machine.remove(JOB)
    with Controller(*flags) as controller:
        assert controller.poll().value("user_cpu_seconds_total") == 25
    assert os.listdir(database.parent) == [FILE_NAME]


def test_format_1_opens_whole(database):
    """The fixture is what format 1 wrote. It is never rewritten."""
    with contextlib.closing(sqlite3.connect(database)) as db:
        db.executescript((FIXTURES / "state-format-1.sql").read_text())
    with contextlib.closing(Store(str(database.parent), 1e12)) as store:
        (job,), counters = store.restore()
    assert counters["slurm", "account", "physics", "cpu_seconds_total"] == 460
    run = job.run
    assert (job.key, run.cpu, run.oom_kills, run.peak_memory) == (KEY, 460, 1, 500)
    assert (run.peak_cpus.value, run.peak_cpus.duration) == (340 / 60, 60)
    assert (run.mean_memory.area, run.mean_memory.seconds) == (350 * 60, 60)
    credited = dict(zip(CREDITS, job.credited))
    assert (job.allocated_until, credited["user", "cpu_seconds_total"]) == (1_700_000_120, 460)
    shown = summary(job)
    assert (shown["account"], shown["accounted"]) == ("physics", {"cpu_seconds": 455})
    assert [(n["node"], n["cpu_seconds"]) for n in shown["nodes"]] == [("a", 400), ("b", 60)]


@pytest.mark.parametrize("host", ["node", "machine", "user"])
def test_report_line_of_a_host_named_like_a_field_is_restored(host):
    job = Job(KEY)
    job.run.audit.lines = {host: [60.0, None]}
    assert documents.load(KEY, documents.dump(job)).run.audit.lines == {host: [60.0, None]}


def test_clock_that_jumps_years_ahead_expires_nothing(tmp_path, monkeypatch):
    cluster = Cluster(asked=False)
    cluster.poll(a=part(60))
    with contextlib.closing(Store(str(tmp_path), 3600)) as store:
        store.restore()
        store.save(cluster.ledger.jobs, {})
        monkeypatch.setattr(time, "time", lambda: 4e9)
        store.save([], {})
        assert len(store.find("7", is_prefix=False)) == 1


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
