"""CPU time outlives the processes that used it."""

import subprocess
import sys

import pytest

from rusage_exporter import resources
from rusage_exporter.health import Source
from rusage_exporter.kernel.processes import ProcessMeter
from rusage_exporter.kernel.procfs import Procfs
from tests.support.machine import MIB

PARENT = """
import os, signal, sys, time
if sys.argv[1] == "ignores":
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
held = b"x" * (64 << 20)
child = os.fork()
if child == 0:
    while time.process_time() < 0.5:
        pass
    print(os.getpid(), flush=True)
    os.read(0, 1)
    os._exit(0)
try:
    os.waitpid(child, 0)
except ChildProcessError:
    pass
print("gone", flush=True)
os.read(0, 1)
"""


@pytest.mark.parametrize("parent_does", ["reaps", "ignores"])
def test_real_child_counts_once_after_it_exits(parent_does):
    meter = ProcessMeter(Procfs("/proc", Source("procfs")))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen([sys.executable, "-c", PARENT, parent_does], **pipes) as parent:
        child = int(parent.stdout.readline())
        before = resources.cpu_seconds(meter.measure([parent.pid, child]))
        parent.stdin.write(b"x")
        assert parent.stdout.readline() == b"gone\n"
        after = meter.measure([parent.pid])
    assert before >= 0.48
    assert before <= resources.cpu_seconds(after) < before + 0.4
    assert 64 * MIB < after[resources.RSS] < 90 * MIB


@pytest.fixture
def cpu_of(machine):
    meter = ProcessMeter(Procfs(f"{machine.root}/proc", Source("procfs")))
    return lambda *pids: resources.cpu_seconds(meter.measure(pids))


def test_child_that_no_sample_saw(machine, cpu_of):
    machine.process(10, "sh", cpu=1)
    assert cpu_of(10) == 1
    machine.process(10, "sh", cpu=1, reaped=30)
    assert cpu_of(10) == 31


def test_zombie_that_the_cgroup_no_longer_lists(machine, cpu_of):
    machine.process(10, "sh", cpu=1)
    machine.process(11, "work", parent=10, cpu=5)
    assert cpu_of(10, 11) == 6
    assert cpu_of(10) == 6
    machine.kill(11)
    machine.process(10, "sh", cpu=1, reaped=5)
    assert cpu_of(10) == 6


def test_reaped_parent_and_its_orphan(machine, cpu_of):
    machine.process(10, "sh", cpu=1)
    machine.process(11, "parent", parent=10, cpu=2)
    machine.process(12, "orphan", parent=11, cpu=4)
    assert cpu_of(10, 11, 12) == 7
    machine.kill(11, 12)
    machine.process(10, "sh", cpu=2, reaped=2)
    assert cpu_of(10) == 8


def test_reused_pid(machine, cpu_of):
    machine.process(10, "first", cpu=5)
    machine.process(20, "second", cpu=5)
    assert cpu_of(10, 20) == 10
    machine.process(10, "member", cpu=1, started=99)
    machine.process(20, "stranger", cpu=1000, started=99)
    assert cpu_of(10) == 11


def test_orphan_that_a_higher_ancestor_reaps(machine, cpu_of):
    for pid, cpu in ((10, 0), (11, 0), (12, 0), (13, 100)):
        machine.process(pid, "work", parent=pid - 1, cpu=cpu)
    assert cpu_of(10, 11, 12, 13) == 100
    machine.kill(12, 13)
    machine.process(10, "work", reaped=100)
    assert cpu_of(10, 11) == 100


def test_process_that_cannot_be_read_has_not_departed(machine, cpu_of):
    machine.process(10, "sh")
    machine.process(11, "work", parent=10, cpu=100)
    assert cpu_of(10, 11) == 100
    machine.write({"proc/11/stat": ""})
    assert cpu_of(10, 11) is None
    machine.process(11, "work", parent=10, cpu=100)
    assert cpu_of(10, 11) == 100
