"""The first set of scenarios, in which healthy memory is linear in the job count.

Every scenario shares one model of a healthy daemon:

    memory = fixed part (warming up after each start)
           + job part (follows the job count; the allocator may keep its peak)
           + drift, noise and short-lived spikes

A family changes that model in one way. A leak is growth that the job count
does not explain, that does not level off, and that only a restart gives back.
No healthy family has all three traits. The parameter ranges are judgement,
not measurements of a real slurmctld.
"""

from __future__ import annotations

import math
import random
from collections.abc import Callable
from dataclasses import dataclass, field

from tests.benchmarks.leak_score.scenario import DAY, HOUR, LENGTH, Scenario, log_between, ramp

MB = 1e6


def wander(rng: random.Random, sigma: float, minutes: float) -> list[float]:
    """A mean-reverting random walk with this spread and correlation time."""
    keep = math.exp(-1 / minutes)
    kick = sigma * math.sqrt(1 - keep * keep)
    values = [rng.gauss(0, sigma)]
    for _ in range(LENGTH - 1):
        values.append(values[-1] * keep + rng.gauss(0, kick))
    return values


def constant(value: float) -> list[float]:
    return [value] * LENGTH


@dataclass
class Plan:
    """What happens to one daemon. Sizes are multiples of its baseline."""

    rng: random.Random
    quantile: float  # Spreads a family's instances over its range of severity.
    load: list[float]  # Job count, relative to normal.
    limit: float
    release_minutes: float  # How slowly the allocator returns freed job memory.
    warmup_minutes: float
    onset: int | None = None
    leak: list[float] = field(default_factory=lambda: constant(0))  # Per minute.
    extra: list[float] = field(default_factory=lambda: constant(0))
    swapped: list[float] = field(default_factory=lambda: constant(0))  # A share.
    resident_cap: float | None = None  # Relative to the use at onset.
    exhaust_minutes: float | None = None  # Sets the leak rate from the limit.
    restarts: set[int] = field(default_factory=set)
    unscraped: set[int] = field(default_factory=set)
    jobs_unknown: set[int] = field(default_factory=set)
    standby_until: int = 0

    def hours(self, low: float, high: float) -> int:
        """A random time or duration between two numbers of hours."""
        return round(self.rng.uniform(low, high) * HOUR)

    def start_leak(self, low: float, high: float) -> int:
        """Leak low..high percent an hour, after at least a quiet day."""
        onset = self.onset = self.hours(26, 40)
        rate = log_between(low, high, self.quantile) / 100 / HOUR
        self.leak = [rate if t >= onset else 0 for t in range(LENGTH)]
        return onset

    def scale_load(self, factor: Callable[[int], float]) -> None:
        self.load = [value * factor(t) for t, value in enumerate(self.load)]


# Healthy families.


def flat(p: Plan) -> None:
    """Nothing but the shared model."""


def warmup(p: Plan) -> None:
    p.restarts = {p.hours(0, 50)}
    p.warmup_minutes = log_between(30, 150, p.quantile)


def cron_restarts(p: Plan) -> None:
    p.restarts = set(range(p.rng.randint(1, 6 * HOUR), LENGTH, 6 * HOUR))


def diurnal(p: Plan) -> None:
    swing, phase = p.rng.uniform(0.3, 0.7), p.rng.uniform(0, DAY)
    p.scale_load(lambda t: 1 + swing * math.sin(math.tau * (t + phase) / DAY))


def job_burst(p: Plan) -> None:
    """One to three job arrays come and go; the memory stays."""
    p.release_minutes = math.inf
    for day in p.rng.sample(range(3), p.rng.randint(1, 3)):
        start, rise = day * DAY + p.hours(4, 14), p.rng.uniform(5, 40)
        drain, fall = start + p.hours(1, 5), p.hours(0.5, 4)
        size = p.rng.uniform(2, 9)
        for t in range(LENGTH):
            p.load[t] += size * (ramp(t, start, rise) - ramp(t, drain, fall))


def queue_ramp(p: Plan) -> None:
    start, minutes = p.hours(10, 40), p.hours(12, 30)
    growth = log_between(1, 5, p.quantile)
    p.scale_load(lambda t: 1 + growth * ramp(t, start, minutes))


def step(p: Plan) -> None:
    start, size = p.hours(8, 60), log_between(0.05, 0.4, p.quantile)
    minutes = p.rng.uniform(1, 10)
    p.extra = [size * ramp(t, start, minutes) for t in range(LENGTH)]


def sawtooth(p: Plan) -> None:
    """A cache that fills and is purged, with no restart."""
    period, size = log_between(20, 180, p.quantile), p.rng.uniform(0.05, 0.3)
    phase = p.rng.random()
    p.extra = [size * ((t / period + phase) % 1) for t in range(LENGTH)]


def outage(p: Plan) -> None:
    """The exporter is away for hours; the daemon may restart meanwhile."""
    for day in p.rng.sample(range(3), 2):
        start, minutes = day * DAY + p.hours(2, 14), p.hours(0.3, 8)
        p.unscraped.update(range(start, start + minutes))
        if p.rng.random() < 0.5:
            p.restarts.add(start + p.rng.randrange(minutes))


def failover(p: Plan) -> None:
    """A small standby takes over, without a restart, and warms up."""
    p.standby_until = p.hours(8, 56)
    if p.rng.random() < 0.5:  # Otherwise it reports the primary's jobs.
        p.jobs_unknown.update(range(p.standby_until))


def swap_shuffle(p: Plan) -> None:
    """Pages are swapped out, then slowly back in; the total is unchanged."""
    out, share = p.hours(6, 24), p.rng.uniform(0.15, 0.5)
    slow_out, back, slow_back = p.hours(1, 10), out + p.hours(12, 24), p.hours(6, 16)
    p.swapped = [share * (ramp(t, out, slow_out) - ramp(t, back, slow_back)) for t in range(LENGTH)]


# Leak families.


def leak_steady(p: Plan) -> None:
    p.start_leak(1, 15)


def leak_cron_restarts(p: Plan) -> None:
    cron_restarts(p)
    p.start_leak(2, 15)


def leak_cron_inherited(p: Plan) -> None:
    """Leak and cron job are both older than the monitoring: no quiet period."""
    leak_cron_restarts(p)
    p.onset, p.leak = 0, constant(p.leak[-1])


def leak_in_swap(p: Plan) -> None:
    p.start_leak(1, 15)
    p.resident_cap = p.rng.uniform(1, 1.05)


def leak_staircase(p: Plan) -> None:
    """Short bursts of leaking RPCs, one to five hours apart."""
    t = p.start_leak(1, 8)
    rate, p.leak = p.leak[t], constant(0)
    while t < LENGTH:
        minutes, pause = p.rng.randint(5, 20), p.hours(1, 5)
        size = rate * 3 * HOUR * p.rng.uniform(0.5, 1.5)
        for minute in range(t, min(t + minutes, LENGTH)):
            p.leak[minute] = size / minutes
        t += pause


def leak_diurnal(p: Plan) -> None:
    diurnal(p)
    p.start_leak(1, 10)


def leak_queue_ramp(p: Plan) -> None:
    """A leak while the queue grows too: catches rules that just mute on load."""
    start, minutes = p.start_leak(3, 15) - p.hours(0, 4), p.hours(12, 30)
    growth = p.rng.uniform(0.5, 1.5)
    p.scale_load(lambda t: 1 + growth * ramp(t, start, minutes))


def leak_scrape_gaps(p: Plan) -> None:
    """Every few hours the scrape, or just the job query, fails for a while."""
    p.start_leak(1, 15)
    t = p.hours(0, 3)
    while t < LENGTH:
        minutes = p.rng.randint(3, 45)
        lost = p.unscraped if p.rng.random() < 0.7 else p.jobs_unknown
        lost.update(range(t, t + minutes))
        t += minutes + p.hours(0.5, 3)


def leak_runaway(p: Plan) -> None:
    p.onset = p.hours(26, 60)
    p.exhaust_minutes = log_between(1, 4, p.quantile) * HOUR


FAMILIES: tuple[Callable[[Plan], None], ...] = (
    leak_steady, leak_cron_restarts, leak_cron_inherited, leak_in_swap, leak_staircase,
    leak_diurnal, leak_queue_ramp, leak_scrape_gaps, leak_runaway,
    flat, warmup, cron_restarts, diurnal, job_burst, queue_ramp, step, sawtooth,
    outage, failover, swap_shuffle,
)  # fmt: skip


def healthy_memory(p: Plan) -> list[float]:
    """Memory without the leak, in baselines."""
    rng = p.rng
    job_share, cold = rng.uniform(0.15, 0.6), rng.uniform(0.1, 0.4)
    noise, standby = log_between(0.001, 0.015, rng.random()), rng.uniform(0.05, 0.2)
    # Jobs differ in size, so their count never explains memory exactly.
    job_size = wander(rng, rng.uniform(0.005, 0.03), 4 * HOUR)
    drift = wander(rng, rng.uniform(0.001, 0.006), 2 * HOUR)
    born, held, spike = -math.inf, 0.0, 0.0
    memory = []
    for t in range(LENGTH):
        if t in p.restarts or 0 < t == p.standby_until:
            born, held = t, 0.0
        needed = job_share * p.load[t] * (1 + job_size[t])
        held = max(needed, held - (held - needed) / p.release_minutes)
        spike = spike * 0.7 + (rng.uniform(0.02, 0.15) if rng.random() < 1 / 240 else 0)
        fixed = (1 - job_share) * (1 - cold * math.exp((born - t) / p.warmup_minutes))
        level = standby if t < p.standby_until else fixed + held + spike + p.extra[t]
        memory.append(level * (1 + drift[t] + rng.gauss(0, noise)))
    return memory


def scrape(p: Plan, used: list[float], base: float, limit: float) -> dict[str, list[int | None]]:
    """What Prometheus would have stored, minute by minute."""
    rng = p.rng
    mapped = rng.uniform(10, 60) * MB
    normal_jobs = base / log_between(30e3, 300e3, rng.random())
    slots, finished = normal_jobs * rng.uniform(0.2, 0.5), rng.uniform(0.02, 0.1)
    started = -rng.randint(2, 60) * 86400  # The test clock starts at the epoch.
    series: dict[str, list[int | None]] = {}
    for t, total in enumerate(used):
        anon = total * (1 - p.swapped[t])
        if p.resident_cap and p.onset and t >= p.onset:
            anon = min(anon, used[p.onset] * p.resident_cap)
        if t in p.restarts:
            started = t * 60
        down = t in p.restarts or t in p.unscraped
        jobs = normal_jobs * p.load[t]
        active = jobs * (1 - finished)
        no_jobs = down or t in p.jobs_unknown
        for name, value, absent in (
            ("up", t not in p.unscraped, False),
            ("rusage_daemon_up", not down, t in p.unscraped),
            ("rusage_daemon_resident_bytes", anon + mapped, down),
            ("rusage_daemon_anon_bytes", anon, down),
            ("rusage_daemon_swap_bytes", total - anon, down),
            ("rusage_daemon_memory_limit_bytes", limit, down),
            ("rusage_daemon_start_time_seconds", started, down),
            ("rusage_scheduler_jobs/running", min(active, slots), no_jobs),
            ("rusage_scheduler_jobs/pending", max(0, active - slots), no_jobs),
            ("rusage_scheduler_jobs/finished", jobs - active, no_jobs),
        ):
            series.setdefault(name, []).append(None if absent else round(value))
    return series


def build(family: Callable[[Plan], None], rng: random.Random, quantile: float) -> Scenario:
    """One random instance of a family. It ends early if memory runs out."""
    p = Plan(
        rng,
        quantile,
        load=[math.exp(x) for x in wander(rng, rng.uniform(0.02, 0.12), 4 * HOUR)],
        limit=log_between(2, 16, rng.random()),
        release_minutes=rng.choice((10, 3 * HOUR, math.inf)),
        warmup_minutes=rng.uniform(10, 60),
    )
    family(p)
    base = log_between(200 * MB, 20_000 * MB, rng.random())
    memory = healthy_memory(p)
    limit = max(p.limit, max(memory) / 0.7)  # Healthy use never nears the limit.
    if p.onset and p.exhaust_minutes:
        rate = (limit - memory[p.onset]) / p.exhaust_minutes
        p.leak = [rate if t >= p.onset else 0 for t in range(LENGTH)]
    used, leaked = [], 0.0
    for t in range(LENGTH):
        leaked = 0.0 if t in p.restarts else leaked + p.leak[t]
        if memory[t] + leaked >= limit:
            break
        used.append((memory[t] + leaked) * base)
    series = scrape(p, used, base, limit * base)
    return Scenario(family.__name__, series, used, limit * base, p.onset)
