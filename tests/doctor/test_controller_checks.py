import os
import shutil
import socket
from pathlib import Path

import pytest

from rusage_exporter.health import SourceError
from rusage_exporter.schedulers.htcondor import ads
from rusage_exporter.schedulers.slurm.commands import SlurmClient
from tests.support import htcondor
from tests.support.commands import job, node
from tests.support.fake_nodes import FakeNode
from tests.support.machine import Machine

SLEEP = shutil.which("sleep")


@pytest.fixture
def port(served_node, tmp_path):
    return f"--node.port={served_node(Machine.empty(tmp_path / 'n1')).port}"


@pytest.fixture
def head(doctor, machine, commands, port):
    """Examines a Slurm controller that has one node."""
    machine.process(5, "slurmctld", uid=64030)
    commands.slurm([job(1)], [node("n1"), node("n2", "down*")])
    commands.configure()
    return lambda *flags: doctor(machine, port, *flags)


@pytest.mark.parametrize("release", ["22.05", "26.05"])
def test_a_controller_passes_without_cgroups(head, machine, commands, release):
    commands.configure(release)
    shutil.rmtree(machine.cgroups)
    checks = head()
    assert checks.having("ok") == checks.keys()
    assert checks["daemons"]["message"] == "found slurmctld"
    assert checks["nodes.reachable"]["message"] == "1 node answered"
    manual = (Path(__file__).parents[2] / "docs/troubleshooting.md").read_text()
    assert all(f"`{name}`" in manual for name in checks)


def test_a_recorded_htcondor_pool_passes(doctor, tmp_path, commands, port):
    commands.recorded_condor("htcondor-25.14-v2")
    commands.shell("condor_config_val", "echo 'BASE_CGROUP = htcondor'")
    checks = doctor(Machine.recorded(tmp_path / "m", "htcondor-25.14-v2"), port)
    assert checks.trouble == {}
    assert {"htcondor.jobs", "nodes.reachable", "jobs.ids"} <= checks.having("ok")


@pytest.mark.parametrize(
    ("release", "setting", "value", "check", "status"),
    [
        ("22.05", "JobAcctGatherType", "jobacct_gather/none", "slurm.gather", "fail"),
        ("26.05", "JobAcctGatherType", "(null)", "slurm.gather", "fail"),
        (
            "22.05",
            "AccountingStorageEnforce",
            "associations,nojobs,nosteps",
            "slurm.gather",
            "fail",
        ),
        ("26.05", "AccountingStorageEnforce", "nosteps", "slurm.gather", "fail"),
        ("26.05", "JobAcctGatherFrequency", "energy=30,task=0", "slurm.gather", "warn"),
        ("26.05", "ProctrackType", "proctrack/linuxproc", "slurm.cgroups", "warn"),
        ("26.05", "CgroupPlugin", "disabled", "slurm.cgroups", "fail"),
    ],
)
def test_a_bad_setting_is_named(head, commands, release, setting, value, check, status):
    commands.configure(release, **{setting: value})
    checks = head()
    assert checks.trouble == {check: status}
    assert f"{setting}=" in checks[check]["fix"]


def test_n12_no_plugin_makes_cgroups(head, commands):
    plugins = {"TaskPlugin": "(null)", "JobAcctGatherType": "jobacct_gather/linux"}
    commands.configure(ProctrackType="proctrack/linuxproc", **plugins)
    assert head().trouble == {"slurm.cgroups": "fail"}


def test_p23_gpus_that_slurm_does_not_count(head, commands):
    commands.configure(GresTypes="gpu,mps")
    assert "AccountingStorageTRES=gres/gpu" in head()["slurm.gpu-tres"]["fix"]
    commands.configure(GresTypes="gpu", AccountingStorageTRES="cpu,mem,gres/gpu,gres/gpumem")
    assert head().trouble == {}


def test_storage_is_not_needed_without_the_audit(head, commands):
    commands.configure(AccountingStorageType="(null)")
    checks = head("--collect=daemons,jobs")
    assert checks.trouble == {}
    assert "slurm.books" not in checks


@pytest.mark.parametrize(
    ("version", "status"),
    [
        *((version, "warn") for version in ("25.05.0-0rc1", "25.05.6", "25.11.2")),
        *((version, "ok") for version in ("24.11.5", "25.05.7", "25.11.3", "25.11.10")),
        ("20.02.7", "warn"),
        ("20.11.0", "ok"),
        ("next", "skip"),
    ],
)
def test_releases_that_lose_cpu_time(head, commands, version, status):
    commands.configure(SLURM_VERSION=version)
    assert head()["slurm.release"]["status"] == status


@pytest.mark.parametrize(
    ("uid", "level", "status"),
    [(42001, "None", "fail"), (42001, "Operator", "ok"), (64030, "", "ok"), (0, "", "ok")],
)
def test_private_data(head, commands, monkeypatch, uid, level, status):
    commands.configure(PrivateData="accounts,jobs")
    commands.shell("sacctmgr", f"echo {level}")
    monkeypatch.setattr(os, "geteuid", lambda: uid)
    check = head()["slurm.private-data"]
    assert check["status"] == status
    assert status == "ok" or "User=slurm" in check["fix"]


def test_commands_that_fail(head, commands):
    for name in ("squeue", "sinfo", "scontrol"):
        commands.shell(name, r"printf 'no \033[2Jcontroller' >&2; exit 1")
    checks = head()
    assert checks.trouble == {"slurm.jobs": "fail", "slurm.nodes": "fail", "slurm.config": "warn"}
    assert checks["slurm.jobs"]["message"] == r"squeue exited with 1: no \x1b[2Jcontroller"


def test_a_command_that_hangs(head, commands):
    commands.shell("squeue", f"{SLEEP} 600")
    assert "--scheduler.timeout" in head("--scheduler.timeout=1s")["slurm.jobs"]["fix"]


def test_books_that_cannot_be_read(head, monkeypatch):
    def refuse(self, since):
        raise SourceError("exit_status", "sacct exited with 1")

    monkeypatch.setattr(SlurmClient, "read_accounting", refuse)
    assert head().trouble == {"slurm.books": "fail"}


def test_a_controller_without_its_commands(head, commands):
    (commands.directory / "squeue").unlink()
    checks = head()
    assert checks.trouble == {"slurm.jobs": "fail", "nodes.reachable": "fail"}
    assert "PATH" in checks["slurm.jobs"]["fix"]


def test_unreachable_nodes(head, commands, cleanup):
    closed = cleanup.enter_context(socket.socket())
    closed.bind(("127.0.0.1", 0))
    commands.slurm([], [node(f"n{number}") for number in range(8)])
    checks = head(f"--node.port={closed.getsockname()[1]}")
    assert checks.trouble == {"nodes.reachable": "fail"}
    assert "n4 and 3 more" in checks["nodes.reachable"]["message"]
    assert "refused" in checks["nodes.reachable"]["message"]


def test_nodes_are_asked_with_the_controllers_credentials(head, cleanup, tmp_path):
    server = cleanup.enter_context(FakeNode())
    (tmp_path / "client.yml").write_text("basic_auth: {username: a, password: hunter2}\n")
    head(f"--node.target=n1={server.address}", f"--node.http.config.file={tmp_path}/client.yml")
    assert b"Authorization: Basic YTpodW50ZXIy" in server.requests[0]


def test_a_dead_slurmctld_does_not_pass_for_a_database_host(doctor, machine, commands, tmp_path):
    machine.process(5, "slurmdbd")
    for name in ("squeue", "sinfo"):
        commands.shell(name, "exit 1")
    assert "slurm.jobs" in doctor(machine).having("fail")
    (tmp_path / "config.yml").write_text("collect: daemons\n")
    assert doctor(machine, f"--config.file={tmp_path}/config.yml").trouble == {}


def test_a_named_daemon_that_is_down(head):
    assert head("--daemon=slurmdbd").trouble == {"daemons": "fail"}


@pytest.mark.parametrize(
    ("beside", "in_pool", "trouble"),
    [("had", 1, {}), ("had", 0, {"daemons": "warn"}), ("schedd", 1, {"daemons": "fail"})],
)
def test_a_listed_negotiator_is_missed_unless_it_stands_by(
    doctor, machine, commands, beside, in_pool, trouble
):
    commands.condor("condor_status", (["-negotiator"], [{"Name": "cm2"}] * in_pool))
    commands.shell("condor_config_val", f"echo 'DAEMON_LIST = COLLECTOR NEGOTIATOR {beside}'")
    for pid, name in enumerate(("master", "collector", beside), 5):
        machine.process(pid, f"condor_{name}")
    checks = doctor(machine, "--collect=daemons")
    assert checks.trouble == trouble
    assert "condor_negotiator" in checks["daemons"]["message"]


def test_state_directory(head, tmp_path, monkeypatch):
    assert head(f"--state.dir={tmp_path}/new/state").trouble == {}
    assert not (tmp_path / "new").exists()
    (tmp_path / "file").touch()
    assert head(f"--state.dir={tmp_path}/file/state").trouble == {"state.dir": "fail"}
    assert head(f"--state.dir={tmp_path}").trouble == {}
    # As when root has run the exporter once.
    monkeypatch.setattr(os, "access", lambda path, mode: path != f"{tmp_path}/file")
    assert head(f"--state.dir={tmp_path}").trouble == {"state.dir": "fail"}


def test_the_shipped_units_state_directory(head, machine, monkeypatch):
    path = machine.root / "var/lib/rusage-exporter"
    assert f"will make {path}" in head()["state.dir"]["message"]
    machine.write({"var/lib/rusage-exporter": ""})
    assert head().trouble == {"state.dir": "fail"}
    assert "state.dir" not in head("--collect=daemons")
    path.unlink()
    machine.write({"var/lib/rusage-exporter/state.sqlite": ""})
    assert head()["state.dir"]["message"] == f"{path} is writable"
    monkeypatch.setattr(os, "access", lambda name, mode: "state.sqlite" not in str(name))
    assert head().trouble == {"state.dir": "fail"}


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
def test_the_units_state_directory_as_another_account(head, machine, monkeypatch):
    machine.write({"var/lib/rusage-exporter/state.sqlite": ""})
    os.chown(machine.root / "var/lib/rusage-exporter", 900, 900)
    assert head().trouble == {"state.dir": "fail"}
    os.chown(machine.root / "var/lib/rusage-exporter/state.sqlite", 900, 900)
    assert head().trouble == {}
    monkeypatch.setattr(os, "geteuid", lambda: 42001)
    assert head().trouble == {"state.dir": "warn"}


def test_the_installed_unit_names_the_state_directory(head, machine, tmp_path):
    unit = "etc/systemd/system/rusage-controller.service"
    machine.write({unit: "[Service]\nExecStart=/bin/x controller --state.dir=%S/ours\n"})
    assert "/var/lib/ours" in head()["state.dir"]["message"]
    assert head(f"--state.dir={tmp_path}").trouble == {"state.dir": "warn"}
    machine.write(
        {f"{unit}.d/a.conf": "ExecStart=\nExecStart=/bin/x \\\n --state.dir /srv/state\n"}
    )
    assert "/srv/state" in head()["state.dir"]["message"]
    machine.write({f"{unit}.d/b.conf": "ExecStart=\nExecStart=/bin/x controller\n"})
    assert head(f"--state.dir={tmp_path}").trouble == {}


def test_reports(head, tmp_path):
    path = tmp_path / "reports"
    assert head(f"--reports.file={path}").trouble == {"reports.file": "fail"}
    os.mkfifo(path)
    assert head(f"--reports.file={path}").trouble == {"reports.file": "fail"}
    path.unlink()
    path.touch()
    assert head(f"--reports.file={path}").trouble == {}
    assert head("--reports.command=absent -x").trouble == {"reports.command": "fail"}


@pytest.mark.parametrize(("content", "status"), [(None, "fail"), ("\n", "fail"), ("a.b.c", "ok")])
def test_token_file(doctor, machine, tmp_path, content, status):
    if content is not None:
        (tmp_path / "token").write_text(content)
    # With only daemons collected, nothing is sent to the URL.
    flags = ["--slurm.rest.url=http://rest.invalid", f"--slurm.rest.token-file={tmp_path}/token"]
    checks = doctor(machine, *flags, "--collect=daemons")
    assert checks["slurm.rest.token-file"]["status"] == status
    assert "a.b.c" not in str(checks)


def test_htcondor_pool_names_who_keeps_us_out_and_what_it_lacks(doctor, machine, monkeypatch):
    pool = htcondor.Pool()
    monkeypatch.setattr(ads, "run_tool", pool.run_tool)
    pool.add_schedd("closed").error = htcondor.DENIED
    pool.add_schedd("visitor", home="cm.elsewhere.org")
    pool.negotiators = []
    pool.add_schedd("slow").configuration = "SHADOW_QUEUE_UPDATE_INTERVAL = 3600\n"
    checks = doctor(machine, "--scheduler=htcondor")
    assert checks.having("fail") == {"htcondor.jobs", "htcondor.nodes"}
    assert "ALLOW_READ or SEC_READ_* of schedd closed" in checks["htcondor.jobs"]["message"]
    assert "no negotiator" in checks["htcondor.nodes"]["message"]
    assert "SHADOW_QUEUE_UPDATE_INTERVAL=3600" in checks["htcondor.update-intervals"]["message"]
    assert checks["htcondor.schedds"]["message"].endswith(": visitor")
