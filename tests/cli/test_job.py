import json
import time

import pytest

from rusage_exporter.cli.main import main
from rusage_exporter.controller.totals import ledger
from rusage_exporter.demo.children import free_address
from rusage_exporter.job_summary.advice import advise
from rusage_exporter.job_summary.display import describe
from tests.support.cluster import part
from tests.support.commands import booked, job, node
from tests.support.exporters import Controller, serving
from tests.support.fake_nodes import FakeNode, http_reply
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
        "  Request next time  960.0 MiB per node (--mem=960M) and 2 CPUs in all"
        ", if this run got far enough\n"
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
    assert "going by its use so far" in run("12", "--scheduler=slurm")
    assert run("12", "--scheduler=htcondor").startswith("htcondor job 12.0")
    assert "could be htcondor job 13.0 of submit.example.org, htcondor job 13.1" in run("13")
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
    assert "could be pbs job 5[1], pbs job 5[2]" in run("5[].server")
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
    assert lines["Earlier runs"] == "2, not counted here; see --json"
    assert lines["Incomplete"] == "no node measured this run's CPU time"
    assert lines["CPU efficiency"] == "unknown"
    assert lines["Recorded CPU"] == "Slurm recorded 0:03:00, with no whole measurement to compare"
    assert lines["Request next time"] == "too little is known"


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
    nodes = [{"node": "n1", "memory_peak_bytes": 400 * MIB, "unseen_seconds": 200}]
    found = {"scheduler": "slurm", "jobid": "9", "state": "ended", "totals": totals, "nodes": nodes}
    found.update(more)
    return lines_of("\n".join(describe({**found, "advice": advise(found)})))


def test_controller_of_the_last_release():
    lines = summary()
    assert lines["Elapsed"] == "2:00:00"
    assert lines["Request next time"] == "480.0 MiB per node (--mem=480M) and 1 CPU in all"
    assert lines.keys().isdisjoint({"Earlier runs", "Incomplete", "I/O"})


def test_incomplete_figures_say_so_and_never_advise_less():
    lines = summary(incomplete=True)
    assert lines["Incomplete"] == "part of this run was not measured, so it may have used more"
    assert lines["Request next time"] == "too little is known"
    killed = summary(incomplete=True, outcome="OUT_OF_MEMORY")
    assert killed["Request next time"] == "6.00 GiB per node (--mem=6144M)"


def test_time_suspended_does_not_make_an_unseen_stretch_look_small():
    lines = summary(elapsed_seconds=600)
    assert (lines["Elapsed"], lines["Request next time"]) == ("0:10:00", "too little is known")


def test_no_controller(capsys, ask):
    assert main(["job", "1", f"--controller.url=http://{free_address()}"]) == 1
    assert "is --controller.url right?" in capsys.readouterr().err
    assert "no controller exporter that collects jobs" in ask(Controller("--collect=daemons"))("1")


def figures(**mebibytes):
    return {f"memory_{name}_bytes": value * MIB for name, value in mebibytes.items()}


@pytest.mark.parametrize(
    ("nodes", "more", "advice"),
    [
        ([figures(peak=400, used_peak=100), figures(peak=80)], {}, 480),
        ([figures(peak=4000, cache_peak=3900, used_peak=200)] * 2, {}, 240),
        ([figures(peak=2000, swap_peak=500)] * 2, {}, 3072),
        # Killed by an allocation that no figure shows.
        ([figures(peak=10)] * 2, {"outcome": "OUT_OF_MEMORY"}, 3072),
        ([figures(peak=10, limit=4096)], {"totals": {"oom_kills_total": 1}}, 6144),
        # The other node is unknown, so the advice may only rise.
        ([figures(peak=400)], {}, None),
        ([figures(peak=2048), {}], {}, 2560),
        ([figures(peak=5), {**figures(peak=5), "unseen_seconds": 7000}], {}, None),
        ([figures(peak=5)] * 2, {"accounted": {"memory_bytes": GIB}}, None),
    ],
)
def test_memory_advice_for_two_nodes_of_2_gib(nodes, more, advice):
    summary = {"nodes": nodes, "allocated_nodes": 2, "totals": {"allocated_memory_bytes": 4 * GIB}}
    assert advise({**summary, **more}).get("memory_per_node_bytes") == (advice and advice * MIB)
