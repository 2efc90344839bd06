"""How often `leak-report` names the call and the user behind lost blocks, from an hour of scans."""

import argparse
import random
import tempfile
from collections import Counter
from pathlib import Path

from rusage_exporter.demo.children import Children, local_session
from rusage_exporter.leak_report import evidence, history
from rusage_exporter.leak_report.prometheus import Prometheus
from tests.support import histories, scanned_histories
from tests.support.histories import DAY, MINUTE, START, TYPES, USERS, log_uniform
from tests.support.scanned_histories import LEAK, SCAN, UPDATE, Calls, Run, steady

END = START + DAY
FIRST_SEED = 1000
# Whether the other calls come in bursts, the error of a scan, and the blocks lost in a call.
KINDS = {
    "even load": (False, 0, 1),
    "load in bursts": (True, 0, 1),
    "even load, sampled scans": (False, 0.05, 1),
    "even load, a call that loses four": (False, 0, 4),
}


def drawn(seed, has_bursts, error, loses):
    rng = random.Random(seed)

    def rate():
        mean, period = log_uniform(rng, 0.01, 5), rng.uniform(3, 40) * MINUTE
        phase = rng.uniform(0, period)
        if has_bursts:
            return lambda second: 4 * mean * ((second + phase) % period < period / 4)
        return steady(mean)

    others = rng.sample([name for name in TYPES if name != UPDATE], 10)
    return Run(
        (LEAK._replace(loses=loses), *(Calls(name, rng.choice(USERS), rate()) for name in others)),
        first_scan=rng.randrange(SCAN),
        restart=rng.randrange(10 * MINUTE, 50 * MINUTE),
        error=error,
        seed=seed,
    )


def outcomes(found):
    match = found.block_matches[0] if found.block_matches else None
    types = [each.name for each in match.matches] if match else []
    if UPDATE not in types:
        yield "only innocent types are named" if types else "no type is named"
    elif len(types) > 1:
        yield "the culprit is one of several"
    else:
        yield "the culprit alone is named"
        users = [each.name for each in match.callers.likely]
        if users == [LEAK.user]:
            yield "with its user alone"
        elif users and LEAK.user not in users:
            yield "with only innocent users"


def score(kind, seeds):
    runs = {str(seed): drawn(seed, *KINDS[kind]) for seed in seeds}
    totals = Counter()
    with tempfile.TemporaryDirectory() as name, Children(Path(name)) as children:
        series = (s for key, run in runs.items() for s in scanned_histories.series(run, key, END))
        histories.backfill(children.directory, series)
        with local_session() as session:
            prometheus = Prometheus(histories.serve(children), session)
            for key in runs:
                surveyed = history.survey(prometheus, {"cluster": key}, END, 7 * DAY)
                totals.update(outcomes(evidence.of_most_grown(prometheus, surveyed)))
    return totals


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--histories", type=int, default=60, help="of each kind")
    parser.add_argument("--first-seed", type=int, default=FIRST_SEED)
    arguments = parser.parse_args()
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.histories)
    for kind in KINDS:
        print(kind)
        for name, number in sorted(score(kind, seeds).items()):
            print(f"  {name:<32}{number:>4}", flush=True)


if __name__ == "__main__":
    main()
