"""Nothing is left of a job that has ended. tests/benchmarks/node_churn.py does it 100,000 times."""

import gc
import logging
from types import FunctionType, ModuleType

import pytest

from rusage_exporter.kernel import users
from tests.support import churn

BATCH = 12


def weight(root):
    """How many objects and entries can be reached from this one, code apart."""
    seen, pending, total = set(), [root], 0
    while pending:
        thing = pending.pop()
        shared = isinstance(thing, (type, ModuleType, FunctionType, logging.Logger))
        if id(thing) not in seen and not shared and not isinstance(thing, (int, float, str, bytes)):
            seen.add(id(thing))
            total += 1 + (len(thing) if isinstance(thing, (dict, set, list, tuple)) else 0)
            pending += gc.get_referents(thing)
    return total


@pytest.mark.parametrize("dialect", ["jobstats", "cgroup_exporter"])
@pytest.mark.parametrize("events", [False, True])
def test_containers_and_descriptors_stay_flat(machine, node, commands, events, dialect):
    commands.shell("condor_who", "exit 0")
    churn.prepare(machine)
    exporter = node(machine, "--slurm.steps", f"--compat={dialect}")
    if events:
        exporter.exporter.start()
    weights = []
    for turn in range(1, 9):
        with exporter.exporter._lock:
            numbers = range(turn * BATCH, (turn + 1) * BATCH)
            paths = {number: churn.start(machine, number, users=3) for number in numbers}
        assert exporter.scrape().total("node_jobs") == BATCH
        with exporter.exporter._lock:
            for number, path in paths.items():
                churn.end(machine, number, path)
        assert len(exporter.scrape().jobids()) == BATCH
        assert exporter.scrape(after=301).jobids() == set()
        assert exporter.budget.available == 500
        with exporter.exporter._lock:
            weights.append(weight(exporter.exporter))
    # One entry kept for each job of one kind would add 2 in each turn.
    assert weights[-1] - weights[1] < 6, weights


def test_names_are_bounded(machine, monkeypatch):
    churn.prepare(machine)
    monkeypatch.setattr(users, "_MAX_NAMES", 10)
    names = users.Users(str(machine.root))
    weights = [(names.known_name(50000 + number), weight(names)) for number in range(50)]
    assert weights[-1] == ("user49", weights[10][1])
