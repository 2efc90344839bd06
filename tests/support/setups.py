"""Exporters in enough set-ups to emit every series that a rule or a dashboard may name.

To add one, write a function with `@setup` that yields the pages of the exporters that it runs.
"""

import contextlib
import json
import os
import shutil
import time

import pytest

from rusage_exporter import protocol
from rusage_exporter.demo.children import free_address
from rusage_exporter.kernel.cgroup_reader import CgroupReader
from rusage_exporter.node.gpus import meter
from rusage_exporter.schedulers.slurm import configuration
from tests.support.commands import Commands, booked, job, node
from tests.support.exporters import Controller, Node, serving
from tests.support.gpus import LOST, Gpus, build_library, give
from tests.support.machine import BOOT_TIME, FIXTURES, MIB, Machine, slot_ad

SETUPS = []


def setup(function):
    SETUPS.append(function)
    return function


class Bench:
    def __init__(self, directory, stack):
        self.directory, self._stack = directory, stack
        (directory / "bin").mkdir()
        self.commands = Commands(directory / "bin")
        self.patch = stack.enter_context(pytest.MonkeyPatch.context())
        self.patch.setenv("PATH", f"{directory / 'bin'}{os.pathsep}{os.environ['PATH']}")

    def node(self, machine, **options):
        """The exporter, and its port."""
        started = Node(*machine.flags, **options)
        self._stack.callback(started.exporter.close)
        address = self._stack.enter_context(serving({protocol.ROUTE: started.exporter.serve_jobs}))
        return started, address.port

    def controller(self, *flags):
        return self._stack.enter_context(Controller(*flags))


def pages(new_directory):
    for function in SETUPS:
        with contextlib.ExitStack() as stack:
            yield from function(Bench(new_directory(function.__name__), stack))


def _recorded(bench, recording, *flags):
    machine = Machine.recorded(bench.directory / "machine", recording)
    exporter, port = bench.node(machine)
    controller = bench.controller(f"--node.port={port}", *machine.flags, *flags)
    yield from (exporter.scrape(), controller.poll())
    machine.load(recording, "later")
    yield from (exporter.scrape(after=60), controller.poll())


@setup
def slurm(bench):
    bench.commands.recorded_slurm("slurm-26.05-v2")
    bench.commands.recorded_sacct("slurm-26.05-v2")
    bench.commands.ping(ctl=True)
    bench.commands.sdiag({"REQUEST_PING": 3}, {"alice": 3})
    state = f"--state.dir={bench.directory / 'state'}"
    yield from _recorded(bench, "slurm-26.05-v2", "--scheduler=slurm", state)


@setup
def slurm_with_a_backlog_for_slurmdbd(bench):
    bench.commands.slurm([])
    bench.commands.configure()
    bench.commands.sdiag({}, {}, backlog=5000)
    yield bench.controller("--scheduler=slurm", "--collect=rpcs").poll()


@setup
def slurm_with_a_queue(bench):
    jobs = [job(1, EligibleTime=1_700_000_000), job(2, State="PENDING", Reason="Priority")]
    bench.commands.slurm(jobs, [{**node("n1"), "PartitionName": "batch", "CPUsState": "1/3/0/4"}])
    yield bench.controller("--scheduler=slurm", "--collect=jobs", "--node.port=1").poll()


@setup
def htcondor(bench):
    bench.commands.recorded_condor("htcondor-25.14-v2")
    yield from _recorded(bench, "htcondor-25.14-v2", "--scheduler=htcondor")


@setup
def units_with_reports(bench):
    usages = [{"resname": "misspelt", "value": 1}]
    path = bench.directory / "reports.jsonl"
    path.write_text(json.dumps({"scheduler": "xce", "jobid": "1", "host": "n1", "usages": usages}))
    yield from _recorded(bench, "systemd-units-v2", "--scheduler=none", f"--reports.file={path}")


@setup
def job_that_ends(bench):
    machine = Machine.empty(bench.directory / "machine")
    path = machine.slurm_job(7, limit=400 * MIB)
    machine.cgroup(path, {"io.stat": "8:0 rbytes=1 wbytes=2\n"})
    bench.commands.slurm([job(7)], [node("n1")])
    bench.commands.sacct([booked("7"), booked("7.batch", MaxRSS="1K", TRESUsageInTot="mem=1K")])
    exporter, port = bench.node(machine)
    flags = ("--scheduler=slurm", "--audit.grace=1ms", "--audit.interval=1ms")
    controller = bench.controller(f"--node.port={port}", *flags, *machine.flags)
    yield from (exporter.scrape(), controller.poll())
    machine.remove(path)
    bench.commands.slurm([], [node("n1")])
    yield exporter.scrape(after=60)
    yield from (controller.poll() for _ in range(3))


@setup
def slurm_that_hides_its_nodes_and_kills_a_job(bench):
    now = int(time.time())
    bench.commands.slurm([job(7, State="OUT_OF_MEMORY", StartTime=now - 9, EndTime=now + 9)])
    bench.commands.shell("sinfo", "exit 1")
    bench.commands.configure(PrivateData="jobs,nodes")
    bench.patch.setattr(configuration, "asking_user", lambda *_: "monitor")
    yield bench.controller("--scheduler=slurm", "--collect=jobs").poll()


@setup
def htcondor_job_that_condor_who_names_and_that_ends(bench):
    machine = Machine.empty(bench.directory / "machine")
    path = machine.condor_job(None, 100)
    bench.commands.prints("condor_who", f"{slot_ad('8.0')}JobPid = 101\n")
    bench.commands.condor(
        "condor_status", (["-schedd"], [{"Name": "submit.example.org"}]), ([], [])
    )
    bench.commands.condor("condor_q", ([], []))
    history = json.loads((FIXTURES / "htcondor-25.14-v2/condor_history.json").read_text())
    for ad in history:
        ad["GlobalJobId"] = ad["GlobalJobId"].replace("localhost", "submit.example.org")
        ad["JobCurrentStartDate"] = BOOT_TIME
    bench.commands.condor("condor_history", ([], history))
    exporter, port = bench.node(machine)
    exporter.exporter.finish_lookups()
    flags = ("--scheduler=htcondor", f"--node.target=n1=127.0.0.1:{port}")
    controller = bench.controller(*flags, "--audit.interval=1ms", *machine.flags)
    yield from (exporter.scrape(), controller.poll())
    machine.remove(path)
    yield exporter.scrape(after=60)
    yield from (controller.poll() for _ in range(3))


@setup
def jobs_with_gpus(bench):
    machine = Machine.empty(bench.directory / "machine")
    gpus = Gpus(machine, build_library(bench.directory / "lib"))
    for name, value in gpus.environment.items():
        bench.patch.setenv(name, value)
    bench.patch.setattr(meter, "PATIENCE_SECONDS", 120)
    machine.slurm_job(7)
    give(machine, 71, SLURM_JOB_GPUS="0,1")
    bench.commands.slurm([job(7, tres_alloc="cpu=1,gres/gpu=2")], [node("n1")])
    machine.condor_job(None, 100)
    ad = f'{slot_ad("8.0")}AssignedGPUs = "{gpus[2].uuid}"\n'
    machine.write({"var/lib/condor/execute/dir_100/htcondor/.update.ad": ad})
    schedds = [{"Name": "submit.example.org"}]
    bench.commands.condor("condor_status", (["-schedd"], schedds), ([], []))
    queued = {"GlobalJobId": "submit.example.org#8.0#1", "JobStatus": 2, "RemoteHost": "slot1@n1"}
    bench.commands.condor("condor_q", ([], [{**queued, "GPUsProvisioned": 1}]))
    exporter, port = bench.node(machine)
    flags = ("--scheduler=slurm,htcondor", "--collect=jobs", f"--node.port={port}")
    yield exporter.scrape()
    gpus[0].run({71: MIB}, busy=50).joules(6000)
    gpus[2].joules(6000)
    gpus[3].set(handle=LOST)
    yield from (exporter.scrape(after=60), bench.controller(*flags, *machine.flags).poll())


@setup
def job_that_vanishes_while_it_is_read(bench):
    machine = Machine.empty(bench.directory / "machine")
    path, real_read = machine.slurm_job(7), CgroupReader.read
    # A plain file that is held open could still be read.
    exporter, _ = bench.node(machine, descriptors=0)

    def remove_then_read(reader, **options):
        shutil.rmtree(machine.cgroups / path, ignore_errors=True)
        return real_read(reader, **options)

    yield exporter.scrape()
    bench.patch.setattr(CgroupReader, "read", remove_then_read)
    yield exporter.scrape(after=1)


@setup
def slurmrestd_that_is_down(bench):
    token = bench.directory / "token"
    token.write_text("made-up")
    machine = Machine.empty(bench.directory / "machine")
    flags = (f"--slurm.rest.url=http://{free_address()}", f"--slurm.rest.token-file={token}")
    yield bench.controller("--scheduler=slurm", *flags, *machine.flags).poll()


@setup
def node_that_is_lost(bench):
    bench.commands.slurm([job(1)], [node("n1")])
    flags = ("--scheduler=slurm", "--collect=jobs", f"--node.port={free_address().port}")
    controller = bench.controller(*flags)
    controller.poll()
    bench.commands.slurm([job(1)], [])
    yield controller.poll()


@setup
def daemons_that_reconfigure_and_stand_by(bench):
    machine = Machine.empty(bench.directory / "machine")
    machine.process(10, "slurmctld", started=1)
    machine.process(12, "slurmctld", started=2)
    machine.process(20, "condor_had")
    controller = bench.controller("--collect=daemons", *machine.flags)
    controller.poll()
    machine.process(11, "slurmscriptd", parent=10, started=500)
    yield controller.poll()


@setup
def daemon_with_a_version_and_a_heap_scan(bench):
    machine = Machine.empty(bench.directory / "machine")
    bench.commands.shell("slurmctld", "echo slurm-wlm 26.05.5")
    machine.write({"proc/stat": f"btime {int(time.time()) + 100}\n"})
    machine.process(10, "slurmctld", started=0)
    scans = machine.heap_scan(10, "slurmctld", lost_lists=3)
    yield bench.controller("--collect=daemons", scans, *machine.flags).poll()


@setup
def node_daemon_that_reconfigures_and_is_scanned(bench):
    machine = Machine.empty(bench.directory / "machine")
    bench.commands.shell("slurmd", "echo slurm-wlm 26.05.5")
    machine.write({"proc/stat": f"btime {int(time.time()) + 100}\n"})
    machine.process(10, "slurmd")
    exporter = Node(*machine.flags, machine.heap_scan(10, "slurmd", lost_lists=3))
    with contextlib.closing(exporter.exporter):
        yield exporter.scrape()
        machine.kill(10)
        machine.process(11, "slurmd", session=10, started=500)
        exporter.exporter.finish_lookups()
        yield exporter.scrape()
