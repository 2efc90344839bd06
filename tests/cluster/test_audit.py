"""The audit of a live scheduler's books, with the bundled rules on a real Prometheus."""

import json

from rusage_exporter.demo.monitoring import query
from tests.cluster import schedulers
from tests.support.exporters import eventually, run
from tests.support.machine import MIB

# The spike is over long before any sample of the scheduler's, or any poll, can be sure to see it.
SPIKE = """#!/usr/bin/env python3
import time
time.sleep(15)
len(b"x" * (300 << 20))
time.sleep(15)
"""


def verdicts(prometheus, scheduler):
    rows = query(prometheus, f'rusage_audit_jobs{{scheduler="{scheduler}"}} > 0')
    return {(labels["resource"], labels["verdict"]): count for labels, count in rows}


def summary(controller, jobid, scheduler):
    result = run(
        "job", jobid, "--json", f"--scheduler={scheduler}", f"--controller.url=http://{controller}"
    )
    return json.loads(result.stdout) if result.returncode == 0 else {}


def test_job_shows_a_peak_that_the_ads_missed(exporters, workdir):
    workload = schedulers.Workload(workdir, "spike", 0, SPIKE)
    with schedulers.htcondor(workload, 1) as (scheduler, jobid):

        def closed():
            found = summary(exporters.controller, jobid, scheduler)
            return "outcome" in found and found

        figures = eventually(closed, seconds=900)
    print(
        "\n"
        + run("job", jobid, f"--controller.url=http://{exporters.controller}", text=True).stdout
    )
    assert 300 * MIB < figures["nodes"][0]["memory_peak_bytes"] < 350 * MIB
    assert figures["advice"]["memory_per_node_bytes"] > 300 * MIB


def test_healthy_books_raise_nothing(prometheus, workdir):
    """HTCondor's jobs stay pending here: its grace is longer than these tests."""
    workload = schedulers.Workload(workdir, "booked", 100, seconds=90)
    with schedulers.slurm(workload, 1):
        before = verdicts(prometheus, "slurm").get(("cpu", "agrees"), 0)
        eventually(
            lambda: verdicts(prometheus, "slurm").get(("cpu", "agrees"), 0) > before, seconds=900
        )
    for scheduler in ("slurm", "htcondor"):
        found = verdicts(prometheus, scheduler)
        print(f"\n{scheduler}: {found}", end="")
        assert {verdict for _, verdict in found} <= {"agrees", "pending"}
    assert query(prometheus, 'max_over_time(ALERTS{alertstate="firing"}[1h])') == []
