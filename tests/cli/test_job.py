import json
import time

import pytest

from rusage_exporter.cli.main import main
from rusage_exporter.controller import lookup
from rusage_exporter.controller.totals import ledger
from rusage_exporter.demo.children import free_address
from rusage_exporter.job_summary.advice import advise
from rusage_exporter.job_summary.display import describe
from rusage_exporter.schedulers.htcondor import ads
from tests.support.cluster import part
from tests.support.commands import booked, job, node
from tests.support.exporters import Controller, serving
from tests.support.fake_nodes import FakeNode, http_reply
from tests.support.htcondor import Pool
from tests.support.machine import BOOT_TIME, GIB, MIB, Machine

START = BOOT_TIME + 50


@pytest.fixture
def ask(cleanup, capsys):
    def serve(controller):
        url = f"http://{cleanup.enter_context(serving(controller.exporter.routes()))}"

        def run(*arguments):
            status = main(["job", f"--controller.url={url}", *arguments])
            output = capsys.readouterr()
            return output.err if status else output.out

        return run

    return serve


def test_ended_job_on_two_nodes(tmp_path, commands, served_node, ask, monkeypatch):
    monkeypatch.setattr(time, "localtime", time.gmtime)
    machines = {name: Machine.empty(tmp_path / name) for name in ("n1", "n2")}
    paths = [m.slurm_job(9, cpu=100, anon=300 * MIB, limit=2 * GIB) for m in machines.values()]
    fields = {"ArrayJobID": 4, "ArrayTaskID": 1, "NodeList": "n[1-2]", "tres_alloc": "cpu=8,mem=4G"}
    commands.slurm([job(9, TimeUsed="1:30", **fields)], [node("n1"), node("n2")])
    commands.sacct([])
    targets = [f"--node.target={name}={served_node(m)}" for name, m in machines.items()]
    controller = Controller("--scheduler=slurm", "--audit.interval=1ms", *targets)
    controller.poll()
    machines["n1"].usage(paths[0], cpu=100, peak=800 * MIB, populated=0)
    machines["n2"].remove(paths[1])
    commands.slurm([job(9, State="FAILED", EndTime=START + 100, **fields)])
    ending = {"State": "FAILED", "ExitCode": "3:0", "TotalCPU": "03:19.500"}
    ending.update(AllocTRES=fields["tres_alloc"], NodeList=fields["NodeList"])
    commands.sacct([booked(9, **ending), booked("9.batch", MaxRSS="290M", **ending)])
    controller.poll()
    run = ask(controller)
    assert run("4_1") == run("9") == run("9.batch") == run("4")
    assert run("9") == (
        "slurm job 9 (4_1)\n"
        "  User               alice\n"
        "  Account            physics\n"
        "  Partition          batch\n"
        "  State              ended: FAILED, exit code 3\n"
        "  Started            2023-11-14 22:14:10 GMT\n"
        "  Elapsed            0:01:40\n"
        "  CPUs allocated     8\n"
        "  CPU time           0:03:20\n"
        "  CPU efficiency     25%\n"
        "  Peak CPUs          unknown\n"
        "  Memory allocated   4.00 GiB\n"
        "  Memory peak        800.0 MiB on one node, cache included\n"
        "  Memory at polls    600.0 MiB at most, 600.0 MiB on average\n"
        "  Memory efficiency  15% at polls\n"
        "  OOM kills          0\n"
        "  Recorded CPU       Slurm recorded 0:03:20, which agrees with the measurement\n"
        "  Recorded memory    Slurm recorded 290.0 MiB, which agrees with the measurement\n"
        "  Request next time  no less than this time\n"
        "    Memory           Ask for no less than this time: it may have stopped before\n"
        "                     its heaviest part.\n"
        "    CPUs             Ask for no fewer than this time: it may have stopped\n"
        "                     before its heaviest part.\n"
        "\n"
        "  NODE    CPU TIME        PEAK    AT POLLS       LIMIT   OOM KILLS\n"
        "  n1       0:01:40   800.0 MiB   300.0 MiB    2.00 GiB           0\n"
        "  n2       0:01:40   300.0 MiB   300.0 MiB    2.00 GiB           0"
        "  (last seen before its end)\n"
    )
    figures = json.loads(run("9", "--json"))
    assert (figures["totals"]["cpu_seconds_total"], figures["accounted"]["cpu_seconds"]) == (
        200,
        199.5,
    )
    assert "peak_used_cpus" not in figures["totals"]


def test_ids_that_are_ambiguous_unknown_or_awkward(machine, served_node, ask):
    machine.slurm_job(12)
    machine.condor_job("12.0", starter=700)
    machine.condor_job("13.0", starter=800, slot="slot1_2")
    machine.condor_job("13.1", starter=900, slot="slot1_3")
    machine.usage("xcecd-worker-12.service")
    machine.usage("xcecd-worker-a&\x1b[2J.service")
    controller = Controller("--scheduler=none", f"--node.target=n1={served_node(machine)}")
    controller.poll()
    run = ask(controller)
    assert run("12.0").startswith("htcondor job 12.0 of submit.example.org\n")
    assert "could be slurm job 12, xce job 12" in run("12")
    assert "it has not ended" in run("12", "--scheduler=slurm")
    assert run("12", "--scheduler=htcondor").startswith("htcondor job 12.0")
    assert run("13", "--scheduler=htcondor").startswith(
        "htcondor job 13 of submit.example.org, sum"
    )
    assert "knows no job '1'" in run("1")
    assert run("a&\x1b[2J").startswith("xce job a&\\x1b[2J\n")


def test_array_jobs_of_pbs_and_lsf(cleanup, ask):
    jobs = [("pbs", "5[1]"), ("pbs", "5[2]"), ("lsf", "6[3]"), ("pbs", "7")]
    parts = [part(60, scheduler=name, jobid=jobid, place=jobid) for name, jobid in jobs]
    server = cleanup.enter_context(FakeNode(lambda: http_reply(*parts)))
    controller = Controller("--scheduler=none", f"--node.target=n1={server.address}")
    controller.poll()
    run = ask(controller)
    assert run("5[2].server.example.org").startswith("pbs job 5[2]\n")
    assert run("7.server").startswith("pbs job 7\n")
    assert run("6").startswith("lsf job 6[3]\n")
    assert run("5[].server").startswith("pbs job 5, summed up\n")
    assert "knows no job" in run("5[3]")


def test_old_job_comes_from_the_store(tmp_path, machine, served_node, ask, monkeypatch):
    monkeypatch.setattr(ledger, "RECENT_SECONDS", 1e-9)
    path = machine.slurm_job(5, cpu=42)
    flags = ["--scheduler=none", "--linger=0s", f"--state.dir={tmp_path}/state"]
    flags.append(f"--node.target=n1={served_node(machine, '--linger=0s')}")
    with Controller(*flags) as controller:
        controller.poll()
        machine.remove(path)
        controller.poll()
        assert controller.poll().jobids() == set()
    with Controller(*flags) as controller:
        controller.poll()
        figures = json.loads(ask(controller)("5", "--json"))
    assert (figures["state"], figures["totals"]["cpu_seconds_total"]) == ("ended", 42)


@pytest.mark.parametrize("form", [[], ["--json"]], ids=["text", "json"])
@pytest.mark.parametrize("hidden", [False, True])
def test_user_is_shown_unless_the_controller_hides_users(machine, served_node, ask, form, hidden):
    machine.slurm_job(5)
    flags = [f"--node.target=n1={served_node(machine)}", *["--hide-users"] * hidden]
    controller = Controller("--scheduler=none", "--collect=jobs", *flags)
    controller.poll()
    output = ask(controller)("5", *form)
    assert ("slurm" in output, "alice" in output) == (True, not hidden)


def lines_of(output):
    return {line[2:21].strip(): line[21:] for line in output.splitlines()[1:]}


@pytest.fixture
def slurm(machine, commands, served_node):
    """A controller exporter that asks Slurm, and polls one node."""
    commands.slurm([], [node("n1")])
    commands.sacct([])
    target = f"--node.target=n1={served_node(machine)}"
    return Controller("--scheduler=slurm", "--audit.interval=1ms", target)


def test_suspended_job_with_io(machine, commands, slurm, ask):
    path = machine.slurm_job(9, cpu=3600)
    machine.cgroup(path, {"io.stat": f"8:0 rbytes={3 * GIB} wbytes={5 * MIB} rios=1 wios=1\n"})
    commands.slurm([job(9, State="SUSPENDED", TimeUsed="1:00:00")], [node("n1")])
    slurm.poll()
    lines = lines_of(ask(slurm)("9"))
    assert lines["State"] == "suspended"
    assert lines["Elapsed"] == "1:00:00, without the time suspended"
    assert lines["CPU efficiency"] == "100%"
    assert lines["I/O"] == "3.00 GiB read, 5.0 MiB written"


def test_requeued_job_that_no_node_measured(commands, slurm, ask):
    slurm.poll()
    now = int(time.time())
    for start in (now - 600, now - 400, now - 200):
        commands.slurm([job(9, StartTime=start, TimeUsed="1:40")], [node("n1")])
        slurm.poll()
    commands.slurm([job(9, State="COMPLETED", StartTime=start, EndTime=now)], [node("n1")])
    times = {"Start": start, "End": now, "TotalCPU": "03:00.000"}
    commands.sacct([booked(9, **times), booked("9.batch", MaxRSS="290M", **times)])
    slurm.poll()
    lines = lines_of(ask(slurm)("9"))
    assert lines["Earlier runs"] == "2, not counted here"
    assert ask(slurm)("9").count(", for 0:01:40: ended\n") == 2
    assert lines["Incomplete"] == "no node measured this run's CPU time"
    assert lines["CPU efficiency"] == "unknown"
    assert lines["Recorded CPU"] == "Slurm recorded 0:03:00, with no whole measurement to compare"
    assert lines["Request next time"] == "no less than this time"


def summary(**more):
    """With only the keys that every release of the controller exporter gives."""
    totals = {
        "start_time_seconds": START,
        "end_time_seconds": START + 7200,
        "cpu_seconds_total": 7200,
        "allocated_cpus": 8,
        "cpu_efficiency_ratio": 0.125,
        "allocated_memory_bytes": 4 * GIB,
    }
    nodes = [{"node": "n1", "cpu_seconds": 7200, "memory_peak_bytes": 400 * MIB}]
    found = {"scheduler": "slurm", "jobid": "9", "state": "ended", "totals": totals, "nodes": nodes}
    found.update(more)
    return lines_of("\n".join(describe({**found, "advice": advise(found)})))


def test_controller_of_the_last_release():
    lines = summary()
    assert lines["Elapsed"] == "2:00:00"
    assert lines["Request next time"] == "3 CPUs in all"
    assert lines.keys().isdisjoint({"Earlier runs", "Incomplete", "I/O", "Time limit", "Cause"})


def test_incomplete_figures_say_so_and_never_advise_less():
    lines = summary(incomplete=True)
    assert lines["Incomplete"] == "part of this run was not measured, so it may have used more"
    assert lines["Request next time"] == "no less than this time"


def ended(commands, controller, *steps, **record):
    """Job 9 has 400 MiB and 10 minutes, and ends after 100 s."""
    controller.poll()
    now, state = int(time.time()), record.get("State", "COMPLETED").split()[0]
    listed = job(9, State=state, StartTime=now - 100, EndTime=now, TimeLimit="10:00")
    commands.slurm([listed], [node("n1")])
    times = {"Start": now - 100, "End": now, "AllocTRES": "cpu=1,mem=400M", "TimelimitRaw": 10}
    steps = [booked(f"9.{n}", **times, **step) for n, step in enumerate(steps)]
    commands.sacct([booked(9, **times, **record), *steps])
    controller.poll()


@pytest.mark.parametrize(
    ("record", "step", "cause", "request_"),
    [
        ({}, {"State": "OUT_OF_MEMORY"}, "a process was killed for want of memory", "more memory"),
        (
            {"State": "CANCELLED by 0"},
            {"State": "CANCELLED", "MaxRSS": "900M"},
            "cancelled by root or by Slurm itself; more memory is recorded than it had asked for",
            "more memory",
        ),
        ({}, {"State": "CANCELLED"}, "a step failed or was killed", "no less than this time"),
        ({"State": "CANCELLED by 7", "UID": 7}, {}, "cancelled by its owner", "no less"),
        ({"State": "TIMEOUT"}, {}, "it reached its time limit", "no less"),
    ],
)
def test_j3_why_slurm_stopped_a_job(commands, slurm, ask, record, step, cause, request_):
    ended(commands, slurm, step, **record)
    lines = lines_of(ask(slurm)("9"))
    assert (lines["Cause"], lines["Time limit"]) == (cause, "0:10:00, of which it used 17%")
    assert lines["Request next time"].startswith(request_)


def test_j3_held_for_memory_outlasts_a_restart(tmp_path, ask, monkeypatch):
    monkeypatch.setattr(ledger, "RECENT_SECONDS", 1e-9)
    pool = Pool()
    monkeypatch.setattr(ads, "run_tool", pool.run_tool)
    pool.add_slot("slot1@w1")
    schedd = pool.add_schedd("submit")
    flags = ["--scheduler=htcondor", "--collect=jobs", f"--state.dir={tmp_path}"]
    flags.append(f"--node.target=w1={free_address()}")
    with Controller(*flags) as controller:
        schedd.queue = [running := schedd.job("6.0", RequestMemory=128)]
        controller.poll()
        hold = {"JobStatus": 5, "LastJobStatus": 2, "HoldReasonCode": 34, "HoldReasonSubCode": 102}
        schedd.queue = [{**running, **hold}]
        controller.poll()
        schedd.queue = []
        controller.poll()
    with Controller(*flags) as controller:
        controller.poll()
        lines = lines_of(ask(controller)("6.0"))
    assert (lines["State"], lines["Cause"]) == ("ended: held", "held: over its memory limit")
    assert lines["Request next time"] == "more memory"
    assert lines["Memory"].startswith("It ran out. Ask for more than 128.0 MiB per node")


def test_j4_array_is_summed_up(machine, commands, slurm, ask, monkeypatch):
    # The last task to start has the array's own id.
    tasks = {2: 0, 3: 1, 4: 2, 1: 3}
    for jobid in list(tasks)[:3]:
        machine.slurm_job(jobid, cpu=20, anon=jobid * 100 * MIB)
    lines = [job(raw, ArrayJobID=1, ArrayTaskID=n, TimeUsed="1:20") for raw, n in tasks.items()]
    commands.slurm(lines, [node("n1")])
    slurm.poll()
    run = ask(slurm)
    assert run("1") == run("1_[0-3]")
    assert run("1").startswith("slurm job 1, summed up\n")
    assert run("1_3").startswith("slurm job 1 (1_3)\n")
    shown = lines_of(run("1"))
    assert (shown["Tasks"], shown["Not measured"]) == ("4: 4 running", "1 of them")
    assert (shown["CPU time"], shown["CPU efficiency"]) == ("0:01:00 in all", "25%")
    assert json.loads(run("1", "--json"))["memory_peak_bytes"] == 400 * MIB
    commands.slurm([*lines[:3], job(1, State="PENDING", ArrayTaskID="3-9")], [node("n1")])
    slurm.poll()
    assert lines_of(run("1"))["More tasks"].startswith("pending")
    monkeypatch.setattr(lookup, "MAX_TASKS", 2)
    assert "Left out" in run("1")


def test_j5_heterogeneous_component(commands, slurm, ask):
    components = [job(3 + n, HetJobID=3, HetJobOffset=n) for n in (0, 1)]
    commands.slurm(components, [node("n1")])
    slurm.poll()
    assert ask(slurm)("3+1").startswith("slurm job 4 (3+1)\n")


def test_j6_never_another_schedulers_job_by_a_guess(machine, commands, slurm, ask):
    commands.slurm([job(6)], [node("n1")])
    slurm.poll()
    run = ask(slurm)
    assert run("6.0").startswith("slurm job 6\n")
    assert "knows no job" in run("6.server")
    machine.condor_job("7.0", starter=700)
    slurm.poll()
    assert run("6.0").endswith("If you mean a job of slurm, add --scheduler slurm\n")
    assert run("7").endswith("If you mean a job of htcondor, add --scheduler htcondor\n")
    assert run("6.0", "--scheduler=slurm") == run("6.batch") == run("6")


def test_j7_pending_job(commands, slurm, ask):
    held = job(23, State="PENDING", Reason="JobHeldAdmin")
    array = job(24, State="PENDING", Reason="Priority", ArrayTaskID="1-5")
    commands.slurm([job(22, State="PENDING", Reason="Resources"), held, array], [node("n1")])
    slurm.poll()
    run = ask(slurm)
    assert run("22").endswith("slurm job 22 has not started: it is pending (Resources)\n")
    assert run("23").endswith("has not started: it is held (JobHeldAdmin)\n")
    assert run("24_2").endswith("no run of '24_2' is known, and job 24 is pending (Priority)\n")
    assert "knows no job" in run("22", "--scheduler=htcondor")


def test_no_controller(capsys, ask):
    assert main(["job", "1", f"--controller.url=http://{free_address()}"]) == 1
    assert "is --controller.url right?" in capsys.readouterr().err
    assert "no controller exporter that collects jobs" in ask(Controller("--collect=daemons"))("1")
