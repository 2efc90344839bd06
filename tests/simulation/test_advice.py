"""Advice on jobs whose true need is known, from the real exporters' figures."""

import os
import random
from collections import Counter

import pytest

from rusage_exporter.job_summary.advice import advise
from tests.simulation.needs import CPUS, LIMIT, Phase, Plan, SlurmOverKernels, submit
from tests.support.machine import MIB

SEEDS = int(os.environ.get("SIMULATION_SEEDS", "3"))
KINDS = ("anon", "tmpfs", "kernel", "huge", "working", "written")
V2, OTHER_V2, V1, PROC = "n1", "n2", "n3", "n4"


@pytest.fixture
def world(make_world):
    world = make_world(SlurmOverKernels, nodes=2)
    world.add_node(v1=True)
    world.add_node().has_memory = False
    world.add_exporter()
    return world


def advice_on(world, run):
    return [advise(job) for job in world.exporters[0].runs(run.jobid)[-1:]]


def advice_after(world, *phases, node=V2, **options):
    run = submit(world, 1, 30, Plan({node: phases}, **options))
    world.run_until(run.end + 400)
    return advice_on(world, run)[0]


def test_j1_cache_that_was_deleted_does_not_hide_a_later_spike(world):
    advice = advice_after(world, Phase(100, written=900), Phase(5, anon=1000), Phase(100))
    assert advice["memory_per_node_bytes"] == 1280 * MIB


@pytest.mark.parametrize(("node", "reason"), [(V1, "before its end"), (PROC, "no cgroup kept")])
def test_j1_no_figure_where_a_spike_could_be_missed(world, node, reason):
    advice = advice_after(world, Phase(100), Phase(5, anon=1000), node=node)
    assert "memory_per_node_bytes" not in advice
    assert reason in advice["memory_reason"]


@pytest.mark.parametrize("node", [V2, V1, PROC])
def test_j2_busy_job_keeps_its_cpus_and_a_serial_one_does_not(world, node):
    busy = submit(world, 2, 30, Plan({node: [Phase(1800, threads=CPUS * 0.93)]}))
    assert advice_after(world, Phase(1800), node=node)["cpus"] in (4, 5)
    assert advice_on(world, busy)[0]["cpus"] == CPUS


@pytest.mark.parametrize("node", [V2, V1])
def test_j3_killed_step_of_a_script_that_completes(world, node):
    advice = advice_after(world, Phase(100), Phase(60, anon=3 * LIMIT), node=node, goes_on=True)
    assert advice.keys() == {"memory_reason", "cpus_reason"}
    assert advice["memory_reason"].startswith("It ran out. Ask for more than 15.62 GiB per node")


def test_mapped_files_count_although_another_job_is_charged_for_them(world):
    advice = advice_after(world, Phase(300, anon=100, borrowed=4000))
    assert advice["memory_per_node_bytes"] == 5120 * MIB


def random_plan(rng):
    nodes = rng.choice([[V2]] * 5 + [[V1], [PROC], [V2, OTHER_V2], [V2, OTHER_V2], [V2, V1]])
    lengths = [rng.choice([2, 5, 20, 70, 200]) for _ in range(rng.randint(1, 8))]
    scale, width = rng.choice([100, 2000, 9000, 30_000]), rng.choice([1, 2, 5, CPUS])
    # A sample is needed to see these, so they stay for long enough.
    borrowed = rng.choice([0, 0, 3000]) if sum(lengths) > 130 else 0

    def phase(seconds):
        sizes = {kind: rng.randint(10, scale) for kind in rng.sample(KINDS, rng.randint(0, 2))}
        threads = rng.choice([0, 1, width]) if seconds > 20 else rng.choice([1, CPUS])
        return Phase(seconds, threads, borrowed=borrowed, **sizes)

    plans = {node: [phase(seconds) for seconds in lengths] for node in nodes}
    swaps = rng.random() < 0.3
    if swaps:
        # Only anonymous memory swaps here.
        plans = {n: [it._replace(tmpfs=0, kernel=0, huge=0) for it in plans[n]] for n in plans}
    return Plan(plans, swaps, goes_on=rng.random() < 0.5)


@pytest.mark.parametrize("seed", range(SEEDS))
def test_advice_never_gets_a_job_killed_or_makes_it_crawl(world, seed):
    rng, runs, lowered = random.Random(seed), [], Counter()
    for jobid in range(1, 61):
        plan = random_plan(rng)
        seconds = int(plan.seconds_with(CPUS))
        limit = 60 * (seconds // 60 + rng.choice([1, 2, 1000]))
        stop = rng.randint(1, seconds) if rng.random() < 0.2 else seconds
        runs.append(
            submit(world, jobid, rng.randint(5, 1200), plan, stopped_after=stop, limit=limit)
        )
    for node in rng.sample(list(world.nodes.values()), 2):
        since = rng.randint(100, 1400)
        world.clock.agenda.add(since, node.stop)
        world.clock.agenda.add(since + rng.choice([20, 200]), node.start)
    since, exporter = rng.randint(100, 1400), world.exporters[0]
    world.between_polls.add(since, exporter.stop)
    world.between_polls.add(since + 60, exporter.start)

    # Owners ask while the job runs, just after its end, and once the accounting is in.
    for now in (*range(240, 2200, 240), 3600):
        world.run_until(now)
        for run in runs if exporter.is_up else ():
            for advice in advice_on(world, run):
                memory, cpus = advice.get("memory_per_node_bytes"), advice.get("cpus")
                assert memory is None or memory >= run.plan.need, (now, run, run.plan, advice)
                each = cpus // len(run.nodes) if cpus else CPUS
                bearable = min(run.limit, 1.25 * run.plan.seconds_with(CPUS))
                assert run.plan.seconds_with(each) <= bearable, (now, run, run.plan, advice)
                if now == 3600:
                    lowered.update(memory=bool(memory and memory < LIMIT * MIB), cpus=each < CPUS)
    # To say nothing would be safe too.
    assert min(lowered["memory"], lowered["cpus"]) >= 5, lowered
