"""Clock steps, reused pids and names, and a shortage of descriptors."""

import errno
import resource
import time

import psutil
import pytest

from rusage_exporter import protocol
from rusage_exporter.demo.children import local_session
from rusage_exporter.kernel import procfs
from tests.support.exporters import COMMAND, eventually
from tests.support.machine import BOOT_TIME, MIB, slot_ad
from tests.support.page import Page


def step_clock(machine, monkeypatch, seconds):
    real = time.time
    monkeypatch.setattr(time, "time", lambda: real() + seconds)
    machine.write({"proc/stat": f"btime {BOOT_TIME + seconds}\n"})


@pytest.mark.parametrize("seconds", [86400, -(10**9)])
def test_clock_step(machine, node, monkeypatch, caplog, seconds):
    ending, _ = machine.slurm_job(1, cpu=5), machine.slurm_job(2, cpu=6)
    exporter = node(machine)
    assert exporter.scrape().find("source_errors_total") == []
    step_clock(machine, monkeypatch, seconds)
    machine.remove(ending)
    machine.slurm_job(3, cpu=7)
    page = exporter.scrape()
    started = BOOT_TIME + 50
    assert page.by("jobid", "job_start_time_seconds") == {
        "1": started,
        "2": started,
        "3": started + seconds,
    }
    assert page.value("job_end_time_seconds", jobid="1") >= started
    assert page.by("jobid", "job_cpu_seconds_total", mode="user") == {"1": 5, "2": 6, "3": 7}
    assert "1" in exporter.scrape(after=299).jobids()
    page = exporter.scrape(after=2)
    assert page.jobids() == {"2", "3"}
    assert page.value("source_errors_total", source="clock", reason="stepped") == 1
    assert f"set by {seconds:+} s" in caplog.text


def test_zeros_are_still_checked_after_the_clock_is_set_back(machine, node, monkeypatch):
    path = machine.slurm_job(1)
    exporter = node(machine)
    exporter.scrape()
    step_clock(machine, monkeypatch, -(10**9))
    machine.usage(path, anon=0)
    assert exporter.scrape(after=10).value("node_jobs_misread", resource="memory") == 1


def job_without_cgroup(machine, jobid, pid, make=None, **details):
    (make or machine.process)(pid, "slurmstepd", title=f"slurmstepd: [{jobid}.batch]", **details)
    machine.process(jobid * 1000, "work", uid=42001, parent=pid, cpu=jobid, started=99)


def cpu(page):
    return page.by("jobid", "job_cpu_seconds_total", mode="user")


def test_pid_of_a_task_goes_to_a_stranger(machine, node):
    job_without_cgroup(machine, 1, 10)
    machine.process(11, "work", uid=42001, parent=10, cpu=5, started=60)
    exporter = node(machine)
    assert cpu(exporter.scrape()) == {"1": 6}
    machine.reuse_pid(11, "stranger", uid=42002, cpu=1000, anon=900 * MIB, started=200)
    page = exporter.scrape()
    assert (cpu(page), page.value("job_memory_rss_bytes")) == ({"1": 6}, 2 * MIB)


def test_pid_of_a_step_daemon_goes_to_the_next_jobs(machine, node):
    job_without_cgroup(machine, 1, 10)
    machine.process(20, "cron")
    exporter = node(machine)
    exporter.scrape()
    machine.kill(1000)
    job_without_cgroup(machine, 2, 10, machine.reuse_pid, started=90)
    job_without_cgroup(machine, 3, 20, machine.reuse_pid, started=90)
    page = exporter.scrape()
    assert cpu(page) == {"1": 1, "2": 2, "3": 3}
    assert page.by("jobid", "job_end_time_seconds").keys() == {"1"}


def test_requeued_job_whose_step_daemon_gets_the_same_pid(machine, node):
    job_without_cgroup(machine, 1, 10, cpu=50)
    exporter = node(machine)
    assert cpu(exporter.scrape()) == {"1": 51}
    machine.kill(1000)
    job_without_cgroup(machine, 1, 10, machine.reuse_pid, started=90)
    assert cpu(exporter.scrape()) == {"1": 1}


def test_old_answer_of_condor_who_does_not_name_the_pids_next_holder(machine, node, commands):
    answer = machine.root / "who"
    answer.write_text(slot_ad("5.0") + "StarterPid = 100\nJobPid = 101\n")
    commands.shell("condor_who", f"cat '{answer}'")
    first = machine.condor_job(None, 100)
    exporter = node(machine)
    exporter.exporter.finish_lookups()
    assert "5.0" in exporter.scrape().jobids()
    answer.write_text("")
    machine.remove(first)
    second = machine.condor_job(None, 100, slot="slot1_2", cpu=77)
    machine.reuse_pid(100, "condor_starter", started=90)
    machine.reuse_pid(101, "work", uid=42002, parent=100, started=91, cgroup=second)
    assert cpu(exporter.scrape()) == {"5.0": 10, second.rpartition("/")[2]: 77}


@pytest.mark.parametrize("descriptors", [500, 0])
@pytest.mark.parametrize("events", [False, True])
def test_cgroup_that_is_made_again_between_two_scrapes(machine, node, descriptors, events):
    path = machine.slurm_job(1, cpu=500, peak=900 * MIB)
    machine.slurm_job(2)
    exporter = node(machine, descriptors=descriptors)
    if events:
        exporter.exporter.start()

    def incarnation():
        parts = protocol.decode(exporter.exporter.serve_jobs().body).parts
        return next(part.incarnation for part in parts if part.jobid == "1")

    before = incarnation()
    with exporter.exporter._lock:
        # Moved aside, since the kernel never gives a new cgroup the old one's inode.
        (machine.cgroups / path).rename(machine.root / "removed")
        machine.slurm_job(1, cpu=2, started=900, uid=42002)
    page = exporter.scrape()
    assert (cpu(page), page.users()) == ({"1": 2, "2": 10}, {"1": "bob", "2": "alice"})
    assert page.value("job_memory_peak_bytes", jobid="1") == 100 * MIB
    assert page.value("job_start_time_seconds", jobid="1") == BOOT_TIME + 900
    assert incarnation() != before


def test_real_exporter_gives_up_held_files_when_descriptors_run_out(machine, children, cleanup):
    for jobid in range(1, 21):
        machine.slurm_job(jobid)
    address = children.serve("node", [*COMMAND, "node", *machine.flags])
    (process,) = (p for p in psutil.Process().children() if str(address) in " ".join(p.cmdline()))
    session = cleanup.enter_context(local_session())

    def scrape():
        return Page(session.get(f"http://{address}/metrics", timeout=120).content)

    assert scrape().value("node_jobs") == 20
    assert process.num_fds() > 160
    process.rlimit(resource.RLIMIT_NOFILE, (100, 100))
    machine.slurm_job(21, uid=42002)
    eventually(lambda: scrape().users().get("21") == "bob")
    page = scrape()
    assert page.value("source_errors_total", source="cgroup", reason="descriptors") >= 1
    assert (page.value("node_jobs"), page.total("node_jobs_unmeasured")) == (21, 0)


def test_no_descriptor_at_all_reads_as_unknown_and_passes(machine, node):
    path = machine.slurm_job(1, cpu=5)
    exporter = node(machine)
    exporter.scrape()
    held = 500 - exporter.budget.available
    machine.usage(path, cpu=6)
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (0, limits[1]))
    try:
        page, status = exporter.scrape(), exporter.exporter.serve_jobs().status
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert (page.value("source_up", source="cgroup"), status) == (0, 503)
    assert (page.value("node_jobs"), page.jobids()) == (None, set())
    page = exporter.scrape(after=61)
    assert (cpu(page), page.find("job_end_time_seconds")) == ({"1": 6}, [])
    assert exporter.budget.available == 0
    exporter.scrape(after=601)
    assert exporter.budget.available == 500 - held


def test_process_that_a_shortage_hid_is_read_again(machine, node, monkeypatch):
    exporter = node(machine)
    exporter.scrape()
    job_without_cgroup(machine, 1, 10)

    def refuse(path):
        raise OSError(errno.ENFILE, "Too many open files in system")

    with monkeypatch.context() as patch:
        patch.setattr(procfs, "read_small", refuse)
        assert exporter.scrape().value("source_errors_total", reason="descriptors") == 2
    assert cpu(exporter.scrape()) == {"1": 1}
