import os
import re
import subprocess
import sys
import time

import pytest

from rusage_exporter.kernel import procfs
from rusage_exporter.kernel.procfs import Procfs
from tests.support.exporters import Controller
from tests.support.machine import BOOT_TIME, GIB, MIB, Machine

SERVICE = "system.slice/slurmctld.service"


@pytest.fixture(autouse=True)
def no_installed_scheduler(commands):
    for name in ("slurmctld", "slurmrestd", "sacctmgr", "condor_version"):
        commands.shell(name, "exit 1")


def watch(machine, *flags):
    return Controller("--collect=daemons", *machine.flags, *flags)


def anon(page):
    return {name: value / MIB for name, value in page.by("daemon", "daemon_anon_bytes").items()}


@pytest.mark.parametrize(
    ("recording", "daemons"),
    [
        ("slurm-26.05-v2", {"slurmctld": 534, "slurmdbd": 474, "slurmrestd": 560}),
        ("slurm-22.05-v1", {"slurmctld": 406, "slurmdbd": 361, "slurmrestd": 407}),
        (
            "htcondor-25.14-v2",
            {
                "condor_master": 311,
                "condor_shared_port": 420,
                "condor_collector": 426,
                "condor_negotiator": 430,
                "condor_schedd": 433,
                "condor_startd": 436,
            },
        ),
    ],
)
def test_recorded_daemons(tmp_path, recording, daemons):
    page = watch(Machine.recorded(tmp_path, recording)).poll()
    assert page.by("daemon", "daemon_up") == dict.fromkeys(daemons, 1)
    for name, pid in daemons.items():
        status = dict(re.findall(r"(\w+):\s+(\d+)", (tmp_path / f"proc/{pid}/status").read_text()))
        assert page.value("daemon_anon_bytes", daemon=name) == int(status["RssAnon"]) * 1024
        assert page.value("daemon_threads", daemon=name) == int(status["Threads"])
        resident = page.value("daemon_resident_bytes", daemon=name)
        assert resident == pytest.approx(int(status["VmRSS"]) * 1024, rel=0.02)


def test_every_series_through_a_restart(machine):
    machine.process(50, "slurmctld", uid=64030, cgroup=SERVICE, cpu=7, reaped=90, anon=8 * MIB)
    machine.cgroup("system.slice", {"memory.max": 2 * GIB})
    machine.cgroup(SERVICE, {"memory.max": 3 * GIB})
    controller = watch(machine)

    def series():
        samples = controller.poll().samples
        return {s.name[len("rusage_daemon_") :]: s.value for s in samples if "daemon" in s.labels}

    assert series() == {
        "up": 1,
        "resident_bytes": 8 * MIB,
        "anon_bytes": 8 * MIB,
        "swap_bytes": 0,
        "memory_limit_bytes": 2 * GIB,
        "start_time_seconds": BOOT_TIME + 50,
        "cpu_seconds_total": 7,
        "threads": 1,
        "open_fds": 1,
        "max_fds": 1024,
    }
    machine.kill(50)
    assert series() == {"up": 0}
    machine.process(60, "slurmctld", uid=64030, started=500)
    after = series()
    assert (after["start_time_seconds"], after["memory_limit_bytes"]) == (BOOT_TIME + 500, 64 * GIB)


def test_users_processes_of_the_same_name(machine):
    machine.process(10, "slurmctld", uid=42001, cgroup="user.slice", started=1)
    machine.process(11, "slurmctld", cgroup="system.slice/slurmstepd.scope/job_1/step_0", started=1)
    machine.process(
        12, "slurmctld", uid=42001, cgroup="user.slice/user@42001.service/slurmctld.service"
    )
    controller = watch(machine)
    assert controller.poll().find("daemon_up") == []
    machine.process(50, "slurmctld", uid=64030, anon=8 * MIB)
    assert anon(controller.poll()) == {"slurmctld": 8}


def test_other_accounts_are_trusted_by_their_service_or_by_flag(machine):
    machine.process(10, "xcecd", uid=42001, cgroup="system.slice/xcecd.service", anon=MIB)
    machine.process(20, "broker", uid=42002, anon=2 * MIB)
    flags = ["--daemon=xce=xcecd", "--daemon=broker"]
    page = watch(machine, *flags).poll()
    assert page.by("scheduler", "daemon_up") == {"xce": 1, "other": 0}
    assert anon(watch(machine, *flags, "--daemon.user=bob").poll()) == {"xcecd": 1, "broker": 2}


def test_forked_workers_are_not_the_daemon_even_when_it_dies(machine):
    machine.process(10, "condor_master")
    machine.process(20, "condor_schedd", parent=10, anon=5 * MIB)
    machine.process(21, "condor_schedd", parent=20, session=20, fork=True, anon=6 * MIB)
    controller = watch(machine, "--daemon=condor_schedd")
    assert anon(controller.poll()) == {"condor_schedd": 5}
    machine.kill(20)
    machine.process(21, "condor_schedd", parent=1, session=20, fork=True)
    assert controller.poll().by("daemon", "daemon_up") == {"condor_schedd": 0}


def test_child_that_execs_on_reconfigure_takes_over(machine):
    machine.process(20, "slurmctld", anon=50 * MIB)
    machine.process(21, "slurmctld", parent=20, session=20, started=99, anon=6 * MIB)
    controller = watch(machine)
    assert anon(controller.poll()) == {"slurmctld": 50}
    machine.kill(20)
    assert anon(controller.poll()) == {"slurmctld": 6}


def test_several_of_one_kind_keep_their_labels(machine):
    machine.process(10, "slurmctld", anon=MIB, started=1)
    machine.process(20, "slurmctld", anon=2 * MIB, started=2)
    machine.process(30, "condor_schedd", title="condor_schedd\0-local-name\0big", anon=9 * MIB)
    controller = watch(machine)
    assert anon(controller.poll()) == {"slurmctld": 1, "slurmctld:2": 2, "condor_schedd:big": 9}
    machine.kill(10)
    machine.process(11, "slurmctld", anon=3 * MIB, started=9)
    assert anon(controller.poll()) == {"slurmctld": 3, "slurmctld:2": 2, "condor_schedd:big": 9}


def test_passing_second_instance_leaves_no_dead_daemon(machine):
    machine.process(10, "slurmctld", started=1)
    machine.process(20, "slurmctld")
    machine.process(30, "slurmdbd", title="slurmdbd\0-V")
    controller = watch(machine)
    controller.poll()
    machine.kill(20)
    assert controller.poll().by("daemon", "daemon_up") == {"slurmctld": 1}


@pytest.mark.parametrize(("since_install", "expected"), [(100, {"26.05.5": 1}), (-100, {})])
def test_version_is_absent_after_an_upgrade_until_the_restart(
    machine, commands, since_install, expected
):
    commands.shell("slurmctld", "echo slurm-wlm 26.05.5")
    machine.write({"proc/stat": f"btime {int(time.time()) + since_install}\n"})
    machine.process(10, "slurmctld", started=0)
    assert watch(machine).poll().by("version", "daemon_info") == expected


def test_unreadable_procfs_is_not_a_dead_daemon(machine):
    page = watch(machine, "--daemon=slurmctld", "--path.procfs=/nonexistent").poll()
    assert (page.value("source_up", source="procfs"), page.find("daemon_up")) == (0, [])


def test_real_process_with_a_fork():
    name = f"testd-{os.getpid()}"
    program = (
        f"import os; open('/proc/self/comm', 'w').write('{name}'); held = b'x' * (40 << 20)\n"
        "if os.fork(): print(flush=True)\n"
        "os.read(0, 1)"
    )
    controller = Controller("--collect=daemons", f"--daemon={name}")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", program], **pipes) as daemon:
        daemon.stdout.readline()
        page = controller.poll()
        descriptors = len(os.listdir(f"/proc/{daemon.pid}/fd"))
    assert page.by("daemon", "daemon_open_fds") == {name: descriptors}
    assert (
        40 * MIB < page.value("daemon_anon_bytes") < page.value("daemon_resident_bytes") < 70 * MIB
    )
    assert controller.poll().by("daemon", "daemon_up") == {name: 0}


def test_restart_that_overlaps_the_old_process_keeps_the_label(machine):
    machine.process(10, "slurmctld", started=1)
    controller = watch(machine)
    controller.poll()
    machine.process(20, "slurmctld", anon=2 * MIB)
    controller.poll()
    machine.kill(10)
    page = controller.poll()
    assert (anon(page), page.by("daemon", "daemon_up")) == ({"slurmctld": 2}, {"slurmctld": 1})


def test_reconfigure_that_keeps_the_pid_moves_the_start_time(machine):
    machine.process(10, "slurmctld", started=1)
    controller = watch(machine)

    def started(exporter=controller):
        return exporter.poll().value("daemon_start_time_seconds") - BOOT_TIME

    assert started() == 1
    machine.process(11, "slurmscriptd", parent=10, started=2)
    machine.process(12, "slurmscriptd", parent=11, started=400)
    assert started() == 1
    machine.kill(11, 12)
    machine.process(13, "slurmscriptd", parent=10, started=500)
    assert (started(), started(watch(machine))) == (500, 500)
    machine.kill(13)
    assert started() == 500


def test_reused_pid_is_another_process(machine):
    machine.process(10, "slurmctld", started=1)
    controller = watch(machine)
    controller.poll()
    machine.process(10, "slurmctld", started=9)
    assert controller.poll().value("daemon_start_time_seconds") == BOOT_TIME + 9
    machine.process(10, "bash", started=20)
    page = controller.poll()
    assert (page.value("daemon_up"), anon(page)) == (0, {})


def test_pid_that_is_reused_during_a_sample(machine, monkeypatch):
    machine.process(10, "slurmctld", started=1)
    read = Procfs.memory

    def replace_and_read(reader, pid):
        machine.process(10, "bash", started=20, anon=GIB)
        return read(reader, pid)

    monkeypatch.setattr(Procfs, "memory", replace_and_read)
    page = watch(machine).poll()
    assert (page.value("daemon_up"), anon(page)) == (0, {})


def test_clock_step_is_no_restart(machine, monkeypatch):
    monkeypatch.setattr(procfs, "_BOOT_TIME_MAX_AGE", -1)
    machine.process(10, "slurmctld", started=1)
    controller = watch(machine)
    controller.poll()
    machine.write({"proc/stat": f"btime {BOOT_TIME + 3600}\n"})
    machine.process(20, "slurmdbd", started=1)
    assert controller.poll().by("daemon", "daemon_start_time_seconds") == {
        "slurmctld": BOOT_TIME + 1,
        "slurmdbd": BOOT_TIME + 3601,
    }


def test_version_is_asked_again_after_a_failure(machine, commands):
    machine.write({"proc/stat": f"btime {int(time.time()) + 1000}\n"})
    machine.process(10, "slurmctld")
    controller = watch(machine)
    assert controller.poll().find("daemon_info") == []
    commands.prints("slurmctld", "slurm 26.05.5")
    pages = [controller.poll() for _ in range(45)]
    assert pages[-1].by("version", "daemon_info") == {"26.05.5": 1}
    assert commands.calls("slurmctld") == ["-V"]


def test_restarts_and_forks_leave_nothing_behind(machine):
    controller = watch(machine, "--daemon=xcecd")

    def kept_after(pids):
        for pid in pids:
            machine.process(pid, "xcecd", started=pid)
            machine.process(pid + 1, "xcecd", parent=pid, session=pid, fork=True, started=pid)
            controller.exporter.collect_once()
            machine.kill(pid, pid + 1)
        collector = controller.exporter._collectors.daemons
        return len(collector._finder._workers), [list(v) for v in collector._sampled.lives.values()]

    assert kept_after(range(10, 14, 2)) == kept_after(range(14, 114, 2)) == (1, [["xcecd"]])
