"""`jobs` and `report` on runs that polls bring in, and move from memory to the store."""

import time

import pytest

from rusage_exporter.controller.history.store import Store
from rusage_exporter.controller.listing import pages, scan
from rusage_exporter.controller.totals.ledger import Ledger
from tests.support.commands import booked, job, node
from tests.support.exporters import Controller, get
from tests.support.machine import MIB, Machine
from tests.support.state_files import execute
from tests.support.stored_runs import Asker


@pytest.fixture
def cluster(tmp_path, commands, served_node, cleanup, capsys):
    machine, start = Machine.empty(tmp_path / "n1"), int(time.time()) - 1000
    paths = [machine.slurm_job(n, cpu=100 * n, anon=100 * MIB) for n in (1, 2, 3)]
    fields = {"StartTime": start, "TimeLimit": "1:00:00"}
    commands.slurm([job(n, **fields) for n in (1, 2, 3)], [node("n1")])
    commands.sacct([])
    flags = ["--scheduler=slurm", "--audit.interval=1ms", f"--state.dir={tmp_path / 'state'}"]
    controller = Controller(*flags, f"--node.target=n1={served_node(machine)}")
    ask = Asker(cleanup.enter_context(controller), cleanup, capsys)

    def end():
        for path in paths:
            machine.remove(path)
        commands.slurm([])
        times = {"Start": start, "End": int(time.time()) + 1}
        commands.sacct([booked(n, State="TIMEOUT", **times) for n in (1, 2, 3)])
        time.sleep(1)
        for _ in range(3):
            controller.poll()

    return ask, end, lambda cpu: machine.usage(paths[0], cpu=cpu)


def test_a_running_job_has_the_figures_of_job(cluster):
    ask, _, _ = cluster
    assert "first poll is not over" in ask.refusal("jobs")
    ask.controller.poll()
    rows = ask.json("jobs", "--state=running", "--user=alice")["rows"]
    assert [row["cpu_seconds"] for row in rows] == [100, 200, 300]
    [shown] = ask.controller.find("1")
    for name in ("cpu_efficiency_ratio", "memory_efficiency_ratio", "allocated_memory_bytes"):
        assert rows[0][name] == pytest.approx(shown["totals"][name], abs=1e-6)
    assert rows[0]["time_efficiency_ratio"] == pytest.approx(shown["elapsed_seconds"] / 3600, 1e-4)
    assert "end_time_seconds" not in rows[0]
    assert ask.ids("--state=ended") == ask.ids("--user=bob") == ask.ids("--array=1") == []
    start = int(rows[0]["start_time_seconds"])
    halves = [ask.json("report", f"--{it}={start + 500}")["total"] for it in ("until", "since")]
    assert sum(it["cpu_seconds"] for it in halves) == pytest.approx(600, rel=0.05)
    assert [it["running_jobs"] for it in halves] == [3, 3]


def test_runs_that_are_stored_between_two_pages_come_once(cluster, monkeypatch, tmp_path):
    monkeypatch.setattr(scan, "SLICE", 1)
    monkeypatch.setattr(pages, "PAGE_SLICES", 1)
    ask, end, _ = cluster
    ask.controller.poll()
    page, rows = get(ask.address, "/api/v1/runs?user=bob,alice").json(), []
    end()
    assert execute(tmp_path / "state/state.sqlite", "SELECT count(*) FROM runs") == [(3,)]
    while "next" in page:
        page = get(ask.address, f"/api/v1/runs?next={page['next']}").json()
        rows += page["rows"]
    assert sorted(row["jobid"] for row in rows) == ask.ids("--state=timeout") == ["1", "2", "3"]


def test_a_store_that_cannot_be_opened_is_not_an_empty_one(cluster, tmp_path, cleanup):
    ask, _, _ = cluster
    other = Store(str(tmp_path / "state"))
    cleanup.callback(other.close)
    other.attach(Ledger())
    ask.controller.poll()
    assert "state.sqlite is not open" in ask.refusal("report")


def test_idle_is_by_recent_use(cluster):
    """Job 1 has used least since the start, but it is the one that works now."""
    ask, _, use = cluster
    for cpu in range(100, 120, 5):
        use(cpu)
        ask.controller.poll()
        time.sleep(1)
    assert ask.ids("--idle=1s") == ["2", "3"]
    assert ask.ids("--idle=30m") == []
    assert "no job is yet known to be idle" in " ".join(ask.text("jobs", "--idle=30m").split())
    ledger = ask.controller.exporter._collectors.jobs._totals.ledger
    ledger.forgotten_until = time.time()
    assert ask.json("jobs", "--idle=1s")["is_complete"]
    assert "IDLE" in ask.text("jobs", "--idle=1s")
