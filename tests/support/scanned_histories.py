"""A slurmctld that loses blocks, second by second, as the exporter and the heap scans see it.

The share of the blocks that a scan finds follows Slurm 24.11.5: 44 of the first 100, and nearly all
of the rest.
"""

import random
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Callable, NamedTuple

from rusage_exporter.leak_report.prometheus import Grid
from tests.support.histories import HOUR, MIB, MINUTE, START

UPDATE = "REQUEST_UPDATE_JOB"
SCRAPE, READING, SCAN = 15, MINUTE, 15 * MINUTE


def steady(rate, since=0, until=float("inf")):
    return lambda second: rate * (since <= second < until)


class Calls(NamedTuple):
    type: str
    user: str
    rate: Callable
    loses: float = 0  # Blocks in each call.
    kind: tuple = (4064, "list_t")


LEAK = Calls(UPDATE, "alice", steady(1), loses=1)
LOAD = (
    Calls("REQUEST_JOB_INFO", "bob", steady(2)),
    Calls("REQUEST_PARTITION_INFO", "bob", steady(0.5)),
    Calls("REQUEST_SUBMIT_BATCH_JOB", "alice", steady(0.1)),
    Calls("REQUEST_COMPLETE_BATCH_SCRIPT", "root", steady(0.1)),
    Calls("REQUEST_PING", "root", steady(0.25)),
)


@dataclass
class Run:
    calls: tuple = (LEAK, *LOAD)
    length: int = HOUR
    first_scan: int = 5 * MINUTE
    restart: int = 28 * MINUTE
    keeps_start: bool = False  # As a reconfigure may.
    counters_restart: tuple = ()  # When the exporter's do.
    error: float = 0  # Of a scan that samples.
    backlog: Callable = field(default=steady(0))
    seed: int = 0
    lost_before: int = 0  # Lists, when the run begins.
    available: int = 0  # Published if it is not 0, with a limit that is far higher.


def series(run, cluster, end):
    """(metric, labels, grid, values), up to `end`."""
    rng, begin = random.Random(run.seed), end - run.length
    grid = Grid(begin, SCRAPE, run.length // SCRAPE + 1)
    found = defaultdict(lambda: [None] * grid.size)
    host = {"cluster": cluster, "instance": "head:10118", "scheduler": "slurm"}
    made, lost, read, scan = Counter(), Counter({LEAK.kind: run.lost_before}), {}, []
    started, phase = min(begin, START) - HOUR, rng.randrange(READING)
    for second in range(run.length + 1):
        if second == run.restart:
            lost, scan = Counter(), []
            made = Counter(read)  # The calls since the last reading went with the table.
            started = started if run.keeps_start else begin + second
        if second in run.counters_restart:
            made, read = Counter(), dict.fromkeys(read, 0)
        for calls in run.calls:
            count = calls.rate(second)
            made["rpcs_total", "type", calls.type] += count
            made["user_rpcs_total", "user", calls.user] += count
            lost[calls.kind] += count * calls.loses
        if second % READING == phase:
            # The exporter holds a new row at 0 until the next reading.
            read = {key: count * (key in read) for key, count in made.items() if count}
            if second < READING:
                made = Counter()  # It counts from its first reading.
        if second >= run.first_scan and (second - run.first_scan) % SCAN == 0:
            scan = _scan(lost, begin + second, lambda: rng.gauss(1, run.error))
        if second % SCRAPE == 0:
            waiting = round(run.backlog(second))
            held = 20 * MIB + sum(size * count for (size, _), count in lost.items()) + 999 * waiting
            own = [("anon_bytes", {}, round(held)), ("start_time_seconds", {}, started), *scan]
            if run.available:
                own.append(("memory_available_bytes", {}, run.available))
                own.append(("memory_limit_bytes", {}, 1000 * run.available))
            shown = [(f"daemon_{n}", {"daemon": "slurmctld", **ls}, v) for n, ls, v in own]
            shown += [(f"scheduler_{n}", {k: name}, int(v)) for (n, k, name), v in read.items()]
            shown.append(("scheduler_queue_messages", {"queue": "dbd_agent"}, waiting))
            for name, labels, value in shown:
                found[name, tuple(labels.items())][second // SCRAPE] = value
    for (name, labels), values in sorted(found.items()):
        yield f"rusage_{name}", {**host, **dict(labels)}, grid, values


def _scan(lost, when, error):
    blocks = {
        kind: round(max(0.44 * count, 0.99 * count - 56) * error())
        for kind, count in lost.items()
        if count
    }
    total = 200 + sum(size * count for (size, _), count in blocks.items())
    return [
        ("heap_scan_timestamp_seconds", {}, when),
        ("heap_live_bytes", {}, 6 * MIB + total),
        ("heap_lost_bytes", {}, total),
        *(
            ("heap_lost_blocks", {"size": str(size), "type": name}, count)
            for (size, name), count in blocks.items()
        ),
    ]
