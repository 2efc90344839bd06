import json
import subprocess

import pytest

from rusage_exporter.controller import rpcs
from rusage_exporter.schedulers.htcondor import HTCONDOR
from rusage_exporter.schedulers.slurm import SLURM
from rusage_exporter.state import State
from rusage_exporter.web.exposition import Format
from tests.support.exporters import Controller, promtool_findings, settings
from tests.support.machine import FIXTURES
from tests.support.page import Page


@pytest.fixture
def no_budget(monkeypatch):
    monkeypatch.setattr(rpcs, "BUDGET_SECONDS", 0)


def slurm(commands, *flags):
    commands.shell("squeue", "")
    commands.shell("sinfo", "")
    return Controller("--scheduler=slurm", "--collect=jobs", *flags)


def promtool_agrees(directory, pages, expected):
    """The pages are a minute apart. `expected` maps an expression to its value at the last."""
    series = {}
    for minute, page in enumerate(pages):
        for sample in page.samples:
            labels = ",".join(f'{name}="{text}"' for name, text in sample.labels.items())
            values = series.setdefault(f"{sample.name}{{{labels}}}", ["_"] * len(pages))
            values[minute] = f"{sample.value:f}"
    test = {
        "interval": "1m",
        "input_series": [{"series": s, "values": " ".join(v)} for s, v in series.items()],
        "promql_expr_test": [
            {"expr": expr, "eval_time": f"{len(pages) - 1}m", "exp_samples": [{"value": value}]}
            for expr, value in expected.items()
        ],
    }
    (directory / "test.yml").write_text(json.dumps({"tests": [test]}))
    subprocess.run(["promtool", "test", "rules", directory / "test.yml"], check=True)


@pytest.mark.parametrize("recording", ["slurm-26.05-v2", "slurm-22.05-v1"])
def test_recorded_burst_shows_in_increase(commands, no_budget, tmp_path, recording):
    commands.prints("sdiag", (FIXTURES / recording / "sdiag.txt").read_text())
    controller = slurm(commands)
    pages = [controller.poll()]
    commands.prints(
        "sdiag", (FIXTURES / recording / "sdiag-after-rejected-updates.txt").read_text()
    )
    pages += [controller.poll(), controller.poll()]
    assert pages[0].value("source_up", source="sdiag") == 1
    assert pages[0].find("scheduler_rpcs_total", type="REQUEST_UPDATE_JOB") == []
    expected = {
        'sum(increase(rusage_scheduler_rpcs_total{type="REQUEST_UPDATE_JOB"}[1m30s])) > bool 9': 1,
        'sum(increase(rusage_scheduler_user_rpcs_total{user="bob"}[5m])) > bool 9': 1,
    }
    promtool_agrees(tmp_path, [pages[0], *pages], expected)
    assert pages[-1].value("scheduler_rpcs_total", type="REQUEST_UPDATE_JOB") == 10
    assert promtool_findings(controller.exporter.metrics(Format())) == (0, "")


def test_one_plain_sdiag_a_minute_even_when_it_fails(commands):
    commands.prints("sdiag", "", status=1)
    now, given = 0, settings("controller")
    collector = rpcs.RpcCollector(
        "slurm", SLURM.remote.statistics(given), given, State(), lambda: now
    )
    for now in range(0, 180, 10):  # noqa: B007 (it is the clock)
        collector.collect()
    assert commands.calls("sdiag") == ["", "", ""]


def test_failure_leaves_a_gap_and_loses_no_call(commands, no_budget):
    commands.sdiag({"A": 100}, {"ana": 100})
    controller = slurm(commands)
    controller.poll()
    commands.shell("sdiag", "exit 1")
    page = controller.poll()
    assert (page.value("source_up", source="sdiag"), "_rpc" in page.text) == (0, False)
    commands.sdiag({"A": 130}, {"ana": 130})
    page = controller.poll()
    assert page.by("user", "scheduler_user_rpcs_total") == {"ana": 30}
    assert page.by("type", "scheduler_rpc_seconds_total") == {"A": 0.03}


def test_full_tables_are_whole_and_said_to_be_full(commands):
    types, users = ({f"n-{i}": i + 1 for i in range(size)} for size in (50, 200))
    commands.sdiag(types, users)
    page = slurm(commands, "--once").poll()
    assert page.by("type", "scheduler_rpcs_total") == types
    assert page.by("user", "scheduler_user_rpcs_total") == users
    assert page.by("table", "scheduler_rpc_table_fill_ratio") == {"type": 0.5, "user": 1}


def test_hidden_users(commands, no_budget, caplog, format_log):
    format_log(hide_users=True)
    commands.sdiag({"A": 1}, {"ana-01": 1})
    controller = slurm(commands, "--hide-users")
    page = controller.poll()
    assert (page.by("type", "scheduler_rpcs_total"), "ana-01" in page.text) == ({"A": 0}, False)
    commands.prints("sdiag", "ana-01 (5001)", status=1)
    controller.poll()
    assert "sdiag exited" in caplog.text
    assert "ana-01" not in caplog.text


def test_database_host_asks_no_scheduler(commands, machine):
    names = ("squeue", "sinfo", "sdiag", "scontrol", "sacct", "condor_q", "condor_status")
    for name in names:
        commands.prints(name, "")
    machine.process(10, "slurmdbd")
    page = Controller("--collect=daemons", *machine.flags).poll()
    assert page.by("source", "source_up") == {"procfs": 1}
    assert [name for name in names if commands.calls(name)] == []


def test_recorded_schedd(commands):
    commands.recorded_condor("htcondor-25.14-v2")
    page = Controller("--scheduler=htcondor", "--collect=jobs", "--node.port=0", "--once").poll()
    labels = {"scheduler": "htcondor", "schedd": "localhost"}
    assert page.by("type", "scheduler_rpcs_total", **labels) == {
        "QUERY_JOB_ADS": 1,
        "QUERY_SCHEDD_ADS": 2,
    }
    assert page.value("scheduler_rpc_seconds_total", type="QUERY_JOB_ADS") == 0.022676
    assert page.value("controller_active", scheduler="htcondor") == 1


def test_a_schedds_own_host_gives_its_requests_and_jobs_and_no_totals(commands, machine):
    machine.write({"etc/hostname": "a\n"})
    commands.condor(
        "condor_status",
        (["<a.invalid:9618>"], [{"DCCommand_X": 1, "TotalJobAds": 10}]),
        (["-schedd"], [{"Name": "a.pool", "Machine": "a.pool", "MyAddress": "<a.invalid:9618>"}]),
    )
    controller = Controller("--scheduler=htcondor", "--collect=rpcs", "--once", *machine.flags)
    page = controller.poll()
    assert page.by("schedd", "scheduler_rpcs_total") == {"a.pool": 1}
    assert page.by("schedd", "scheduler_local_jobs") == {"a.pool": 10}
    assert page.by("source", "source_up") == {"condor_statistics": 1}
    assert controller.exporter.routes() == {}


@pytest.mark.parametrize(
    ("host", "flags", "calls", "local_jobs"),
    [
        ("a", [], {"a.pool": 1}, {"a.pool": 10}),
        ("a", ["--htcondor.schedd=b.pool"], {"a.pool": 1}, {"a.pool": 10}),
        ("manager", [], {"a.pool": 1, "b.pool": 2}, {}),
        ("manager", ["--htcondor.schedd=b.pool"], {"b.pool": 2}, {}),
    ],
)
def test_beside_a_schedd_no_other_is_published(commands, machine, host, flags, calls, local_jobs):
    machine.write({"etc/hostname": f"{host}\n"})
    pool = [
        {"Name": f"{name}.pool", "Machine": f"{name}.pool", "MyAddress": f"<{name}.invalid:9618>"}
        for name in "abc"
    ]
    commands.condor(
        "condor_status",
        (["<a.invalid:9618>"], [{"DCCommand_X": 1, "TotalJobAds": 10}]),
        (["<b.invalid:9618>"], [{"DCCommand_X": 2, "TotalJobAds": 20}]),
        (["<c.invalid:9618>"], "Error: communication error"),
        (["-schedd"], pool),
    )
    given = settings("controller", "--once", *machine.flags, *flags)
    collector = rpcs.RpcCollector("htcondor", HTCONDOR.remote.statistics(given), given, State())
    collector.collect()
    page = Page(Format().page([], collector.samples()))
    assert page.by("schedd", "scheduler_rpcs_total") == calls
    assert page.by("schedd", "scheduler_local_jobs") == local_jobs
    assert page.find("scheduler_rpc_seconds_total") == []
    assert collector.source.up == (len(calls) == 1)
