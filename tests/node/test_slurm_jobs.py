"""Finding and naming Slurm's jobs."""

import pytest

from tests.support.machine import BOOT_TIME, GIB, MIB, SCOPE

SLUID = "s5K1KKYAYG5D00"


@pytest.mark.parametrize(
    "scope",
    [
        SCOPE,
        "system.slice/n01_slurmstepd.scope",
        "batch.slice/slurmstepd.scope",
        "kubepods.slice/pod-1.slice/cri-2.scope/system.slice/slurmstepd.scope",
    ],
)
def test_scope_is_found_with_no_flags(machine, node, scope):
    machine.slurm_job(71, scope=scope)
    machine.usage(f"{scope}/system")
    assert node(machine).scrape().jobids() == {"71"}


@pytest.mark.parametrize("title", ["slurmstepd: [812.batch]", "slurmstepd: [812.extern stepmgr]"])
def test_sluid_is_mapped_by_the_step_daemons_title(machine, node, title):
    path = machine.slurm_job(812, name=SLUID)
    machine.process(8120, "slurmstepd", title=title, cgroup=f"{path}/step_batch/slurm")
    assert node(machine).scrape().users() == {"812": "alice"}


def test_sluid_without_a_step_daemon_is_measured_and_later_renamed(machine, node):
    machine.slurm_job(812, name=SLUID)
    machine.kill(8120)
    exporter = node(machine)
    assert exporter.scrape().by("jobid", "job_memory_rss_bytes") == {SLUID: 100 * MIB}
    machine.slurm_job(812, name=SLUID)
    assert exporter.scrape().jobids() == {"812"}


@pytest.mark.parametrize(("pid", "uid"), [(8120, 42001), (8121, 0)])
def test_title_counts_only_from_root_in_the_daemons_cgroup(machine, node, pid, uid):
    path = machine.slurm_job(812, name=SLUID)
    machine.kill(8120)
    machine.process(pid, "slurmstepd", uid=uid, title="slurmstepd: [5.batch]", cgroup=path)
    assert node(machine).scrape().jobids() == {SLUID}


def test_owner_is_the_tasks_uid_where_it_has_no_name(machine, node):
    machine.slurm_job(3, uid=41500)
    assert node(machine).scrape().users() == {"3": "41500"}


def test_helper_beside_the_step_daemon_is_not_the_owner(machine, node):
    machine.members(f"{machine.slurm_job(3)}/step_batch/slurm", 30, 39)
    machine.process(39, "helper", uid=64030, parent=30)
    assert node(machine).scrape().users() == {"3": "alice"}


def test_roots_job_is_roots(machine, node):
    machine.slurm_job(3, uid=0)
    assert node(machine).scrape().users() == {"3": "root"}


def test_info_waits_while_an_allocation_has_only_slurms_own_processes(machine, node):
    path = machine.slurm_job(3)
    machine.kill(31)
    machine.members(f"{path}/step_extern/user/task_special", 32)
    machine.process(32, "sleep", parent=30, cgroup=path)
    exporter = node(machine)
    page = exporter.scrape()
    assert (page.users(), page.value("node_jobs")) == ({}, 1)
    machine.process(31, "work", uid=42002, parent=30, cgroup=path)
    assert exporter.scrape().users() == {"3": "bob"}


def test_leftover_directory_is_no_job(machine, node):
    machine.slurm_job(55, populated=0)
    machine.slurm_job(90)
    page = node(machine).scrape()
    assert (page.jobids(), page.value("node_jobs")) == ({"90"}, 1)


def test_process_that_vanishes_after_it_is_listed(machine, node):
    path = machine.slurm_job(8)
    machine.members(f"{path}/step_batch/user/task_0", 7777, 81)
    page = node(machine).scrape()
    assert (page.users(), page.find("source_errors_total")) == ({"8": "alice"}, [])


def test_cpus_are_never_the_whole_machine(machine, node):
    for jobid in (1, 2, 3):
        path = machine.slurm_job(jobid)
        machine.cgroup(path, {"cpuset.cpus": "\n", "cpuset.cpus.effective": "0-255\n"})
    machine.cgroup(f"{SCOPE}/job_1", {"cpuset.cpus": "0-2,7\n"})
    machine.write({"proc/21/environ": "A=b\0SLURM_CPUS_ON_NODE=6\0"})
    assert node(machine).scrape().by("jobid", "job_cpus") == {"1": 4, "2": 6}


def test_start_falls_back_to_the_directorys_time(machine, node):
    machine.slurm_job(1, started=70)
    path = machine.slurm_job(2)
    machine.kill(20, 21)
    assert node(machine).scrape().by("jobid", "job_start_time_seconds") == {
        "1": BOOT_TIME + 70,
        "2": pytest.approx((machine.cgroups / path).stat().st_mtime, abs=0.001),
    }


def test_users_own_cgroups_are_no_jobs(machine, node):
    delegated = "user.slice/user-42001.slice/user@42001.service"
    machine.usage(f"{delegated}/slurmstepd.scope/job_9")
    machine.usage(f"{machine.slurm_job(1)}/step_batch/user/slurmstepd.scope/job_8")
    assert node(machine).scrape().jobids() == {"1"}


class TestLegacyHierarchies:
    JOB = "slurm/uid_42001/job_4"

    @pytest.fixture
    def machine(self, machine):
        (machine.cgroups / "cgroup.controllers").unlink()
        machine.process(41, "work", uid=42001, cpu=3, anon=50 * MIB)
        machine.cgroup(f"freezer/{self.JOB}/step_0", {"cgroup.procs": "41\n", "tasks": "41\n42\n"})
        return machine

    def test_cache_is_not_used_memory(self, machine, node):
        stat = f"rss 0\ntotal_cache {8 * GIB}\ntotal_rss {2 * GIB}\ntotal_shmem {256 * MIB}\n"
        machine.cgroup(
            f"memory/{self.JOB}", {"memory.stat": stat, "memory.limit_in_bytes": 10 * GIB}
        )
        page = node(machine).scrape()
        names = ("rss", "shmem", "cache", "limit", "swap")
        values = [page.value(f"job_memory_{name}_bytes") for name in names]
        assert values == [2 * GIB, 256 * MIB, 7.75 * GIB, 10 * GIB, None]

    def test_job_that_is_only_in_the_freezer(self, machine, node):
        page = node(machine).scrape()
        assert page.by("resource", "job_fallback_info") == {"cpu": 1, "memory": 1}
        assert page.total("job_cpu_seconds_total") == 3
        assert page.value("job_memory_rss_bytes") == 50 * MIB
        assert page.value("job_tasks") == 2

    def test_controller_that_is_attached_late_is_used_and_then_never_left(self, machine, node):
        exporter = node(machine)
        exporter.scrape()
        machine.cgroup(f"cpuacct/{self.JOB}", {"cpuacct.stat": "user 100\nsystem 0\n"})
        assert exporter.scrape().total("job_cpu_seconds_total") == 3
        machine.cgroup(f"cpuacct/{self.JOB}", {"cpuacct.stat": "user 900\nsystem 100\n"})
        page = exporter.scrape()
        assert page.by("mode", "job_cpu_seconds_total") == {"user": 9, "system": 1}
        assert page.by("resource", "job_fallback_info") == {"memory": 1}
        machine.remove("cpuacct/slurm")
        assert exporter.scrape().total("job_cpu_seconds_total") is None

    def test_oom_kills_outlive_their_step(self, machine, node):
        control = "oom_kill_disable 0\nunder_oom 0\noom_kill {}\n"
        machine.cgroup(f"memory/{self.JOB}", {"memory.oom_control": control.format(0)})
        machine.cgroup(f"memory/{self.JOB}/step_0", {"memory.oom_control": control.format(2)})
        exporter = node(machine)
        assert exporter.scrape().value("job_oom_kills_total") == 2
        machine.remove(f"memory/{self.JOB}/step_0")
        assert exporter.scrape().value("job_oom_kills_total") == 2

    def test_leftover_directory_is_no_job(self, machine, node):
        machine.cgroup(f"freezer/{self.JOB}/step_0", {"cgroup.procs": ""})
        page = node(machine).scrape()
        assert (page.jobids(), page.value("node_jobs")) == (set(), 0)


def test_v1_job_whose_memory_cgroup_goes_first_is_no_error(machine, node):
    path = "slurm/uid_42001/job_8"
    machine.as_v1().v1_job(path, 10)
    machine.cgroup(f"freezer/{path}", {"cgroup.procs": "10\n", "tasks": "10\n"})
    machine.process(10, "work", uid=42001)
    exporter = node(machine, descriptors=0)
    assert exporter.scrape().value("job_oom_kills_total") == 0
    machine.remove(f"memory/{path}")
    exporter.scrape(after=60)
    before = exporter.scrape(after=60).total("source_errors_total", source="cgroup")
    assert exporter.scrape(after=60).total("source_errors_total", source="cgroup") == before
