"""I/O from /proc, for jobs whose cgroup has no io controller."""

import os
import subprocess
import sys

import pytest

from rusage_exporter import resources
from rusage_exporter.health import Source
from rusage_exporter.kernel.processes import IoMeter
from rusage_exporter.kernel.procfs import Procfs


def io(page):
    return page.value("job_io_read_bytes_total"), page.value("job_io_written_bytes_total")


@pytest.fixture
def job(machine, node):
    """Gives the page a minute later, in which the job has been busy."""
    path = machine.slurm_job(1)
    machine.io(10, 1, 2)
    machine.io(11, 100, 200)
    exporter = node(machine)

    def later(seconds=61):
        machine.usage(path, cpu=exporter.now)
        return exporter.scrape(after=seconds)

    later.path, later.exporter, later.task = path, exporter, f"{path}/step_batch/user/task_0"
    return later


def test_is_marked_and_is_no_warning(job, caplog):
    page = job()
    assert (io(page), page.value("job_io_from_proc_info")) == ((101, 202), 1)
    assert page.find("job_fallback_info") == []
    assert caplog.messages == []


@pytest.mark.parametrize(("daemons", "expected"), [((131, 232), (131, 232)), ((1, 2), (101, 202))])
def test_ended_task_counts_once_whether_or_not_it_is_reaped(machine, job, daemons, expected):
    job()
    machine.kill(11)
    machine.members(job.task)
    machine.io(10, *daemons)
    assert io(job()) == io(job()) == expected


def test_reused_pid_adds_to_the_count(machine, job):
    job()
    machine.reuse_pid(11, "work", parent=10, started=99)
    machine.io(11, 5, 5)
    assert io(job()) == (106, 207)


def test_step_daemons_share_is_at_most_ten_minutes_old(machine, job):
    job()
    machine.io(10, 5, 6)
    machine.io(11, 300, 400)
    assert (io(job()), io(job(539))) == ((301, 402), (305, 406))


@pytest.mark.parametrize(("pid", "seconds"), [(10, 600), (11, 60)])
def test_absent_while_any_process_is_unreadable(machine, job, pid, seconds):
    job()
    file = machine.root / f"proc/{pid}/io"
    file.rename(machine.root / "away")
    page = job(seconds)
    assert (io(page), page.find("job_io_from_proc_info")) == ((None, None), [])
    assert page.find("source_errors_total") == []
    (machine.root / "away").rename(file)
    assert io(job()) == (101, 202)


def test_cgroups_own_figure_comes_first(machine, job):
    machine.cgroup(job.path, {"io.stat": "8:0 rbytes=7 wbytes=8\n"})
    page = job()
    assert (io(page), page.find("job_io_from_proc_info")) == ((7, 8), [])


def test_controller_that_comes_late_does_not_lower_the_count(machine, job):
    job()
    machine.cgroup(job.path, {"io.stat": "8:0 rbytes=7 wbytes=8\n"})
    machine.io(11, 300, 400)
    assert io(job()) == (301, 402)


def test_final_figures_go_without_an_earlier_sample(machine, job):
    job()
    machine.usage(job.path, cpu=5000, populated=0)
    page = job.exporter.scrape()
    assert (page.value("job_usage_final"), io(page)) == (1, (None, None))
    assert page.find("job_io_from_proc_info") == []


def test_sum_keeps_the_share_of_a_cgroup_that_ends_first(machine, job):
    other = "system.slice/n2_slurmstepd.scope/job_1"
    machine.usage(other)
    machine.members(other, 30)
    machine.process(30, "work")
    machine.io(30, 1000, 1000)
    assert io(job()) == (1101, 1202)
    machine.usage(other, populated=0)
    assert io(job()) == (1101, 1202)


def test_job_without_a_cgroup(machine, job):
    machine.remove(job.path)
    page = job.exporter.scrape()
    assert io(page) == (101, 202)
    assert page.by("resource", "job_fallback_info") == {"cpu": 1, "memory": 1}
    assert page.value("job_io_from_proc_info") == 1


def test_processes_are_read_once_a_minute_and_only_when_busy(machine, job, monkeypatch):
    job()
    reads, real = [], Procfs.storage_bytes
    monkeypatch.setattr(Procfs, "storage_bytes", lambda p, pid: reads.append(pid) or real(p, pid))
    job.exporter.scrape(after=61)
    machine.usage(job.path, cpu=9999)
    assert (io(job.exporter.scrape(after=15)), reads) == ((101, 202), [])
    (machine.root / "proc/10/io").unlink()
    job(600)
    reads.clear()
    job()
    assert reads == [10]


WRITER = """
import os, subprocess, sys
subprocess.run(["dd", "if=/dev/zero", f"of={sys.argv[1]}", "bs=1M", "count=4", "status=none"])
print(flush=True)
input()
"""


def test_real_child_that_no_sample_saw(tmp_path):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", WRITER, tmp_path / "out"], **pipes) as parent:
        parent.stdout.readline()
        measured = IoMeter(Procfs("/proc", Source("procfs"))).measure(lambda: [parent.pid])
        parent.stdin.write(b"\n")
        parent.stdin.flush()
        # The kernel's own account, in blocks. It is 0 where the directory is in memory.
        blocks = os.wait4(parent.pid, 0)[2].ru_oublock
    assert measured[resources.IO_WRITTEN] == pytest.approx(blocks * 512, abs=2**18)
