"""What is read less often than at every scrape: how old it may be, and how the work is spread."""

import errno
import os
import time
from collections import Counter
from contextlib import ExitStack

import pytest

from rusage_exporter import protocol, resources
from rusage_exporter.health import Source
from rusage_exporter.kernel import procfs
from rusage_exporter.node.cgroups.census import Census
from tests.support.machine import BOOT_TIME, MIB

PRESSURE = {f"{it}.pressure": "some avg10=0.00 total=5000000\n" for it in resources.PRESSURE}


@pytest.fixture
def job(machine, node):
    """Gives the page some seconds later, in which the job has been busy."""
    path, exporter = machine.slurm_job(1), node(machine)
    machine.cgroup(path, {"cpuset.cpus": "0\n"})

    def later(seconds):
        machine.usage(path, cpu=exporter.now + seconds)
        return exporter.scrape(after=seconds)

    later.path, later.exporter, later.task = path, exporter, f"{path}/step_batch/user/task_0"
    return later


def test_tasks_and_cpus_are_at_most_ten_minutes_old(machine, job):
    assert job(0).value("job_tasks") == 2
    machine.cgroup(job.task, {"cgroup.threads": "11\n12\n13\n14\n"})
    machine.cgroup(job.path, {"cpuset.cpus": "0-2\n"})
    pages = [job(30) for _ in range(20)]
    assert [page.value("job_tasks") for page in pages] == 19 * [2] + [5]
    assert pages[-1].value("job_cpus") == 3


def test_young_job_is_counted_each_minute(machine, job):
    machine.process(10, "slurmstepd", started=time.time() - BOOT_TIME)
    machine.process(11, "work", uid=42001, started=time.time() - BOOT_TIME)
    job(0)
    machine.cgroup(job.task, {"cgroup.threads": "11\n12\n"})
    assert job(60).value("job_tasks") == 3


def test_process_that_starts_or_ends_counts_within_a_minute_of_being_seen(machine, job):
    machine.io(10, 1, 1)
    machine.io(11, 10, 10)
    job(0)
    machine.process(12, "child", parent=11, started=99)
    machine.io(12, 100, 100)
    machine.members(job.task, 11, 12)
    job(30)
    page = job(30)
    assert (page.value("job_tasks"), page.value("job_io_read_bytes_total")) == (3, 111)
    machine.kill(12)
    machine.members(job.task, 11)
    job(30)
    assert job(30).value("job_tasks") == 2


@pytest.mark.parametrize("parent", [1, 5], ids=["an orphan", "a step that slurmd starts"])
def test_process_whose_parent_is_outside_the_job_counts_as_soon(machine, job, parent):
    machine.process(5, "slurmd")
    machine.io(10, 1, 1)
    machine.io(11, 10, 10)
    # Beforehand, since a new cgroup changes its parent's time on a tmpfs, unlike on cgroupfs.
    machine.members(place := f"{job.path}/step_0/user/task_0")
    job(0)
    machine.process(12, "work", parent=parent, started=99, cgroup=place)
    machine.io(12, 100, 100)
    machine.members(place, 12)
    job(30)
    page = job(30)
    assert (page.value("job_tasks"), page.value("job_io_read_bytes_total")) == (3, 111)


def test_process_that_moves_within_its_job_still_counts(machine, steady):
    assert steady(0).value("job_tasks") == 2
    machine.members(steady.task)
    machine.members(f"{steady.task}/own", 11)
    assert steady(600).value("job_tasks") == 2


def test_jobs_of_one_shape_with_other_names_are_all_counted(machine, node):
    for jobid, task in enumerate(["task_1", "task_1", "other", "task_1"], 1):
        machine.members(f"{machine.slurm_job(jobid)}/step_batch/user/{task}", *range(jobid))
    assert node(machine).scrape().by("jobid", "job_tasks") == {"1": 3, "2": 4, "3": 5, "4": 6}


def test_threads_of_a_threaded_cgroup_count(machine, job, monkeypatch):
    machine.cgroup(f"{job.task}/threaded", {"cgroup.threads": "12\n13\n"})
    real_open = os.open

    def refuse(path, *arguments, **options):
        if str(path).endswith("threaded/cgroup.procs"):
            raise OSError(errno.EOPNOTSUPP, "Operation not supported")
        return real_open(path, *arguments, **options)

    monkeypatch.setattr(os, "open", refuse)
    assert job(0).value("job_tasks") == 4


def test_file_that_is_mapped_for_a_minute_between_two_censuses_is_seen(machine, job):
    map_files(machine, 10, 5)
    map_files(machine, 11, 20)
    job(0)
    map_files(machine, 11, 4000)
    job(60)
    map_files(machine, 11, 20)
    job(60)
    (part,) = protocol.decode(job.exporter.exporter.serve_jobs().body).parts
    assert part.usage[resources.MAPPED] == 4000 * MIB


@pytest.fixture
def steady(machine, node):
    """The same on a recent kernel, which tells the job's page tables and page faults."""
    path, exporter = machine.slurm_job(1), node(machine)

    def later(seconds, *, page_tables=4096, faults=0):
        memory = f"anon 9\nfile 0\nkernel 5\npagetables {page_tables}\nsock 0\nshmem 0\n"
        cpu = f"user_usec {int(exporter.now) + seconds}\nsystem_usec 0\n"
        machine.cgroup(path, {"memory.stat": f"{memory}pgfault {faults}\n", "cpu.stat": cpu})
        return exporter.scrape(after=seconds)

    def mapped_mib():
        (part,) = protocol.decode(exporter.exporter.serve_jobs().body).parts
        return part.usage[resources.MAPPED] / MIB

    later.path, later.task, later.mapped_mib = path, f"{path}/step_batch/user/task_0", mapped_mib
    return later


def map_files(machine, pid, mib):
    name, uid = ("slurmstepd", 0) if pid == 10 else ("work", 42001)
    status = f"Name:\t{name}\nUid:\t{uid}\nRssFile:\t{mib * 1024} kB\n"
    machine.write({f"proc/{pid}/status": status})


def test_job_whose_page_tables_stay_has_only_its_threads_counted(machine, steady):
    map_files(machine, 11, 1)
    assert (steady(0).value("job_tasks"), steady.mapped_mib()) == (2, 1)
    map_files(machine, 11, 2)
    machine.cgroup(steady.task, {"cgroup.threads": "11\n12\n"})
    assert (steady(600).value("job_tasks"), steady.mapped_mib()) == (3, 1)
    machine.members(f"{steady.path}/step_batch/user/adopted", 13)
    page = steady(60, page_tables=8192, faults=100)
    assert (page.value("job_tasks"), steady.mapped_mib()) == (3, 2)
    assert steady(540, page_tables=8192, faults=100).value("job_tasks") == 4


@pytest.mark.parametrize("is_young", [False, True])
@pytest.mark.parametrize("pid", [11, 12], ids=["had least", "had most"])
def test_file_that_is_read_at_random_is_seen_each_minute(machine, steady, pid, is_young):
    """All its page tables are made early on, while most of its pages are yet to be mapped."""
    started = time.time() - BOOT_TIME if is_young else 50
    machine.members(steady.task, 11, 12)
    for each, name, mib in [(10, "slurmstepd", 5), (11, "work", 2), (12, "work", 20)]:
        machine.process(each, name, started=started)
        map_files(machine, each, mib)
    steady(0)
    for minute in range(1, 13):
        map_files(machine, pid, 300 * minute)
        steady(60, faults=5000 * minute)
        assert steady.mapped_mib() == 300 * minute


def test_mapped_files_are_read_only_of_the_jobs_own_processes_and_after_faults(
    machine, steady, monkeypatch
):
    map_files(machine, 10, 5)
    map_files(machine, 11, 2)
    steady(0)
    reads, read = [], procfs.Procfs.mapped_files
    monkeypatch.setattr(
        procfs.Procfs, "mapped_files", lambda it, pid: reads.append(pid) or read(it, pid)
    )
    steady(60, faults=20)
    assert reads == []
    steady(60, faults=40)
    assert reads == [11]


def test_jobs_that_were_found_together_have_their_censuses_apart(machine, node, monkeypatch):
    paths, exporter = [machine.slurm_job(jobid) for jobid in range(1, 41)], node(machine)
    exporter.scrape()
    taken, take = [], Census.take
    monkeypatch.setattr(
        Census, "take", lambda it, of: taken.append((exporter.now, of.path)) or take(it, of)
    )
    for _ in range(20):
        for path in paths:
            machine.cgroup(path, {"cpu.stat": f"user_usec {int(exporter.now)}\nsystem_usec 0\n"})
        exporter.scrape(after=30)
    assert sorted(path[1:] for _, path in taken) == sorted(paths)
    assert max(Counter(now for now, _ in taken).values()) <= 3


def test_other_processes_are_read_again_in_turns(machine, job, monkeypatch):
    others = range(1000, 3000, 20)
    for pid in others:
        machine.process(pid, "other")
    job(0)
    reads, read = [], procfs.Procfs.process
    monkeypatch.setattr(
        procfs.Procfs, "process", lambda it, pid: reads.append(pid) or read(it, pid)
    )
    for _ in range(20):
        before = len(reads)
        job(30)
        assert len(reads) - before <= len(others) / 2
    assert sorted(reads) == list(others)


def test_process_that_another_thread_reads_as_the_first_scrape_ends(machine, monkeypatch):
    """As the thread that runs condor_who does."""
    machine.process(11, "condor_starter")
    it, read = procfs.Procfs(f"{machine.root}/proc", Source("procfs")), procfs.read_small
    with ExitStack() as scrape:
        scrape.enter_context(it.remembering())
        monkeypatch.setattr(procfs, "read_small", lambda path: scrape.close() or read(path))
        assert it.process(11).name == "condor_starter"


def test_pressure_files_that_refuse_are_not_asked_again(machine, job, monkeypatch):
    """As on an older kernel with psi=0."""
    machine.cgroup(job.path, PRESSURE)
    refused = []

    def refusing(real):
        def read(descriptor, *arguments):
            if os.readlink(f"/proc/self/fd/{descriptor}").endswith(".pressure"):
                refused.append(descriptor)
                raise OSError(errno.EOPNOTSUPP, "Operation not supported")
            return real(descriptor, *arguments)

        return read

    monkeypatch.setattr(os, "read", refusing(os.read))
    monkeypatch.setattr(os, "pread", refusing(os.pread))
    first = job(0)
    assert refused
    refused.clear()
    last = job(600)
    assert (refused, job.exporter.budget.available) == ([], 500 - 8)
    for page in (first, last):
        assert page.find("job_pressure_waiting_seconds_total") == []
        assert page.find("source_errors_total") == []
        assert page.value("job_memory_rss_bytes") == 100 * MIB


def test_pressure_files_leave_half_the_descriptors_to_the_others(machine, node):
    paths, exporter = [machine.slurm_job(n) for n in range(1, 6)], node(machine, descriptors=46)
    for path in paths:
        machine.cgroup(path, PRESSURE)
    exporter.scrape()
    assert exporter.budget.available == 46 - 2 * 11 - 3 * 8
    for path in paths:
        machine.cgroup(path, {"io.pressure": "some avg10=0.00 total=7000000\n"})
    assert exporter.scrape().total("job_pressure_waiting_seconds_total", resource="io") == 5 * 7


def test_cgroup_that_is_made_anew_during_a_scrape_gives_nothing_to_the_old_job(
    machine, job, monkeypatch
):
    job(0)

    def replace_then_refuse(descriptor, size, offset):
        if os.fstat(descriptor).st_nlink:
            machine.remove(job.path)
            machine.slurm_job(1, cpu=2, started=900)
        raise OSError(errno.ENODEV, "No such device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "pread", replace_then_refuse)
        page = job.exporter.scrape()
    assert (page.total("job_cpu_seconds_total"), page.value("node_jobs")) == (1000, 0)
    page = job.exporter.scrape()
    assert (page.total("job_cpu_seconds_total"), page.value("node_jobs")) == (2, 1)
