"""The second set of scenarios, built from how glibc's allocator behaves.

    live = fixed part + jobs x cost + backlog + leak       (what malloc has handed out)
    anon = the highest `live` of this life                 (glibc reuses, and seldom returns)
         + for each arena, the largest reply it has packed (up to the 32 MiB mmap threshold)

Each run has four unseen days before it, so a daemon is not fresh when monitoring begins.
The sizes that are called measured are of slurmctld 22.05.8 with glibc 2.36. Every other range is
judgement. Each healthy run holds one awkward event, so false alarms here are no rate for the field.
"""

from __future__ import annotations

import math
import random
from collections.abc import Callable
from dataclasses import dataclass, field

from tests.benchmarks.leak_score.scenario import DAY, HOUR, LENGTH, Scenario, log_between, ramp

PAST = 4 * DAY
TIMES = range(-PAST, LENGTH)
KIB, MIB, GIB = 2**10, 2**20, 2**30

Curve = Callable[[int], float]


def wander(rng: random.Random, sigma: float, minutes: float) -> Curve:
    """A mean-reverting factor about 1."""
    keep = math.exp(-1 / minutes)
    x, values = rng.gauss(0, sigma), []
    for _ in TIMES:
        x = x * keep + rng.gauss(0, sigma * math.sqrt(1 - keep * keep))
        values.append(math.exp(x))
    return lambda t: values[t + PAST]


def office(t: int) -> float:
    """0 by night, 1 at 14:00. The run begins at midnight."""
    return max(0.0, math.sin(math.pi * (t % DAY - 7 * HOUR) / (14 * HOUR)))


@dataclass
class Plan:
    rng: random.Random
    quantile: float  # Spreads a family's runs over its range of severity.
    size: float  # The usual number of jobs.
    fixed: float  # Bytes.
    cost: float  # Bytes a job. Measured: 2.5 KiB when pending, and about 24 KiB by its end.
    load: Curve
    mix: Curve  # The cost of a job, relative to usual.
    callers: Callable[[int], int]  # Requests being answered at once.
    daemon: str = "slurmctld"
    arenas: int = 16
    running: Curve = lambda t: 0.3  # A share of the jobs.
    backlog: Curve = lambda t: 0  # Messages, of 1 KiB each.
    leak: Curve = lambda t: 0  # Bytes in that minute.
    onset: int | None = None
    starts: set[int] = field(default_factory=set)
    execs: set[int] = field(default_factory=set)  # New memory, same start time.

    def hours(self, low: float, high: float) -> int:
        return round(self.rng.uniform(low, high) * HOUR)

    def any(self, low: float, high: float) -> float:
        return log_between(low, high, self.rng.random())

    def severity(self, low: float, high: float) -> float:
        return log_between(low, high, self.quantile)

    def usual(self) -> float:
        return self.fixed + self.size * self.cost

    def start_leak(self, rate: float) -> None:
        start = self.onset = self.hours(26, 40)
        self.leak = lambda t: rate if t >= start else 0


# Healthy families.


def dbd_outage(p: Plan) -> None:
    """slurmdbd is down for 3 to 12 hours, and slurmctld queues its records."""
    start, minutes = p.hours(20, 50), p.hours(3, 12)
    rate = p.size * p.severity(0.15, 1) * 5 / HOUR  # Start and end of a job, and of its steps.
    most = max(10_000, 2 * p.size * p.any(2, 8))
    p.backlog = lambda t: (
        min(most, rate * minutes * ramp(t, start, minutes)) * (1 - ramp(t, start + minutes, 30))
    )


def arena_ratchet(p: Plan) -> None:
    """A workflow tool polls squeue from more and more running jobs, for a few hours.

    Measured: queries alone took 16 MiB to 98 MiB, and live bytes stayed at 15.6 MiB.
    """
    rng, usual = p.rng, p.callers
    start, minutes = p.hours(20, 50), p.hours(2, 10)
    p.arenas, most = 128, p.severity(10, 60)
    p.callers = lambda t: (
        usual(t)
        + (
            round(most * ramp(t, start, minutes) * rng.random())
            if t < start + minutes + HOUR
            else 0
        )
    )


def job_mix(p: Plan) -> None:
    """Dearer jobs (many steps, wide, GRES) replace cheap ones over hours, at a level count.

    Measured: a job with a 20 kB command line costs nine times a bare one.
    """
    start, minutes, stay, usual = p.hours(20, 45), p.hours(3, 12), p.hours(2, 12), p.mix
    more = p.severity(0.2, 1.5)
    p.mix = lambda t: (
        usual(t) * (1 + more * (ramp(t, start, minutes) - ramp(t, start + minutes + stay, minutes)))
    )


def hourly_reconfigure(p: Plan) -> None:
    """`scontrol reconfigure` starts the daemon anew every one to four hours."""
    period = round(p.severity(1, 4) * HOUR)
    moments = set(range(-PAST + p.rng.randrange(period), LENGTH, period))
    p.starts, p.execs = (moments, set()) if p.rng.random() < 0.5 else (set(), moments)


def schedd_jobs_start(p: Plan) -> None:
    """A schedd's idle jobs start, and each gains a match record and its slot's ad."""
    start, minutes, stay = p.hours(20, 45), p.hours(2, 10), p.hours(4, 12)
    p.cost, p.arenas, dear = p.any(10, 30) * KIB, 0, p.any(30, 100) * KIB
    more, usual, p.daemon = p.severity(0.1, 0.6), p.mix, "condor_schedd"
    p.running = lambda t: (
        0.2 + more * (ramp(t, start, minutes) - ramp(t, start + minutes + stay, minutes))
    )
    p.mix = lambda t: usual(t) + p.running(t) * dear / p.cost


# Leak families.


def leak_hourly_restarts(p: Plan) -> None:
    """10 to 60% an hour, in a daemon that is restarted every one to three hours."""
    period, rate = p.hours(1, 3), p.usual() * p.severity(0.1, 0.6) / HOUR
    p.starts = set(range(-PAST + p.rng.randrange(period), LENGTH, period))
    p.start_leak(rate)


def leak_into_slack(p: Plan) -> None:
    """Yesterday's burst of jobs left free memory in the heap, and the leak fills that first."""
    start, more, usual = p.hours(4, 14), p.any(0.5, 3), p.load
    p.load = lambda t: usual(t) + more * (ramp(t, start, 20) - ramp(t, start + 2 * HOUR, 2 * HOUR))
    rate = p.usual() * p.severity(0.03, 0.15) / HOUR
    p.start_leak(rate)


def leak_restd_polled(p: Plan) -> None:
    """slurmrestd, of 20 to 60 MiB, loses 4 to 100 KiB at each of two polls a minute."""
    p.fixed, p.cost, p.arenas, each = p.any(20, 60) * MIB, 0, 0, p.severity(4, 100) * KIB
    p.daemon = "slurmrestd"
    p.start_leak(2 * each)


def leak_many_small_jobs(p: Plan) -> None:
    """3 to 15% an hour, under 100,000 to 300,000 jobs that are mostly pending."""
    p.size, p.cost, p.running = p.any(100e3, 300e3), p.any(4, 10) * KIB, lambda t: 0.05
    rate = p.usual() * p.severity(0.03, 0.15) / HOUR
    p.start_leak(rate)


FAMILIES: tuple[Callable[[Plan], None], ...] = (
    leak_hourly_restarts, leak_into_slack, leak_restd_polled, leak_many_small_jobs,
    dbd_outage, arena_ratchet, job_mix, hourly_reconfigure, schedd_jobs_start,
)  # fmt: skip


def build(family: Callable[[Plan], None], rng: random.Random, quantile: float) -> Scenario:
    size, swing = log_between(3e3, 60e3, rng.random()), rng.uniform(0.05, 0.3)
    drift, callers = wander(rng, rng.uniform(0.02, 0.1), 4 * HOUR), rng.randint(2, 4)
    p = Plan(
        rng,
        quantile,
        size=size,
        fixed=log_between(30, 400, rng.random()) * MIB,
        cost=log_between(8, 60, rng.random()) * KIB,
        load=lambda t: drift(t) * (1 + swing * office(t)),
        mix=wander(rng, rng.uniform(0.005, 0.03), 4 * HOUR),
        callers=lambda t: 1 + int(callers * rng.random() ** 4),
    )
    rng.random()  # The published scores are of the series that follow this draw.
    family(p)
    limit = max(rng.choice((8, 16, 32, 64, 128)) * GIB, 8 * p.usual())
    series: dict[str, list[int | None]] = {}
    used: list[float] = []
    started, pool, leaked, arenas = -PAST * 60, 0.0, 0.0, [0.0] * p.arenas
    for t in TIMES:
        if t in p.starts or t in p.execs:
            pool, leaked, arenas = 0.0, 0.0, [0.0] * p.arenas
            started = t * 60 if t in p.starts else started
        jobs, backlog = p.size * p.load(t), p.backlog(t)
        leaked += p.leak(t)
        live = p.fixed + jobs * p.cost * p.mix(t) + backlog * KIB + leaked
        pool = max(live, pool - (pool - live) / (7 * DAY))
        reply = min(32 * MIB, jobs * 0.8 * KIB)  # Measured, over 16 arenas.
        for i in range(min(p.callers(t), p.arenas)):
            arenas[i] = max(arenas[i], reply)
        anon = (1.03 * pool + sum(arenas)) * (1 + rng.gauss(0, 0.001))
        if t < 0:
            continue
        if anon >= limit:
            break
        used.append(anon)
        down = t in p.starts
        running = jobs * p.running(t)
        rows = {
            "rusage_daemon_resident_bytes": anon + 15 * MIB,
            "rusage_daemon_anon_bytes": anon,
            "rusage_daemon_swap_bytes": 0,
            "rusage_daemon_memory_limit_bytes": limit,
            "rusage_daemon_start_time_seconds": started,
            "rusage_scheduler_jobs/running": running,
            "rusage_scheduler_jobs/pending": 0.95 * jobs - running,
            "rusage_scheduler_jobs/finished": 0.05 * jobs,
        }
        if p.daemon == "slurmctld":
            rows["rusage_scheduler_queue_messages/dbd_agent"] = backlog
        series.setdefault("up", []).append(1)
        series.setdefault("rusage_daemon_up", []).append(int(not down))
        for name, value in rows.items():
            series.setdefault(name, []).append(None if down else round(value))
    return Scenario(family.__name__, series, used, limit, p.onset, p.daemon)
