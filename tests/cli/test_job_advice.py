"""Each rule of the advice, on one job's figures. tests/simulation holds it against true needs."""

import pytest

from rusage_exporter.job_summary.advice import advise, advise_all
from tests.support.machine import GIB, MIB


def node(name="n1", **mebibytes):
    sizes = {"peak": 1000, "limit": 8192, **mebibytes}
    figures = {f"memory_{key}_bytes": n * MIB for key, n in sizes.items() if n is not None}
    return {"node": name, "usage_final": True, "cpus": 16, "cpu_seconds": 1000, **figures}


def job(*nodes, totals=(), **more):
    """It completed, and on each node kept one of 16 CPUs busy and had 8 GiB."""
    count = len(nodes) or 1
    sizes = {"allocated_cpus": 16, "allocated_memory_bytes": 8 * GIB, "cpu_seconds_total": 1000}
    return {
        "jobid": "9",
        "state": "ended",
        "outcome": "COMPLETED",
        "elapsed_seconds": 1000,
        "allocated_nodes": count,
        "nodes": list(nodes or [node()]),
        "totals": {**{key: count * n for key, n in sizes.items()}, **dict(totals)},
        **more,
    }


def recorded(**mebibytes):
    return {"accounted": {f"{key}_bytes": n * MIB for key, n in mebibytes.items()}}


@pytest.mark.parametrize(
    ("figures", "mebibytes", "reason"),
    [
        (job(), 1280, "its peak and a fifth"),
        (job(node(cache_peak=900, used_peak=50)), 1280, "Cached files count"),
        (job(node(), node("n2", peak=5000)), 6144, "its peak"),
        (job(node(peak=5)), 256, "too little"),
        (job(node(peak=5, limit=100), totals={"allocated_memory_bytes": 100 * MIB}), 100, "little"),
        (job(node(limit=4096)), 2560, "its peak"),
        (job(**recorded(memory=2000, memory_ceiling=7000)), 2560, "scheduler recorded"),
        (job(node(limit=None), **recorded(memory=900, memory_ceiling=3600)), 4352, "recorded"),
        (job(earlier_runs=[job()]), 1280, "its peak"),
        (job(node(limit=None)), None, "not recorded yet"),
        (job(node(limit=None), **recorded(memory=9000)), None, "add up to nearly all"),
        (job(node(limit=None, peak=9000, used_peak=9000)), None, "more than 8.79 GiB"),
        (job(node(peak=8192, used_peak=50)), None, "cached files"),
        (job(node(peak=8000, used_peak=8000)), None, "more would be safer"),
        (job(node(swap_peak=5)), None, "swap"),
        (job({**node(), "memory_stall_seconds": 50}), None, "waiting for memory"),
        (job(allocated_nodes=2), None, "not every node"),
        (job(node(), node("n2", peak=None)), None, "no cgroup kept"),
        (job(outcome="completed"), None, "heaviest part"),
        (job(earlier_runs=[job(outcome="REQUEUED")]), None, "ran before"),
        (job(accounted={"covers_more": True}), None, "ran before"),
        (job(outcome="CANCELLED", **recorded(memory=9216)), None, "more than 9.00 GiB"),
        (job(node(), node("n2", limit=None), outcome="OUT_OF_MEMORY"), None, "than this time"),
    ],
)
def test_memory(figures, mebibytes, reason):
    advice = advise(figures)
    assert advice.get("memory_per_node_bytes") == (mebibytes and mebibytes * MIB)
    assert reason in advice["memory_reason"]


@pytest.mark.parametrize(
    ("figures", "cpus", "reason"),
    [
        (job(), 4, "1 is enough"),
        (job(totals={"allocated_cpus": 64, "cpu_seconds_total": 64_000}), 64, "busy"),
        (job(totals={"cpu_seconds_total": 32_000}), 32, "more CPUs"),
        (job(totals={"cpu_seconds_total": 10}), 1, "0.0 on average"),
        (job(totals={"peak_used_cpus": 8.02}), 8, "a quarter longer"),
        (job({**node(), "unseen_seconds": 100}), 7, "a quarter longer"),
        (job(node(), node("n2")), 12, "a quarter longer"),
        (job(time_limit_seconds=1200), 8, "a quarter longer"),
        (job(time_limit_seconds=1100), None, "time limit"),
        (job(node(), {**node("n2"), "cpus": 1}), None, "same number"),
        (job(state="running"), None, "not ended"),
        (job(scheduler_is_asked=True), None, "no record yet"),
        (job({**node(), "oom_kills": 0}, scheduler_is_asked=True), 4, "a quarter longer"),
    ],
)
def test_cpus(figures, cpus, reason):
    advice = advise(figures)
    assert advice.get("cpus") == cpus
    assert reason in advice["cpus_reason"]


def test_job_with_no_outcome_may_have_been_cut_short():
    figures = {key: it for key, it in job().items() if key not in ("outcome", "allocated_nodes")}
    advice = advise(figures)
    assert (advice["memory_per_node_bytes"], advice["cpus"]) == (1280 * MIB, 4)
    assert all("if it ran to its end" in advice[key] for key in ("memory_reason", "cpus_reason"))
    assert advise({**figures, "scheduler_is_asked": True}).keys() == {
        "memory_reason",
        "cpus_reason",
    }


def test_array_needs_what_its_largest_task_does_and_one_doubt_is_enough():
    tasks = [job(), job(node(peak=5000), array_id="9_1"), job()]
    advice = advise_all(tasks, is_whole=True)
    assert advice["memory_per_node_bytes"] == 6 * GIB
    assert advice["memory_reason"].startswith("Of the 3 that have started, going by 9_1.")
    assert advise_all(tasks, is_whole=False).keys() == {"memory_reason", "cpus_reason"}
    more = [job(state="running"), job(outcome="OUT_OF_MEMORY")]
    advice = advise_all([*tasks, *more], is_whole=True)
    assert "It ran out" in advice["memory_reason"]
    assert advice.keys() == {"memory_reason", "cpus_reason"}
