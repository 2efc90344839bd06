"""With --hide-users, no user's name is in anything that an exporter or a command puts out.

Each test also runs without the switch, to show that every place it searches does have names.
"""

import json
import logging
import re

import pytest

from rusage_exporter import logs
from rusage_exporter.config.settings import Settings
from rusage_exporter.health import Source
from tests.support.commands import job, node
from tests.support.exporters import eventually, run
from tests.support.machine import Machine
from tests.support.service import Service

NAMES = re.compile("alice|bob")
BOTH_WAYS = pytest.mark.parametrize("hidden", [True, False])


def naming(outputs):
    return {place for place, text in outputs.items() if NAMES.search(text)}


def printed(*arguments):
    result = run(*arguments, text=True)
    assert result.stdout
    return result.stdout + result.stderr


@BOTH_WAYS
@pytest.mark.parametrize("recording", ["slurm-22.05-v1", "htcondor-25.14-v2"])
def test_a_recorded_cluster(tmp_path, commands, cleanup, recording, hidden):
    machine, scheduler = Machine.recorded(tmp_path / "m", recording), recording.partition("-")[0]
    if scheduler == "slurm":
        commands.recorded_slurm(recording)
        commands.recorded_sacct(recording)
        commands.sdiag({"REQUEST_PING": 1}, {"alice": 5})
    else:
        commands.recorded_condor(recording)
    flags = [*machine.flags, "--log.level=debug", *["--hide-users"] * hidden]
    compute = cleanup.enter_context(Service(tmp_path, "node", *flags))
    head_flags = [*flags, f"--scheduler={scheduler}", f"--node.target=n1={compute.address}"]
    head = cleanup.enter_context(Service(tmp_path, "controller", *head_flags))
    jobid = min(eventually(lambda: head.scrape().users("cluster_job_info")))
    named = {
        "node /metrics": compute.get().text,
        "node /api/v1/jobs": compute.get("/api/v1/jobs").text,
        "node --once": printed("node", "--once", *flags),
        "controller /metrics": head.get().text,
        "controller /api/v1/job": head.get(f"/api/v1/job?id={jobid}").text,
        "controller --once": printed("controller", "--once", *head_flags),
        "job": printed("job", jobid, f"--controller.url={head.url}"),
        "job --json": printed("job", jobid, "--json", f"--controller.url={head.url}"),
    }
    others = {
        "doctor": printed("doctor", *head_flags),
        "/sd": head.get("/sd").text,
        "logs": compute.log + head.log,
    }
    assert naming(named) == (set() if hidden else named.keys())
    assert not (hidden and naming(others))


@BOTH_WAYS
@pytest.mark.parametrize("fault", ["garbled", "failing"])
def test_what_a_sick_scheduler_says(machine, commands, served_node, tmp_path, fault, hidden):
    machine.slurm_job(1)
    machine.process(6, "condor_collector")
    slurm = ["squeue", "sinfo", "sacct", "sdiag", "scontrol"]
    for name in (*slurm, "condor_q", "condor_status", "condor_history", "condor_config_val"):
        commands.prints(name, "alice|bob\n", status=int(fault == "failing"))
    if fault == "garbled":
        # Names in place of each kind of value.
        shifted = [job(2, NodeList="[alice"), job(3, State="PENDING", ArrayTaskID="bob-")]
        commands.slurm([job(1), *shifted, job("alice")], [node("n1")])
    reports = tmp_path / "reports"
    reports.write_text(json.dumps({"scheduler": "slurm", "jobid": ["alice"]}) + "\nbob\n")
    flags = [*machine.flags, "--log.level=debug", *["--hide-users"] * hidden]
    flags += ["--scheduler=slurm,htcondor", f"--reports.file={reports}"]
    flags += [f"--node.target=n1={served_node(machine)}"]
    once = run("controller", "--once", *flags, text=True)
    outputs = {"log": once.stderr, "doctor": printed("doctor", *flags)}
    assert naming(outputs) == (set() if hidden else outputs.keys())
    assert "squeue" in once.stderr
    assert not (hidden and NAMES.search(once.stdout))


def test_turning_it_on_hides_what_was_collected_and_stored(tmp_path, machine, commands, cleanup):
    ended = machine.slurm_job(1)
    commands.slurm([job(1)], [node("n1")])
    commands.sdiag({"REQUEST_PING": 1}, {"bob": 5})
    compute = cleanup.enter_context(Service(tmp_path, "node", *machine.flags))
    text = f"scheduler: slurm\nnode.target: n1={compute.address}\npoll.interval: 200ms\n"
    text += f"state.dir: {tmp_path}/state\n"
    head = cleanup.enter_context(Service(tmp_path, "controller", *machine.flags, text=text))
    eventually(lambda: head.scrape().value("cluster_job_cpu_seconds_total"))
    eventually(lambda: head.scrape().find("scheduler_user_rpcs_total", user="bob"))
    commands.slurm([], [node("n1")])
    machine.remove(ended)
    machine.kill(10, 11)

    def pages(exporter, *paths):
        return {path: exporter.get(path).text for path in ("/metrics", *paths)}

    for exporter, path, own in ((head, "/api/v1/job?id=1", text), (compute, "/api/v1/jobs", "")):
        assert naming(pages(exporter, path)) == {"/metrics", path}
        assert exporter.reload(own + "hide-users: true")
        assert naming(pages(exporter, path)) == set()
        eventually(lambda exporter=exporter: exporter.scrape().jobids() == {"1"})
        assert naming(pages(exporter, path)) == set()
    assert head.scrape().find("scheduler_rpcs_total", type="REQUEST_PING")
    assert len(commands.calls("sdiag")) == 1


@BOTH_WAYS
def test_an_unexpected_exception(capsys, monkeypatch, hidden):
    monkeypatch.setattr(logging.root, "handlers", [])
    monkeypatch.setattr(logging.root, "level", logging.root.level)
    logs.set_up(Settings(log_level="debug", hide_users=hidden))
    source, user = Source("squeue"), "alice"
    with source.attempt():
        raise KeyError(user)
    logging.root.setLevel(logging.WARNING)
    traceback, warning = capsys.readouterr().err.splitlines()
    assert "KeyError" in traceback
    assert "KeyError" in warning
    assert [user in traceback, user in warning] == [not hidden] * 2
