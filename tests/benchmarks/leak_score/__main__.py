"""Scores the leak alerts on synthetic three-day runs of a daemon, in Prometheus's own engine."""

import argparse
import functools
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from rusage_exporter import bundle
from tests.benchmarks.leak_score import allocator, engine, linear
from tests.benchmarks.leak_score.scenario import generate
from tests.benchmarks.leak_score.score import Outcome, tally

SETS = {"linear": linear, "allocator": allocator}
RUNS_IN_ONE_PROMTOOL = 25


def outcomes_of(scenarios, rules, jobs):
    size = RUNS_IN_ONE_PROMTOOL
    batches = [scenarios[start : start + size] for start in range(0, len(scenarios), size)]
    with ThreadPoolExecutor(jobs) as pool:
        results = pool.map(functools.partial(engine.firing, rules), batches)
        firing = [each for batch in results for each in batch]
    return [Outcome.of(*pair) for pair in zip(scenarios, firing)]


def print_table(title, outcomes):
    families = {}
    for outcome in outcomes:
        families.setdefault(outcome.scenario.family, []).append(outcome)
    rows = {name: tally(runs) for name, runs in {**families, "all": outcomes}.items()}
    table = [[title, *rows["all"]], *([name, *row.values()] for name, row in rows.items())]
    widths = [max(map(len, column)) for column in zip(*table)]
    for name, *cells in table:
        print(name.ljust(widths[0]), *map(str.rjust, cells, widths[1:]), sep="  ")
    print(flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    shipped = bundle.root() / "alerts/daemon-memory.rules.yml"
    parser.add_argument("--rules", type=Path, default=shipped)
    parser.add_argument("--sets", nargs="+", choices=SETS, default=list(SETS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[101, 102, 103])
    parser.add_argument("--per-family", type=int, default=5, help="runs for each seed")
    parser.add_argument("--jobs", type=int, default=2, help="promtools at once")
    options = parser.parse_args()
    for name in options.sets:
        scenarios = [
            each
            for seed in options.seeds
            for each in generate(SETS[name], seed, options.per_family)
        ]
        print_table(name, outcomes_of(scenarios, options.rules, options.jobs))


if __name__ == "__main__":
    main()
