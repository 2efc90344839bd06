"""A job's GPU totals, against figures worked out by hand. Polls are 60 s apart."""

import pytest

from rusage_exporter.controller.polling.poll import Poll
from rusage_exporter.controller.totals.gpus import GpuTotals
from rusage_exporter.controller.totals.run import Run
from rusage_exporter.resources import JobKey
from rusage_exporter.schedulers.client import ListedJob
from rusage_exporter.schedulers.slurm import squeue
from tests.support.cluster import LISTED, T0, Cluster, part
from tests.support.exporters import summary


def on_gpus(gpus=None, busy=None, memory=None, energy=None, **details):
    made = part(60, **details)
    values = {"gpus": gpus, "gpu_utilization": busy, "gpu_memory": memory, "gpu_energy": energy}
    return made._replace(usage={**made.usage, **{k: v for k, v in values.items() if v is not None}})


def of_gpus(totals):
    return {name: value for name, value in totals.items() if "gpu" in name}


@pytest.fixture
def cluster():
    made = Cluster()
    made.listed = LISTED._replace(gpus=4)
    return made


def test_every_total_while_it_runs_and_after(cluster):
    cluster.poll(a=on_gpus(3, 1, 300), b=on_gpus(1, 1, 100))
    totals = cluster.poll(a=on_gpus(3, 0.5, 200, 900), b=on_gpus(1, 0.1, 0, 100))
    lasting = {"gpu_utilization_mean_ratio": 0.7, "gpu_memory_used_peak_bytes": 400}
    present = {"allocated_gpus": 4, "gpus": 4, "gpu_utilization_ratio": 0.4}
    assert of_gpus(totals) == pytest.approx(
        {**lasting, **present, "gpu_memory_used_bytes": 200, "gpu_energy_joules_total": 1000}
    )
    cluster.listed = None
    totals = cluster.poll(a=on_gpus(energy=950, end=150), b=on_gpus(energy=100, end=150))
    assert of_gpus(totals) == pytest.approx({**lasting, "gpu_energy_joules_total": 1050})
    assert {"allocated_gpus": 4, "gpus": 4}.items() <= summary(cluster.runs())["totals"].items()


def test_job_without_gpus_has_none_of_these():
    assert of_gpus(Cluster().poll(a=part(60), b=part(60))) == {}


def test_nodes_that_know_nothing_of_gpus_leave_only_the_allocation(cluster):
    assert of_gpus(cluster.poll(a=part(60), b=part(60))) == {"allocated_gpus": 4}


def test_node_without_gpus_takes_nothing_from_the_others_figures(cluster):
    totals = cluster.poll(a=on_gpus(0.5, 0.8, 10), b=part(60))
    assert (totals["gpus"], totals["gpu_utilization_ratio"]) == (0.5, 0.8)


def test_hung_driver_makes_sums_unknown_and_not_smaller(cluster):
    totals = cluster.poll(a=on_gpus(2, 1, 300), b=on_gpus(2))
    assert of_gpus(totals) == {"allocated_gpus": 4, "gpus": 4}


def test_mean_is_withheld_from_a_job_that_mostly_had_no_figure(cluster):
    means = [
        cluster.poll(a=on_gpus(0.5, busy, 0), b=[]).get("gpu_utilization_mean_ratio")
        for busy in (0, None, None)
    ]
    assert means == [0, 0, None]


def test_energy_outlasts_a_silent_node_and_a_restarted_exporter(cluster):
    polls = [
        {"a": on_gpus(2, energy=500), "b": on_gpus(2, energy=500)},
        {"a": on_gpus(2, energy=600)},
        {"a": on_gpus(2), "b": on_gpus(2, energy=700)},
        {"a": on_gpus(2, energy=50), "b": on_gpus(2, energy=700)},
        {"a": on_gpus(2, energy=80), "b": on_gpus(2, energy=700)},
    ]
    seen = [cluster.poll(**parts)["gpu_energy_joules_total"] for parts in polls]
    assert seen == [1000, 1100, 1300, 1300, 1330]


def test_requeued_job_starts_again(cluster):
    cluster.poll(a=on_gpus(4, 1, 900, 500), b=[])
    cluster.listed = cluster.listed._replace(start_time=T0 + 100)
    totals = cluster.poll(a=on_gpus(4, 0.5, 100, 20, start=100, cgroup="2"), b=[])
    assert (totals["gpu_energy_joules_total"], totals["gpu_memory_used_peak_bytes"]) == (20, 100)


def test_totals_outlast_a_restart(tmp_path):
    cluster = Cluster(directory=tmp_path)
    cluster.listed = LISTED._replace(gpus=4)
    for busy, energy in ((1, 100), (0.5, 400)):
        cluster.poll(a=on_gpus(4, busy, 1000 * busy, energy), b=[])
    cluster.restart()
    totals = cluster.poll(a=on_gpus(4, 0, 0, 450), b=[])
    assert totals["gpu_energy_joules_total"] == 450
    assert totals["gpu_memory_used_peak_bytes"] == 1000
    assert totals["gpu_utilization_mean_ratio"] == 0.75


def test_busy_time_is_set_against_the_time_that_was_measured(cluster):
    for busy in (1, 0.5, None, 0.5, 0.5):
        cluster.poll(a=on_gpus(4, busy, 0), b=[])
    names = ("allocated_gpu", "measured_allocated_gpu", "busy_gpu")
    for group in ("partition", "account", "user"):
        found = [cluster.page.value(f"{group}_{name}_seconds_total") for name in names]
        assert found == [4 * 300, 4 * 120, 4 * (45 + 30)]


@pytest.mark.parametrize(("others", "allocated"), [("cpu=1", 2), ("cpu=1,gres/gpu=1", None)])
def test_p23_nodes_count_the_gpus_only_where_slurm_counts_none(others, allocated):
    rest = "n1|100|900|0:30|normal|15:00|90|N/A|N/A|1|None|"
    listing = squeue.parse_jobs([f"8|8|N/A|RUNNING|al|physics|batch|{others}|{rest}"])
    run = Run(JobKey("slurm", "7"))
    run.gpus = GpuTotals()
    run.gpus.most_held = 2
    poll = Poll(200, 200, {}, (), {"slurm": listing})
    run.follow(ListedJob(True, cpus=1, start_time=100, elapsed=100), 200, poll)
    run.follow(ListedJob(False, cpus=1, start_time=100, end_time=250, elapsed=150), 260, poll)
    assert run.allocation.gpus == allocated
    assert run.allocation.gpu_seconds == (allocated and 300)
