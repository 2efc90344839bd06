"""Jobs that are read as they start and end, through real inotify on plain files."""

import errno
import json
import logging
import os
import shutil
from functools import partial
from pathlib import Path

import pytest

from rusage_exporter import protocol, resources
from rusage_exporter.kernel import cgroup_reader, inotify
from rusage_exporter.node import collector
from rusage_exporter.node.cgroups import cgroup, events
from rusage_exporter.node.cgroups.finder import CgroupFinder
from rusage_exporter.node.cgroups.watch import CgroupWatch
from tests.support.exporters import eventually, run
from tests.support.machine import HTCONDOR, MIB, SCOPE, slot_ad

UNIT = "system.slice/xcecd-worker-7.service"
SLUID = "s5K1KKYAYG5D00"


class Watcher:
    """Inside `with`, changes reach the exporter at once, as the kernel's do. No scrape is made."""

    def __init__(self, node):
        self.scrape, self.exporter = node.scrape, node.exporter
        self.exporter.start()

    def __enter__(self):
        self.exporter._lock.acquire()

    def __exit__(self, *exception):
        self.exporter._lock.release()
        # Either the thread has taken the events by now, or this does. Then the thread must be
        # told of the looks that are due later, as after a scrape.
        if self.exporter._collector._between_scrapes() is not None:
            self.exporter._collector._event_thread.wake()

    def knows(self, jobid):
        with self.exporter._lock:
            return any(key.jobid == jobid for key in self.exporter._table.jobs)

    def parts(self):
        return protocol.decode(self.exporter.serve_jobs().body).parts

    def kernel_watches(self):
        descriptor = self.exporter._collector._events._notifier.fileno()
        return Path(f"/proc/self/fdinfo/{descriptor}").read_text().count("inotify wd:")


@pytest.fixture
def watch(machine, node, commands):
    commands.shell("condor_who", "exit 0")
    (machine.cgroups / SCOPE).mkdir(parents=True)
    return lambda *flags: Watcher(node(machine, *flags))


def ended(page, jobid):
    return (
        page.total("job_cpu_seconds_total", jobid=jobid),
        page.value("job_memory_peak_bytes", jobid=jobid) / MIB,
        page.value("job_usage_final", jobid=jobid),
    )


def start_unit(machine, path=UNIT, **usage):
    machine.usage(path, **usage)
    machine.members(path, 70)
    machine.process(70, "work", uid=42001, cgroup=path)


def set_tasks(machine, job, populated, step="step_batch"):
    machine.cgroup(f"{job}/{step}/user", {"cgroup.events": f"populated {populated}\nfrozen 0\n"})


def start_slurm(machine, jobid=1, **details):
    path = machine.slurm_job(jobid, **details)
    set_tasks(machine, path, 1)
    return path


def test_job_between_two_scrapes_lingers_in_both_routes(machine, watch):
    watcher = watch("--linger=90s")
    # Under the lock, since the kernel makes a cgroup whole. Only the thread takes its event.
    with watcher.exporter._lock:
        start_unit(machine, cpu=0.1, anon=MIB)
    eventually(lambda: watcher.knows("7"))
    with watcher:
        machine.usage(UNIT, cpu=1.5, peak=30 * MIB, populated=0)
    with watcher:
        machine.remove(UNIT)
    page = watcher.scrape()
    assert (ended(page, "7"), page.total("node_jobs")) == ((1.5, 30, 1), 0)
    (part,) = watcher.parts()
    assert (part.jobid, part.final, part.usage["cpu_user"]) == ("7", True, 1.5)
    assert watcher.scrape(after=90).jobids() == set()


def test_cgroup_that_is_completed_just_after_its_watch_failed_is_still_followed(
    machine, watch, monkeypatch
):
    watcher, add = watch(), inotify.Inotify.add

    def add_too_early(notifier, path, mask):
        try:
            return add(notifier, path, mask)
        except FileNotFoundError:
            start_unit(machine, cpu=0.1)
            raise

    monkeypatch.setattr(inotify.Inotify, "add", add_too_early)
    with watcher:
        (machine.cgroups / UNIT).mkdir()
    eventually(lambda: watcher.knows("7"))
    with watcher:
        machine.usage(UNIT, cpu=1.5, peak=30 * MIB, populated=0)
    with watcher:
        machine.remove(UNIT)
    assert ended(watcher.scrape(), "7") == (1.5, 30, 1)


def test_last_seconds_of_a_job_that_ran_before_the_exporter(machine, watch):
    start_unit(machine, cpu=100)
    watcher = watch()
    watcher.scrape()
    with watcher:
        machine.usage(UNIT, cpu=112, peak=500 * MIB, populated=0)
    machine.remove(UNIT)
    assert ended(watcher.scrape(), "7") == (112, 500, 1)


def test_lost_race_is_not_final(machine, watch):
    watcher = watch()
    with watcher:
        start_unit(machine, cpu=0.1)
    with watcher:
        machine.remove(UNIT)
    assert ended(watcher.scrape(), "7") == (0.1, 100, 0)
    assert [part.final for part in watcher.parts()] == [False]


def test_removal_between_the_first_reads_and_the_rest(machine, watch):
    watcher = watch()
    with watcher:
        start_unit(machine, cpu=0.1)
        machine.cgroup(UNIT, {"cpu.pressure": "some avg10=0.00 total=5\n"})
    with watcher:
        machine.usage(UNIT, cpu=1.5, peak=30 * MIB, populated=0)
        # Plain files that are open can still be read after this, and no others.
        machine.remove(UNIT)
    page = watcher.scrape()
    assert ended(page, "7") == (1.5, 30, 1)
    assert page.find("job_pressure_waiting_seconds_total") == []


@pytest.mark.parametrize(("name", "expected"), [("memory.stat", 9), ("cpu.pressure", None)])
def test_counter_that_a_parser_gains_leaves_the_end_final(
    machine, watch, monkeypatch, name, expected
):
    def with_counter(file):
        def parse(raw):
            return {**file.parse(raw), resources.CPU_THROTTLED: int(raw.split()[-1])}

        return file._replace(parse=parse) if file.name == name else file

    def count(value):
        lines = {"memory.stat": "anon 1\n", "cpu.pressure": "some avg10=0.00 total=5\n"}
        machine.cgroup(UNIT, {name: f"{lines[name]}new {value}\n"})

    files = list(map(with_counter, cgroup_reader.FILES))
    monkeypatch.setattr(cgroup, "CgroupReader", partial(cgroup.CgroupReader, files=files))
    watcher = watch()
    with watcher:
        start_unit(machine, cpu=0.1)
        count(4)
    assert watcher.scrape().value("job_cpu_throttled_seconds_total") == 4
    with watcher:
        machine.usage(UNIT, cpu=1.5, peak=30 * MIB, populated=0)
        count(9)
        machine.remove(UNIT)
    page = watcher.scrape()
    assert ended(page, "7") == (1.5, 30, 1)
    assert page.value("job_cpu_throttled_seconds_total") == expected


def test_jobs_that_ran_before_the_exporter_show_at_once_and_are_counted_in_batches(
    machine, watch, monkeypatch
):
    monkeypatch.setattr(events, "_BATCH", 2)
    monkeypatch.setattr(events, "_BATCH_SECONDS", 3600)
    paths = {str(jobid): start_slurm(machine, jobid) for jobid in range(1, 7)}
    watcher = watch()
    page = watcher.scrape()
    assert page.users() == dict.fromkeys(paths, "alice")
    assert page.by("jobid", "job_cpu_seconds_total", mode="user") == dict.fromkeys(paths, 10)
    counted = page.by("jobid", "job_tasks")
    assert list(counted.values()) == [2, 2]
    short = min(paths.keys() - counted)
    with watcher:
        machine.usage(paths[short], cpu=12, populated=0)
        machine.remove(paths[short])
    assert ended(watcher.scrape(), short) == (12, 100, 1)
    for count in (4, 5):
        with watcher:
            watcher.exporter._collector._events._batch_due = 0
        assert list(watcher.scrape().by("jobid", "job_tasks").values()) == count * [2]


def test_job_that_ends_while_it_waits_for_its_first_look_has_its_final_usage(
    machine, watch, monkeypatch
):
    monkeypatch.setattr(events, "_BATCH", 0)
    start_unit(machine, cpu=100)
    watcher = watch()
    with watcher:
        machine.usage(UNIT, cpu=112, peak=500 * MIB, populated=0)
    assert ended(watcher.scrape(), "7") == (112, 500, 1)


@pytest.mark.parametrize(("pids", "tasks"), [((11, 12, 13), 4), ((11,), 2)])
def test_process_that_starts_or_ends_before_the_first_scrape_counts(machine, watch, pids, tasks):
    task = f"{start_slurm(machine)}/step_batch/user/task_0"
    machine.process(12, "child", parent=11, cgroup=task)
    machine.members(task, 11, 12)
    watcher = watch()
    with watcher:
        if 13 in pids:
            machine.process(13, "child", parent=11, cgroup=task)
        else:
            machine.kill(12)
        machine.members(task, *pids)
    watcher.scrape()
    assert watcher.scrape(after=60).value("job_tasks") == tasks


def test_followed_job_is_fresh_when_its_file_or_its_cgroup_is_replaced(machine, watch):
    path, watcher = start_slurm(machine), watch()
    watcher.scrape()

    def cpu():
        return watcher.scrape().total("job_cpu_seconds_total")

    with watcher:
        (machine.cgroups / path / "cpu.stat").unlink()
        machine.cgroup(path, {"cpu.stat": "user_usec 20000000\nsystem_usec 0\n"})
        os.utime(machine.cgroups / path, (1, 1))
    assert cpu() == 20
    for seconds in (2, 1):
        with watcher:
            machine.remove(path)
            start_slurm(machine, cpu=seconds, started=900 - seconds)
        assert cpu() == cpu() == seconds
    with watcher:
        machine.usage(path, cpu=3, populated=0)
    assert ended(watcher.scrape(), "1") == (3, 100, 1)


def test_job_that_is_over_at_first_sight_counts_and_a_leftover_does_not(machine, watch):
    machine.usage("system.slice/xcecd-worker-6.service", populated=0)
    watcher = watch()
    with watcher:
        machine.usage(UNIT, cpu=0.01, peak=MIB, populated=0)
        machine.usage("system.slice/xcecd-worker-8.service", cpu=0, populated=0)
    page = watcher.scrape()
    assert (page.jobids(), ended(page, "7")) == ({"7"}, (0.01, 1, 1))


def test_slurm_job_is_final_once_only_step_daemons_are_left(machine, watch):
    watcher = watch()
    with watcher:
        path = start_slurm(machine, name=SLUID, scope="new.slice/n1_slurmstepd.scope", cpu=0.1)
    with watcher:
        machine.kill(11)
        machine.usage(path, cpu=2, peak=200 * MIB)
        set_tasks(machine, path, 0)
    with watcher:
        machine.kill(10)
        machine.remove(path)
    page = watcher.scrape()
    assert (page.users(), ended(page, "1")) == ({"1": "alice"}, (2, 200, 1))


def written(page):
    return page.value("job_io_written_bytes_total")


@pytest.mark.parametrize(("steps_before", "expected"), [(0, 5000), (600, None)])
def test_io_from_proc_is_final_too_unless_its_ration_is_spent(
    machine, watch, steps_before, expected
):
    watcher = watch()
    with watcher:
        path = start_slurm(machine)
        machine.io(10, 0, 0)
        machine.io(11, 0, 1)
    for _ in range(steps_before):
        with watcher:
            set_tasks(machine, path, 1)
    with watcher:
        machine.kill(11)
        machine.members(f"{path}/step_batch/user/task_0")
        machine.io(10, 0, 5000)
        set_tasks(machine, path, 0)
    with watcher:
        machine.kill(10)
        machine.remove(path)
    page = watcher.scrape()
    assert (written(page), page.value("job_usage_final")) == (expected, 1)
    assert page.value("job_io_from_proc_info") == (1 if expected else None)


def test_io_of_a_step_between_two_scrapes_is_kept(machine, watch):
    watcher = watch()
    with watcher:
        path = start_slurm(machine)
        machine.io(10, 0, 0)
        machine.io(11, 0, 1)
    assert written(watcher.scrape()) == 1
    with watcher:
        machine.members(f"{path}/step_0/slurm", 12)
        machine.process(12, "slurmstepd")
        machine.io(12, 0, 700)
    with watcher:
        machine.kill(12)
        machine.remove(f"{path}/step_0")
    assert written(watcher.scrape()) == 701


def test_step_daemon_that_outlives_the_cgroup_is_no_new_run(machine, watch):
    watcher = watch()
    with watcher:
        path = start_slurm(machine)
    with watcher:
        set_tasks(machine, path, 0)
    with watcher:
        machine.remove(path)
        machine.process(10, "slurmstepd", title="slurmstepd: [1.batch]", cgroup=f"{SCOPE}/system")
        machine.process(11, "epilog", parent=10, cgroup=f"{SCOPE}/system", started=60)
    assert ended(watcher.scrape(), "1") == (10, 100, 1)


@pytest.mark.parametrize("next_step", ["running", "not started", "unseen"])
def test_end_of_one_step_is_not_the_jobs(machine, watch, next_step):
    watcher = watch()
    with watcher:
        path = start_slurm(machine)
    if next_step != "unseen":
        with watcher:
            set_tasks(machine, path, int(next_step == "running"), "step_0")
    with watcher:
        machine.usage(path, cpu=12)
        set_tasks(machine, path, 0)
    with watcher:
        set_tasks(machine, path, 1, "step_0")
        machine.remove(path)
    assert ended(watcher.scrape(), "1") == (12, 100, 0)


def test_short_htcondor_jobs_in_one_slot(machine, watch):
    watcher = watch()
    path = None
    for number in (1, 2, 3):
        with watcher:
            if path:
                machine.remove(path)
            path = machine.condor_job(None, starter=number * 100, cpu=0)
            ad = f"var/lib/condor/execute/dir_{number * 100}/scratch/.job.ad"
            machine.write({ad: slot_ad(f"{number}.0")})
        with watcher:
            machine.kill(number * 100, number * 100 + 1)
            shutil.rmtree((machine.root / ad).parent)
            machine.usage(path, cpu=number, peak=number * MIB, populated=0)
    machine.remove(HTCONDOR)
    page = watcher.scrape()
    assert page.users() == dict.fromkeys(["1.0", "2.0", "3.0"], "alice")
    assert [ended(page, f"{n}.0") for n in (1, 2, 3)] == [(n, n, 1) for n in (1, 2, 3)]


def test_id_that_comes_with_no_event_is_found(machine, watch):
    watcher = watch()
    with watcher:
        machine.condor_job(None, starter=700)
    machine.write({"var/lib/condor/execute/dir_700/htcondor/.update.ad": slot_ad("7.0")})
    eventually(lambda: watcher.knows("7.0"))
    assert watcher.scrape().jobids() == {"7.0"}


def test_what_was_seen_at_launch_does_not_stick(machine, watch):
    watcher = watch()
    with watcher:
        start_unit(machine)
        machine.process(70, "9", uid=0)
    with watcher:
        machine.process(70, "work", uid=42001)
        machine.members(UNIT, 70, 71, 72)
    page = watcher.scrape()
    assert (page.users(), page.value("job_tasks")) == ({"7": "alice"}, 3)


def test_no_timer_runs_on_an_idle_node_or_for_known_jobs(machine, watch):
    watcher = watch()
    assert watcher.exporter._collector._between_scrapes() is None
    with watcher:
        start_slurm(machine)
    watcher.scrape(after=1)
    eventually(lambda: watcher.exporter._collector._between_scrapes() is None, seconds=20)


def test_burst_reads_one_job_once_and_searches_nothing(machine, watch, monkeypatch):
    paths = [start_slurm(machine, jobid) for jobid in range(1, 6)]
    watcher = watch()
    watcher.scrape()
    eventually(lambda: watcher.exporter._collector._between_scrapes() is None)
    calls = []
    monkeypatch.setattr(CgroupFinder, "scan", lambda self: calls.append("scan"))
    monkeypatch.setattr(CgroupWatch, "look", lambda self, *_, **__: calls.append(self.cgroup.path))
    with watcher:
        for _ in range(100):
            machine.usage(paths[0])
            set_tasks(machine, paths[0], 1)
    assert calls == [f"/{paths[0]}"]


def test_watches_are_bounded_and_given_back(machine, watch):
    watcher = watch()
    before = watcher.kernel_watches()
    with watcher:
        path = start_slurm(machine)
        start_unit(machine)
        for number in range(300):
            set_tasks(machine, path, 0, f"step_{number}")
            (machine.cgroups / UNIT / f"child{number}").mkdir()
    assert watcher.kernel_watches() - before < 70
    with watcher:
        set_tasks(machine, path, 0)
    with watcher:
        # Moved, because the kernel drops by itself the watch on a plain file that is deleted.
        for name in (path, UNIT):
            os.rename(machine.cgroups / name, machine.root / Path(name).name)
    assert watcher.kernel_watches() == before
    assert watcher.scrape().value("job_usage_final", jobid="1") == 0


def test_jobs_beyond_the_limit_are_scraped_and_watched_later(machine, watch, monkeypatch, caplog):
    monkeypatch.setattr(inotify, "fair_share", lambda: 12)
    watcher = watch()
    paths = {str(n): f"system.slice/xcecd-worker-{n}.service" for n in range(10, 30)}
    with watcher:
        for path in paths.values():
            start_unit(machine, path)
    assert (watcher.scrape().value("node_jobs", scheduler="xce"), watcher.kernel_watches()) == (
        20,
        12,
    )
    assert caplog.text.count("max_user_watches") == 1
    last = paths.pop("29")
    with watcher:
        for path in paths.values():
            machine.remove(path)
    watcher.scrape()
    with watcher:
        machine.usage(last, cpu=11, populated=0)
    machine.remove(last)
    assert ended(watcher.scrape(), "29") == (11, 100, 1)


def test_queue_overflow(machine, watch):
    queue = int(Path("/proc/sys/fs/inotify/max_queued_events").read_text())
    if queue > 100_000:
        pytest.skip("the queue is too long to fill")
    gone = start_slurm(machine)
    watcher = watch()
    with watcher:
        for _ in range(queue // 2 + 1):
            (machine.cgroups / "noise").touch()
            (machine.cgroups / "noise").unlink()
        machine.remove(gone)
        start_unit(machine)
    with watcher:
        machine.usage(UNIT, cpu=11, populated=0)
    machine.remove(UNIT)
    page = watcher.scrape()
    assert (ended(page, "1"), ended(page, "7")) == ((10, 100, 0), (11, 100, 1))
    assert page.value("source_errors_total", source="inotify", reason="overflow") == 1


def test_without_inotify_scrapes_go_on(machine, watch, monkeypatch, caplog):
    def refuse():
        raise OSError(errno.EMFILE, "Too many open files")

    monkeypatch.setattr(collector, "Inotify", refuse)
    watcher = watch()
    start_unit(machine)
    assert [watcher.scrape().jobids() for _ in range(2)] == [{"7"}] * 2
    (message,) = caplog.messages
    assert "inotify is unavailable: Too many open files" in message


def test_v1_is_read_only_at_scrapes(machine, watch, caplog):
    (machine.cgroups / "cgroup.controllers").unlink()
    (machine.cgroups / "memory").mkdir()
    with caplog.at_level(logging.INFO):
        watch().scrape()
    (message,) = caplog.messages
    assert "cgroup v1" in message


def test_once_says_what_it_misses(machine):
    result = run("node", "--once", "--log.level=debug", *machine.flags)
    assert result.stderr.count(b"read only at scrapes") == 1


def test_report_of_an_older_node_is_not_final(machine, watch):
    start_unit(machine)
    body = json.loads(watch().exporter.serve_jobs().body)
    del body["parts"][0]["final"]
    assert protocol.decode(json.dumps(body).encode()).parts[0].final is False
