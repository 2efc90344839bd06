"""What cannot be read is absent and counted, and costs nothing else."""

import errno
import logging
import os

import pytest

from rusage_exporter.kernel import cgroup_reader
from tests.support.machine import MIB, SCOPE

GARBAGE = ["", "\n", "anon\n", "anon -5\nuser_usec 1_0\n", "anon 1e3\nuser_usec 0x1\n", "\0\1\2"]


@pytest.mark.parametrize("content", GARBAGE)
@pytest.mark.parametrize(
    ("file", "lost", "unmeasured"),
    [
        ("cpu.stat", {"cpu_seconds_total"}, {"cpu": 1, "memory": 0}),
        (
            "memory.stat",
            {"memory_rss_bytes", "memory_shmem_bytes", "memory_cache_bytes"},
            {"cpu": 0, "memory": 1},
        ),
        ("memory.current", {"memory_current_bytes"}, {"cpu": 0, "memory": 0}),
        ("memory.max", {"memory_limit_bytes"}, {"cpu": 0, "memory": 0}),
        ("memory.events", {"oom_kills_total"}, {"cpu": 0, "memory": 0}),
        ("cgroup.events", set(), {"cpu": 0, "memory": 0}),
    ],
)
def test_bad_file_costs_only_its_own_values(machine, node, content, file, lost, unmeasured):
    path = machine.slurm_job(1, limit=MIB)
    machine.slurm_job(2, limit=MIB)
    exporter = node(machine)
    exporter.scrape()
    machine.cgroup(path, {file: content})
    page = exporter.scrape()

    def names(jobid):
        return {
            s.name[len("rusage_job_") :] for s in page.samples if s.labels.get("jobid") == jobid
        }

    assert names("2") - names("1") == lost
    assert page.by("resource", "node_jobs_unmeasured") == unmeasured
    reason = "malformed" if content.strip() else "empty"
    assert page.by("reason", "source_errors_total") == {reason: 1}
    assert page.value("source_up", source="cgroup") == 1


def test_cause_is_logged_once_counted_always_and_recovers(machine, node, caplog):
    paths = [machine.slurm_job(jobid) for jobid in (1, 2)]
    for path in paths:
        machine.cgroup(path, {"cpu.stat": "junk"})
    exporter = node(machine)
    with caplog.at_level(logging.INFO):
        pages = [exporter.scrape() for _ in range(3)]
    assert pages[-1].total("source_errors_total") == 6
    assert len(caplog.messages) == 1
    assert "cpu.stat: no user_usec line in b'junk'" in caplog.text
    machine.usage(paths[0], cpu=7)
    assert exporter.scrape().total("job_cpu_seconds_total") == 7


@pytest.mark.parametrize("descriptors", [500, 0])
def test_job_that_vanishes_between_search_and_read(machine, node, monkeypatch, descriptors):
    doomed = machine.slurm_job(1, cpu=9)
    machine.slurm_job(2)
    exporter = node(machine, descriptors=descriptors)
    exporter.scrape()
    real_read, real_pread = cgroup_reader.CgroupReader.read, os.pread

    def remove_then_read(reader, **options):
        if (machine.cgroups / doomed).exists():
            machine.remove(doomed)
        return real_read(reader, **options)

    def pread_as_the_kernel_does(descriptor, size, offset):
        if os.fstat(descriptor).st_nlink == 0:
            raise OSError(errno.ENODEV, "No such device")
        return real_pread(descriptor, size, offset)

    monkeypatch.setattr(cgroup_reader.CgroupReader, "read", remove_then_read)
    monkeypatch.setattr(os, "pread", pread_as_the_kernel_does)
    page = exporter.scrape()
    assert page.by("jobid", "job_memory_rss_bytes").keys() == {"2"}
    assert page.by("jobid", "job_cpu_seconds_total", mode="user") == {"1": 9, "2": 10}
    assert page.by("reason", "source_errors_total") == {"vanished": 1}


def test_file_that_cannot_be_read(machine, node):
    path = machine.slurm_job(1)
    (machine.cgroups / path / "memory.peak").unlink()
    (machine.cgroups / path / "memory.peak").mkdir()
    page = node(machine).scrape()
    assert page.value("job_memory_peak_bytes") is None
    assert page.value("job_memory_rss_bytes") == 100 * MIB
    assert page.by("reason", "source_errors_total") == {"unreadable": 1}


def test_long_file_is_read_whole(machine, node):
    lines = "".join(f"8:{minor} rbytes=1 wbytes=2 rios=0 wios=0\n" for minor in range(500))
    machine.cgroup(machine.slurm_job(1), {"io.stat": lines})
    assert node(machine).scrape().value("job_io_written_bytes_total") == 1000


def test_missing_mount_does_not_read_as_no_jobs(machine, node):
    machine.slurm_job(1)
    exporter = node(machine)
    exporter.scrape()
    machine.cgroups.rename(machine.root / "elsewhere")
    page = exporter.scrape()
    assert (page.value("source_up", source="cgroup"), page.value("node_jobs")) == (0, None)
    assert page.jobids() == set()
    assert exporter.exporter.serve_jobs().status == 503
    (machine.root / "elsewhere").rename(machine.cgroups)
    assert exporter.scrape().value("node_jobs") == 1


def test_scope_that_cannot_be_listed_does_not_read_as_no_jobs(machine, node, monkeypatch):
    machine.slurm_job(1)
    real_open = os.open

    def refuse(path, *arguments, **options):
        if str(path).endswith(SCOPE):
            raise PermissionError(errno.EACCES, "Permission denied")
        return real_open(path, *arguments, **options)

    monkeypatch.setattr(os, "open", refuse)
    page = node(machine).scrape()
    assert page.value("source_errors_total", source="cgroup", reason="permission") == 1
    assert page.value("source_up", source="cgroup") == 0
    assert page.value("node_jobs") != 0


def test_missing_procfs_costs_only_names(machine, node):
    machine.slurm_job(1)
    page = node(machine, "--path.procfs=/nonexistent").scrape()
    assert page.value("source_up", source="procfs") == 0
    assert (page.value("job_memory_rss_bytes", jobid="1"), page.users()) == (100 * MIB, {})


def test_fallback_with_no_readable_process_is_unmeasured(machine, node):
    machine.members("xcecd-worker-1.service", 999)
    page = node(machine).scrape()
    assert page.by("resource", "node_jobs_unmeasured") == {"cpu": 1, "memory": 1}
    assert page.find("job_cpu_seconds_total") == page.find("job_fallback_info") == []


def test_mount_that_goes_while_the_node_is_idle(machine, node):
    path = machine.slurm_job(1)
    exporter = node(machine)
    exporter.scrape()
    machine.remove(path)
    assert exporter.scrape().value("node_jobs") == 0
    machine.cgroups.rename(machine.root / "elsewhere")
    assert exporter.scrape().value("node_jobs") is None


def test_controller_that_is_turned_off_under_a_job(machine, node):
    directory = machine.cgroups / machine.slurm_job(1)
    os.utime(directory, (1, 1))
    exporter = node(machine, descriptors=0)
    exporter.scrape()
    for file in directory.glob("memory.*"):
        file.unlink()
    os.utime(directory, (1, 1))
    exporter.scrape()
    assert exporter.scrape().by("resource", "job_fallback_info") == {"memory": 1}


def test_last_reading_without_cpu_time_is_not_final(machine, node):
    path = machine.slurm_job(1)
    exporter = node(machine)
    exporter.scrape()
    machine.cgroup(path, {"cpu.stat": "", "cgroup.events": "populated 0\n"})
    page = exporter.scrape()
    assert (page.value("job_usage_final"), page.total("job_cpu_seconds_total")) == (0, 10)
