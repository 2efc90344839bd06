import errno
import os
import shutil

import pytest

from tests.support.certificates import Authority
from tests.support.exporters import run
from tests.support.machine import FIXTURES, SCOPE, Machine

BASE_CGROUP = (FIXTURES / "doctor/condor-base-cgroup.txt").read_text()
EXIT_HOOK = (FIXTURES / "doctor/condor-exit-hook.txt").read_text()


@pytest.fixture
def slurm_node(machine):
    machine.process(5, "slurmd")
    return machine


def without_memory(machine, path):
    for file in (machine.cgroups / path).glob("memory.*"):
        file.unlink()


def test_a_compute_node_passes_and_never_calls_the_controller(doctor, slurm_node, commands):
    for name in ("squeue", "sinfo", "scontrol", "sacct"):
        commands.shell(name, f": > {commands.directory}/called; exit 1")
    slurm_node.cgroup(SCOPE, {"memory.stat": ""})
    slurm_node.slurm_job(71)
    checks = doctor(slurm_node)
    assert checks.having("ok") == checks.keys()
    assert checks["machine"]["message"].startswith("a compute node (slurm);")
    assert not (commands.directory / "called").exists()


def test_neither_named_daemons_nor_slurmrestd_make_a_node_a_controller(doctor, slurm_node):
    slurm_node.process(6, "slurmrestd")
    checks = doctor(slurm_node, "--daemon=slurmd", "--daemon=munged")
    assert checks["machine"]["message"].startswith("a compute node (slurm);")
    assert checks["daemons"]["message"] == "not running: munged"


@pytest.mark.parametrize(
    ("recording", "version"), [("slurm-26.05-v2", "v2 at"), ("slurm-22.05-v1", "v1 beside v2")]
)
def test_recorded_nodes_pass(doctor, tmp_path, recording, version):
    checks = doctor(Machine.recorded(tmp_path / "m", recording), "--collect=daemons")
    assert checks.trouble == {}
    assert version in checks["cgroup.mount"]["message"]


def test_a_machine_with_no_scheduler_only_warns(doctor, machine):
    checks = doctor(machine)
    assert checks.trouble == {"machine": "warn"}
    assert "jobs.ids" in checks.having("skip")


def test_n12_jobs_run_with_no_cgroups(doctor, slurm_node):
    slurm_node.process(710, "slurmstepd", title="slurmstepd: [71.batch]")
    slurm_node.process(711, "work", uid=42001, parent=710, started=51)
    checks = doctor(slurm_node)
    assert checks.trouble == {"jobs.cgroups": "fail", "jobs.fallback": "warn"}
    assert "slurm 71" in checks["jobs.cgroups"]["message"]
    for setting in ("ProctrackType", "JobAcctGatherType", "TaskPlugin", "ConstrainRAMSpace"):
        assert setting in checks["jobs.cgroups"]["fix"]
    slurm_node.slurm_job(72)
    assert doctor(slurm_node).trouble["jobs.cgroups"] == "warn"


def test_io_from_proc_is_no_trouble(doctor, slurm_node):
    slurm_node.slurm_job(71)
    for pid in (710, 711):
        slurm_node.io(pid, 1, 2)
    assert doctor(slurm_node)["jobs.fallback"]["status"] == "ok"


def test_no_cgroup_mount(doctor, slurm_node):
    shutil.rmtree(slurm_node.cgroups)
    checks = doctor(slurm_node)
    assert checks.trouble == {"cgroup.mount": "fail", "jobs.read": "fail"}
    assert "--path.cgroupfs" in checks["cgroup.mount"]["fix"]


def test_memory_controller_off(doctor, slurm_node):
    slurm_node.cgroup("", {"cgroup.controllers": "cpuset cpu\n"})
    assert "cgroup_enable=memory" in doctor(slurm_node)["cgroup.memory"]["fix"]


def test_memory_controller_not_delegated_on_an_idle_node(doctor, slurm_node):
    slurm_node.cgroup("system.slice", {"memory.stat": ""})
    slurm_node.members(SCOPE)
    checks = doctor(slurm_node)
    assert checks.trouble == {"cgroup.memory": "fail"}
    assert checks["cgroup.memory"]["message"].endswith("/system.slice")


def test_memory_controller_withheld_from_a_recorded_unit(doctor, tmp_path):
    checks = doctor(Machine.recorded(tmp_path / "m", "systemd-units-v2"), "--collect=daemons")
    assert checks.having("fail") == {"cgroup.memory"}
    assert "DisableControllers" in checks["cgroup.memory"]["fix"]
    assert checks["jobs.fallback"]["message"].endswith(": xce 49")


def test_hidepid_leaves_a_job_nameless_and_unmeasured(doctor, machine):
    without_memory(machine, machine.slurm_job(71, name="s5K1KKYAYG5D00"))
    machine.kill(710, 711)
    mounts = f"proc {machine.root}/proc proc rw,gid=77,hidepid=invisible 0 0\n"
    machine.write({"proc/self/mounts": mounts})
    checks = doctor(machine)
    assert {"proc.access", "jobs.measured"} <= checks.having("fail")
    assert "group 77" in checks["proc.access"]["fix"]
    assert "CgroupJobIdPaths" in checks["jobs.ids"]["fix"]
    assert doctor(machine, "--daemon=slurmdbd")["daemons"]["status"] == "skip"
    machine.process(1, "systemd", parent=0)
    assert doctor(machine)["proc.access"]["status"] == "ok"


def test_no_procfs(doctor, machine):
    shutil.rmtree(machine.root / "proc")
    assert "--path.procfs" in doctor(machine)["proc.access"]["fix"]


def test_cgroups_that_this_account_may_not_read(doctor, slurm_node, monkeypatch):
    slurm_node.slurm_job(71)
    real_open = os.open

    def refuse(path, *rest, **options):
        if str(path).endswith(SCOPE):
            raise OSError(errno.EACCES, "Permission denied")
        return real_open(path, *rest, **options)

    monkeypatch.setattr(os, "open", refuse)
    check = doctor(slurm_node)["jobs.read"]
    assert check["status"] == "fail"
    assert "cgroup: permission" in check["message"]
    assert "root" in check["fix"]


@pytest.mark.parametrize(
    ("output", "trouble"),
    [
        (BASE_CGROUP, {}),
        (BASE_CGROUP.replace("= htcondor", "= "), {"htcondor.base-cgroup": "fail"}),
        (BASE_CGROUP + "STARTER.BASE_CGROUP = ", {"htcondor.base-cgroup": "fail"}),
        (BASE_CGROUP + EXIT_HOOK, {"htcondor.exit-hook": "warn"}),
        (BASE_CGROUP + EXIT_HOOK.replace("/usr/local/bin/store-ad", ""), {}),
    ],
    ids=range(5),
)
def test_htcondors_settings(doctor, machine, commands, output, trouble):
    machine.process(5, "condor_startd")
    commands.shell("condor_config_val", f"echo '{output}'")
    checks = doctor(machine)
    assert checks.trouble == trouble
    if "htcondor.exit-hook" in trouble:
        assert checks["htcondor.exit-hook"]["fix"].startswith("remove SITE_HOOK_JOB_EXIT;")
        assert "kills" in checks["htcondor.exit-hook"]["message"]


def test_text_has_a_line_for_each_check_and_no_escapes(machine, tmp_path):
    machine.condor_job(None, 500, slot="slot1\x1b[2J\u202e")
    flags = [*machine.flags, f"--reports.file={tmp_path}/a\nb", "--collect=daemons"]
    result = run("doctor", *flags, env={**os.environ, "PATH": str(tmp_path)}, text=True)
    assert result.returncode == 1
    assert result.stderr.startswith("rusage-exporter doctor: failed: ")
    assert r"slot1\x1b[2J\u202e" in result.stdout
    for line in result.stdout.split("\n")[:-1]:
        assert line.isprintable()
        assert line.split()[0] in ("ok", "warn", "fail", "skip", "fix:")


@pytest.mark.parametrize(
    ("path", "setting"),
    [
        ("pbs_jobs.service/jobid/123.pbs01", "pbs_cgroups"),
        ("lsf/cluster1/job.42.3170.1700000000", "LSF_LINUX_CGROUP_ACCT"),
    ],
)
def test_v1_job_without_a_memory_cgroup_gets_its_schedulers_advice(machine, doctor, path, setting):
    machine.as_v1().v1_job(path, 70)
    machine.remove(f"memory/{path}")
    machine.process(70, "work", uid=42001)
    assert setting in doctor(machine)["jobs.fallback"]["fix"]


def test_docker_job_is_named_as_unmeasurable_and_fails_nothing(doctor, machine, commands):
    machine.process(700, "condor_starter")
    machine.process(701, "docker", parent=700)
    commands.shell("condor_config_val", "echo 'BASE_CGROUP = htcondor'")
    assert doctor(machine).trouble == {"jobs.unmeasurable": "warn", "jobs.ids": "warn"}


@pytest.mark.parametrize(
    ("users", "status"),
    [("", "ok"), ("basic_auth_users:", "warn"), ("basic_auth_users: {}", "warn")],
)
def test_passwords_that_were_emptied_beside_tls(doctor, slurm_node, tmp_path, users, status):
    Authority(tmp_path).issue("host")
    path = tmp_path / "web.yml"
    path.write_text(f"tls_server_config: {{cert_file: host.crt, key_file: host.key}}\n{users}\n")
    check = doctor(slurm_node, f"--web.config.file={path}")["web.config.file"]
    assert (check["status"], "basic_auth_users" in check["message"]) == (status, status == "warn")


@pytest.mark.parametrize(
    ("version", "who", "trouble"),
    [
        ("23.9.6", "exit 0", {}),
        ("9.0.17", "exit 0", {"htcondor.version": "warn"}),
        ("10.0.9", "exit 0", {"htcondor.version": "warn"}),
        ("24.0.1", "echo DENIED >&2; exit 1", {"htcondor.startd": "fail"}),
        ("25.14.1", "exit 1", {"htcondor.startd": "warn"}),
    ],
)
def test_htcondor_that_cannot_name_or_confine_jobs(
    doctor, machine, commands, version, who, trouble
):
    machine.process(5, "condor_startd")
    commands.shell(
        "condor_config_val", f"echo 'BASE_CGROUP = a'; echo 'CONDOR_VERSION = {version}'"
    )
    commands.shell("condor_who", who)
    assert doctor(machine).trouble == trouble
