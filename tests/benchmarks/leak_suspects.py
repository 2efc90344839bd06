"""How often `leak-report` finds the culprit, on seeded histories in a real Prometheus."""

import argparse
import tempfile
from collections import Counter
from pathlib import Path

from rusage_exporter.demo.children import Children, local_session
from rusage_exporter.leak_report import evidence, history
from rusage_exporter.leak_report.prometheus import Prometheus
from tests.support import histories
from tests.support.histories import DAY, HOUR, START, UNTIED, Plan

BATCH = 10
# The analysis was tuned on seeds below 1000.
FIRST_SEED = 1000
KINDS = {
    "rpc": lambda seed: "rpc",
    "untied": lambda seed: UNTIED[seed % len(UNTIED)],
    "healthy": lambda seed: None,
}


def examined(plans):
    """Each plan, what was simulated, and what the report finds with its default range."""
    daemons = [history.Daemon("", f"head{n}", "slurm", "slurmctld") for n in range(len(plans))]
    simulated = list(map(histories.simulate, plans, daemons))
    with tempfile.TemporaryDirectory() as name, Children(Path(name)) as children:
        series = (one for each in simulated for one in histories.series(each.history))
        histories.backfill(children.directory, series)
        with local_session() as session:
            prometheus = Prometheus(histories.serve(children), session)
            for plan, truth, daemon in zip(plans, simulated, daemons):
                end = truth.history.grid.end
                surveyed = history.survey(prometheus, daemon._asdict(), end, 7 * DAY)
                yield plan, truth, evidence.of_most_grown(prometheus, surveyed)


def outcomes(plan, truth, found):
    types, users = ([] if r is None else r.suspects for r in (found.types, found.users))
    yield "histories", True
    yield "reported as a leak", bool(found.leak)
    yield "a suspect is named", bool(types or users)
    if found.leak and plan.leak:
        yield "onset within an hour", abs(found.leak.start - START - plan.onset) < HOUR
        yield "rate within 20%", abs(found.leak.rate * HOUR / plan.per_hour / plan.base - 1) < 0.2
    if found.types and plan.leak == "rpc":
        is_first = found.types.matches[0].name == plan.culprit
        yield "the culprit ranks first", is_first
        yield "and is named", is_first and bool(types)
        price = types[0].bytes_per_call if is_first and types else 0
        yield "with bytes per call within 25%", abs(price / truth.bytes_per_call - 1) < 0.25
        yield "its user is named", bool(users) and users[0].name == truth.user
        yield "an innocent type is named", any(match.name != plan.culprit for match in types)


def score(kind, seeds):
    plans = [Plan.drawn(seed, KINDS[kind](seed)) for seed in seeds]
    totals = Counter()
    for first in range(0, len(plans), BATCH):
        for result in examined(plans[first : first + BATCH]):
            totals.update({name: int(is_so) for name, is_so in outcomes(*result)})
    return totals


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--histories", type=int, default=60, help="of each kind")
    parser.add_argument("--first-seed", type=int, default=FIRST_SEED)
    parser.add_argument("--kind", choices=KINDS, action="append")
    arguments = parser.parse_args()
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.histories)
    for kind in arguments.kind or KINDS:
        print(kind)
        for name, number in score(kind, seeds).items():
            print(f"  {name:<32}{number:>4}{number / len(seeds):>6.0%}", flush=True)


if __name__ == "__main__":
    main()
