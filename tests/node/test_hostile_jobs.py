"""What a job's owner controls changes nobody's identity or figures.

Forged titles beside a SLUID are in test_slurm_jobs.py, and replaced ads in test_htcondor_jobs.py.
"""

import errno
import os
import subprocess
import sys

import pytest

from rusage_exporter import resources
from rusage_exporter.health import Source
from rusage_exporter.kernel.processes import ProcessMeter
from rusage_exporter.kernel.procfs import Procfs
from tests.support.exporters import Controller, promtool_findings, run
from tests.support.machine import MIB, SCOPE

SLUID = "s5K1KKYAYG5D00"
AWKWARD = 'a"b\\\n\x1b[2J<script>\udcff'


def test_anothers_id_in_the_title_the_environment_and_a_cgroups_name(machine, node):
    machine.slurm_job(1, cpu=1)
    path = machine.slurm_job(2, name=SLUID, uid=42002, cpu=2)
    task = f"{path}/step_batch/user/task_0"
    environ = "SLURM_JOB_ID=1\0SLURM_JOB_USER=alice\0PBS_JOBID=1\0LSB_JOBID=1\0"
    title = "slurmstepd: [1.batch]"
    machine.process(21, "slurmstepd", uid=42002, title=title, environ=environ, cgroup=task)
    for nested in (f"{SCOPE}/job_1", "pbs_jobs.service/jobs/1", "lsf/c/job.1.1.1"):
        machine.usage(f"{task}/{nested}", cpu=999)
    page = node(machine).scrape()
    assert page.users() == {"1": "alice", "2": "bob"}
    assert page.by("jobid", "job_cpu_seconds_total", mode="user") == {"1": 1, "2": 2}
    assert page.by("scheduler", "node_jobs") == {"slurm": 2}


def make_children(directory, count):
    for number in range(count):
        os.mkdir(directory / f"c{number}")


def test_ten_thousand_child_cgroups_cost_only_the_count_of_tasks(machine, node):
    task = machine.cgroups / machine.slurm_job(1, name=SLUID) / "step_batch/user/task_0"
    machine.slurm_job(2)
    make_children(task, 10_000)
    exporter = node(machine)
    page = exporter.scrape()
    assert page.users() == {"1": "alice", "2": "alice"}
    assert page.by("jobid", "job_memory_rss_bytes") == {"1": 100 * MIB, "2": 100 * MIB}
    assert page.by("jobid", "job_tasks") == {"2": 2}
    assert page.by("reason", "source_errors_total").keys() == {"limit"}
    for child in task.glob("c[0-9]*"):
        child.rmdir()
    assert exporter.scrape(after=61).by("jobid", "job_tasks") == {"1": 2, "2": 2}


def test_ten_thousand_child_cgroups_on_v1(machine, node):
    path = "slurm/uid_42001/job_1"
    machine.as_v1().v1_job(path)
    machine.members(f"memory/{path}/step_0", 10)
    make_children(machine.cgroups / f"memory/{path}/step_0", 10_000)
    page = node(machine).scrape()
    assert (page.users(), page.total("job_cpu_seconds_total")) == ({"1": "alice"}, 10)
    assert page.find("job_oom_kills_total") == []
    assert page.by("reason", "source_errors_total").keys() == {"limit"}


@pytest.mark.parametrize("number", [errno.EACCES, errno.ENAMETOOLONG])
def test_child_cgroup_that_is_out_of_reach(machine, node, monkeypatch, number):
    task = f"{machine.slurm_job(1, name=SLUID)}/step_batch/user/task_0"
    machine.members(f"{task}/closed/inner_{number}", 99)
    real_open = os.open

    def refuse(path, *arguments, **options):
        if str(path).endswith("/closed"):
            raise OSError(number, os.strerror(number))
        return real_open(path, *arguments, **options)

    exporter = node(machine)
    with monkeypatch.context() as patch:
        patch.setattr(os, "open", refuse)
        page = exporter.scrape()
    assert (page.users(), page.value("job_tasks")) == ({"1": "alice"}, None)
    assert page.total("source_errors_total", source="cgroup") >= 1
    assert exporter.scrape(after=61).value("job_tasks") == 3


@pytest.fixture
def awkward(machine):
    """Two names that read the same once they are valid UTF-8, and a file that gets them logged."""
    for pid, name in ((10, AWKWARD), (20, AWKWARD.replace("\udcff", "\\udcff"))):
        path = f"job-{name}.service"
        machine.usage(path)
        machine.members(path, pid)
        machine.cgroup(path, {"memory.peak": "junk"})
        machine.process(pid, "x) R 1\n\udcff", uid=42001)
    machine.usage(f"{machine.slurm_job(3)}/step_{AWKWARD}")
    return "--unit=x=job-{jobid}.service"


@pytest.mark.parametrize("dialect", ["none", "cgroup_exporter"])
def test_awkward_name_on_the_page_and_in_the_log(machine, node, awkward, dialect):
    flags = [awkward, "--slurm.steps", f"--compat={dialect}"]
    page = node(machine, *flags).scrape()
    text = AWKWARD.replace("\udcff", "\\udcff")
    assert page.users() == {text: "alice", "3": "alice"}
    assert page.by("step", "step_memory_rss_bytes") == {text: 100 * MIB}
    result = run("node", "--once", *machine.flags, *flags)
    assert dialect != "none" or promtool_findings(result.stdout) == (0, "")
    assert b"script" in result.stderr
    assert b"\x1b" not in result.stderr
    assert all(line.startswith(b"time=") for line in result.stderr.splitlines())


def test_awkward_name_reaches_the_controllers_store(machine, served_node, awkward, tmp_path):
    flags = [f"--node.target=n1={served_node(machine, awkward)}", f"--state.dir={tmp_path}/state"]
    with Controller("--scheduler=none", "--collect=jobs", *flags) as controller:
        page = controller.poll()
    assert page.jobids() == {AWKWARD.replace("\udcff", "\\udcff"), "3"}
    assert page.find("source_errors_total") == []


def test_real_process_named_like_a_line_of_its_status():
    program = "open('/proc/self/comm', 'w').write('Threads:\\t9999'); print(flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", program], **pipes) as child:
        child.stdout.readline()
        measured = ProcessMeter(Procfs("/proc", Source("procfs"))).measure([child.pid])
        child.communicate(b"\n")
    assert measured[resources.TASKS] == 1


def test_job_that_is_first_seen_with_thousands_of_steps_has_its_user(machine, node):
    path = machine.slurm_job(7)
    machine.remove(f"{path}/step_batch")
    # With an even number, the limit on directories happens to leave room for one task.
    for step in range(5001):
        for child, pid in (("slurm", 70), ("user/task_0", 71)):
            machine.write({f"step_{step}/{child}/cgroup.procs": pid}, f"sys/fs/cgroup/{path}")
    assert node(machine).scrape().users() == {"7": "alice"}
