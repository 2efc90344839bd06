"""The node exporter's watch on slurmd and condor_startd."""

import os
import re
import subprocess
import sys
import time

import psutil
import pytest

from rusage_exporter.kernel import procfs
from tests.support.exporters import Controller, Node, run, settings
from tests.support.machine import BOOT_TIME, MIB, Machine
from tests.support.page import Page

SERVICE = "system.slice/slurmd.service"


def anon(page):
    return {name: n / MIB for name, n in page.by("daemon", "node_daemon_anon_bytes").items()}


def up(page):
    return page.by("daemon", "node_daemon_up")


@pytest.mark.parametrize(
    ("recording", "daemons"),
    [
        ("slurm-26.05-v2", ["slurmd", "slurmd:2"]),
        ("slurm-22.05-v1", ["slurmd", "slurmd:2"]),
        ("htcondor-25.14-v2", ["condor_startd"]),
    ],
)
def test_recorded_nodes_publish_their_own_daemons_and_not_the_controllers(
    tmp_path, node, recording, daemons
):
    page = node(Machine.recorded(tmp_path, recording)).scrape()
    assert up(page) == dict.fromkeys(daemons, 1)
    assert not [sample for sample in page.samples if sample.name.startswith("rusage_daemon")]
    statuses = (path.read_text() for path in tmp_path.glob("proc/*/status"))
    theirs = (text for text in statuses if text.startswith(f"Name:\t{daemons[0]}\n"))
    kibibytes = (int(re.search(r"RssAnon:\s+(\d+)", text)[1]) for text in theirs)
    assert sorted(anon(page).values()) == sorted(each / 1024 for each in kibibytes)


def test_the_series_are_the_controllers_under_another_prefix(machine, node):
    machine.process(10, "slurmd", cgroup=SERVICE, cpu=7, anon=8 * MIB)
    flag = machine.heap_scan(10, "slurmd", lost_lists=3)

    def series(page, prefix):
        return [
            (s.name.removeprefix(prefix), s.labels, s.value)
            for s in page.samples
            if "daemon" in s.labels
        ]

    exporter = node(machine, flag)
    page = exporter.scrape()
    controller = Controller("--collect=daemons", "--daemon=slurmd", flag, *machine.flags)
    assert series(page, "rusage_node_daemon_") == series(controller.poll(), "rusage_daemon_")
    assert page.value("node_daemon_heap_lost_blocks", size="4064", type="list_t") == 3
    machine.reuse_pid(10, "slurmd", started=70)
    page = exporter.scrape()
    assert (up(page), page.find("node_daemon_heap_lost_bytes")) == ({"slurmd": 1}, [])


def test_a_daemon_is_absent_until_it_is_found_and_then_keeps_its_label(machine, node):
    exporter = node(machine)
    assert up(exporter.scrape()) == {}
    machine.process(10, "slurmd", started=1)
    assert up(exporter.scrape()) == {"slurmd": 1}
    machine.kill(10)
    page = exporter.scrape()
    assert (up(page), anon(page)) == ({"slurmd": 0}, {})
    machine.process(20, "slurmd", started=90)
    assert exporter.scrape().by("daemon", "node_daemon_start_time_seconds") == {
        "slurmd": BOOT_TIME + 90
    }


def test_a_reconfigure_hands_over_to_the_child(machine, node):
    """As in slurmd.c. Debian's re-executes itself under its file's name."""
    machine.process(10, "slurmd", started=1, anon=50 * MIB)
    exporter = node(machine)
    exporter.scrape()
    machine.process(11, "slurmd", parent=10, session=10, started=99, fork=True)
    assert anon(exporter.scrape()) == {"slurmd": 50}
    machine.kill(10)
    machine.process(11, "slurmd-wlm", session=10, started=99, anon=6 * MIB)
    page = exporter.scrape()
    assert anon(page) == {"slurmd": 6}
    assert page.value("node_daemon_reconfigure_time_seconds") == BOOT_TIME + 99


def test_a_startd_that_was_first_seen_as_its_masters_fork(machine, node):
    machine.process(10, "condor_master")
    machine.process(11, "condor_master", parent=10, fork=True)
    exporter = node(machine)
    assert up(exporter.scrape()) == {}
    machine.process(11, "condor_startd", parent=10)
    assert up(exporter.scrape()) == {"condor_startd": 1}


def test_jobs_and_users_cannot_pass_for_the_daemon(machine, node):
    job = machine.slurm_job(7)
    machine.process(80, "condor_startd", cgroup=f"{job}/step_batch/user/task_0")
    machine.process(81, "slurmd", uid=42001, cgroup="user.slice")
    assert up(node(machine).scrape()) == {}
    assert up(node(machine, "--daemon.user=alice").scrape()) == {"slurmd": 1}


def test_named_daemons_replace_the_usual_ones_also_at_a_reload(machine, node):
    machine.process(10, "slurmd")
    machine.process(20, "a-very-long-daemon-name")
    exporter = node(machine)
    assert up(exporter.scrape()) == {"slurmd": 1}
    flags = ("--daemon=a-very-long-daemon-name", "--daemon=pbs=pbs_mom")
    exporter.exporter.reconfigure(settings("node", *machine.flags, *flags))
    assert up(exporter.scrape()) == {"a-very-long-daemon-name": 1, "pbs_mom": 0}


def test_a_daemon_that_cannot_be_seen_is_not_down(machine, node):
    machine.write({"proc/self/mounts": f"proc {machine.root}/proc proc rw,hidepid=2 0 0\n"})
    assert up(node(machine, "--daemon=slurmd").scrape()) == {}
    assert up(node(machine, "--daemon=slurmd", "--path.procfs=/nonexistent").scrape()) == {}


def test_descriptors_that_may_not_be_counted_are_no_error(machine, node, monkeypatch):
    def refuse(handle):
        raise psutil.AccessDenied

    machine.process(10, "slurmd")
    # Before Linux 6.2, the directory has no size.
    (machine.root / "proc/10/fd").rename(machine.root / "fd")
    machine.write({"proc/10/fd": ""})
    monkeypatch.setattr(psutil.Process, "num_fds", refuse)
    page = node(machine).scrape()
    assert anon(page) == {"slurmd": 1}
    assert page.find("node_daemon_open_fds") == page.find("source_errors_total") == []


def test_a_scrape_reads_no_other_process_again_and_asks_no_master(
    machine, node, commands, monkeypatch
):
    asked = ("condor_who", "condor_config_val", "condor_status")
    for name in asked:
        commands.prints(name, "")
    machine.process(10, "condor_master")
    machine.process(11, "condor_startd", parent=10)
    for pid in range(100, 150):
        machine.process(pid, "work")
    exporter, paths, read = node(machine), [], procfs.read_small
    exporter.exporter.finish_lookups()
    monkeypatch.setattr(procfs, "read_small", lambda path: paths.append(path) or read(path))
    assert up(exporter.scrape(after=1)) == {"condor_startd": 1}
    assert {path.split("/")[-2] for path in paths} == {"10", "11"}
    assert not any(map(commands.calls, asked))


def test_once_waits_for_the_version(machine, commands):
    commands.shell("slurmd", "sleep 0.3; echo slurm-wlm 26.05.5")
    machine.write({"proc/stat": f"btime {int(time.time()) + 100}\n"})
    machine.process(10, "slurmd")
    page = Page(run("node", "--once", *machine.flags).stdout)
    assert page.by("version", "node_daemon_info") == {"26.05.5": 1}


def test_real_process(tmp_path, cleanup):
    name = f"testd-{os.getpid()}"
    program = (
        f"import os; open('/proc/self/comm', 'w').write('{name}'); held = b'x' * (40 << 20)\n"
        "print(flush=True); os.read(0, 1)"
    )
    exporter = Node(f"--daemon={name}", f"--path.cgroupfs={tmp_path}", "--gpu=none")
    cleanup.callback(exporter.exporter.close)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", program], **pipes) as daemon:
        daemon.stdout.readline()
        assert 40 < anon(exporter.scrape())[name] < 70
    assert up(exporter.scrape()) == {name: 0}
